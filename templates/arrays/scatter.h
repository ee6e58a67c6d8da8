/* Adds rows of terms into rows of a table. The terms come sorted by their target, so each row of
 * the table is written once, by one thread, with the same bits at every thread count. */
typedef struct {
    team crew;
    word lookups, width, count;
    const T *terms;
    const word *order;
    const int64_t *targets;
    T *table;
} request;

typedef struct {
    const request *asked;
    word shares;
} job;

#define LANES 256 /* The columns that are summed together. */
#define WORK_PER_ENTRY 20

static word first_term(const request *r, word row) {
    word low = 0, high = r->lookups;
    while (low < high) {
        const word middle = low + (high - low) / 2;
        if (r->targets[middle] < row) low = middle + 1;
        else high = middle;
    }
    return low;
}

static void add_up(const request *r, word first, word end, T *row) {
    for (word column = 0; column < r->width; column += LANES) {
        const word lanes = r->width - column < LANES ? r->width - column : LANES;
        double sums[LANES], errors[LANES];
        for (word i = 0; i < lanes; i++) sums[i] = errors[i] = 0;
        for (word n = first; n < end; n++) {
            const T *terms = r->terms + r->order[n] * r->width + column;
            OG_INDEPENDENT for (word i = 0; i < lanes; i++) add(&sums[i], &errors[i], terms[i]);
        }
        for (word i = 0; i < lanes; i++) row[column + i] = sums[i] + errors[i];
    }
}

static void take_share(void *context, word share) {
    const job *all = context;
    const request *r = all->asked;
    const word stop = r->count * (share + 1) / all->shares;
    word row = r->count * share / all->shares, n = first_term(r, row);
    while (row < stop) {
        const word next = n < r->lookups && r->targets[n] < stop ? r->targets[n] : stop;
        __builtin_memset(r->table + row * r->width, 0, (next - row) * r->width * sizeof(T));
        if (next == stop) break;
        const word first = n;
        while (n < r->lookups && r->targets[n] == next) n++;
        add_up(r, first, n, r->table + next * r->width);
        row = next + 1;
    }
}

void og_run(const request *r) {
    const double entries = (double)(r->lookups + r->count) * r->width;
    const word threads = useful_threads(r->crew, entries * WORK_PER_ENTRY);
    job all = {r, threads > 1 ? 8 * threads : 1};
    if (r->count && r->width) r->crew.run_tasks(take_share, &all, all.shares, threads);
}
