"""Hand-made launches, and the GPU that runs them, which is simulated unless there is a real one."""

import re

import numpy as np
import pytest

from opgen.backends.loop_form import assignment, stage_of
from opgen.runtime import declare
from opgen.runtime.cuda.source import source_of
from opgen.runtime.planner import Launch, Layout, Operand, merge_dimensions, prune, row_results
from opgen.runtime.record import C_TYPES, Kernel, Reduce
from opgen.testing import cuda, simulator
from opgen.testing.cuda_host import HostEngine


class Case:
    """A launch and its arguments, from steps such as `y = x * s`, `row s = 1 / t`, `t = sum e`.

    `writes` maps names to shapes, or to arrays. A draw is given as (stream, dtype).
    """

    def __init__(self, steps, reads, writes, axes=(), scalars=None, kinds=None, compute="f4"):
        kinds, scalars, compute = kinds or {}, scalars or {}, np.dtype(compute)
        form = [self._part(step, {*reads, *scalars}, steps, kinds) for step in steps]
        kernel = self._kernel(form, reads, writes, scalars)
        stages, live = prune(kernel, writes)
        reads = {name: array for name, array in reads.items() if name in live}
        outputs = {
            name: np.empty(out, compute) if isinstance(out, tuple) else out
            for name, out in writes.items()
        }
        arrays = [a for a in [*reads.values(), *outputs.values()] if isinstance(a, np.ndarray)]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        per_row = row_results(kernel.stages) | {*kernel.row_inputs}
        operands = [
            self._operand(name, array, shape, name in per_row)
            for name, array in [*reads.items(), *outputs.items()]
        ]
        strides = [operand.strides for operand in operands]
        kept, outer = merge_dimensions(shape, sorted({*range(len(shape))} - {*axes}), strides)
        reduced, inner = merge_dimensions(shape, axes, strides)
        operands = [
            operand._replace(strides=a + b)
            for operand, a, b in zip(operands, outer, inner, strict=True)
        ]
        written = [
            o._replace(summed=0 in o.strides[: len(kept) if o.per_row else None])
            for o in operands[len(reads) :]
        ]
        self.launch = Launch(
            *(tuple(stages), frozenset(live), kinds, compute, kept, reduced),
            *(tuple(operands[: len(reads)]), tuple(written), tuple(scalars), kernel),
        )
        self.scalars = tuple(scalars.values())
        self.arrays = [a[0] if isinstance(a, tuple) else a for a in reads.values()]
        self.arrays += [None if isinstance(out, tuple) else out for out in writes.values()]

    def run(self, engine):
        return engine.prepare(self.launch)(self.scalars, *self.arrays)

    @staticmethod
    def _part(step, given, steps, kinds):
        if reduction := re.fullmatch(r"(\w+) = (sum|max|min|prod) (\w+)", step):
            return Reduce(reduction[2], reduction[3], reduction[1])
        names = given | set(re.findall(r"(\w+) = ", " ".join(steps)))
        formulas = dict(part.split(" = ") for part in step.removeprefix("row ").split("; "))
        types = {name: C_TYPES[kinds.get(name, "float")] for name in names}
        assignments = [
            assignment(name, types[name], re.sub(rf"\b({'|'.join(names)})\b", r"{\1}", code))
            for name, code in formulas.items()
        ]
        reads = {read: types[read] for each in assignments for read in each.reads}
        calls = set(re.findall(r"og_(\w+)\(", step)) - {"where"}
        return stage_of(reads, assignments, step.startswith("row "), calls)

    @staticmethod
    def _kernel(form, reads, writes, scalars):
        rows = tuple(name for name in reads if name.endswith("_row"))
        kernel = Kernel(tuple(form), None, (), row_inputs=rows, scalars=tuple(scalars))
        (kernel,) = declare.with_stores([kernel], list(writes))
        return kernel._replace(cuda=source_of(kernel))

    @staticmethod
    def _operand(name, array, shape, per_row):
        if drawn := isinstance(array, tuple):
            layout, array = Layout(np.dtype(array[1]), shape, ()), np.empty(shape, np.uint8)
        else:
            # NumPy gives an empty array strides of 0.
            array = (
                array
                if array.size
                else np.empty(np.maximum(array.shape, 1), array.dtype)[
                    tuple(map(slice, array.shape))
                ]
            )
            layout = Layout(array.dtype, array.shape, array.strides)
        own = [0 if n == 1 else step for n, step in zip(array.shape, array.strides, strict=True)]
        return Operand(name, layout, (0,) * (len(shape) - array.ndim) + (*own,), per_row, drawn)


@pytest.fixture(scope="session")
def case():
    return Case


@pytest.fixture(scope="session")
def engine(cupy):
    return HostEngine()


@pytest.fixture(scope="session")
def driver(cupy):
    if cuda.has_gpu():
        pytest.skip("needs the simulated GPU")
    return simulator.simulated_driver()


@pytest.fixture(scope="session")
def two_devices(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
