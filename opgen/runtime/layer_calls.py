"""Checks and takes apart the arguments of a scan in layers, and nests its results."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.runtime import hooks
from opgen.runtime.arguments import (
    FLOAT32,
    array_module,
    checked_params,
    is_device_array,
    kind_of,
    promoted,
    require_kind,
    to_array,
)
from opgen.runtime.core import Core, Values
from opgen.runtime.lists import entries, nested_like, outer_inputs, relabelled
from opgen.runtime.nests import mapped
from opgen.runtime.packing import Packer, runs_of
from opgen.runtime.record import Param
from opgen.runtime.seeds import checked_seed, require_fit, stored
from opgen.runtime.stack import Arrays, Part, Stack
from opgen.runtime.streams import seed_apart
from opgen.runtime.updates import ever_updated

_PARAMS = (
    Param("n_layers", "int", range="n_layers >= 1", in_range=lambda count, _: count >= 1),
    Param("dropout_ratio", range="0 <= dropout_ratio < 1", in_range=lambda _, p: 0 <= p < 1),
)
_shape_of, _dtype_of = operator.attrgetter("shape"), operator.attrgetter("dtype")


class Outline:
    """The op as its callers see it. The state `h` is `hx` and `hy`, and an input `w` is `ws`."""

    def __init__(self, core: Core, dropout: Core) -> None:
        record, signature = core.record, core.record.signature
        assert signature.scan is not None and record.layers is not None
        self.op, self.core, self.dropout = record.name, core, dropout
        self.states, (self.over, *self.masks) = list(signature.scan.carry), signature.scan.over
        self.directions = 1 + record.layers.bidirectional
        own = [item for item in outer_inputs(signature).items() if item[0] not in self.masks]
        self.weights = [(f"{name}s", *rest) for name, rest in own[len(self.states) : -1]]
        inputs = [
            given._replace(name=name + ("x" if name in self.states else "s"))
            for name, (given, _) in own
        ]
        updated = ever_updated(record)
        self.is_updated = [given.name in updated for given in signature.inputs]
        """For each of the core's inputs."""
        self.labels = functools.cache(self._labels_of)
        self.names = [given.name for given in inputs]
        self.outputs = [output.name for output in signature.outputs]
        self.record = record._replace(
            signature=signature._replace(inputs=tuple(inputs), params=_PARAMS)
        )

    def _labels_of(self, sweep: int) -> dict[str, str]:
        """For each of the core's inputs, in order."""
        found = {state: f"{state}x[{sweep}]" for state in self.states}
        for name, given, members in self.weights:
            found |= {member: f"{name}[{sweep}][{n}]" for n, member in enumerate(members)}
            found.setdefault(given.name, f"{name}[{sweep}]")
        layer = sweep // self.directions
        return found | {self.over: f"the input of layer {layer}" if layer else f"{self.over}s[0]"}


