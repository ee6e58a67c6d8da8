/* The native time loop. At each step it makes a list of calls: kernels, products and copies.
 *
 * Sequences never meet, so each thread takes some rows through all steps, and none ever waits.
 * A row's result does not depend on which rows go with it. `T` and call.h come first. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int64_t word;
#define LINE(tile, line) OG_ROW_OF(T, tile, line)
#define STACK_BYTES (16 << 20) /* Kernels keep rows on the stack. */

typedef OG_STEP_CALL(step_call);
typedef void og_work(const word *plan, word first, word last);
typedef struct {
    og_work *work;
    const word *plan, *edges;
    word count;
    atomic_long claimed, finished, users;
} job;

static void take_shares(job *shared) {
    for (word i; (i = shared->claimed++) < shared->count; shared->finished++)
        shared->work(shared->plan, shared->edges[i], shared->edges[i + 1]);
}

static void *help(void *argument) {
    job *shared = argument;
    take_shares(shared);
    if (--shared->users == 0) free(shared);
    return NULL;
}

/* Runs `work` on each range between `edges`. Threads last for one call, so a fork loses none.
 * The caller takes over what they have not started: on a busy machine, they may start late. */
void og_share(og_work *work, const word *plan, const word *edges, word count) {
    job *shared = count > 1 ? malloc(sizeof *shared) : NULL;
    if (!shared) {
        work(plan, edges[0], edges[count]);
        return;
    }
    *shared = (job){work, plan, edges, count, 0, 0, count};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    for (word i = 1; i < count; i++) {
        pthread_t thread;
        if (pthread_create(&thread, &attributes, help, shared)) shared->users--;
    }
    pthread_attr_destroy(&attributes);
    take_shares(shared);
    while (shared->finished < count) sched_yield();
    if (--shared->users == 0) free(shared);
}

/* plan: steps, reverse, the addresses of (offsets, calls, scalars), then for each buffer its
 * address and its bytes per row. A call: function, width, first scalar, number of tiles, then for
 * each tile its buffer, its byte offset, and whether the buffer holds all steps. 0 ends the calls. */
void og_steps(const word *plan, word first, word last) {
    const word steps = plan[0], *offsets = (word *)plan[2], *buffers = plan + 5;
    const double *scalars = (double *)plan[4];
    for (word n = 0; n < steps; n++) {
        const word time = plan[1] ? steps - 1 - n : n, batch = offsets[time + 1] - offsets[time];
        const word lines = (batch < last ? batch : last) - first;
        if (lines <= 0) continue;
        for (const word *call = (word *)plan[3]; call[0]; call += 4 + 3 * call[3]) {
            og_tile tiles[call[3]];
            for (word k = 0; k < call[3]; k++) {
                const word *use = call + 4 + 3 * k, *buffer = buffers + 2 * use[0];
                const word row = first + (use[2] ? offsets[time] : 0);
                tiles[k] = (og_tile){(char *)buffer[0] + row * buffer[1] + use[1], buffer[1]};
            }
            ((step_call *)call[0])(tiles, scalars + call[2], lines, call[1]);
        }
    }
}

OG_STEP_CALL(og_clear) {
    for (word line = 0; line < lines; line++) memset(LINE(tiles[0], line), 0, width * sizeof(T));
}

OG_STEP_CALL(og_copy) {
    for (word line = 0; line < lines; line++)
        memcpy(LINE(tiles[1], line), LINE(tiles[0], line), width * sizeof(T));
}

OG_STEP_CALL(og_add) {
    for (word line = 0; line < lines; line++) {
        const T *restrict from = LINE(tiles[0], line);
        T *restrict to = LINE(tiles[1], line);
        for (word i = 0; i < width; i++) to[i] += from[i];
    }
}

/* BLAS packs a matrix anew for every product, which at one time step's size costs as much as the
 * arithmetic. Here it is packed once for all steps, into panels of a few vectors' width. */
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
#define BLOCK_ROWS 6
#define LANES (VECTOR_BYTES / (word)sizeof(T))
#define PANEL (VECTORS * LANES)
#define CACHE_LINE 64
#define PANELS(packed) ((T *)(((uintptr_t)(packed) + CACHE_LINE - 1) & -(uintptr_t)CACHE_LINE))
typedef T vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T))));

word og_packed_size(word depth, word width) {
    return depth * ((width + PANEL - 1) / PANEL * PANEL) + CACHE_LINE;
}

