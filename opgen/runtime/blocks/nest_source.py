"""Prints a nest as C, for some of its cells. See `routines/nest.h`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opgen.runtime.blocks.nests import Entry, Nest, Term
from opgen.runtime.blocks.pieces import Index
from opgen.runtime.blocks.work import SHORT
from opgen.runtime.native.bodies import CHEAP_CALLS, Bodies, is_tried
from opgen.runtime.planner import Shape

_FOLDS = {"sum": "({} + {})", "prod": "({} * {})", "max": "og_maximum({}, {})"}
_FOLDS["min"] = "og_minimum({}, {})"
# So many are repeated for each vector of a block, whose sums stay in registers.
_FEW_STATEMENTS = 12
_MOST_SPREAD = 25

EXCESS = "what sums have in excess"
"""In place of an array's name: the rounding errors of a scatter's table."""

Number = Index | tuple[str, int]
"""What a cell is told when it runs: a flag, or an array's stride along an axis. With no array's
name, that axis's length."""


class Access(NamedTuple):
    """Where an entry lies, in bytes."""

    pointer: int
    offset: int
    step: int | None
    """Along a line. None if the code is told when it runs."""
    stored: str


class Source(NamedTuple):
    text: str
    numbers: list[Number]


def live_terms(nest: Nest, stores: Sequence[int], flags: Mapping[Index, int]) -> list[int]:
    """`flags` has those that the code may take as fixed."""
    live = set(stores)
    for number in reversed(range(len(nest.terms))):
        if number in live:
            term = nest.terms[number]
            live.update(term.args[1:2] if _is_outside(term, flags) else term.args)
    return sorted(live)


def _is_outside(term: Term, flags: Mapping[Index, int]) -> bool:
    return term.op == "guard" and any(flags.get(flag) == 0 for flag in term.attr[0])


