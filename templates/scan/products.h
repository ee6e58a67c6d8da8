/* Matrix products. Each entry is summed in one fixed order, whatever the rows and threads beside it.
 *
 * BLAS packs a matrix anew for every product, which at one time step's size costs as much as the
 * arithmetic. Here it is packed once for all steps, into panels of a few vectors' width. */
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
/* A block's sums, and one row of a panel, must fit in the registers. */
#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTORS 4
#else
#define VECTORS 2
#endif
#ifdef __aarch64__
#define BLOCK_ROWS 5
#else
#define BLOCK_ROWS 6
#endif
/* Narrow products have code of their own, but for time loops, whose first call it would slow. */
#if VECTORS == 4 && defined(OG_IN_BLOCKS)
#define HAS_HALF_PANELS 1
#else
#define HAS_HALF_PANELS 0
#endif
#define ITEM ((word)sizeof(T))
#define LANES (VECTOR_BYTES / ITEM)
#define PANEL (VECTORS * LANES)
_Static_assert(64 % PANEL == 0, "loops/native.py leaves room for panels of 64 columns");
/* So many rows of a panel stay in the first-level cache while all blocks use them. */
#if defined(__AVX512F__) && !defined(__AVX512VBMI2__)
#define SLAB_DEPTH 64 /* Before Ice Lake, 128 would fill it. */
#else
#define SLAB_DEPTH 128
#endif

#define LINE(tile, line) OG_LINE(T, tile, line)

typedef T vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T))));
typedef T four __attribute__((vector_size(4 * sizeof(T)), aligned(1)));

/* Entry (i, j) is `down` * i + `across` * j bytes from `data`. */
typedef struct {
    char *data;
    word down, across;
} matrix;

static inline matrix transposed(matrix m) { return (matrix){m.data, m.across, m.down}; }

static inline matrix corner(matrix m, word row, word column) {
    return (matrix){m.data + row * m.down + column * m.across, m.down, m.across};
}

static inline void transpose_four(matrix from, T *to) {
#define COLUMN(j) *(const four *)corner(from, 0, j).data
    const four a = COLUMN(0), b = COLUMN(1), c = COLUMN(2), d = COLUMN(3);
    const four ab = {a[0], b[0], a[1], b[1]}, ba = {a[2], b[2], a[3], b[3]};
    const four cd = {c[0], d[0], c[1], d[1]}, dc = {c[2], d[2], c[3], d[3]};
    *(four *)to = (four){ab[0], ab[1], cd[0], cd[1]};
    *(four *)(to + PANEL) = (four){ab[2], ab[3], cd[2], cd[3]};
    *(four *)(to + 2 * PANEL) = (four){ba[0], ba[1], dc[0], dc[1]};
    *(four *)(to + 3 * PANEL) = (four){ba[2], ba[3], dc[2], dc[3]};
}

/* Copies columns into one panel. `from` need not be aligned. */
static void fill_panel(matrix from, word depth, word columns, T *to) {
    if (from.across == ITEM && columns == PANEL)
        for (word k = 0; k < depth; k++)
            memcpy(to + k * PANEL, from.data + k * from.down, PANEL * ITEM);
    else if (from.across == ITEM && columns == PANEL / 2)
        for (word k = 0; k < depth; k++)
            memcpy(to + k * PANEL, from.data + k * from.down, PANEL / 2 * ITEM);
    else if (from.across == ITEM)
        for (word k = 0; k < depth; k++)
            memcpy(to + k * PANEL, from.data + k * from.down, columns * ITEM);
    else
        for (word top = 0; top < depth; top += 16)
            for (word left = 0; left < columns; left += 4) {
                const word bottom = smaller(top + 16, depth), right = smaller(left + 4, columns);
                word k = top;
                for (; from.down == ITEM && right == left + 4 && k + 4 <= bottom; k += 4)
                    transpose_four(corner(from, k, left), to + k * PANEL + left);
                for (; k < bottom; k++)
                    for (word j = left; j < right; j++)
                        memcpy(to + k * PANEL + j, corner(from, k, j).data, ITEM);
            }
}

/* Where a part lies in a packed matrix of `depth` rows and `width` columns. */
typedef struct {
    word top, bottom, left, right, depth, width;
} window;

static void pack(matrix from, window at, void *packed) {
    const word rows = at.bottom - at.top;
    for (word j = at.left, columns; j < at.right; j += columns) {
        T *to = PANELS(packed) + (j / PANEL * at.depth + at.top) * PANEL + j % PANEL;
        columns = smaller(PANEL - j % PANEL, at.right - j);
        fill_panel(corner(from, 0, j - at.left), rows, columns, to);
        /* The sums beyond the last column are dropped, but subnormal leftovers would slow them. */
        const word spare = j + columns == at.width ? PANEL - j % PANEL - columns : 0;
        for (word k = 0; spare && k < rows; k++)
            if (spare == PANEL / 2) memset(to + k * PANEL + columns, 0, PANEL / 2 * ITEM);
            else memset(to + k * PANEL + columns, 0, spare * ITEM);
    }
}