class LayeredCall:
    def __init__(
        self,
        outline: Outline,
        inputs: Values,
        params: Values,
        keepdims: bool = False,
        rng: Any = None,
        draws: Values = (),
        returned: Sequence[bool] = (),
    ) -> None:
        self._outline, self._op, self._inputs, self._params = outline, outline.op, inputs, params
        self._rng, self._draws, self._returned = rng, draws, returned
        is_number = isinstance(params[1], int | float | np.generic) or not hasattr(
            params[1], "shape"
        )
        is_number &= type(params[1]).__name__ != "SymFloat"
        own = checked_params(outline.record, (params[0], params[1] if is_number else 0))
        self._count = own["n_layers"] * outline.directions
        arrays, xs = self._taken_apart(inputs), inputs[-1]
        self._is_listed = not getattr(xs, "ndim", 0)
        steps = entries(self._op, outline.names[-1], xs, None) if self._is_listed else [xs]
        self._given = self._checked([*arrays, *steps], len(arrays))
        arrays, steps = self._given[: len(arrays)], self._given[len(arrays) :]
        self._batches = self._batches_of(steps)
        self._states = arrays[: len(outline.states)]
        self._check_states()
        rows = self._packer.joined(steps) if self._is_listed else self._rows_of(steps[0])
        self._rank = rows.ndim
        may_pad = bool(outline.masks) and all(x.ndim == rows.ndim + 1 for x in self._states)
        drops = not is_number or own["dropout_ratio"] > 0
        self.stack = Stack(self._packer, runs_of(self._batches, may_pad), outline.directions, drops)
        self.arrays = self._grouped(arrays, rows)
        given = zip(outline.record.signature.inputs, inputs, strict=True)
        self.differentiable = [
            i.name for i, x in given if x is not None and not i.const and "float" in i.forms
        ]
        self.widths = [0] * self._count
        self._seeds: dict[Part, Any] = {}
        self._drawn: dict[Part, Sequence[Any]] = {}
        for name, value in zip(outline.core.record.signature.draws, draws, strict=True):
            if value is not None and (
                not isinstance(value, list | tuple) or len(value) != self._count
            ):
                raise ValueError(f"{self._op}: {name.name} must be a list of {self._count} arrays")

    def _taken_apart(self, values: Sequence[Any], what: str = "") -> list[Any]:
        """The states, and then each sweep's weights."""
        op, count, states = self._op, self._count, len(self._outline.states)
        sweeps: list[list[Any]] = [[] for _ in range(count)]
        for (name, given, members), value in zip(
            self._outline.weights, values[states:], strict=False
        ):
            is_absent = value is None and (what or given.optional)
            listed = [None] * count if is_absent else entries(op, what + name, value, count)
            for number, (sweep, item) in enumerate(zip(sweeps, listed, strict=True)):
                if members and not (item is None and (what or is_absent)):
                    sweep += entries(op, f"{what}{name}[{number}]", item, len(members))
                else:
                    sweep += [item] * max(len(members), 1)
        return sum(sweeps, list(values[:states]))

    def _labels(self, count: int) -> list[str]:
        outline, states = self._outline, len(self._outline.states)
        weights = (list(outline.labels(n).values())[states:-1] for n in range(self._count))
        found, name = sum(weights, outline.names[:states]), outline.names[-1]
        steps = range(count - len(found))
        return found + [f"{name}[{time}]" if self._is_listed else name for time in steps]

    def _checked(self, arrays: list[Any], steps_start: int) -> list[Any]:
        """All floats have one dtype, and all arrays one device."""
        self._adapter: Any = None
        op, self.xp = self._op, np
        is_plain = set(map(type, arrays)) == {np.ndarray}
        if is_plain and len(dtypes := set(map(_dtype_of, arrays))) == 1:
            self._packer, self._dtype = Packer(op, arrays[0], None), dtypes.pop()
            if self._dtype.char in "fd" and self._dtype.isnative:
                return arrays
        labels, self._adapter = self._labels(len(arrays)), hooks.adapter_for(op, arrays)
        if self._adapter:
            weak, like = self._adapter.context(op, arrays)
            self._packer, self._dtype = Packer(op, like, self._adapter), weak
            kinds = ["float", "int", "bool"]
            return [
                x
                if x is None or type(x) is type(like)
                else self._adapter.array(op, label, x, kinds, weak, like)
                for label, x in zip(labels, arrays, strict=True)
            ]
        places = {
            label: f"CUDA device {x.device.id}" if is_device_array(x) else "the CPU"
            for label, x in zip(labels, arrays, strict=True)
            if is_device_array(x) or (isinstance(x, np.ndarray) and x.ndim)
        }
        if odd := _odd_one(places):
            raise TypeError(
                f"{op}: {odd[0]} is on {places[odd[0]]}, but {odd[1]} is on {places[odd[1]]}; "
                "move them to one device"
            )
        typed = {
            label: dtype.newbyteorder("=")
            for label, x in zip(labels, arrays, strict=True)
            if isinstance(dtype := getattr(x, "dtype", None), np.dtype)
            and kind_of(dtype) == "float"
        }
        if odd := _odd_one(typed):
            raise TypeError(
                f"{op}: {odd[0]} must be {typed[odd[1]]} like {odd[1]}, but is {typed[odd[0]]}"
            )
        self.xp, self._dtype = array_module(arrays, op), promoted(list(typed.values()))
        own = range(len(self._outline.states), steps_start)
        for index, (label, x) in enumerate(zip(labels, arrays, strict=True)):
            # The core knows what each weight may be.
            if not hasattr(type(x), "__opgen_op__") and (index not in own or label in typed):
                arrays[index] = to_array(x, self.xp, op, label, self._dtype)
                require_kind(arrays[index], ["float"], op, label)
        self._packer = Packer(op, arrays[0], None)
        return arrays

    def _batches_of(self, steps: Sequence[Any]) -> tuple[int, ...]:
        op, name, shapes = self._op, self._outline.names[-1], list(map(_shape_of, steps))
        before = tuple(shapes[0])
        if not self._is_listed:
            if not before[0]:
                raise ValueError(f"{op}: {name} is empty, but needs at least one time step")
            if len(before) < 3:
                raise ValueError(
                    f"{op}: {name} must be a list of (batch, inputs) or have the shape "
                    f"(time, batch, inputs), but has shape {before}"
                )
            return (before[1],) * int(before[0])
        if len(before) < 2:
            raise ValueError(
                f"{op}: {name}[0] must have shape (batch, inputs), but has shape {before}"
            )
        if shapes.count(before) == len(shapes):
            return (before[0],) * len(shapes)
        for time, shape in enumerate(map(tuple, shapes)):
            if shape[1:] != before[1:]:
                expected = (*(shape[:1] if len(shape) == len(before) else before[:1]), *before[1:])
                raise ValueError(
                    f"{op}: {name}[{time}] must have shape {expected}, but has shape {shape}"
                )
            if shape[0] > before[0]:
                raise ValueError(
                    f"{op}: the batch must never grow, but {name}[{time}] has shape {shape} "
                    f"after {name}[{time - 1}] of shape {before}; put the longest sequences first"
                )
            before = shape
        return tuple(int(shape[0]) for shape in shapes)

    def _check_states(self) -> None:
        count, batch = self._count, self._batches[0]
        for name, shape in zip(self._outline.names, map(_shape_of, self._states), strict=False):
            if len(shape) < 3 or shape[:2] != (count, batch):
                rest = ", ".join(map(str, shape[2:] or shape[-1:] or ["hidden"]))
                raise ValueError(
                    f"{self._op}: {name} must have shape ({count}, {batch}, {rest}), for "
                    f"n_layers={count // self._outline.directions} and a batch of {batch}, "
                    f"but has shape {tuple(shape)}"
                )

    def _rows_of(self, stacked: Any) -> Any:
        return stacked.reshape((sum(self._batches), *stacked.shape[2:]))

    def _grouped(self, arrays: list[Any], rows: Any) -> Arrays:
        """Half types are widened here, so that nothing is rounded between layers."""
        states = len(self._outline.states)
        size = (len(arrays) - states) // self._count
        if self._dtype.itemsize == 2:
            pairs = zip(arrays, self._updated_among(len(arrays)), strict=True)
            arrays = [x if is_updated else self._widened(x) for x, is_updated in pairs]
            rows = self._packer.cast(rows, FLOAT32)
        weights = [arrays[states + n * size : states + (n + 1) * size] for n in range(self._count)]
        return Arrays(arrays[:states], weights, rows)

    def _widened(self, array: Any) -> Any:
        is_float = hasattr(array, "dtype") and kind_of(self._packer.dtype(array)) == "float"
        return self._packer.cast(array, FLOAT32) if is_float else array

    def _updated_among(self, count: int) -> list[bool]:
        """For the first so many of the states, each sweep's weights and the steps."""
        flags, states = self._outline.is_updated, len(self._outline.states)
        weights = flags[states : -1 - len(self._outline.masks)] * self._count
        return (flags[:states] + weights + [False] * count)[:count]

    def spared(self, arrays: Sequence[Any], start: int = 0) -> list[Any]:
        """The core's inputs from `start` on, with a copy of each that it would update."""
        pairs = zip(arrays, self._outline.is_updated[start:], strict=False)
        return [x * 1 if is_updated and x is not None else x for x, is_updated in pairs]

    def masked(self, part: Part, arrays: Sequence[Any], mask: Any) -> Values:
        return (*arrays, mask) if part[1] and self._outline.masks else tuple(arrays)

    def unmasked(self, part: Part, gradients: Sequence[Any]) -> Sequence[Any]:
        return gradients[:-1] if part[1] and self._outline.masks else gradients

    def seed_of(self, part: Part) -> Any:
        """Each part draws apart from the others, and the same if it is run again."""
        if part not in self._seeds:
            number = part[0] + self._count * (0 if part[1] is None else 1 + part[1].start)
            is_own = self._adapter is None or isinstance(self._rng, int | np.integer)
            apart = seed_apart if is_own else self._adapter.seed_apart
            self._seeds[part] = apart(self._rng, number, self._op)
        return self._seeds[part]

    def run(
        self, method: str, part: Part, arrays: Sequence[Any], *rest: Any, **options: Any
    ) -> Any:
        """`rest` are the method's arguments after the inputs, but for the params."""
        (sweep, run), outline, packer = part, self._outline, self._packer
        core, params, mask, reverse = (
            outline.core,
            self._params[2:],
            None,
            bool(sweep % outline.directions),
        )
        if run is None:
            core, params = outline.dropout, self._params[1:2]
            options |= {"rng": self.seed_of(part), "draws": (None,)}
        else:
            mask = packer.flipped(packer.mask(run, self._rank), reverse) if outline.masks else None
        if run is not None and self._draws:
            draws = tuple(x and self._padded_draw(x[sweep], run, reverse) for x in self._draws)
            options |= {"rng": self.seed_of(part), "draws": draws}
            options |= {"returned": self._returned} if method in ("value", "vjp") else {}
        inputs = self.masked(part, arrays, mask)
        arguments = (params, *rest) if method in ("value", "vjp") else (*rest, params)
        try:
            return getattr(core, method)(inputs, *arguments, **options)
        except (TypeError, ValueError) as error:
            raise relabelled(error, outline.labels(sweep)) from None

    def _padded_draw(self, given: Any, run: Any, reverse: bool) -> Any:
        """It holds the rows of all steps, unless it has no row for each sequence."""
        given = given if hasattr(given, "shape") else np.asarray(given)
        if len(given) not in (sum(self._batches), len(self._batches)):
            raise ValueError(
                f"{self._op}: a draw must have {sum(self._batches)} rows, not {len(given)}"
            )
        has_rows = len(given) == sum(self._batches)
        return self._packer.flipped(
            self._packer.padded(given, run) if has_rows else given[run.steps], reverse
        )

    def outputs(self, part: Part, results: Any) -> Sequence[Any]:
        """Those of one part, less the draws that it returns."""
        (sweep, run), count = part, len(self._outline.outputs)
        if run is None:
            return [results]
        shape = results[count - 1].shape
        if len(shape) < 3 or shape[1] != run.batches[0]:
            raise ValueError(
                f"{self._op}: a step must emit one row for each of its {run.batches[0]} "
                f"sequences, but emits the shape {tuple(shape[1:])}"
            )
        self.widths[sweep], self._drawn[part] = shape[-1], results[count:]
        return results[:count]

    def _returned_draw(self, number: int, sweep: int) -> Any:
        packer, parts = self._packer, []
        for run in self.stack.runs:
            if (drawn := self._drawn[sweep, run][number]) is None:
                return None
            drawn = packer.flipped(drawn, bool(sweep % self._outline.directions))
            parts.append(
                packer.packed(drawn, run) if drawn.shape[1:2] == run.batches[:1] else drawn
            )
        return packer.joined(parts)

    def results(self, last: Sequence[Any], rows: Any, out: Any = None) -> Values:
        packer = self._packer
        if self._dtype.itemsize == 2:
            *last, rows = (packer.cast(array, self._dtype) for array in (*last, rows))
        found = stored(
            self._op, out, (*last, packer.steps(rows, self._batches)), self._outline.outputs
        )
        draws = (
            [self._returned_draw(number, sweep) for sweep in range(self._count)]
            for number in range(sum(self._returned))
        )
        return found + tuple(None if each[0] is None else each for each in draws)

    def wrt(self, part: Part, wanted: Collection[str]) -> tuple[str, ...] | None:
        """The core's inputs through which those gradients pass."""
        outline = self._outline
        if not wanted or part[1] is None or len(wanted) == len(self.differentiable):
            return None if wanted else ()
        weights = (
            own
            for name, given, members in outline.weights
            if name in wanted
            for own in members or [given.name]
        )
        is_read = part[0] >= outline.directions or outline.names[-1] in wanted
        return (*outline.states, *weights, *[outline.over] * is_read)

    def guarded(self, rows: Any) -> tuple[tuple[str, ...], Values]:
        """The caller's arrays that a pullback reads, with their labels."""
        count = (
            len(self._given)
            if len(self._batches) == 1 or not self._is_listed
            else -len(self._batches)
        )
        pairs = zip(self._given[:count], self._updated_among(len(self._given)), strict=False)
        arrays = [x if hasattr(x, "shape") and not is_updated else None for x, is_updated in pairs]
        return (*self._labels(len(arrays)), "an output"), (*arrays, rows)

    def release(self) -> None:
        """Let go of the joined steps, which a pullback keeps only if it needs them."""
        self.arrays = self.arrays._replace(rows=None)

    def _seed(self, label: str, value: Any, shape: tuple[int, ...]) -> Any:
        compute = promoted([FLOAT32, self._dtype])
        if value is None:
            return self.xp.zeros(shape, compute)
        if type(value) is not self.xp.ndarray or value.dtype != compute or value.shape != shape:
            value = checked_seed(self._op, label, value, self.xp, compute)
            require_fit(self._op, label, value, shape, compute)
        return self._packer.cast(value, compute)

    def _seed_rows(self, label: str, value: Any, row: tuple[int, ...]) -> Any:
        batches = self._batches
        if value is None:
            return self._seed(label, None, (sum(batches), *row))
        if getattr(value, "ndim", 0) and batches[0] == batches[-1]:
            return self._rows_of(self._seed(label, value, (len(batches), batches[0], *row)))
        parts, shapes = entries(self._op, label, value, len(batches)), [(n, *row) for n in batches]
        if set(map(type, parts)) != {np.ndarray} or list(map(_shape_of, parts)) != shapes:
            parts = [
                self._seed(f"{label}[{n}]", *pair)
                for n, pair in enumerate(zip(parts, shapes, strict=True))
            ]
        return self._seed(label, self._packer.joined(parts), (sum(batches), *row))

    def seeds(self, cotangents: Sequence[Any], rows: Any) -> tuple[list[Any], Any]:
        labels = [f"the cotangent of {name}" for name in self._outline.outputs]
        states = map(self._seed, labels, cotangents, map(_shape_of, self._states))
        return list(states), self._seed_rows(labels[-1], cotangents[-1], rows.shape[1:])

    def tangents(self, named: Mapping[str, Any]) -> Arrays:
        labels, values = [f"the tangent of {name}" for name in named], list(named.values())
        arrays = self._taken_apart(values, "the tangent of ")
        arrays[: len(self._states)] = map(self._seed, labels, values, map(_shape_of, self._states))
        return self._grouped(
            arrays, self._seed_rows(labels[-1], values[-1], self.arrays.rows.shape[1:])
        )

    def gradients(self, found: Arrays | None, wanted: Collection[str]) -> Values:
        """Nested like the arguments."""
        outline, packer, batches = self._outline, self._packer, self._batches
        if found is None:
            return (None,) * len(outline.names)
        if self._dtype.itemsize == 2:
            found = Arrays(*mapped(lambda array: packer.cast(array, self._dtype), tuple(found)))
        nested, start = list(found.states), 0
        for (_, _, members), value in zip(
            outline.weights, self._inputs[len(nested) :], strict=False
        ):
            own = [sweep[start : start + max(len(members), 1)] for sweep in found.weights]
            kinds = value if isinstance(value, list | tuple) else [None] * len(own)
            parts = list(map(nested_like, kinds, own)) if members else [each[0] for each in own]
            nested.append(nested_like(value, parts))
            start += len(own[0])
        if found.rows is None or self._is_listed:
            steps = [None] if found.rows is None else packer.steps(found.rows, batches)
            nested.append(nested_like(self._inputs[-1], steps))
        else:
            nested.append(found.rows.reshape(len(batches), batches[0], *found.rows.shape[1:]))
        return tuple(
            x if name in wanted else None for name, x in zip(outline.names, nested, strict=True)
        )


def _odd_one(traits: Mapping[str, Any]) -> tuple[str, str] | None:
    """The label of an array that is not like most, and of one that is."""
    listed = list(traits.values())
    usual = max(dict.fromkeys(listed), key=listed.count, default=None)
    odd = next((label for label in traits if traits[label] != usual), None)
    return None if odd is None else (odd, next(n for n in traits if traits[n] == usual))
