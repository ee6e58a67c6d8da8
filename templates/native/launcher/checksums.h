/* Checksums of arrays, at about the speed of reading them.
 *
 * Each step is one-to-one in its state, so a change to a single word always shows. */
#include <string.h>

#define CHECKSUM_PIECE (128 << 10)
#define CHECKSUM_CHAINS 8 /* Enough to hide the latency of a product. */

typedef uint32_t og_lanes __attribute__((vector_size(32)));

typedef struct {
    const char *data;
    word bytes;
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

static void add_piece(void *context, word piece) {
    og_checksum *sum = context;
    const char *data = sum->data + piece * CHECKSUM_PIECE;
    word bytes = smaller(sum->bytes - piece * CHECKSUM_PIECE, CHECKSUM_PIECE);
    og_lanes chains[CHECKSUM_CHAINS] = {0};
    uint64_t state = piece + 1;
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
    sum->total += stirred_with(state, data, bytes);
}

static PyObject *checksums(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyTuple_Check(args[0]) || !PyLong_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "checksums takes a tuple and a number of threads");
    word threads = PyLong_AsSsize_t(args[1]);
    PyObject *found = PyTuple_New(PyTuple_GET_SIZE(args[0]));
    for (Py_ssize_t i = 0; found && i < PyTuple_GET_SIZE(found); i++) {
        PyArrayObject *array = (PyArrayObject *)PyTuple_GET_ITEM(args[0], i);
        if (!PyArray_Check(array) || !PyArray_ISONESEGMENT(array)) {
            Py_DECREF(found);
            Py_RETURN_NONE;
        }
        og_checksum sum = {PyArray_BYTES(array), PyArray_NBYTES(array), 0};
        word pieces = (sum.bytes + CHECKSUM_PIECE - 1) / CHECKSUM_PIECE;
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
