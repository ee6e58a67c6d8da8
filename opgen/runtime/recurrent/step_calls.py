"""Writes the list of calls that the native time loop makes at each step. See `scan/driver.c`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from opgen.runtime.record import Program
from opgen.runtime.recurrent import native
from opgen.runtime.recurrent.interpreter import Call, Split
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.record import Product
from opgen.runtime.recurrent.rows import RowPrinter, Slot, arrays_read, stored_type
from opgen.runtime.recurrent.shapes import variant_of

Role = Literal["value", "gradient", "state", "emitted", "matrix", "transposed"]
Key = tuple[Role, str]


class Tile(NamedTuple):
    """Some columns of a buffer."""

    buffer: Key
    width: int
    timed: bool
    """Whether the buffer has rows for all steps. If not, each step uses the same ones."""
    column: int = 0
    type: str = "T"


class Calls:
    """One pass over time: its calls, and the buffers that they use."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._dtype = plan, plan.problem.compute
        self._printer = RowPrinter(plan.constants)
        self._functions: list[str] = []
        self._calls: list[tuple[str, int, int, list[Tile]]] = []
        self.buffers: dict[Key, Tile] = {}
        self.work = 0
        """Roughly, the multiplications for one row at one step."""

    def add(self, function: str, tiles: list[Tile], width: int, *scalars: float) -> None:
        self._calls.append((function, width, len(self._printer.scalars) if scalars else 0, tiles))
        self._printer.scalars += scalars
        self.work += width * int(scalars[0] if scalars else 1)

    def add_region(
        self,
        step: Call,
        program: Program,
        reads: Mapping[str, Tile],
        writes: Mapping[str, tuple[Tile, bool]],
    ) -> None:
        """`writes` also say whether to add to their tile."""
        frame = self._plan.shapes.frames[step.outputs[0]]
        width, tiles = frame.shape[-1], [*reads.values(), *(tile for tile, _ in writes.values())]
        slots = [Slot(f"p{index}", tile.width == width) for index, tile in enumerate(tiles)]
        targets = {
            name: slot._replace(adds=adds)
            for (name, (_, adds)), slot in zip(writes.items(), slots[len(reads) :], strict=True)
        }
        lines = self._printer.statements(
            program, frame, dict(zip(reads, slots, strict=False)), targets
        )
        pointers = [
            f"{tile.type} *const p{index} = OG_ROW_OF({tile.type}, tiles[{index}], line);"
            for index, tile in enumerate(tiles)
        ]
        name = f"region{len(self._functions)}"
        head = [f"OG_STEP_CALL({name}) {{", "for (ptrdiff_t line = 0; line < lines; line++) {"]
        self._functions.append("\n".join([*head, *pointers, *lines, "}}"]))
        self.add(name, tiles, width)
        self.work += 200 * width

    def finish(self) -> None:
        source = "\n".join([self._printer.definitions, *self._functions])
        driver, own = native.driver(self._dtype), native.kernels(source, self._dtype)
        self.order = list(dict.fromkeys(t.buffer for *_, tiles in self._calls for t in tiles))
        """The buffers, as the calls number them."""
        words = []
        for function, width, scalar, tiles in self._calls:
            library = driver if function.startswith("og_") else own
            words += [native.function_address(library, function), width, scalar, len(tiles)]
            for tile in tiles:
                offset = tile.column * self._dtype.itemsize
                words += [self.order.index(tile.buffer), offset, tile.timed]
        self._arrays = np.array([*words, 0], np.int64), np.array([*self._printer.scalars, 0.0])
        self.addresses = [native.address(array) for array in self._arrays]

    def buffer(self, key: Key, width: int, timed: bool) -> Tile:
        """One that the pass allocates."""
        return self.buffers.setdefault(key, Tile(key, width, timed))


