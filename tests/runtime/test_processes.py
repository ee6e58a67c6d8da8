"""The native back end among threads, forks, other processes and broken machines."""

import gc
import os
import stat
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opgen
from opgen.ops import elu, exp, layer_normalization

CALL = "from opgen.ops import elu; print(elu(2.0))"


def start(code, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", "import numpy as np, opgen, os\n" + textwrap.dedent(code)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run(code, **environment):
    return start(code, **environment).communicate(timeout=200)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """A cache that three processes filled at once."""
    folder = tmp_path_factory.mktemp("cache") / "opgen"
    racing = [start(CALL, OPGEN_CACHE_DIR=folder, OPGEN_BACKEND="native") for _ in range(3)]
    assert [process.communicate(timeout=200) for process in racing] == [("2.0\n", "")] * 3
    return folder


def test_the_cache_is_private_and_a_new_param_does_not_add_to_it(cache):
    before = {path: path.stat().st_mtime_ns for path in cache.iterdir()}
    assert run(CALL.replace("2.0", "2.0, alpha=0.3"), OPGEN_CACHE_DIR=cache) == ("2.0\n", "")
    assert {path: path.stat().st_mtime_ns for path in cache.iterdir()} == before
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700


def test_a_truncated_library_is_compiled_again(cache):
    for library in cache.glob("*.so"):
        library.write_bytes(library.read_bytes()[:3000])
    assert run(CALL, OPGEN_CACHE_DIR=cache, OPGEN_BACKEND="native") == ("2.0\n", "")


def test_an_unusable_cache_folder_gives_a_warning(tmp_path):
    (tmp_path / "file").touch()
    out, err = run(CALL, OPGEN_CACHE_DIR=tmp_path / "file" / "cache", OPGEN_BACKEND="native")
    assert out == "2.0\n"
    assert "cannot keep compiled kernels" in err


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_the_default_warns_once_and_native_raises(tmp_path, compiler):
    out, err = run(f"{CALL}; print(elu([3.0]))", CC=compiler, OPGEN_CACHE_DIR=tmp_path)
    assert out == "2.0\n[3.]\n"
    assert err.count("opgen is using its slower NumPy back end") == 1
    _, err = run(CALL, CC=compiler, OPGEN_CACHE_DIR=tmp_path, OPGEN_BACKEND="native")
    assert "BackendUnavailable" in err
    assert compiler in err


def test_forked_workers_compute_and_draw_their_own_numbers():
    code = """
        from opgen.ops import gaussian
        zeros = np.zeros(200_000)
        opgen.seed(0)
        gaussian(zeros, zeros)
        for _ in range(2):
            if os.fork() == 0:
                print(gaussian(zeros, zeros)[-1], flush=True)
                os._exit(0)
            os.wait()
        print(gaussian(zeros, zeros)[-1])
    """
    first, again = (run(code, OPGEN_THREADS=3, OPGEN_BACKEND="native")[0] for _ in range(2))
    assert len(set(first.split())) == 3
    assert first == again


def test_sixteen_threads_call_one_op():
    x = np.random.default_rng(0).normal(size=(300, 500))

    def gradients(rows):
        y, pullback = layer_normalization.vjp(x[:rows], x[0], x[1])
        return np.concatenate([array.ravel() for array in (y, *pullback(y))])

    sizes = list(range(268, 300)) * 4
    with ThreadPoolExecutor(16) as pool:
        for rows, result in zip(sizes, pool.map(gradients, sizes), strict=True):
            assert_array_equal(result, gradients(rows))


def test_a_kernel_releases_the_gil():
    x, out = np.zeros(2**22), np.zeros(2**22)
    seen, done = set(), threading.Event()

    def watch():
        while not done.is_set():
            seen.add(tuple(out[:: len(out) - 1].tolist()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    with opgen.config(backend="native", threads=1):
        for turn in range(1, 500):
            if any(first != last for first, last in seen.copy()):
                break
            exp(x - turn, out=out)
    done.set()
    watcher.join()
    assert any(first != last for first, last in seen), "Python never ran in the middle of a kernel"


def test_the_pool_of_freed_outputs_is_bounded():
    code = """
        from opgen.ops import elu
        from opgen.runtime import engines
        held = [elu(np.ones(2**17)) for _ in range(10)]
        held[0].resize(2**18, refcheck=False)
        assert held[0].sum() == 2**17 and held[1].flags.owndata
        del held
        print(engines.load("native").launcher.pooled_bytes() / 2**20)
    """
    assert 2 <= float(run(code, OPGEN_POOL_MB=3, OPGEN_BACKEND="native")[0]) <= 3


def test_calls_with_ever_new_params_leak_nothing():
    x = np.ones(8)

    def memory_after(steps):
        for step in steps:
            elu.vjp(x, float(step))[1](x)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(x)

    elu.vjp(x)[1](x)
    tracemalloc.start()
    (before, references), after = memory_after(range(512)), memory_after(range(512, 2560))
    tracemalloc.stop()
    assert after[1] == references
    assert after[0] - before < 2**15
