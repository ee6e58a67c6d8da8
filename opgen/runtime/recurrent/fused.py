"""Runs a plain scan whose cell has no product as one kernel, on the CPU or on a GPU."""

from __future__ import annotations

import hashlib
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgen.runtime import layouts
from opgen.runtime.arrays import compiled as native
from opgen.runtime.cuda.headers import OPTIONS, headers_for, template
from opgen.runtime.library import remember
from opgen.runtime.planner import Shape
from opgen.runtime.recurrent.fused_source import Cell, Key, Writer
from opgen.runtime.recurrent.interpreter import Call, Squeeze, Totals, Values, sum_to
from opgen.runtime.recurrent.loop import INTERVAL
from opgen.runtime.recurrent.machine import Machine
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.rows import axes_used, stored, stored_type, works_by_rows
from opgen.runtime.recurrent.shapes import variant_of
from opgen.runtime.recurrent.timeline import Looped, Timeline, moved

# A native task holds INTERVAL rows of each state on its stack. A warp holds a row in registers.
_WIDEST_NATIVE_ROW, _WIDEST_CUDA_ROW = 1024, 64
_BLOCK, _WARP = 128, 32
# The driver reserves a kernel's local memory for every thread that the device can hold. States of
# more bytes than this go to a scratch array, which is only as large as the call and as long-lived.
_MOST_LOCAL_HISTORY = 640
_is_aligned = operator.attrgetter("flags.aligned")
_device_address = operator.attrgetter("data.ptr")


def can_run(plan: Plan, machine: Machine) -> bool:
    if machine.target is None or plan.scan.layers or not plan.loop:
        return False
    step, *rest = plan.loop
    if not isinstance(step, Call) or not all(isinstance(other, Squeeze) for other in rest):
        return False
    frame, variant = plan.shapes.frames[step.outputs[0]], variant_of(step.op.record, machine.dtype)
    own = _own_names(plan)
    results = [own.get(name) for name in (*plan.carry.values(), *plan.emit)]
    if not set(step.outputs).issuperset(results) or not set(plan.carry).issubset(step.inputs):
        return False
    places = frame.places
    if not works_by_rows(variant, frame) or (machine.xp is np and not machine.is_native):
        return False
    if axes_used(variant) and frame.shape[-1] > (
        _WIDEST_NATIVE_ROW if machine.is_native else _WIDEST_CUDA_ROW
    ):
        return False
    rows = slice(-1 if axes_used(variant) else None)
    whole = all(places[name].aligned[rows] == frame.shape[rows] for name in step.outputs)
    return whole and all(
        places[own[s]].aligned == places[own[n]].aligned for s, n in plan.carry.items()
    )


def _own_names(plan: Plan) -> dict[str, str]:
    """The region's name for each of the loop's values."""
    step, *squeezes = plan.loop
    assert isinstance(step, Call)
    inputs = (given.name for given in step.op.record.signature.inputs)
    names = dict(zip(step.inputs, inputs, strict=True)) | {name: name for name in step.outputs}
    return names | {squeeze.outputs[0]: squeeze.inputs[0] for squeeze in squeezes}


