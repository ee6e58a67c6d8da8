"""The simulated GPU finds what would go wrong on a real one, and refuses what it does not know."""

import subprocess
import sys

import numpy as np
import pytest

from opgen.runtime.cuda import installation
from opgen.testing import cuda
from opgen.testing.cuda_host import HostEngine
from opgen.testing.simulator import Fault, Untranslatable

CENTRED = ["m = sum x", "d = x - m", "s = sum d", "y = d - s"]


def centred_rows_are_right(case, engine):
    x = np.random.default_rng(0).integers(-9, 10, (3, 1501)).astype("f4")
    (y,) = case(CENTRED, {"x": x}, {"y": x.shape}, (1,)).run(engine)
    d = x - x.sum(1, keepdims=True)
    return np.array_equal(y, d - d.sum(1, keepdims=True))


@pytest.fixture
def planted(driver, cupy, monkeypatch):
    """An engine whose kernels have `wrong` in place of `right`."""

    def plant(right, wrong):
        def faulty(code, **options):
            assert right in code
            return module(code=code.replace(right, wrong), **options)

        module = cupy.RawModule
        monkeypatch.setattr(cupy, "RawModule", faulty)
        engine = HostEngine()
        engine._engine = installation.load()
        return engine

    return plant


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("d - s[row];", "d + s[row];"),
        ("KNOWN ? 1 : gap;", "2 * gap;"),
        ("if (!i.j || i.j < i.thread.count())", ""),
        ("if (j < count) *(S *)", "if (j < count - 1) *(S *)"),
    ],
)
def test_a_planted_mistake_gives_a_wrong_result(engine, planted, case, right, wrong):
    assert centred_rows_are_right(case, engine)
    assert not centred_rows_are_right(case, planted(right, wrong))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("j && j >= count ? pack.at[0] : *(S *)", "*(S *)", "out of bounds"),
        ("if (j < count) *(S *)", "*(S *)", "out of bounds"),
        ("(int)(og_int)first & (int)(alignof(og_pack<S, N>) - 1)", "0", "misaligned"),
        ("found[thread] = value;\n        __syncthreads();", "found[thread] = value;", "barrier"),
        ("__syncthreads(); /* The next", "/* The next", "barrier"),
        ("found[thread] = value;", "found[thread + 4096] = value;", "shared memory"),
        ("KNOWN ? 1 : gap;", "gap; if (thread == 7) return value;", "skip"),
    ],
)
def test_a_planted_fault_is_named(planted, case, right, wrong, message):
    with pytest.raises(Fault, match=message):
        centred_rows_are_right(case, planted(right, wrong))


def launch(cupy, body, *arguments):
    code = f'extern "C" __global__ void kernel(unsigned *x) {{ {body} }}'
    cupy.RawKernel(code, "kernel")((1,), (1,), arguments)


@pytest.mark.parametrize(
    "instruction", ["mov.u32 %0, %clock;", "dp4a.u32.u32 %0, %0, %0, %0;", "add.f16x2 %0, %0, %0;"]
)
def test_an_unknown_instruction_is_a_failure(driver, cupy, instruction):
    with pytest.raises(Untranslatable, match=instruction.split()[0]):
        launch(cupy, f'asm volatile("{instruction}" : "+r"(*x));', cupy.zeros(1, "u4"))


def test_memory_that_is_freed_or_on_another_device_is_a_fault(driver, cupy):
    with cupy.cuda.Device(1):
        elsewhere = cupy.zeros(1, "u4")
    address = np.uint64(elsewhere.data.ptr)
    with pytest.raises(Fault, match="another device"):
        launch(cupy, "*x = 1;", address)
    del elsewhere
    with pytest.raises(Fault, match="out of bounds"):
        launch(cupy, "*x = 1;", address)


def test_cupys_own_kernels_flush_subnormals_and_opgens_do_not(engine, cupy, case):
    x = np.full(4, 1e-20, "f4")
    assert not (cupy.asarray(x) * cupy.asarray(x)).get().any()
    for step in (1, 2):
        (y,) = case(["y = x * x"], {"x": x[::step]}, {"y": (4 // step,)}).run(engine)
        np.testing.assert_array_equal(y, (x * x)[::step])


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8", "i2", "f2", "f4", "f8"])
def test_its_arithmetic_is_numpys(cupy, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(2, 500)) * 30).astype(int if dtype[0] != "f" else float).astype(dtype)
    b[b == 0] = 1
    names = ["multiply", "floor_divide", "minimum"] + (["divide"] if dtype[0] == "f" else [])
    for name in names if dtype != "f2" else names[::3]:
        found = getattr(cupy, name)(cupy.asarray(a), cupy.asarray(b))
        np.testing.assert_array_equal(found.get(), getattr(np, name)(a, b), name)


@pytest.mark.parametrize("step", [1, 2])
def test_nvrtc_rejects_what_only_a_host_compiler_accepts(cupy, case, step):
    x = np.ones(8, "f4")[::step]
    with pytest.raises(Exception, match="INFINITY"):
        cuda.compile_with_nvrtc([case(["y = x + INFINITY"], {"x": x}, {"y": x.shape}).launch])


def test_it_must_come_before_cupy_and_says_so(driver):
    script = "import cupy; from opgen.testing.cuda import host_backend; host_backend()"
    done = subprocess.run([sys.executable, "-E", "-c", script], capture_output=True, text=True)
    assert "BackendUnavailable: CuPy was imported before" in done.stderr


def test_the_interpreter_ends_as_usual(cupy):
    script = "from opgen.testing import cuda; cuda.require_device(); import cupy; x = cupy.zeros(3)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
