/* The launcher: the one piece of native code that knows Python. It checks that arrays are laid out
 * as planned, allocates the outputs, and runs the plan without the GIL. It does no arithmetic on
 * tiles itself, so it compiles quickly and needs no particular instruction set. */
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/ndarrayobject.h>

#include "plan.h"

#include "threads.h"

#include "blocks.h"
#include "checksums.h"
#include "execute.h"
#include "blockwise.h"
#include "layouts.h"

/* Below this, giving up the GIL costs more than the kernel takes. */
#define ELEMENTS_WITHOUT_GIL 8192

static PyDataMem_Handler pool_handler = {
    "opgen", 1, {NULL, take_block, take_zeroed_block, resize_block, release_block}};
static PyObject *pool_capsule;

typedef struct {
    PyObject_HEAD
    og_plan plan;
    PyObject *dtypes;
} Launch;

static PyObject *allocate(PyObject *dtype, word ndim, const word *shape, const word *strides) {
    double bytes = PyDataType_ELSIZE((PyArray_Descr *)dtype);
    for (word d = 0; d < ndim; d++) bytes *= shape[d];
    bool pooled = bytes >= POOLED_BYTES;
    PyObject *previous = pooled ? PyDataMem_SetHandler(pool_capsule) : NULL;
    if (pooled && !previous) return NULL;
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype),
                                           (int)ndim, (const npy_intp *)shape,
                                           (const npy_intp *)strides, NULL, 0, NULL);
    if (pooled) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(PyDataMem_SetHandler(previous));
        Py_DECREF(previous);
        PyErr_Restore(type, value, traceback);
    }
    return array;
}

static PyObject *empty(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyTuple_Check(args[0]) || Py_SIZE(args[0]) > NPY_MAXDIMS ||
        !PyArray_DescrCheck(args[1]))
        return PyErr_Format(PyExc_TypeError, "empty takes a tuple and a dtype");
    word shape[NPY_MAXDIMS];
    for (word d = 0; d < Py_SIZE(args[0]); d++)
        shape[d] = PyNumber_AsSsize_t(PyTuple_GET_ITEM(args[0], d), PyExc_ValueError);
    return PyErr_Occurred() ? NULL : allocate(args[1], Py_SIZE(args[0]), shape, NULL);
}

static bool is_as_planned(PyObject *object, const og_operand *o, PyObject *dtype, bool written) {
    if (!PyArray_Check(object)) return false;
    PyArrayObject *array = (PyArrayObject *)object;
    if (PyArray_NDIM(array) != o->ndim || (written && !PyArray_ISWRITEABLE(array))) return false;
    for (int d = 0; d < o->ndim; d++)
        if (PyArray_DIM(array, d) != o->shape[d] ||
            (o->size && o->shape[d] > 1 && PyArray_STRIDE(array, d) != o->own_strides[d]))
            return false;
    return (PyObject *)PyArray_DESCR(array) == dtype ||
           PyArray_EquivTypes(PyArray_DESCR(array), (PyArray_Descr *)dtype);
}

static bool read_stream(PyObject *stream, og_draw *draw) {
    unsigned long long key, number;
    if (!PyArg_ParseTuple(stream, "KKiddd", &key, &number, &draw->kind, &draw->p, &draw->shift,
                          &draw->scale))
        return false;
    draw->key = key, draw->stream = number;
    return true;
}

