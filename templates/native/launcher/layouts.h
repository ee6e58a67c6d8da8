/* Keys for the runtime's caches of prepared calls. See opgen/runtime/layouts.py. */

#define KEY_WORDS 2048

static PyObject *fallback_key;

static PyObject *set_fallback_key(PyObject *module, PyObject *function) {
    Py_XSETREF(fallback_key, Py_NewRef(function));
    Py_RETURN_NONE;
}

/* The end of what was written, or NULL if the items are of other kinds or too many. */
static word *describe(PyObject *const *items, word count, word *at, const word *end) {
    for (word i = 0; i < count; i++) {
        if (!PyArray_CheckExact(items[i])) {
            bool is_stream = PyTuple_Check(items[i]) && !PyTuple_CheckExact(items[i]);
            if ((items[i] != Py_None && !is_stream) || at == end) return NULL;
            *at++ = -1 - is_stream;
            continue;
        }
        PyArrayObject *array = (PyArrayObject *)items[i];
        word ndim = PyArray_NDIM(array);
        if (end - at < 1 + 2 * ndim) return NULL;
        *at++ = (word)PyArray_TYPE(array) << 16 | PyArray_ISNOTSWAPPED(array) << 8 | ndim;
        for (word d = 0; d < ndim; d++) *at++ = PyArray_DIM(array, d), *at++ = PyArray_STRIDE(array, d);
    }
    return at;
}

static PyObject *layout_key(PyObject *module, PyObject *arrays) {
    word key[KEY_WORDS], *end = NULL;
    if (PyTuple_Check(arrays) || PyList_Check(arrays))
        end = describe(PySequence_Fast_ITEMS(arrays), Py_SIZE(arrays), key, key + KEY_WORDS);
    return end ? PyBytes_FromStringAndSize((char *)key, (end - key) * sizeof *key)
               : PyObject_CallOneArg(fallback_key, arrays);
}

typedef struct {
    const char *first, *end;
} og_span;

static og_span span_of(PyArrayObject *array) {
    og_span span = {PyArray_BYTES(array), PyArray_BYTES(array) + PyArray_ITEMSIZE(array)};
    for (int d = 0; d < PyArray_NDIM(array); d++) {
        if (PyArray_DIM(array, d) == 0) return (og_span){NULL, NULL};
        word reach = (PyArray_DIM(array, d) - 1) * PyArray_STRIDE(array, d);
        *(reach < 0 ? &span.first : &span.end) += reach;
    }
    return span;
}

static bool overlaps_any(og_span span, PyObject *const *items, word count) {
    for (word i = 0; i < count; i++) {
        if (!PyArray_Check(items[i])) continue;
        og_span other = span_of((PyArrayObject *)items[i]);
        if (other.first < span.end && span.first < other.end) return true;
    }
    return false;
}

static PyObject *out_key(PyObject *module, PyObject *const *args, Py_ssize_t n_args) {
    if (n_args != 2 || !PyTuple_Check(args[0]) || !PyTuple_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "out_key takes two tuples");
    PyObject *const *outs = PySequence_Fast_ITEMS(args[1]);
    word key[KEY_WORDS], *end = describe(outs, Py_SIZE(args[1]), key, key + KEY_WORDS);
    if (!end) Py_RETURN_NONE;
    for (word i = 0; i < Py_SIZE(args[1]); i++) {
        if (outs[i] == Py_None) continue;
        if (!PyArray_CheckExact(outs[i])) Py_RETURN_NONE;
        og_span span = span_of((PyArrayObject *)outs[i]);
        if (!PyArray_ISWRITEABLE((PyArrayObject *)outs[i]) || overlaps_any(span, outs, i) ||
            overlaps_any(span, PySequence_Fast_ITEMS(args[0]), Py_SIZE(args[0])))
            Py_RETURN_NONE;
    }
    return PyBytes_FromStringAndSize((char *)key, (end - key) * sizeof *key);
}
