/* Checksums of arrays, at about the speed of reading them.
 *
 * Each step is one-to-one in its state, so a change to a single word always shows. */
#include <string.h>

#define CHECKSUM_PIECE (16 << 10)
#define PIECES_PER_TASK 8

#ifdef __AVX512F__
typedef uint32_t og_lanes __attribute__((vector_size(64), aligned(1)));
#else
typedef uint32_t og_lanes __attribute__((vector_size(32), aligned(1)));
#endif

/* An array's distinct entries, with axes from the outermost in memory to the innermost. */
typedef struct {
    const char *data;
    word itemsize, entries, ndim, shape[NPY_MAXDIMS + 1], strides[NPY_MAXDIMS + 1];
    atomic_uint_fast64_t total;
    word pieces;
    PyObject *waiting; /* The array, until something takes on its checksum. */
} og_checksum;

/* The checksums that a kernel takes on the way, of arrays that it reads. */
typedef struct {
    og_checksum **each;
    word count;
} og_checksums;

static inline uint64_t stirred(uint64_t state, uint64_t next) {
    state = (state ^ next) * 0x9E3779B97F4A7C15u;
    return state ^ state >> 29;
}

static uint64_t stirred_with(uint64_t state, const char *data, word bytes) {
    uint64_t next;
    for (; bytes >= 8; bytes -= 8, data += 8) memcpy(&next, data, 8), state = stirred(state, next);
    for (next = 0; bytes; bytes--) next = next << 8 | (unsigned char)*data++;
    return stirred(state, next);
}

static inline og_lanes lanes_stirred(og_lanes chain, og_lanes next) {
#if defined(__VAES__) && defined(__AVX2__)
    __asm__("vaesenc %2, %1, %0" : "=v"(chain) : "v"(chain), "vm"(next));
    return chain;
#else
    chain = (chain + next) * 0x9E3779B1u;
    return chain ^ chain >> 15;
#endif
}

/* Enough to hide the latency of a step. An array of them would be kept in memory. */
#define EACH_CHAIN(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7)
#define START_CHAIN(n) og_lanes chain##n = (og_lanes){0} + 0x7F4A7C15u * (n + 1);
#define FEED_CHAIN(n) chain##n = lanes_stirred(chain##n, ((const og_lanes *)data)[n] & mask);
/* Each is stirred once more first, so that changes to two of them do not simply add up. */
#define JOIN_CHAIN(n) all = lanes_stirred(all, lanes_stirred(chain##n, (og_lanes){0}));

#define ROUND (8 * (word)sizeof(og_lanes))

OG_INLINE uint64_t
with_rounds(uint64_t state, const char *data, word rounds, og_lanes mask) {
    if (!rounds) return state;
    EACH_CHAIN(START_CHAIN)
    for (; rounds--; data += ROUND) { EACH_CHAIN(FEED_CHAIN) }
    og_lanes all = {0};
    EACH_CHAIN(JOIN_CHAIN)
    return stirred_with(state, (const char *)&all, sizeof all);
}

static uint64_t checksum_of(uint64_t state, const char *data, word bytes) {
    state = with_rounds(state, data, bytes / ROUND, ~(og_lanes){0});
    return stirred_with(state, data + bytes / ROUND * ROUND, bytes % ROUND);
}

#define GATHER(size) \
    _Pragma("GCC unroll 8") for (word i = 0; i < count; i++) memcpy(to + i * size, from + i * step, size)

static void gather(char *to, const char *from, word step, word count, word itemsize) {
    if (step == itemsize) memcpy(to, from, count * itemsize);
    else if (itemsize == 4) { GATHER(4); }
    else if (itemsize == 8) { GATHER(8); }
    else if (itemsize == 2) { GATHER(2); }
    else { GATHER(itemsize); }
}

static inline bool is_dense(const og_checksum *sum) {
    return sum->ndim == 1 && sum->strides[0] == sum->itemsize;
}

static uint64_t checksum_of_piece(const og_checksum *sum, word piece) {
    const word size = sum->itemsize, inner = sum->ndim - 1, row = sum->shape[inner];
    const word first = piece * (CHECKSUM_PIECE / size);
    const word end = smaller(first + CHECKSUM_PIECE / size, sum->entries);
    if (is_dense(sum)) return checksum_of(piece + 1, sum->data + first * size, (end - first) * size);
    /* Entries that lie close together are read with their gaps, which a mask blanks. */
    const word step = sum->strides[inner];
    const bool are_close = step >= size && sizeof(og_lanes) % step == 0 && row * step > 4 * ROUND;
    unsigned char mask[sizeof(og_lanes)];
    for (word n = 0; are_close && n < (word)sizeof mask; n++) mask[n] = (n & (step - 1)) < size ? 255 : 0;
    char buffer[CHECKSUM_PIECE], *filled = buffer;
    uint64_t state = piece + 1;
    for (word entry = first, count; entry < end; entry += count) {
        const char *from = sum->data;
        for (word axis = inner, rest = entry; axis >= 0; rest /= sum->shape[axis--])
            from += rest % sum->shape[axis] * sum->strides[axis];
        count = smaller(row - entry % row, end - entry);
        /* The gap after a row's last entry may not be there. */
        const word rounds = are_close ? (count - ((entry + count) % row == 0)) * step / ROUND : 0;
        const word rest = rounds ? count - rounds * ROUND / step : count;
        state = with_rounds(state, from, rounds, *(const og_lanes *)mask);
        gather(filled, from + rounds * ROUND, step, rest, size), filled += rest * size;
    }
    return checksum_of(state, buffer, filled - buffer);
}

