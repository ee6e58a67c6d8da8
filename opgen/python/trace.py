"""What one run of a function has computed: `let`s over axes that are found to be the same."""

from __future__ import annotations

import inspect
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from opgen.errors import SpecError
from opgen.runtime.config import current

LIBRARIES = frozenset(["math", "numpy", "scipy", "torch", "jax", "jaxlib", "einops", "opgen"])
_TERM = re.compile(r"\b_[tx]\d+")
_MOST_LETS = 20_000
_SHORT = 8
"""A number up to this is seldom meant as the length that it happens to equal."""

active: ContextVar[Trace] = ContextVar("trace")


class Refused(Exception):
    """The function does what no spec can say. `where` is set if the traceback does not tell."""

    where: tuple[str, int] | None = None

    def __init__(self, message: str) -> None:
        super().__init__(message)
        if trace := active.get(None):
            trace.refusals.append(self)


class Axis:
    """Axes that meet become one, unless some value has both."""

    def __init__(self, size: int, length: str = "", name: str = "") -> None:
        """`length` is a formula. An input's axis needs none."""
        axes = active.get().axes
        self.size, self.length, self.name, self.number = size, length, name, len(axes)
        self.apart: set[Axis] = set()
        self._same = self
        axes.append(self)

    def __str__(self) -> str:
        return f"_a{self.number}"

    @property
    def root(self) -> Axis:
        """The earliest of those that it has met, so no length is defined by a later one."""
        return self if self._same is self else self._same.root

    def join(self, other: Axis) -> bool:
        first, second = sorted((self.root, other.root), key=lambda axis: axis.number)
        if first is not second:
            if any(axis.root is first for axis in second.apart):
                return False
            second._same = first
            first.apart |= second.apart
        return True


def keep_apart(axes: Iterable[Axis]) -> None:
    for first, second in itertools.permutations([axis.root for axis in axes], 2):
        first.apart.add(second)


Dim = tuple[Axis, ...]
"""One axis of an array: none for length 1, and several after a reshape has joined them."""


class Value:
    """An array. Its term need not vary along all of its axes."""

    def __init__(self, term: str, dims: Iterable[Dim] = (), is_condition: bool = False) -> None:
        self.term, self.dims, self.is_condition = term, tuple(dims), is_condition
        self.axes = tuple(axis for dim in self.dims for axis in dim)
        self.shape = tuple(math.prod(axis.size for axis in dim) for dim in self.dims)
        self.ndim = len(self.dims)
        keep_apart(self.axes)

    def with_dims(self, dims: Iterable[Dim]) -> Value:
        return Value(self.term, dims, self.is_condition)


class Abstract(NamedTuple):
    """All that a trace knows of an array that goes in or comes out."""

    shape: tuple[int, ...]
    dtype: str
    axes: tuple[str, ...] = ()
    """As in an annotation, with one `...` for each axis that it stands for."""
    device: Any = "cpu"

    @classmethod
    def of(cls, array: Any) -> Abstract:
        dtype = str(getattr(array.dtype, "name", array.dtype))
        device = array.device if dtype.startswith("torch.") else "cpu"
        return cls(tuple(array.shape), dtype.removeprefix("torch."), (), device)

    @property
    def kind(self) -> str:
        return kind_of(self.dtype)


def kind_of(dtype: Any) -> str:
    found = re.fullmatch(r"(?:torch\.)?(?:b?(float)(?:16|32|64)|u?(int)\d+|(bool))", str(dtype))
    if not found:
        raise Refused(f"arrays of {dtype} cannot be traced")
    return next(filter(None, found.groups()))


class Let(NamedTuple):
    formula: str
    declared: tuple[Axis, ...] | None
    where: tuple[str, int]


