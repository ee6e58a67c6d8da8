/* Running sums or maxima along the middle axis of dense arrays. `KIND` chooses among them. */
enum { SUMS, WEIGHED_SUMS, MAXIMA };

typedef struct {
    team crew;
    word outer, length, inner, reverse;
    const T *terms, *levels;
    T *results;
} request;

#define LANES 512 /* The columns that advance together. */
#define WORK_PER_ENTRY 50

/* So many terms are summed on their own before they join the total. */
#define BLOCK (KIND == SUMS ? 8 : 1)

/* Sums are kept in double, and for double terms with their rounding errors beside them, so their
 * error does not grow with their length. */
OG_INLINE void add(double *sum, double *error, double term) {
    const double next = *sum + term, taken = next - *sum;
    const double lost = *error + ((*sum - (next - taken)) + (term - taken));
    /* Once a sum is infinite its error is NaN. Adding -0 changes nothing, not even -0. */
    *error = sizeof(T) == sizeof(double) && __builtin_islessgreater(lost, 0) ? lost : -0.0;
    *sum = next;
}


/* Multiplies by exp(fall). A factor near 1 is applied as a change, whose rounding is small. */
OG_INLINE void fade(double *sum, double *error, double fall) {
    if (fall >= 0) return;
    if (fall > -0.5 && *sum - *sum == 0) {
        const double change = __builtin_expm1(fall);
        *error += *error * change;
        add(sum, error, *sum * change);
    } else {
        const double factor = __builtin_exp(fall);
        *sum *= factor, *error *= factor;
    }
}

/* Takes `count` steps from the entry `at`, in `lanes` adjacent columns. */
OG_INLINE void advance(
    const request *r, word at, word pace, word count, word lanes, double *sums, double *errors
) {
    const T *terms = r->terms + at, *levels = r->levels + at;
    T *results = r->results + at;
    OG_INDEPENDENT for (word i = 0; i < lanes; i++) {
        double sum = sums[i], error = errors[i], part = -0.0;
        if (KIND == WEIGHED_SUMS) {
            const double fall = (double)levels[i - pace] - levels[i];
            fade(&sum, &error, pace < 0 ? -fall : fall);
        }
        if (KIND == MAXIMA) {
            results[i] = sums[i] = terms[i] > sum || terms[i] != terms[i] ? terms[i] : sum;
            continue;
        }
#pragma GCC unroll 8
        for (word step = 0; step < count; step++) {
            part += terms[step * pace + i];
            results[step * pace + i] = sum + (sizeof(T) == sizeof(double) ? error + part : part);
        }
        add(&sum, &error, part);
        sums[i] = sum, errors[i] = error;
    }
}

OG_INLINE void run_strip(const request r, word at, word lanes, double *sums, double *errors) {
    const word pace = r.reverse ? -r.inner : r.inner;
    at += r.reverse ? (r.length - 1) * r.inner : 0;
    for (word i = 0; i < lanes; i++) sums[i] = r.results[at + i] = r.terms[at + i], errors[i] = -0.0;
    word done = 1;
    for (; done + BLOCK <= r.length; done += BLOCK)
        advance(&r, at + done * pace, pace, BLOCK, lanes, sums, errors);
    for (; done < r.length; done++) advance(&r, at + done * pace, pace, 1, lanes, sums, errors);
}

typedef struct {
    const request *asked;
    word across, shares;
} job;

static void take_share(void *context, word share) {
    const job *all = context;
    const request *r = all->asked;
    const word strips = r->outer * all->across;
    for (word n = strips * share / all->shares; n < strips * (share + 1) / all->shares; n++) {
        const word column = n % all->across * LANES, rest = r->inner - column;
        const word start = n / all->across * r->length * r->inner + column;
        double sum, error, sums[LANES], errors[LANES];
        if (rest == 1) run_strip(*r, start, 1, &sum, &error);
        else run_strip(*r, start, rest < LANES ? rest : LANES, sums, errors);
    }
}

void og_run(const request *r) {
    const word entries = r->outer * r->length * r->inner;
    const word threads = useful_threads(r->crew, (double)entries * WORK_PER_ENTRY);
    job all = {r, (r->inner + LANES - 1) / LANES, threads > 1 ? 4 * threads : 1};
    if (entries) r->crew.run_tasks(take_share, &all, all.shares, threads);
}
