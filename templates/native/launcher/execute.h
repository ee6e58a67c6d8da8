/* Runs a plan: walks its tiles, and interprets its instructions on each. No Python here. */

typedef struct {
    const og_plan *plan;
    char *const *data; /* For a draw, the number of its first entry. */
    const og_draw *draws;
    const double *scalars;
    og_checksums checksums;
    double *sums;     /* Per task, for the outputs that are summed into. */
    double *partials; /* Per tile, segment and reduction, when rows are shared between tasks. */
    word pass;        /* The one pass to make, or ALL_PASSES. */
    atomic_bool out_of_memory;
} og_job;

#define ALL_PASSES (-1)
#define RUN 32        /* Additions to a total before it is stored or settled. */
#define FEW_SUMS 1024 /* More would take too long to settle. */

typedef struct {
    const og_job *job;
    const og_plan *plan;
    char *scratch;
    double *sums;
    og_tile *tiles, *arguments;
    og_gathered *gathered;
    word *row_offsets, *offsets; /* Per operand, of the tile's rows and of the current chunk. */
    word rows, chunk, lines, width;
    bool per_row;
    bool opens, closes; /* Whether held sums start with this tile, and end with it. */
    const char *ahead[6];
    word additions; /* Of float64 tiles to `sums`. */
    double *aside;
} og_cursor;

/* Adds to `offsets` the place of a tile along some dimensions, and returns its extent. So many
 * steps of the dimensions before the last are `inner`: they are taken before its next tile. */
static inline word locate(const og_plan *plan, word index, const word *extents, word count,
                          word first, word tile, word tiles, word inner, word *offsets) {
    word extent = 0;
    if (inner > 1) {
        const word within = index % (inner * tiles);
        index += within % inner * tiles + within / inner - within;
    }
    for (word d = count - 1; d >= 0; d--) {
        word along = d == count - 1 ? tiles : extents[d], at = index;
        if (d > 0) at = index % along, index /= along;
        if (d == count - 1) at *= tile, extent = smaller(tile, extents[d] - at);
        for (word o = 0; o < plan->n_operands; o++)
            offsets[o] += at * plan->operands[o].strides[first + d];
    }
    return extent;
}

/* The operand's strides and its offset, in `data`'s place. */
static inline og_window window_of(const og_cursor *c, word operand, word *offset) {
    const og_plan *p = c->plan;
    const word *strides = p->operands[operand].strides;
    word kept = strides[p->n_kept - 1], reduced = strides[p->n_kept + p->n_reduced - 1];
    *offset = (c->per_row ? c->row_offsets : c->offsets)[operand];
    char *data = p->operands[operand].drawn ? NULL : c->job->data[operand] + *offset;
    return c->per_row || p->rows_across ? (og_window){data, reduced, kept}
                                        : (og_window){data, kept, reduced};
}

static inline og_tile scratch_tile(const og_cursor *c, const og_slot *slot) {
    char *data = c->scratch + slot->scratch + (slot->carried ? c->chunk * slot->capacity : 0);
    return (og_tile){data, c->width * slot->item_size};
}

static inline bool can_use_in_place(const og_cursor *c, og_window w, const og_operand *o) {
    word size = o->item_size;
    return o->native && !o->drawn && !o->summed && (w.stride == size || c->width == 1) &&
           (((uintptr_t)w.data | (uintptr_t)w.line_stride) & (size - 1)) == 0 &&
           (!c->plan->flat || c->lines == 1 || w.line_stride == c->width * size);
}

static void move(const og_cursor *c, const og_operand *o, og_window to, og_window from, word lines) {
    if (o->routine) {
        ((og_mover *)o->routine)(to, from, lines, c->width, c->scratch + c->plan->staging);
        return;
    }
    for (word line = 0; line < lines; line++)
        memcpy(to.data + line * to.line_stride, from.data + line * from.line_stride,
               c->width * o->item_size);
}

static inline og_window window_of_tile(og_tile tile, const og_slot *slot) {
    return (og_window){tile.data, tile.stride, slot->item_size};
}

