"""Reshapes, slices, joins and gathers of traced values. Most become subscripts.

A length is written in terms of others where it can be, so that one spec serves many shapes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from opgen.python.formulas import (
    Labelled,
    apply,
    combined,
    constant,
    length_of,
    lined_up,
    new_dim,
    places_of,
    unjoined,
)
from opgen.python.trace import Axis, Dim, Value, active

PAD_MODES = {
    "edge": "minimum(maximum(AT, 0), {1} - 1)",
    "wrap": "AT % {1}",
    "reflect": "{1} - 1 - abs(AT % (2 * {1} - 2) - ({1} - 1))",
    "symmetric": "minimum(AT % (2 * {1}), 2 * {1} - 1 - AT % (2 * {1}))",
}


def filled(shape: Sequence[int], number: Any) -> Value:
    return constant(number).with_dims(map(new_dim, shape))


def positions(shape: Sequence[int], place: int) -> Value:
    dims = list(map(new_dim, shape))
    return Value(_position(dims[place]), dims)


def along_only(value: Value, place: int) -> Value:
    """The position along one of its dims, which has at most one axis."""
    dims = [dim if own == place else () for own, dim in enumerate(value.dims)]
    return Value(_position(value.dims[place]), dims)


def _position(dim: Dim) -> str:
    return str(dim[0]) if dim else "(0)"


def permute(value: Value, order: Sequence[int]) -> Value:
    if sorted(places := places_of(order, value.ndim)) != list(range(value.ndim)):
        raise ValueError(f"{order} is not an order of {value.ndim} axes")
    return value.with_dims(value.dims[place] for place in places)


def swap(value: Value, first: int, second: int) -> Value:
    a, b = places_of((first, second), value.ndim) or (0, 0)
    return permute(value, [{a: b, b: a}.get(place, place) for place in range(value.ndim)])


def broadcast(value: Value, shape: Sequence[int]) -> Value:
    dims = [()] * (len(shape) - value.ndim) + list(value.dims)
    return value.with_dims(dim or new_dim(size) for dim, size in zip(dims, shape, strict=True))


def reshape(value: Value, shape: Sequence[int]) -> Value:
    if 0 in shape:
        return filled(shape, 0)
    waiting, dims = list(value.axes), []
    for size in shape:
        dim: list[Axis] = []
        while (missing := size // math.prod(axis.size for axis in dim)) > 1:
            axis = waiting.pop(0)
            if missing % axis.size and axis.size % missing:
                return reshape(unjoined(value.with_dims([value.axes]), 0), shape)
            if missing % axis.size:
                value, (axis, inner) = _split(value, axis, missing)
                waiting.insert(0, inner)
            dim.append(axis)
        dims.append(tuple(dim))
    return value.with_dims(dims)


def _split(value: Value, axis: Axis, count: int) -> tuple[Value, Dim]:
    sizes = count, axis.size // count
    lengths = [str(min(sizes)), _share(f"len({axis})", min(sizes))]
    outer, inner = parts = tuple(
        map(Axis, sizes, lengths if count == min(sizes) else lengths[::-1])
    )
    dims = [parts if own is axis else (own,) for own in value.axes]
    return active.get().moved(value, {axis: f"{outer} * len({inner}) + {inner}"}, dims), parts


def _share(length: str, parts: int) -> str:
    """A call fails if it does not divide: the function was traced for a length that does."""
    return f"where({length} % {parts} == 0, {length} // {parts}, -1)"


def _along(value: Value, place: int, dim: Dim, index: Callable[[str, str], str]) -> Value:
    """`index` takes the position along `dim`, and the length of the axis that it replaces."""
    value = unjoined(value, place := place % value.ndim)
    indices = {axis: index(_position(dim), f"len({axis})") for axis in value.dims[place]}
    return active.get().moved(value, indices, (*value.dims[:place], dim, *value.dims[place + 1 :]))


def sliced(value: Value, place: int, item: slice) -> Value:
    size, whole = value.shape[place], length_of(value.dims[place])
    picked = range(size)[item]
    if picked == range(size):
        return value
    count, first = len(picked), picked.start
    length = f"{whole} - {size - count}" if size - count < count else str(count)
    if count and size % count == 0 and size // count <= count:
        length = _share(whole, size // count)
    dim = new_dim(count, length)
    start, step = (
        start_of(picked, size, whole, dim),
        "" if picked.step == 1 else f"{picked.step} * ",
    )
    return _along(value, place, dim, lambda at, _: f"{step}{at}" + f" + {start}" * bool(first))


def start_of(picked: range, size: int, whole: str, dim: Dim) -> str:
    """Where a slice starts: after some others like it, or from the end that is nearer."""
    count, first = len(picked), picked.start
    if len(dim) == 1 and first and count and first % count == 0 and "/" in dim[0].length:
        return f"{first // count} * len({dim[0]})".removeprefix("1 * ")
    return f"{whole} - {size - first}" if first > size - first else str(first)


def windows(value: Value, place: int, size: int, step: int = 1, gap: int = 1) -> Value:
    """A sliding window along a dim. Its own dim comes last, and its entries are `gap` apart."""
    value = unjoined(value, place := place % value.ndim)
    whole, span = length_of(value.dims[place]), gap * (size - 1) + 1
    count = (value.shape[place] - span) // step + 1
    length = f"{whole} - {span - 1}" if step == 1 else f"({whole} - {span}) // {step} + 1"
    outer, inner = new_dim(count, length), new_dim(size)
    index = f"{step} * {_position(outer)} + {gap} * {_position(inner)}"
    dims = (*value.dims[:place], outer, *value.dims[place + 1 :], inner)
    return active.get().moved(value, dict.fromkeys(value.dims[place], index), dims)


def diagonal(value: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    first, second = places_of((first, second), value.ndim)
    starts = {first: max(-offset, 0), second: max(offset, 0)}
    count = max(min(value.shape[place] - start for place, start in starts.items()), 0)
    for place, start in starts.items():
        value = sliced(value, place, slice(start, start + count))
    rest = [place for place in range(value.ndim) if place not in starts]
    labels = ["both" if place in starts else place for place in range(value.ndim)]
    return combined("{0}", [(value, labels)], [*rest, "both"])


def tiled(value: Value, counts: Sequence[int]) -> Value:
    rank = max(value.ndim, len(counts))
    dims, counts = (
        [()] * (rank - value.ndim) + [*value.dims],
        [1] * (rank - len(counts)) + [*counts],
    )
    return value.with_dims(new_dim(int(n)) + dim for n, dim in zip(counts, dims, strict=True))


def extended(value: Value, widths: Sequence[Sequence[int]], mode: str) -> Value:
    """Padded with its own entries, in one of NumPy's modes."""
    for place, (before, after) in enumerate(widths):
        if before or after:
            length = f"{length_of(value.dims[place])} + {before + after}"
            dim = new_dim(value.shape[place] + before + after, length)
            index = PAD_MODES[mode].replace("AT", f"({{0}} - {before})")
            value = _along(value, place, dim, index.format)
    return value


