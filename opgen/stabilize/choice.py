"""What the stabiliser is told about a unit, and what it answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from opgen.graph.node import Node


@dataclass(frozen=True)
class Context:
    bits: int
    """The compute type: 32 or 64."""
    domain: tuple[Node, ...] = ()
    """Where the unit should be accurate. The conditions may mention leaves that it lacks."""
    defaults: Mapping[Node, float] = field(default_factory=dict)
    """The default of each param that has one."""
    order: int = 0
    """0 for a value, 1 for a first derivative, 2 for a second."""
    beside: tuple[Node, ...] = ()
    """The forms already chosen for the same program, whose parts the unit can share."""
    certain: tuple[Node, ...] = ()
    """Further conditions, outside which the unit's value is never seen."""
    is_wide: bool = False
    """Whether float32 is to be computed in float64, which costs little beside special functions."""


@dataclass(frozen=True)
class Choice:
    node: Node
    note: str = ""
    """What was rewritten and why, in one line; empty if the unit was left alone."""
    warning: str = ""
    """The range and the subexpression at fault, if the unit stays inaccurate."""
    alarm: str = ""
    """If that is so at ordinary inputs too: a few words on it, which follow the result's name."""
