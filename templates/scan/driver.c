/* Takes a loop's passes over time, on several threads. No result depends on their number.
 *
 * With no products, a task takes one tile of the states through every pass, and keeps what later
 * passes need of it. With products, a pass takes time a stretch of steps at a time: the products
 * that need no state, then the steps, in which each thread has some lines, then the rest.
 * `T`, call.h, loop.h and products.h come first. `opgen/runtime/loops/native.py` writes the tables. */

typedef struct {
    word array, offset, step, line, by_outer, by_line, by_column, by_slot, by_start;
} buffer;

typedef struct {
    word buffer, is_transposed, packed, depth, width, guard;
} fixed_matrix;

/* The gradient of a matrix: the transpose of `left`, times `right`. */
typedef struct {
    word left, right, result, height, width, guard, is_seed_left;
} outer;

/* Running sums, by outer index, line and lane, and which of those the result has. */
typedef struct {
    word sums, result, extents[3], keeps[3];
} total;

enum { BEFORE, STEPS, AFTER };

typedef struct {
    void (*stages[3])(const visit *);
    word work[3], reverse;
    const outer *outers;
    word outer_count;
} pass;

typedef struct {
    const pass *passes;
    const fixed_matrix *matrices;
    const total *totals;
    const word *widths;
    word pass_count, matrix_count, total_count, buffer_count;
    word steps, outers, lines, width, stretch;
    word tile_lines, tile_width, divides_lanes, tasks, slots, array_head;
} loop;

typedef struct {
    team crew;
    const loop *loop;
    const buffer *buffers;
    const double *scalars;
    word own;
    const char *arrays[]; /* NumPy's. The address of the data follows `array_head` bytes. */
} request;

static char *data_of(const request *r, word array) {
    char *data = *(char *const *)(r->arrays[array] + r->loop->array_head);
    return array == r->own ? (char *)PANELS(data) : data;
}

typedef struct {
    word outer, line, column, slot, start;
} position;

static strided located(const request *r, word number, position at) {
    const buffer *b = r->buffers + number;
    const word tile = at.outer * b->by_outer + at.line * b->by_line + at.column * b->by_column;
    const word offset = b->offset + tile + at.slot * b->by_slot - at.start * b->by_start;
    return (strided){data_of(r, b->array) + offset, b->step, b->line};
}

static void locate_all(const request *r, position at, strided *found) {
    for (word k = 0; k < r->loop->buffer_count; k++) found[k] = located(r, k, at);
}

static void finish_totals(const request *r) {
    for (const total *t = r->loop->totals; t < r->loop->totals + r->loop->total_count; t++)
        for (int writes = 0; writes < 2; writes++)
            for (word o = 0; o < t->extents[0]; o++)
                for (word line = 0; line < t->extents[1]; line++) {
                    const position kept = {o * t->keeps[0], line * t->keeps[1]};
                    const double *from = (double *)located(r, t->sums, (position){o, line}).data;
                    double *to = (double *)located(r, t->sums, kept).data;
                    T *result = (T *)located(r, t->result, kept).data;
                    const word width = t->keeps[2] ? t->extents[2] : 1;
                    if (writes && to == from)
                        for (word i = 0; i < width; i++) result[i] = to[i];
                    else if (!writes && !t->keeps[2])
                        for (word i = to == from; i < t->extents[2]; i++) *to += from[i];
                    else if (!writes && to != from)
                        for (word i = 0; i < width; i++) to[i] += from[i];
                }
}

typedef struct {
    const request *asked;
    const pass *pass;
    word stage, start, end, tasks;
} job;

static void take_tiles(void *context, word slot) {
    const job *all = context;
    const request *r = all->asked;
    const loop *l = r->loop;
    const word across = l->divides_lanes ? pieces(l->width, l->tile_width) : 1;
    const word down = pieces(l->lines, l->tile_lines);
    strided at[l->buffer_count];
    for (word n = l->tasks * slot / all->tasks; n < l->tasks * (slot + 1) / all->tasks; n++) {
        position p = {n / across / down, n / across % down * l->tile_lines, 0, slot};
        p.column = n % across * l->tile_width;
        const word last = l->divides_lanes ? p.column + 1 : l->width;
        for (; p.column < last; p.column += l->tile_width) {
            const word width = smaller(l->tile_width, l->width - p.column);
            const word lines = smaller(l->tile_lines, l->lines - p.line);
            const visit v = {at, r->scalars, &width, 0, l->steps, l->steps, lines, 1, 1, p.column > 0};
            locate_all(r, p, at);
            for (word k = 0; k < l->pass_count; k++) l->passes[k].stages[STEPS](&v);
        }
    }
}

void og_tiles(const request *r) {
    const loop *l = r->loop;
    double work = 0;
    for (word k = 0; k < l->pass_count; k++) work += l->passes[k].work[STEPS];
    const word threads = useful_threads(r->crew, work * l->steps * l->outers * l->lines);
    job all = {r, .tasks = smaller(threads, l->slots)};
    r->crew.run_tasks(take_tiles, &all, all.tasks, all.tasks);
    finish_totals(r);
}

static matrix in_rows(og_tile tile) { return (matrix){tile.data, tile.stride, ITEM}; }

