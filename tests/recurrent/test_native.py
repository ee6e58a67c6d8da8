"""The native time loops against the NumPy back end, and under threads, fork and many calls."""

import gc
import os
import re
import shutil
import subprocess
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opgen
from opgen import ops as shipped
from opgen.runtime.engines import CompileError
from opgen.runtime.loops import buffers
from opgen.runtime.loops import compiled as native
from opgen.runtime.native import toolchain
from opgen.testing.labels import flattened


def everything(op, arguments, backend="native", threads=3):
    with opgen.config(backend=backend, threads=threads):
        results, pullback = op.vjp(**arguments)
        return list(flattened([results, pullback(results)]))


def assert_close(actual, expected, tolerance=0.0):
    for a, e in zip(actual, expected, strict=True):
        assert (a.shape, a.dtype) == (e.shape, e.dtype)
        np.testing.assert_allclose(a, e, rtol=0, atol=tolerance * np.abs(e).max(initial=0))


def assert_back_ends_agree(op, arguments, tolerance=1e-12):
    assert_close(everything(op, arguments), everything(op, arguments, "numpy"), tolerance)


def fresh(op):
    """The same op, with nothing prepared."""
    return type(op)(op.record)


def each_array(change, value):
    if isinstance(value, dict):
        return {name: each_array(change, item) for name, item in value.items()}
    if isinstance(value, list):
        return [each_array(change, item) for item in value]
    return change(value) if isinstance(value, np.ndarray) else value


def unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


LAYOUTS = {
    "columns first": np.asfortranarray,
    "backwards": lambda a: np.flip(np.flip(a).copy()),
    "gaps": lambda a: np.repeat(a, 3, -1)[..., ::3],
    "wide rows": lambda a: np.concatenate([a, a], -1)[..., : a.shape[-1]],
    "one row repeated": lambda a: np.broadcast_to(a[:1], a.shape),
    "one column repeated": lambda a: np.broadcast_to(a[..., :1] / 4, a.shape),
    "unaligned": unaligned,
    "other byte order": lambda a: a.astype(a.dtype.newbyteorder()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout, gru_arguments):
    given = each_array(LAYOUTS[layout], gru_arguments(batches=(7, 7, 2), inputs=9, hidden=37))
    assert_back_ends_agree(shipped.n_step_gru, given)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_a_single_kernel_twice(layout, ops):
    random = np.random.default_rng(0)
    shapes = {"h": (2, 3, 5), "x": (2, 40, 3), "into": (2, 40, 5), "read": (2, 40, 5), "a": (3, 5)}
    for change in (np.copy, LAYOUTS[layout], LAYOUTS[layout]):
        given = {name: change(random.normal(size=shape)) for name, shape in shapes.items()}
        assert_back_ends_agree(ops.mamba, given)


TIME_LAST = """
inputs:
  x: {type: "float[b, c, t]", outside: 0}
  into: float[b, n, t]
  a: float[c, n]
  reset: bool[b, c, t]
stabilize: false
let:
  h[b, c, n, t]: where(reset, 0, h[b, c, n, t - 1]) / (1 + (a * x)**2) + into * x[b, c, t + 1]
outputs:
  y[b, c, t]: sum(h * into, n) + x[b, c, t - 1]
"""


@pytest.mark.parametrize(
    ("sizes", "layout"),
    [
        ((2, 70, 19, 35), np.copy),
        ((1, 5, 1, 1700), LAYOUTS["backwards"]),
        ((3, 2, 2, 2), unaligned),
    ],
)
def test_arrays_that_lie_along_time(sizes, layout, make_op):
    (b, c, n, t), normal = sizes, np.random.default_rng(0).normal
    given = {"x": (b, c, t), "into": (b, n, t), "a": (c, n)}
    given = {name: normal(size=shape) for name, shape in given.items()}
    given["reset"] = normal(size=(b, c, t)) > 1
    assert_back_ends_agree(make_op(TIME_LAST), each_array(layout, given))


@pytest.mark.parametrize(
    ("batches", "inputs", "hidden"),
    [
        ((1,), 1, 1),
        ((0, 0), 3, 4),
        ((3, 0, 0), 3, 4),
        ((2, 1), 0, 4),
        ((2, 1), 3, 0),
        ((13, 11, 9, 8, 7, 5, 3), 131, 65),
        ((70, 70, 1), 300, 129),
    ],
)
def test_edge_shapes(batches, inputs, hidden, gru_arguments):
    with np.errstate(all="ignore"):
        given = gru_arguments(batches, inputs, hidden)
    assert_back_ends_agree(shipped.n_step_gru, given)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (np.float32, 1e-5)])
