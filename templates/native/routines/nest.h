/* Runs a nest on one block. Its loops are cut into cells, in each of which every array is read at
 * an even pace, so a cell's code checks no known index. See opgen/runtime/blocks/cells.py.
 *
 * The words are an `og_nest`; an `og_window_of_loop` for each loop; the bytes of each array of
 * sums; the cells; and the scalars. A cell is an `og_cell`; where it starts and ends along each
 * loop; for each pointer its array, its offset and a stride for each loop; and its numbers.
 * The arrays point at where entry 0 would be, even if the block holds only a part of them. */
#ifndef OG_NEST_H
#define OG_NEST_H

#include <stdbool.h>

#include "indices.h"
#include "storage.h"

typedef struct {
    word loops, coordinates, sums, arrays, cells, words;
} og_nest;

/* A block's part of a loop starts at `first`, plus a step for each of the block's coordinates. */
typedef struct {
    word first, extent, steps[];
} og_window_of_loop;

static inline const word *og_past_windows(const og_nest *nest, word count) {
    return (const word *)(nest + 1) + count * (2 + nest->coordinates);
}

/* Gives whether a trial has failed. With `is_slow` it makes none. */
#define OG_CELL(name)                                                                              \
    int name(char *const *restrict at, const word *restrict down, const word *restrict across,     \
             const word *restrict numbers, const double *restrict scalars, word lines, word width, \
             word first, bool is_slow)
#define OG_CELL_HEAD OG_CELL(OG_LOOP)
typedef OG_CELL(og_cell_code);

typedef struct {
    og_cell_code *code;
    word pointers, numbers;
    word down; /* The loop whose steps must be its lines, or -1. */
} og_cell;

static inline int og_run_cell(const og_nest *nest, const og_cell *cell, char *const *data,
                              const word *coordinates, bool is_slow) {
    const word loops = nest->loops, count = cell->pointers, each = 2 + loops;
    const word *spans = (const word *)(cell + 1), *pointers = spans + 2 * loops;
    word skipped[loops], extents[loops], counters[loops], down[count], across[count];
    for (word d = 0; d < loops; d++) {
        const og_window_of_loop *window = (const og_window_of_loop *)og_past_windows(nest, d);
        word start = window->first;
        for (word c = 0; c < nest->coordinates; c++) start += coordinates[c] * window->steps[c];
        const word first = larger(start, spans[2 * d]), end = smaller(start + window->extent, spans[2 * d + 1]);
        if (end <= first) return 0;
        skipped[d] = first - spans[2 * d], extents[d] = end - first, counters[d] = 0;
    }
    /* The code runs along the last loop, for each step of another: the last that is long. */
    word longest = cell->down;
    for (word d = 0; cell->down < 0 && d < loops - 1; d++)
        if (longest < 0 || extents[d] >= extents[longest] || extents[d] >= 32) longest = d;
    const word lines = longest < 0 ? 1 : extents[longest], width = extents[loops - 1];
    const word first = spans[2 * loops - 2] + skipped[loops - 1];
    if (longest >= 0) extents[longest] = 1;
    char *at[count];
    for (word n = 0; n < count; n++) {
        const word *own = pointers + n * each, *strides = own + 2;
        word offset = own[1];
        for (word d = 0; d < loops; d++) offset += skipped[d] * strides[d];
        at[n] = (char *)((uintptr_t)data[own[0]] + offset);
        down[n] = longest < 0 ? 0 : strides[longest], across[n] = strides[loops - 1];
    }
    const double *scalars = (const double *)(nest + 1) + nest->words;
    for (word d = 0; d >= 0;) {
        if (cell->code(at, down, across, pointers + count * each, scalars, lines, width, first, is_slow)) return 1;
        for (d = loops - 2; d >= 0; d--) {
            const word steps = ++counters[d] < extents[d] ? 1 : 1 - extents[d];
            for (word n = 0; steps && n < count; n++) at[n] += steps * pointers[n * each + 2 + d];
            if (counters[d] < extents[d]) break;
            counters[d] = 0;
        }
    }
    return 0;
}

