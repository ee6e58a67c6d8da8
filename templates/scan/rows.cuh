/* What rows.h has, for a GPU. A row is shared by `lanes` threads of one warp, each of which keeps
   `held` entries in registers. `width` is the number of those that lie in the row. */

#define OG_HELD held
#define OG_FIRST ((int)(threadIdx.x % lanes) * held)
#define OG_ALONG(width) _Pragma("unroll") for (int i = 0; i < held; i++) if (i < (width))

/* Partners combine the same two numbers, so all lanes end with the same total. */
#define OG_ROW_FOLD(result, terms, width, neutral, next)                                     \
    {                                                                                        \
        const unsigned group = ~0u >> (32 - lanes) << (threadIdx.x % 32 / lanes * lanes);    \
        double total = neutral;                                                              \
        OG_ALONG(width) {                                                                    \
            const double term = (terms)[i];                                                  \
            total = next;                                                                    \
        }                                                                                    \
        for (int distance = lanes / 2; distance; distance /= 2) {                            \
            const double term = __shfl_xor_sync(group, total, distance);                     \
            total = next;                                                                    \
        }                                                                                    \
        result total;                                                                        \
    }
#define OG_ROW_INFINITY __longlong_as_double(0x7ff0000000000000)
#define OG_ROW_sum(result, terms, width) OG_ROW_FOLD(result, terms, width, 0, total + term)
#define OG_ROW_prod(result, terms, width) OG_ROW_FOLD(result, terms, width, 1, total * term)
#define OG_ROW_max(result, terms, width) \
    OG_ROW_FOLD(result, terms, width, -OG_ROW_INFINITY, term > total || term != term ? term : total)
#define OG_ROW_min(result, terms, width) \
    OG_ROW_FOLD(result, terms, width, OG_ROW_INFINITY, term < total || term != term ? term : total)