/* A few rows times a slab of one panel; or with `apart`, each row times a panel that many vectors
 * further on. Meanwhile it fetches a cache line for each of its terms, down `coming`. */
OG_INLINE void block(
    const int rows, const int vectors, matrix left, const vector *panel, word apart, word depth,
    og_tile result, int adds, matrix coming
) {
    vector sums[BLOCK_ROWS][VECTORS] = {0};
    for (word k = 0; k < depth; k++, panel += VECTORS, left.data += left.across) {
        if (rows > 3) __builtin_prefetch(coming.data + k * coming.down, 0, 2);
#pragma GCC unroll 8
        for (int row = 0; row < rows; row++)
#pragma GCC unroll 4
            for (int v = 0; v < vectors; v++)
                sums[row][v] += *(T *)corner(left, row, 0).data * panel[row * apart + v];
    }
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
        vector *to = OG_LINE(vector, result, row);
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++) to[v] = adds ? to[v] + sums[row][v] : sums[row][v];
    }
}

static void copy_rows(og_tile from, og_tile to, word lines, word width) {
    for (word line = 0; line < lines; line++) memcpy(LINE(to, line), LINE(from, line), width * ITEM);
}

/* Two blocks of four are faster than one of six and one of two. */
static inline word block_rows(word rest) {
    return rest > 2 * BLOCK_ROWS ? BLOCK_ROWS : rest > BLOCK_ROWS ? (rest + 1) / 2 : rest;
}

static void times_slab(
    matrix left, const T *slab, og_tile result, word lines, word depth, word columns, int adds
) {
    vector edge[BLOCK_ROWS][VECTORS];
    for (word line = 0, turn = 0, rows; line < lines; line += rows, turn++) {
        rows = block_rows(lines - line);
        const matrix from = corner(left, line, 0);
        const og_tile own = {(char *)LINE(result, line), result.stride};
        const int is_narrow = HAS_HALF_PANELS && columns <= PANEL / 2 && rows >= BLOCK_ROWS - 2;
        const int is_ragged = columns < (is_narrow ? PANEL / 2 : PANEL);
        const og_tile to = is_ragged ? (og_tile){(char *)edge, sizeof *edge} : own;
        /* The first blocks share the fetching of the next slab. A transposed `left` needs it more. */
        matrix coming = {(char *)(slab + depth * PANEL) + turn * depth * CACHE_LINE, CACHE_LINE};
        if (turn * CACHE_LINE >= PANEL * ITEM) coming = (matrix){from.data, 0};
        if (left.across != ITEM) coming = (matrix){from.data + 2 * CACHE_LINE, left.across};
        if (is_ragged && adds)
            copy_rows(own, (og_tile){memset(edge, 0, sizeof edge), to.stride}, rows, columns);
#define BLOCK_OF(n, vectors) block(n, vectors, from, (const vector *)slab, 0, depth, to, adds, coming)
#define BLOCK(n) case n: BLOCK_OF(n, VECTORS); break;
#define HALF(n) case -(n): BLOCK_OF(n, VECTORS / 2); break;
        switch (is_narrow ? -rows : rows) {
#if HAS_HALF_PANELS
            HALF(BLOCK_ROWS - 2) HALF(BLOCK_ROWS - 1) HALF(BLOCK_ROWS)
#endif
            BLOCK(1) BLOCK(2) BLOCK(3) BLOCK(4) BLOCK(5)
#if BLOCK_ROWS > 5
            BLOCK(6)
#endif
        }
        if (is_ragged) copy_rows(to, own, rows, columns);
    }
}

/* One row has too few sums in a panel to hide their latency, so it takes several panels at once.
 * Returns the number of columns that it has made. */
static word row_times_panels(
    matrix left, const T *panels, T *result, word depth, word width, int adds
) {
    word j = 0;
    for (word rest, count; (rest = (width - j) / PANEL) > 1; j += count * PANEL) {
        count = rest == 2 || rest == 4 ? 2 : 3;
        for (word k = 0; k < depth; k += SLAB_DEPTH) {
            const matrix from = {corner(left, 0, k).data, 0, left.across};
            const vector *slab = (const vector *)(panels + j * depth + k * PANEL);
            const og_tile to = {(char *)(result + j), PANEL * ITEM};
            const word terms = smaller(SLAB_DEPTH, depth - k);
            if (count == 2) block(2, VECTORS, from, slab, depth * VECTORS, terms, to, adds || k, from);
            else block(3, VECTORS, from, slab, depth * VECTORS, terms, to, adds || k, from);
        }
    }
    return j;
}

static void times_packed(
    matrix left, const void *packed, og_tile result, word lines, word depth, word width, int adds
) {
    const T *panels = PANELS(packed);
    word j = lines == 1 ? row_times_panels(left, panels, LINE(result, 0), depth, width, adds) : 0;
    for (; j < width; j += PANEL)
        for (word k = 0; k < depth; k += SLAB_DEPTH) {
            const og_tile to = {result.data + j * ITEM, result.stride};
            const word terms = smaller(SLAB_DEPTH, depth - k), columns = smaller(PANEL, width - j);
            const T *slab = panels + j * depth + k * PANEL;
            times_slab(corner(left, 0, k), slab, to, lines, terms, columns, adds || k);
        }
}

