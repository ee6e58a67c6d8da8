"""What a spec declares, checked and with its formulas as graphs. Called ops are inlined."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from opgen.graph.axes import Axes, Axis, common, covers
from opgen.graph.node import ZERO, Node, param
from opgen.graph.walk import reduced_axes, topological
from opgen.runtime.record import Output, Variadic

ELLIPSIS = "..."
TRAIN = "train"
"""The key in `Variant.when` for the training flag. A bool param of this name takes its place."""


@dataclass(frozen=True, order=True)
class Position:
    file: str
    line: int
    column: int
    text: str = field(default="", compare=False, repr=False)
    """The source line, to show beside an error."""


@dataclass(frozen=True)
class InputForm:
    """One type that an input may have, such as `int[b, ...]`."""

    kind: Literal["float", "int", "bool"]
    axes: tuple[str, ...] | None = None
    """Axis names, `ELLIPSIS` at most once; or the name of one `axis` param or axis set. None:
    undeclared. The name `:p` stands for the axes before the axis param p."""
    joined: tuple[tuple[str, ...], ...] = ()
    """The runs of `axes` that are one axis of the array."""
    first_axis_optional: bool = False


@dataclass(frozen=True)
class Input:
    name: str
    forms: tuple[InputForm, ...]
    """Alternatives, each of another kind. The array's dtype chooses."""
    optional: bool = False
    const: bool = False
    """A float input that gets no gradient."""
    outside: Node | str | None = None
    """What a subscript finds beyond its ends: a number, `clamp`, `wrap` or `reflect`."""
    moved: tuple[tuple[str, str], ...] = ()
    """If it names no axes: for some of the frame's, the slice that it lies along instead."""
    broadcast: bool = False
    """Whether the axes that it names broadcast as others do."""
    items: tuple[Input, ...] = ()
    """The arrays of a list, each with its own axes and a name such as `w[0]`."""

    @property
    def count(self) -> int:
        return len(self.items)

    @property
    def arrays(self) -> tuple[Input, ...]:
        return self.items or (self,)

    @property
    def members(self) -> tuple[str, ...]:
        """The names of its arrays among a variant's leaves."""
        return tuple(each.name for each in self.arrays)


def arrays_of(inputs: Iterable[Input]) -> list[Input]:
    return [each for given in inputs for each in given.arrays]


@dataclass(frozen=True)
class Param:
    name: str
    type: Literal["float", "int", "bool", "axis", "choice", "dtype", "shape"]
    required: bool = False
    default: Any = None
    choices: tuple[Any, ...] = ()
    optional: bool = False
    """A float or int param that may be None."""
    range: Node | None = None
    """A condition over params."""
    range_text: str = ""

    @property
    def leaf(self) -> Node:
        return param(self.name, "int" if self.type == "int" else "float")


@dataclass(frozen=True)
class Draw:
    """`shift + scale * base`, drawn per element. The three nodes depend on params alone."""

    name: str
    distribution: Literal["normal", "uniform", "bernoulli", "gumbel"]
    kind: Literal["float", "bool"]
    """Only an unscaled Bernoulli draw is a bool."""
    p: Node
    shift: Node
    scale: Node
    text: str
    axes: tuple[str, ...] | None = None
    """If they are not the frame's."""


