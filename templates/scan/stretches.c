/* A loop with products. A pass takes time a stretch of steps at a time: the products that need no
 * state, then the steps, in which each thread has some lines, then the rest.
 * Follows products.h and idle.h. */

typedef struct {
    const request *asked;
    const pass *pass;
    word stage, start, end, tasks;
} job;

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
    char *const room = data_of(r, r->own) + m->packed;
    pack(unpacked(r, m), whole, room + CACHE_LINE);
    /* A gate changes nothing beside a finite matrix, which may be quicker to check than results. */
    const matrix panels = {room + CACHE_LINE, 0, ITEM};
    const word entries = m->depth * pieces(m->width, PANEL) * PANEL;
    const int is_small = m->depth < r->loop->steps * r->loop->lines;
    *room = m->guard == STEEP || (m->guard && !(is_small && is_finite(panels, 1, entries)));
}

static void times_matrix(const visit *v, word number, og_tile left, og_tile result, word rows) {
    const request *r = v->request;
    const fixed_matrix *m = r->loop->matrices + number;
    const char *room = data_of(r, r->own) + m->packed;
    times_packed(in_rows(left), room + CACHE_LINE, result, rows, m->depth, m->width, 0);
    if (!*room || is_finite(in_rows(result), rows, m->width)) return;
    const product p = {in_rows(left), unpacked(r, m), result, rows, m->depth, m->width};
    multiply_guarded(&p, m->guard, 1);
}

/* Takes the lines from `first` up to `last`. Steps that have equally many of them share a visit,
 * unless a product over all its rows would then meet gaps. */
static void make_visits(const job *j, word start, word end, word first, word last) {
    const request *r = j->asked;
    const loop *l = r->loop;
    const int reverse = j->pass->reverse, way = reverse ? -1 : 1;
    strided at[l->buffer_count];
    locate_all(r, (position){.line = first, .start = j->start}, at);
    for (word done = 0, count; done < end - start; done += count) {
        const word t = reverse ? end - 1 - done : start + done;
        const word lines = smaller(lines_at(r, t).taken, last) - first;
        const int may_join = j->stage == STEPS || lines == l->lines;
        for (count = 1; may_join && done + count < end - start; count++)
            if (smaller(lines_at(r, t + way * count).taken, last) - first != lines) break;
        const word from = reverse ? t + 1 - count : t;
        const int is_head = from == 0, is_tail = from + count == l->steps;
        const visit v = {at, r->scalars, l->widths, from, from + count, l->steps, lines,
                         reverse ? is_tail : is_head, reverse ? is_head : is_tail, 0, times_matrix, r};
        if (lines > 0) j->pass->stages[j->stage](&v);
    }
}

/* Tasks get equal numbers of rows. */
static word first_line(const job *j, word task) {
    const request *r = j->asked;
    if (task == j->tasks || r->loop->mask < 0) return r->loop->lines * task / j->tasks;
    const word share = rows_taken(r, j->start, j->end, r->loop->lines) * task / j->tasks;
    word line = 0;
    while (rows_taken(r, j->start, j->end, line) < share) line++;
    return line;
}

static void take_lines(void *context, word task) {
    const job *j = context;
    make_visits(j, j->start, j->end, first_line(j, task), first_line(j, task + 1));
}

#define LIFTED_ROWS (8 * BLOCK_ROWS)

/* All the lines of a few steps, or some lines of one. */
static void take_rows(void *context, word task) {
    const job *j = context;
    const word lines = j->asked->loop->lines, parts = larger(lines / LIFTED_ROWS, 1);
    const word steps = pieces(LIFTED_ROWS, lines), start = j->start + task / parts * steps;
    const word first = lines * (task % parts) / parts, last = lines * (task % parts + 1) / parts;
    make_visits(j, start, smaller(start + steps, j->end), first, last);
}

enum { UNSEEN, FINITE, NOT_FINITE };

