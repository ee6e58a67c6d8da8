"""Reads the text of a PTX module into its variables and functions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_IGNORED = re.compile(r"//.*|^\s*\.(?:version|target|address_size|file|loc)\b.*", re.MULTILINE)
_TOP_LEVEL = re.compile(r"\s*([^;{]*=[^;]*;|[^;{]*[;{])")
_HEAD = re.compile(r"\.(?:entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?")
_VARIABLE = re.compile(
    r"\.[usbf](\d+)\s+(?:\.\w+\s+(?:\d+\s+)?)*([\w$]+)\s*(?:\[(\d*)\])?(.*)", re.S
)
_STATEMENT = re.compile(r"\s*(?:([{}])|([\w$]+):|([^;]*);)")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")


class Variable(NamedTuple):
    name: str
    space: str
    size: int
    """In bytes. 0 for the shared memory whose size a launch gives."""
    contents: bytes = b""


class Brace(NamedTuple):
    opens: bool


class Registers(NamedTuple):
    names: list[str]


class Label(NamedTuple):
    name: str


class Instruction(NamedTuple):
    words: list[str]
    """As in `["add", "rn", "f32"]`."""
    operands: list[str]
    guard: str = ""


class Function(NamedTuple):
    results: list[Variable]
    parameters: list[Variable]
    body: str
    most_threads: int

    def statements(self) -> Iterator[Brace | Registers | Variable | Label | Instruction]:
        for brace, label, text in _STATEMENT.findall(self.body):
            if brace:
                yield Brace(brace == "{")
            elif text.startswith(".reg"):
                yield Registers(list(_registers(text)))
            elif label:
                yield Label(label)
            elif text.startswith((".local", ".shared", ".param")):
                yield _variable(text)
            elif text and not text.startswith(".pragma"):
                guard, text = text[1:].split(None, 1) if text[0] == "@" else ("", text)
                opcode, *rest = text.split(None, 1)
                operands = [each.strip() for each in _OPERAND.findall("".join(rest))]
                yield Instruction(opcode.split("."), operands, guard)


class Module(NamedTuple):
    variables: list[Variable]
    functions: dict[str, Function]


def parse(text: str) -> Module:
    text, module, position = _IGNORED.sub("", text), Module([], {}), 0
    while found := _TOP_LEVEL.match(text, position):
        declared, position = found[1], found.end()
        if (head := _HEAD.search(declared)) is None:
            module.variables.append(_variable(declared[:-1]))
        elif declared.endswith("{"):
            end = _closing(text, position)
            results, parameters = (re.findall(r"\.param[^,]*", head[i] or "") for i in (1, 3))
            bound = re.search(r"\.maxntid (\d+)", declared)
            module.functions[head[2]] = Function(
                list(map(_variable, results)),
                list(map(_variable, parameters)),
                text[position:end],
                int(bound[1]) if bound else 1024,
            )
            position = end + 1
    return module


def bits_of(literal: str) -> int:
    """A float is written as its bits, after `0f` or `0d`."""
    if literal[:2].lower() in ("0f", "0d"):
        return int(literal[2:], 16)
    return int(literal.rstrip("U"), 0) % 2**64


def _closing(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return brace.start()
    raise ValueError("a function of this PTX has no end")


def _registers(text: str) -> Iterator[str]:
    """`%r<3>` stands for `%r0`, `%r1` and `%r2`."""
    for name, count in re.findall(r"([%\w]+)(?:<(\d+)>)?", re.sub(r"\.\w+", "", text)):
        yield from (f"{name}{number}" for number in range(int(count))) if count else [name]


def _variable(text: str) -> Variable:
    space, found = re.search(r"\.(global|const|shared|local|param)", text), _VARIABLE.search(text)
    if not space or not found:
        raise ValueError(f"this is no variable of PTX: {text}")
    width, values = int(found[1]) // 8, re.findall(r"-?\w+", found[4])
    contents = b"".join(bits_of(value).to_bytes(8, "little")[:width] for value in values)
    count = 1 if found[3] is None else int(found[3] or len(values))
    return Variable(found[2], space[1], width * count, contents)
