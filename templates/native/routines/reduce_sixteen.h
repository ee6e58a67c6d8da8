/* Reduces sixteen short lines of floats at once. Finishing each line by itself takes longer than
 * reading it. The results have the bits that reduce_typed.h would give. */
#ifdef __AVX512F__

typedef float og_sixteen __attribute__((vector_size(64), aligned(4)));
typedef int og_ranks __attribute__((vector_size(64)));
typedef unsigned og_bits __attribute__((vector_size(64)));
typedef double og_totals __attribute__((vector_size(128), aligned(8)));

#define OG_NEGATIVE_NANS 0x7fffffu

static inline __attribute__((always_inline)) og_sixteen og_join(word how, og_sixteen a, og_sixteen b) {
    if (how == OG_SUM) return a + b;
    __asm__("vpmaxsd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
}

/* Mirrors the negative floats, or undoes that. See line_extreme. */
static inline og_bits og_mirrored(og_bits bits) { return bits ^ (og_bits)((og_ranks)bits >> 31) >> 1; }

#ifdef __clang__
#define OG_FROM_PAIR __builtin_shufflevector
#else
#define OG_FROM_PAIR(a, b, ...) __builtin_shuffle(a, b, (og_ranks){__VA_ARGS__})
#endif
/* Of two vectors' runs of n lanes, the even ones or, from `first` = n, the odd ones. */
#define OG_RUN(n, first, i) (i) / (n) * 2 * (n) + (i) % (n) + (first)
#define OG_RUNS4(n, f, i) OG_RUN(n, f, i), OG_RUN(n, f, i + 1), OG_RUN(n, f, i + 2), OG_RUN(n, f, i + 3)
#define OG_RUNS(n, f) OG_RUNS4(n, f, 0), OG_RUNS4(n, f, 4), OG_RUNS4(n, f, 8), OG_RUNS4(n, f, 12)
#define OG_HALVE(n)                                                         \
    _Pragma("GCC unroll 8") for (int k = 0; k < n; k++)                     \
        v[k] = og_join(how, OG_FROM_PAIR(v[2 * k], v[2 * k + 1], OG_RUNS(n, 0)), \
                       OG_FROM_PAIR(v[2 * k], v[2 * k + 1], OG_RUNS(n, n)));

/* For lines of one vector, or of four. Returns the number of lines that it has done. */
static inline __attribute__((always_inline)) word
reduce_sixteen_f32(word how, double *totals, og_tile tile, word lines, word width) {
    const unsigned flip = how == OG_MIN ? 1u << 31 : 0;
    for (word done = 16; done <= lines; done += 16, totals += 16) {
        og_sixteen v[16];
        _Pragma("GCC unroll 1") for (int line = 0; line < 16; line++, tile.data += tile.stride) {
            og_sixteen x[4];
            for (int k = 0; k < width / 16; k++) {
                x[k] = ((const og_sixteen *)tile.data)[k];
                if (how != OG_SUM) x[k] = (og_sixteen)(og_mirrored((og_bits)x[k] ^ flip) - OG_NEGATIVE_NANS);
            }
            v[line] = width == 16 ? x[0] : og_join(how, og_join(how, x[0], x[1]), og_join(how, x[2], x[3]));
        }
        OG_HALVE(8) OG_HALVE(4) OG_HALVE(2) OG_HALVE(1)
        if (how != OG_SUM) v[0] = (og_sixteen)(og_mirrored((og_bits)v[0] + OG_NEGATIVE_NANS) ^ flip);
        const og_totals found = __builtin_convertvector(v[0], og_totals);
        for (int line = 0; line < 16; line++) totals[line] = combined(how, totals[line], found[line]);
    }
    return lines / 16 * 16;
}

#else
static inline word reduce_sixteen_f32(word how, ...) { return 0; }
#endif
static inline word reduce_sixteen_f64(word how, ...) { return 0; }
