"""A reduction's bits do not depend on the width of the machine's registers."""

import ctypes
import platform

import numpy as np
import pytest

from opgen.runtime.native.routines import reducer
from opgen.runtime.native.toolchain import Toolchain

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are x86-64's")

BUILDS = (["-march=x86-64"], ["-march=native", "-mno-avx512f"], ["-march=native"])
WIDTHS = (7, 16, 64, 100, 1000)


class Tile(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_ssize_t))


def reduced(library, rows, start):
    totals = np.full(len(rows), start)
    steps, shape = map(ctypes.c_ssize_t, (1, 0)), map(ctypes.c_ssize_t, rows.shape)
    tile = Tile(rows.ctypes.data, rows.strides[0])
    library.reduce_rows(ctypes.c_void_p(totals.ctypes.data), *steps, tile, *shape)
    return totals


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("how", "start"), [("sum", 0.0), ("max", -np.inf), ("min", np.inf)])
def test_every_instruction_set_gives_the_same_bits(how, start, dtype, tmp_path):
    source = tmp_path / "reducer.c"
    source.write_text(f"#define OG_LOOP reduce_rows\n{reducer(how, dtype).source}\n")
    libraries = []
    for index, flags in enumerate(BUILDS):
        Toolchain(flags).compile(source, tmp_path / f"{index}.so")
        libraries.append(ctypes.CDLL(tmp_path / f"{index}.so"))
    for width in WIDTHS:
        rows = np.random.default_rng(width).standard_normal((43, width)).astype(dtype)
        rows[3, 1], rows[5, -1], rows[9, 2], rows[10, 3] = np.nan, -np.nan, np.inf, -np.inf
        plain, *wider = (reduced(library, rows, start) for library in libraries)
        expected = getattr(np, how)(rows.astype(np.float64), axis=1)
        np.testing.assert_allclose(plain, expected, rtol=0, atol=width * np.finfo(dtype).eps)
        for totals in wider:
            np.testing.assert_array_equal(totals, plain)