def test_dtypes(dtype, tolerance, gru_arguments):
    given = gru_arguments(batches=(9, 5, 1), inputs=131, hidden=70, dtype=dtype)
    assert_back_ends_agree(shipped.n_step_gru, given, tolerance)


@pytest.mark.parametrize("rows", [1, 7, 12])
def test_stretches_of_any_length_in_both_directions(rows, gru_arguments, monkeypatch):
    monkeypatch.setattr(buffers, "STRETCH_ROWS", rows)
    op = fresh(shipped.n_step_bigru)
    given = gru_arguments(batches=(5, 5, 4, 2, 2, 1, 1, 0), inputs=4) | {"n_layers": 1}
    assert_back_ends_agree(op, given)
    with opgen.config(backend="native"):
        alone = list(flattened(op(**given)))
    assert_close(alone, everything(op, given)[: len(alone)])


@pytest.mark.parametrize("spoilt", [None, "x", "w"])
def test_idle_rows_are_skipped(spoilt, gru_arguments, monkeypatch):
    """With gaps among the rows of a stretch, a second run, and weights that a gate must guard."""
    monkeypatch.setattr(buffers, "STRETCH_ROWS", 400)
    given = gru_arguments([19, 19, 17, 12, 12, 12, 11, 6, 5, 5] + [3] * 9 + [1] * 20, 70, 70, 4)
    given["ws"][1], given["ws"][2:] = (
        given["ws"][0],
        [[np.hstack([w, w]) / 2 for w in ws[:3]] + ws[3:] for ws in given["ws"][2:]],
    )
    if spoilt:
        (given["xs"][3] if spoilt == "x" else given["ws"][0][0])[2, 1] = np.inf
    op, given["n_layers"] = fresh(shipped.n_step_bigru), 2
    found = everything(op, given)
    with np.errstate(all="ignore"):
        expected = everything(op, given, "numpy")
    for a, b, c in zip(found, expected, everything(op, given, threads=1), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12)
        np.testing.assert_array_equal(a, c)


@pytest.mark.parametrize(
    ("name", "choices"), [("n_step_lstm", ()), ("n_step_birnn", ()), ("n_step_birnn", ("relu",))]
)
def test_higher_derivatives_skip_idle_rows(name, choices):
    normal, gates = np.random.default_rng(0).normal, 8 if name == "n_step_lstm" else 2
    batches, directions = (6, 6, 4, 4, 3, 1, 1, 1, 1), 1 if name == "n_step_lstm" else 2

    def drawn():
        states = [normal(size=(directions, 6, 3)) for _ in range(3 - directions)]
        weights = [normal(size=(directions, gates, *shape)) for shape in ((3, 3), (3,))]
        return (*states, *weights, [normal(size=(batch, 3)) for batch in batches])

    op, primals, tangents, found = getattr(shipped, name), drawn(), drawn(), []
    for backend in ("native", "numpy"):
        with opgen.config(backend=backend):
            results, changes = op.jvp(primals, tangents, 1, 0.0, *choices)
            curvatures = op.hvp(primals, results, tangents, 1, 0.0, *choices)
            found.append(list(flattened([changes, curvatures])))
    assert_close(*found, 1e-12)


def test_a_time_loop_that_does_not_compile(gru_arguments, monkeypatch):
    def fail(*sources, **options):
        raise CompileError("the compiler is out of memory")

    monkeypatch.setattr(native, "time_loop", fail)
    monkeypatch.delenv("OPGEN_BACKEND", raising=False)
    given = gru_arguments()
    with pytest.raises(CompileError, match="out of memory"):
        everything(fresh(shipped.n_step_gru), given)
    with pytest.warns(UserWarning, match="n_step_gru.*out of memory"):
        found = everything(fresh(shipped.n_step_gru), given, None)
    assert_close(found, everything(shipped.n_step_gru, given, "numpy"), 1e-12)


@pytest.fixture
def threaded(ops, gru_arguments):
    """Calls of both native loops that are large enough to use several threads."""
    h, k, v = np.random.default_rng(0).normal(size=(3, 8, 40, 256))
    calls = [
        (shipped.n_step_gru, gru_arguments(batches=[12] * 20 + [5] * 5, hidden=64)),
        (ops.min_gru, {"h": h[:, 0], "k": k, "v": v}),
    ]
    return lambda: [array for op, given in calls for array in everything(op, given)]


