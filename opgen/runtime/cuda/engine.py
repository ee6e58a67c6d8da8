"""Compiles the passes of a launch, and runs them. Nothing here waits for the device."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from opgen.runtime import philox
from opgen.runtime.cuda import checksums, launching, tiling
from opgen.runtime.cuda.headers import OPTIONS, headers_for
from opgen.runtime.cuda.instances import Instance, instance_of, real_type
from opgen.runtime.cuda.launching import ADDRESS, LATER, UNUSED, KernelCall, words_of
from opgen.runtime.cuda.loops import PACK_BYTES, Pass, parameters_of
from opgen.runtime.cuda.passes import schedule
from opgen.runtime.engines import Run
from opgen.runtime.planner import Launch

# Where shapes keep changing, to compile for each would cost more than it gains.
_MOST_FIXED = 4
_STREAM = (ADDRESS, *[LATER] * 6)  # An `og_stream` of draws.cuh.


class CudaEngine:
    on_device = True

    def __init__(self) -> None:
        self._kernels: dict[tuple[Instance, int], Any] = {}
        self._fixed: dict[Instance, set[Instance]] = {}
        """For an instance that takes any shapes, those that were made for some."""

    def precompile(self, launches: Sequence[Launch]) -> None:
        passes = (self._chosen(loop) for launch in launches for loop in schedule(launch).passes)
        self.compiled(list(map(instance_of, passes)), cupy.cuda.runtime.getDevice())

    def _chosen(self, loop: Pass) -> Pass:
        if not tiling.is_worth_fixing(loop):
            return loop
        fixed, made = loop._replace(is_fixed=True), self._fixed.setdefault(instance_of(loop), set())
        if (instance := instance_of(fixed)) not in made and len(made) >= _MOST_FIXED:
            return loop
        made.add(instance)
        return fixed

    def prepare(self, launch: Launch) -> Run:
        passes, scratch = schedule(launch)
        steps = [_Step(self, launch, self._chosen(loop)) for loop in passes]
        layouts, first_write = [write.layout for write in launch.writes], len(launch.reads)

        def run(scalars: Sequence[float], *arrays: Any) -> tuple[Any, ...]:
            device = _device_of(launch, arrays)
            if device != cupy.cuda.runtime.getDevice():
                with cupy.cuda.Device(device):
                    return run(scalars, *arrays)
            pairs = zip(layouts, arrays[first_write:], strict=True)
            writes = tuple([launching.laid_out(own) if out is None else out for own, out in pairs])
            arrays = arrays[:first_write] + writes
            # A draw stands for its own memory.
            buffers = [getattr(array, "data", array) for array in arrays]
            buffers += map(launching.allocate, scratch)
            for step in steps:
                step.run(device, scalars, arrays, buffers)
            return writes

        return run

    def compiled(self, instances: Sequence[Instance], device: int) -> list[Any]:
        """A `cupy.RawKernel` for each. `device` is the current one."""
        new = [each for each in dict.fromkeys(instances) if (each, device) not in self._kernels]
        for code, needs in dict.fromkeys(each[:2] for each in new):
            together = [each for each in new if each[:2] == (code, needs)]
            module = cupy.RawModule(
                code=headers_for(needs) + code,
                options=OPTIONS,
                name_expressions=[each.expression for each in together],
            )
            self._kernels |= {
                (each, device): module.get_function(each.expression) for each in together
            }
        return [self._kernels[each, device] for each in instances]


class _Step:
    """One pass. Its kernel's instance depends on where the arrays lie, and on which are watched."""

    def __init__(self, engine: CudaEngine, launch: Launch, loop: Pass) -> None:
        self._engine, self._loop, self._grid = engine, loop, tiling.grid(loop)
        instance_of(loop)  # It refuses what the device cannot do.
        names, accesses = parameters_of(loop.kernel).names, loop.accesses
        self._scalars = [
            (position, launch.scalars.index(name), loop.types[1 + position])
            for position, name in enumerate(names)
            if name in launch.scalars and position not in {each.position for each in accesses}
        ]
        self._buffers = [each.buffer for each in accesses]
        self._draws = [
            (n, each.position, _drawn_type(each.dtype))
            for n, each in enumerate(accesses)
            if each.role == "drawn"
        ]
        self._packed = [n for n, each in enumerate(accesses) if loop.turns and loop.is_packed(each)]
        self._watchable = [
            (place, buffer, operand.name, buffer >= len(launch.reads))
            for place in checksums.watchable(loop)
            if (buffer := accesses[place].buffer) is not None and buffer < len(launch.operands)
            for operand in [launch.operands[buffer]]
            if np.prod(operand.layout.shape) == np.prod(loop.kept + loop.reduced)
        ]
        self._call = functools.cache(self._new_call)
        self._latest: tuple[Any, dict[int, Sequence[int]]] = (None, {})
        """The last scalars, and their words by position."""

    def run(self, device: int, scalars: Any, arrays: Sequence[Any], buffers: list[Any]) -> None:
        pointers: list[Any] = [
            None if buffer is None else buffers[buffer] for buffer in self._buffers
        ]
        latest, later = self._latest
        if latest is not scalars:
            with np.errstate(over="ignore"):
                later = {p: words_of(dtype.type(scalars[n])) for p, n, dtype in self._scalars}
            self._latest = scalars, later
        for place, position, real in self._draws:
            pointers[place], words = _stream(pointers[place], real)
            later = dict(sorted({**later, position: words}.items()))
        watched: tuple[int, ...] = ()
        if watch := checksums.current.get():
            found = (p for p, b, name, out in self._watchable if watch.claims(name, arrays[b], out))
            watched = tuple(found)
        low_bits = functools.reduce(operator.or_, [pointers[n].ptr for n in self._packed], 0)
        call = self._call(device, low_bits % PACK_BYTES == 0, watched)
        slots = watch.checksum.slots.data if watch and watched else None
        launching.submit(call, [slots, *pointers], [w for words in later.values() for w in words])

    def _new_call(self, device: int, is_aligned: bool, watched: tuple[int, ...]) -> KernelCall:
        loop, grid = self._loop._replace(is_aligned=is_aligned, watched=watched), self._grid
        arguments: list[Sequence[Any]] = [UNUSED] * (len(loop.types) - 1)
        for position, _, dtype in self._scalars:
            arguments[position] = [LATER] * len(words_of(dtype.type(0)))
        for access in (each for each in loop.accesses if each.role != "index"):
            arguments[access.position] = _STREAM if access.role == "drawn" else [ADDRESS]
            if lookup := access.lookup:
                table = [*lookup.lengths, *lookup.strides, *words_of(np.float64(lookup.outside))]
                arguments[access.position] = [ADDRESS] * (1 + len(lookup.indices)) + table
        (kernel,) = self._engine.compiled([instance_of(loop)], device)
        return KernelCall(kernel, grid.blocks, grid.threads, [(ADDRESS, *grid.plan), *arguments])


def _drawn_type(dtype: np.dtype[Any]) -> Any:
    return np.float64 if real_type(dtype) == np.float64 else np.float32


def _stream(draw: Any, real: Any) -> tuple[Any, list[int]]:
    """Its key, if that is on the device, and the other words of its argument."""
    key, number, kind, p, shift, scale = draw
    pointer, key = (None, key) if isinstance(key, int) else (key.data, 0)
    with np.errstate(over="ignore"):
        reals = [*words_of(real(shift)), *words_of(real(scale))]
    return pointer, [key, kind, number, philox.threshold(p), *reals]


def _device_of(launch: Launch, arrays: Sequence[Any]) -> int:
    """The device that holds the arrays, or the current one if there are none."""
    holders = {
        array.data.device_id: operand.name
        for operand, array in zip(launch.operands, arrays)  # noqa: B905 (slow)
        if array is not None and not operand.drawn
    }
    if len(holders) > 1:
        places = " and ".join(f"{name} is on device {device}" for device, name in holders.items())
        raise ValueError(f"arrays must be on one device, but {places}")
    return next(iter(holders)) if holders else cupy.cuda.runtime.getDevice()
