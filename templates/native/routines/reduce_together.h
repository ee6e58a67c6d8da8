/* Reduces as many lines of floats at once as a register has lanes. Finishing each line by
 * itself is slow beside reading it. The results have the bits that reduce_typed.h would give. */
#if OG_REGISTER > 16

#define OG_TOGETHER (OG_REGISTER / 4)
typedef float og_floats __attribute__((vector_size(OG_REGISTER), aligned(4)));
typedef int og_ranks __attribute__((vector_size(OG_REGISTER)));
typedef unsigned og_bits __attribute__((vector_size(OG_REGISTER)));

#define OG_NEGATIVE_NANS 0x7fffffu

OG_INLINE og_floats og_join(word how, og_floats a, og_floats b) {
    if (how == OG_SUM) return a + b;
    __asm__("vpmaxsd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
}

/* Mirrors the negative floats, or undoes that. See line_extreme. */
static inline og_bits og_mirrored(og_bits bits) { return bits ^ (og_bits)((og_ranks)bits >> 31) >> 1; }

static inline og_floats og_ranked(og_floats x, unsigned flip) {
    return (og_floats)(og_mirrored((og_bits)x ^ flip) - OG_NEGATIVE_NANS);
}

/* Of two vectors' runs of n lanes, the even ones or, from `first` = n, the odd ones. */
#define OG_LANE(n, first, i) (i) / (n) * 2 * (n) + (i) % (n) + (first)
#define OG_RUNS4(n, f, i) OG_LANE(n, f, i), OG_LANE(n, f, i + 1), OG_LANE(n, f, i + 2), OG_LANE(n, f, i + 3)
#if OG_TOGETHER == 16
#define OG_RUNS(n, f) OG_RUNS4(n, f, 0), OG_RUNS4(n, f, 4), OG_RUNS4(n, f, 8), OG_RUNS4(n, f, 12)
#else
#define OG_RUNS(n, f) OG_RUNS4(n, f, 0), OG_RUNS4(n, f, 4)
#endif
#define OG_HALVE(n)                                                                      \
    _Pragma("GCC unroll 8") for (int k = 0; k < n; k++)                                  \
        v[k] = og_join(how, OG_SHUFFLE(og_ranks, v[2 * k], v[2 * k + 1], OG_RUNS(n, 0)), \
                       OG_SHUFFLE(og_ranks, v[2 * k], v[2 * k + 1], OG_RUNS(n, n)));

/* A register's share of each run of 16 floats in a line of one run, or of four. */
OG_INLINE og_floats
og_join_runs(word how, const float *share, word width, unsigned flip) {
    og_floats x[4];
    for (int k = 0; k < width / 16; k++) {
        x[k] = *(const og_floats *)(share + 16 * k);
        if (how != OG_SUM) x[k] = og_ranked(x[k], flip);
    }
    return width == 16 ? x[0] : og_join(how, og_join(how, x[0], x[1]), og_join(how, x[2], x[3]));
}

/* The ranks of a longer line's extremes. Each lane's, or a NaN, is the greatest of its entries as
 * signed integers, or the greatest or least as unsigned ones. */
OG_INLINE og_floats
og_extremes(word how, const float *line, word width, unsigned flip) {
    og_floats x[3] = {0};
    x[0] = x[1] = x[2] = *(const og_floats *)(line + width - OG_TOGETHER);
    for (word i = 0; i < width - OG_TOGETHER; i += OG_TOGETHER)
        __asm__("vpmaxsd %3, %0, %0; vpmaxud %3, %1, %1; vpminud %3, %2, %2"
                : "+&v"(x[0]), "+&v"(x[1]), "+&v"(x[2]) : "v"(*(const og_floats *)(line + i)));
    return og_join(how, og_join(how, og_ranked(x[0], flip), og_ranked(x[1], flip)), og_ranked(x[2], flip));
}

/* Returns the number of lines that it has done. */
OG_INLINE word
reduce_together_f32(word how, double *totals, og_tile tile, word lines, word width) {
    const unsigned flip = how == OG_MIN ? 1u << 31 : 0;
    for (word done = OG_TOGETHER; done <= lines; done += OG_TOGETHER, totals += OG_TOGETHER) {
        og_floats v[OG_TOGETHER];
        _Pragma("GCC unroll 1") for (int line = 0; line < OG_TOGETHER; line++, tile.data += tile.stride) {
            const float *x = (const float *)tile.data;
            if (how != OG_SUM && width > OG_BLOCK) {
                v[line] = og_extremes(how, x, width, flip);
                continue;
            }
            v[line] = og_join_runs(how, x, width, flip);
            if (OG_TOGETHER == 8) v[line] = og_join(how, v[line], og_join_runs(how, x + 8, width, flip));
        }
#if OG_TOGETHER == 16
        OG_HALVE(8)
#endif
        OG_HALVE(4) OG_HALVE(2) OG_HALVE(1)
        if (how != OG_SUM) v[0] = (og_floats)(og_mirrored((og_bits)v[0] + OG_NEGATIVE_NANS) ^ flip);
        typedef double widened __attribute__((vector_size(2 * OG_REGISTER), aligned(8)));
        const widened found = __builtin_convertvector(v[0], widened);
        for (int line = 0; line < OG_TOGETHER; line++) totals[line] = combined(how, totals[line], found[line]);
    }
    return lines / OG_TOGETHER * OG_TOGETHER;
}

#else
static inline word reduce_together_f32(word how, ...) { return 0; }
#endif
static inline word reduce_together_f64(word how, ...) { return 0; }