static PyObject *Launch_run(Launch *self, PyObject *const *args, Py_ssize_t count) {
    const og_plan *p = &self->plan;
    double scalars[p->n_scalars + 1];
    char *data[p->n_operands + 1];
    og_draw draws[p->n_reads + 1];
    PyObject *const *arrays = args + 1;
    if (count == 2 && PyTuple_CheckExact(args[1]))
        arrays = PySequence_Fast_ITEMS(args[1]), count = 1 + PyTuple_GET_SIZE(args[1]);
    if (count != 1 + p->n_operands || !PyTuple_Check(args[0]) ||
        PyTuple_GET_SIZE(args[0]) != p->n_scalars)
        return PyErr_Format(PyExc_TypeError, "a launch takes its scalars, then its arrays");
    for (word i = 0; i < p->n_scalars; i++)
        scalars[i] = PyFloat_AsDouble(PyTuple_GET_ITEM(args[0], i));
    PyObject *results = PyErr_Occurred() ? NULL : PyTuple_New(p->n_operands - p->n_reads);
    if (!results) return NULL;

    for (word i = 0; i < p->n_operands; i++) {
        const og_operand *o = &p->operands[i];
        PyObject *array = arrays[i], *dtype = PyTuple_GET_ITEM(self->dtypes, i);
        bool written = i >= p->n_reads;
        if (o->drawn) {
            if (!read_stream(array, &draws[i])) goto failed;
            data[i] = NULL;
            continue;
        }
        if (written) {
            array = array == Py_None ? allocate(dtype, o->ndim, o->shape, o->own_strides)
                                     : Py_NewRef(array);
            if (!array) goto failed;
            PyTuple_SET_ITEM(results, i - p->n_reads, array);
        }
        if (!is_as_planned(array, o, dtype, written)) {
            PyErr_SetString(PyExc_ValueError, "an array changed its layout during the call");
            goto failed;
        }
        data[i] = PyArray_BYTES((PyArrayObject *)array);
    }

    word doubles = workspace_size(p);
    double *workspace = doubles ? take_block(NULL, doubles * sizeof(double)) : NULL;
    bool done = false;
    if (workspace || !doubles) {
        const bool is_large = p->elements >= ELEMENTS_WITHOUT_GIL;
        og_checksum *room[p->n_reads + 1];
        og_job job = {p, data, draws, scalars};
        if (is_large) job.checksums = take_on(arrays, p->n_reads, room);
        PyThreadState *state = is_large ? PyEval_SaveThread() : NULL;
        done = execute(&job, workspace);
        if (state) PyEval_RestoreThread(state);
        release_block(NULL, workspace, 0);
    }
    if (done) return results;
    PyErr_NoMemory();
failed:
    Py_DECREF(results);
    return NULL;
}

static PyObject *Launch_new(PyTypeObject *type, PyObject *args, PyObject *unused) {
    PyObject *list, *dtypes;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &list, &PyTuple_Type, &dtypes)) return NULL;
    word *words = malloc((PyList_GET_SIZE(list) + 1) * sizeof(word));
    if (!words) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++)
        words[i] = PyLong_AsSsize_t(PyList_GET_ITEM(list, i));
    Launch *self = PyErr_Occurred() ? NULL : (Launch *)type->tp_alloc(type, 0);
    if (!self) {
        free(words);
        return NULL;
    }
    self->dtypes = Py_NewRef(dtypes);
    if (decode_plan(&self->plan, words)) return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void Launch_dealloc(Launch *self) {
    free_plan(&self->plan);
    Py_XDECREF(self->dtypes);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef Launch_methods[] = {
    {"run", (PyCFunction)(void (*)(void))Launch_run, METH_FASTCALL,
     "run(scalars, *reads, *writes). The arrays may also come as one tuple."},
    {NULL}};

static PyTypeObject Launch_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "opgen_launcher.Launch",
    .tp_basicsize = sizeof(Launch),
    .tp_new = Launch_new,
    .tp_dealloc = (destructor)Launch_dealloc,
    .tp_methods = Launch_methods,
};