/* If a trial fails, the block starts again. */
#define OG_NEST_DRIVER                                                                          \
    void OG_LOOP(const word *words, char *const *data, const word *coordinates) {               \
        const og_nest *nest = (const og_nest *)words;                                           \
        const word *sums = og_past_windows(nest, nest->loops);                                  \
        for (int is_slow = 0, failed = 1; failed; is_slow = 1) {                                \
            for (word n = 0; n < nest->sums; n++) memset(data[nest->arrays + n], 0, sums[n]);   \
            const word *at = sums + nest->sums;                                                 \
            failed = 0;                                                                         \
            for (word n = 0; n < nest->cells && !failed; n++) {                                 \
                const og_cell *cell = (const og_cell *)at;                                      \
                failed = og_run_cell(nest, cell, data, coordinates, is_slow);                   \
                at = (const word *)(cell + 1) + 2 * nest->loops + cell->numbers +               \
                     cell->pointers * (2 + nest->loops);                                        \
            }                                                                                   \
        }                                                                                       \
    }

/* The rest is for the code of cells. */

/* GCC would unroll a loop of 16 before it could vectorise it. A cell defines OG_ALONG_BLOCK as this
 * or as OG_INDEPENDENT. */
#define OG_VECTORISED _Pragma("GCC unroll 1") OG_INDEPENDENT

#define OG_STAGE(number) OG_JOIN(OG_SCALAR_BODY, _##number)

#define OG_POINTER(n)                          \
    char *const p##n = at[n] + line * down[n]; \
    const word a##n = across[n];
