/* Moves entries between a dense array and the places in a table that indices give.
 * OG_FETCHER(table, dense) reads them, and OG_ADDER(dense, table) adds to them.
 *
 * The arrays are the dense one, the table, the indices as doubles, and for an adder what each sum
 * has in excess, or the table again if its sums have few terms.
 * The words are an `og_lookup`; each index's stride along the line; each index's
 * length and table stride; then for each outer dimension its extent, and a stride for the dense
 * array, the table and each index. */
#ifndef OG_LOOKUP_H
#define OG_LOOKUP_H

#include <stdbool.h>

#include "convert.h"
#include "indices.h"

typedef struct {
    word extent, dense, table;
} og_dimension;

typedef struct {
    word indices, outer, pads;
    og_dimension lines, line; /* No index varies from one of the lines to the next. */
} og_lookup;

/* `table` is NULL where an index is out of range. `excess` is so many bytes further on. */
typedef void og_transfer(char *dense, char *table, word excess, const og_dimension *outer,
                         const og_dimension *inner, bool pads);

#define OG_TESTED 32 /* The indices that are compared at once. */
#define OG_INDEX(n) *(const double *)(at + (n) * stride)

/* How many of `most` indices, which start outside the table, stay there. */
static inline word og_absence(const char *at, word stride, word most, word length) {
    word count = 1;
    for (const double end = length; stride == sizeof(double) && count + OG_TESTED <= most; count += OG_TESTED) {
        const double *indices = (const double *)at + count;
        int64_t inside = 0;
        for (int k = 0; k < OG_TESTED; k++) inside |= (indices[k] >= 0) & (indices[k] < end);
        if (inside) break;
    }
    while (count < most && !og_is_on(OG_INDEX(count), length)) count++;
    return count;
}

/* How many of `most` indices, which start inside the table, stay there and step by `*pace`. */
static inline word og_progression(const char *at, word stride, word most, word length, word *pace) {
    *pace = 0;
    if (most < 2 || !og_is_on(OG_INDEX(1), length)) return 1;
    const double first = OG_INDEX(0), step = OG_INDEX(1) - first;
    word count = 2;
    if (stride == sizeof(double) && most > 2 && OG_INDEX(2) - OG_INDEX(1) == step)
        for (const double *indices = (const double *)at; count + OG_TESTED <= most; count += OG_TESTED) {
            int64_t differ = 0;
            for (int k = 0; k < OG_TESTED; k++) differ |= indices[count + k] - indices[count + k - 1] != step;
            if (differ) break;
        }
    while (count < most && OG_INDEX(count) - OG_INDEX(count - 1) == step) count++;
    *pace = (word)step;
    if (og_is_on(OG_INDEX(count - 1), length)) return count;
    return 1 + (word)(step > 0 ? (length - 1 - first) / step : first / -step);
}

/* The last long stretch that was found of an index's line, inside the table or outside. */
typedef struct {
    const char *line;
    word first, end, pace;
} og_stretch;

/* Cuts one line into runs, along each of which the table is read at an even pace. */
static inline void og_each_run(const og_lookup *asked, char *const *data, word excess,
                               og_stretch *known, og_transfer *transfer) {
    const word *strides = (const word *)(asked + 1), *axes = strides + asked->indices;
    const og_dimension line = asked->line;
    for (word at = 0; at < line.extent;) {
        const word rest = line.extent - at;
        og_dimension run = {rest, line.dense, line.table};
        char *table = data[1] + at * line.table;
        for (word n = 0; table && n < asked->indices; n++) {
            const char *index = data[2 + n] + at * strides[n];
            const word length = axes[2 * n], stride = axes[2 * n + 1];
            const bool is_inside = og_is_on(*(const double *)index, length);
            og_stretch *last = &known[2 * n + is_inside], own = {data[2 + n], at, line.extent, 0};
            if (last->line == own.line && last->first <= at && at < last->end)
                own = *last;
            else if (strides[n]) {
                own.end = at + (is_inside ? og_progression(index, strides[n], rest, length, &own.pace)
                                          : og_absence(index, strides[n], rest, length));
                if (own.end - at >= 8) *last = own;
            }
            if (own.end - at < run.extent || !is_inside) run.extent = own.end - at;
            table = is_inside ? table + (word)*(const double *)index * stride : NULL;
            run.table += own.pace * stride;
        }
        char *dense = data[0] + at * line.dense;
        if (run.extent < 8 && run.extent < asked->lines.extent)
            transfer(dense, table, excess, &run, &asked->lines, asked->pads);
        else
            transfer(dense, table, excess, &asked->lines, &run, asked->pads);
        at += run.extent;
    }
}

