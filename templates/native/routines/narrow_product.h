/* A product whose result has only WIDTH columns, as in a batch of 3 by 3 matrices. A row of it is
 * one vector, so nothing is padded to a panel. Its terms are added in a panel's order. */
#define ROW_BYTES (WIDTH * ITEM <= 16 ? 16 : WIDTH * ITEM <= 32 ? 32 : 64)
#define EACH_COLUMN _Pragma("GCC unroll 16") for (int j = 0; j < WIDTH; j++)
#define EACH_ROW _Pragma("GCC unroll 8") for (int row = 0; row < rows; row++)

typedef T narrow __attribute__((vector_size(ROW_BYTES)));

OG_INLINE void fetch_row(narrow *to, const char *from, word across) {
    narrow line = {0};
    if (WIDTH * ITEM == ROW_BYTES && across == ITEM) memcpy(&line, from, sizeof line);
    else EACH_COLUMN line[j] = *(const T *)(from + j * across);
    *to = line;
}

/* Writes nothing, and gives false, if a guard may have had a say. */
OG_INLINE bool narrow_rows(
    const int rows, matrix left, const narrow *right, word depth, og_tile result, bool adds,
    bool is_guarded
) {
    narrow sums[8], zeros = {0};
    EACH_ROW sums[row] = (narrow){0};
    for (word k = 0; k < depth; k++) EACH_ROW sums[row] += ENTRY(left, row, k) * right[k];
    if (is_guarded) {
        EACH_ROW zeros += sums[row] * 0;
        int is_bad = 0;
        for (int j = 0; j < ROW_BYTES / ITEM; j++) is_bad |= zeros[j] != 0;
        if (is_bad) return false;
    }
    EACH_ROW {
        narrow line = sums[row], before;
        if (adds) fetch_row(&before, (const char *)LINE(result, row), ITEM), line += before;
        if (WIDTH * ITEM == ROW_BYTES) memcpy(LINE(result, row), &line, sizeof line);
        else EACH_COLUMN LINE(result, row)[j] = line[j];
    }
    return true;
}

OG_INLINE void make_product(const request *r, product p) {
    narrow right[SLAB_DEPTH];
    for (word top = 0; top < p.depth; top += SLAB_DEPTH) {
        const word depth = smaller(SLAB_DEPTH, p.depth - top), adds = p.adds || top;
        for (word k = 0; k < depth; k++)
            fetch_row(right + k, corner(p.right, top + k, 0).data, p.right.across);
        for (word i = 0, rows; i < p.height; i += rows) {
            const matrix left = corner(p.left, i, top);
            const og_tile result = {(char *)LINE(p.result, i), p.result.stride};
            rows = p.height - i >= 8 ? 8 : smaller(p.height - i, 4);
#define ROWS(n) rows == n ? narrow_rows(n, left, right, depth, result, adds, r->guard) :
            if (ROWS(8) ROWS(4) ROWS(3) ROWS(2) ROWS(1) false) continue;
            const product part = {left, corner(p.right, top, 0), result, rows, depth, WIDTH, adds};
            multiply_guarded(&part, r->guard, !r->seed_is_right);
        }
    }
}