@dataclass(frozen=True)
class Variant:
    """The formulas for one setting of everything that is chosen before any array is read."""

    when: Mapping[str, Any]
    """The setting. Every variant of an op has the same keys:

    a `choice` or `bool` param: its value; an optional float or int param: whether it is given;
    an input that is optional or has several forms: the kind given, or None; `TRAIN`, if the op has
    `inference`: a bool.
    """
    leaves: Mapping[str, Node]
    """The `array` node of each input that is given and each draw, and the `param` node of each
    float or int param that is given. An array's `collapsed` holds the frame axes that it lacks."""
    outputs: tuple[Node, ...]
    """Of kind float, one per `Declaration.outputs`."""
    lets: Mapping[str, Node]
    domain: tuple[Node, ...] = ()
    updates: Mapping[str, Node] = field(default_factory=dict)
    """The next value of each input that a call changes in place."""
    required: tuple[Node, ...] = ()
    """The results of `require`, each a `where` whose condition must hold wherever it is used."""
    counted: tuple[tuple[Node, Axis], ...] = ()
    """Formulas whose axes pasted code counts, each with the number or param, or with the name of an
    axis that it must fill. With None it is a difference of two that need one rank."""
    axes: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """In an op with subscripts, each output's own axes in order. `keepdims` keeps no others."""
    subscripts: Mapping[Node, str] = field(default_factory=dict)
    """The loads whose indices a call checks, each with what the spec calls its table."""
    steps: tuple[Node, ...] = ()
    """The outputs of a scan's cell at every step, in which a call checks what it must."""
    shapes: tuple[Any, ...] = ()
    """Each output's `OutputShape`, where `opgen.unfold` knows it better than the graph shows."""
    spans: Mapping[str, Any] = field(default_factory=dict)
    """By name, the `Span` of each state that may be narrower than the frame."""

    @property
    def has_true_gradient(self) -> bool:
        """Whether the gradient is the outputs' own derivative, with no part declared or stopped."""
        return not any(n.op in ("custom", "stop_gradient") for n in topological(self.outputs))


@dataclass(frozen=True)
class Example:
    arguments: Mapping[str, Any]
    """Inputs and draws as numbers or nested lists, and params."""
    expected: Mapping[str, Any]


@dataclass(frozen=True)
class Scan:
    """All names here are the cell's."""

    cell: Declaration
    over: tuple[str, ...]
    carry: tuple[tuple[str, str], ...]
    """Each state, with the output that is its next value."""
    emit: tuple[str, ...]
    axis: int = 0
    layers: bool = False
    bidirectional: bool = False