static uint64_t checksum_of_part(const og_checksum *sum, word part, word parts) {
    uint64_t total = 0;
    for (word n = sum->pieces * part / parts; n < sum->pieces * (part + 1) / parts; n++)
        total += checksum_of_piece(sum, n);
    return total;
}

static inline word tasks_of(const og_checksum *sum) {
    return (sum->pieces + PIECES_PER_TASK - 1) / PIECES_PER_TASK;
}

static void add_part(void *context, word task) {
    og_checksum *sum = context;
    sum->total += checksum_of_part(sum, task, tasks_of(sum));
}

/* A kernel calls this after each part of its work. Where it goes through memory in order, as most
 * do, the same part of each array is then in the cache. */
static inline void take_part(og_checksums sums, uint64_t *totals, word part, word parts) {
    for (word n = 0; n < sums.count; n++) totals[n] += checksum_of_part(sums.each[n], part, parts);
}

static inline void hand_in(og_checksums sums, const uint64_t *totals) {
    for (word n = 0; n < sums.count; n++) sums.each[n]->total += totals[n];
}

static void describe_entries(og_checksum *sum, PyArrayObject *array) {
    word *shape = sum->shape, *strides = sum->strides, rank = 1;
    sum->data = PyArray_BYTES(array), sum->itemsize = PyArray_ITEMSIZE(array);
    sum->entries = PyArray_SIZE(array) > 0, sum->total = 0;
    shape[0] = 1, strides[0] = PY_SSIZE_T_MAX;
    for (int d = 0; d < PyArray_NDIM(array); d++) {
        const word length = PyArray_DIM(array, d), step = PyArray_STRIDE(array, d);
        if (length < 2 || !step) continue;
        if (step < 0) sum->data += (length - 1) * step;
        word place = rank++;
        for (; strides[place - 1] < labs(step); place--)
            shape[place] = shape[place - 1], strides[place] = strides[place - 1];
        shape[place] = length, strides[place] = labs(step), sum->entries *= length;
    }
    /* Axes that continue each other become one. */
    sum->ndim = 1, strides[0] = sum->itemsize;
    for (word d = 1; d < rank; d++) {
        word last = sum->ndim - 1;
        if (shape[last] > 1 && strides[last] != shape[d] * strides[d]) last = sum->ndim++;
        else shape[d] *= shape[last];
        shape[last] = shape[d], strides[last] = strides[d];
    }
    const word each = CHECKSUM_PIECE / sum->itemsize;
    sum->pieces = (sum->entries + each - 1) / each, sum->waiting = (PyObject *)array;
}

/* Those that this thread's `checksums` is waiting for. */
static _Thread_local struct {
    og_checksum *all;
    word count;
} watched;

/* `room` is for one pointer for each of the `arrays`. */
static og_checksums take_on(PyObject *const *arrays, word count, og_checksum **room) {
    og_checksums found = {room};
    for (og_checksum *sum = watched.all; sum < watched.all + watched.count; sum++)
        for (word n = 0; n < count && sum->waiting && found.count < count; n++)
            if (arrays[n] == sum->waiting) sum->waiting = NULL, room[found.count++] = sum;
    return found;
}

static PyObject *finished(og_checksum *sum, word threads) {
    if (!sum->data) Py_RETURN_NONE;
    if (sum->waiting) {
        PyThreadState *state = tasks_of(sum) > 1 ? PyEval_SaveThread() : NULL;
        run_tasks(add_part, sum, tasks_of(sum), threads);
        if (state) PyEval_RestoreThread(state);
    }
    return PyLong_FromUnsignedLongLong(sum->total);
}

static PyObject *checksums(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count < 2 || !PyTuple_Check(args[0]) || !PyLong_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "checksums takes a tuple and a number of threads");
    const word threads = PyLong_AsSsize_t(args[1]), arrays = PyTuple_GET_SIZE(args[0]);
    og_checksum *sums = PyMem_Malloc(arrays * sizeof *sums);
    if (!sums) return PyErr_NoMemory();
    bool are_known = true;
    for (word i = 0; i < arrays; i++) {
        PyObject *array = PyTuple_GET_ITEM(args[0], i);
        sums[i].data = NULL, sums[i].waiting = NULL;
        if (PyArray_Check(array))
            describe_entries(&sums[i], (PyArrayObject *)array);
        else /* A tuple is a stream of draws. */
            are_known &= PyTuple_Check(array);
    }
    PyObject *result = Py_None, *found = NULL;
    if (count > 2) {
        const __typeof__(watched) outer = watched;
        watched.all = sums, watched.count = arrays;
        result = PyObject_Vectorcall(args[2], args + 3, count - 3, NULL);
        watched = outer;
    }
    if (result) found = are_known ? PyTuple_New(arrays) : Py_NewRef(Py_None);
    for (word i = 0; found && are_known && i < arrays; i++) {
        PyObject *total = finished(&sums[i], threads);
        if (total)
            PyTuple_SET_ITEM(found, i, total);
        else
            Py_CLEAR(found);
    }
    PyMem_Free(sums);
    if (count == 2 || !result) return found;
    return Py_BuildValue("NN", found, result);
}