/* Entry (k, j) of the matrix is `down` * k + `across` * j bytes from `matrix`. */
void og_pack(const char *matrix, word depth, word width, word down, word across, T *packed) {
    T *to = PANELS(packed);
    for (word start = 0; start < width; start += PANEL, to += depth * PANEL) {
        const word columns = width - start < PANEL ? width - start : PANEL;
        if (columns < PANEL) memset(to, 0, depth * PANEL * sizeof(T));
        if (across == sizeof(T)) {
            for (word k = 0; k < depth; k++)
                memcpy(to + k * PANEL, matrix + k * down + start * across, columns * sizeof(T));
            continue;
        }
        for (word top = 0; top < depth; top += 16)
            for (word j = 0; j < columns; j++)
                for (word k = top; k < top + 16 && k < depth; k++)
                    memcpy(to + k * PANEL + j, matrix + k * down + (start + j) * across, sizeof(T));
    }
}

static inline __attribute__((always_inline)) void block(
    const int rows, og_tile left, word pace, const vector *panel, word depth, og_tile result,
    word columns, int adds, const char *coming
) {
    vector sums[BLOCK_ROWS][VECTORS] = {0};
    for (word k = 0; k < depth; k++, panel += VECTORS, left.data += pace) {
        __builtin_prefetch(coming + k * CACHE_LINE, 0, 2);
#pragma GCC unroll 8
        for (int row = 0; row < rows; row++)
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; v++) sums[row][v] += *LINE(left, row) * panel[v];
    }
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
        vector edge[VECTORS], *to = columns == PANEL ? (vector *)LINE(result, row) : edge;
        if (to == edge && adds) memcpy(memset(edge, 0, sizeof edge), LINE(result, row), columns * sizeof(T));
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++) to[v] = adds ? to[v] + sums[row][v] : sums[row][v];
        if (to == edge) memcpy(LINE(result, row), edge, columns * sizeof(T));
    }
}

/* Neighbours in a row of `left` are `pace` bytes apart. */
static void multiply(
    og_tile left, word pace, const void *packed, og_tile result, word lines, word depth, word width,
    int adds
) {
    const T *panel = PANELS(packed);
    for (word start = 0; start < width; start += PANEL, panel += depth * PANEL) {
        const word columns = width - start < PANEL ? width - start : PANEL;
        for (word line = 0, turn = 0; line < lines; turn++) {
            const og_tile from = {(char *)LINE(left, line), left.stride};
            const og_tile to = {(char *)(LINE(result, line) + start), result.stride};
            /* The blocks take turns to fetch the next panel. */
            const char *coming = (char *)(panel + depth * PANEL) + turn % VECTORS * depth * CACHE_LINE;
            /* Two blocks of four are faster than one of six and one of two. */
            const word rest = lines - line;
            const word rows = rest > 8 ? BLOCK_ROWS : rest > BLOCK_ROWS ? 4 : rest;
#define BLOCK(n) case n: block(n, from, pace, (vector *)panel, depth, to, columns, adds, coming); break;
            switch (rows) { BLOCK(1) BLOCK(2) BLOCK(3) BLOCK(4) BLOCK(5) BLOCK(6) }
            line += rows;
        }
    }
}

/* tiles: the left operand, the packed matrix, the result. scalars: the depth, and whether to add. */
OG_STEP_CALL(og_product) {
    multiply(tiles[0], sizeof(T), tiles[1].data, tiles[2], lines, scalars[0], width, scalars[1]);
}

#define SLAB_DEPTH 128
#define SLAB_WIDTH 512
#define SLAB_ROWS 96

/* Some rows of a whole product, in slabs that stay in the cache. plan: the depth, the width, then
 * the address and the two strides of the left operand, of the right one, and of the result. */
void og_whole_product(const word *plan, word first, word last) {
    const word depth = plan[0], width = plan[1], *a = plan + 2, *b = plan + 5, *c = plan + 8;
    T packed[SLAB_DEPTH * SLAB_WIDTH + CACHE_LINE];
    for (word j = 0; j < width; j += SLAB_WIDTH)
        for (word k = 0; k < depth; k += SLAB_DEPTH) {
            const word columns = width - j < SLAB_WIDTH ? width - j : SLAB_WIDTH;
            const word terms = depth - k < SLAB_DEPTH ? depth - k : SLAB_DEPTH;
            og_pack((char *)b[0] + k * b[1] + j * b[2], terms, columns, b[1], b[2], packed);
            for (word i = first; i < last; i += SLAB_ROWS) {
                const og_tile left = {(char *)a[0] + i * a[1] + k * a[2], a[1]};
                const og_tile result = {(char *)c[0] + i * c[1] + j * c[2], c[1]};
                const word lines = last - i < SLAB_ROWS ? last - i : SLAB_ROWS;
                multiply(left, a[2], packed, result, lines, terms, columns, k > 0);
            }
        }
}
