/* A loop with no products. A task takes one tile of the states through every pass, and keeps what
 * later passes need of it. */
#include "routines/move.h"

typedef struct {
    const request *asked;
    word tasks;
} job;

/* Copies the steps of a visit from the arrays, or else to the results. */
static void turn_stretch(const request *r, const pass *p, position at, const visit *v, int is_result) {
    for (const turn *t = p->turns; t < p->turns + p->turn_count; t++) {
        if (t->is_result != is_result) continue;
        const word start = larger(v->start - t->margin, 0);
        const word steps = smaller(v->end + t->margin, v->steps) - start;
        const strided array = located(r, t->array, at), staged = v->at[t->staged];
        const word lane = r->buffers[t->array].by_column;
        for (word line = 0; line < (t->has_lines ? v->lines : 1); line++) {
            const og_window far = {OG_ROW(char, array, start, line), array.step, lane};
            const og_window near = {OG_ROW(char, staged, start, line), staged.step, t->size};
            og_copy(is_result ? far : near, is_result ? near : far, t->size, steps, *v->widths);
        }
    }
}

static void take_tile(const request *r, position at) {
    const loop *l = r->loop;
    const word width = smaller(l->tile_width, l->width - at.column);
    const word lines = smaller(l->tile_lines, l->lines - at.line);
    strided found[l->buffer_count];
    for (const pass *p = l->passes; p < l->passes + l->pass_count; p++)
        for (word done = 0; done < l->steps; done += l->stretch) {
            const word count = smaller(l->stretch, l->steps - done);
            at.start = p->reverse ? l->steps - done - count : done;
            locate_all(r, at, found);
            const visit v = {found, r->scalars, &width, at.start, at.start + count, l->steps, lines,
                             done == 0, done + count == l->steps, at.column > 0};
            turn_stretch(r, p, at, &v, 0);
            p->stages[STEPS](&v);
            turn_stretch(r, p, at, &v, 1);
        }
}

static void take_tiles(void *context, word slot) {
    const job *all = context;
    const loop *l = all->asked->loop;
    const word across = l->divides_lanes ? pieces(l->width, l->tile_width) : 1;
    const word down = pieces(l->lines, l->tile_lines);
    for (word n = l->tasks * slot / all->tasks; n < l->tasks * (slot + 1) / all->tasks; n++) {
        position at = {n / across / down, n / across % down * l->tile_lines, 0, slot};
        at.column = n % across * l->tile_width;
        const word last = l->divides_lanes ? at.column + 1 : l->width;
        for (; at.column < last; at.column += l->tile_width) take_tile(all->asked, at);
    }
}

void og_run(const request *r) {
    const loop *l = r->loop;
    double work = 0;
    for (word k = 0; k < l->pass_count; k++) work += l->passes[k].work[STEPS];
    const word threads = useful_threads(r->crew, work * l->steps * l->outers * l->lines);
    job all = {r, smaller(threads, l->slots)};
    r->crew.run_tasks(take_tiles, &all, all.tasks, all.tasks);
    finish_totals(r);
}
