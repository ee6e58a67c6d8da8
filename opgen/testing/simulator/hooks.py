"""Puts the simulator where CuPy looks for CUDA.

CuPy's compiled modules call each other through tables of C functions, which they read when they
are imported. So this must come first, and cannot be undone.
"""

from __future__ import annotations

import atexit
import ctypes
import importlib
import os
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from opgen.runtime.engines import BackendUnavailable
from opgen.testing.simulator import blas, sorting
from opgen.testing.simulator.driver import Driver

_driver: Driver | None = None
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


def is_installed() -> bool:
    return _driver is not None


def simulated_driver() -> Driver:
    install()
    assert _driver is not None
    return _driver


def install() -> None:
    """Raises `BackendUnavailable` if CuPy is missing or is already imported."""
    global _driver
    if _driver is not None:
        return
    if sys.modules.get("cupy"):
        raise BackendUnavailable(
            "CuPy was imported before its GPU could be simulated; "
            "call `opgen.testing.cuda.host_backend()` first"
        )
    try:
        runtime, api = map(
            importlib.import_module,
            ("cupy_backends.cuda.api.runtime", "cupy_backends.cuda.api.driver"),
        )
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendUnavailable(
            f"the simulated GPU needs CuPy ({error}); "
            "`pip install '.[nvrtc]'` in opgen's folder adds it"
        ) from error
    driver = Driver()
    library = driver.machine.library
    library.og_hook.restype = ctypes.c_void_p
    python = ctypes.pythonapi
    library.og_set_up_hooks(
        python.PyErr_SetObject, python.Py_IncRef, python.Py_DecRef, ctypes.py_object(None)
    )
    atexit.register(library.og_close_hooks)
    for module, functions in (
        (runtime, driver.runtime_functions()),
        (api, driver.driver_functions()),
    ):
        for name, function in functions.items():
            _replace(module, name, function, library)
    sys.modules["cupy_backends.cuda.libs.cublas"] = blas
    vars(importlib.import_module("cupy_backends.cuda.libs"))["cublas"] = blas
    _import_cupy()
    _driver = driver


def _import_cupy() -> None:
    """PTX in place of machine code, and none of the libraries that ship only as machine code."""
    before = dict(os.environ)
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="")
    try:
        cupy = importlib.import_module("cupy")
    finally:
        os.environ.clear()
        os.environ.update(before)
    vars(importlib.import_module("cupy.cuda.thrust")).update(
        sort=sorting.sort, argsort=sorting.argsort
    )
    vars(importlib.import_module("opgen.runtime.cuda.blas"))["library"] = lambda: blas
    # With no pool, each array is a block of its own, whose bounds can be checked to the byte.
    cupy.cuda.set_allocator(None)


def _replace(module: ModuleType, name: str, function: Callable[..., Any], library: Any) -> None:
    table = vars(module)["__pyx_capi__"]
    signature = repr(table[name]).split('"')[1]
    result, _, listed = signature[:-1].partition("(")
    parameters = [] if listed == "void" else listed.split(",")
    # Cython's own arguments come after the function's.
    count = next((i for i, p in enumerate(parameters) if "skip_dispatch" in p), len(parameters))

    def callback(*arguments: Any) -> Any:
        try:
            return function(*arguments[:count])
        except BaseException as error:  # ctypes would print it and go on.
            library.og_raise_on_return(ctypes.py_object(type(error)), ctypes.py_object(error))
            return 0

    kept = (
        ctypes.PYFUNCTYPE(_c_type(result), *map(_c_type, parameters))(callback),
        signature.encode(),
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    table[name] = _new_capsule(library.og_hook(kept[0], "PyObject" in result), kept[1], None)
    setattr(module, name, function)


def _c_type(declared: str) -> Any:
    if "PyObject" in declared:
        return ctypes.py_object
    return ctypes.c_ssize_t if re.search(r"ptr_t|size_t|LONG|\*", declared) else ctypes.c_int
