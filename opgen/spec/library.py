"""The ops of a set of files, by name. Each is read only when it is asked for."""

from __future__ import annotations

import importlib.resources
import re
from collections.abc import Iterator

from opgen.spec import document, yaml_text
from opgen.spec.declaration import Position
from opgen.spec.document import Mapping, Scalar, Unreadable, Value
from opgen.spec.names import identifier, python_name
from opgen.spec.problems import Problem, Problems
from opgen.spec.reader import KEYS, read_op
from opgen.spec.variadic import with_count
from opgen.spec.written import WrittenOp

FORMAT_VERSION = "1"
_PROSE = ("doc", "see", "examples")
_ROUGH_TOKEN = re.compile(r"[\w.]+|\*\*|[^\s(),]")


class Library:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._entries: dict[str, tuple[Scalar, Value]] = {}
        self._by_case: dict[str, str] = {}
        self._read: dict[str, WrittenOp] = {}
        self._resized: dict[tuple[str, int], WrittenOp] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def get(self, name: str) -> WrittenOp | None:
        name = python_name(name, "op")
        if name in self._entries and name not in self._read:
            self._read[name] = read_op(name, *self._entries[name], self._problems)
        return self._read.get(name)

    def resized(self, op: WrittenOp, count: int) -> WrittenOp:
        """`op` for `count` arrays in its variadic input."""
        if (op.name, count) not in self._resized:
            body = with_count(op.body, count)
            self._resized[op.name, count] = read_op(op.name, op.key, body, self._problems)
        return self._resized[op.name, count]

    def holds(self, op: WrittenOp) -> bool:
        return op.name in self._entries and self._entries[op.name][0] is op.key

    def rough_sizes(self) -> Iterator[tuple[Scalar, int]]:
        """Each op's key and about how many terms it has, far sooner than parsing could tell."""
        for key, body in self._entries.values():
            entries = body.entries if isinstance(body, Mapping) else []
            values = (value for section, value in entries if section.text not in _PROSE)
            texts = (scalar.text for scalar in document.scalars_in(*values))
            yield key, sum(len(_ROUGH_TOKEN.findall(text)) for text in texts)

    def add_text(self, text: str, filename: str) -> None:
        if not text.strip("\ufeff \t\r\n"):
            raise Problem(Position(filename, 1, 1), "the spec is empty")
        for root in yaml_text.parse(text, filename, self._problems):
            if root.is_null:
                continue
            if not isinstance(root, Mapping):
                raise root.problem("a spec must map op names to declarations, as in `name:`")
            for key, body in root.entries:
                if key.text in ("inputs", "outputs") and not _is_declaration(body):
                    advice = "Put the op's name on a line above, and indent its keys below that."
                    raise key.problem(f"`{key.text}` is outside any op", advice)
            for key, body in root.entries:
                with self._problems.collect():
                    self._add(key, body)

    def _add(self, key: Scalar, body: Value) -> None:
        if key.text == "opgen":
            if isinstance(body, Unreadable):
                return
            if _is_declaration(body):
                raise key.problem("`opgen` gives the format's version, and cannot name an op")
            if not isinstance(body, Scalar) or body.text not in (FORMAT_VERSION, "1.0"):
                advice = "If the spec was written for a newer opgen, upgrade."
                raise body.problem(
                    f"this opgen reads only format `opgen: {FORMAT_VERSION}`", advice
                )
            return
        name = python_name(identifier(key, "op"), "op")
        if other := self._by_case.get(name.casefold()):
            first = self._entries[other][0].position
            place = f"{first.file}:{first.line}"
            if other == name:
                raise key.problem(f"the op `{name}` is already defined at {place}")
            advice = "Rename one: some file systems could not tell their modules apart."
            raise key.problem(f"`{name}` differs only in case from `{other}` at {place}", advice)
        self._by_case[name.casefold()] = name
        self._entries[name] = (key, body)


def _is_declaration(body: Value) -> bool:
    return isinstance(body, Mapping) and any(key.text in KEYS for key, _ in body.entries)


def shipped(problems: Problems) -> Library:
    library = Library(problems)
    for file in sorted(importlib.resources.files("opgen.specs").iterdir(), key=lambda f: f.name):
        if file.name.endswith(".yaml"):
            with problems.collect():
                library.add_text(file.read_text(encoding="utf-8"), str(file))
    return library
