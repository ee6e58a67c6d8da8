"""Picks a kernel's template arguments for a pass.

Unless a pass `is_fixed`, shapes and strides stay run-time values, so instances are few. One knows
whether the entries that a thread takes of each array are neighbours, the same, or lie apart.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.cuda import tiling
from opgen.runtime.cuda.headers import check_complex
from opgen.runtime.cuda.loops import Access, Pass
from opgen.runtime.cuda.source import source_of
from opgen.runtime.record import RawKernel, Stage, TimeLoop

_C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "float16": "og_float16",
    "bfloat16": "og_bfloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "complex<float>",
    "complex128": "complex<double>",
}


class Instance(NamedTuple):
    code: str
    """The module's text, untouched."""
    needs: frozenset[str]
    """What `headers_for` takes."""
    expression: str
    """The kernel's name, with its template arguments."""


def instance_of(loop: Pass) -> Instance:
    compute, *types = loop.types
    calls = {call for s in loop.kernel.stages if isinstance(s, Stage) for call in s.calls}
    operands = [f"og_operand<{position}, {c_type(dtype)}>" for position, dtype in enumerate(types)]
    for place, access in enumerate(loop.accesses):
        if access.role != "index":
            operands[access.position] = _operand(loop, place)
    shape = [*tiling.ranks(loop), loop.width, _flag(loop.flat), tiling.rows_at_once(loop)]
    shape += [
        _flag(loop.sideways),
        loop.turns,
        loop.lanes if loop.turns or loop.is_window or loop.lanes > tiling.MAX_BLOCK else 0,
        _flag(tiling.is_exact(loop)),
        "int" if tiling.fits_32_bits(loop) else "og_int",
        _template("og_window", loop.reduced if loop.is_window else ()),
        _template("og_fixed", map(_signed, tiling.grid(loop).plan if loop.is_fixed else ())),
    ]
    described = [*shape, len(loop.accesses), *operands]
    needs = ["draws"] * any(access.role == "drawn" for access in loop.accesses)
    needs += ["complex"] * any(access.dtype.kind == "c" for access in loop.accesses)
    needs += ["lookups"] * any(access.lookup for access in loop.accesses)
    results = (each for each in loop.accesses if each.role not in ("read", "drawn", "index"))
    is_rough = all(each.role == "written" and each.dtype.itemsize == 2 for each in results)
    needs += ["halves"] * (is_rough and "erfc" in calls)
    return _instance(source_of(loop.kernel), compute, "og_pass", described, calls, needs)


def _operand(loop: Pass, place: int) -> str:
    access = loop.accesses[place]
    stored = real_type(access.dtype) if access.role == "drawn" else access.dtype
    flags = {"og_per_row": access.per_row, "og_held": loop.is_held(access)}
    flags["og_watched"] = place in loop.watched
    words = [access.position, c_type(loop.types[1 + access.position]), c_type(stored)]
    words += [f"og_{_mode(loop, access)}", " | ".join(filter(flags.get, flags)) or 0, place]
    if access.lookup:
        indices = loop.accesses[place + 1 :][: len(access.lookup.indices)]
        kinds = [_reach(loop, access)]
        for index, *axis in zip(indices, access.lookup.lengths, access.lookup.strides, strict=True):
            own = [c_type(index.dtype), _flag(index.dtype.kind in "biu"), _reach(loop, index)]
            kinds.append(_template("og_index", [*own, *(axis if loop.is_fixed else ())]))
        words.append(_template("og_lookup", kinds))
    return _template("og_operand", words)


def _template(name: str, arguments: Iterable[Any]) -> str:
    return f"{name}<{', '.join(map(str, arguments))}>"


def _signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word


def _reach(loop: Pass, access: Access) -> str:
    along = {1 << d % 32 for d, stride in enumerate(access.strides[len(loop.kept) :]) if stride}
    return f"og_reach<{sum(along)}u, {_flag(loop.step(access) != 0)}>"


class ScanOperand(NamedTuple):
    value: Any
    stored: Any
    """None if it is not used."""
    is_summed_over_time: bool = False
    summed_lanes: int = 0


def scan_instance(
    loop: TimeLoop,
    compute: Any,
    sizes: Sequence[int],
    rows: Collection[int],
    operands: Sequence[ScanOperand],
    reach: int,
) -> Instance:
    """`rows` are the lanes of its reductions, and `reach` its largest count or offset."""
    described: list[Any] = [*sizes, "int" if reach < tiling.MOST_IN_32_BITS else "og_int"]
    described.append(_template("og_any_of", sorted(set(rows))))
    for position, (value, stored, is_over_time, lanes) in enumerate(operands):
        flags = "og_per_row" if is_over_time else 0
        used = "" if stored is None else f", {c_type(stored)}, og_single, {flags}, {lanes}"
        described.append(f"og_operand<{position}, {c_type(value)}{used}>")
    return _instance(loop.cuda, compute, "og_scan", described, loop.calls, ["scans"])


def _instance(
    kernel: RawKernel, compute: Any, kind: str, words: Any, calls: Collection[str], needs: list[str]
) -> Instance:
    if compute.kind == "c":
        check_complex(calls)
        needs.append("complex")
    expression = _template(kernel.name, [c_type(compute), _template(kind, words)])
    return Instance(kernel.code, frozenset([*calls, *needs, "loops"]), expression)


def real_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _mode(loop: Pass, access: Access) -> str:
    if access.lookup:
        return "looked_up"
    if access.role == "drawn":
        is_in_order = loop.flat and loop.step(access) == 1 and loop.width % 4 == 0
        return "drawn_in_order" if is_in_order and access.dtype.itemsize < 8 else "drawn"
    if access.role not in ("read", "written"):
        return access.role
    is_fixed = access.role == "read" and not loop.step(access)
    if access.per_row or is_fixed or (loop.width == 1 and not loop.turns):
        return "single"
    return "packed" if loop.is_aligned and loop.is_packed(access) else "strided"


def _flag(value: bool) -> str:
    return "true" if value else "false"


@functools.cache
def c_type(dtype: np.dtype[Any]) -> str:
    if dtype.name not in _C_TYPES or not dtype.isnative:
        raise TypeError(f"the cupy back end has no dtype {dtype}")
    return _C_TYPES[dtype.name]
