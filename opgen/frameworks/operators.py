"""Runs a program's array function on another library's operators, on whatever device it has."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opgen.frameworks.special import COMPOSED, FALLBACKS
from opgen.frameworks.tasks import Form, Task
from opgen.runtime import reference, special
from opgen.runtime.arguments import FLOAT32, DType, kind_of, promoted
from opgen.runtime.arrays import functions, rows
from opgen.runtime.arrays.library import ArrayLibrary
from opgen.runtime.frame import Frame, OneStep, Place
from opgen.runtime.planner import Shape
from opgen.runtime.record import Count, Program, Rows, Variant
from opgen.runtime.streams import DISTRIBUTIONS, Stream


class Operators(ArrayLibrary):
    """A framework's operators. `xp` has NumPy's `moveaxis`, `stack` and so on."""

    special: Any
    """Its module of special functions, which take their arguments in SciPy's order."""
    renamed: Mapping[str, str] = {}
    lacks: Collection[str] = ()
    """Those of `special.FALLBACKS` that `apply` does not have."""

    def function(self, name: str) -> Callable[..., Any]:
        """By its name in NumPy or `opgen.runtime.special`."""
        name = self.renamed.get(name, name)
        return getattr(self.xp, name, None) or getattr(self.special, name)

    def form(self, array: Any, /) -> Form:
        raise NotImplementedError

    def cast(self, array: Any, dtype: DType) -> Any:
        """Where the device lacks `dtype`, it is the nearest that it has."""
        raise NotImplementedError

    def as_array(self, operand: Any, dtype: DType) -> Any:
        is_number = isinstance(operand, int | float | complex | np.generic | np.ndarray)
        return self.number(operand, dtype) if is_number else self.cast(operand, dtype)

    def unless(self, doubt: Any, results: Any, in_float64: Callable[[], Any]) -> Any:
        """A library that cannot branch without waiting for its device keeps the `results`."""
        return results

    def widened(self, array: Any) -> Any:
        return self.cast(array, np.promote_types(self.form(array).dtype, np.float64))

    def number(self, value: Any, dtype: DType) -> Any:
        raise NotImplementedError

    def apply(self, name: str, *arrays: Any) -> Any:
        """An elementwise function."""
        return self.function(name)(*(arrays[::-1] if name in ("polygamma", "zeta") else arrays))


class Term:
    """An array that computes as NumPy's do, with their promotion of Python numbers."""

    __array_ufunc__ = None

    def __init__(self, library: Operators, array: Any) -> None:
        self.library, self.array = library, array

    def astype(self, dtype: Any) -> Term:
        return Term(self.library, self.library.cast(self.array, np.dtype(dtype)))

    def reshape(self, shape: Shape) -> Term:
        return Term(self.library, self.array.reshape(shape))

    def __neg__(self) -> Any:
        return _apply("negative", self)

    def __abs__(self) -> Any:
        return _apply("abs", self)

    def __getitem__(self, index: Any) -> Term:
        return Term(self.library, self.array[index])

    @property
    def shape(self) -> Shape:
        return self.library.form(self.array).shape

    @property
    def dtype(self) -> DType:
        return self.library.form(self.array).dtype

    def __invert__(self) -> Any:
        return _apply("logical_not", self)


def _define_operator(method: str, name: str, *, reflects: bool) -> None:
    setattr(Term, f"__{method}__", lambda a, b: _apply(name, a, b))
    if reflects:
        setattr(Term, f"__r{method}__", lambda a, b: _apply(name, b, a))


_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
_ARITHMETIC |= {"pow": "power", "and": "logical_and", "or": "logical_or"}
_COMPARISONS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_COMPARISONS |= {"eq": "equal", "ne": "not_equal"}
for _method, _name in (_ARITHMETIC | _COMPARISONS).items():
    _define_operator(_method, _name, reflects=_method in _ARITHMETIC)


def _plain(library: Operators, value: Any, dtype: DType) -> Any:
    if isinstance(value, Term):
        return library.cast(value.array, dtype)
    return library.number(value, dtype)