static inline void load(og_cursor *c, word index, word operand) {
    const og_slot *slot = &c->plan->slots[index];
    const og_operand *from = &c->plan->operands[operand];
    word offset, lines = c->lines;
    og_window w = window_of(c, operand, &offset);
    if (can_use_in_place(c, w, from)) {
        c->tiles[index] = (og_tile){w.data, w.line_stride};
        return;
    }
    og_tile tile = scratch_tile(c, slot);
    if (!from->drawn && w.line_stride == 0 && !c->plan->flat) lines = 1, tile.stride = 0;
    c->tiles[index] = tile;
    og_gathered *held = &c->gathered[index];
    if (held->offset == offset && held->lines == lines && held->width == c->width) return;
    *held = (og_gathered){offset, lines, c->width};
    if (from->drawn)
        ((og_drawer *)from->routine)(tile.data, &c->job->draws[operand],
                                     (uintptr_t)c->job->data[operand] + offset, w.line_stride,
                                     w.stride, lines, c->width);
    else
        move(c, from, window_of_tile(tile, slot), w, lines);
}

/* Points a slot at the output itself, where the loop can write there. */
static inline void aim(og_cursor *c, word index, word operand) {
    word offset;
    og_window w = window_of(c, operand, &offset);
    c->tiles[index] = can_use_in_place(c, w, &c->plan->operands[operand])
                          ? (og_tile){w.data, w.line_stride}
                          : scratch_tile(c, &c->plan->slots[index]);
}

/* For a loop that converts the items itself. */
static inline void point(og_cursor *c, word index, word operand) {
    word offset;
    og_window w = window_of(c, operand, &offset);
    c->tiles[index] = (og_tile){w.data, w.line_stride};
}

/* Float64 terms have no wider type to be summed in. So now and then the totals are moved aside,
 * all but the rounding error of doing so, and the last time they are brought back. */
static void settle(double *totals, double *aside, word count, bool first, bool last) {
    for (word i = 0; i < count; i++) {
        double a = first ? 0 : aside[i], b = totals[i], sum = a + b, part = sum - a;
        double lost = (a - (sum - part)) + (b - part);
        aside[i] = sum;
        totals[i] = last ? sum : lost == lost ? lost : 0;
    }
}

static inline void store(og_cursor *c, word index, word operand, word form) {
    if (form == OG_HELD && !c->closes) return;
    const og_operand *to = &c->plan->operands[operand];
    word offset, shift = __builtin_ctzl(to->item_size);
    og_window w = window_of(c, operand, &offset);
    og_tile tile = c->tiles[index];
    if (!to->summed) {
        if (tile.data != w.data) move(c, to, w, window_of_tile(tile, &c->plan->slots[index]), c->lines);
        return;
    }
    ((og_reducer *)to->add_tile)(c->sums + to->sums + (offset >> shift), w.line_stride >> shift,
                                 w.stride >> shift, tile, form == OG_PLAIN ? c->lines : 1, c->width);
    if (to->item_size == sizeof(double) && c->plan->n_sums <= FEW_SUMS && ++c->additions % RUN == 0)
        settle(c->sums, c->aside, c->plan->n_sums, c->additions == RUN, false);
}

/* A total for each row, followed by as many for `settle`. */
static inline double *totals_of(const og_cursor *c, word result) {
    return (double *)(c->scratch + c->plan->totals) +
           2 * c->plan->slots[result].reduction * c->plan->tile_kept;
}

/* A `folded` tile has OG_FOLDED bytes of partial sums for each line. */
static inline void reduce(og_cursor *c, word result, word term, bool folded, og_reducer *reducer) {
    og_tile tile = c->tiles[term];
    word across = c->plan->rows_across, width = c->width;
    if (folded) tile.stride = OG_FOLDED, width = OG_FOLDED / c->plan->slots[term].item_size;
    reducer(totals_of(c, result), !across, across, tile, c->lines, width);
}

static void run_block(og_cursor *c, const og_block *block, bool stores) {
    FOR_EACH_INSTRUCTION(at, block) {
        switch (at[0]) {
        case OG_LOAD: load(c, at[1], at[2]); break;
        case OG_SCRATCH:
        case OG_HOLD:
            c->tiles[at[1]] = scratch_tile(c, &c->plan->slots[at[1]]);
            if (at[0] == OG_HOLD && !c->opens) c->tiles[at[1]].stride = 0;
            break;
        case OG_POINT: point(c, at[1], at[2]); break;
        case OG_AIM: aim(c, at[1], at[2]); break;
        case OG_STORE: if (stores) store(c, at[1], at[2], at[3]); break;
        case OG_REDUCE: reduce(c, at[1], at[2], at[4], (og_reducer *)at[5]); break;
        case OG_AHEAD: { /* The chunks of a tile take their turns along one stretch of memory. */
            const word row = c->row_offsets[at[2]], chunk = c->offsets[at[2]] - row;
            c->ahead[at[1]] = c->job->data[at[2]] + row + chunk * c->lines + at[3];
            break;
        }
        case OG_CALL:
            for (word i = 2; i < at[-1]; i++) c->arguments[i - 2] = c->tiles[at[i]];
            ((og_loop *)at[1])(c->arguments, c->job->scalars, c->plan->flat ? 1 : c->lines,
                               c->plan->flat ? c->lines * c->width : c->width, c->ahead);
        }
    }
}

