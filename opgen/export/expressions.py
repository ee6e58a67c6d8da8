"""Prints terms as plain C over `<math.h>`, which is also CUDA, and finds the helpers it calls."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opgen.backends.statements import ATOM, UNARY, Printer, Text, formatted, operand_kind
from opgen.c_names import identifier
from opgen.graph.exact import constant_value
from opgen.graph.node import Kind, Node, Varies
from opgen.graph.primitives import PRIMITIVES
from opgen.names import Namer
from opgen.project import ProjectError
from opgen.runtime.cuda import instances
from opgen.runtime.folders import template

_SAME_NAME = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 floor
    fma fmod hypot lgamma log log10 log1p log2 pow sin sinh sqrt tan tanh trunc
"""
_LIBM = {"abs": "fabs", "gamma": "tgamma", "round": "rint"} | {f: f for f in _SAME_NAME.split()}
_MACROS = ("gate", "maximum", "minimum", "sign")
_CASTS = ("to_float", "to_int", "widen", "narrow")
_CONDITIONAL = 0
RESERVED = frozenset(
    [*_LIBM.values(), *(f"{name}f" for name in _LIBM.values())]
    + ["dim3", "free", "item", "malloc", "size_t", "status", "stream", "threads"]
)
# In the order in which their definitions need each other.
_HEADERS = (
    "export/helpers.h",
    "native/math/polygamma.h",
    "native/math/special.h",
    "cuda/special.cuh",
)
_DEFINED = re.compile(r"^(?:#define |[^\s#/][^(\n]*?)\b((?:og|OG)_\w+)", re.M)
_USED = re.compile(r"\b(?:og|OG)_\w+")
_HALVES = {"float16": "__half", "bfloat16": "__nv_bfloat16"}


def c_name(name: str) -> str:
    return identifier(name) + "_" * (name in RESERVED)


class Dialect(NamedTuple):
    is_cuda: bool
    bits: int
    """The width of the compute type."""

    @property
    def types(self) -> dict[Kind, str]:
        real = "float" if self.bits == 32 else "double"
        return {"float": real, "wide": "double", "int": "long long", "bool": "bool"}

    def stored(self, dtype: np.dtype[Any]) -> str:
        if dtype.kind in "iu":
            return instances.c_type(np.dtype(dtype.name))
        types = {"bool": "bool", "float32": "float", "float64": "double"}
        if dtype.name not in (types := types | _HALVES if self.is_cuda else types):
            raise ProjectError(f"The file can take ints, {', '.join(types)}, but not {dtype}.")
        return types[dtype.name]


class CPrinter(Printer):
    def __init__(self, dialect: Dialect, namer: Namer, lets: Mapping[Node, str]) -> None:
        super().__init__(namer, lets)
        self._types = dialect.types

    def local_name(self, name: str) -> str:
        return self.namer.fresh(c_name(name))

    def literal(self, value: float | bool, kind: Kind) -> Text:
        if kind == "bool":
            return Text(str(value).lower())
        is_single = self._types[kind] == "float"
        if is_single:
            with np.errstate(over="ignore"):
                value = float(str(np.float32(value)))
        if not math.isfinite(value):
            code = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
            return Text(code if is_single else f"(double){code}", UNARY)
        code = repr(value).removesuffix(".0") if kind == "int" else repr(value) + "f" * is_single
        return Text(code, UNARY if code.startswith("-") else ATOM)

    def operation(self, node: Node, operands: list[Text]) -> Text:
        c_type, codes = self._types[node.kind], [operand.code for operand in operands]
        if node.op in ("entry", "guarded"):
            read = Text(f"{node.attr.name}[{codes[node.op == 'guarded']}]")
            if node.attr.c_type != c_type:
                read = Text(f"({c_type}){read.code}", UNARY)
            return read if node.op == "entry" else _chosen(operands[0], read, operands[2])
        if node.op == "where":
            return _chosen(*operands)
        if node.op == "rarely":
            return operands[0]
        if node.op in _CASTS:
            if self._types[node.args[0].kind] == c_type:
                return operands[0]
            return Text(f"({c_type}){operands[0].bound(UNARY)}", UNARY)
        if node.op in ("and", "or"):
            # A chain of one operator needs no parentheses, nor does a comparison.
            parts = (
                text.code if arg.op == node.op else text.bound(_CONDITIONAL + 2)
                for arg, text in zip(node.args, operands, strict=True)
            )
            return Text((" && " if node.op == "and" else " || ").join(parts), _CONDITIONAL + 1)
        if node.op == "remainder":
            return formatted("div", "{0} % {1}", operands)
        if node.op in _LIBM:
            return Text(f"{_LIBM[node.op]}{'f' * (c_type == 'float')}({', '.join(codes)})")
        pattern = PRIMITIVES[node.op].c
        assert pattern is not None, f"{node.op} should have been expanded"
        if node.op in _MACROS or not pattern.lower().startswith("og_"):
            return formatted(node.op, pattern, operands)
        name = node.op if node.op in ("mod", "erfcx") else f"special_{node.op}"
        call = f"og_{name}({', '.join(codes)})"
        return Text(call) if c_type == "double" else Text(f"({c_type}){call}", UNARY)

    def expression(self, node: Node, kind: Kind = "int") -> Text:
        """In one piece, however long."""
        if node.op == "variable":
            return Text(node.attr.code)
        if node.varies == Varies.NEVER:
            return self.literal(float(constant_value(node)), kind)
        return self.operation(node, [self.expression(a, operand_kind(node)) for a in node.args])


def _chosen(condition: Text, taken: Text, otherwise: Text) -> Text:
    parts = (text.bound(_CONDITIONAL + 1) for text in (condition, taken, otherwise))
    return Text("{} ? {} : {}".format(*parts), _CONDITIONAL)


def helpers_for(code: str) -> list[str]:
    """The paragraphs of the headers that define what `code` uses, and what those use."""
    paragraphs = [p for path in _HEADERS for p in re.split(r"\n\n(?=\S)", template(path).strip())]
    wanted, found = set(_USED.findall(code)), []
    for paragraph in reversed(paragraphs):
        if wanted.intersection(_DEFINED.findall(paragraph)):
            found.append(paragraph)
            wanted.update(_USED.findall(paragraph))
    return found[::-1]
