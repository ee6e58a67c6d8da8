/* The interface between the launcher and the code that it calls on each tile: a kernel's loops, and
 * the routines that move, reduce and draw values. */
#ifndef OG_TILE_H
#define OG_TILE_H

#include <stddef.h>
#include <stdint.h>

#define OG_BLOCK 64 /* Elements that a loop over long lines takes at a time. */
#define OG_FOLDED 64 /* Bytes of partial sums that such a loop leaves for each line. */

#ifndef OG_INLINE
#define OG_INLINE static inline __attribute__((always_inline))
#endif
#define OG_PASTE(a, b) a##b
#define OG_JOIN(a, b) OG_PASTE(a, b)

/* `Places` is a vector of integers like `a` and `b`. */
#ifdef __clang__
#define OG_SHUFFLE(Places, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define OG_SHUFFLE(Places, a, b, ...) __builtin_shuffle(a, b, (Places){__VA_ARGS__})
#endif

typedef ptrdiff_t word;

static inline word smaller(word a, word b) { return a < b ? a : b; }
static inline word larger(word a, word b) { return a > b ? a : b; }

/* Lines of adjacent values, `stride` bytes apart. */
typedef struct {
    char *data;
    word stride;
} og_tile;
#define OG_LINE(type, tile, line) ((type *)((tile).data + (line) * (tile).stride))

/* A tile's place in an array. */
typedef struct {
    char *data;
    word line_stride, stride;
} og_window;

typedef struct {
    uint64_t key, stream;
    int kind;
    double p, shift, scale;
} og_draw;

enum { OG_SUM, OG_MAX, OG_MIN, OG_PROD };

/* `ahead` points to stretches of memory, each as long as the tile, that are worth prefetching. */
typedef void og_loop(const og_tile *tiles, const double *scalars, word lines, word width,
                     const char *const *ahead);

/* One of the windows has no gaps. `staging` has room for a tile of doubles. */
typedef void og_mover(og_window to, og_window from, word lines, word width, char *staging);

/* Combines entry (line, i) into totals[line * line_step + i * step]. */
typedef void og_reducer(double *totals, word line_step, word step, og_tile tile, word lines,
                        word width);

/* Entry (line, i) is element `first + line * line_step + i * step` of the draw. */
typedef void og_drawer(char *tile, const og_draw *draw, uint64_t first, word line_step, word step,
                       word lines, word width);

#endif