def _apply(name: str, *operands: Any) -> Any:
    library = next((x.library for x in operands if isinstance(x, Term)), None)
    if library is None:
        return (getattr(special, name, None) or getattr(np, name))(*operands)
    if name == "polygamma" and isinstance(operands[1], Term):
        name = "polygamma_of_orders"
    if name == "polygamma" or name.endswith("_derivative"):
        if isinstance(operands[-1], Term):
            raise TypeError(f"on this device, the order of `{name}` must be a param, not an array")
        operands = (*operands[:-1], int(operands[-1]))
    if composed := (FALLBACKS if name in library.lacks else COMPOSED).get(name):
        # They lose a few digits, which float64 can spare.
        dtypes = [x.dtype for x in operands if isinstance(x, Term) and x.dtype.kind not in "iu"]
        wide = [x.astype(np.float64) if isinstance(x, Term) else x for x in operands]
        return composed(_Namespace(), *wide).astype(promoted(dtypes))
    if name == "polygamma":
        return Term(library, library.apply(name, operands[0].array, operands[1]))
    first = int(name == "where")
    values = operands[first:]
    dtype = np.result_type(
        *(library.form(x.array)[1] if isinstance(x, Term) else x for x in values)
    )
    arrays = [_plain(library, x, np.dtype(bool)) for x in operands[:first]]
    return Term(library, library.apply(name, *arrays, *(_plain(library, x, dtype) for x in values)))


class _Namespace:
    """Stands for `np`, `rt` and `special`."""

    def __init__(self, along_axes: Callable[[str], Any] | None = None) -> None:
        self._along_axes = along_axes

    def __getattr__(self, name: str) -> Any:
        if self._along_axes and name in functions.NAMES:
            return self._along_axes(name)
        constant = getattr(np, name, None)
        is_function = constant is None or isinstance(constant, np.ufunc) or name == "where"
        return functools.partial(_apply, name) if is_function else constant

    def asarray(self, value: Any, dtype: Any) -> Any:
        return value.astype(dtype) if isinstance(value, Term) else np.asarray(value, dtype)

    def gate(self, seed: Any, slope: Any) -> Any:
        return self.where(seed == 0.0, 0.0, seed * slope)

    def zeros_like(self, _: Term) -> float:
        return 0.0


def _unwrapped(operand: Any) -> Any:
    if type(operand) is tuple:
        return tuple(map(_unwrapped, operand))
    return operand.array if isinstance(operand, Term) else operand


def _on_terms(library: Operators, function: Callable[..., Any]) -> Callable[..., Any]:
    def operation(*operands: Any, **options: Any) -> Any:
        found = function(*_unwrapped(operands), **options)
        if isinstance(found, list):
            return [Term(library, state) for state in found]
        return Term(library, found)

    return operation


def evaluate(library: Operators, task: Task, arrays: Sequence[Any]) -> list[Any]:
    call = task.call([library.form(array) for array in arrays])
    program, given = call.program(task.path), dict(zip(task.given, arrays, strict=True))
    quick = functools.partial(_results, library, call.params, call.frame, call.variant)
    retry, doubt = call.retry, call.variant.doubt
    doubt = None if doubt and doubt.is_vote else doubt
    redone = [name for name in task.wanted if task.path or name in call.outputs]
    found = quick(program, given, task.wanted)
    if retry and doubt and redone and id(program) in retry.paths and call.frame.compute == FLOAT32:
        inputs = {name: array for name, array in given.items() if name not in program.caches}
        if doubt.name not in given and set(call.variant.value.outputs[doubt.name]) <= set(given):
            own = {name: array for name, array in inputs.items() if name not in program.seeds}
            given |= quick(call.variant.value, own, [doubt.name])
        if doubt.name in given:
            found |= library.unless(
                given[doubt.name],
                {name: found[name] for name in redone},
                lambda: _results(library, call.params, *retry.wider(program), inputs, redone),
            )
    return [found[name] for name in task.wanted]


def _results(
    library: Operators,
    params: Mapping[str, Any],
    frame: Frame,
    variant: Variant,
    program: Program,
    given: Mapping[str, Any],
    wanted: Sequence[str],
) -> dict[str, Any]:
    def place_of(name: str) -> Place:
        return frame.place(program.like.get(name, name))

    aligned = {}
    for name, array in given.items():
        place, kind = place_of(name), str(kind_of(library.form(array).dtype))
        in_order = library.permuted(
            array.reshape(place.split_shape), np.argsort(place.axes).tolist()
        )
        term = Term(library, in_order.reshape(place.aligned))
        aligned[name] = term.astype(frame.compute) if kind == "float" else term
    zero = Term(library, library.number(0, frame.compute))
    aligned = dict.fromkeys(program.seeds, zero) | aligned
    with np.errstate(all="ignore"):
        reads = {name for output in wanted for name in program.outputs[output]}
        if missing := [name for name in program.caches if name in reads and name not in aligned]:
            caches = _outputs(library, frame, params, variant.value, aligned, missing)
            aligned |= {name: Term(library, cache) for name, cache in caches.items()}
        found = _outputs(library, frame, params, program, aligned, wanted)
    return {name: _placed(library, found[name], place_of(name)) for name in wanted}


