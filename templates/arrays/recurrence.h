/* The time loop of an elementwise recurrence, along the middle axis of (outer, length, inner).
 * `OG_STEP` makes one step of one entry. Each state is read back from the results. */
typedef struct {
    char *data;
    word outer, pace; /* In bytes. */
} strided;

typedef struct {
    team crew;
    word outer, length, inner, reverse;
    strided arrays[STATES + OPERANDS + STATES]; /* Initial states, operands, results. */
    double scalars[SCALARS + 1];
} request;

typedef struct {
    const request *asked;
    word across, shares;
} job;

#define LANES 256 /* The columns that advance together. */
#define WORK_PER_ENTRY 50
#define OG_STATE(k) before[k][i]
#define OG_OPERAND(k) now[k][i]
#define OG_NEXT(k) now[OPERANDS + k][i]

OG_INLINE void run_strip(const request r, word row, word column, word lanes) {
    const double *const scalars = r.scalars;
    const T *before[STATES];
    T *now[OPERANDS + STATES];
    for (int k = 0; k < STATES; k++)
        before[k] = (T *)(r.arrays[k].data + row * r.arrays[k].outer) + column;
    for (word step = 0; step < r.length; step++) {
        const word time = r.reverse ? r.length - 1 - step : step;
        for (int k = 0; k < OPERANDS + STATES; k++) {
            const strided array = r.arrays[STATES + k];
            now[k] = (T *)(array.data + row * array.outer + time * array.pace) + column;
        }
        OG_INDEPENDENT for (word i = 0; i < lanes; i++) OG_STEP;
        for (int k = 0; k < STATES; k++) before[k] = now[OPERANDS + k];
    }
}

static void take_share(void *context, word share) {
    const job *all = context;
    const request *r = all->asked;
    const word strips = r->outer * all->across;
    for (word n = strips * share / all->shares; n < strips * (share + 1) / all->shares; n++) {
        const word column = n % all->across * LANES, rest = r->inner - column;
        if (rest == 1) run_strip(*r, n / all->across, column, 1);
        else run_strip(*r, n / all->across, column, rest < LANES ? rest : LANES);
    }
}

void og_run(const request *r) {
    const word entries = r->outer * r->length * r->inner;
    const word threads = useful_threads(r->crew, (double)entries * WORK_PER_ENTRY);
    job all = {r, (r->inner + LANES - 1) / LANES, threads > 1 ? 4 * threads : 1};
    if (entries) r->crew.run_tasks(take_share, &all, all.shares, threads);
}
