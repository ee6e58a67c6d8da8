/* Loops and reductions along one row, for the kernels of scans. rows.cuh has them for a GPU. */

/* How many entries of a row a thread holds, and the place of the first. */
#define OG_HELD width
#define OG_FIRST 0
#define OG_ALONG(width) OG_INDEPENDENT for (long long i = 0; i < (width); i++)
#define OG_SUM_LANES 16

/* Independent partial sums let the compiler use vectors without reordering anything. */
#define OG_ROW_sum(result, terms, width)                                             \
    {                                                                                \
        double lanes[OG_SUM_LANES] = {0}, total = 0;                                 \
        long long at = 0;                                                            \
        for (; at + OG_SUM_LANES <= (width); at += OG_SUM_LANES)                     \
            for (int k = 0; k < OG_SUM_LANES; k++) lanes[k] += (terms)[at + k];      \
        for (; at < (width); at++) total += (terms)[at];                             \
        for (int k = 0; k < OG_SUM_LANES; k++) total += lanes[k];                    \
        result total;                                                                \
    }

#define OG_ROW_FOLD(result, terms, width, next)             \
    {                                                       \
        double total = (terms)[0];                          \
        for (long long at = 1; at < (width); at++) {        \
            const double term = (terms)[at];                \
            total = next;                                   \
        }                                                   \
        result total;                                       \
    }
#define OG_ROW_prod(result, terms, width) OG_ROW_FOLD(result, terms, width, total * term)
#define OG_ROW_max(result, terms, width) \
    OG_ROW_FOLD(result, terms, width, term > total || term != term ? term : total)
#define OG_ROW_min(result, terms, width) \
    OG_ROW_FOLD(result, terms, width, term < total || term != term ? term : total)
