"""Prints values as Python source. Users' text is always quoted here, never pasted."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

LINE_LENGTH = 100
_LONGEST_KEY = 40


@dataclass(frozen=True)
class Code:
    """Source text, standing where the value that it evaluates to belongs."""

    text: str

    def __call__(self, *args: Any) -> Any:
        raise TypeError("this function exists only once its module has been run")


class Call(NamedTuple):
    """Of a function of `rt`. Keywords that are empty or false are left out."""

    function: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]


class Words(str):
    """A list of names, which may go on over several lines."""


def filled(items: Sequence[str], margin: str, later: str | None = None) -> list[str]:
    """As many to a line as fit. Lines after the first start with `later`, if that is given."""
    lines: list[str] = []
    for item in items:
        if lines and "\n" not in lines[-1] + item and len(lines[-1]) + len(item) < LINE_LENGTH:
            lines[-1] += f" {item}"
        else:
            lines.append((later if lines and later else margin) + item)
    return lines


def string(text: str) -> str:
    return (
        '"' + "".join('\\"' if c == '"' else "'" if c == "'" else repr(c)[1:-1] for c in text) + '"'
    )


def block_string(text: str) -> str:
    """A triple-quoted literal of `text`, whose last line should be blank."""
    lines = text.split("\n")
    if '"""' not in text and all(line.isprintable() for line in lines):
        return ("r" if "\\" in text else "") + f'"""{text}"""'
    return '"""' + "\n".join(string(line)[1:-1] for line in lines) + '"""'


def comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else " " for c in text)


def literal(value: Any, indent: int = 0, used: int = 0) -> str:
    """`value` on one line if it fits after `used` columns, and else with its items below."""
    parts, line = _parts(value), _one_line(value)
    if indent + used + len(line.partition("\n")[0]) < LINE_LENGTH:
        return line
    margin = " " * (indent + 4)
    if isinstance(value, Words):
        # The margin keeps room for what stands before the first line, and for the quotes.
        words = re.split(r"(?<=,) " if "," in value else " ", value)
        *lines, last = (line.lstrip() for line in filled(words, " " * (indent + used + 4)))
        return f"\n{margin[4:]}".join(map(string, [*(f"{line} " for line in lines), last]))
    if parts is None:
        return line
    opening, items, closing = parts
    listed = [_item(key, item, indent + 4) for key, item in items]
    if listed and listed[-1].endswith('""",'):
        head, _, text = listed[-1].partition("\n")
        return "\n".join([opening, *filled([*listed[:-1], head], margin), text[:-1] + closing])
    return "\n".join([opening, *filled(listed, margin), " " * indent + closing])


def _item(key: str, item: Any, indent: int) -> str:
    if isinstance(item, Words) and len(key) > _LONGEST_KEY:
        return f"{key.rstrip()}\n{' ' * (indent + 4)}{literal(item, indent + 4)},"
    return f"{key}{literal(item, indent, len(key))},"


def _one_line(value: Any) -> str:
    parts = _parts(value)
    if parts is None:
        return _atom(value)
    opening, items, closing = parts
    comma = "," if opening == "(" and len(items) == 1 else ""
    return opening + ", ".join(key + _one_line(item) for key, item in items) + comma + closing


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    if isinstance(value, Call):
        items = [("", item) for item in value.arguments]
        items += [(f"{key}=", item) for key, item in value.keywords.items() if item]
        return f"rt.{value.function}(", items, ")"
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        required = value[: len(value) - len(defaults)]
        is_short = len(required) <= 4 and not any(isinstance(each, Mapping) for each in required)
        items = [
            ("" if index == 0 or (is_short and index < len(required)) else f"{field}=", item)
            for index, (field, item) in enumerate(value._asdict().items())
            if field not in defaults or item != defaults[field]
        ]
        return f"rt.{type(value).__name__}(", items, ")"
    if isinstance(value, Mapping):
        return "{", [(f"{_one_line(key)}: ", item) for key, item in value.items()], "}"
    if isinstance(value, tuple | list):
        opening, closing = "()" if isinstance(value, tuple) else "[]"
        return opening, [("", item) for item in value], closing
    return None


def _atom(value: Any) -> str:
    if isinstance(value, Code):
        return value.text
    if isinstance(value, str):
        return string(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)
