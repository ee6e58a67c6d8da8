"""The interface between a generated module and the runtime.

After a release, a change to these types needs a new `INTERFACE`, as users store generated packages.
Axes are tuples of numbers, names (of named axes or `axis` params) and None, which means all.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

INTERFACE = 3

Axes = tuple[int | str | None, ...]
Span = tuple[tuple[str, Axes], ...]
"""A formula's own shape: the broadcast of these inputs, each with some axes reduced."""

C_TYPES = {"float": "T", "wide": "double", "int": "og_int", "bool": "bool"}
"""For each kind of value. `T` is the compute type."""

TIME = "t'"
"""The axis that the `scan` key adds to its cell's frame."""
UNIT, DROPPED = "1", ""
"""In a `Lineup`, axes of length 1. An output has the second only with `keepdims`."""
_NOTHING: Mapping[Any, Any] = MappingProxyType({})


def require_interface(needed: int, module: str) -> None:
    """Every release's packages call this first, so it keeps its name, place and arguments."""
    if needed != INTERFACE:
        advice = "Upgrade opgen, or" if needed > INTERFACE else "To upgrade it,"
        raise ImportError(
            f"{module} was generated for opgen's runtime interface {needed}, but the installed "
            f"opgen has interface {INTERFACE}. {advice} run `opgen build`."
        )


class Input(NamedTuple):
    name: str
    forms: Mapping[str, tuple[str, ...] | None] = MappingProxyType({"float": None})
    """For each accepted kind (float, int, bool), its named axes."""
    optional: bool = False
    const: bool = False
    joined: Mapping[str, tuple[tuple[str, ...], ...]] = _NOTHING
    """For a kind, the runs of its named axes that are one axis of the array."""
    first_axis_optional: bool = False
    moved: Mapping[str, str] = _NOTHING
    """If it names no axes: for some of the frame's, the slice that it lies along instead."""
    broadcast: bool = False
    """Whether the axes that it names broadcast as others do."""


class Param(NamedTuple):
    name: str
    type: str = "float"
    choices: tuple[Any, ...] = ()
    optional: bool = False
    range: str = ""
    in_range: Callable[..., Any] | None = None
    """Takes all the op's params."""


class Output(NamedTuple):
    name: str
    dtype: str | None = None
    """An input, a dtype param or the name of a float type. None: the inputs' promotion."""
    extra_rows: str | None = None
    """An input whose rows beyond those of the others are appended to this output."""
    kind: Literal["float", "int", "bool", "none"] = "float"
    """What it is cast to for the caller: `int`, `bool`, or `none` for None."""


class Variadic(NamedTuple):
    """The record has an input for each of `members`. Other counts are compiled on first use."""

    name: str
    members: tuple[str, ...]
    separate: bool = False
    """Whether the op is applied to each array on its own."""


class Draw(NamedTuple):
    name: str
    distribution: str
    kind: str
    parameters: Callable[..., tuple[float, float, float]]
    """From all the op's params to (p, shift, scale)."""
    axes: tuple[str, ...] | None = None
    """If they are not the frame's."""


class Length(NamedTuple):
    """The length that an axis has, or if an input gives it one, must have."""

    axis: str
    function: Callable[..., Any]
    """Takes all the op's params, and then the lengths along each of `reads`."""
    reads: tuple[Axes, ...]
    text: str


class Pattern(NamedTuple):
    """All about a call that decides the axes of an op with NumPy's products."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    """Each input's, with 2 for any length but 1."""
    params: tuple[tuple[str, Any], ...]
    """The `axis` params."""
    ones: tuple[tuple[int, int], ...] = ()
    """The extents of reshapes that are 1, each by the number of its reshape and its place."""


class Lineup(NamedTuple):
    """The axes of one variant of an op with NumPy's products, for arrays of certain ranks."""

    when: Mapping[str, Any]
    frame: tuple[str, ...]
    arrays: Mapping[str, tuple[str, ...]]
    """Those of each input, draw and output. An input may lack its first, or be broadcast."""
    equal: Mapping[str, str] = _NOTHING
    """For some axes, another that has the same length."""
    fills: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """An axis, and inputs that must together have all of it."""
    params: Mapping[str, Any] = _NOTHING
    """The `axis` params that it is for."""
    reshapes: tuple[tuple[tuple[str, ...], tuple[Length, ...]], ...] = ()
    is_usual: bool = True
    """False if it was made for one `Pattern`."""