static matrix unpacked(const request *r, const fixed_matrix *m) {
    const strided at = located(r, m->buffer, (position){0});
    const matrix found = {at.data, at.step, at.line};
    return m->is_transposed ? transposed(found) : found;
}

static void pack_matrix(void *context, word task) {
    const request *r = context;
    const fixed_matrix *m = r->loop->matrices + task;
    const window whole = {0, m->depth, 0, m->width, m->depth, m->width};
    pack(unpacked(r, m), whole, data_of(r, r->own) + m->packed);
}

static void times_matrix(const visit *v, word number, og_tile left, og_tile result, word rows) {
    const request *r = v->request;
    const fixed_matrix *m = r->loop->matrices + number;
    times_packed(in_rows(left), data_of(r, r->own) + m->packed, result, rows, m->depth, m->width, 0);
    if (m->guard == PLAIN || is_finite(in_rows(result), rows, m->width)) return;
    const product p = {in_rows(left), unpacked(r, m), result, rows, m->depth, m->width};
    multiply_guarded(&p, m->guard, 1);
}

static void make_visit(const job *j, word start, word end, word first, word lines) {
    const request *r = j->asked;
    const loop *l = r->loop;
    const int is_head = start == 0, is_tail = end == l->steps, reverse = j->pass->reverse;
    strided at[l->buffer_count];
    locate_all(r, (position){.line = first, .start = j->start}, at);
    const visit v = {at, r->scalars, l->widths, start, end, l->steps, lines,
                     reverse ? is_tail : is_head, reverse ? is_head : is_tail, 0, times_matrix, r};
    j->pass->stages[j->stage](&v);
}

static void take_lines(void *context, word task) {
    const job *j = context;
    const word lines = j->asked->loop->lines, first = lines * task / j->tasks;
    make_visit(j, j->start, j->end, first, lines * (task + 1) / j->tasks - first);
}

#define LIFTED_ROWS (8 * BLOCK_ROWS)

/* All the lines of a few steps, or some lines of one. */
static void take_rows(void *context, word task) {
    const job *j = context;
    const word lines = j->asked->loop->lines, parts = larger(lines / LIFTED_ROWS, 1);
    const word steps = pieces(LIFTED_ROWS, lines), start = j->start + task / parts * steps;
    const word first = lines * (task % parts) / parts, last = lines * (task % parts + 1) / parts;
    make_visit(j, start, smaller(start + steps, j->end), first, last - first);
}

static void run_outers(const job *j, int adds) {
    const request *r = j->asked;
    const word rows = (j->end - j->start) * r->loop->lines;
    const position at = {.start = j->start};
    product all[j->pass->outer_count + 1];
    word count = 0;
    for (const outer *o = j->pass->outers; o < j->pass->outers + j->pass->outer_count; o++) {
        const og_tile left = OG_TILE(located(r, o->left, at), j->start);
        const og_tile right = OG_TILE(located(r, o->right, at), j->start);
        const og_tile result = {located(r, o->result, at).data, o->width * ITEM};
        all[count] = (product){
            transposed(in_rows(left)), in_rows(right), result, o->height, rows, o->width, adds};
        const int minds_left = o->guard == STEEP || (o->guard && !o->is_seed_left);
        const int minds_right = o->guard == STEEP || (o->guard && o->is_seed_left);
        if ((minds_left && !is_finite(in_rows(left), rows, o->height)) ||
            (minds_right && !is_finite(in_rows(right), rows, o->width)))
            multiply_guarded(all + count, o->guard, o->is_seed_left);
        else
            count++;
    }
    multiply(r->crew, all, count);
}

static void run_stretch(job j, int adds) {
    const team crew = j.asked->crew;
    const word lines = j.asked->loop->lines, steps = j.end - j.start;
    const word lifted = pieces(steps, pieces(LIFTED_ROWS, lines)) * larger(lines / LIFTED_ROWS, 1);
    for (j.stage = BEFORE; j.stage <= AFTER; j.stage++) {
        const word threads = useful_threads(crew, (double)steps * lines * j.pass->work[j.stage]);
        j.tasks = smaller(threads, lines);
        if (j.stage == STEPS) crew.run_tasks(take_lines, &j, j.tasks, j.tasks);
        else if (j.pass->stages[j.stage]) crew.run_tasks(take_rows, &j, lifted, threads);
    }
    run_outers(&j, adds);
}

/* Copying an entry takes about as long as this many multiplications. */
#define PACKING_WORK 40

void og_stretches(const request *r) {
    const loop *l = r->loop;
    double entries = 0;
    for (word k = 0; k < l->matrix_count; k++) entries += l->matrices[k].depth * l->matrices[k].width;
    const word threads = useful_threads(r->crew, entries * PACKING_WORK);
    r->crew.run_tasks(pack_matrix, (void *)r, l->matrix_count, threads);
    for (const pass *p = l->passes; p < l->passes + l->pass_count; p++)
        for (word done = 0; done < l->steps; done += l->stretch) {
            const word count = smaller(l->stretch, l->steps - done);
            const word start = p->reverse ? l->steps - done - count : done;
            run_stretch((job){r, p, .start = start, .end = start + count}, done > 0);
        }
    finish_totals(r);
}
