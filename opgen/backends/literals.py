"""Prints values as Python source. Users' text is always quoted here, never pasted."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

LINE_LENGTH = 100


@dataclass(frozen=True)
class Code:
    """Source text, standing where the value that it evaluates to belongs."""

    text: str

    def __call__(self, *args: Any) -> Any:
        raise TypeError("this function exists only once its module has been run")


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
    """`value` on one line if it fits after `used` columns, and else one item to a line."""
    parts = _parts(value)
    if parts is None:
        return _atom(value)
    line = _one_line(value)
    if indent + used + len(line) < LINE_LENGTH:
        return line
    opening, items, closing = parts
    margin = " " * (indent + 4)
    lines = [f"{margin}{key}{literal(item, indent + 4, len(key))},\n" for key, item in items]
    return f"{opening}\n{''.join(lines)}{' ' * indent}{closing}"


def _one_line(value: Any) -> str:
    parts = _parts(value)
    if parts is None:
        return _atom(value)
    opening, items, closing = parts
    comma = "," if opening == "(" and len(items) == 1 else ""
    return opening + ", ".join(key + _one_line(item) for key, item in items) + comma + closing


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        items = [
            ("" if index == 0 else f"{field}=", item)
            for index, (field, item) in enumerate(value._asdict().items())
            if field not in defaults or item != defaults[field]
        ]
        return f"rt.{type(value).__name__}(", items, ")"
    if isinstance(value, Mapping):
        return "{", [(f"{_atom(key)}: ", item) for key, item in value.items()], "}"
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
