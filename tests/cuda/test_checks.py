"""The checks that stand in for a GPU can fail, and say why when they cannot run."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opgen.runtime.cuda import engine as cuda_engine
from opgen.runtime.engines import BackendUnavailable
from opgen.testing import cuda, cuda_host
from opgen.testing.cuda_emulator import Emulator
from opgen.testing.cuda_host import HostEngine

CENTRED = ["m = sum x", "d = x - m", "s = sum d", "y = d - s"]


class Faulty(Emulator):
    def __init__(self, right, wrong):
        super().__init__()
        self.right, self.wrong = right, wrong

    def compile(self, kernels):
        assert all(self.right in text for text in kernels.values())
        super().compile({k: text.replace(self.right, self.wrong) for k, text in kernels.items()})


def centred_rows_are_right(case, engine):
    x = np.random.default_rng(0).integers(-9, 10, (3, 1501)).astype("f4")
    (y,) = case(CENTRED, {"x": x}, {"y": x.shape}, (1,)).run(engine)
    d = x - x.sum(1, keepdims=True)
    return np.array_equal(y, d - d.sum(1, keepdims=True))


@pytest.mark.parametrize(
    "right, wrong",
    [
        ("d - s;", "d + s;"),
        ("found[thread] = value;\n        __syncthreads();", "found[thread] = value;"),
        ("__syncthreads(); /* The next", "/* The next"),
        ("int distance = gap;", "int distance = 2 * gap;"),
        ("if (j < span.count) v", "v"),
        ("if (j < count) *(S *)", "if (j < count - 1) *(S *)"),
    ],
)
def test_planted_faults_show(host, case, right, wrong):
    assert centred_rows_are_right(case, host)
    assert not centred_rows_are_right(case, HostEngine(Faulty(right, wrong)))


@pytest.mark.parametrize(
    "right, wrong, message",
    [
        (
            "V value = partial.value;",
            "V value = partial.value; if (thread == 7) return 0;",
            "skipped",
        ),
        ("og_int rows, packs,", "og_int more, rows, packs,", "takes arguments of"),
    ],
)
def test_faults_that_would_hang_or_crash_a_gpu_are_errors(host, case, right, wrong, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        centred_rows_are_right(case, HostEngine(Faulty(right, wrong)))


@pytest.mark.parametrize("step", [1, 2])
def test_nvrtc_rejects_what_only_a_host_compiler_accepts(nvrtc, case, step):
    x = np.ones(8, "f4")[::step]
    with pytest.raises(Exception, match="INFINITY"):
        cuda.compile_with_nvrtc([case(["y = x + INFINITY"], {"x": x}, {"y": x.shape}).launch])


def test_no_compiler_is_a_reason_to_skip(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(BackendUnavailable, match="no C\\+\\+ compiler.*no-such-compiler"):
        Emulator()


def test_no_cupy_is_a_reason(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendUnavailable, match="CuPy cannot be imported"):
        cuda_engine.load()


def test_no_device_is_a_reason(monkeypatch):
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 0)
    with pytest.raises(BackendUnavailable, match="no CUDA device"):
        cuda_engine.load()


def test_cupys_own_elementwise_loop_gives_the_same_result(host, nvrtc, case):
    """The real kernel object, the real array views, and CuPy's own loop and headers."""
    import cupy

    class CupysLoop(cuda_host.ElementwiseKernel):
        def __init__(self, emulator, *arguments, **options):
            super().__init__(emulator, *arguments, **options)
            text = nvrtc.elementwise_text(cupy.ElementwiseKernel(*arguments, **options), rank=2)
            self.code = "#include <stddef.h>\n#include <string.h>\n#include <assert.h>\n"
            self.code += f"#include <cupy/carray.cuh>\n{text}"

        def packed(self, array):
            memory = cupy.cuda.UnownedMemory(array.data.ptr, 1, None, device_id=0)
            view = cupy.ndarray(*array._replace(data=cupy.cuda.MemoryPointer(memory, 0)))
            return cuda_host.words(view.data.ptr, view.size, *view.shape, *view.strides)

        def indexer(self, shape):
            return cuda_host.words(np.prod(shape), *shape, 0, 0)

    emulator = Emulator(["-I", str(Path(cupy.__file__).parent / "_core" / "include")])
    engine = HostEngine(emulator)
    engine.cupy.ElementwiseKernel = functools.partial(CupysLoop, emulator)
    x, t = np.arange(600, dtype="f2").reshape(30, 20)[::-2].T, np.arange(15, dtype="i1")
    reads, kinds = {"x": x, "t": t}, {"t": "int"}
    made = case(["y = a * x + (T)t"], reads, {"y": x.shape}, scalars={"a": 3.0}, kinds=kinds)
    np.testing.assert_array_equal(made.run(engine)[0], 3 * x.astype("f4") + t)


def test_no_kernel_strays_or_misaligns_under_the_sanitizers(host, tmp_path):
    compiler = shutil.which("g++") or pytest.skip("the sanitizers are run with g++")
    library = subprocess.check_output([compiler, "-print-file-name=libasan.so"], text=True).strip()
    if not os.path.isabs(library):
        pytest.skip("g++ has no AddressSanitizer library")
    environment = os.environ | {
        "CXX": f"{compiler} -fsanitize=address,alignment -fno-sanitize-recover=all",
        "LD_PRELOAD": library,
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    here = Path(__file__).parent
    chosen = "host and (any_length or strides_and or beside_rows or broadcast_inputs or empty_rows)"
    files = [here / "test_elementwise.py", here / "test_rows.py"]
    command = [
        sys.executable,
        "-c",
        "import sys, pytest; sys.modules['cupy'] = None; sys.exit(pytest.main())",
        "-qsx",
        "-p",
        "no:cacheprovider",
        *files,
        "-k",
        chosen,
    ]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "skipped" not in done.stdout
