/* Skips the lines of a loop whose sequences have ended, or are yet to start.
 *
 * Where its mask is false a line keeps its states, and its cotangents are zero, so one idle step
 * stands for all. The loop takes the idle steps beside a running one, which a shift may read, and
 * the first and last, where states enter and leave. Those are not like other idle steps, so it
 * takes the one after them too. The others get copies of that one's results. */

typedef struct {
    word running, taken;
} line_counts;

static line_counts *all_counts(const request *r) {
    return (line_counts *)(data_of(r, r->own) + r->loop->counts);
}

static line_counts lines_at(const request *r, word step) {
    return r->loop->mask < 0 ? (line_counts){r->loop->lines, r->loop->lines} : all_counts(r)[step];
}

static void count_lines(const request *r) {
    const loop *l = r->loop;
    const strided mask = located(r, l->mask, (position){0});
    line_counts *at = all_counts(r);
    for (word t = 0; t < l->steps; t++) {
        at[t] = (line_counts){l->lines, l->lines};
        while (at[t].running > 1 && !*OG_ROW(char, mask, t, at[t].running - 1)) at[t].running--;
    }
    for (word t = 2; t + 1 < l->steps; t++)
        at[t].taken = larger(larger(at[t - 2].running, at[t - 1].running),
                             larger(at[t].running, at[t + 1].running));
}

static word rows_taken(const request *r, word start, word end, word lines) {
    if (r->loop->mask < 0) return (end - start) * lines;
    word rows = 0;
    for (word t = start; t < end; t++) rows += smaller(lines_at(r, t).taken, lines);
    return rows;
}

static void repeat_idle(void *context, word task) {
    const request *r = context;
    const series *s = r->loop->series + task;
    const strided at = located(r, s->buffer, (position){0});
    for (word t = 1; t < r->loop->steps; t++)
        for (word line = lines_at(r, t).taken; line < r->loop->lines; line++)
            memcpy(OG_ROW(char, at, t, line), OG_ROW(char, at, t - 1, line), s->size);
}