class StepCalls:
    """The forward pass, and if any value is `active`, the backward pass."""

    def __init__(self, plan: Plan, active: Collection[str]) -> None:
        self._plan, self._active = plan, active
        self.values: dict[str, Tile] = {}
        self.gradients: dict[str, Tile] = {}
        self._whole = {
            part: s.inputs[0] for s in plan.loop if isinstance(s, Split) for part in s.outputs
        }
        self.weighted = [s for s in plan.loop if isinstance(s, Product) and s.inputs[1] in active]
        """The products whose matrix gets a gradient, which is formed after the loop."""
        kept = {*plan.emit, *(step.inputs[0] for step in self.weighted)}
        for step in plan.loop:
            if isinstance(step, Call) and step.outputs[0] in active:
                names = self._names(step)
                kept.update(names[n] for n in self._gradient_reads(step) if n in names)
        self._kept = kept | {self._whole[name] for name in kept if name in self._whole}
        products = [step for step in plan.loop if isinstance(step, Product)]
        self.matrices = list(dict.fromkeys(step.inputs[1] for step in products))
        read = {n for step in plan.loop if not isinstance(step, Product) for n in step.inputs}
        read |= {*plan.carry.values(), *plan.emit, *(step.inputs[0] for step in products)}
        self.rows = [name for name in plan.external if name in read]
        """The external values that are read row by row."""
        self.forward = self._forward()
        self.backward = self._backward() if active else None

    def _width(self, name: str) -> int:
        return (1, *self._plan.shapes[name])[-1]

    def _programs(self, step: Call) -> Any:
        return variant_of(step.op.record, self._plan.problem.compute)

    def _names(self, step: Call) -> dict[str, str]:
        """The loop's name for each input, output and row statistic of a region."""
        inputs = (given.name for given in step.op.record.signature.inputs)
        names = {
            name: f"{name} of {step.outputs[0]}" for name in self._programs(step).value.outputs
        }
        return (
            names
            | {name: name for name in step.outputs}
            | dict(zip(inputs, step.inputs, strict=True))
        )

    def _gradient_writes(self, step: Call) -> dict[str, str]:
        """For each output of the region's vjp that is needed, the value that it belongs to."""
        given = zip(step.op.record.signature.inputs, step.inputs, strict=True)
        moving = [name for item, name in given if "float" in item.forms and not item.const]
        pairs = zip(self._programs(step).vjp.outputs, moving, strict=True)
        return {output: name for output, name in pairs if name in self._active}

    def _gradient_reads(self, step: Call) -> list[str]:
        return arrays_read(self._programs(step).vjp, self._gradient_writes(step))

    def _split(self, step: Split, tiles: dict[str, Tile]) -> None:
        whole = tiles[step.inputs[0]]
        for name, start, end in zip(step.outputs, step.edges, step.edges[1:], strict=False):
            tiles[name] = whole._replace(width=end - start, column=start)

    def _forward(self) -> Calls:
        plan, calls, values = self._plan, Calls(self._plan), self.values

        def new(name: str, width: int) -> Tile:
            values[name] = calls.buffer(("value", name), width, name in self._kept)
            return values[name]

        for name in plan.external:
            kind = stored_type(plan.shapes.forms[name].dtype)
            values[name] = Tile(("value", name), self._width(name), name in plan.timed, type=kind)
        states = {name: Tile(("state", name), self._width(name), False) for name in plan.carry}
        for name, state in states.items():
            calls.add("og_copy", [state, new(name, state.width)], state.width)
        for step in plan.loop:
            if isinstance(step, Split):
                self._split(step, values)
            elif isinstance(step, Product):
                left, width = values[step.inputs[0]], self._width(step.outputs[0])
                tiles = [
                    left,
                    Tile(("matrix", step.inputs[1]), 0, False),
                    new(step.outputs[0], width),
                ]
                calls.add("og_product", tiles, width, left.width, 0)
            elif isinstance(step, Call):
                program, names = self._programs(step).value, self._names(step)
                frame = plan.shapes.frames[step.outputs[0]]
                writes = {
                    name: (
                        new(names[name], frame.place(program.like.get(name, name)).aligned[-1]),
                        False,
                    )
                    for name in program.outputs
                    if name in step.outputs or names[name] in self._kept
                }
                reads = {name: values[names[name]] for name in arrays_read(program, writes)}
                calls.add_region(step, program, reads, writes)
        for name, following in plan.carry.items():
            calls.add("og_copy", [values[following], states[name]], states[name].width)
        self.emitted: list[Key] = []
        for name in plan.emit:
            tile = values[name]
            if name in plan.external or name in self._whole:
                tile = calls.buffer(("emitted", name), tile.width, True)
                calls.add("og_copy", [values[name], tile], tile.width)
            self.emitted.append(tile.buffer)
        calls.finish()
        return calls

    def _backward(self) -> Calls:
        plan, calls, gradients, active = self._plan, Calls(self._plan), self.gradients, self._active
        timed = plan.timed | {step.outputs[0] for step in self.weighted}
        self.external = [name for name in self.rows if name in active]
        for name in (*self.external, *plan.carry, *(n for step in plan.loop for n in step.outputs)):
            if name in active and name not in self._whole:
                gradients[name] = calls.buffer(("gradient", name), self._width(name), name in timed)
        for step in plan.loop:
            if isinstance(step, Split) and step.inputs[0] in active:
                self._split(step, gradients)
        # What is the same at every step has one running sum for each sequence.
        written = {name for name in self.external if name not in plan.timed}

        def target(name: str) -> tuple[Tile, bool]:
            adds = name in written
            written.add(name)
            return gradients[name], adds

        def complete(name: str) -> Tile:
            if not target(name)[1]:
                calls.add("og_clear", [gradients[name]], gradients[name].width)
            return gradients[name]

        seeds = [(Tile(("state", s), 0, False), name) for s, name in plan.carry.items()]
        seeds += [(Tile(("emitted", str(i)), 0, True), name) for i, name in enumerate(plan.emit)]
        for seed, name in seeds:
            if name in active:
                tile, adds = target(name)
                calls.add("og_add" if adds else "og_copy", [seed, tile], tile.width)
        for step in (step for step in reversed(plan.loop) if step.outputs[0] in active):
            cotangents = [complete(name) for name in step.outputs]
            if isinstance(step, Split):
                written.add(step.inputs[0])
            elif isinstance(step, Product) and step.inputs[0] in active:
                tile, adds = target(step.inputs[0])
                tiles = [cotangents[0], Tile(("transposed", step.inputs[1]), 0, False), tile]
                calls.add("og_product", tiles, tile.width, cotangents[0].width, adds)
            elif isinstance(step, Call) and (outputs := self._gradient_writes(step)):
                program, names = self._programs(step).vjp, self._names(step)
                given = dict(zip(program.seeds, cotangents, strict=True))
                reads = {
                    n: given.get(n) or self.values[names[n]] for n in self._gradient_reads(step)
                }
                calls.add_region(step, program, reads, {o: target(n) for o, n in outputs.items()})
        for name in self.external:
            complete(name)
        for name in plan.carry:
            tile = complete(name)
            calls.add("og_copy", [tile, Tile(("state", name), 0, False)], tile.width)
        calls.finish()
        return calls
