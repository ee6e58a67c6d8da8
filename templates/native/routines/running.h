/* Running sums or maxima along one axis of a block, in the type `T`. `KIND` chooses among them.
 * The arrays are the terms, their levels (or the terms again) and the results. */

enum { SUMS, WEIGHED_SUMS, MAXIMA };
enum { TERMS, LEVELS, RESULTS };

typedef struct {
    word extent, strides[3];
} dimension;

typedef struct {
    word reverse, outer;
    dimension along, across, others[];
} request;

typedef T item __attribute__((aligned(1)));
#define AT(array, step, lane) \
    (*(item *)(data[array] + (step) * along.strides[array] + (lane) * (word)sizeof(T)))

#define LANES 512 /* The columns that advance together. */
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

/* Takes `count` steps from the step `done`, in `lanes` adjacent columns. */
OG_INLINE void advance(const dimension along, char *const *data, word reverse, word done, word count,
                       word lanes, double *sums, double *errors) {
    OG_INDEPENDENT for (word i = 0; i < lanes; i++) {
        double sum = sums[i], error = errors[i], part = -0.0;
        if (KIND == WEIGHED_SUMS) {
            const double fall = (double)AT(LEVELS, done - 1, i) - AT(LEVELS, done, i);
            fade(&sum, &error, reverse ? -fall : fall);
        }
        if (KIND == MAXIMA) {
            const T term = AT(TERMS, done, i);
            AT(RESULTS, done, i) = sums[i] = term > sum || term != term ? term : sum;
            continue;
        }
#pragma GCC unroll 8
        for (word step = 0; step < count; step++) {
            part += AT(TERMS, done + step, i);
            AT(RESULTS, done + step, i) = sum + (sizeof(T) == sizeof(double) ? error + part : part);
        }
        add(&sum, &error, part);
        sums[i] = sum, errors[i] = error;
    }
}

typedef long long places __attribute__((vector_size(32)));
#define SHUFFLE(...) OG_SHUFFLE(places, __VA_ARGS__)

/* Sums adjacent floats four at a time. Gives the number of steps that are then done. */
OG_INLINE word sum_line(const dimension along, char *const *data, const int reverse, double *sum) {
    typedef T four __attribute__((vector_size(4 * sizeof(T)), aligned(1)));
    typedef double wide __attribute__((vector_size(32)));
    const wide none = {-0.0, -0.0, -0.0, -0.0};
    wide total = none + *sum;
    word done = 1;
    for (; done + 4 <= along.extent; done += 4) {
        const four terms = *(four *)&AT(TERMS, done + 3 * reverse, 0);
        wide x = {terms[0], terms[1], terms[2], terms[3]};
        x += reverse ? SHUFFLE(x, none, 1, 5, 3, 7) : SHUFFLE(none, x, 0, 4, 2, 6);
        x += reverse ? SHUFFLE(x, none, 2, 2, 4, 4) : SHUFFLE(none, x, 0, 0, 5, 5);
        *(four *)&AT(RESULTS, done + 3 * reverse, 0) = __builtin_convertvector(total + x, four);
        total += reverse ? SHUFFLE(x, x, 0, 0, 0, 0) : SHUFFLE(x, x, 3, 3, 3, 3);
    }
    *sum = total[0];
    return done;
}

OG_INLINE void run_strip(const request *r, word lane, char *const *given, word lanes, double *sums,
                         double *errors) {
    dimension along = r->along;
    char *data[3];
    for (int n = 0; n < 3; n++) {
        data[n] = given[n] + lane * r->across.strides[n];
        if (r->reverse) data[n] += (along.extent - 1) * along.strides[n], along.strides[n] *= -1;
    }
    for (word i = 0; i < lanes; i++) sums[i] = AT(RESULTS, 0, i) = AT(TERMS, 0, i), errors[i] = -0.0;
    word done = 1;
    const int are_adjacent = r->along.strides[TERMS] == sizeof(T) && r->along.strides[RESULTS] == sizeof(T);
    if (KIND == SUMS && sizeof(T) == sizeof(float) && lanes == 1 && are_adjacent)
        done = r->reverse ? sum_line(along, data, 1, sums) : sum_line(along, data, 0, sums);
    for (; done + BLOCK <= along.extent; done += BLOCK)
        advance(along, data, r->reverse, done, BLOCK, lanes, sums, errors);
    for (; done < along.extent; done++) advance(along, data, r->reverse, done, 1, lanes, sums, errors);
}

static void run_all(const request *r, word d, char *const *data) {
    if (d < r->outer) {
        for (word n = 0; n < r->others[d].extent; n++) {
            char *inner[3];
            for (int k = 0; k < 3; k++) inner[k] = data[k] + n * r->others[d].strides[k];
            run_all(r, d + 1, inner);
        }
        return;
    }
    double sum, error, sums[LANES], errors[LANES];
    for (word lane = 0, rest; (rest = r->across.extent - lane) > 0; lane += LANES)
        if (rest == 1) run_strip(r, lane, data, 1, &sum, &error);
        else run_strip(r, lane, data, smaller(rest, LANES), sums, errors);
}

void OG_LOOP(const word *words, char *const *data, const word *unused) {
    run_all((const request *)words, 0, data);
}
