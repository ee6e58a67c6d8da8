/* The tables of a loop, which tiles.c or stretches.c takes over time on several threads. No result
 * depends on their number. `T`, call.h and visit.h come first, and `loops/native.py` fills them. */

typedef struct {
    word array, offset, step, line, by_outer, by_line, by_column, in_slot, by_start;
} buffer;

/* `packed` is an offset. The panels there follow a cache line that says whether to check results. */
typedef struct {
    word buffer, is_transposed, packed, depth, width, guard;
} fixed_matrix;

/* The gradient of a matrix: the transpose of `left`, times `right`. */
typedef struct {
    word left, right, result, height, width, guard, is_seed_left;
} outer;

/* Running sums, by outer index, line and lane, and which of those the result has. */
typedef struct {
    word sums, result, extents[3], keeps[3];
} total;

/* An array that lies along time, and the buffer in which a stretch of it lies along the lanes. */
typedef struct {
    word array, staged, size, has_lines, is_result, margin;
} turn;

/* A result with a time axis, and the bytes in one of its lines. */
typedef struct {
    word buffer, size;
} series;

enum { BEFORE, STEPS, AFTER };

typedef struct {
    void (*stages[3])(const visit *);
    word work[3], reverse;
    const outer *outers;
    word outer_count;
    const turn *turns;
    word turn_count;
} pass;

typedef struct {
    const pass *passes;
    word pass_count;
    const fixed_matrix *matrices;
    word matrix_count;
    const total *totals;
    word total_count;
    const series *series;
    word series_count;
    const word *widths;
    word buffer_count;
    word mask, counts; /* The buffer that idle.h reads, or -1, and an offset for what it finds. */
    word steps, outers, lines, width, stretch;
    word tile_lines, tile_width, divides_lanes, tasks;
    word slots, first_slot, slot_bytes; /* Tasks that run at one time each have a slot for buffers. */
    word array_head;
} loop;

typedef struct {
    team crew;
    const loop *loop;
    const buffer *buffers;
    const double *scalars;
    word own;
    const char *arrays[]; /* NumPy's. The address of the data follows `array_head` bytes. */
} request;

static char *data_of(const request *r, word array) {
    char *data = *(char *const *)(r->arrays[array] + r->loop->array_head);
    return array == r->own ? (char *)PANELS(data) : data;
}

typedef struct {
    word outer, line, column, slot, start;
} position;

static strided located(const request *r, word number, position at) {
    const buffer *b = r->buffers + number;
    const word tile = at.outer * b->by_outer + at.line * b->by_line + at.column * b->by_column;
    const word slot = b->in_slot * (r->loop->first_slot + at.slot * r->loop->slot_bytes);
    const word offset = b->offset + tile + slot - at.start * b->by_start;
    return (strided){data_of(r, b->array) + offset, b->step, b->line};
}

static void locate_all(const request *r, position at, strided *found) {
    for (word k = 0; k < r->loop->buffer_count; k++) found[k] = located(r, k, at);
}

static void finish_totals(const request *r) {
    for (const total *t = r->loop->totals; t < r->loop->totals + r->loop->total_count; t++)
        for (int writes = 0; writes < 2; writes++)
            for (word o = 0; o < t->extents[0]; o++)
                for (word line = 0; line < t->extents[1]; line++) {
                    const position kept = {o * t->keeps[0], line * t->keeps[1]};
                    const double *from = (double *)located(r, t->sums, (position){o, line}).data;
                    double *to = (double *)located(r, t->sums, kept).data;
                    T *result = (T *)located(r, t->result, kept).data;
                    const word width = t->keeps[2] ? t->extents[2] : 1;
                    if (writes && to == from)
                        for (word i = 0; i < width; i++) result[i] = to[i];
                    else if (!writes && !t->keeps[2])
                        for (word i = to == from; i < t->extents[2]; i++) *to += from[i];
                    else if (!writes && to != from)
                        for (word i = 0; i < width; i++) to[i] += from[i];
                }
}
