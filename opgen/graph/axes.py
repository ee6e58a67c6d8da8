"""Sets of axes whose positions are known only at run time.

All inputs of an op are aligned in one *frame*, their broadcast shape. An axis of the frame is
referred to by a number, by a name (a named axis, `...`, or an `axis` param), or by None for all.
"""

from __future__ import annotations

Axis = int | str | None
Axes = frozenset[Axis]

NO_AXES: Axes = frozenset()
ALL_AXES: Axes = frozenset([None])


def union(a: Axes, b: Axes) -> Axes:
    return ALL_AXES if None in a or None in b else a | b


def common(a: Axes, b: Axes) -> Axes:
    """The axes that are certain to be in both sets."""
    if None in a:
        return b
    return a if None in b else a & b


def covers(a: Axes, b: Axes) -> bool:
    """Whether `a` is certain to contain all of `b`."""
    return None in a or b <= a


def ordered(axes: Axes) -> tuple[Axis, ...]:
    return tuple(sorted(axes, key=repr))