class Scan(NamedTuple):
    over: tuple[str, ...]
    """The inputs that have a time axis."""
    carry: Mapping[str, str]
    """For each state, the cell's output that is its next value."""
    sources: Mapping[str, str]
    """For each output, the cell's: those of the last states, and then those of every step."""
    axis: int = 0
    in_layers: bool = False


class Signature(NamedTuple):
    inputs: tuple[Input, ...]
    params: tuple[Param, ...]
    outputs: tuple[Output, ...]
    draws: tuple[Draw, ...] = ()
    frame: tuple[str, ...] = ()
    broadcast: bool = True
    axis_sets: Mapping[str, tuple[Any, ...]] = _NOTHING
    """Names that stand for axes as an `axis` param does, each with its rule."""
    lengths: Mapping[str, Callable[..., Any]] = _NOTHING
    """For some named axes, a function from all the op's params to their length."""
    variadic: Variadic | None = None
    unbroadcast: tuple[str, ...] = ()
    """The inputs that must have the frame's length along each of their axes."""
    new_axes: Mapping[str, str] = _NOTHING
    """The axes that numbers do not count. Each has the axis that it is a slice of, or ""."""
    derived: tuple[Length, ...] = ()
    lists: Mapping[str, tuple[str, ...]] = _NOTHING
    """For each `list(n)`, the inputs that stand for its arrays."""
    lineups: tuple[Lineup, ...] | None = None
    """If its axes depend on ranks, those for which the module has programs."""
    scan: Scan | None = None

    @property
    def only_updates(self) -> bool:
        return all(output.kind == "none" for output in self.outputs)


class Count(NamedTuple):
    """A scalar: the number of entries along `axes`, in `span`, or in the frame less `over`."""

    axes: Axes
    over: Axes = ()
    span: Span | None = None


class Position(NamedTuple):
    """0, 1, 2, ... along one axis, in the real part of the compute type."""

    axes: Axes
    over: Axes = ()


class First(NamedTuple):
    """A bool array that is true at one copy of each entry that `span` broadcasts along `axes`."""

    axes: Axes
    over: Axes
    span: Span


class Rows(NamedTuple):
    """An object with the operations of `opgen.runtime.arrays.rows`, along `axes`."""

    axes: Axes
    over: Axes = ()
    onto: Axes = ()
    """The axes that the result of a `scatter` lacks."""
    step: Program | None = None
    """That of a `scan`. Its seeds are the states, then the operands."""
    reverse: bool = False
    renamed: tuple[Axes, Axes] = ((), ())
    """The axes that a `view` takes, in order, and those that it gives."""


class Mask(NamedTuple):
    """The pairs of positions along two axes that can reach a program's outputs."""

    axes: Axes
    program: Program
    """Gives `live`, and reads no array."""


class Assignment(NamedTuple):
    name: str
    """A value of the record. One that starts with an underscore is its stage's own."""
    type: str
    code: str
    """An expression of C, with the names of values in braces."""
    reads: tuple[str, ...]


class Lookup(NamedTuple):
    """Costly variables of a body that depend on one of its reads alone."""

    variable: str
    values: tuple[str, ...]
    cost: int
    """In vector instructions, for each value."""
    lines: tuple[int, int] = (0, 0)
    """The slice of the body's lines that computes them."""
    shared: tuple[int, ...] = ()
    """Those of these lines that later ones need too."""


class Stage(NamedTuple):
    """One scalar body: statements of C that set the variables of `writes` from those of `reads`."""

    code: str
    variables: tuple[tuple[str, str], ...]
    """The type and name in `code` of each read, then of each write."""
    reads: tuple[str, ...]
    writes: Mapping[str, tuple[str, ...]]
    """For each value written, the reads that it needs."""
    per_row: bool = False
    calls: tuple[str, ...] = ()
    """Its math functions, without `og_`. `special` stands for all that go through `OG_SPECIAL`."""
    outlined: bool = False
    """Whether it calls them so often that they must not be inlined."""
    lookups: tuple[Lookup, ...] = ()
    assignments: tuple[Assignment, ...] = ()
    """What `code` was printed from. Only the compiler has them."""

    @property
    def types(self) -> dict[str, str]:
        """That in C of each read and write."""
        names = (*self.reads, *self.writes)
        return {name: kind for name, (kind, _) in zip(names, self.variables, strict=True)}

    def function(self, head: str) -> str:
        """A definition that starts with `head`, and takes the reads, then a pointer per write."""
        reads, writes = self.variables[: len(self.reads)], self.variables[len(self.reads) :]
        parameters = [f"const {kind} {name}" for kind, name in reads]
        parameters += [f"{kind} *og_to_{name}" for kind, name in writes]
        declared = "".join(f" {kind} {name};" for kind, name in writes)
        stores = "".join(f" *og_to_{name} = {name};" for _, name in writes)
        return f"{head}{', '.join(parameters)}) {{{declared}{self.code}   {stores}\n}}"


