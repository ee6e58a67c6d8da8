"""The interface between the runtime and the generated module of a scan or an op with products.

Steps name the values that they read and write. A value is an array, such as `x` or `w[3]`, or a
size. The names of the ordinary record are here too, since the module's regions are ordinary ops.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from opgen.runtime import record as ordinary
from opgen.runtime.declare import *  # noqa: F403

Names = tuple[str, ...]


class Region(NamedTuple):
    """Calls one of the op's `regions`, which keeps the axes that it reduces."""

    outputs: Names
    inputs: Names
    number: int


class Product(NamedTuple):
    """The first input times each of the others, in one matrix product where they allow it."""

    outputs: Names
    inputs: Names


class Transpose(NamedTuple):
    outputs: Names
    inputs: Names


class Reshape(NamedTuple):
    outputs: Names
    inputs: Names
    extents: Callable[..., Any]
    arguments: Names
    """The params and sizes that `extents` takes."""


class Size(NamedTuple):
    outputs: Names
    inputs: Names
    axes: ordinary.Axes


Step = Region | Product | Transpose | Reshape | Size


class Given(NamedTuple):
    """An output of the op, or of a scan's cell."""

    value: str
    dropped: ordinary.Axes = ()


class Steps(NamedTuple):
    """The work of one variant. An op that is no scan has only `once`."""

    when: Mapping[str, Any]
    outputs: tuple[Given, ...]
    once: tuple[Step, ...] = ()
    ahead: tuple[Step, ...] = ()
    """These do not depend on the state, so they can run on all time steps before the loop."""
    loop: tuple[Step, ...] = ()
    draws: Names = ()


class Scan(NamedTuple):
    inputs: Names
    """The cell's name for each of the scan's inputs."""
    over: Names
    carry: Mapping[str, int]
    """For each state, which of the cell's outputs is its next value."""
    emit: tuple[int, ...]
    axis: int = 0
    layers: bool = False
    bidirectional: bool = False


class Stepped(NamedTuple):
    name: str
    signature: ordinary.Signature
    variants: tuple[Steps, ...]
    regions: tuple[ordinary.Record, ...]
    read_spec: Callable[[], str]
    lists: Mapping[str, int] = MappingProxyType({})
    """The length of each input that is a list. In a layered scan, it is one such list a layer."""
    scan: Scan | None = None

    @property
    def spec(self) -> str:
        return self.read_spec()
