"""No kernel leaves its arrays, whatever the indices and however short the axes.

The simulated GPU checks every access. Native kernels run under AddressSanitizer and UBSan, in a
process of their own, which runs this file.
"""

import contextlib
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen.testing import is_full
from tools.differential.blocks import tiny_blocks

ROOT = Path(__file__).parents[2]
SPECS = """
gathers:
  inputs:
    fixed: {type: "float[i, d]", outside: 7}
    clamped: {type: "float[i, d]", outside: clamp}
    wrapped: {type: "float[i, d]", outside: wrap}
    reflected: {type: "float[i, d]", outside: reflect}
    guarded: float[i, d]
    at: int[n]
  let:
    folded: clamped[at, d] + wrapped[at, d] + reflected[at, d]
  outputs:
    y: fixed[at, d] + folded + where(0 <= at < len(i), guarded[at, d], 0)
  stabilize: false
unfolded:
  inputs: {fixed: {type: "float[i, d]", outside: 7}, guarded: "float[i, d]", at: "int[n]"}
  outputs: {y: "fixed[at, d] + where(0 <= at < len(i), guarded[at, d], 0)"}
  stabilize: false
checked: {inputs: {x: "float[i, d]", at: "int[n]"}, outputs: {y: "x[at, d]"}, stabilize: false}
shifts:
  inputs: {x: {type: "float[i, d]", outside: reflect}}
  let: {"h[i, d]": "h[i - 2, d] / 2 + x[i + 3, d - 1]"}
  outputs: {y: "concat((h[1::2], x[::-1]), i)"}
  stabilize: false
attention:
  inputs: {q: "float[i, d]", k: "float[j, d]", v: "float[j, c]"}
  let: {score: "where(i - 2 < j <= i, sum(q * k, d), -inf)"}
  outputs: {"y[i, c]": "sum(exp(score) * v, j) / sum(exp(score), j)"}
  stabilize: false
"""
EXACT = [0, 2, 2, -1, -4, 3, 5, 2**24 + 1, 2**31 - 1, -(2**31), 2**32, -(2**52)]
STRAYS = np.array([*EXACT, 2**53 + 1, 2**63 - 1, -(2**63)])


def calls():
    lengths = list(itertools.product((0, 1, 3), repeat=2))
    for i, d in lengths if is_full() else [(0, 3), (1, 1), (3, 3)]:
        # To fold an index onto an empty axis is an error.
        yield ("gathers", *[(i, d)] * 5, STRAYS) if i else ("unfolded", (i, d), (i, d), STRAYS)
        yield "shifts", (i, d)
    if is_full():
        for at in (STRAYS[:0], STRAYS[-1:], *map(STRAYS.astype, (np.int8, np.int32, np.uint64))):
            yield "gathers", *[(3, 3)] * 5, at
    for i, j, d, c in itertools.product((0, 1, 5), repeat=4) if is_full() else [(5, 5, 4, 0)]:
        if j:
            yield "attention", (i, d), (j, d), (j, c)


def value_and_gradients(op, arrays, xp=np):
    y, pullback = op.vjp(*map(xp.asarray, arrays))
    found = [y, *pullback(xp.ones(y.shape))]
    return [array if xp is np else array.get() for array in found if array is not None]


def agree_with_numpy(backend, xp):
    ops, rng = opgen.compile(SPECS), np.random.default_rng(0)
    blockings = itertools.cycle([(1, 64), (2, 4)])
    for (name, *given), is_cut in itertools.product(calls(), (True, False)[: 1 + is_full()]):
        # Plans are kept with the op.
        op = getattr(opgen.compile(SPECS) if is_full() else ops, name)
        arrays = [rng.normal(size=each) if type(each) is tuple else each for each in given]
        with opgen.config(backend="numpy"):
            expected = value_and_gradients(op, arrays)
        blocks = tiny_blocks(*next(blockings)) if is_cut else contextlib.nullcontext()
        with opgen.config(backend=backend), blocks:
            for found, reference in zip(value_and_gradients(op, arrays, xp), expected, strict=True):
                assert_allclose(found, reference, atol=1e-12, strict=True, err_msg=name)


def sanitized(*arguments):
    files = (["gcc", f"-print-file-name={name}"] for name in ("libasan.so", "libstdc++.so"))
    checks = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    environment = os.environ | {
        "LD_PRELOAD": " ".join(subprocess.check_output(each, text=True).strip() for each in files),
        "ASAN_OPTIONS": "detect_leaks=0",
        "CC": "gcc",
        "OPGEN_CFLAGS": f"-O0 -Dalways_inline=unused {checks}",
        # With no pool, every array is a block of its own for the sanitizer to guard.
        "OPGEN_POOL_MB": "0",
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_stray_indices_read_what_outside_says():
    tables, at = np.random.default_rng(0).normal(size=(5, 3, 2)), np.array(EXACT)
    inside = ((at >= 0) & (at < 3))[:, None]
    fixed, clamped, wrapped, reflected, guarded = tables
    expected = np.where(inside, (fixed + guarded)[at % 3], 7) + clamped[at.clip(0, 2)]
    expected += wrapped[at % 3] + reflected[[0, 1, 2, 1]][at % 4]
    with opgen.config(backend="numpy"):
        assert_allclose(opgen.compile(SPECS).gathers(*tables, at), expected)


def test_native_kernels_stay_in_bounds():
    done = sanitized(__file__)
    assert (done.returncode, done.stdout) == (0, "agreed\n"), done.stderr[:4000]


def test_device_kernels_stay_in_bounds(cupy):
    agree_with_numpy(None, cupy)
    y, gradient = value_and_gradients(opgen.compile(SPECS).checked, [np.ones((3, 2)), STRAYS], cupy)
    assert np.isnan(y[:, 0]).tolist() == [not 0 <= at < 3 for at in STRAYS]
    assert gradient[:, 0].tolist() == [1, 0, 2]


@pytest.mark.skipif(not is_full(), reason="needs OPGEN_TEST_FULL=1")
@pytest.mark.parametrize("family", ["subscripts", "attention", "recurrences"])
def test_random_specs_stay_in_bounds(family):
    options = ["--family", family, "--backends", "native", "--no-shrink"]
    done = sanitized("-m", "tools.differential", "100", "20", *options)
    assert done.returncode == 0, done.stdout + done.stderr[:4000]


def test_the_sanitizer_finds_a_read_beyond_a_table():
    done = sanitized(__file__, "with a table that is too short")
    assert "heap-buffer-overflow" in done.stderr


if __name__ == "__main__":
    if sys.argv[1:]:
        short = np.lib.stride_tricks.as_strided(np.ones((3, 3)), (4, 3))
        with opgen.config(backend="native"):
            opgen.compile(SPECS).checked(short, np.array([3, 0]))
    else:
        agree_with_numpy("native", np)
        print("agreed")
