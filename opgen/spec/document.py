"""A YAML file as a tree of raw text with positions. YAML's own typing of values is never used."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from opgen.spec.declaration import Position
from opgen.spec.problems import Problem, Problems, did_you_mean, listed

_NULLS = frozenset(["", "~", "null", "Null", "NULL", "None"])


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    lines: list[str]

    def position(self, row: int, column: int) -> Position:
        """From the parser's coordinates, which count from 0."""
        text = self.lines[row] if row < len(self.lines) else ""
        return Position(self.name, row + 1, column + 1, text)


@dataclass(eq=False)
class Value:
    source: Source
    row: int
    column: int

    @property
    def position(self) -> Position:
        return self.source.position(self.row, self.column)

    def problem(self, message: str, suggestion: str = "") -> Problem:
        return Problem(self.position, message, suggestion)

    @property
    def is_null(self) -> bool:
        return isinstance(self, Scalar) and not self.style and self.text in _NULLS


@dataclass(eq=False)
class Scalar(Value):
    text: str
    style: str
    """A quote, `|` or `>`; empty if the text stands bare."""

    def position_of(self, offset: int) -> Position:
        """Where `text[offset]` is. Folding only changes spaces, so the rest can be matched up."""
        row, column = (self.row + 1, 0) if self.style in ("|", ">") else (self.row, self.column)
        lines, found = self.source.lines, self.position
        for char in "".join(self.text[: offset + 1].split()):
            while row < len(lines) and lines[row].find(char, column) < 0:
                row, column = row + 1, 0
            if row == len(lines):
                return self.position
            column = lines[row].find(char, column) + 1
            found = self.source.position(row, column - 1)
        return found


@dataclass(eq=False)
class Sequence(Value):
    flow: bool
    items: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Mapping(Value):
    flow: bool
    entries: list[tuple[Scalar, Value]] = field(default_factory=list)


@dataclass(eq=False)
class Unreadable(Value):
    """Stands for a top-level entry whose YAML has an error, which has been reported."""


def weight_of(text: str) -> int:
    """Long text counts for more than one value, or it could be repeated almost for free."""
    return 1 + len(text) // 50


def scalars_in(*values: Value) -> Iterator[Scalar]:
    pending = list(values)
    while pending:
        match pending.pop():
            case Scalar() as scalar:
                yield scalar
            case Sequence(items=items):
                pending += items
            case Mapping(entries=entries):
                pending += [item for entry in entries for item in entry]


def scalar_of(value: Value, what: str) -> Scalar:
    if not isinstance(value, Scalar):
        found = "a list" if isinstance(value, Sequence) else "a mapping"
        raise value.problem(f"{what} must be a single value, not {found}")
    return value


def items_of(value: Value) -> list[Value]:
    """A list's items. One value stands for a list of one."""
    if isinstance(value, Sequence):
        return value.items
    return [] if value.is_null else [value]


def entries_of(value: Value, what: str) -> list[tuple[Scalar, Value]]:
    """A mapping's entries. A list of mappings stands for their union."""
    entries = []
    for item in items_of(value):
        if not isinstance(item, Mapping):
            raise item.problem(
                f"{what} must be a mapping of `name: value`, a space after the colon"
            )
        entries += item.entries
    return entries


def fields_of(
    value: Value, what: str, known: tuple[str, ...], problems: Problems
) -> dict[str, Value]:
    """The entries of a mapping with fixed keys. Other keys are reported and left out."""
    fields = {}
    for key, item in entries_of(value, what):
        if key.text in fields:
            problems.add(key.problem(f"`{key.text}` is given twice"))
        elif key.text in known:
            fields[key.text] = item
        else:
            advice = did_you_mean(key.text, known, f"The keys are {listed(known)}.")
            problems.add(key.problem(f"unknown key `{key.text}` in {what}", advice))
    return fields
