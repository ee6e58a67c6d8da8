/* The products of one block, in the type `T`. The arrays are the two factors and the result. */
#include <stdbool.h>

#define OG_IN_BLOCKS
#include "../../scan/call.h"
#include "../../scan/products.h"

typedef struct {
    word extent, left, right, result;
} dimension;

typedef struct {
    word guard, seed_is_right, adds, outer;
    dimension down, across, deep, others[];
} request;

#ifdef WIDTH
#include "narrow_product.h"
#else
static bool is_plain(const request *r, const product *p) {
    const bool tests_left = r->guard == STEEP || (r->guard && r->seed_is_right);
    const bool tests_right = r->guard == STEEP || (r->guard && !r->seed_is_right);
    return (!tests_left || is_finite(p->left, p->height, p->depth)) &&
           (!tests_right || is_finite(p->right, p->depth, p->width));
}

static bool has_no_seed(const request *r, const product *p) {
    const matrix seeds = r->seed_is_right ? transposed(p->right) : p->left;
    for (word k = 0; k < p->depth; k++)
        for (word n = 0; n < (r->seed_is_right ? p->width : p->height); n++)
            if (ENTRY(seeds, n, k) != 0) return false;
    return true;
}

/* A guarded product is slow, so the terms that need it are singled out by halves. Those of padding
 * have no cotangent, and are left out. */
static void make_product(const request *r, product p) {
    if (is_plain(r, &p)) {
        for (word tile = 0; tile < tiles_of(&p); tile++) make_tile(&p, tile);
    } else if (p.adds && has_no_seed(r, &p)) {
        return;
    } else if (p.depth == 1) {
        multiply_guarded(&p, r->guard, !r->seed_is_right);
    } else {
        product rest = p;
        p.depth /= 2, rest.depth -= p.depth, rest.adds = true;
        rest.left = corner(p.left, 0, p.depth), rest.right = corner(p.right, p.depth, 0);
        make_product(r, p), make_product(r, rest);
    }
}
#endif

static void one_product(const request *r, char *left, char *right, char *result, bool adds) {
    make_product(r, (product){{left, r->down.left, r->deep.left}, {right, r->deep.right, r->across.right},
                              {result, r->down.result}, r->down.extent, r->deep.extent, r->across.extent,
                              adds, TALLEST_TILE});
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
