"""Uses an exported file as its reader would: by its comment and its functions' signatures."""

import ctypes
import itertools
import re
import subprocess

import numpy as np
import pytest

from opgen.export import source_file
from opgen.runtime.folders import folder_of

_SCALARS = {"double": ctypes.c_double, "long long": ctypes.c_longlong}
_WARNINGS = ["-Wall", "-Wextra", "-Werror"]
# Stands in for CUDA's runtime, so that a file's own host code decides every launch.
_RUNTIME = """
#include <math.h>
#include <stddef.h>
typedef int cudaError_t, *cudaStream_t;
typedef short __half, __nv_bfloat16;
enum { cudaSuccess };
struct dim3 { unsigned x, y; dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {} };
extern "C" {
void (*launch)(const char *, unsigned, unsigned, unsigned, void **);
void *(*allocate)(size_t);
int allocated;
}
int cudaGetLastError() { return 0; }
void cudaFreeAsync(void *, cudaStream_t) { allocated--; }
template <typename T> int cudaMallocAsync(T **to, size_t bytes, cudaStream_t) {
    *to = (T *)allocate(bytes);
    allocated++;
    return 0;
}
template <typename... A>
void run(const char *name, unsigned blocks, dim3 threads, int, cudaStream_t, A... arguments) {
    void *each[] = {&arguments...};
    launch(name, blocks, threads.x, threads.y, each);
}
"""


def parameters(text, function):
    """Each one's type, with `*` for any pointer, and its name."""
    listed = re.search(rf"\b{function}\(([^)]*)\) {{", text)[1].split(",")
    pairs = (re.fullmatch(r"\s*(.*?)\s*(\w+)", each, re.S).groups() for each in listed)
    return [("*" if "*" in kind else kind, name) for kind, name in pairs]


def lengths_of(text, arrays, params):
    """Solves the shapes in the file's comment for the lengths."""
    known, equations = dict(params), []
    for name, shape in re.findall(r"^ \*     \w[\w ]* (\w+)\[(.*?)\](?:, drawn.*)?$", text, re.M):
        if name in arrays:
            equations += zip(shape.split("]["), arrays[name].shape or (1,), strict=True)
    for formula, extent in equations * 3:
        unknown = list(set(re.findall(r"[a-z]\w*", formula, re.I)) - known.keys())
        if not unknown:
            assert eval(formula, known) == extent, formula
        elif len(unknown) == 1:
            tried = ({unknown[0]: n} for n in range(extent + 1))
            known |= next(guess for guess in tried if eval(formula, known | guess) == extent)
    return known


class CFile:
    language = "c"

    def __init__(self, text, folder):
        self.text, self._library = text, self._built(text, folder)

    def _built(self, text, folder):
        return self._load(folder / "op.c", text, "cc", "-std=c99", "-pedantic", "-ffp-contract=off")

    @staticmethod
    def _load(path, text, *command):
        path.write_text(text)
        output = path.with_suffix(".so")
        flags = [*_WARNINGS, "-shared", "-fPIC", "-Wl,--no-undefined", path, "-o", output, "-lm"]
        done = subprocess.run([*command, *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return ctypes.CDLL(str(output))

    def call(self, function, given, results, params):
        """Fills arrays like `results`."""
        found = {name: np.full_like(like, 7, order="C") for name, like in results.items()}
        arrays = {name: np.array(a, order="C") for name, a in given.items()} | found
        values = lengths_of(self.text, arrays, params) | {"stream": None}
        placed = {name: self._place(array) for name, array in arrays.items()}
        arguments = [
            ctypes.c_void_p(self._address(placed[name]))
            if kind == "*"
            else _SCALARS.get(kind, ctypes.c_void_p)(values[name])
            for kind, name in parameters(self.text, function)
        ]
        assert getattr(self._library, function)(*arguments) == 0
        return {name: self._fetch(placed[name], like) for name, like in found.items()}

    def _place(self, array):
        return array

    def _address(self, array):
        return array.ctypes.data

    def _fetch(self, array, like):
        return array


class CudaFile(CFile):
    language = "cuda"

    def _built(self, text, folder):
        import cupy

        self._cupy, self._memory, self._faults = cupy, [], []
        self._module = cupy.RawModule(code=text, options=("--fmad=false",))
        self._module.compile()
        host = "".join(re.findall(r"#ifndef __CUDACC_RTC__\n(.*?)#endif", text, re.S))
        host = re.sub(r"(\w+)<<<(.*)>>>\(", r'run("\1", \2,', host)
        library = self._load(folder / "host.cpp", _RUNTIME + host, "c++")
        pointers = ctypes.POINTER(ctypes.c_void_p)
        launch = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_uint] * 3, pointers)
        allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
        self._hooks = {"launch": launch(self._launch), "allocate": allocate(self._allocate)}
        for name, hook in self._hooks.items():
            ctypes.c_void_p.in_dll(library, name).value = ctypes.cast(hook, ctypes.c_void_p).value
        return library

    def _allocate(self, size):
        self._memory.append(self._place(np.full(size or 1, 255, np.uint8)))
        return self._address(self._memory[-1])

    def _launch(self, name, blocks, x, y, arguments):
        try:
            kinds = [kind for kind, _ in parameters(self.text, name.decode())]
            types = (_SCALARS.get(kind, ctypes.c_uint64) for kind in kinds)
            values = (np.array(t.from_address(arguments[n]))[()] for n, t in enumerate(types))
            # With few blocks, every kernel has to step over its items.
            self._module.get_function(name.decode())((min(blocks, 3),), (x, y), tuple(values))
        except Exception as fault:  # ctypes would only print it.
            self._faults.append(fault)

    def call(self, *arguments):
        found = super().call(*arguments)
        assert not self._faults
        assert ctypes.c_int.in_dll(self._library, "allocated").value == 0
        return found

    def _place(self, array):
        return self._cupy.asarray(array.reshape(-1).view(np.uint8))

    def _address(self, array):
        return array.data.ptr

    def _fetch(self, array, like):
        return array.get().view(like.dtype).reshape(like.shape)


@pytest.fixture
def exported(request, tmp_path):
    """Builds an op's file, in C or in CUDA."""
    lock = (folder_of("opgen.ops") / "opgen.lock").read_text()
    numbers = itertools.count()

    def build(op, language, like=""):
        if language == "cuda":
            request.getfixturevalue("cupy")
        (folder := tmp_path / str(next(numbers))).mkdir()
        kind = CFile if language == "c" else CudaFile
        return kind(source_file(op, language, like, lock), folder)

    return build