static PyObject *run_blocks(PyObject *module, PyObject *args) {
    PyArrayObject *code, *blocks, *tasks;
    PyObject *launches, *given;
    word bytes, threads;
    if (!PyArg_ParseTuple(args, "O!O!O!O!nnO!", &PyArray_Type, &code, &PyArray_Type, &blocks,
                          &PyArray_Type, &tasks, &PyTuple_Type, &launches, &bytes, &threads,
                          &PyTuple_Type, &given))
        return NULL;
    const og_plan *plans[Py_SIZE(launches) + 1];
    char *arrays[Py_SIZE(given) + 1];
    og_draw draws[Py_SIZE(given) + 1];
    word doubles = 0, n_tasks = PyArray_SIZE(tasks) - 1;
    if (n_tasks < 1) Py_RETURN_NONE;
    for (word i = 0; i < Py_SIZE(launches); i++) {
        plans[i] = &((Launch *)PyTuple_GET_ITEM(launches, i))->plan;
        if (workspace_size(plans[i]) > doubles) doubles = workspace_size(plans[i]);
    }
    for (word i = 0; i < Py_SIZE(given); i++) {
        PyObject *array = PyTuple_GET_ITEM(given, i);
        arrays[i] = PyArray_Check(array) ? PyArray_BYTES((PyArrayObject *)array) : NULL;
        if (PyTuple_Check(array) && !read_stream(array, &draws[i])) return NULL;
    }
    threads = smaller(smaller(threads, n_tasks), MAX_THREADS), bytes = (bytes + 63) / 64 * 64;
    const word each = bytes + (doubles + 7) / 8 * 64;
    og_phase phase = {PyArray_DATA(code), PyArray_DATA(blocks), PyArray_DATA(tasks),
                      PyArray_DIM(blocks, 1) - 1, plans, arrays, draws,
                      take_block(NULL, threads * each), threads, bytes, each};
    if (!phase.scratch) return PyErr_NoMemory();
    og_checksum *room[Py_SIZE(given) + 1];
    phase.checksums = take_on(PySequence_Fast_ITEMS(given), Py_SIZE(given), room);
    phase.n_blocks = PyArray_DIM(blocks, 0);
    Py_BEGIN_ALLOW_THREADS
    run_tasks(run_blocks_of, &phase, n_tasks, threads);
    Py_END_ALLOW_THREADS
    release_block(NULL, phase.scratch, 0);
    return phase.out_of_memory ? PyErr_NoMemory() : Py_NewRef(Py_None);
}

static PyObject *set_pool_limit(PyObject *module, PyObject *bytes) {
    size_t limit = PyLong_AsSize_t(bytes);
    if (PyErr_Occurred()) return NULL;
    shrink_pool(blocks.limit = limit, POOL_ENTRIES);
    Py_RETURN_NONE;
}

static PyObject *pooled_bytes(PyObject *module, PyObject *unused) {
    return PyLong_FromSize_t(blocks.bytes);
}

static PyObject *share_threads(PyObject *module, PyObject *args) {
    Py_ssize_t parallel, team_size, member;
    if (!PyArg_ParseTuple(args, "nnn", &parallel, &team_size, &member)) return NULL;
    openmp.team_size = (void *)team_size, openmp.member = (void *)member;
    openmp.parallel = (void *)parallel;
    Py_RETURN_NONE;
}

static PyObject *set_in_framework(PyObject *module, PyObject *flag) {
    in_framework = flag == Py_True;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"set_in_framework", set_in_framework, METH_O, "Whether this thread uses the shared threads."},
    {"checksums", (PyCFunction)(void (*)(void))checksums, METH_FASTCALL,
     "checksums(arrays, threads): one for each, or None unless all are NumPy arrays or streams.\n"
     "checksums(arrays, threads, function, *arguments): those, and the function's result."},
    {"share_threads", share_threads, METH_VARARGS,
     "Takes the addresses of GOMP_parallel, omp_get_max_threads and omp_get_thread_num."},
    {"layout_key", layout_key, METH_O, "Bytes that stand for the layouts of a tuple of arrays."},
    {"out_key", (PyCFunction)(void (*)(void))out_key, METH_FASTCALL,
     "out_key(arrays, out): the same for `out`, or None if it may overlap."},
    {"set_fallback_key", set_fallback_key, METH_O, "The key function for other kinds of array."},
    {"empty", (PyCFunction)(void (*)(void))empty, METH_FASTCALL,
     "empty(shape, dtype): an array from the pool."},
    {"run_blocks", run_blocks, METH_VARARGS,
     "run_blocks(code, blocks, tasks, launches, scratch_bytes, threads, arrays)"},
    {"set_pool_limit", set_pool_limit, METH_O, "Bound the bytes of freed outputs that are kept."},
    {"pooled_bytes", pooled_bytes, METH_NOARGS, "The bytes of freed outputs that are kept."},
    {NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "opgen_launcher", NULL, -1, functions};

PyMODINIT_FUNC PyInit_opgen_launcher(void) {
    import_array();
    if (!set_up_threads()) return PyErr_NoMemory();
    pool_capsule = PyCapsule_New(&pool_handler, "mem_handler", NULL);
    PyObject *module = pool_capsule ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddType(module, &Launch_type) < 0) Py_CLEAR(module);
    /* Scans share their work through this address. */
    if (module && PyModule_AddIntConstant(module, "run_tasks", (long)run_tasks) < 0) Py_CLEAR(module);
    return module;
}
