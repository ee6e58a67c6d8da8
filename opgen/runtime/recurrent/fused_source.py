"""Writes a whole scan of one region as one kernel, with the time loop inside, in C or CUDA.

A task takes one row of the frame through all steps, and holds its states in local arrays. On a
GPU several threads share a task. The kernel's argument has the number of tasks and of steps, the
width of a row, the extents that number the tasks, and then for each array its address and its
strides along time and those extents.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgen.runtime.frame import Frame
from opgen.runtime.record import Variant
from opgen.runtime.recurrent.loop import INTERVAL
from opgen.runtime.recurrent.rows import RowPrinter, Slot, arrays_read

Key = tuple[str, str]
"""An array of the kernel: its role, and the region's name for the value that it belongs to."""


class Cell(NamedTuple):
    """A region as a scan uses it. The names are the region's own."""

    variant: Variant
    frame: Frame
    carry: Mapping[str, str]
    emit: Sequence[str]
    timed: frozenset[str]
    gradients: Mapping[str, str]
    """For each input that needs a gradient, the output of the vjp program that gives it."""
    types: Mapping[str, str]
    """The C type in which each input is stored."""
    rank: int
    """The number of extents that number the tasks."""
    has_rows: bool
    """False if each task is a single entry."""
    has_scratch: bool
    """Whether backward puts the states that it recomputes in an array, and not in local memory."""