def _outputs(
    library: Operators,
    frame: Frame,
    params: Mapping[str, Any],
    program: Program,
    aligned: Mapping[str, Term],
    wanted: Sequence[str],
) -> dict[str, Any]:
    """They are aligned in the frame, and of the compute type."""
    if program.axes and frame.sample is not frame:

        def one(arrays: Mapping[str, Any]) -> Mapping[str, Any]:
            terms = {name: Term(library, array) for name, array in arrays.items()}
            return _terms(library, frame.sample, params, program, terms, wanted)

        plain = {name: term.array for name, term in aligned.items()}
        terms = reference.by_samples(library, program, frame, plain, one, wanted)
    else:
        terms = _terms(library, frame, params, program, aligned, wanted)
    found = {}
    for name in wanted:
        loop, place = reference.loop_of(program, frame, name), program.like.get(name, name)
        extents = zip(loop, frame.place(place).aligned, strict=True)
        summed = tuple(axis for axis, (full, own) in enumerate(extents) if own != full)
        whole = library.broadcast_to(terms[name], loop)
        found[name] = library.reduce("sum", whole, summed) if summed else whole
    return found


def _terms(
    library: Operators,
    frame: Frame,
    params: Mapping[str, Any],
    program: Program,
    aligned: Mapping[str, Term],
    wanted: Sequence[str],
) -> dict[str, Any]:
    values = {**params, **aligned, "_dtype": frame.compute.type, "_need": wanted}
    counter = types.SimpleNamespace(arange=lambda count: Term(library, library.arange(count)))
    bound, adapted = (
        functions.Functions(library, frame.compute),
        functools.partial(_on_terms, library),
    )
    for name, constant in program.from_frame.items():
        if isinstance(constant, Rows):
            step = _step(library, frame, params, constant) if constant.step else None
            values[name] = functions.along(library, frame, constant, step, adapted)
        elif isinstance(constant, Count):
            values[name] = frame.count(constant)
        else:
            values[name] = frame.constant(constant, counter)
    namespace = _Namespace(lambda name: adapted(getattr(bound, name)))
    modules = dict.fromkeys(["np", "rt", "special"], namespace)
    terms = reference.called(
        program, frame, values, reference.with_modules(program.function, modules)
    )
    return {name: _plain(library, terms[name], frame.compute) for name in wanted}


def _step(library: Operators, frame: Frame, params: Mapping[str, Any], loop: Rows) -> rows.Step:
    program, one_step = loop.step, OneStep(frame, loop)
    assert program is not None

    def step(arrays: Sequence[Any]) -> list[Any]:
        terms = {name: Term(library, x) for name, x in zip(program.seeds, arrays, strict=True)}
        return [*_outputs(library, one_step, params, program, terms, [*program.outputs]).values()]

    return step


def _placed(library: Operators, aligned: Any, place: Place) -> Any:
    if place.dtype.kind != "c" and library.form(aligned).dtype.kind == "c":
        aligned = aligned.real
    absent = [axis for axis in range(len(place.aligned)) if axis not in place.axes]
    own = library.permuted(aligned, [*place.axes, *absent])
    return library.cast(own.reshape(place.shape), place.dtype)


Sample = Callable[[str, int, Shape, DType], Any]
"""A library's generator: from "normal" or "uniform", a stream number, a shape and a dtype."""


def sampled(library: Operators, sample: Sample, stream: Stream, kind: str, form: Form) -> Any:
    """A draw with the distribution of `stream`, from a library's own generator."""
    distribution, real = DISTRIBUTIONS[stream.kind], np.finfo(promoted([FLOAT32, form.dtype]))
    source = "normal" if distribution == "normal" else "uniform"
    base: Any = Term(library, sample(source, stream.stream, form.shape, real.dtype))
    if distribution == "bernoulli":
        base = (base < stream.p).astype(real.dtype)
    elif distribution == "gumbel":
        base = -_apply("log", -_apply("log", _apply("maximum", base, real.eps / 2)))
    values = stream.shift + stream.scale * base
    return (values != 0 if kind == "bool" else values.astype(form.dtype)).array
