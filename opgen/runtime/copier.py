"""The one kernel that no module holds. It makes a draw's array, and adds up the parts of sums."""

from __future__ import annotations

import functools

from opgen.runtime.record import Axes, Kernel, Program, RawKernel, Stage

COPY = "_copy"

_CUDA = RawKernel(
    "og_copy",
    """
template <typename T, typename P> __global__ void OG_BOUNDS
og_copy(og_plan<P> plan, og_in<P, 0> x, og_out<P, 1> y) {
    for (og_packs pack(plan, x, y); pack.load(); pack.store()) OG_EACH(i, pack) y[i] = x[i];
}
""",
)


def copying(name: str) -> Kernel:
    body = Stage(" y = x;", (("T", "x"), ("T", "y")), (name,), {COPY: (name,)})
    return Kernel((body,), _CUDA, (COPY,))


@functools.cache
def copier(name: str, over: Axes = ()) -> Program:
    """`over` are the axes of the frame that the array lacks."""
    steps, like = (copying(name)._replace(over=over),), {COPY: name}
    return Program(lambda x: {COPY: x}, (name,), {COPY: (name,)}, steps, (), like, {COPY: over})