#define OG_ITEM(stored, address) \
    (((struct __attribute__((packed)) { og_##stored##_item x; } *)(address))->x)
#define OG_READ(stored, address) og_read_##stored(OG_ITEM(stored, address))
#define OG_STORE(stored, type, address, value) OG_ITEM(stored, address) = og_##stored##_of_##type(value)

OG_INLINE word og_place(double index, word length, word stride) {
    return (word)og_zero_if_f64(!og_is_on(index, length), index) * stride;
}

/* By bits, since GCC builds a vector's mask from a scalar condition bit by bit. */
#define OG_BLEND(S, Bits, mask, a, b) \
    og_from_bits_##S((og_bits_##S(a) & (Bits)(mask)) | (og_bits_##S(b) & ~(Bits)(mask)))
#define OG_IF_INSIDE(mask, value, fill)                               \
    _Generic(value, float: OG_BLEND(f32, int32_t, mask, value, fill), \
             default: OG_BLEND(f64, int64_t, mask, value, fill))

/* Rows that indices choose are asked for some lines before they are needed. */
#define OG_LINES_AHEAD(rows)                                                               \
    for (word ahead = rows < 16 ? 16 / rows : 1, now = line, line = now ? now + ahead : 0; \
         line <= now + ahead && line < lines; line++)
OG_INLINE void og_fetch_row(const char *row, word bytes) {
    /* No further, since another thread may be writing what follows. */
    const word end = smaller(bytes, 1024) + (uintptr_t)row % 64;
    for (word byte = 0; byte < end; byte += 64) __builtin_prefetch(row + byte, 0, 2);
}

#define OG_BEFORE_LINES(entries, sums, all_hold, scatters) \
    enum { block = entries, n_lanes = block < 16 ? 16 : block, n_sums = sums };               \
    const bool holds = all_hold;                           \
    _Alignas(64) T lanes[n_sums + 1][n_lanes];               \
    _Alignas(64) T held_terms[scatters + 1][block];        \
    word held_places[scatters + 1][block];                 \
    OG_CLEAR_LANES                                         \
    unsigned char pace[block] = {0};                       \
    double zeros[block] = {0};                             \
    __asm__("" : "+m"(zeros));                             \
    int failed = 0, run = 0;
/* See `joins_tests` in bodies.py. */
#define OG_IN_EVERY_LANE(number) (number + zeros[j])
#define OG_AFTER_LINES OG_AFTER_BLOCKS return failed;
#define OG_INTERLEAVE pace[j]++; /* See OG_EACH_BLOCK. */

/* Sums are doubles. One along a line first collects in lanes, of at most OG_RUN terms each, which
 * go on from line to line if every such sum `holds` still. */
#define OG_RUN 32
#define OG_UNROLLED _Pragma("GCC unroll 64")
#define OG_CLEAR_LANES \
    OG_UNROLLED for (int n = 0; n < n_sums; n++) OG_ALONG_BLOCK for (int j = 0; j < n_lanes; j++) lanes[n][j] = 0;
#define OG_ADD_TO_LANE(n, term) \
    if (in_block) lanes[n][j] += OG_ONCE(term); else *(double *)totals[n] += term
#define OG_ADD_TO_ENTRY(address, term) *(double *)(address) += OG_ONCE(term)
#define OG_SETTLE                                                                                  \
    OG_UNROLLED for (int n = 0; n < n_sums; n++) {                                                 \
        typedef T four __attribute__((vector_size(4 * sizeof(T))));                                \
        _Alignas(64) T sixteen[16];                                                                \
        _Pragma("GCC unroll 1") for (int j = 0; j < 16; j++) {                                     \
            sixteen[j] = lanes[n][j];                                                              \
            OG_UNROLLED for (int k = 16; k < block; k += 16) sixteen[j] += lanes[n][j + k];        \
        }                                                                                          \
        const four *const part = (four *)sixteen, sum = (part[0] + part[1]) + (part[2] + part[3]); \
        *(double *)totals[n] += (sum[0] + sum[2]) + (sum[1] + sum[3]);                             \
    }                                                                                              \
    OG_CLEAR_LANES

/* A scatter's sums are compensated, unless their `excess` is the table itself. */
#define OG_HOLD(n, term) held_terms[n][j] = OG_ONCE(term)
#define OG_ADD_ROW(n, table, excess) OG_ADD_HELD(n, table, excess, j * sizeof(T), OG_VECTORISED)
#define OG_ADD_EACH(n, table, excess) OG_ADD_HELD(n, table, excess, held_places[n][j], )
#define OG_ADD_HELD(n, table, excess, place, PRAGMA)                                      \
    if (table == excess) {                                                                \
        PRAGMA for (int j = 0; j < count; j++) *(T *)(table + place) += held_terms[n][j]; \
    } else                                                                                \
        PRAGMA for (int j = 0; j < count; j++)                                            \
            OG_ADD_COMPENSATED(T, held_terms[n][j], table + place, excess + place)

#define OG_SPREAD(name, read) \
    T name[block];            \
    OG_VECTORISED for (word i = start; i < start + count; i++) name[i - start] = read;

/* A line's first and last blocks overlap their neighbours, so that those are aligned and all are
 * whole. Short lines, and slow runs, go entry by entry. */
#define OG_ALONG_LINE(is_tried, before_block, after_block, ...)                          \
    if (width >= block && !is_slow) {                                                    \
        const og_trial og_on_trial = is_tried ? &failed : 0;                             \
        const int lead = width >= 8 * block ? first % 16 : 0;                            \
        for (word done = 0, start = 0; done < width;) {                                  \
            const int repeated = (int)(done - start), in_block = 1, count = block;       \
            before_block                                                                 \
            OG_ALONG_BLOCK for (int j = 0; j < block; j++) {                             \
                const word i = start + j;                                                \
                __VA_ARGS__                                                              \
            }                                                                            \
            after_block                                                                  \
            done = start + block, start = start ? done : done - lead;                    \
            if (start > width - block) start = width - block;                            \
            const bool ends = done >= width && (!holds || line + 1 == lines);            \
            if (n_sums && (++run == OG_RUN || ends)) { OG_SETTLE run = 0; }              \
        }                                                                                \
    } else                                                                               \
        for (word i = 0; i < width; i++) {                                               \
            const word j = 0, repeated = 0, in_block = 0, count = 1, start = i;          \
            before_block __VA_ARGS__ after_block                                         \
            __asm__ volatile("");                                                        \
        }

/* Where all lines add to the same sums, a block goes down them with its sums in registers. */
#define OG_ADD_DOWN(n, term) lanes[n][j] += term
#define OG_LAND(n, address)                          \
    OG_ALONG_BLOCK for (int j = 0; j < count; j++) { \
        const word i = start + j;                    \
        OG_ADD_TO_ENTRY(address, lanes[n][j]);       \
        lanes[n][j] = 0;                             \
    }
#define OG_DOWN_BY(entries, per_line, ending, ...)                                        \
    for (word done = 0; done < width; done += entries)                                    \
        for (word top = 0; top < lines; top += OG_RUN) {                                  \
            const word start = done < width - entries ? done : width - entries, line = 0; \
            const int repeated = (int)(done - start), count = entries;                    \
            for (word line = top; line < lines && line < top + OG_RUN; line++) {          \
                per_line                                                                  \
                OG_ALONG_BLOCK for (int j = 0; j < count; j++) {                          \
                    const word i = start + j;                                             \
                    __VA_ARGS__                                                           \
                }                                                                         \
            }                                                                             \
            ending                                                                        \
        }
#define OG_DOWN_LINES(is_tried, ...)                         \
    if (width >= block && !is_slow) {                        \
        const og_trial og_on_trial = is_tried ? &failed : 0; \
        OG_DOWN_BY(block, __VA_ARGS__)                       \
    } else                                                   \
        OG_DOWN_BY(1, __VA_ARGS__)

#endif
