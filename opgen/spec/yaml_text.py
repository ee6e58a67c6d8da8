"""From the bytes of a file to its tree of values, and from a tree back to YAML."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator

import yaml

from opgen.spec import limits
from opgen.spec.declaration import Position
from opgen.spec.document import (
    Mapping,
    Scalar,
    Sequence,
    Source,
    Unreadable,
    Value,
    entries_of,
    items_of,
    scalars_in,
    weight_of,
)
from opgen.spec.problems import PastALimit, Problem, Problems

_FAST_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MOST_READ_AGAIN = 50_000  # Values.
_TOO_DEEP = f"YAML is nested too deeply: the limit is {limits.YAML_DEPTH}"
# A soft hyphen outside a word stays, as text from a PDF can have one for a minus.
_INVISIBLE = re.compile(
    "[\ufeff\u200b\u200e\u200f\u2060\u2061\x1a]|(?<=[^\\W\\d])\u00ad(?=[^\\W\\d])"
)
_TOP_LEVEL_KEY = re.compile(r"(?m)^(\w+) *:")
_ODD_SPACES = re.compile("[\t\f\x85\u00a0\u2000-\u200a\u2028\u2029\u202f\u3000]")
_FORBIDDEN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def decode(data: bytes, name: str) -> str:
    # YAML has JSON's rule. PyYAML's own reader knows neither UTF-32 nor UTF-16 with no mark.
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace").split("\n")
        position = Position(name, len(before), len(before[-1]) + 1, before[-1] + "\ufffd")
        message = f"the file is not valid {error.encoding.upper()}"
        raise Problem(position, message, "Save it as UTF-8.") from None


def parse(text: str, name: str, problems: Problems) -> list[Value]:
    """The root of each YAML document in `text`."""
    if len(text) > limits.FILE_BYTES:
        raise too_large(name)
    text = _tidy(text, name)
    source = Source(name, text.split("\n"))
    if bad := _FORBIDDEN.search(text):
        row, column = text.count("\n", 0, bad.start()), text.rfind("\n", 0, bad.start())
        position = source.position(row, bad.start() - column - 1)
        raise Problem(position, f"the control character U+{ord(bad[0]):04X} is not allowed")
    composer = _Composer(source, problems)
    try:
        return composer.compose(text)
    except Problem as problem:
        if isinstance(problem, PastALimit) or composer.values > _MOST_READ_AGAIN:
            raise
        return _parse_by_entries(text, _Composer(source, problems), problem)


def _parse_by_entries(text: str, composer: _Composer, first: Problem) -> list[Value]:
    """YAML stops at its first error. Reading each op on its own finds those of the others."""
    source, roots, row, failed = composer.source, [], 0, False
    starts = [0, *(key.start() for key in _TOP_LEVEL_KEY.finditer(text)), len(text)]
    for start, end in itertools.pairwise(starts):
        try:
            roots += composer.compose(text[start:end], row)
        except PastALimit:
            raise
        except Problem as problem:
            if (key := _TOP_LEVEL_KEY.match(text, start)) is None:
                raise first from None
            composer.problems.add(problem)
            entry = Scalar(source, row, 0, key[1], ""), Unreadable(source, row, 0)
            roots.append(Mapping(source, row, 0, False, [entry]))
            failed = True
        row += text.count("\n", start, end)
    if not failed:
        raise first
    return roots


def too_large(name: str) -> Problem:
    message = f"the file is too large: the limit is {limits.FILE_BYTES:,} bytes"
    return Problem(Position(name, 1, 1), message, "Split it into several files.")


def _tidy(text: str, name: str) -> str:
    text = re.sub("\r?\r\n|\r", "\n", _INVISIBLE.sub("", text))
    tabbed = re.search(r"(?m)^\t[ \t]*[^\s#].*", text)
    if tabbed and re.search(r"(?m)^ +[^\s#]", text):
        position = Position(
            name, text.count("\n", 0, tabbed.start()) + 1, 1, tabbed[0].expandtabs()
        )
        message = "this line is indented with a tab and others with spaces, so its depth is unclear"
        raise Problem(position, message, "Indent with spaces throughout.")
    text = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(), text)
    return _ODD_SPACES.sub(" ", text)


def _syntax_problem(error: yaml.MarkedYAMLError, source: Source, first_row: int) -> Problem:
    places = [
        source.position(first_row + mark.line, mark.column)
        for mark in (error.problem_mark, error.context_mark)
        if mark
    ]
    position = places[0] if places else source.position(first_row, 0)
    # A bracket or quote that is never closed is only noticed at the start of a later line.
    unclosed = position.column == 1 and re.search("flow|quoted", error.context or "")
    if places and (unclosed or not position.text.strip()):
        position = places[-1]
    if "nesting depth" in (error.problem or ""):
        return PastALimit(position, _TOO_DEEP)
    context = f" ({error.context})" if error.context else ""
    advice = _syntax_advice(f"{error.problem}{context}", position.text[:1000])
    return Problem(position, f"invalid YAML: {error.problem}{context}", advice)


def _syntax_advice(complaint: str, line: str) -> str:
    if "escape" in complaint:
        return "In double quotes, a backslash starts an escape. Use single quotes."
    if line.lstrip().startswith("```"):
        return "Remove the Markdown fence."
    if start := re.search(r"\w: +([|>*&%@`]\S|- |\[[^:]*\] *[-+*/^])", line):
        return f"A value that starts with `{start[1][0]}` needs quotes."
    if "flow" in complaint or re.search(r"[{\[].*\w\[", line):
        return "Check that every bracket is closed. " + _quote_it('{x: "float[b, k]"}')
    return "Check the indentation and the space after each colon, or quote the value."


def _quote_it(example: str) -> str:
    return (
        f"Inside {{...}} or [...], YAML splits at commas and brackets: quote it, as in {example}."
    )


class _Composer:
    """Builds the tree from parser events, so that limits apply before anything is expanded."""

    def __init__(self, source: Source, problems: Problems) -> None:
        self.source, self.problems = source, problems
        self.anchors: dict[str, tuple[Value, int, int]] = {}
        self.values = self.deepest = self.first_row = 0

    def compose(self, text: str, first_row: int = 0) -> list[Value]:
        self.first_row, events = first_row, yaml.parse(text, _FAST_PARSER)
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        try:
            return [self._value(next(events), events, 1) for _ in starts]
        except yaml.MarkedYAMLError as error:
            raise _syntax_problem(error, self.source, first_row) from None

    def _value(self, event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> Value:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark is not None
        place = Value(self.source, self.first_row + event.start_mark.line, event.start_mark.column)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                advice = "If this is a formula, it cannot start with `*`."
                raise place.problem(f"the alias *{event.anchor} has no anchor before it", advice)
            value, count, height = self.anchors[event.anchor]
            self._count(place, count, depth + height)
            return value
        if getattr(event, "tag", None):
            raise place.problem("YAML tags are not allowed", "For negation, write `not`.")
        before, deepest, self.deepest = self.values, self.deepest, depth
        self._count(place, weight_of(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            value = Scalar(self.source, place.row, place.column, event.value, event.style or "")
        else:
            items = []
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                items.append(self._value(inner, events, depth + 1))
            value = self._collection(event, place, items)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.values - before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest)
        return value

    def _count(self, place: Value, count: int, depth: int) -> None:
        self.values += count
        self.deepest = max(self.deepest, depth)
        if depth > limits.YAML_DEPTH:
            raise PastALimit(place.position, _TOO_DEEP)
        if self.values > limits.YAML_VALUES:
            message = "the file has too many values, counting each use of an alias"
            raise PastALimit(place.position, f"{message}: the limit is {limits.YAML_VALUES:,}")

    def _collection(self, event: yaml.Event, place: Value, items: list[Value]) -> Value:
        assert isinstance(event, yaml.CollectionStartEvent)
        flow = bool(event.flow_style)
        for item in items if flow else ():
            if not isinstance(item, Scalar) or item.style:
                continue
            if item.text.count("(") > item.text.count(")"):
                message = f"`{item.text}` is cut off, and needs quotes or a closing parenthesis"
                raise item.problem(message, _quote_it('{y: "maximum(x, 0)"}'))
        if isinstance(event, yaml.SequenceStartEvent):
            return Sequence(self.source, place.row, place.column, flow, items)
        return Mapping(self.source, place.row, place.column, flow, self._entries(items))

    def _entries(self, items: list[Value]) -> list[tuple[Scalar, Value]]:
        entries: dict[str, tuple[Scalar, Value]] = {}
        own: dict[str, Scalar] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key, Scalar):
                raise key.problem("a key must be a name")
            if key.text == "<<" and not key.style:
                for merged in items_of(value):
                    for entry in entries_of(merged, "what `<<` merges"):
                        entries.setdefault(entry[0].text, entry)
            elif key.text in own:
                first = own[key.text].position.line
                self.problems.add(
                    key.problem(f"`{key.text}` is given twice; first on line {first}")
                )
            else:
                own[key.text], entries[key.text] = key, (key, value)
        return list(entries.values())


def dump(key: Scalar, value: Value) -> str:
    """One top-level entry as YAML that stands alone: no comments, and aliases written out."""
    entry = Mapping(key.source, key.row, key.column, False, [(key, value)])
    events = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(), *_events(entry)]
    events += [yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    return yaml.emit(events, allow_unicode=True, width=limits.FILE_BYTES)


def _stays_in_flow(value: Sequence | Mapping) -> bool:
    """There the emitter would quote a blank value. A blank param is required, unlike any other."""
    return value.flow and all(scalar.text or scalar.style for scalar in scalars_in(value))


def _events(value: Value) -> Iterator[yaml.Event]:
    if isinstance(value, Scalar):
        style = {"": None, ">": "|"}.get(value.style, value.style)
        yield yaml.ScalarEvent(None, None, (not value.style, True), value.text, style=style)
    elif isinstance(value, Sequence):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=_stays_in_flow(value))
        for item in value.items:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    elif isinstance(value, Mapping):
        yield yaml.MappingStartEvent(None, None, True, flow_style=_stays_in_flow(value))
        for entry in value.entries:
            for item in entry:
                yield from _events(item)
        yield yaml.MappingEndEvent()
