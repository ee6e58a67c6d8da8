"""Float arguments, which stay params of the spec, so that a new value compiles nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from opgen.python.trace import active

_DECISIONS = "lt le gt ge eq ne bool int round floor ceil trunc floordiv rfloordiv"


def _arithmetic(name: str, formula: str) -> Callable[..., Any]:
    def method(self: Param, other: Any = 0) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        result = getattr(float, name)(self, *[other] * ("{1}" in formula))
        if type(result) is not float or (trace := active.get(None)) is None:
            return result
        operand = other.term if isinstance(other, Param) else trace.number(other)
        return Param(result, f"({formula.format(self.term, operand)})", self.name)

    return method


def _decision(name: str) -> Callable[..., Any]:
    def method(self: Param, *others: Any) -> Any:
        result = getattr(float, name)(self, *others)
        if result is not NotImplemented and (trace := active.get(None)):
            trace.decided.add(self.name)
        return result

    return method


class Param(float):
    """A real float, which any library takes. The trace knows it again by its value.

    If another number has that value too, it gets a formula that has its value as well. That is
    right, as the function is traced anew for other values.
    """

    term: str
    name: str

    def __new__(cls, value: float, term: str, name: str) -> Param:
        self = super().__new__(cls, value)
        self.term, self.name = term, name
        if value and math.isfinite(value):
            active.get().known.setdefault(float(value), term)
        return self

    def __hash__(self) -> int:
        return float.__hash__(self)


for _name, _sign in {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}.items():
    setattr(Param, f"__{_name}__", _arithmetic(f"__{_name}__", f"{{0}} {_sign} {{1}}"))
    setattr(Param, f"__r{_name}__", _arithmetic(f"__r{_name}__", f"{{1}} {_sign} {{0}}"))
Param.__neg__ = _arithmetic("__neg__", "-{0}")  # type: ignore[method-assign]
for _name in _DECISIONS.split():
    setattr(Param, f"__{_name}__", _decision(f"__{_name}__"))
