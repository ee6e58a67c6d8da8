/* The products of one block, in the type `T`. The arrays are the two factors and the result. */
#include <stdbool.h>

#include "../../scan/call.h"
#include "../../scan/products.h"

typedef struct {
    word extent, left, right, result;
} dimension;

typedef struct {
    word guard, seed_is_right, adds, outer;
    dimension down, across, deep, others[];
} request;

static void one_product(const request *r, char *left, char *right, char *result, bool adds) {
    const word height = r->down.extent, depth = r->deep.extent, width = r->across.extent;
    product p = {{left, r->down.left, r->deep.left}, {right, r->deep.right, r->across.right},
                 {result, r->down.result}, height, depth, width, adds, TALLEST_TILE};
    const bool tests_left = r->guard == STEEP || (r->guard && r->seed_is_right);
    const bool tests_right = r->guard == STEEP || (r->guard && !r->seed_is_right);
    if ((tests_left && !is_finite(p.left, height, depth)) ||
        (tests_right && !is_finite(p.right, depth, width)))
        multiply_guarded(&p, r->guard, !r->seed_is_right);
    else
        for (word tile = 0; tile < tiles_of(&p); tile++) make_tile(&p, tile);
}

static void along(const request *r, word d, char *left, char *right, char *result, bool adds) {
    if (d == r->outer) return one_product(r, left, right, result, adds);
    const dimension own = r->others[d];
    for (word n = 0; n < own.extent; n++)
        along(r, d + 1, left + n * own.left, right + n * own.right, result + n * own.result,
              adds || (n && !own.result));
}

void OG_LOOP(const word *words, char *const *data, const word *unused) {
    const request *r = (const request *)words;
    along(r, 0, data[0], data[1], data[2], r->adds);
}
