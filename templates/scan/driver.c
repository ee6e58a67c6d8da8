/* The native time loop: one pass of a cell over its sequences, forward or backward.
 *
 * A pass packs its matrices, and then takes time a stretch of steps at a time. In a stretch,
 * sequences never meet, so each thread takes some rows through all its steps. Products that need no
 * state take the stretch's rows together. No result depends on the number of threads.
 * `T`, call.h and products.h come first. passes.py writes the tables. */

/* What follows the object's head in a NumPy array. NumPy's ABI fixes these fields. */
typedef struct {
    char *data;
    int ndim;
    const ptrdiff_t *shape, *strides;
} array;

/* An array of one row, or of one axis, gives that row to every sequence. */
static matrix as_matrix(const array *a) {
    if (a->ndim < 2) return (matrix){a->data, 0, ITEM};
    return (matrix){a->data, a->shape[0] > 1 ? a->strides[0] : 0, a->strides[1]};
}

static product product_into(const array *result, matrix left, matrix right, word depth, int adds) {
    const word height = result->shape[0], width = result->shape[1];
    return (product){left, right, {result->data, width * ITEM}, height, depth, width, adds};
}

/* The rows that a buffer has. */
enum { EACH_SEQUENCE, EACH_STEP, EACH_STEP_OF_STRETCH };
typedef struct {
    word buffer, offset, span;
} use;

typedef OG_STEP_CALL(step_call);
/* A call with no function ends a list. */
typedef struct {
    step_call *function;
    word width, scalar, count;
    use uses[];
} call;

/* One of the arrays that make up a packed matrix. */
typedef struct {
    word buffer, is_transposed;
    window at;
    use packed;
} part;

/* The gradient of a matrix: the transpose of `left`, times `right`. */
typedef struct {
    use left, right;
    word buffer;
} outer;

typedef struct {
    const call *before, *steps, *after;
    const part *parts;
    const outer *outers;
    const double *scalars;
    word part_count, outer_count, packed_entries, step_work, lifted_work;
    word is_backward, array_head, buffer_count;
} pass;

/* Step t has the rows from offsets[t] * scale up to offsets[t + 1] * scale. */
typedef struct {
    team crew;
    const pass *pass;
    const word *offsets;
    word steps, scale, reverse, stretch_rows;
    const char *arrays[]; /* Python objects, whose heads take `array_head` bytes. */
} request;

typedef struct {
    const request *asked;
    const matrix *buffers;
    const call *lifted;
    word reverse, start, end, tasks;
} stretch;

static word first_row(const request *asked, word time) {
    return asked->offsets[time] * asked->scale;
}

static word rows_between(const request *asked, word start, word end) {
    return first_row(asked, end) - first_row(asked, start);
}

/* For each span, the row of a sequence at a step. */
typedef struct {
    word in[3];
} position;

static position position_of(const stretch *s, word time, word sequence) {
    const word row = first_row(s->asked, time) + sequence;
    return (position){{sequence, row, row - first_row(s->asked, s->start)}};
}

static og_tile tile_at(const stretch *s, const use *u, const position *at) {
    const matrix *buffer = s->buffers + u->buffer;
    return (og_tile){buffer->data + at->in[u->span] * buffer->down + u->offset, buffer->down};
}

static matrix in_rows(og_tile tile) { return (matrix){tile.data, tile.stride, ITEM}; }

static void make_calls(const stretch *s, const call *next, word time, word first, word lines) {
    const position at = position_of(s, time, first);
    for (; next->function; next = (const call *)(next->uses + next->count)) {
        og_tile tiles[next->count];
        for (word k = 0; k < next->count; k++) tiles[k] = tile_at(s, next->uses + k, &at);
        next->function(tiles, s->asked->pass->scalars + next->scalar, lines, next->width);
    }
}

/* Where a task's sequences start, so that all tasks have about the same number of steps. */
static word first_sequence(const stretch *s, word task) {
    const word due = rows_between(s->asked, s->start, s->end) * task / s->tasks;
    word low = 0, high = task ? rows_between(s->asked, s->start, s->start + 1) : 0;
    while (low < high && task < s->tasks) {
        word middle = (low + high) / 2, rows = 0;
        for (word t = s->start; t < s->end; t++)
            rows += smaller(middle, rows_between(s->asked, t, t + 1));
        if (rows < due) low = middle + 1;
        else high = middle;
    }
    return high;
}

static void take_sequences(void *context, word task) {
    const stretch *s = context;
    const word first = first_sequence(s, task), last = first_sequence(s, task + 1);
    for (word n = s->start; n < s->end; n++) {
        const word time = s->reverse ? s->end - 1 - (n - s->start) : n;
        const word lines = smaller(rows_between(s->asked, time, time + 1), last) - first;
        if (lines > 0) make_calls(s, s->asked->pass->steps, time, first, lines);
    }
}