class Reduce(NamedTuple):
    how: str
    """sum, max, min or prod."""
    term: str
    result: str


class ArrayStep(NamedTuple):
    """An operation on whole arrays, between kernels. See `opgen.runtime.arrays`."""

    how: str
    reads: tuple[str, ...]
    stores: tuple[str, ...]
    rows: str
    """The `Rows`, among its program's `from_frame`."""
    axes: Axes
    over: Axes = ()


class RawKernel(NamedTuple):
    """A kernel's CUDA source. `templates/cuda/loops.cuh` describes its template parameters."""

    name: str
    code: str

    def calling(self, *bodies: Stage) -> RawKernel:
        """With these as the functions `og_body`, `og_body1` and so on."""
        head = "\ntemplate <typename T> OG_INLINE void og_body"
        functions = (body.function(f"{head}{n or ''}(") for n, body in enumerate(bodies))
        return self._replace(code="".join(functions) + self.code)


class Kernel(NamedTuple):
    """One fused loop nest over the frame less `over`. A row is everything along `axes`."""

    stages: tuple[Stage | Reduce, ...]
    cuda: RawKernel | None
    """If it is None, `opgen.runtime.cuda.source` prints it."""
    stores: tuple[str, ...]
    """The values that go to memory. One whose array is smaller than the loop is summed into it."""
    axes: Axes = ()
    over: Axes = ()
    row_inputs: tuple[str, ...] = ()
    """The arrays read that do not vary along a row."""
    scalars: tuple[str, ...] = ()
    """The reads that are no arrays, for whatever prints its CUDA."""


class TimeLoop(NamedTuple):
    """One CUDA kernel for some of a program's steps: scans along `axes`, and the work around them.

    It takes `reads`, `writes`, `scalars` and `rows`, in that order. See `templates/cuda/scans.cuh`.
    """

    cuda: RawKernel
    steps: tuple[int, ...]
    axes: Axes
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    scalars: tuple[tuple[str, str], ...] = ()
    """Each after the `Rows` of the scan whose step has it, or "" if the program does."""
    rows: tuple[tuple[Axes, Axes], ...] = ()
    """The `axes` and `over` of its reductions."""
    calls: tuple[str, ...] = ()
    checkpoints: int = 0
    """The states that are saved before each stretch of steps."""
    histories: int = 0
    """Those that a thread keeps at every step of a stretch."""


class Program(NamedTuple):
    """A function of arrays, both as NumPy code and as a list of steps for the other back ends."""

    function: Callable[..., Any]
    """Gives its only output's term, or else the terms by name. The runtime broadcasts each to the
    frame less `over`, and then sums it to the output's shape."""
    arguments: tuple[str, ...]
    """What `function` takes: arrays, params, `from_frame` values, `_dtype` (the compute type) and
    `_need` (the set of the outputs wanted). An array that those do not read may be None."""
    outputs: Mapping[str, tuple[str, ...]]
    """For each output, the arrays that it reads."""
    steps: tuple[Kernel | ArrayStep, ...] = ()
    seeds: tuple[str, ...] = ()
    """Its inputs beyond the op's own: cotangents and tangents."""
    like: Mapping[str, str | Axes] = _NOTHING
    """For each array that is not the op's own, the op's input or output whose shape and dtype it
    has; or the axes that it lacks, if it has the frame's shape and the compute type."""
    over: Mapping[str, Axes] = _NOTHING
    kinds: Mapping[str, str] = _NOTHING
    """The values that are not of the compute type: wide, int or bool."""
    scalars: Callable[..., Mapping[str, Any]] | None = None
    """Computes, once per call and in float64, what depends on params alone."""
    scalar_arguments: tuple[str, ...] = ()
    from_frame: Mapping[str, Count | Position | First | Rows] = _NOTHING
    caches: tuple[str, ...] = ()
    """The outputs of `value` that it reads instead of computing them again."""
    mask: Mask | None = None
    loops: tuple[TimeLoop, ...] = ()
    """Of those that share a step, a device runs the first that suits the call."""
    axes: Mapping[str, Axes] = _NOTHING
    """If `function` takes and gives arrays that have only their own axes: those of each."""

    def step_of(self, rows: str) -> Program:
        """That of the scan whose `Rows` has this name. With no name, itself."""
        return getattr(self.from_frame.get(rows), "step", None) or self


