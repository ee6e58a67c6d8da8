/* The products of one block, in the type `T`. The arrays are the two factors and the result. */
#include <stdbool.h>

#include "../../scan/call.h"
#include "../../scan/products.h"

enum { PLAIN, GATED, STEEP };

typedef struct {
    word extent, left, right, result;
} dimension;

typedef struct {
    word guard, seed_is_right, adds, outer;
    dimension down, across, deep, others[];
} request;

static bool is_finite(matrix m, word rows, word columns) {
    if (m.across != ITEM && m.down == ITEM) return is_finite(transposed(m), columns, rows);
    /* Zero times a number is zero, and times anything else NaN. */
    vector zeros[4] = {0};
    T zero = 0;
    for (word i = 0; i < rows; i++) {
        const vector *line = (const vector *)corner(m, i, 0).data;
        word j = 0;
        for (; m.across == ITEM && j + 4 * LANES <= columns; j += 4 * LANES, line += 4)
            _Pragma("GCC unroll 4") for (int v = 0; v < 4; v++) zeros[v] += line[v] * 0;
        for (; m.across == ITEM && j + LANES <= columns; j += LANES) zeros[0] += *line++ * 0;
        for (; j < columns; j++) zero += *(T *)corner(m, i, j).data * 0;
    }
    for (int lane = 0; lane < LANES; lane++)
        zero += zeros[0][lane] + zeros[1][lane] + zeros[2][lane] + zeros[3][lane];
    return zero == 0;
}

/* A seed of 0 wins against inf and NaN. If STEEP, a slope of 0 also wins against an infinite seed. */
static void guarded(const request *r, const product *p) {
    for (word i = 0; i < p->height; i++)
        for (word j = 0; j < p->width; j++) {
            double sum = p->adds ? LINE(p->result, i)[j] : 0;
            for (word k = 0; k < p->depth; k++) {
                const T a = *(T *)corner(p->left, i, k).data, b = *(T *)corner(p->right, k, j).data;
                const T seed = r->seed_is_right ? b : a, slope = r->seed_is_right ? a : b;
                if (seed != 0 && !(r->guard == STEEP && slope == 0 && seed == seed)) sum += a * b;
            }
            LINE(p->result, i)[j] = sum;
        }
}

static void one_product(const request *r, char *left, char *right, char *result, bool adds) {
    const word height = r->down.extent, depth = r->deep.extent, width = r->across.extent;
    product p = {{left, r->down.left, r->deep.left}, {right, r->deep.right, r->across.right},
                 {result, r->down.result}, height, depth, width, adds, TALLEST_TILE};
    const bool tests_left = r->guard == STEEP || (r->guard && r->seed_is_right);
    const bool tests_right = r->guard == STEEP || (r->guard && !r->seed_is_right);
    if ((tests_left && !is_finite(p.left, height, depth)) ||
        (tests_right && !is_finite(p.right, depth, width)))
        guarded(r, &p);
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

void OG_LOOP(const word *words, char *const *data) {
    const request *r = (const request *)words;
    along(r, 0, data[0], data[1], data[2], r->adds);
}
