"""Prints the passes of a loop as C functions, each of which takes a `visit` of visit.h."""

from __future__ import annotations

from collections.abc import Sequence

from opgen.runtime.loops.schedule import Block, Life, Pass, Schedule, is_on_trial
from opgen.runtime.loops.work import BodyCall, Operation, Scalar, Value
from opgen.runtime.native.bodies import Bodies

STAGES = ("before", "steps", "after")
# Arrays in one nest. With more, four vectors of each do not fit in the registers.
_MOST_INTERLEAVED = 12


class Source:
    """The text holds no length and no stride, so it serves every size."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._time = schedule, schedule.roles.time
        kept = (value for value, life in schedule.lives.items() if life != Life.REGISTER)
        self.buffers = {v: n for n, v in enumerate([*schedule.given, *schedule.results, *kept])}
        self.scalars: list[Scalar] = []
        self.products: list[Operation] = []
        self.lanes: list[int] = []
        self._bodies = Bodies("body{}")
        self._used: dict[int, None] = {}
        functions = []
        for number, each in enumerate(schedule.passes):
            time = "v->end - 1 - (n - v->start)" if each.reverse else "n"
            steps = [
                *self._once("v->is_first", each.start),
                f"OG_EACH_STEP {{ const word t = {time};",
                *self._fetches(each),
                *(line for block in each.steps for line in self._block(block, "lines")),
                "}",
                *self._once("v->is_last", each.end),
            ]
            functions.append(self._function(f"steps{number}", steps))
            for stage, blocks in (("before", each.before), ("after", each.after)):
                if lines := [line for block in blocks for line in self._lifted(block)]:
                    functions.append(self._function(f"{stage}{number}", lines))
        self.text = "\n".join([*self._bodies.definitions(), *functions, ""])

    def _function(self, name: str, lines: Sequence[str]) -> str:
        head = [f"void {name}(const visit *restrict v) {{", "OG_BEFORE_STEPS"]
        head += [f"const word width{n} = v->widths[{n}];" for n in range(len(self.lanes))]
        head += [f"const double s{n} = v->scalars[{n}];" for n in range(len(self.scalars))]
        head += [f"const strided a{n} = v->at[{n}];" for n in self._used]
        self._used = {}
        return "\n".join([*head, *lines, "}"])

    def _fetches(self, each: Pass) -> list[str]:
        """A tile's rows lie far apart in the program's arrays, too far for the processor."""
        roles, ahead = self._schedule.roles, "t - OG_AHEAD" if each.reverse else "t + OG_AHEAD"
        used = (v for block in each.steps for o in block for v in (*o.reads, o.result))
        return [
            f"og_fetch(OG_TILE({self._at(value)}, {ahead}));"
            for value in dict.fromkeys(used)
            if value.array and self._time in value.axes and not (roles.has_products or roles.turns)
        ]

    def _once(self, condition: str, operations: Sequence[Operation]) -> list[str]:
        blocks = (self._nest([operation], is_start=True) for operation in operations)
        return [f"if ({condition}) {{ const word t = 0;", *(n for b in blocks for n in b), "}"]

    def _lifted(self, block: Block) -> list[str]:
        if block[0].kind == "product":
            product = self._block(block, "lines * (v->end - t)")
            return ["{ const word t = v->start;", *product, "}"]
        return ["OG_EACH_STEP { const word t = n;", *self._block(block, "lines"), "}"]

    def _block(self, block: Block, rows: str) -> list[str]:
        first = block[0]
        if first.kind == "product":
            self.products.append(first)
            left, result = (f"OG_TILE({self._at(v)}, t)" for v in (first.reads[0], first.result))
            return [f"v->multiply(v, {len(self.products) - 1}, {left}, {result}, {rows});"]
        if first.kind == "flip":
            to, entry = map(self._at_place, (first.result, *first.reads))
            return [f"for (word line = 0; line < lines; line++) {to} = {entry};"]
        lines = self._fold(first) if first.kind == "fold" else self._nest(block)
        if not is_on_trial(first):
            return lines
        trial = ["{ int failed = 0; { const og_trial og_on_trial = &failed;", *lines, "}"]
        return [*trial, "if (failed) {", *lines, "}}"]

    def _at(self, value: Value) -> str:
        self._used[self.buffers[value]] = None
        return f"a{self.buffers[value]}"

    def _row(self, value: Value, time: str = "t") -> str:
        time = time if self._time in value.axes else "0"
        return f"OG_ROW({value.type}, {self._at(value)}, {time}, line)"

    def _at_place(self, value: Value) -> str:
        """Its entry number `line`, if it lies along either the lines or the lanes."""
        return f"{self._row(value)}[{'0' if self._schedule.pattern(value)[0] else 'line'}]"

    def _loops(self, operation: Operation) -> tuple[str, str]:
        """The loop over lines, and the width of each."""
        has_lines, lane = self._schedule.loop_of(operation)
        if lane is not None and lane not in self.lanes:
            self.lanes.append(lane)
        width = "1" if lane is None else f"width{self.lanes.index(lane)}"
        return f"for (word line = 0; line < {'lines' if has_lines else 1}; line++) {{", width

    def _fold(self, fold: Operation) -> list[str]:
        (each_line, width), (term,), how = self._loops(fold), fold.reads, fold.detail
        keeps_lines, lane = self._schedule.pattern(fold.result)
        if how == "sum" and term.type == "T" and lane is not None and not keeps_lines:
            totals = f"OG_ROW(double, {self._at(fold.result)}, t, 0)"
            return [f"og_sum_down({totals}, OG_TILE({self._at(term)}, t), lines, {width});"]
        lines = [each_line, f"double *const to = {self._row(fold.result)};"]
        lines.append(f"const {term.type} *const terms = {self._row(term)};")
        if lane is None:
            lines.append(f"double term; OG_ROW_{how}(term, terms, {width})")
            width, entry = "1", "term"
        else:
            entry = "terms[i]"
        first = f"OG_ALONG({width}) to[i] = {entry};"
        later = f"OG_ALONG({width}) to[i] = OG_{how}(to[i], {entry});"
        return [*lines, first if keeps_lines else f"if (!line) {{ {first} }} else {later}", "}"]

    def _nest(self, block: Block, *, is_start: bool = False) -> list[str]:
        (each_line, width), names = self._loops(block[0]), dict[Value, str]()
        outside, inside = [each_line], list[str]()

        def entry(value: Value, time: str = "t", *, is_read: bool = True) -> str:
            row = f"p{len(outside)}"
            if is_read and self._schedule.pattern(value)[1] is None:
                outside.append(f"const {value.type} {row} = *{self._row(value, time)};")
                return row
            outside.append(f"{value.type} *const {row} = {self._row(value, time)};")
            return f"{row}[i]"

        def read(value: Value) -> str:
            return names.get(value) or names.setdefault(value, entry(value))

        called: set[BodyCall] = set()
        for operation in block:
            kind, result, name = operation.kind, operation.result, f"x{len(inside)}"
            if kind == "total":
                change = "= 0" if is_start else f"+= {read(operation.reads[0])}"
                inside.append(f"{entry(result, is_read=False)} {change};")
                continue
            if kind == "body" and operation.detail not in called:
                called.add(call := operation.detail)
                own = [o for o in block if o.detail is call]
                given = {value: read(value) for o in own for value in o.reads}
                inside.append(self._call(call, given, name, is_in_lanes=width != "1"))
                made = {
                    value: f"{name}_{n}"
                    for n, value in enumerate(map(call.results.get, call.stage.writes))
                }
                names |= {o.result: made[o.result] for o in own}
            elif kind == "shift":
                edge, step = ("v->steps - 1", "+") if operation.detail else ("0", "-")
                earlier = entry(operation.reads[0], f"t {step} (t != {edge})")
                chosen = f"og_where(t == {edge}, (T){read(operation.reads[1])}, (T){earlier})"
                inside.append(f"const T {name} = {chosen};")
                names[result] = name
            elif kind != "body":
                terms = " + ".join(map(read, operation.reads)) or "-0.0"
                inside.append(f"const {result.type} {name} = {terms};")
                names[result] = name
            if result in self.buffers:
                target = entry(result, is_read=False)
                adds = f"(v->adds ? {target} : 0) + " * (result in self._schedule.piecewise)
                inside.append(f"{target} = {adds}{names[result]};")
        if (
            width != "1"
            and any(call.stage.calls for call in called)
            and len(outside) <= _MOST_INTERLEAVED
        ):
            return [*outside, f"OG_INTERLEAVED({width},", *inside, ")}"]
        return [*outside, f"OG_ALONG({width}) {{", *inside, "}}"]

    def _call(self, call: BodyCall, given: dict[Value, str], name: str, is_in_lanes: bool) -> str:
        arguments = {}
        for read, argument in call.arguments.items():
            if isinstance(argument, Scalar):
                arguments[read] = f"s{len(self.scalars)}"
                self.scalars.append(argument)
            elif argument in given:
                arguments[read] = given[argument]
        fixed = [value for value in given if self._schedule.pattern(value)[1] is None]
        filled = fixed if is_in_lanes and len(fixed) > 1 else []
        reads = [read for read, argument in call.arguments.items() if argument in filled]
        return self._bodies.call(call.stage, arguments, name, reads)
