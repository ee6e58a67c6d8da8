"""Errors in a spec: where they are, how they are collected, and how they are shown."""

from __future__ import annotations

import contextlib
import difflib
import itertools
import unicodedata
from collections.abc import Iterable, Iterator

from opgen.errors import SpecError
from opgen.spec import limits
from opgen.spec.declaration import Position

_EXCERPT_WIDTH = 120
_MAX_SHOWN = 100
_MAX_CANDIDATES = 1_000
_ALIKE = 0.75


class Problem(Exception):
    """One error, with advice on how to put it right where there is any."""

    def __init__(self, position: Position, message: str, suggestion: str = "") -> None:
        super().__init__(message)
        self.position, self.message, self.suggestion = position, message, suggestion

    def __str__(self) -> str:
        at = self.position
        lines = [f"{at.file}:{at.line}:{at.column}: {self.message}"]
        if at.text.strip():
            start = max(0, at.column - _EXCERPT_WIDTH * 2 // 3)
            lines.append("    " + at.text[start : start + _EXCERPT_WIDTH].rstrip())
            lines.append("    " + " " * (at.column - 1 - start) + "^")
        if self.suggestion:
            lines.append("  " + self.suggestion)
        return "\n".join(map(printable, lines))


class PastALimit(Problem):
    """A problem after which reading on could cost too much."""


class AlreadyReported(Exception):
    """Abandons work that depends on something whose own error has been recorded."""


class Problems:
    """The errors of one load, so that a single run reports them all."""

    def __init__(self) -> None:
        self._found: dict[tuple[Position, str], Problem] = {}
        self.count = 0

    def add(self, problem: Problem) -> None:
        self.count += 1
        self._found.setdefault((problem.position, problem.message), problem)
        if len(self._found) >= _MAX_SHOWN:
            raise SpecError(f"{self._report()}\nStopped after {_MAX_SHOWN} errors.")

    @contextlib.contextmanager
    def collect(self) -> Iterator[None]:
        """Record a problem that the block raises, and if it is safe to, carry on after it."""
        try:
            yield
        except Problem as problem:
            self.add(problem)
            if isinstance(problem, PastALimit):
                raise SpecError(self._report()) from None
        except AlreadyReported:
            self.count += 1

    def raise_any(self) -> None:
        if self._found:
            raise SpecError(self._report())

    def _report(self) -> str:
        found = sorted(self._found.items(), key=lambda item: item[0][0])
        return "\n".join(str(problem) for _, problem in found)


def error_at(position: Position, message: str) -> SpecError:
    """The error for a later stage to raise about the op at `position`."""
    return SpecError(str(Problem(position, message)))


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    by_case = {name.casefold(): name for name in itertools.islice(known, _MAX_CANDIDATES)}
    close = difflib.get_close_matches(word[: limits.NAME_LENGTH].casefold(), list(by_case), n=1)
    return (
        f"Did you mean `{by_case[close[0]]}`?" if close and _is_close(word, *close) else otherwise
    )


def _is_close(word: str, name: str) -> bool:
    """Mostly alike, or one slip apart, as short names can be without that."""
    matcher = difflib.SequenceMatcher(a=name, b=word[: limits.NAME_LENGTH].casefold())
    shared = sum(block.size for block in matcher.get_matching_blocks())
    return matcher.ratio() >= _ALIKE or max(len(word), len(name)) - shared <= 1


def spelt_out(char: str) -> str:
    """With its code point, unless it is plain: many characters are invisible or look alike."""
    if char.isascii() and char.isprintable():
        return f"`{char}`"
    code = f"U+{ord(char):04X} {unicodedata.name(char, '').lower()}".strip()
    return f"`{char}` ({code})" if char.isprintable() else code


def listed(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def printable(line: str) -> str:
    """A spec's text must not reach a terminal as control codes."""
    return "".join(char if char.isprintable() else "\ufffd" for char in line)
