"""Renders a `ScanForm` as one CUDA kernel. `templates/cuda/scans.cuh` has what it builds on."""

from __future__ import annotations

from collections.abc import Iterable

from opgen.backends.scan_form import ScanForm
from opgen.runtime.cuda.source import INDENT, listing

_CONDITIONS = {"": "", "last": "if (t.is_last()) ", "earliest": "if (t.is_earliest()) "}


class ScanPrinter:
    """Passes over time take turns in direction. A later one can read an earlier one's states."""

    def __init__(self, form: ScanForm) -> None:
        self._form = form
        live = self._with_their_steps(value for _, value, _ in form.writes.values())
        self._states = {name: state for name, state in form.states.items() if name in live}
        self._first, self._pass_of = min(
            ((reverse, self._passes(reverse)) for reverse in (False, True)),
            key=lambda each: max(each[1].values(), default=0),
        )
        self.passes = max(self._pass_of.values(), default=0) + 1
        self.checkpoints = sum(number < self.passes - 1 for number in self._pass_of.values())
        self._fixed = form.fixed & live
        needs = list(map(self._needs, range(self.passes)))
        self.histories = {
            name: form.new(f"{name}_at")
            for name, number in self._pass_of.items()
            if any(name in later for later in needs[number + 1 :])
        }

    def _with_their_steps(self, values: Iterable[str]) -> set[str]:
        found, known = self._form.needed_for(values), None
        while known != (known := found):
            states = (state for name, state in self._form.states.items() if name in known)
            found = self._form.needed_for(known.union(*(state[:2] for state in states)))
        return found

    def _passes(self, first: bool) -> dict[str, int]:
        """For each state, the earliest that goes its way and has all that it needs."""
        found, known = dict.fromkeys(self._states, 0), None
        reads = {name: self._form.needed_for([s.following]) for name, s in self._states.items()}
        while known != (known := dict(found)):
            for name, state in self._states.items():
                least = max((found[read] for read in reads[name] if read in found), default=0)
                found[name] = least + (least + first + state.reverse) % 2
        return found

    def _writes(self, number: int) -> dict[str, tuple[str, str]]:
        def pass_of(value: str) -> int:
            return max(self._pass_of.get(name, 0) for name in self._form.needed_for([value]))

        writes = self._form.writes.items()
        return {to: (value, end) for to, (_, value, end) in writes if pass_of(value) == number}

    def _own(self, number: int) -> list[str]:
        return [name for name in self._states if self._pass_of[name] == number]

    def _needs(self, number: int) -> set[str]:
        values = [value for value, _ in self._writes(number).values()]
        values += [self._states[name].following for name in self._own(number)]
        return self._form.needed_for(values, self._fixed) - self._fixed

    def text(self, name: str) -> str:
        form = self._form
        parameters = [f"og_read<P, {n}> {array}" for n, array in enumerate(form.arrays)]
        parameters += [
            f"og_write<P, {n}> {to}" for n, to in enumerate(form.writes, len(parameters))
        ]
        parameters += [f"{form.types[scalar]} {scalar}" for scalar in form.scalars]
        parameters += [f"og_lanes {row}" for row in form.joins]
        spelt = {name: name for name in (*form.assignments, *form.scalars, *form.states)}
        spelt |= {array: f"{array}[t]" for array in form.arrays}
        direction = "OG_BACKWARDS" if self._first else "OG_FORWARDS"
        body = [f"og_time<P> t(loop, {self.passes}, {direction});"]
        body += self._assignments(self._fixed, spelt)
        body += [f"T {name} = {spelt[state.initial]};" for name, state in self._states.items()]
        body += [f"T {history}[P::stretch];" for history in self.histories.values()]
        passes = (line for number in range(self.passes) for line in self._pass(number, spelt))
        body += ["while (t.next_stretch()) {", *(INDENT + line for line in passes), "}"]
        lines = ["", "template <typename T, typename P> __global__ void OG_LOOP_BOUNDS"]
        lines += listing(f"{name}(", ["og_loop<P> loop", *parameters], ") {")
        return "\n".join([*lines, *(INDENT + line for line in body), "}"])

    def _assignments(self, wanted: set[str], spelt: dict[str, str]) -> list[str]:
        return [
            f"const {c_type} {name} = {code.format_map(spelt)};"
            for name, c_type, code, _ in self._form.assignments.values()
            if name in wanted
        ]

    def _pass(self, number: int, spelt: dict[str, str]) -> list[str]:
        own, histories = self._own(number), self.histories
        spelt = spelt | {
            n: f"{history}[t.slot]" for n, history in histories.items() if n not in own
        }
        lines = [f"{histories[name]}[t.slot] = {name};" for name in own if name in histories]
        lines += self._assignments(self._needs(number), spelt)
        lines += [
            f"{_CONDITIONS[end]}{to}.put(t, {spelt[value]});"
            for to, (value, end) in self._writes(number).items()
        ]
        following = {name: spelt[self._states[name].following] for name in own}
        for name, value in following.items():
            # All states change at once.
            if value in own:
                following[name] = self._form.new(f"old_{value}")
                lines.append(f"const T {following[name]} = {value};")
        lines += [f"{name} = {value};" for name, value in following.items()]
        head = f"for (t.start({', '.join([str(number), *own])}); t.has_step(); t.step()) {{"
        return [head, *(INDENT + line for line in lines), "}"]
