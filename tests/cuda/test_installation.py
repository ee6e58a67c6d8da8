"""What is missing is named, with what to install."""

import sys

import pytest

from opgen.frameworks import lent
from opgen.runtime import engines
from opgen.runtime.cuda.installation import usable_cupy
from opgen.runtime.engines import BackendUnavailable


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendUnavailable, match="CuPy cannot be imported.*cuda12"):
        usable_cupy()


def test_an_old_cupy(cupy, monkeypatch):
    monkeypatch.setattr(cupy, "__version__", "13.6.0")
    with pytest.raises(BackendUnavailable, match="13.6.0 is too old.*cuda13"):
        usable_cupy()


def test_no_device(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 0)
    with pytest.raises(BackendUnavailable, match="no CUDA device"):
        usable_cupy()


def test_no_nvrtc(cupy, monkeypatch):
    def fail():
        raise RuntimeError("libnvrtc.so.13 was not found")

    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", fail)
    with pytest.raises(BackendUnavailable, match="cannot load NVRTC.*libnvrtc.*pip install"):
        usable_cupy()


def test_cuda_tensors_with_no_cupy_are_told_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(engines, "_engines", {})
    lent.has_cupy.cache_clear()
    with pytest.warns(UserWarning, match="PyTorch's own operators.*pip install") as caught:
        assert not lent.has_cupy() and not lent.has_cupy()
    lent.has_cupy.cache_clear()
    assert len(caught) == 1
