/* What driver.c and a loop's own functions share. `opgen/runtime/loops/source.py` prints those. */

/* A value's first lane, and the bytes from one time step and from one line to the next. */
typedef struct {
    char *data;
    word step, line;
} strided;

/* Some lines and lanes, at the steps from `start` up to `end`. */
typedef struct visit {
    const strided *at;
    const double *scalars;
    const word *widths;
    word start, end, steps, lines;
    int is_first, is_last; /* Of its pass. */
    int adds;              /* Whether earlier lanes of these lines have left their sums. */
    void (*multiply)(const struct visit *, word product, og_tile left, og_tile result, word rows);
    const void *request;
} visit;

#define OG_TILE(at, time) ((og_tile){(at).data + (time) * (at).step, (at).line})
#define OG_ROW(type, at, time, row) OG_ROW_OF(type, OG_TILE(at, time), row)
#define OG_EACH_STEP for (word n = v->start, end = v->end; n < end; n++)
#define OG_ALONG(width) OG_INDEPENDENT for (word i = 0; i < (width); i++)

/* For math functions, which are bound by latency. See OG_EACH_BLOCK for the byte operation. */
#define OG_INTERLEAVED(width, ...)                                              \
    {                                                                           \
        unsigned char pace[OG_BLOCK] = {0};                                    \
        word start = 0;                                                         \
        for (; start + OG_BLOCK <= (width); start += OG_BLOCK)                \
            OG_INDEPENDENT for (int j = 0; j < OG_BLOCK; j++) {                \
                const word i = start + j;                                       \
                __VA_ARGS__                                                     \
                pace[j]++;                                                      \
            }                                                                   \
        __asm__ volatile("" : : "m"(pace));                                     \
        OG_INDEPENDENT for (word i = start; i < (width); i++) { __VA_ARGS__ }   \
    }

#define OG_sum(total, term) ((total) + (term))
#define OG_prod(total, term) ((total) * (term))
#define OG_max(total, term) ((term) > (total) || (term) != (term) ? (term) : (total))
#define OG_min(total, term) ((term) < (total) || (term) != (term) ? (term) : (total))

/* Independent partial sums let the compiler use vectors without reordering anything. */
#define OG_ROW_sum(total, terms, width)                                                       \
    {                                                                                         \
        double sums[8] = {0};                                                                 \
        word at = 0;                                                                          \
        for (; at + 16 <= (width); at += 16)                                                  \
            _Pragma("GCC unroll 1") for (int k = 0; k < 8; k++)                               \
                sums[k] += (double)(terms)[at + k] + (terms)[at + 8 + k];                     \
        total = ((sums[0] + sums[4]) + (sums[2] + sums[6])) +                                 \
                ((sums[1] + sums[5]) + (sums[3] + sums[7]));                                  \
        for (; at < (width); at++) total += (terms)[at];                                      \
    }
#define OG_ROW_FOLD(next, total, terms, width) \
    total = (terms)[0];                        \
    for (word at = 1; at < (width); at++) total = next(total, (terms)[at]);
#define OG_ROW_prod(...) OG_ROW_FOLD(OG_prod, __VA_ARGS__)
#define OG_ROW_max(...) OG_ROW_FOLD(OG_max, __VA_ARGS__)
#define OG_ROW_min(...) OG_ROW_FOLD(OG_min, __VA_ARGS__)
