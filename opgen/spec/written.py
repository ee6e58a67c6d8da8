"""One op as it is written: its keys checked and its formulas parsed, but not yet lowered."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from opgen.graph.node import Node
from opgen.runtime.record import Output, Variadic
from opgen.spec.axis_sets import Rule
from opgen.spec.declaration import Input, Param, arrays_of
from opgen.spec.document import Scalar, Value
from opgen.spec.names import Names
from opgen.spec.new_axes import NewAxes
from opgen.spec.problems import AlreadyReported
from opgen.spec.syntax import Expr
from opgen.spec.yaml_text import dump


@dataclass(eq=False)
class Formula:
    text: str
    tree: Expr | None
    """None once an error in it has been reported."""

    @property
    def expr(self) -> Expr:
        if self.tree is None:
            raise AlreadyReported
        return self.tree


@dataclass(eq=False)
class WrittenOp:
    name: str
    key: Scalar
    body: Value
    sound: bool = True
    """Whether the names and types are free of errors, so that the formulas can be checked."""
    has_all_names: bool = False
    """Whether no error can have kept a name from being declared."""
    names: Names = field(default_factory=Names)
    inputs: list[Input] = field(default_factory=list)
    params: list[Param] = field(default_factory=list)
    variadic: Variadic | None = None
    exact_defaults: dict[str, Node] = field(default_factory=dict)
    order: tuple[str, ...] = ()
    axes: NewAxes = field(default_factory=NewAxes)
    leaves_frame: bool = False
    """Whether it has products or lists, whose arrays line up from the back. Once it needs a frame,
    its products are sums along axes that no longer follow from the ranks of a call."""
    declared_axes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Those of each `let` or output whose key gives them."""
    initial: dict[str, Formula] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    ranges: dict[str, Formula] = field(default_factory=dict)
    random: dict[str, Formula] = field(default_factory=dict)
    lets: dict[str, Formula] = field(default_factory=dict)
    """A key `a, b` unpacks the outputs of a call."""
    results: dict[str, Formula] = field(default_factory=dict)
    inference: dict[str, Formula] = field(default_factory=dict)
    backward: dict[str, Formula] = field(default_factory=dict)
    updates: dict[str, Formula] = field(default_factory=dict)
    lengths: dict[str, Formula] = field(default_factory=dict)
    axis_sets: dict[str, Rule] = field(default_factory=dict)
    domain: list[Formula] = field(default_factory=list)
    examples: list[Value] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    """Fields of the `Declaration` that need no more work."""
    scan: Value | None = None
    cell: Expr | None = None
    """The scan's reference to its cell, as a call."""
    has_layers: bool = False
    count: int = 0
    """For a scan, another number of arrays in its cell's variadic input."""
    _sites: dict[tuple[Expr, Hashable], Expr] = field(default_factory=dict)

    def site(self, call: Expr, part: Hashable, **changes: Any) -> Expr:
        """A copy that stands for one part of a call, as the same object whenever it is lowered."""
        return self._sites.setdefault((call, part), replace(call, **changes))

    @property
    def frame(self) -> tuple[str, ...]:
        return () if self.leaves_frame else self.axes.frame

    @property
    def arrays(self) -> list[Input]:
        return arrays_of(self.inputs)

    def members_of(self, name: str) -> tuple[str, ...]:
        """The names of an input's arrays."""
        if self.variadic and name == self.variadic.name:
            return self.variadic.members
        return next(given.members for given in self.inputs if given.name == name)

    def formula_of(self, name: str) -> Formula:
        return next(f for key, f in (self.lets | self.results).items() if name in key.split(", "))

    @property
    def axis_params(self) -> list[str]:
        """With the sets under `axes`, which formulas use in the same way."""
        return [param.name for param in self.params if param.type == "axis"] + [*self.axis_sets]

    @property
    def numbers_axes(self) -> bool:
        """Whether a number means the same axis in the frame as in the caller's arrays."""
        forms = [form for declared in self.arrays for form in declared.forms]
        return not any(f.joined or (f.axes and f.axes[0].startswith(":")) for f in forms)

    @property
    def is_pasted(self) -> bool:
        """Whether its formulas have a library's spellings."""
        return any(part.qualified or part.keeps_dims for part in self.parts())

    @functools.cached_property
    def yaml(self) -> str:
        return dump(self.key, self.body)

    def formulas(self) -> list[Formula]:
        groups = [self.ranges, self.random, self.lets, self.results, self.inference, self.backward]
        groups += [self.updates, self.lengths, self.initial]
        return [formula for group in groups for formula in group.values()] + self.domain

    def parts(self) -> list[Expr]:
        return [
            part for formula in self.formulas() if formula.tree for part in formula.tree.parts()
        ]
