"""The native back end among threads and forks, and the memory that it holds."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal

import opgen
from opgen.ops import elu, exp, layer_normalization


def run(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", "import numpy as np, opgen, os\n" + textwrap.dedent(code)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        timeout=200,
    ).stdout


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
    first, again = (run(code, OPGEN_THREADS=3, OPGEN_BACKEND="native") for _ in range(2))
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
    assert 2 <= float(run(code, OPGEN_POOL_MB=3, OPGEN_BACKEND="native")) <= 3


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
