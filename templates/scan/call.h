/* What the native time loop calls at each step: a kernel, a product or a copy, on some rows. */
#include "tile.h"

#define OG_STEP_CALL(name) \
    void name(const og_tile *tiles, const double *scalars, ptrdiff_t lines, ptrdiff_t width)
#define OG_ROW_OF(type, tile, line) ((type *)((tile).data + (line) * (tile).stride))