class Printer:
    def __init__(
        self,
        nest: Nest,
        live: Sequence[int],
        flags: Mapping[Index, int],
        accesses: Mapping[Entry, Access],
        itemsize: int,
        goes_down: bool,
    ) -> None:
        """`itemsize` is that of the compute type. If it `goes_down`, every store is a sum that all
        lines share."""
        self._itemsize, self._goes_down = itemsize, goes_down
        self._nest, self._flags, self._accesses, self._scalars = nest, flags, accesses, nest.scalars
        self._writes: dict[int, list[Term]] = {}
        for term in (nest.terms[number] for number in live if nest.terms[number].op == "write"):
            self._writes.setdefault(term.attr[0], []).append(term)
        self._numbers: dict[Number, str] = {}
        self._bodies = Bodies("OG_STAGE({})")
        self._names: dict[int, str] = {}
        self._variables: dict[str, str] = {}
        """By their definitions, so that what is the same in these cells is computed once."""
        self._varying = {"i"}
        self._per_line: list[str] = []
        self._per_entry: list[str] = []
        self._per_block: list[str] = []
        self._spread: dict[str, int] = {}
        """The reads that a block makes first, in loops of their own."""
        self._rows: dict[str, str] = {}
        """The lines that indices choose, each with its step."""

    def source(
        self, stores: Sequence[tuple[Entry, int]], summed: Collection[str], block: int
    ) -> Source:
        totals, compute = list[Access](), "float" if self._itemsize == 4 else "double"
        for entry, term in stores:
            if self._nest.terms[term].op == "scatter":
                self._scatter(entry, self._nest.terms[term])
                continue
            value, access = self._value(term), self._accesses[entry]
            if entry.array not in summed:
                kind = "double" if self._nest.terms[term].type in ("double", "og_int") else "float"
                kind = "double" if compute == "double" else kind
                store = f"OG_STORE({access.stored}, {kind}, {self._address(access)}, {value});"
            elif self._goes_down or access.step == 0:
                macro = "OG_ADD_DOWN" if self._goes_down else "OG_ADD_TO_LANE"
                store = f"{macro}({len(totals)}, {value});"
                totals.append(access)
            else:
                store = f"OG_ADD_TO_ENTRY({self._address(access)}, {value});"
            self._per_entry.append(store)
        if block < SHORT:
            self._rows.clear()  # Asking for so short a row would take longer than the work on it.
        calls = {call for stage in self._bodies.stages for call in stage.calls}
        if block == 64 and calls - CHEAP_CALLS:
            self._per_entry.append("OG_INTERLEAVE")
        may_unroll = block > SHORT and len(self._per_entry) < _FEW_STATEMENTS
        holds = " && ".join(f"!down[{access.pointer}]" for access in totals) or "true"
        lines = [
            f'#include "routines/nest.h"\n#define T {compute}',
            f"#define OG_ALONG_BLOCK {'OG_INDEPENDENT' if may_unroll else 'OG_VECTORISED'}",
            *self._bodies.definitions(),
            "OG_CELL_HEAD {",
            *(
                f"const word {name} = numbers[{n}];"
                for n, name in enumerate(self._numbers.values())
            ),
            *(f"const double s{n} = scalars[{n}];" for n in range(len(self._scalars))),
            f"OG_BEFORE_LINES({block}, {len(totals)}, {holds}, {len(self._per_block)})",
            *self._loops(totals),
            "OG_AFTER_LINES }\n#undef T\n#undef OG_ALONG_BLOCK",
        ]
        return Source("\n".join(lines), list(self._numbers))

    def _loops(self, totals: Sequence[Access]) -> list[str]:
        pointers = sorted({access.pointer for access in self._accesses.values()})
        is_tried_first = not self._per_block and any(map(is_tried, self._bodies.stages))
        per_line = [*(f"OG_POINTER({pointer})" for pointer in pointers), *self._per_line]
        if ahead := [f"og_fetch_row({row}, width * {step});" for row, step in self._rows.items()]:
            head = f"{'if (!start) ' * self._goes_down}OG_LINES_AHEAD({len(ahead)}) {{"
            per_line = [head, *per_line, *ahead, "}", *per_line]
        if self._goes_down:
            ending = [f"OG_POINTER({pointer})" for pointer in sorted({t.pointer for t in totals})]
            ending += [f"OG_LAND({n}, {self._address(each)})" for n, each in enumerate(totals)]
            head = f"OG_DOWN_LINES({int(is_tried_first)},"
            return [head, *per_line, ",", *ending, ",", *self._per_entry, ")"]
        before = " ".join(f"OG_SPREAD(og_spread{n}, {read})" for read, n in self._spread.items())
        return [
            "OG_EACH_LINE {",
            *per_line,
            f"char *const totals[] = {{{''.join(self._address(t) + ', ' for t in totals)}0}};",
            f"OG_ALONG_LINE({int(is_tried_first)}, {before}, {' '.join(self._per_block)},",
            *self._per_entry,
            ")}",
        ]

    def _scatter(self, entry: Entry, term: Term) -> None:
        """A block's terms wait until it is done, since several may go to one entry."""
        (value, *indices), held = map(self._value, term.args), len(self._per_block)
        mask, places = self._mask((), indices, entry.found), self._places(entry, indices)
        access, excess = self._accesses[entry], self._accesses[entry._replace(array=EXCESS)]
        self._places(entry._replace(array=EXCESS), indices, like=entry.array)
        self._per_entry.append(f"OG_HOLD({held}, OG_IF_INSIDE({mask}, (T){value}, 0));")
        if access.step == self._itemsize and self._varying.isdisjoint(places):
            rows = (
                " + ".join([self._address(each, "start"), *places]) for each in (access, excess)
            )
            self._per_block.append(f"OG_ADD_ROW({held}, {', '.join(rows)});")
        else:
            place = " + ".join([f"i * a{access.pointer}", *places])
            self._per_entry.append(f"held_places[{held}][j] = {place};")
            tables = (self._address(each, "0") for each in (access, excess))
            self._per_block.append(f"OG_ADD_EACH({held}, {', '.join(tables)});")

    def _address(self, access: Access, along: str = "i") -> str:
        step = f"a{access.pointer}" if access.step is None else access.step
        return f"p{access.pointer} + {access.offset}" + (f" + {along} * {step}" if step else "")

    def _number(self, number: Number) -> str:
        return self._numbers.setdefault(number, f"n{len(self._numbers)}")

    def _defined(self, statement: str, reads: Collection[str]) -> str:
        """The name that takes the place of `@`."""
        if statement not in self._variables:
            name = self._variables[statement] = f"v{len(self._variables)}"
            varies = not self._varying.isdisjoint(read.partition("_")[0] for read in reads)
            self._varying.update([name] if varies else ())
            (self._per_entry if varies else self._per_line).append(statement.replace("@", name))
        return self._variables[statement]

    def _value(self, number: int) -> str:
        if number not in self._names:
            self._names[number] = self._printed(self._nest.terms[number])
        return self._names[number]

    def _printed(self, term: Term) -> str:
        if term.op == "write":
            return self._written(term)
        if term.op == "number":
            return f"(T){term.attr}"
        if term.op == "flag":
            return (
                str(self._flags[term.attr]) if term.attr in self._flags else self._number(term.attr)
            )
        if _is_outside(term, self._flags):
            return self._value(term.args[1])
        args = list(map(self._value, term.args))
        if term.op == "scalar":
            text = f"s{self._scalars.index(term.attr)}"
        elif term.op == "read":
            access, places = self._accesses[term.attr], self._places(term.attr, args)
            text = f"OG_READ({access.stored}, {' + '.join([self._address(access), *places])})"
            args += ["i"] if access.step != 0 else []
            if not places and term.type == "T" and self._ends_in_gap(access):
                text = f"og_spread{self._spread.setdefault(text, len(self._spread))}[j]"
        elif term.op == "guard":
            (flags, axes), (value, fill, *indices) = term.attr, args
            if not (told := [flag for flag in flags if flag not in self._flags]) and not axes:
                return value
            text = f"OG_IF_INSIDE({self._mask(told, indices, axes)}, ({term.type}){value}, {fill})"
        else:
            # A product has more range in the wider type, as it has in a kernel.
            kind = "double" if term.op == "prod" else term.type
            text = _tree(_FOLDS[term.op], [f"({kind}){arg}" for arg in args])
        return self._defined(f"const {term.type} @ = {text};", args)

    def _ends_in_gap(self, access: Access) -> bool:
        """GCC leaves the end of a loop scalar if a vector of such reads could pass the array's."""
        step = access.step or 0
        if self._goes_down or step <= self._itemsize or len(self._spread) == _MOST_SPREAD:
            return False
        own = {each.offset for each in self._accesses.values() if each.pointer == access.pointer}
        start = access.offset - (access.offset - min(own)) % step
        return start + step - self._itemsize not in own

    def _mask(self, flags: Sequence[Index], indices: Sequence[str], axes: Shape) -> str:
        tests, pairs = list(map(self._number, flags)), zip(indices, axes, strict=True)
        tests += [f"og_is_on({index}, {self._number(('', axis))})" for index, axis in pairs]
        return self._defined(f"const int @ = -({' & '.join(tests) or 1});", indices)

    def _places(self, entry: Entry, indices: Sequence[str], like: str = "") -> list[str]:
        """What the indices that are data add to its address. `like` lends it its strides."""
        places, access = [], self._accesses[entry]
        for index, axis in zip(indices, entry.found, strict=True):
            length, stride = self._number(("", axis)), self._number((like or entry.array, axis))
            statement = f"const word @ = og_place({index}, {length}, {stride});"
            places.append(self._defined(statement, [index]))
        if places and access.step and self._varying.isdisjoint(places):
            self._rows[" + ".join([self._address(access, "0"), *places])] = str(access.step)
        return places

    def _written(self, term: Term) -> str:
        call, name = term.attr
        stage = self._nest.calls[call]
        given = {
            read: self._value(arg)
            for write in self._writes[call]
            for read, arg in zip(stage.writes[write.attr[1]], write.args, strict=True)
        }
        moving = [read for read, name in given.items() if name.partition("_")[0] in self._varying]
        ints = (read for read in given if stage.types[read] == "og_int" and moving)
        fixed = [read for read in ints if read not in (*moving, *self._scalars)]
        statement = self._bodies.call(stage, given, "@", fixed)
        return f"{self._defined(statement, given.values())}_{list(stage.writes).index(name)}"


def _tree(pair: str, terms: Sequence[str]) -> str:
    half = len(terms) // 2
    return pair.format(_tree(pair, terms[:half]), _tree(pair, terms[half:])) if half else terms[0]
