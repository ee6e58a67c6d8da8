"""One case of the benchmark, as plain data that a worker process can run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.nests import leaves

_SAMPLED_ENTRIES = 16384


class Unsupported(Exception):
    """A contender cannot run this case, or is not there at all."""


class Case(NamedTuple):
    size: int
    """Elements; in a scan, those of one step."""
    row: int | None = None
    dtype: str = "float32"
    layout: str = "contiguous"
    order: int = 1
    """0: the value alone. 1: the value and the gradients. 2: the Hessian-vector product."""
    steps: int = 0
    out: bool = False
    """Whether opgen writes into arrays that exist already."""
    device: str = "cpu"
    lengths: Sequence[tuple[str, int]] = ()
    """Of named axes. They take the place of `size` and `row`."""

    @property
    def label(self) -> str:
        if self.lengths:
            return ",".join(f"{axis}={length}" for axis, length in self.lengths)
        if self.steps and self.row:
            return f"{self.steps} steps of ({self.size // self.row}, {self.row})"
        power = self.size.bit_length() - 1
        size = f"2^{power}" if self.size == 2**power and power >= 10 else str(self.size)
        return f"{size} in rows of {self.row}" if self.row else size


class Block(NamedTuple):
    """An array given by a block of entries that repeats, which keeps messages small."""

    entries: Any
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.entries.itemsize

    def filled(self, strided: bool = False) -> Any:
        """With `strided`, the last axis is twice as long, and every second entry counts."""
        array = np.empty(self.shape, self.entries.dtype)
        flat, block = array.reshape(-1), self.entries.reshape(-1)
        for start in range(0, flat.size, block.size):
            flat[start : start + block.size] = block[: flat.size - start]
        return np.repeat(array, 2, axis=-1) if strided and array.ndim else array


class Formula(NamedTuple):
    source: str
    """Python that defines `formula`, from the job's inputs, in order, to a list of outputs."""
    functions: tuple[str, ...]
    """The names that it leaves to an array library."""
    constants: Mapping[str, Any]
    """The NumPy arrays that it reads, such as masks."""


def compose(formula: Formula | str, xp: Any, special: Mapping[str, Any]) -> Callable[..., Any]:
    """`xp` is shaped like NumPy. `special` has what `xp` lacks, or names in its own way."""
    if isinstance(formula, str):
        raise Unsupported(formula)
    names: dict[str, Any] = {"inf": float("inf"), "nan": float("nan")}
    for name in formula.functions:
        names[name] = special.get(name) or getattr(xp, name, None)
        if names[name] is None:
            raise Unsupported(f"it has no `{name}`")
    for name, array in formula.constants.items():
        names[name] = special["to_float" if array.dtype.kind == "f" else "constant"](array)
    exec(formula.source, names)
    return names["formula"]


class Loop(NamedTuple):
    """A plain scan. The job's formula is one step, to the next states and then what is emitted."""

    states: tuple[int, ...]
    over: tuple[int, ...]
    """Both are positions among the inputs."""
    axis: int = 0


class Job(NamedTuple):
    name: str
    source: str
    """The op's generated module."""
    shipped: bool
    case: Case
    formula: Formula | str
    """The written formula, or why the peers cannot compose it."""
    inputs: dict[str, Block]
    params: dict[str, Any]
    differentiable: tuple[str, ...]
    cotangents: tuple[Block, ...]
    random: bool
    gradients: Formula | str = "it does not differentiate"
    """From the inputs and the cotangents to the gradients, for a peer that has no autodiff."""
    loop: Loop | None = None
    updated: tuple[str, ...] = ()
    """If the op has no outputs: the inputs whose next values take their place."""

    @property
    def layered(self) -> bool:
        return bool(self.case.steps) and self.loop is None

    @property
    def result_bytes(self) -> int:
        """Of the outputs and gradients that one call returns."""
        outputs = sum(block.nbytes for block in self.cotangents)
        gradients = sum(self.inputs[name].nbytes for name in self.differentiable)
        return (outputs, outputs + gradients, gradients)[self.case.order]

    @property
    def moved_bytes(self) -> int:
        """Read and written in one call, if each pass reads the inputs once."""
        inputs = sum(block.nbytes for block in self.inputs.values())
        cotangents = sum(block.nbytes for block in self.cotangents)
        read = (inputs, 2 * inputs + cotangents, inputs + cotangents + self.result_bytes)
        return read[self.case.order] + self.result_bytes

    def stored_inputs(self) -> list[Any]:
        return [block.filled(self.case.layout == "strided") for block in self.inputs.values()]

    def viewed(self, stored: Sequence[Any]) -> list[Any]:
        """The inputs, as views of what `stored_inputs` gave."""
        return [x[..., ::2] if self.case.layout == "strided" and x.ndim else x for x in stored]

    def seeds(self) -> list[Any]:
        """The cotangents, and for a second derivative the tangents after them."""
        moving = [self.inputs[name] for name in self.differentiable if self.case.order == 2]
        # Along the inputs themselves, a normalisation's derivative would be all rounding error.
        tangents = [Block(np.flip(block.entries), block.shape) for block in moving]
        return [block.filled() for block in (*self.cotangents, *tangents) if self.case.order]


class Prepared(NamedTuple):
    """A job that is ready to be timed."""

    step: Callable[[], Any]
    """One call. It gives the outputs and the gradients; with order 0, only the outputs."""
    form: str
    to_numpy: Callable[[Any], Any] | None = np.asarray
    """None for a yardstick, which has no results to compare."""
    wait: Callable[[], Any] = lambda: None
    """Returns when the calls so far have finished."""

    def samples(self, job: Job) -> list[Any] | None:
        """Entries of each output and each gradient, from the same places in every contender."""
        given = self.step()
        self.wait()
        if self.to_numpy is None:
            return None
        outputs, gradients = given if job.case.order else (given, ())
        outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
        gradients = gradients if job.layered else leaves(gradients)
        return [
            _sample([self.to_numpy(array).reshape(-1) for array in leaves([result])])
            for result in (*outputs, *gradients)
            if result is not None
        ]


def _sample(parts: Sequence[Any]) -> Any:
    flat = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if flat.size > _SAMPLED_ENTRIES:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLED_ENTRIES)]
    return flat.astype(np.float64)