#define LIFTED_ROWS (8 * BLOCK_ROWS)

static void take_rows(void *context, word task) {
    const stretch *s = context;
    const word first = task * LIFTED_ROWS, rows = rows_between(s->asked, s->start, s->end);
    make_calls(s, s->lifted, s->start, first, smaller(LIFTED_ROWS, rows - first));
}

static void run_lifted(stretch s, const call *calls, word rows) {
    const team crew = s.asked->crew;
    const word threads = useful_threads(crew, (double)rows * s.asked->pass->lifted_work);
    s.lifted = calls;
    if (calls->function) crew.run_tasks(take_rows, &s, pieces(rows, LIFTED_ROWS), threads);
}

static const array *array_of(const request *asked, word buffer) {
    return (const array *)(asked->arrays[buffer] + asked->pass->array_head);
}

static void run_stretch(stretch s, int adds) {
    const request *asked = s.asked;
    const pass *p = asked->pass;
    const word rows = rows_between(asked, s.start, s.end);
    if (!rows) return;
    s.tasks = useful_threads(asked->crew, (double)rows * p->step_work);
    s.tasks = smaller(s.tasks, rows_between(asked, s.start, s.start + 1));
    run_lifted(s, p->before, rows);
    asked->crew.run_tasks(take_sequences, &s, s.tasks, s.tasks);
    run_lifted(s, p->after, rows);
    const position at = position_of(&s, s.start, 0);
    product all[p->outer_count + 1];
    for (word i = 0; i < p->outer_count; i++) {
        const outer *o = p->outers + i;
        const matrix left = in_rows(tile_at(&s, &o->left, &at));
        const matrix right = in_rows(tile_at(&s, &o->right, &at));
        all[i] = product_into(array_of(asked, o->buffer), transposed(left), right, rows, adds);
    }
    multiply(asked->crew, all, p->outer_count);
}

static void pack_part(void *context, word task) {
    const stretch *s = context;
    const part *own = s->asked->pass->parts + task;
    const matrix source = s->buffers[own->buffer];
    char *packed = s->buffers[own->packed.buffer].data + own->packed.offset;
    pack(own->is_transposed ? transposed(source) : source, own->at, packed);
}

/* Copying an entry takes about as long as this many multiplications. */
#define PACKING_WORK 40

/* As many steps as fit, after the `done` that this pass has taken. */
static stretch next_stretch(stretch s, word done) {
    const request *asked = s.asked;
    s.start = s.reverse ? asked->steps - done - 1 : done;
    s.end = s.start + 1;
    while (done + s.end - s.start < asked->steps &&
           rows_between(asked, s.start - s.reverse, s.end + !s.reverse) <= asked->stretch_rows)
        s.start -= s.reverse, s.end += !s.reverse;
    return s;
}

void og_pass(const request *asked) {
    const pass *p = asked->pass;
    matrix buffers[p->buffer_count];
    for (word i = 0; i < p->buffer_count; i++) buffers[i] = as_matrix(array_of(asked, i));
    stretch s = {asked, buffers, .reverse = asked->reverse != p->is_backward};
    const word threads = useful_threads(asked->crew, (double)p->packed_entries * PACKING_WORK);
    asked->crew.run_tasks(pack_part, &s, p->part_count, threads);
    for (word done = 0, rows = 0; done < asked->steps; done += s.end - s.start) {
        s = next_stretch(s, done);
        run_stretch(s, rows > 0);
        rows += rows_between(asked, s.start, s.end);
    }
}

OG_STEP_CALL(og_clear) {
    for (word line = 0; line < lines; line++) memset(LINE(tiles[0], line), 0, width * ITEM);
}

OG_STEP_CALL(og_copy) { copy_rows(tiles[0], tiles[1], lines, width); }

OG_STEP_CALL(og_add) {
    for (word line = 0; line < lines; line++) {
        const T *restrict from = LINE(tiles[0], line);
        T *restrict to = LINE(tiles[1], line);
        word i = 0;
        for (; i + LANES <= width; i += LANES) *(vector *)(to + i) += *(const vector *)(from + i);
        for (; i < width; i++) to[i] += from[i];
    }
}

/* tiles: the left operand, the packed matrix, the result. scalars: the depth, and whether to add. */
OG_STEP_CALL(og_product) {
    times_packed(in_rows(tiles[0]), tiles[1].data, tiles[2], lines, scalars[0], width, scalars[1]);
}

typedef struct {
    team crew;
    const array *left, *right, *result;
} operands;

/* `result = left @ right`, for arrays that are aligned and not empty. */
void og_matmul(const operands *of) {
    const word depth = of->left->shape[1];
    product only = product_into(of->result, as_matrix(of->left), as_matrix(of->right), depth, 0);
    multiply(of->crew, &only, 1);
}