/* A product of matrices that are not packed. Each task makes one tile of the result. */
typedef struct {
    matrix left, right;
    og_tile result;
    word height, depth, width, adds, tile_height;
    const word *picks; /* If given, the terms are these rows of `right`, and `left` is transposed. */
} product;

static inline word term_at(const product *p, word k) { return p->picks ? p->picks[k] : k; }

#define TILE_WIDTH (1024 / ITEM)
#define TALLEST_TILE 384

static word tiles_of(const product *p) {
    return pieces(p->height, p->tile_height) * pieces(p->width, TILE_WIDTH);
}

static void make_tile(void *context, word task) {
    const product *p = context;
    for (; task >= tiles_of(p); p++) task -= tiles_of(p);
    const word across = pieces(p->width, TILE_WIDTH);
    const word i = task / across * p->tile_height, j = task % across * TILE_WIDTH;
    const word lines = smaller(p->tile_height, p->height - i);
    const word width = smaller(TILE_WIDTH, p->width - j);
    const og_tile result = {(char *)(LINE(p->result, i) + j), p->result.stride};
    T packed[SLAB_DEPTH * TILE_WIDTH + CACHE_LINE];
    T columns[SLAB_DEPTH][TALLEST_TILE + CACHE_LINE / ITEM];
    for (word k = 0; k < p->depth; k += SLAB_DEPTH) {
        const word terms = smaller(SLAB_DEPTH, p->depth - k);
        matrix left = corner(p->left, i, term_at(p, k));
        const int has_gaps = term_at(p, k + terms - 1) - term_at(p, k) >= terms;
        /* Columns that lie a large power of two apart would evict each other from the caches. */
        if (has_gaps || (left.down == ITEM && left.across % 1024 == 0 && width > PANEL)) {
            for (word n = 0; n < terms; n++)
                memcpy(columns[n], corner(p->left, i, term_at(p, k + n)).data, lines * ITEM);
            left = (matrix){(char *)columns, ITEM, sizeof *columns};
        }
        for (word top = 0, bottom; top < terms; top = bottom) {
            const word first = term_at(p, k + top);
            bottom = has_gaps ? top + 1 : terms;
            while (bottom < terms && term_at(p, k + bottom) == first + bottom - top) bottom++;
            pack(corner(p->right, first, j), (window){top, bottom, 0, width, terms, width}, packed);
        }
        times_packed(left, packed, result, lines, terms, width, p->adds || k);
    }
}

static double work_of(const product *p) { return (double)p->height * p->depth * p->width; }

static void multiply(team crew, product *all, word count) {
    double work = 0;
    for (product *p = all; p < all + count; p++) work += work_of(p);
    word threads = useful_threads(crew, work), tasks = 0;
    for (product *p = all; p < all + count; p++) {
        /* Products of unequal sizes need more tiles than threads to end together. */
        const int is_even = threads == 1 || (work_of(p) * count == work && threads % count == 0);
        const word shares = is_even ? pieces(threads, count) : 2 * threads;
        const word across = pieces(p->width, TILE_WIDTH);
        const word down = larger(pieces(shares, across), pieces(p->height, TALLEST_TILE));
        p->tile_height = pieces(p->height, down * BLOCK_ROWS) * BLOCK_ROWS;
        tasks += tiles_of(p);
    }
    crew.run_tasks(make_tile, all, tasks, threads);
}

/* In a gated product a 0 of the cotangent wins against inf and NaN. In a steep one, a 0 of the
 * other factor also wins against inf. */
enum { PLAIN, GATED, STEEP };

#define ENTRY(m, row, column) (*(const T *)corner(m, row, column).data)

static int is_finite(matrix m, word rows, word columns) {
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
        for (; j < columns; j++) zero += ENTRY(m, i, j) * 0;
    }
    for (int lane = 0; lane < LANES; lane++)
        zero += zeros[0][lane] + zeros[1][lane] + zeros[2][lane] + zeros[3][lane];
    return zero == 0;
}

/* Entry by entry, for operands that are not all finite. */
static void multiply_guarded(const product *p, word guard, int is_seed_left) {
    for (word i = 0; i < p->height; i++)
        for (word j = 0; j < p->width; j++) {
            double sum = p->adds ? LINE(p->result, i)[j] : 0;
            for (word k = 0; k < p->depth; k++) {
                const T a = ENTRY(p->left, i, term_at(p, k)), b = ENTRY(p->right, term_at(p, k), j);
                const T seed = is_seed_left ? a : b, other = is_seed_left ? b : a;
                if (seed != 0 && !(guard == STEEP && other == 0 && seed == seed)) sum += a * b;
            }
            LINE(p->result, i)[j] = sum;
        }
}
