"""The one kernel that no module holds. It makes a draw's array, and adds up the parts of sums."""

from __future__ import annotations

import functools

from opgen.runtime.record import Axes, Kernel, Program, Stage

COPY = "_copy"


def copying(name: str) -> Kernel:
    body = Stage(" y = x;", (("T", "x"), ("T", "y")), (name,), {COPY: (name,)})
    return Kernel((body,), None, (COPY,))


@functools.cache
def copier(name: str, over: Axes = ()) -> Program:
    """`over` are the axes of the frame that the array lacks."""
    steps, like = (copying(name)._replace(over=over),), {COPY: name}
    return Program(lambda x: x, (name,), {COPY: (name,)}, steps, (), like, {COPY: over})
