"""Decides the calls that the native time loop makes, and where each value and gradient lies."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from opgen.runtime.arrays import compiled as native
from opgen.runtime.recurrent.interpreter import Call, Split
from opgen.runtime.recurrent.matrices import Matrices
from opgen.runtime.recurrent.passes import SCRATCH, SUMS, Key, Pass, Span, Stage, Tile
from opgen.runtime.recurrent.plans import Plan
from opgen.runtime.recurrent.record import Product
from opgen.runtime.recurrent.rows import arrays_read, stored_type
from opgen.runtime.recurrent.shapes import variant_of


class StepCalls:
    """The forward pass, and if any value is `active`, the backward pass."""

    def __init__(self, plan: Plan, matrices: Matrices, active: Collection[str]) -> None:
        self._plan, self._matrices, self._active = plan, matrices, active
        self.values: dict[str, Tile] = {}
        self.gradients: dict[str, Tile] = {}
        self._whole = {
            part: s.inputs[0] for s in plan.loop if isinstance(s, Split) for part in s.outputs
        }
        products = [*matrices.lifted, *(step for step in plan.loop if isinstance(step, Product))]
        self.weighted = [step for step in products if step.inputs[1] in active]
        """The products whose matrix gets a gradient."""
        self._lifted = {step.outputs[0] for step in matrices.lifted}
        self.external = [n for n in matrices.rows if n in active and n not in self._lifted]
        """The values from outside the loop that get a gradient at each step."""
        kept = {*plan.emit, *(step.inputs[0] for step in self.weighted)}
        for step in plan.loop:
            if isinstance(step, Call) and step.outputs[0] in active:
                names = self._names(step)
                kept.update(names[n] for n in self._gradient_reads(step) if n in names)
        self._kept = kept | {self._whole[name] for name in kept if name in self._whole}
        self.forward = self._forward()
        self.backward = self._backward() if active else None
        passes = [each for each in (self.forward, self.backward) if each is not None]
        sources = [each.source for each in passes]
        native.compile_together(sources, plan.problem.compute, with_driver=True)
        for each in passes:
            each.finish()

    def is_by_columns(self, step: Product) -> bool:
        """Whether to form the transpose of its matrix's gradient, whose parts are then dense."""
        parts = self._matrices.parts[step.inputs[1]]
        return len(parts) > 1 or parts[0].is_transposed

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
            tiles[name] = whole._replace(width=end - start, column=whole.column + start)

    def _forward(self) -> Pass:
        plan, calls, values = self._plan, Pass(self._plan, is_backward=False), self.values

        def new(name: str, width: int) -> Tile:
            if name in self._kept or name in self._lifted:
                span = Span.STEPS if name in self._kept else Span.STRETCH
                values[name] = calls.buffer(("value", name), width, span)
            else:
                values[name] = calls.columns(SCRATCH, width)
            return values[name]

        def multiply(step: Product, stage: Stage) -> None:
            (result,), (left, matrix) = step
            parts, to = self._matrices.parts[matrix], new(result, self._width(result))
            calls.add_product(values[left], matrix, parts, to, False, stage)

        for name in (*self._matrices.rows, *(step.inputs[0] for step in self._matrices.lifted)):
            kind = stored_type(plan.shapes.forms[name].dtype)
            span = Span.STEPS if name in plan.timed else Span.SEQUENCES
            values[name] = Tile(("value", name), self._width(name), span, type=kind)
        for product in self._matrices.lifted:
            multiply(product, "before")
        states = {n: Tile(("state", n), self._width(n), Span.SEQUENCES) for n in plan.carry}
        for name, state in states.items():
            calls.add("og_copy", [state, new(name, state.width)], state.width)
        for step in plan.loop:
            if isinstance(step, Split):
                self._split(step, values)
            elif isinstance(step, Product):
                multiply(step, "steps")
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
                tile = calls.buffer(("emitted", name), tile.width, Span.STEPS)
                calls.add("og_copy", [values[name], tile], tile.width)
            self.emitted.append(tile.buffer)
        return calls

    def _place_gradient(self, name: str, calls: Pass) -> Tile:
        key: Key = ("gradient", name)
        if name in self.external:
            if name in self._plan.timed:
                return calls.buffer(key, self._width(name), Span.STEPS)
            return calls.columns(SUMS, self._width(name))
        if name in self._lifted or any(name in step.outputs for step in self.weighted):
            return calls.buffer(key, self._width(name), Span.STRETCH)
        return calls.columns(SCRATCH, self._width(name))

    def _backward(self) -> Pass:
        plan, gradients, active = self._plan, self.gradients, self._active
        calls, parts = Pass(plan, is_backward=True), self._matrices.parts
        outside = [name for name in self._matrices.rows if name in active]
        for name in (*outside, *plan.carry, *(n for step in plan.loop for n in step.outputs)):
            if name in active and name not in self._whole:
                gradients[name] = self._place_gradient(name, calls)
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

        seeds = [(Tile(("state", s), 0, Span.SEQUENCES), name) for s, name in plan.carry.items()]
        seeds += [(Tile(("seed", name), 0, Span.STEPS), name) for name in plan.emit]
        for seed, name in seeds:
            if name in active:
                tile, adds = target(name)
                calls.add("og_add" if adds else "og_copy", [seed, tile], tile.width)
        for step in (step for step in reversed(plan.loop) if step.outputs[0] in active):
            cotangents = [complete(name) for name in step.outputs]
            if isinstance(step, Split):
                written.add(step.inputs[0])
            elif isinstance(step, Product) and step.inputs[0] in active:
                left, matrix = step.inputs
                calls.add_product(cotangents[0], matrix, parts[matrix], *target(left), "steps")
            elif isinstance(step, Call) and (outputs := self._gradient_writes(step)):
                program, names = self._programs(step).vjp, self._names(step)
                given = dict(zip(program.seeds, cotangents, strict=True))
                reads = {
                    n: given.get(n) or self.values[names[n]] for n in self._gradient_reads(step)
                }
                calls.add_region(step, program, reads, {o: target(n) for o, n in outputs.items()})
        for name in outside:
            complete(name)
        for name in plan.carry:
            tile = complete(name)
            calls.add("og_copy", [tile, Tile(("state", name), 0, Span.SEQUENCES)], tile.width)
        for (result,), (left, matrix) in self._matrices.lifted:
            if left in active:
                tile = calls.buffer(("left", result), self._width(left), Span.STEPS)
                calls.add_product(gradients[result], matrix, parts[matrix], tile, False, "after")
        for product in self.weighted:
            pair = [self.values[product.inputs[0]], gradients[product.outputs[0]]]
            first, second = pair[::-1] if self.is_by_columns(product) else pair
            calls.add_outer(first, second, ("right", product.outputs[0]))
        return calls