#define OG_ROWS_AHEAD 12

/* Asks for the start of the row that a single index will soon choose. */
OG_INLINE void og_prefetch_row(const og_lookup *asked, char *const *data, word pace) {
    const word *axis = (const word *)(asked + 1) + 1;
    const double index = *(const double *)(data[2] + OG_ROWS_AHEAD * pace);
    const word bytes = og_is_on(index, axis[0]) ? asked->line.extent * asked->line.table : 0;
    for (word byte = 0; byte < bytes && byte < 512; byte += 64)
        __builtin_prefetch(data[1] + (word)index * axis[1] + byte);
}

__attribute__((noinline)) static void
og_look_up(const word *words, char *const *given, bool adds, og_transfer *transfer) {
    const og_lookup *asked = (const og_lookup *)words;
    const word arrays = 2 + asked->indices;
    const word *outer = (const word *)(asked + 1) + 3 * asked->indices;
    const word excess = adds ? (word)((uintptr_t)given[arrays] - (uintptr_t)given[1]) : 0;
    const word *innermost = outer + (asked->outer - 1) * (1 + arrays), *along_line = outer - 3;
    const bool has_rows = asked->indices == 1 && asked->outer && asked->lines.extent == 1 && !*along_line;
    word counters[asked->outer + 1];
    char *data[arrays];
    og_stretch known[2 * arrays];
    memset(known, 0, sizeof known);
    memset(counters, 0, sizeof counters), memcpy(data, given, sizeof data);
    for (word d = 0; d >= 0;) {
        if (has_rows && counters[asked->outer - 1] + OG_ROWS_AHEAD < innermost[0])
            og_prefetch_row(asked, data, innermost[3]);
        og_each_run(asked, data, excess, known, transfer);
        for (d = asked->outer - 1; d >= 0; d--) {
            const word *dimension = outer + d * (1 + arrays);
            const word steps = ++counters[d] < dimension[0] ? 1 : 1 - dimension[0];
            for (word n = 0; n < arrays; n++) data[n] += steps * dimension[1 + n];
            if (counters[d] < dimension[0]) break;
            counters[d] = 0;
        }
    }
}

/* The dimensions are read word by word. A wider load of what was just stored would wait for every
 * store before it, and so for the last run's cache misses. */
#define OG_TRANSFER(...)                                                                         \
    static void OG_SCALAR_BODY(char *dense, char *table, word excess, const og_dimension *outer, \
                               const og_dimension *inner, bool pads) {                           \
        const volatile og_dimension *const a = outer, *const b = inner;                          \
        const og_dimension lines = {a->extent, a->dense, a->table};                              \
        const og_dimension run = {b->extent, b->dense, b->table};                                \
        __VA_ARGS__                                                                              \
    }