def select(value: Value, place: int, index: int) -> Value:
    if not -value.shape[place] <= index < value.shape[place]:
        raise IndexError(f"the index {index} is out of range for a length of {value.shape[place]}")
    result = _along(value, place, (), lambda *_: str(index))
    return result.with_dims(d for p, d in enumerate(result.dims) if p != place % value.ndim)


def pieces(value: Value, place: int, sizes: Sequence[int]) -> list[Value]:
    ends = [sum(sizes[:count]) for count in range(len(sizes) + 1)]
    return [sliced(value, place, slice(*ends[n : n + 2])) for n in range(len(sizes))]


def flip(value: Value, axis: Any) -> Value:
    for place in places_of(axis, value.ndim):
        value = unjoined(value, place)
        value = _along(value, place, value.dims[place], lambda at, n: f"{n} - 1 - {at}")
    return value


def roll(value: Value, shifts: Any, axis: Any) -> Value:
    if axis is None:
        return reshape(roll(value.with_dims([value.axes]), shifts, 0), value.shape)
    places = places_of(axis, value.ndim)
    shifts = shifts if isinstance(shifts, Sequence) else [shifts] * len(places)
    for place, shift in zip(places, shifts, strict=True):
        value = unjoined(value, place)
        value = _along(value, place, value.dims[place], f"({{}} - {int(shift)}) % {{}}".format)
    return value


