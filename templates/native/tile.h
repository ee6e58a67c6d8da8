/* The interface between the launcher and a kernel's loops. */
#ifndef OG_TILE_H
#define OG_TILE_H

#include <stddef.h>

#define OG_BLOCK 64 /* Elements that a loop over long lines takes at a time. */

/* Lines of adjacent values, `stride` bytes apart. */
typedef struct {
    char *data;
    ptrdiff_t stride;
} og_tile;

/* `ahead` points to stretches of memory, each as long as the tile, that are worth prefetching. */
typedef void og_loop(const og_tile *tiles, const double *scalars, ptrdiff_t lines, ptrdiff_t width,
                     const char *const *ahead);

#endif
