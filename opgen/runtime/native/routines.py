"""The C that the launcher calls between loops. Each routine is compiled when first needed.

Their signatures are in `tile.h`.
"""

from __future__ import annotations

from opgen.runtime.native.loops import Loop, storage
from opgen.runtime.native.pieces import Piece

REDUCTIONS = ("sum", "max", "min", "prod")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_SUFFIXES = {"float32": "f32", "float64": "f64"}
_RUNNING = ("SUMS", "WEIGHED_SUMS", "MAXIMA")
NEST = Piece('#include "routines/nest.h"\nOG_NEST_DRIVER')


def c_type(dtype: str) -> str:
    return "float" if dtype == "float32" else "double"


def _routine(header: str, macro: str, *arguments: str) -> Loop:
    listed = ", ".join(map(storage, arguments))
    return Loop(f'#include "routines/{header}.h"\n{macro}({listed})', ())


def mover(source: str, target: str) -> Loop:
    return _routine("move", "OG_MOVER", source, target)


def reducer(how: str, tile: str) -> Loop:
    return _routine("reduce", "OG_REDUCER", f"OG_{how.upper()}", _SUFFIXES[tile])


def drawer(stored: str, tile: str) -> Loop:
    return _routine("draw", "OG_DRAWER", stored, tile, _SUFFIXES[tile])


def fetcher(table: str, result: str) -> Loop:
    return _routine("lookup", "OG_FETCHER", table, result)


def adder(terms: str, table: str) -> Loop:
    return _routine("lookup", "OG_ADDER", terms, table)


def lowerer(dtype: str) -> Piece:
    return Piece(_routine("lookup", "OG_LOWERER", c_type(dtype)).source)


def raiser(dtype: str) -> Piece:
    return Piece(_routine("lookup", "OG_RAISER", c_type(dtype)).source)


def multiplier(dtype: str, width: int = 0) -> Piece:
    """Like BLAS, and unlike a kernel, it may fuse its multiplications and additions.

    With a `width`, it is made for results of so many columns."""
    source = f"#define WIDTH {width}\n" * bool(width)
    source += f'#define T {c_type(dtype)}\n#include "routines/product.h"'
    return Piece(source, "routine", ("-ffp-contract=fast", "-O2"))


def runner_along(kind: str, dtype: str) -> Piece:
    source = f'#define T {c_type(dtype)}\n#define KIND {kind}\n#include "routines/running.h"'
    return Piece(source, "routine")


def every_routine() -> list[Loop]:
    """All that a schedule can ask for."""
    routines = [mover(stored, "float64") for stored in _INTEGERS]
    for tile in _SUFFIXES:
        routines += [mover("bool", tile), *(reducer(how, tile) for how in REDUCTIONS)]
        for stored in _FLOATS:
            routines += [mover(stored, tile), mover(tile, stored), drawer(stored, tile)]
    return list(dict.fromkeys(routines))


def every_block_routine() -> list[Piece]:
    """All that blocks can ask for beside their kernels."""
    loops = [fetcher(stored, "float64") for stored in _INTEGERS]
    loops += [fetcher(table, result) for table in _FLOATS for result in _FLOATS]
    loops += [adder(terms, table) for terms in _FLOATS for table in _SUFFIXES]
    running = [runner_along(kind, dtype) for kind in _RUNNING for dtype in _SUFFIXES]
    typed = [routine(dtype) for routine in (multiplier, lowerer, raiser) for dtype in _SUFFIXES]
    return [*(Piece(loop.source) for loop in loops), *typed, *running]
