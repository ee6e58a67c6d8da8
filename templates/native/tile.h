/* The interface between the launcher and a kernel's loops. */
#ifndef OG_TILE_H
#define OG_TILE_H

#include <stddef.h>

/* Lines of adjacent values, `stride` bytes apart. */
typedef struct {
    char *data;
    ptrdiff_t stride;
} og_tile;

typedef void og_loop(const og_tile *tiles, const double *scalars, ptrdiff_t lines, ptrdiff_t width);

#endif