#define OG_FETCHER(From, To)                                                                                     \
    OG_TRANSFER(                                                                                                 \
        const og_##To##_item outside = og_##To##_of_float(pads ? 0 : __builtin_nanf(""));                        \
        const bool are_adjacent = run.dense == sizeof outside && run.table == sizeof(og_##From##_item);          \
        for (word line = 0; line < lines.extent; line++) {                                                       \
            char *restrict to = dense + line * lines.dense;                                                      \
            const char *restrict from = table ? table + line * lines.table : NULL;                               \
            if (!table && run.dense == sizeof outside)                                                           \
                for (word i = 0; i < run.extent; i++) memcpy(to + i * sizeof outside, &outside, sizeof outside); \
            else if (!table)                                                                                     \
                for (word i = 0; i < run.extent; i++) memcpy(to + i * run.dense, &outside, sizeof outside);      \
            else if (are_adjacent) {                                                                             \
                OG_CONVERT(From, To, to, from, run.extent)                                                       \
            } else                                                                                               \
                for (word i = 0; i < run.extent; i++) {                                                          \
                    OG_CONVERT(From, To, to + i * run.dense, from + i * run.table, 1)                            \
                }                                                                                                \
        }                                                                                                        \
    )                                                                                                            \
    void OG_LOOP(const word *words, char *const *data, const word *unused) { og_look_up(words, data, false, OG_SCALAR_BODY); }

#define OG_ADD(From, To, term, sum)                                                                   \
    {                                                                                                 \
        og_##From##_item x;                                                                           \
        memcpy(&x, term, sizeof x);                                                                   \
        OG_ADD_COMPENSATED(og_##To##_item, OG_CONVERTED(From, To, x), sum, (uintptr_t)(sum) + excess) \
    }

#define OG_ADD_PLAINLY(From, To, term, sum)                       \
    {                                                             \
        og_##From##_item x;                                       \
        memcpy(&x, term, sizeof x);                               \
        *(og_##To##_item *)(sum) += OG_CONVERTED(From, To, x);    \
    }

#define OG_ALONG_RUN(ADD, From, To)                                                                       \
    if (run.dense == term && run.table == sum) {                                                          \
        OG_INDEPENDENT for (word i = 0; i < run.extent; i++) ADD(From, To, from + i * term, to + i * sum) \
    } else                                                                                                \
        for (word i = 0; i < run.extent; i++) ADD(From, To, from + i * run.dense, to + i * run.table)

#define OG_ADDER(From, To)                                                                         \
    OG_TRANSFER(                                                                                   \
        const word term = sizeof(og_##From##_item), sum = sizeof(og_##To##_item);                  \
        for (word line = 0; table && line < lines.extent; line++) {                                \
            char *const from = dense + line * lines.dense, *const to = table + line * lines.table; \
            if (excess) {                                                                          \
                OG_ALONG_RUN(OG_ADD, From, To)                                                     \
            } else {                                                                               \
                OG_ALONG_RUN(OG_ADD_PLAINLY, From, To)                                             \
            }                                                                                      \
        }                                                                                          \
    )                                                                                              \
    void OG_LOOP(const word *words, char *const *data, const word *unused) { og_look_up(words, data, true, OG_SCALAR_BODY); }

/* A scatter of maxima first sets its dense table to -inf, and then raises the entries. NaN wins. */
#define OG_LOWERER(T)                                                              \
    void OG_LOOP(const word *words, char *const *data, const word *unused) {       \
        for (word i = 0; i < words[0]; i++) ((T *)data[0])[i] = -__builtin_inff(); \
    }

#define OG_RAISE(T, term, peak)                                 \
    {                                                           \
        T x, *const top = (T *)(peak);                          \
        memcpy(&x, term, sizeof x);                             \
        const T larger = x > *top ? x : *top;                   \
        *top = x == x ? larger : x;                             \
    }

#define OG_RAISER(T)                                                                               \
    OG_TRANSFER(                                                                                   \
        for (word line = 0; table && line < lines.extent; line++) {                                \
            char *const from = dense + line * lines.dense, *const to = table + line * lines.table; \
            if (run.dense == sizeof(T) && run.table == sizeof(T)) {                                \
                OG_INDEPENDENT for (word i = 0; i < run.extent; i++)                               \
                    OG_RAISE(T, from + i * sizeof(T), to + i * sizeof(T))                          \
            } else                                                                                 \
                for (word i = 0; i < run.extent; i++)                                              \
                    OG_RAISE(T, from + i * run.dense, to + i * run.table)                          \
        }                                                                                          \
    )                                                                                              \
    void OG_LOOP(const word *words, char *const *data, const word *unused) {                       \
        const og_lookup *asked = (const og_lookup *)words;                                         \
        if (asked->indices > 1 || asked->outer || asked->lines.extent > 1)                         \
            return og_look_up(words, data, false, OG_SCALAR_BODY);                                 \
        /* Single entries are too small to be worth a search for runs. */                          \
        const og_dimension line = asked->line;                                                     \
        const word *const own = (const word *)(asked + 1), stride = own[0], length = own[1];       \
        const word pace = own[2];                                                                  \
        char *const terms = data[0], *const table = data[1], *const at = data[2];                  \
        for (word n = 0; n < line.extent; n++)                                                     \
            if (og_is_on(OG_INDEX(n), length))                                                     \
                OG_RAISE(T, terms + n * line.dense, table + n * line.table + (word)OG_INDEX(n) * pace) \
    }

#endif