class Result(NamedTuple):
    """The shape of an output: the frame, less `dropped`, and along `narrowed` that of `span`."""

    dropped: Axes = ()
    narrowed: Axes = ()
    span: Span = ()
    axes: tuple[str, ...] | None = None
    """Its named axes in order, if they are not the frame's. `keepdims` keeps no others."""


class Pick(NamedTuple):
    """An index that must lie on its axis."""

    axes: Axes
    over: Axes
    program: Program
    """Gives `index`, and `bad`, which is true where that is both used and out of range."""
    source: str = ""
    """An input such that, if all of it is in range, so is the index."""
    array: str = ""
    """What is subscripted, as the spec writes it. Empty for a `pick`."""
    screen: Program | None = None
    """Where the index takes work: kernels that count the bad ones, as a `Requirement`'s do."""


class Requirement(NamedTuple):
    text: str
    program: Program
    """Gives `broken`, the number of places where the condition is needed and does not hold."""


SURE_DOUBT = 10**12
"""What one entry adds to a doubt that it cannot be outvoted in."""
RANGE_DOUBT = 10**24
"""Likewise, where a value has left the range, and so kept none of its digits."""


class Doubt(NamedTuple):
    """Tells when a call must be run again in a wider type. See `opgen.runtime.retry`."""

    name: str
    """The output of `value` that is then above 0."""
    reads: Mapping[str, tuple[str, ...]] = _NOTHING
    """For each gradient that must be run again too, all that it reads if it has no caches."""
    is_vote: bool = False
    """Whether it only ever says that most results are small beside the terms that made them."""


class Further(NamedTuple):
    """The programs of a variant that its op's extra file holds."""

    jvp: Program | None
    """From a tangent per differentiable input to one per output. None if `backward` forbids it."""
    hvp: Program | None
    """The gradient of `vjp`: from cotangents, then tangents, to one per differentiable input.
    None if it is derived on first use."""
    recomputing_vjp: Program | None = None
    """If `vjp` reads an output: the same with no caches, for when that was rounded or not kept."""


class Extra(NamedTuple):
    """What an extra file exports."""

    spec: str
    further: tuple[Further, ...]


class Variant(NamedTuple):
    value: Program
    """Gives the outputs, then any row statistics that `vjp` reads."""
    vjp: Program
    """From a cotangent per output to a gradient per differentiable input."""
    further: Callable[[], Further]
    when: tuple[Mapping[str, Any], ...] = ({},)
    """The settings that it serves: choices, kinds of optional inputs, `train`, and `_bits`, the
    width of the compute type. A key that is left out may have any value."""
    results: tuple[Result, ...] = ()
    """Empty if every output has the frame's shape."""
    draws: tuple[str, ...] = ()
    reduces: tuple[Axes, ...] = ()
    nonempty: tuple[tuple[str, Axes], ...] = ()
    """The reductions that have no value on an empty row."""
    picks: tuple[Pick, ...] = ()
    update: Program | None = None
    """Each output is the next value of the input that it is `like`."""
    whole_rows: bool = False
    """Whether its programs hold only if no input is broadcast along a reduced axis."""
    requirements: tuple[Requirement, ...] = ()
    counted: tuple[tuple[tuple[str, ...], int | str], ...] = ()
    """Axes that pasted code counts on the broadcast of some inputs, and not on the frame."""
    is_true_gradient: bool = True
    """Whether `vjp` is known to be the derivative of `value`, with no part of it declared."""
    doubt: Doubt | None = None
    short_rows: bool = False
    """Whether it may reduce a broadcast operand, which is not empty where the frame is."""

    @property
    def jvp(self) -> Program | None:
        return self.further().jvp

    @property
    def hvp(self) -> Program | None:
        return self.further().hvp


class Layers(NamedTuple):
    dropout: Record
    bidirectional: bool = False


class Record(NamedTuple):
    name: str
    signature: Signature
    variants: tuple[Variant, ...]
    read_spec: Callable[[], str]
    layers: Layers | None = None
    """For a scan in layers. The rest is then of one pass, along padded sequences."""

    @property
    def spec(self) -> str:
        return self.read_spec()
