"""Every call into CuPy. Nothing here waits for the device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgen.runtime import philox
from opgen.runtime.cuda import tiling
from opgen.runtime.cuda.headers import OPTIONS, headers_for
from opgen.runtime.cuda.installation import usable_cupy
from opgen.runtime.cuda.instances import Instance, instance_of, real_type
from opgen.runtime.cuda.loops import Access, Pass, parameters_of
from opgen.runtime.cuda.passes import schedule
from opgen.runtime.engines import Engine, Run
from opgen.runtime.planner import Launch, Layout

# For a parameter that a pass does not use. No type of one is larger, and as a pointer it is null.
_NOTHING = np.zeros(1, np.complex128)

_Argument = Callable[[Sequence[float], list[Any]], Any]
"""From a call's scalars and buffers."""


def load() -> Engine:
    return CudaEngine(usable_cupy())


class CudaEngine:
    on_device = True

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._kernels: dict[tuple[Instance, int], Any] = {}

    def precompile(self, launches: Sequence[Launch]) -> None:
        instances = [instance_of(loop) for launch in launches for loop in schedule(launch).passes]
        self.compiled(instances, self._cupy.cuda.runtime.getDevice())

    def prepare(self, launch: Launch) -> Run:
        cuda = self._cupy.cuda
        passes, scratch = schedule(launch)
        instances = list(map(instance_of, passes))
        steps = [(tiling.grid(loop), _arguments(loop, launch.scalars)) for loop in passes]
        on_device = functools.cache(lambda device: self.compiled(instances, device))
        first_write = len(launch.reads)

        def run(scalars: Sequence[float], *arrays: Any) -> tuple[Any, ...]:
            with cuda.Device(_device_of(launch, arrays)) as device, np.errstate(over="ignore"):
                writes = tuple(
                    self._allocate(operand.layout) if given is None else given
                    for operand, given in zip(launch.writes, arrays[first_write:], strict=True)
                )
                buffers = [
                    array if operand.drawn else array.data
                    for operand, array in zip(launch.reads, arrays, strict=False)
                ]
                buffers += [array.data for array in writes]
                # The pool reuses these only for later work on this stream.
                buffers += map(cuda.alloc, scratch)
                for kernel, (grid, arguments) in zip(on_device(device.id), steps, strict=True):
                    given = (grid.plan, *(argument(scalars, buffers) for argument in arguments))
                    kernel((grid.blocks,), (grid.threads,), given)
            return writes

        return run

    def _allocate(self, layout: Layout) -> Any:
        memory = self._cupy.cuda.alloc(math.prod(layout.shape) * layout.dtype.itemsize)
        return self._cupy.ndarray(layout.shape, layout.dtype, memory, layout.strides)

    def compiled(self, instances: Sequence[Instance], device: int) -> list[Any]:
        """A `cupy.RawKernel` for each. `device` is the current one."""
        new = [each for each in dict.fromkeys(instances) if (each, device) not in self._kernels]
        for code in dict.fromkeys(each.code for each in new):
            together = [each for each in new if each.code == code]
            module = self._cupy.RawModule(
                code=headers_for({need for each in together for need in each.needs}) + code,
                options=OPTIONS,
                name_expressions=[each.expression for each in together],
            )
            self._kernels |= {
                (each, device): module.get_function(each.expression) for each in together
            }
        return [self._kernels[each, device] for each in instances]


def _device_of(launch: Launch, arrays: Sequence[Any]) -> int | None:
    """The device that holds the arrays, or None, for the current one, if there are none."""
    holders = {
        array.data.device_id: operand.name
        for operand, array in zip(launch.operands, arrays, strict=True)
        if array is not None and not operand.drawn
    }
    if len(holders) > 1:
        places = " and ".join(f"{name} is on device {device}" for device, name in holders.items())
        raise ValueError(f"arrays must be on one device, but {places}")
    return next(iter(holders), None)


def _arguments(loop: Pass, scalars: Sequence[str]) -> list[_Argument]:
    """A RawKernel converts nothing, so each number becomes a NumPy scalar of its exact type."""
    arguments = [
        _scalar(scalars.index(name), dtype.type) if name in scalars else _nothing
        for name, dtype in zip(parameters_of(loop.kernel).names, loop.types[1:], strict=True)
    ]
    for access in loop.accesses:
        arguments[access.position] = _operand(access)
    return arguments


def _nothing(scalars: Sequence[float], buffers: list[Any]) -> Any:
    return _NOTHING


def _scalar(index: int, convert: Callable[[float], Any]) -> _Argument:
    return lambda scalars, buffers: convert(scalars[index])


def _operand(access: Access) -> _Argument:
    if (index := access.buffer) is None:
        return _nothing
    if access.role != "drawn":
        return lambda scalars, buffers: buffers[index]
    real = "f8" if real_type(access.dtype) == np.float64 else "f4"
    og_stream = np.dtype(f"u8, u8, u8, u8, {real}, {real}")

    def stream(scalars: Sequence[float], buffers: list[Any]) -> Any:
        key, number, kind, p, shift, scale = buffers[index]
        return np.array([(kind, key, number, philox.threshold(p), shift, scale)], og_stream)

    return stream
