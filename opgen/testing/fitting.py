"""Finds lengths for an op's axes at which its slices meet and its subscripts are in range."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

import mpmath
import numpy as np

from opgen.graph.walk import arrays_in
from opgen.testing.frames import Frame, Shape
from opgen.testing.points import seeded
from opgen.testing.settings import Setting
from opgen.testing.tape import Tape
from opgen.testing.unroll import Unroller, range_conditions

# Lengths are drawn up to each of these in turn.
_REACHES, _DRAWS = (6, 12, 12, 24, 48, 96, 192, 600), 12
_MOST_ENTRIES = 5000


def ties(setting: Setting, frame: Frame) -> list[frozenset[int]]:
    """For each axis, those that must be as long, as the two of a product are. It is one of them."""
    groups = [frozenset([axis]) for axis in range(frame.rank)]
    for name, node, _ in setting.declaration.derived:
        if node.op == "length" and len(others := frame.resolve(node.attr)) == 1:
            joined = groups[frame.names[name][0]] | groups[others[0]]
            groups = [joined if axis in joined else own for axis, own in enumerate(groups)]
    return groups


@functools.lru_cache(maxsize=1024)
def derived(setting: Setting, shape: Shape) -> Shape | None:
    """`shape`, with the lengths that follow from others. None if they contradict each other."""
    groups = ties(setting, frame := setting.frame(shape))
    for is_settled in (False, True):
        for name, node, _ in setting.declaration.derived:
            tape, frame = Tape(64), setting.frame(shape)
            (slot,) = Unroller(tape, frame, setting.numbers).unroll(node)
            (axis,), length = frame.names[name], tape.values[slot.item()]
            if not (mpmath.isint(length) and length >= 0) or (is_settled and length != shape[axis]):
                return None
            shape = tuple(int(length) if a in groups[axis] else n for a, n in enumerate(shape))
    is_kept = all(shape[frame.names[name][0]] == n for name, n in setting.lengths.items())
    return shape if is_kept else None


def fits(setting: Setting, shape: Shape) -> bool:
    """Whether the subscripts that read no array are in range, and the oracle can afford it."""
    frame = setting.frame(shape)
    passed = (*setting.arrays.values(), *setting.variant.outputs)
    if max(math.prod(frame.without(node.collapsed)) for node in passed) > _MOST_ENTRIES:
        return False
    conditions = [node for node in range_conditions(setting.variant) if not arrays_in(node)]
    return Unroller(Tape(64), frame, setting.numbers).holds(conditions)


def fitting_shapes(setting: Setting, wanted: Shape) -> Iterator[Shape]:
    """`wanted` and others, those without slices of length 0 or 1 first. Its own 0s and 1s stay."""
    exact = setting.exact_axes(setting.frame(wanted))
    free = [axis for axis in exact if exact[axis] is None and wanted[axis] > 1]
    rng, seen, with_empty_slices = seeded("fitting", wanted), set(), []

    def drawn(reach: int) -> Iterator[Shape]:
        for _ in range(_DRAWS):
            # One long axis is likelier to be affordable than several.
            tops = np.where(rng.random(len(free)) < 0.6, reach, _REACHES[0])
            lengths = dict(zip(free, rng.integers(2, tops + 1).tolist(), strict=True))
            yield tuple(lengths.get(axis, length) for axis, length in enumerate(wanted))

    first = [wanted, *drawn(_REACHES[0])]
    for group in itertools.chain(
        [first, _of_examples(setting, wanted, free)], map(drawn, _REACHES)
    ):
        found = dict.fromkeys(derived(setting, shape) for shape in group)
        for shape in sorted((s for s in found if s and s not in seen), key=lambda s: s.count(1)):
            seen.add(shape)
            if 0 in shape and min(wanted) > 1:
                with_empty_slices.append(shape)
            elif fits(setting, shape):
                yield shape
    yield from (shape for shape in with_empty_slices if fits(setting, shape))


def _of_examples(setting: Setting, wanted: Shape, free: list[int]) -> Iterator[Shape]:
    frame = setting.frame(wanted)
    for example in setting.declaration.examples:
        lengths: dict[int, int] = {}
        for name in (name for name in setting.arrays if name in example.arguments):
            shape = np.shape(example.arguments[name])
            lengths |= zip(setting.axes_of(name, frame)[::-1], shape[::-1], strict=False)
        yield tuple(lengths.get(a, n) if a in free else n for a, n in enumerate(wanted))