def concat(parts: Sequence[Value], place: int) -> Value:
    parts = [part for part in parts if part.shape != (0,) and part.shape[place]] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if len({part.shape[:place] + part.shape[place:][1:] for part in parts}) > 1:
        raise ValueError(f"the shapes {[part.shape for part in parts]} cannot be joined")
    lengths = [length_of(part.dims[place]) for part in parts]
    dim = new_dim(sum(part.shape[place] for part in parts), " + ".join(lengths))
    at = Value(str(dim[0]), [dim, *[()] * (parts[0].ndim - 1 - place % parts[0].ndim)])
    result = None
    for count, part in reversed(list(enumerate(parts))):
        piece = _along(part, place, dim, " - ".join(["{0}", *lengths[:count]]).format)
        formula = f"where({{0}} < {' + '.join(lengths[: count + 1])}, {{1}}, {{2}})"
        result = piece if result is None else apply(formula, at, piece, result)
    assert result is not None
    return result


def pad(value: Value, widths: Sequence[Sequence[int]], fill: Value) -> Value:
    """A pair of widths for each dim. A negative one cuts."""
    for place, (before, after) in enumerate(widths):
        value = sliced(value, place, slice(max(-before, 0), min(after, 0) or None))
        edges = [
            fill.with_dims((*value.dims[:place], new_dim(max(n, 0)), *value.dims[place + 1 :]))
            for n in (before, after)
        ]
        value = concat([edges[0], value, edges[1]], place) if max(before, after) > 0 else value
    return value


def triangle(value: Value, sign: str, diagonal: int) -> Value:
    value = unjoined(unjoined(value, value.ndim - 1), value.ndim - 2)
    row, column = map(_position, value.dims[-2:])
    formula = f"where({column} {sign} {row} + {int(diagonal)}, {value.term}, 0)"
    return Value(active.get().let(formula), value.dims)


def gather(table: Labelled, indices: Mapping[int, Labelled], result: Sequence[Hashable]) -> Value:
    """The table's dims in `indices` have no labels."""
    trace, (value, labels) = active.get(), table
    for place in indices:
        value = unjoined(value, place)
    ((value, at), *others), dims = lined_up([(value, labels), *indices.values()])
    for place, (index, renamed) in zip(indices, others, strict=True):
        at |= dict.fromkeys(value.dims[place], trace.moved(index, renamed, ()).term)
    return trace.moved(value, at, [dims[label] for label in result])


def from_the_end(index: Value, table: Value, place: int) -> Value:
    """Negative indices count from there, as in NumPy."""
    formula = f"where({{0}} < 0, {{0}} + {length_of(table.dims[place])}, {{0}})"
    return apply(formula, index)


def take_along(table: Value, index: Value, place: int) -> Value:
    every = range(table.ndim)
    labels = [None if p == place % table.ndim else p for p in every]
    return gather((table, labels), {place % table.ndim: (index, every)}, every)


def take(table: Value, indices: Mapping[int, Value], together: bool = True) -> Value:
    """NumPy's indexing by arrays. Their dims come first unless they stand `together`."""
    rank, first = max(index.ndim for index in indices.values()), min(indices)
    labels = [None if place in indices else place for place in range(table.ndim)]
    kept = [label for label in labels if label is not None]
    at = first if together and max(indices) - first < len(indices) else 0
    labelled = {place: (index, range(-index.ndim, 0)) for place, index in indices.items()}
    return gather((table, labels), labelled, [*kept[:at], *range(-rank, 0), *kept[at:]])
