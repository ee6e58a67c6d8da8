"""Assignments to parts of traced arrays. Each gives a new value for the whole array."""

from __future__ import annotations

from typing import Any

from opgen.python import moves
from opgen.python.formulas import apply, condition, length_of, reduce, unjoined, where
from opgen.python.trace import Cell, Value, active


def placed(whole: Value, part: Value, starts: dict[int, Value], how: str, step: int = 1) -> Value:
    """`part` has the rank of `whole`. `how` gives an entry from the old one and the part's."""
    every, indices, inside = range(whole.ndim), {}, Value("(0 == 0)", is_condition=True)
    for number, (place, start) in enumerate(starts.items()):
        whole, part = unjoined(whole, place), unjoined(part, place)
        along = moves.along_only(whole, place)
        index = apply("{0} - {1}" if step == 1 else f"({{0}} - {{1}}) / ({step})", along, start)
        test = f"0 <= {{0}} < {length_of(part.dims[place])}" + " and {0} % 1 == 0" * (step != 1)
        inside = condition(test + " and {1}" * bool(number), index, inside)
        indices[place] = (index if step == 1 else apply("floor({0})", index)), every
    moved = moves.gather((part, [None if p in starts else p for p in every]), indices, every)
    return where(inside, apply(how, whole, moved), whole) if starts else apply(how, whole, moved)


def scattered(whole: Value, place: int, index: Value, part: Value, *, adds: bool) -> Value:
    """PyTorch's `scatter`. Unless it `adds`, what is written to one entry must be all the same."""
    whole = unjoined(whole, place := place % whole.ndim)

    def listed(value: Value) -> Value:
        """With the dim that is scattered moved to the front."""
        dims = list(value.dims)
        first, dims[place] = dims[place], ()
        return value.with_dims([first, *dims])

    hits = condition("{0} == {1}", listed(index), moves.along_only(whole, place))
    if adds:
        terms = where(hits, listed(part) if part.ndim else part, 0)
        return apply("{0} + {1}", whole, reduce("sum", terms, 0))
    return where(reduce("any", hits, 0), part, whole)


class Window(Cell):
    """A view of a slice of another cell's value, or of one index. It follows writes both ways."""

    def __init__(self, parent: Cell, place: int, item: slice | int) -> None:
        self._parent, self._place, self._item, self.memory = parent, place, item, parent.memory
        self._source: Value | None = None

    def read(self) -> Value:
        if (whole := self._parent.read()) is not self._source:
            take: Any = moves.sliced if isinstance(self._item, slice) else moves.select
            self._source, self._value = whole, take(whole, self._place, self._item)
        return self._value

    def write(self, value: Value) -> None:
        whole, item = self._parent.read(), self._item
        place, part = self._place % whole.ndim, apply("{1}", self.read(), value)
        size, starts = whole.shape[place], {}
        if not isinstance(item, slice):
            part = part.with_dims((*part.dims[:place], (), *part.dims[place:]))
            item = slice(item, item + 1 or None)
        if (picked := range(size)[item]) != range(size):
            start = moves.start_of(picked, size, length_of(whole.dims[place]), part.dims[place])
            starts[place] = Value(active.get().let(start))
        new = placed(whole, part, starts, "{1}", picked.step) if picked else whole
        self._parent.write(Value(new.term, new.dims, whole.is_condition))
