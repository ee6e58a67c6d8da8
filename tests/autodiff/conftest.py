import sys
import types

import numpy as np
import pytest

import opgen
from opgen.autodiff.tape import Tracer
from opgen.runtime import executor, reference


@pytest.fixture(autouse=True)
def numpy_backend():
    """Each new kernel costs a C compile, so a test that wants them asks for "native"."""
    with opgen.config(backend="numpy"):
        yield


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Like a CuPy array, it neither becomes a NumPy array nor mixes with one."""

    def __init__(self, array):
        self._array = np.asarray(array)

    def get(self):
        return self._array

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion to a NumPy array")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if any(isinstance(x, Tracer) for x in inputs):
            return NotImplemented
        if method == "__call__" and any(isinstance(x, np.ndarray | list) for x in inputs):
            raise TypeError(f"{ufunc.__name__} got an array on the host")
        return on_device(getattr(ufunc, method))(*inputs, **kwargs)

    def __array_function__(self, function, kinds, args, kwargs):
        if set(kinds) != {DeviceArray}:
            return NotImplemented
        return on_device(function)(*args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._array, name)
        return on_device(value) if callable(value) else uploaded(value)

    def __getitem__(self, index):
        return DeviceArray(self._array[downloaded(index)])

    def __setitem__(self, index, value):
        self._array[downloaded(index)] = value.get()

    def __len__(self):
        return len(self._array)

    def __bool__(self):
        return bool(self._array)


def downloaded(value):
    if type(value) in (tuple, list):
        return type(value)(map(downloaded, value))
    if type(value) is dict:
        return {key: downloaded(item) for key, item in value.items()}
    return value.get() if isinstance(value, DeviceArray) else value


def uploaded(value):
    if type(value) in (tuple, list):
        return type(value)(map(uploaded, value))
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function):
    return lambda *args, **kwargs: uploaded(function(*downloaded(args), **downloaded(kwargs)))


cupy = types.ModuleType("cupy")
cupy.ndarray = DeviceArray
cupy.add = types.SimpleNamespace(at=on_device(np.add.at))
cupy.__getattr__ = lambda name: on_device(getattr(np, name))


@pytest.fixture
def device(monkeypatch):
    """A stand-in for CuPy, whose ops run their NumPy functions. Gives its array type."""
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(executor, "target_for", lambda *args, **options: None)
    run = reference.run

    def run_where_the_arrays_are(program, frame, params, arrays, places):
        kinds = {type(array) for array in arrays.values()}
        assert not kinds >= {DeviceArray, np.ndarray}
        return (on_device(run) if DeviceArray in kinds else run)(
            program, frame, params, arrays, places
        )

    monkeypatch.setattr(reference, "run", run_where_the_arrays_are)
    return DeviceArray