class Writer:
    """Prints one kernel: `forward` or `backward`, and then `function`."""

    def __init__(self, cell: Cell, params: Mapping[str, object]) -> None:
        self._cell, self.printer = cell, RowPrinter(params)
        self.arrays: dict[Key, int] = {}
        self._pointers: list[str] = []
        self._locals: list[str] = []
        self._lines: list[str] = []

    def _is_wide(self, name: str) -> bool:
        frame, value = self._cell.frame, self._cell.variant.value
        place = frame.place(value.like.get(name, name))
        return not self._cell.has_rows or place.aligned[-1] == frame.shape[-1]

    def _global(self, role: str, name: str, time: str = "") -> Slot:
        """A row of one of the kernel's arrays, at the step `time` if it has a time axis."""
        kind = self._cell.types.get(name, "T") if role == "input" else "T"
        rank, number = self._cell.rank, self.arrays.get((role, name), len(self.arrays))
        base = 3 + rank + number * (2 + rank)
        if (role, name) not in self.arrays:
            self.arrays[role, name] = number
            offsets = "".join(f" + at{d} * words[{base + 2 + d}]" for d in range(rank))
            self._pointers.append(f"char *const a{number} = (char *)words[{base}]{offsets};")
            self._pointers.append(f"const long long pace{number} = words[{base + 1}];")
        moved = f" + ({time}) * pace{number}" if time else ""
        # In the scratch, each thread has places of its own even for what is one entry to a row.
        own = " + OG_FIRST" if self._is_wide(name) or role == "scratch" else ""
        return Slot(f"(({kind} *)(a{number}{moved}){own})", self._is_wide(name))

    def _local(self, name: str, kind: str = "T", count: int = 0) -> Slot:
        slot = Slot(f"v{len(self._locals)}", self._is_wide(name))
        rows = f"[{count}]" if count else ""
        self._locals.append(f"{kind} {slot.pointer}{rows}[{'OG_HELD' if slot.wide else 1}];")
        return slot

    def _set(self, target: Slot, value: object, operator: str = "=") -> None:
        self._lines.append(
            f"OG_ALONG({'width' if target.wide else 1}) {target} {operator} {value};"
        )

    def _inputs(self, names: Sequence[str], known: Mapping[str, Slot]) -> dict[str, Slot]:
        timed = self._cell.timed
        return {
            n: known.get(n) or self._global("input", n, "t" if n in timed else "") for n in names
        }

    def _value(self, states: Mapping[str, Slot], outputs: Mapping[str, Slot]) -> None:
        program = self._cell.variant.value
        reads = self._inputs(arrays_read(program, outputs), states)
        self._lines += self.printer.statements(program, self._cell.frame, reads, outputs)

    def forward(self) -> None:
        cell, lines = self._cell, self._lines
        states = {name: self._local(name) for name in cell.carry}
        outputs = {name: self._local(name) for name in dict.fromkeys(cell.carry.values())}
        for name, state in states.items():
            self._set(state, self._global("input", name))
        lines.append("for (long long t = 0; t < steps; t++) {")
        if cell.gradients:
            lines.append(f"if (t % {INTERVAL} == 0) {{")
            for name, state in states.items():
                self._set(self._global("checkpoint", name, f"t / {INTERVAL}"), state)
            lines.append("}")
        emitted = {name: self._global("emitted", name, "t") for name in cell.emit}
        self._value(states, emitted | outputs)
        for name in (name for name in emitted if name in outputs):
            self._set(emitted[name], outputs[name])
        for name, following in cell.carry.items():
            self._set(states[name], outputs[following])
        lines.append("}")
        for name, state in states.items():
            self._set(self._global("last", name), state)

    def backward(self) -> None:
        cell, lines, program = self._cell, self._lines, self._cell.variant.vjp
        local = () if cell.has_scratch else cell.carry
        history = {name: self._local(name, count=INTERVAL + 1) for name in local}
        moving = {name: self._local(name) for name in cell.carry}
        sums = {
            name: self._local(name, "double")._replace(adds=True)
            for name in cell.gradients
            if name not in (*cell.carry, *cell.timed)
        }

        def states(step: str) -> dict[str, Slot]:
            if cell.has_scratch:
                return {name: self._global("scratch", name, step) for name in cell.carry}
            return {n: s._replace(pointer=f"{s.pointer}[{step}]") for n, s in history.items()}

        for name, slot in moving.items():
            self._set(slot, self._global("last", name))
        for slot in sums.values():
            self._set(slot, 0)
        last = f"(steps - 1) / {INTERVAL} * {INTERVAL}"
        lines.append(f"for (long long start = {last}; start >= 0; start -= {INTERVAL}) {{")
        lines.append(
            f"const long long end = start + {INTERVAL} < steps ? start + {INTERVAL} : steps;"
        )
        for name, slot in states("0").items():
            self._set(slot, self._global("checkpoint", name, f"start / {INTERVAL}"))
        lines.append("for (long long t = start; t < end; t++) {")
        after = states("t - start + 1")
        following = {cell.carry[name]: slot for name, slot in after.items()}
        self._value(states("t - start"), following)
        for name, slot in after.items():
            if following[cell.carry[name]] != slot:
                self._set(slot, following[cell.carry[name]])
        lines += ["}", "for (long long t = end - 1; t >= start; t--) {"]
        reads = arrays_read(program, list(cell.gradients.values()))
        known = states("t - start") | following
        caches = {n: self._local(n) for n in program.caches if n in reads and n not in known}
        self._value(known, caches)
        for output, seed in zip(cell.variant.value.outputs, program.seeds, strict=False):
            terms = [moving[name] for name in cell.carry if cell.carry[name] == output]
            terms += [self._global("emitted", output, "t")] if output in cell.emit else []
            known[seed] = self._local(output)
            self._set(known[seed], " + ".join(map(str, terms)) or 0)
        writes = {
            output: (moving | sums).get(name) or self._global("gradient", name, "t")
            for name, output in cell.gradients.items()
        }
        lines += self.printer.statements(
            program, cell.frame, self._inputs(reads, known | caches), writes
        )
        lines += ["}", "}"]
        for name, slot in (moving | sums).items():
            self._set(self._global("gradient", name), slot)

    def function(self, width: str) -> str:
        """Defines `struct og_scan`, and `run_task` for one task."""
        rank = self._cell.rank
        count = 3 + rank + len(self.arrays) * (2 + rank)
        lines = [
            f"struct og_scan {{ long long words[{count}]; "
            f"double scalars[{len(self.printer.scalars) + 1}]; }};",
            self.printer.definitions,
            "OG_INLINE void run_task(const long long *words, const double *given, long long task)",
            "{",
            f"const long long steps = words[1], width = {width};",
            f"double scalars[{len(self.printer.scalars) + 1}];",
            f"for (int k = 0; k < {len(self.printer.scalars)}; k++) scalars[k] = given[k];",
        ]
        for d in reversed(range(rank)):
            lines.append(f"const long long at{d} = task % words[{3 + d}]; task /= words[{3 + d}];")
        return "\n".join([*lines, *self._pointers, *self._locals, *self._lines, "}", ""])