/* Gradients share their operands, so `seen` remembers each buffer's answer. */
static int has_finite_rows(const job *j, word buffer, word width, char *seen) {
    if (seen[buffer]) return seen[buffer] == FINITE;
    const strided at = located(j->asked, buffer, (position){.start = j->start});
    const word steps = j->asked->loop->mask < 0 ? j->end - j->start : 1;
    seen[buffer] = FINITE;
    for (word t = j->start; t < j->end; t += steps)
        if (!is_finite(in_rows(OG_TILE(at, t)), steps * lines_at(j->asked, t).running, width))
            seen[buffer] = NOT_FINITE;
    return seen[buffer] == FINITE;
}

static void run_outers(const job *j, int adds) {
    const request *r = j->asked;
    const word lines = r->loop->lines, is_masked = r->loop->mask >= 0;
    word *const picks = is_masked ? (word *)(all_counts(r) + r->loop->steps) : NULL;
    word rows = is_masked ? 0 : (j->end - j->start) * lines;
    for (word t = j->start; is_masked && t < j->end; t++)
        for (word line = 0; line < lines_at(r, t).running; line++)
            picks[rows++] = (t - j->start) * lines + line;
    const position at = {.start = j->start};
    product all[j->pass->outer_count + 1];
    word count = 0;
    char seen[r->loop->buffer_count];
    memset(seen, UNSEEN, sizeof seen);
    for (const outer *o = j->pass->outers; o < j->pass->outers + j->pass->outer_count; o++) {
        const og_tile left = OG_TILE(located(r, o->left, at), j->start);
        const og_tile right = OG_TILE(located(r, o->right, at), j->start);
        const og_tile result = {located(r, o->result, at).data, o->width * ITEM};
        all[count] = (product){transposed(in_rows(left)), in_rows(right), result, o->height, rows,
                               o->width, adds, .picks = picks};
        const int minds_left = o->guard == STEEP || (o->guard && !o->is_seed_left);
        const int minds_right = o->guard == STEEP || (o->guard && o->is_seed_left);
        if ((minds_left && !has_finite_rows(j, o->left, o->height, seen)) ||
            (minds_right && !has_finite_rows(j, o->right, o->width, seen)))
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
    const double rows = rows_taken(j.asked, j.start, j.end, lines);
    for (j.stage = BEFORE; j.stage <= AFTER; j.stage++) {
        const word threads = useful_threads(crew, rows * j.pass->work[j.stage]);
        j.tasks = smaller(threads, lines);
        if (j.stage == STEPS) crew.run_tasks(take_lines, &j, j.tasks, j.tasks);
        else if (j.pass->stages[j.stage]) crew.run_tasks(take_rows, &j, lifted, threads);
    }
    run_outers(&j, adds);
}

/* Copying an entry takes about as long as this many multiplications. */
#define PACKING_WORK 40

void og_run(const request *r) {
    const loop *l = r->loop;
    double entries = 0;
    for (word k = 0; k < l->matrix_count; k++) entries += l->matrices[k].depth * l->matrices[k].width;
    const word threads = useful_threads(r->crew, entries * PACKING_WORK);
    r->crew.run_tasks(pack_matrix, (void *)r, l->matrix_count, threads);
    if (l->mask >= 0) count_lines(r);
    for (const pass *p = l->passes; p < l->passes + l->pass_count; p++)
        for (word done = 0; done < l->steps; done += l->stretch) {
            const word count = smaller(l->stretch, l->steps - done);
            const word start = p->reverse ? l->steps - done - count : done;
            run_stretch((job){r, p, .start = start, .end = start + count}, done > 0);
        }
    if (l->mask >= 0) {
        const double idle = l->steps * l->lines - rows_taken(r, 0, l->steps, l->lines);
        const double work = idle * l->series_count * *l->widths * PACKING_WORK;
        r->crew.run_tasks(repeat_idle, (void *)r, l->series_count, useful_threads(r->crew, work));
    }
    finish_totals(r);
}
