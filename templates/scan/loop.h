/* What a loop's own functions are made of. `opgen/runtime/loops/source.py` prints those. */

#define OG_BEFORE_STEPS          \
    const word lines = v->lines; \
    int zero = 0;                \
    __asm__("" : "+r"(zero));
/* See `joins_tests` in bodies.py. Unlike adding 0, this keeps -0. */
#define OG_IN_EVERY_LANE(number) ((number) - (T)((int)i & zero))
#define OG_EACH_STEP for (word n = v->start, end = v->end; n < end; n++)
#define OG_ALONG(width) OG_INDEPENDENT for (word i = 0; i < (width); i++)

#define OG_AHEAD 2
static inline void og_fetch(og_tile coming) {
    for (int k = 0; k < OG_BLOCK * (int)sizeof(T); k += CACHE_LINE) __builtin_prefetch(coming.data + k);
}

/* For math functions, which are bound by latency. See OG_EACH_BLOCK for the byte operation. */
#define OG_INTERLEAVED(width, ...)                                            \
    {                                                                         \
        unsigned char pace[OG_BLOCK] = {0};                                   \
        word start = 0;                                                       \
        for (; start + OG_BLOCK <= (width); start += OG_BLOCK)                \
            OG_INDEPENDENT for (int j = 0; j < OG_BLOCK; j++) {               \
                const word i = start + j;                                     \
                __VA_ARGS__                                                   \
                pace[j]++;                                                    \
            }                                                                 \
        __asm__ volatile("" : : "m"(pace));                                   \
        OG_INDEPENDENT for (word i = start; i < (width); i++) { __VA_ARGS__ } \
    }

#define OG_sum(total, term) ((total) + (term))
#define OG_prod(total, term) ((total) * (term))
#define OG_max(total, term) ((term) > (total) || (term) != (term) ? (term) : (total))
#define OG_min(total, term) ((term) < (total) || (term) != (term) ? (term) : (total))

/* A sum takes a few terms at a time in the compute type, and goes on in double. */
#define OG_FEW 16

static inline double og_sum_along(const T *terms, word width) {
    typedef T four __attribute__((vector_size(4 * sizeof(T)), aligned(1)));
    double total = 0;
    word at = 0;
    for (; at + OG_BLOCK <= width; at += OG_BLOCK) {
        T sums[OG_FEW];
        _Pragma("GCC unroll 1") for (int k = 0; k < OG_FEW; k++) {
            const T *term = terms + at + k;
            sums[k] = (term[0] + term[OG_FEW]) + (term[2 * OG_FEW] + term[3 * OG_FEW]);
        }
        const four *parts = (const four *)sums, sum = (parts[0] + parts[2]) + (parts[1] + parts[3]);
        total += (sum[0] + sum[2]) + (sum[1] + sum[3]);
    }
    for (; at + OG_FEW <= width; at += OG_FEW) {
        const four *parts = (const four *)(terms + at);
        const four sum = (parts[0] + parts[2]) + (parts[1] + parts[3]);
        total += (sum[0] + sum[2]) + (sum[1] + sum[3]);
    }
    for (; at < width; at++) total += terms[at];
    return total;
}

OG_INLINE void og_sum_columns(
    double *restrict totals, og_tile terms, word lines, word width
) {
    T sums[OG_BLOCK];
    OG_ALONG(width) totals[i] = 0;
    for (word line = 0; line < lines;) {
        OG_ALONG(width) sums[i] = 0;
        for (const word end = smaller(line + OG_FEW, lines); line < end; line++)
            OG_ALONG(width) sums[i] += OG_LINE(T, terms, line)[i];
        OG_ALONG(width) totals[i] += sums[i];
    }
}

static inline void og_sum_down(double *totals, og_tile terms, word lines, word width) {
    for (; width >= OG_BLOCK; width -= OG_BLOCK, totals += OG_BLOCK, terms.data += sizeof(T[OG_BLOCK]))
        og_sum_columns(totals, terms, lines, OG_BLOCK);
    if (width) og_sum_columns(totals, terms, lines, width);
}

#define OG_ROW_sum(total, terms, width)                                                \
    if (sizeof *(terms) == sizeof(T)) total = og_sum_along((const T *)(terms), width); \
    else { OG_ROW_FOLD(OG_sum, total, terms, width) }
#define OG_ROW_FOLD(next, total, terms, width) \
    total = (terms)[0];                        \
    for (word at = 1; at < (width); at++) total = next(total, (terms)[at]);
#define OG_ROW_prod(...) OG_ROW_FOLD(OG_prod, __VA_ARGS__)
#define OG_ROW_max(...) OG_ROW_FOLD(OG_max, __VA_ARGS__)
#define OG_ROW_min(...) OG_ROW_FOLD(OG_min, __VA_ARGS__)
