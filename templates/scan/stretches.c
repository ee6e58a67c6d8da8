/* A loop with products. A pass takes time a stretch of steps at a time: the products that need no
 * state, then the steps, in which each thread has some lines, then the rest. Follows products.h. */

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

void og_run(const request *r) {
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