class Trace:
    def __init__(self, name: str) -> None:
        self.name, self.settings = name, current.get()
        self.callees: dict[str, tuple[str, str]] = {}
        """By the spec of a called op: its name in the function's spec, and its text there."""
        self.axes: list[Axis] = []
        self.inputs: dict[str, tuple[str, Abstract, tuple[Axis, ...]]] = {}
        """By term: its name, its type and its axes."""
        self.captured: list[Any] = []
        """Arrays that are no arguments. They are the last inputs."""
        self.lets: dict[str, Let] = {}
        self.known: dict[float, str] = {}
        """Formulas for the numbers that are lengths, or were worked out from params."""
        self.decided: set[str] = set()
        """The params whose values Python itself has looked at."""
        self.counted: dict[str, Value] = {}
        """The ints that arithmetic takes or gives, by term."""
        self.refusals: list[Refused] = []
        """A function that catches one would go on as it does not untraced."""
        self.is_repeatable = True
        self.where: tuple[str, int] | None = None
        self._present: dict[str, frozenset[Axis]] = {}
        self._kinds: dict[str, set[str]] = {}
        """Of the inputs that each term comes from."""
        self._orders: dict[str, tuple[Axis, ...]] = {}
        self._terms: dict[tuple[str, Any], str] = {}
        self._named: dict[tuple[str, int], Axis] = {}

    def input(self, name: str, given: Abstract) -> Value:
        labels = given.axes or ("",) * len(given.shape)
        axes = tuple(
            self._input_axis(label, labels[:place].count(label), size)
            for place, (label, size) in enumerate(zip(labels, given.shape, strict=True))
        )
        term = f"_x{len(self.inputs)}"
        self.inputs[term] = name, given, axes
        self._present[term], self._orders[term] = frozenset(axes), axes
        self._kinds[term] = {given.kind}
        whole = Value(term, [(axis,) for axis in axes], given.kind == "bool")
        dims = [() if axis.size == 1 else (axis,) for axis in axes]
        return self.moved(whole, {axis: "0" for axis in axes if axis.size == 1}, dims)

    def _input_axis(self, label: str, repeat: int, size: int) -> Axis:
        if label.isdigit():
            return Axis(size, label)
        if not label or (label, repeat) not in self._named:
            axis = self._named[label, repeat] = Axis(size, name=label)
            if size > _SHORT and label != "...":
                self.known.setdefault(size, f"len({axis})")
        return self._named[label, repeat]

    def capture(self, array: Any) -> Value:
        self.captured.append(array)
        self.is_repeatable = False
        return self.input("captured", Abstract.of(array))

    def number(self, value: Any) -> str:
        if not isinstance(value, int | float):
            raise Refused(f"a {type(value).__name__} cannot be part of a formula")
        value = float(value) if isinstance(value, float) else int(value)
        if value in self.known and (isinstance(value, float) or "_p" not in self.known[value]):
            return self.known[value]
        return f"({value!r})"

    def present(self, text: str) -> frozenset[Axis]:
        """The axes along which a formula varies, if it has no reduction and no subscript."""
        found = {axis.root for term in _TERM.findall(text) for axis in self._present[term]}
        return frozenset(found | self.named_in(text))

    def named_in(self, text: str) -> set[Axis]:
        return {self.axes[int(n)].root for n in re.findall(r"(?<!len\()\b_a(\d+)", text)}

    def let(
        self,
        formula: str,
        present: Iterable[Axis] | None = None,
        declared: tuple[Axis, ...] | None = None,
    ) -> str:
        if (formula, declared) not in self._terms:
            if len(self.lets) > _MOST_LETS:
                raise Refused("the formula is too long: work on whole arrays, not in a loop")
            term = self._terms[formula, declared] = f"_t{len(self.lets)}"
            self.lets[term] = Let(formula, declared, self.where or users_line())
            self._present[term] = self.present(formula) if present is None else frozenset(present)
            self._kinds[term] = {k for t in _TERM.findall(formula) for k in self._kinds[t]}
            if declared is not None:
                self._orders[term] = declared
        return self._terms[formula, declared]

    def call(self, formula: str) -> str:
        """A let that is never shared, as the callee may draw."""
        self.let(formula, ())
        return self._terms.pop((formula, None))

    def in_order(self, value: Value) -> str:
        """A name for a value that has its axes in its own order."""
        own = [axis.root for axis in self._orders.get(value.term, ())]
        is_ready = own == [axis.root for axis in value.axes]
        return value.term if is_ready else self.let(value.term, value.axes, value.axes)

    def is_from_ints(self, value: Value) -> bool:
        return not value.is_condition and self._kinds.get(value.term, set()) - {"bool"} == {"int"}

    def declared(self, term: str, axes: Sequence[Axis]) -> tuple[str, list[Axis]]:
        """A name for `term` that has exactly these axes, and their order in it."""
        if {a.root for a in self._orders.get(term, ())} != {a.root for a in axes}:
            term = self.let(term, axes, tuple(axes))
        return term, [axis.root for axis in self._orders.get(term, ())]

    def moved(self, value: Value, indices: Mapping[Axis, str], dims: Iterable[Dim]) -> Value:
        """`value` at these indices, as an array with `dims`."""
        present = self.present(value.term)
        at = {axis.root: index for axis, index in indices.items() if axis.root in present}
        if not at:
            return value.with_dims(dims)
        name, order = self.declared(value.term, [a for a in value.axes if a.root in present])
        subscript = ", ".join(at.get(axis, str(axis)) for axis in order)
        term = self.let(f"{name}[{subscript}]", self.present(subscript))
        return Value(term, dims, value.is_condition)


def is_library(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in LIBRARIES


def users_line() -> tuple[str, int]:
    frame = inspect.currentframe()
    while frame and frame.f_back and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("<unknown>", 1)


class Memory:
    """What an array shares with its views. A write to one of them puts the others out of date."""

    def __init__(self, is_argument: bool = False) -> None:
        self.is_argument, self.trace = is_argument, active.get()
        self.writes: list[tuple[str, int]] = []


class Cell:
    """The value that a library's stand-in for an array holds now."""

    def __init__(self, value: Value, memory: Memory | None = None) -> None:
        self._value, self.memory = value, memory or Memory()
        self._seen = len(self.memory.writes)

    def read(self) -> Value:
        if self.memory.trace is not active.get(None):
            raise SpecError("an array was kept from an earlier trace: pass it in, or return it")
        if self._seen < len(self.memory.writes):
            error = Refused(f"this writes to memory that another array shares. {NO_WRITES}")
            error.where = self.memory.writes[self._seen]
            raise error
        return self._value

    def write(self, value: Value) -> None:
        if self.memory.is_argument:
            raise Refused(f"this would change the caller's array. {NO_WRITES}")
        self.memory.writes.append(users_line())
        self._value, self._seen = value, len(self.memory.writes)


NO_WRITES = "Make a new array instead, as in `x = x + y`, `where` or `concatenate`."
NO_VALUES = (
    "Python cannot see an array's values while the function is compiled. "
    "For `if x > 0`, write `where(x > 0, a, b)`, and for `x[mask]`, `where(mask, x, 0)`."
)


def unknown(name: str) -> Refused:
    return Refused(f"`{name}` cannot be compiled. Write its formula out, or call it outside.")