def test_sixteen_threads_call_one_scan(threaded):
    expected = threaded()
    with ThreadPoolExecutor(16) as pool:
        for found in pool.map(lambda _: threaded(), range(32)):
            assert_close(found, expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_a_scan(threaded):
    expected = threaded()
    if (child := os.fork()) == 0:
        try:
            assert_close(threaded(), expected)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_many_calls_keep_no_memory_and_no_argument(gru_arguments):
    def call():
        everything(shipped.n_step_gru, gru_arguments() | {"dropout_ratio": 0.5})

    given = gru_arguments(batches=(4, 3))
    everything(shipped.n_step_gru, given)
    watched = [weakref.ref(a) for a in flattened([given[n] for n in ("hx", "ws", "bs", "xs")])]
    del given
    assert not any(reference() is not None for reference in watched)
    call()
    tracemalloc.start()
    try:
        for _ in range(100):
            call()
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 100 * 64
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["cumsum", "logcumsumexp"])
@pytest.mark.parametrize(
    ("shape", "dim"), [((3, 70), 1), ((70, 1025), 0), ((2, 9, 5), 1), ((0, 3), 1), ((3, 0), 1)]
)
def test_running_sums(name, shape, dim):
    x = 3 * np.random.default_rng(0).normal(size=shape[::-1]).T
    assert_back_ends_agree(getattr(shipped, name), {"x": x, "dim": dim}, 1e-13)


def test_running_sums_do_not_drift():
    count = 100_000
    with opgen.config(backend="native"):
        assert abs(shipped.cumsum(np.full(count, 0.1), 0)[-1] - count / 10) <= np.spacing(1e4)
        assert shipped.cumsum(np.full(count, 0.1, np.float32), 0)[-1] == count / 10
        rising = shipped.logcumsumexp(np.arange(count) / 2**20, 0)[-1]
    exact = np.log(np.expm1(count / 2**20) / np.expm1(2.0**-20))
    assert rising == pytest.approx(exact, rel=3e-16, abs=0)


def test_running_sums_beyond_the_finite():
    x = np.array([[-0.0, -0.0, np.inf, 1, -np.inf], [1e308, 0.1, 1e308, -1, np.nan]])
    with opgen.config(backend="native"), np.errstate(all="ignore"):
        found, expected = shipped.cumsum(x, 1), np.cumsum(x, 1)
    np.testing.assert_array_equal(found, expected)
    assert np.signbit(found[0, :2]).all()


@pytest.mark.parametrize(
    ("compiler", "flags", "division", "fused_product"),
    [
        ("x86_64-linux-gnu-gcc", ["-march=haswell"], r"vdivps.*ymm", r"vfmadd\d+ps.*ymm"),
        ("aarch64-linux-gnu-gcc", [], r"fdiv\sv\d+\.4s", r"fmla\sv\d+\.4s"),
    ],
)
def test_the_c_is_vectorised_for_other_machines(
    compiler, flags, division, fused_product, ops, gru_arguments, monkeypatch
):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    pieces, load, k = set(), native._loaded, np.ones((2, 3, 4), np.float32)
    monkeypatch.setattr(native, "_loaded", lambda *own: pieces.update(own) or load(*own))
    everything(fresh(shipped.n_step_gru), gru_arguments(dtype=np.float32))
    everything(fresh(ops.min_gru), {"h": k[:, 0], "k": k, "v": k})
    pieces = [piece for piece in pieces if "take_tiles" not in piece.text]
    assert len(pieces) == 5
    for piece in pieces:
        command = [compiler, *toolchain._FLAGS, *toolchain._GCC_FLAGS, *flags, *piece.options]
        command += ["-iquote", toolchain.HEADERS, "-S", "-o-", "-xc", "-"]
        text = subprocess.run(command, input=piece.text, capture_output=True, text=True).stdout
        assert re.search(fused_product if "times_matrix" in piece.text else division, text)


HEADS = """
f:
  stabilize: false
  inputs:
    x: float[b, t, h, p]
    key: float[b, t, n]
    decay: float[h]
    bonus: float[h, n]
  let:
    s[b, t, h, p, n]: sin(decay) * s[b, t - 1, h, p, n] + x * key
  outputs:
    y[b, t, h, p]: sum(key * (s[b, t - 1, h, p, n] + bonus * x * key), n)
"""


def test_states_stay_in_the_loop_though_gradients_sum_over_heads():
    op, rng = opgen.compile(HEADS).f, np.random.default_rng(0)
    arrays = [rng.normal(size=s) for s in ((4, 64, 8, 32), (4, 64, 32), (8,), (8, 32))]
    arrays[2][0] = 1e9  # It fails the trial of `sin`.

    def step():
        y, pullback = op.vjp(*arrays)
        return y, *pullback(np.cos(y))

    with opgen.config(backend="numpy"):
        expected = step()
    with opgen.config(backend="native", threads=1):
        step()
        tracemalloc.start()
        found, peak = step(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    for actual, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, exact, rtol=0, atol=1e-12 * abs(exact).max())
    assert peak < arrays[0].nbytes * 32 / 2
