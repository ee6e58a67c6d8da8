/* What a scalar body and the loop around it need. A kernel is plain C over one tile. */
#ifndef OG_KERNEL_H
#define OG_KERNEL_H

#include <stdbool.h>

#include "math.h"
#include "tile.h"

/* Exact up to 2^53, and unlike int64 it converts to float in vectors on every machine. */
typedef double og_int;

#define og_where(condition, taken, otherwise) ((condition) ? (taken) : (otherwise))

/* A write that nobody wants goes to a local variable, so the work behind it is never emitted. */
#define OG_BODY(...) OG_INLINE void OG_SCALAR_BODY(__VA_ARGS__)

#define OG_LOOP_HEAD                                                                    \
    void OG_LOOP(const og_tile *restrict tiles, const double *restrict scalars, ptrdiff_t lines, \
                 ptrdiff_t width)
#define OG_LINE(type, tile, line) ((type *)((tile).data + (line) * (tile).stride))
#define OG_EACH_LINE for (ptrdiff_t line = 0; line < lines; line++)

/* The launcher never passes an output that overlaps another tile. */
#ifdef __clang__
#define OG_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define OG_INDEPENDENT _Pragma("GCC ivdep")
#endif
#define OG_EACH_ELEMENT OG_INDEPENDENT for (ptrdiff_t i = 0; i < width; i++)

#endif