static void settle_reductions(const og_cursor *c, const og_block *block, bool first, bool last) {
    FOR_EACH_INSTRUCTION(at, block) {
        if (at[0] != OG_REDUCE || at[3] != OG_SUM) continue;
        if (c->plan->slots[at[2]].item_size != sizeof(double)) continue;
        double *totals = totals_of(c, at[1]);
        settle(totals, totals + c->plan->tile_kept, c->rows, first, last);
    }
}

static void run_chunks(og_cursor *c, const og_block *block, word segment) {
    const og_plan *p = c->plan;
    word first = 0, end = p->chunks;
    if (p->segments > 1) first = end * segment / p->segments, end = end * (segment + 1) / p->segments;
    c->per_row = false;
    word period = p->rows_across ? 1 + 128 / p->tile_reduced : RUN, due = first + period;
    for (c->chunk = first; c->chunk < end; c->chunk++) {
        memcpy(c->offsets, c->row_offsets, p->n_operands * sizeof(word));
        word along = locate(p, c->chunk, p->reduced, p->n_reduced, p->n_kept, p->tile_reduced,
                            p->reduced_tiles, p->inner_reduced, c->offsets);
        c->lines = p->rows_across ? along : c->rows;
        c->width = p->rows_across ? c->rows : along;
        if (c->chunk == due)
            settle_reductions(c, block, due == first + period, false), due += period;
        run_block(c, block, true);
    }
    if (due > first + period) settle_reductions(c, block, false, true);
}

static inline double *partials_of(const og_cursor *c, word tile, word segment, word result) {
    const og_plan *p = c->plan;
    word index = (tile * p->segments + segment) * p->n_reductions + p->slots[result].reduction;
    return c->job->partials + index * p->tile_kept;
}

/* The launcher is compiled without the vectoriser. */
typedef double og_doubles __attribute__((vector_size(32), aligned(8)));
typedef float og_floats __attribute__((vector_size(16), aligned(4)));

static inline void fill_totals(double *totals, double x, word count) {
    word i = 0;
    for (; i + 4 <= count; i += 4) *(og_doubles *)(totals + i) = (og_doubles){x, x, x, x};
    for (; i < count; i++) totals[i] = x;
}

static inline void round_totals(char *to, word item_size, const double *totals, word count) {
    if (item_size == sizeof(double)) {
        memcpy(to, totals, count * sizeof(double));
        return;
    }
    word i = 0;
    for (; i + 4 <= count; i += 4)
        ((og_floats *)to)[i / 4] = __builtin_convertvector(*(og_doubles *)(totals + i), og_floats);
    for (; i < count; i++) ((float *)to)[i] = (float)totals[i];
}

/* One segment of one tile's rows. When rows are shared between tasks, each pass is a job of its
 * own, and starts by combining the earlier passes' partial results, in a fixed order. */
static void run_unit(og_cursor *c, word tile, word segment) {
    static const double identities[] = {0, -__builtin_inf(), __builtin_inf(), 1};
    const og_plan *p = c->plan;
    word only = c->job->pass;
    memset(c->row_offsets, 0, p->n_operands * sizeof(word));
    c->rows = locate(p, tile, p->kept, p->n_kept, 0, p->tile_kept, p->kept_tiles,
                     p->inner_kept, c->row_offsets);
    for (word pass = 0; 2 * pass < p->n_blocks; pass++) {
        const og_block *block = &p->blocks[2 * pass + 1];
        bool now = only == ALL_PASSES || pass == only;
        c->per_row = true, c->lines = 1, c->width = c->rows;
        run_block(c, block - 1, now && segment == 0);
        FOR_EACH_INSTRUCTION(at, block)
            if (at[0] == OG_REDUCE) fill_totals(totals_of(c, at[1]), identities[at[3]], c->rows);
        if (now && block->first != block->end) run_chunks(c, block, segment);
        FOR_EACH_INSTRUCTION(at, block) {
            if (at[0] != OG_REDUCE) continue;
            const og_slot *slot = &p->slots[at[1]];
            double *totals = totals_of(c, at[1]);
            if (pass == only)
                memcpy(partials_of(c, tile, segment, at[1]), totals, c->rows * sizeof(double));
            if (!now) {
                word stride = p->n_reductions * p->tile_kept * sizeof(double);
                og_tile parts = {(char *)partials_of(c, tile, 0, at[1]), stride};
                ((og_reducer *)at[6])(totals, 0, 1, parts, p->segments, c->rows);
            }
            c->tiles[at[1]] = (og_tile){c->scratch + slot->scratch, 0};
            round_totals(c->tiles[at[1]].data, slot->item_size, totals, c->rows);
        }
        if (pass == only) return;
    }
}

