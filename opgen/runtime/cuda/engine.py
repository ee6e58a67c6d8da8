"""Every call into CuPy. Nothing here waits for the device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime import philox
from opgen.runtime.cuda.installation import usable_cupy
from opgen.runtime.cuda.loops import Pass
from opgen.runtime.cuda.passes import schedule
from opgen.runtime.cuda.source import OPTIONS, Source, kernel_source, view_type
from opgen.runtime.cuda.values import Parameter
from opgen.runtime.engines import Engine, Run
from opgen.runtime.planner import Launch, Layout


def load() -> Engine:
    return CudaEngine(usable_cupy())


class CudaEngine:
    on_device = True

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._kernels: dict[str, Any] = {}

    def kernels(self, launches: Sequence[Launch]) -> list[Any]:
        """Each distinct RawKernel or ElementwiseKernel that `launches` run, not yet compiled."""
        sources = (kernel_source(each, loop) for each in launches for loop in schedule(each).passes)
        return list({source.name: self._kernel(source) for source in sources}.values())

    def precompile(self, launches: Sequence[Launch]) -> None:
        for kernel in self.kernels(launches):
            # An ElementwiseKernel can only be compiled by calling it.
            if isinstance(kernel, self._cupy.RawKernel):
                kernel.compile()

    def prepare(self, launch: Launch) -> Run:
        cuda = self._cupy.cuda
        passes, scratch = schedule(launch)
        sources = [kernel_source(launch, loop) for loop in passes]
        steps = list(zip(passes, sources, map(self._kernel, sources), strict=True))
        first_write = len(launch.reads)

        def run(scalars: Sequence[float], *arrays: Any) -> tuple[Any, ...]:
            with cuda.Device(_device_of(launch, arrays)):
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
                for loop, source, kernel in steps:
                    self._launch(loop, source, kernel, _arguments(source, scalars, buffers))
            return writes

        return run

    def _allocate(self, layout: Layout) -> Any:
        memory = self._cupy.cuda.alloc(math.prod(layout.shape) * layout.dtype.itemsize)
        return self._cupy.ndarray(layout.shape, layout.dtype, memory, layout.strides)

    def _launch(self, loop: Pass, source: Source, kernel: Any, arguments: list[Any]) -> None:
        if grid := source.grid:
            kernel((grid.blocks,), (grid.threads,), (grid.argument, *arguments))
            return
        arrays = (access for access in loop.accesses if not access.drawn)
        for position, parameter in enumerate(source.parameters):
            if parameter.is_array:
                dtype, strides = view_type(parameter.dtype), next(arrays).strides
                arguments[position] = self._cupy.ndarray(
                    loop.kept or (1,), dtype, arguments[position], strides or (dtype.itemsize,)
                )
        kernel(*arguments)

    def _kernel(self, source: Source) -> Any:
        if source.name in self._kernels:
            return self._kernels[source.name]
        if source.grid:
            kernel = self._cupy.RawKernel(source.code, source.name, options=OPTIONS)
        else:
            kernel = self._cupy.ElementwiseKernel(
                _declared([each for each in source.parameters if each.source != "write"]),
                _declared([each for each in source.parameters if each.source == "write"]),
                source.operation,
                source.name,
                # The dimensions are merged already, and draws are indexed along them.
                reduce_dims=False,
                preamble=source.code,
                options=OPTIONS,
            )
        return self._kernels.setdefault(source.name, kernel)


def _declared(parameters: list[Parameter]) -> str:
    return ", ".join(f"{view_type(each.dtype).name} {each.name}" for each in parameters)


def _device_of(launch: Launch, arrays: Sequence[Any]) -> int | None:
    """The device that holds the arrays, or None, for the current one, if there are none."""
    holders = {
        array.data.device_id: operand.name
        for operand, array in zip(launch.reads + launch.writes, arrays, strict=True)
        if array is not None and not operand.drawn
    }
    if len(holders) > 1:
        places = " and ".join(f"{name} is on device {device}" for device, name in holders.items())
        raise ValueError(f"arrays must be on one device, but {places}")
    return next(iter(holders), None)


def _arguments(source: Source, scalars: Sequence[float], buffers: list[Any]) -> list[Any]:
    """A RawKernel converts nothing, so each number becomes a NumPy scalar of its exact type."""
    arguments = []
    with np.errstate(over="ignore"):
        for _, dtype, origin, number in source.parameters:
            if origin in ("read", "write"):
                arguments.append(buffers[number])
            elif origin == "scalar":
                arguments.append(dtype.type(scalars[number]))
            elif origin == "constant":
                arguments.append(dtype.type(number))
            elif origin == "threshold":
                arguments.append(dtype.type(philox.threshold(buffers[number].p)))
            else:
                arguments.append(dtype.type(getattr(buffers[number], origin)))
    return arguments