def run_loop(
    plan: Plan, values: Values, timeline: Timeline, active: frozenset[str], machine: Machine
) -> Looped:
    scan, steps = prepared(plan, active, machine), timeline.length
    shapes = scan.shapes
    arrays = {("input", name): values[name] for name in (*plan.external, *plan.carry)}
    for name in plan.carry if active else ():
        arrays["checkpoint", name] = machine.empty((-(-steps // INTERVAL), *shapes[name]))
    states = {("last", name): machine.empty(shapes[name]) for name in plan.carry}
    emitted = {("emitted", name): scan.over_time(steps, shapes[name]) for name in plan.emit}
    scan.forward.run(steps, arrays | states | emitted)
    keys = [*states, *emitted]

    def backward(of_states: Sequence[Any], of_emitted: Sequence[Any], totals: Totals) -> None:
        given = dict(arrays)
        for key, seed in zip(keys, [*of_states, *of_emitted], strict=True):
            given[key] = machine.zeros(shapes[key[1]]) if seed is None else seed
        for name, (shape, _) in scan.gradients.items():
            timed = name in plan.timed
            given["gradient", name] = (
                scan.over_time(steps, shape) if timed else machine.empty(shape)
            )
        for name in plan.carry if scan.cell.has_scratch else ():
            given["scratch", name] = scan.scratch(steps)
        assert scan.backward is not None
        scan.backward.run(steps, given)
        for name, (_, is_finished) in scan.gradients.items():
            gradient = given["gradient", name]
            totals.add(name, gradient if is_finished else scan.finished(gradient, name))

    return Looped([*states.values()], [*emitted.values()], backward if active else None)


def prepared(plan: Plan, active: frozenset[str], machine: Machine) -> _Scan:
    key = (_Scan, active, machine.target)
    if key not in plan.prepared:
        plan.prepared[key] = _Scan(plan, active, machine)
    return plan.prepared[key]


class _Scan:
    """The kernels of one plan, and how its arrays divide into tasks and rows."""

    def __init__(self, plan: Plan, active: frozenset[str], machine: Machine) -> None:
        step = plan.loop[0]
        assert isinstance(step, Call)
        self._plan, self._machine = plan, machine
        self.own = own = _own_names(plan)
        frame, variant = (
            plan.shapes.frames[step.outputs[0]],
            variant_of(step.op.record, machine.dtype),
        )
        length = frame.shape[-1]
        if axes_used(variant):
            self.width = length
        else:
            widths = range(min(length, _WIDEST_NATIVE_ROW if machine.is_native else 1), 0, -1)
            self.width = next(width for width in widths if length % width == 0)
        self.extents = (*frame.shape[:-1], length // self.width)
        self.lanes = min(1 << (self.width - 1).bit_length(), _WARP)
        self.held = -(-self.width // self.lanes)
        """On a GPU, each of `lanes` threads holds this many entries of a row."""
        history = (INTERVAL + 1) * len(plan.carry) * self.held * machine.dtype.itemsize
        inputs = step.op.record.signature.inputs
        moving = [given.name for given in inputs if "float" in given.forms and not given.const]
        needed = {own[name] for name in step.inputs if name in active}
        self.cell = Cell(
            variant,
            frame,
            {own[state]: own[following] for state, following in plan.carry.items()},
            [own[name] for name in plan.emit],
            frozenset(own[name] for name in step.inputs if name in plan.timed),
            {n: g for n, g in zip(moving, variant.vjp.outputs, strict=True) if n in needed},
            {own[name]: stored_type(plan.shapes.forms[name].dtype) for name in step.inputs},
            len(self.extents),
            self.width > 1,
            not machine.is_native and history > _MOST_LOCAL_HISTORY,
        )
        self.shapes = {name: plan.shapes[name] for name in own}
        # Each task writes its own part, and what was broadcast among tasks is summed after.
        self.gradients = {
            n: self._unshared(n) for n in step.inputs if own[n] in self.cell.gradients
        }
        writers = [Writer(self.cell, plan.constants) for _ in range(2 if active else 1)]
        for writer, write in zip(writers, (Writer.forward, Writer.backward), strict=False):
            write(writer)
        if machine.is_native:
            native.compile_together([*map(_c_source, writers)], machine.dtype, with_driver=False)
        self.forward = _Kernel(self, writers[0], machine)
        self.backward = _Kernel(self, writers[1], machine) if active else None

    def named(self, role: str, own: str) -> str:
        """The loop's name for an array of the kernel."""
        plan = self._plan
        names = plan.emit if role == "emitted" else plan.loop[0].inputs
        return next(name for name in names if self.own[name] == own)

    def over_time(self, steps: int, shape: Shape) -> Any:
        """An array with time first, that lies in memory as the caller will see it."""
        axis = self._plan.scan.axis % (len(shape) + 1)
        axis = 0 if axis == len(shape) else axis
        return moved(self._machine.empty((*shape[:axis], steps, *shape[axis:])), axis, 0)

    def scratch(self, steps: int) -> Any:
        """Room for one state at each step between two checkpoints."""
        *outer, parts = self.extents
        row = parts * self.lanes * self.held
        return self._machine.empty((min(steps, INTERVAL) + 1, *outer, row))

    def _unshared(self, name: str) -> tuple[Shape, bool]:
        """The shape in which tasks write a gradient, and whether that is all it needs."""
        frame, place = self.cell.frame, self.cell.frame.places[self.own[name]]
        is_wide = place.aligned[-1] == frame.shape[-1]
        shape = frame.shape if is_wide else (*frame.shape[:-1], self.extents[-1])
        return shape, shape == self.shapes[name] and place.axes == tuple(range(len(shape)))

    def view(self, array: Any, role: str, name: str) -> Any:
        """`array`, perhaps with time in front, as the kernel indexes it."""
        if role in ("gradient", "scratch"):
            return self._split(array)
        array = stored(array, self._machine.dtype)
        place, lead = (
            self.cell.frame.places[self.own[name]],
            array.ndim - len(self._plan.shapes[name]),
        )
        if list(place.axes) != sorted(place.axes):
            order = (*range(lead), *(lead + np.argsort(place.axes)).tolist())
            array = stored(array.transpose(order), array.dtype)
        return self._split(array.reshape(*array.shape[:lead], *place.aligned))

    def finished(self, array: Any, name: str) -> Any:
        """A gradient as tasks wrote it, summed, and in its value's own axes."""
        place = self.cell.frame.places[self.own[name]]
        lead = array.shape[: array.ndim - len(place.aligned)]
        array = sum_to(array, (*lead, *place.aligned))
        absent = [axis for axis in range(len(place.aligned)) if axis not in place.axes]
        order = (*range(len(lead)), *(len(lead) + axis for axis in (*place.axes, *absent)))
        return array.transpose(order).reshape((*lead, *self._plan.shapes[name]))

    def _split(self, array: Any) -> Any:
        """From the frame's axes to (time, *extents, row), where any length may be 1."""
        parts = min(self.extents[-1], array.shape[-1])
        time = () if array.ndim > len(self.extents) else (1,)
        return array.reshape(*time, *array.shape[:-1], parts, array.shape[-1] // parts)


class _Kernel:
    def __init__(self, scan: _Scan, writer: Writer, machine: Machine) -> None:
        self._scan, self._machine = scan, machine
        self._keys = [(role, scan.named(role, name)) for role, name in writer.arrays]
        self._words: dict[Any, list[int]] = {}
        """For each layout of the arrays that needs no copy, the argument but for the addresses."""
        self._scalars = np.array([*writer.printer.scalars, 0.0]).view(np.int64).tolist()
        if machine.is_native:
            self._function = native.kernels(_c_source(writer), machine.dtype).og_scan
        else:
            name, self.code = _cuda_source(writer, scan, machine)
            self._raw = machine.xp.RawKernel(self.code, name, options=OPTIONS)

    def run(self, steps: int, arrays: dict[Key, Any]) -> None:
        machine, extents = self._machine, self._scan.extents
        given = list(map(arrays.__getitem__, self._keys))
        address = native.address if machine.xp is np else _device_address
        key, tasks = (steps, layouts.key(given)), math.prod(extents)
        words = self._words.get(key) if machine.xp is np and all(map(_is_aligned, given)) else None
        if words is None:
            views = [self._scan.view(a, *names) for a, names in zip(given, self._keys, strict=True)]
            words = [tasks, steps, self._scan.width, *extents]
            for view in views:
                pairs = zip(view.shape[:-1], view.strides, strict=False)
                words += [0, *(stride if length > 1 else 0 for length, stride in pairs)]
            if list(map(address, views)) == list(map(address, given)):
                remember(self._words, key, words)
            given = views
        words = [*words]
        words[3 + len(extents) :: 2 + len(extents)] = map(address, given)
        words += self._scalars
        if machine.is_native:
            assert machine.target is not None
            native.run(self._function, machine.target, words)
        else:
            # CuPy passes a NumPy array of one entry by value.
            argument = np.array([(words,)], [("words", np.int64, (len(words),))])
            self._raw((-(-tasks * self._scan.lanes // _BLOCK),), (_BLOCK,), (argument,))


_CUDA_ENTRY = """(const og_scan scan) {
    const long long task = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / lanes;
    if (task < scan.words[0]) run_task(scan.words, scan.scalars, task);
}"""


def _c_source(writer: Writer) -> str:
    return writer.function("words[2]") + template("scan/tasks.h")


def _cuda_source(writer: Writer, scan: _Scan, machine: Machine) -> tuple[str, str]:
    """The kernel's name and text."""
    text = (
        f"{template('scan/rows.cuh')}\ntypedef {native.c_type(machine.dtype)} T;\n"
        f"constexpr int lanes = {scan.lanes}, held = {scan.held};\n"
        + writer.function(f"min(held, {scan.width} - OG_FIRST)")
    )
    name = f"og_scan_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    scoped = f'namespace {name}_ {{\n{text}\nextern "C" __global__ void {name}{_CUDA_ENTRY}\n}}\n'
    return name, headers_for(writer.printer.calls) + scoped