static void run_task(void *context, word task) {
    og_job *job = context;
    const og_plan *p = job->plan;
    og_cursor cursor = {job, p, thread_scratch(p->scratch_size)};
    if (!cursor.scratch) {
        job->out_of_memory = true;
        return;
    }
    cursor.tiles = (og_tile *)(cursor.scratch + p->notes);
    cursor.arguments = cursor.tiles + p->n_slots;
    cursor.gathered = (og_gathered *)(cursor.arguments + p->widest_call);
    cursor.row_offsets = (word *)(cursor.gathered + p->n_slots);
    cursor.offsets = cursor.row_offsets + p->n_operands;
    memset(cursor.gathered, 0, p->n_slots * sizeof(og_gathered));
    double aside[FEW_SUMS];
    cursor.aside = aside;
    if (p->n_sums) {
        cursor.sums = job->sums + task * p->n_sums;
        if (job->pass <= 0) memset(cursor.sums, 0, p->n_sums * sizeof(double));
    }
    word first = task * p->share + smaller(task, p->rest), end = first + p->share + (task < p->rest);
    const og_checksums checksums = job->pass <= 0 ? job->checksums : (og_checksums){0};
    uint64_t totals[checksums.count + 1];
    for (word n = 0; n < checksums.count; n++) totals[n] = 0;
    for (word unit = first, held = 0; unit < end; unit++) {
        cursor.opens = held == 0, held += p->tile_kept;
        cursor.closes = held + p->tile_kept > RUN || unit + 1 == end;
        if (cursor.closes) held = 0;
        word tile = p->segments > 1 ? unit / p->segments : unit;
        run_unit(&cursor, tile, unit - tile * p->segments);
        take_part(checksums, totals, unit, p->tiles * p->segments);
    }
    hand_in(checksums, totals);
    if (cursor.additions >= RUN) settle(cursor.sums, aside, p->n_sums, false, true);
#ifdef __x86_64__
    __asm__ volatile("sfence" ::: "memory"); /* For OG_STREAM. */
#endif
}

#define SUMS_PER_TASK 4096

/* Adds up the tasks' copies of one stretch of each summed output, and rounds it once. */
static void finish_sums(void *context, word stretch) {
    const og_job *job = context;
    const og_plan *p = job->plan;
    for (word index = p->n_reads; index < p->n_operands; index++) {
        const og_operand *o = &p->operands[index];
        word start = stretch * SUMS_PER_TASK, count = smaller(SUMS_PER_TASK, o->size - start);
        if (!o->summed || count <= 0) continue;
        double *totals = job->sums + o->sums + start;
        og_tile others = {(char *)(totals + p->n_sums), p->n_sums * sizeof(double)};
        og_window to = {job->data[index] + start * o->item_size, 0, o->item_size};
        ((og_reducer *)o->add_totals)(totals, 0, 1, others, p->tasks - 1, count);
        ((og_mover *)o->routine)(to, (og_window){(char *)totals, 0, sizeof *totals}, 1, count, NULL);
    }
}

static inline bool shares_rows(const og_plan *p) { return p->segments > 1 && p->n_reductions; }

/* How many doubles `execute` needs for partial results. */
static inline word workspace_size(const og_plan *p) {
    word partials = p->tiles * p->segments * p->n_reductions * p->tile_kept;
    return p->tasks * p->n_sums + (shares_rows(p) ? partials : 0);
}

/* False if memory ran out. */
static bool execute(og_job *job, double *workspace) {
    const og_plan *p = job->plan;
    job->sums = workspace;
    job->partials = workspace ? workspace + p->tasks * p->n_sums : NULL;
    job->pass = ALL_PASSES;
    if (!shares_rows(p))
        run_tasks(run_task, job, p->tasks, p->threads);
    else
        for (job->pass = 0; 2 * job->pass < p->n_blocks && !job->out_of_memory; job->pass++)
            run_tasks(run_task, job, p->tasks, p->threads);
    if (p->n_sums && !job->out_of_memory)
        run_tasks(finish_sums, job, (p->n_sums + SUMS_PER_TASK - 1) / SUMS_PER_TASK,
                  smaller(p->threads, p->tasks));
    return !job->out_of_memory;
}