@dataclass(frozen=True)
class Declaration:
    name: str
    position: Position
    inputs: tuple[Input, ...]
    params: tuple[Param, ...]
    order: tuple[str, ...]
    """Inputs and params in the order of the call's arguments."""
    outputs: tuple[Output, ...]
    variants: tuple[Variant, ...]
    """The first is the one that the default arguments choose, in training."""
    source: str
    """YAML that loads, on its own, to this op: its declaration and those of the ops it calls."""
    frame: tuple[str, ...] = ()
    """The named axes of all inputs, merged in order. Empty if none is declared."""
    draws: tuple[Draw, ...] = ()
    doc: str = ""
    see: tuple[str, ...] = ()
    examples: tuple[Example, ...] = ()
    formulas: Mapping[str, str] = field(default_factory=dict)
    """The text of each `let` and each output, in order."""
    broadcast: bool = True
    unbroadcast: tuple[str, ...] = ()
    """The inputs that a list under `broadcast` leaves out."""
    stabilize: bool = True
    leaves_frame: bool = False
    """Whether it is a scan, or has lists or NumPy's products and no subscripts. If so its formulas
    have no frame until `opgen.unfold` gives them one."""
    scan: Scan | None = None
    """For a scan, `variants`, `draws` and `formulas` are those of its cell."""
    axis_sets: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The rule for each name under `axes`, as `opgen.runtime.axis_sets` reads it."""
    lengths: Mapping[str, Node] = field(default_factory=dict)
    """The length of some named axes, in terms of params."""
    variadic: Variadic | None = None
    keyword_only: int = 0
    """How many of the last arguments in `order` must be given by name."""
    parts: tuple[str, ...] = ()
    """The names of the ops in `source`."""
    new_axes: Mapping[str, str] = field(default_factory=dict)
    """The axes of `frame` that numbers do not count. Each has the axis that it is a slice of, whose
    name and place it takes in a result, or ""."""
    derived: tuple[tuple[str, Node, str], ...] = ()
    """In order: an axis, a length that it has or must have, and where the spec says so."""
    prebuilt: Literal["all", "examples"] = "all"

    def holds(self, variant: Variant) -> bool:
        """Whether the op's module has the variant. Any other is compiled on first use."""
        if self.prebuilt == "all":
            return True
        calls = [{}, *(example.arguments for example in self.examples)]
        return any(self._chooses(arguments, variant) for arguments in calls)

    def _chooses(self, arguments: Mapping[str, Any], variant: Variant) -> bool:
        """In either mode. What `arguments` leaves out is as in the first variant."""
        chosen = {name: value for name, value in self.variants[0].when.items() if name != TRAIN}
        for given in (x for x in self.inputs if x.name in arguments):
            entry = arguments[given.name]
            while isinstance(entry, list) and entry:
                entry = entry[0]
            chosen[given.name] = type(entry).__name__
        for each in (p for p in self.params if p.name in arguments):
            value = arguments[each.name]
            chosen[each.name] = value is not None if each.optional else value
        return all(chosen.get(name, value) == value for name, value in variant.when.items())

    @property
    def shown_outputs(self) -> dict[str, str]:
        """Each output's name, with its axes if the spec names them, as in `y[b, t]`."""
        variant, shown = self.variants[0], {}
        for index, (output, node) in enumerate(zip(self.outputs, variant.outputs, strict=False)):
            gone = node.collapsed if variant.axes else common(node.collapsed, reduced_axes(node))
            own = (
                a for a in variant.axes.get(index, self.frame) if not covers(gone, frozenset([a]))
            )
            axes = ", ".join(self.new_axes.get(axis) or axis for axis in own)
            is_known = self.frame and not (self.joined or self.scan)
            shown[output.name] = f"{output.name}[{axes}]" if is_known else output.name
        return {o.name: shown.get(o.name, o.name) for o in self.outputs if o.kind != "none"}

    @property
    def shown_formulas(self) -> list[str]:
        shown = self.shown_outputs
        hidden = {output.name for output in self.outputs} - shown.keys()
        lines = [f"{draw.name} ~ {draw.text}" for draw in self.draws]
        own = (
            (shown.get(key, key), text) for key, text in self.formulas.items() if key not in hidden
        )
        return lines + [f"{key} = {' '.join(text.split())}" for key, text in own]

    @property
    def joined(self) -> tuple[tuple[str, ...], ...]:
        """The runs of named axes that some input, and so every output, has as one axis."""
        forms = (form for declared in arrays_of(self.inputs) for form in declared.forms)
        return tuple(dict.fromkeys(run for form in forms for run in form.joined))

    @property
    def call_text(self) -> str:
        """Such as `elu(x, alpha=1.0)`, without the arguments that all ops of a kind have."""
        defaults = {given.name: "=None" for given in self.inputs if given.optional}
        defaults |= {p.name: f"={p.default!r}" for p in self.params if not p.required}
        arguments = [name + defaults.get(name, "") for name in self.order]
        if self.keyword_only:
            arguments.insert(-self.keyword_only, "*")
        if self.variadic:
            first, *others = self.variadic.members
            starred = f"*{self.variadic.name}"
            arguments = [starred if a == first else a for a in arguments if a not in others]
        return f"{self.name}({', '.join(arguments)})"

    def is_on_fixed_axis(self, index: Node, axes: Axes) -> bool:
        """Whether a constant index is in range of an axis whose length is a constant too."""
        (axis,) = axes
        length = self.lengths.get(str(axis), ZERO)
        return index.op == length.op == "number" and bool(0 <= index.attr < length.attr)

    def removes_axes(self, dropped: Iterable[int | str | None]) -> bool:
        """Whether a result that does not vary along `dropped` has an axis fewer for it."""
        gone = set(dropped)
        return bool(gone.difference(*(run for run in self.joined if not gone.issuperset(run))))
