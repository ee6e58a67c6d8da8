/* Checksums of arrays, at about the speed of reading them.
 *
 * Each step is one-to-one in its state, so a change to a single word always shows. */
#include <string.h>

#define CHECKSUM_PIECE (128 << 10)
#define CHECKSUM_BUFFER (16 << 10)
#define CHECKSUM_CHAINS 8 /* Enough to hide the latency of a product. */

typedef uint32_t og_lanes __attribute__((vector_size(32)));

/* An array's distinct entries, with axes from the outermost in memory to the innermost. */
typedef struct {
    const char *data;
    word itemsize, entries, ndim, shape[NPY_MAXDIMS + 1], strides[NPY_MAXDIMS + 1];
    atomic_uint_fast64_t total;
} og_checksum;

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

static uint64_t checksum_of(uint64_t state, const char *data, word bytes) {
    og_lanes chains[CHECKSUM_CHAINS] = {0};
    if (bytes >= (word)sizeof chains) {
        for (; bytes >= (word)sizeof chains; bytes -= sizeof chains) {
#pragma GCC unroll 8
            for (int i = 0; i < CHECKSUM_CHAINS; i++, data += sizeof(og_lanes)) {
                og_lanes next;
                memcpy(&next, data, sizeof next);
                next = (chains[i] + next + 0x7F4A7C15u) * 0x9E3779B1u;
                chains[i] = next ^ next >> 15;
            }
        }
#pragma GCC unroll 8
        for (int i = 0; i < CHECKSUM_CHAINS; i++) {
            og_lanes chain = chains[i];
            state = stirred_with(state, (const char *)&chain, sizeof chain);
        }
    }
    return stirred_with(state, data, bytes);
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

static void add_piece(void *context, word piece) {
    og_checksum *sum = context;
    const word size = sum->itemsize, inner = sum->ndim - 1, row = sum->shape[inner];
    word entry = piece * (CHECKSUM_PIECE / size), filled = 0;
    const word end = smaller(entry + CHECKSUM_PIECE / size, sum->entries);
    uint64_t state = piece + 1;
    if (!inner && sum->strides[0] == size) {
        sum->total += checksum_of(state, sum->data + entry * size, (end - entry) * size);
        return;
    }
    char buffer[CHECKSUM_BUFFER];
    while (entry < end) {
        const char *from = sum->data;
        for (word axis = inner, rest = entry; axis >= 0; rest /= sum->shape[axis--])
            from += rest % sum->shape[axis] * sum->strides[axis];
        const word room = smaller(end - entry, CHECKSUM_BUFFER / size - filled);
        const word count = smaller(row - entry % row, room);
        gather(buffer + filled * size, from, sum->strides[inner], count, size);
        entry += count, filled += count;
        if (count == room) state = checksum_of(state, buffer, filled * size), filled = 0;
    }
    sum->total += state;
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
}

static PyObject *checksums(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyTuple_Check(args[0]) || !PyLong_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "checksums takes a tuple and a number of threads");
    word threads = PyLong_AsSsize_t(args[1]);
    PyObject *found = PyTuple_New(PyTuple_GET_SIZE(args[0]));
    for (Py_ssize_t i = 0; found && i < PyTuple_GET_SIZE(found); i++) {
        PyArrayObject *array = (PyArrayObject *)PyTuple_GET_ITEM(args[0], i);
        if (PyTuple_Check(array)) { /* A stream of draws. */
            PyTuple_SET_ITEM(found, i, Py_NewRef(Py_None));
            continue;
        }
        if (!PyArray_Check(array)) {
            Py_DECREF(found);
            Py_RETURN_NONE;
        }
        og_checksum sum;
        describe_entries(&sum, array);
        const word each = CHECKSUM_PIECE / sum.itemsize, pieces = (sum.entries + each - 1) / each;
        PyThreadState *state = pieces > 1 ? PyEval_SaveThread() : NULL;
        run_tasks(add_piece, &sum, pieces, threads);
        if (state) PyEval_RestoreThread(state);
        PyObject *total = PyLong_FromUnsignedLongLong(sum.total);
        if (total)
            PyTuple_SET_ITEM(found, i, total);
        else
            Py_CLEAR(found);
    }
    return found;
}
