/* OG_REDUCER(how, suffix) reduces tiles of one compute type. */
#ifndef OG_REDUCE_H
#define OG_REDUCE_H

#include <string.h>

#include "../tile.h"

static inline double combined(word how, double total, double x) {
    double extreme = ((how == OG_MAX ? x > total : x < total) | (x != x)) ? x : total;
    return how == OG_SUM ? total + x : how == OG_PROD ? total * x : extreme;
}

/* In bytes. GCC would keep a wider vector in memory. */
#if defined(__AVX512F__)
#define OG_REGISTER 64
#elif defined(__AVX2__)
#define OG_REGISTER 32
#else
#define OG_REGISTER 16
#endif

#include "reduce_together.h"

#define T float
#define BITS int
#define TYPED(name) name##_f32
#include "reduce_typed.h"
#define T double
#define BITS long long
#define TYPED(name) name##_f64
#include "reduce_typed.h"

#define OG_REDUCER(how, S)                                                                          \
    void OG_LOOP(double *totals, word line_step, word step, og_tile tile, word lines, word width) { \
        reduce_##S(how, totals, line_step, step, tile, lines, width);                               \
    }

#endif
