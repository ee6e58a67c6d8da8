"""The lock: one line per choice, so that later builds replay it. It is data, and never run.

A line is `KEY CHECKSUM JSON`. A form is a list of steps, each an operation and the positions of
earlier steps, a leaf (`$0`) or a number.
"""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from opgen.graph.node import Node, apply, make, number
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import topological
from opgen.stabilize.machine import LEAVES

HEADER = "# opgen lock, version 2. Delete it, or any line, to search again."
_NUMBER = re.compile(r"-?\d{1,4000}(/[1-9]\d{0,4000})?")


class Entry(NamedTuple):
    form: str
    """Empty if the unit is left as written."""
    note: str = ""
    warning: str = ""
    alarm: str = ""


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def encoded(*roots: Node) -> str:
    positions: dict[Node, int] = {}
    steps: list[str] = []
    for node in topological(roots):
        positions[node] = len(steps)
        if node.op in LEAVES or node.op == "number":
            steps.append(str(node.attr if node.op == "number" else node.attr[0]))
        else:
            steps.append(",".join([node.op, *(str(positions[arg]) for arg in node.args)]))
    return " ".join(steps)


def decoded(text: str, leaves: Sequence[Node]) -> Node | None:
    """None if the text is not a form over these leaves."""
    names = {f"${index}": leaf for index, leaf in enumerate(leaves)}
    nodes: dict[str, Node] = {}
    node = None
    for position, step in enumerate(text.split()):
        op, *args = step.split(",")
        if step in names:
            node = names[step]
        elif _NUMBER.fullmatch(step):
            node = number(Fraction(step))
        elif (
            op not in PRIMITIVES
            or PRIMITIVES[op].arity != len(args)
            or not all(a in nodes for a in args)
        ):
            return None
        elif args:
            node = apply(op, *(nodes[arg] for arg in args))
        else:
            node = make(op, kind="bool" if op in ("true", "false") else "float")
        nodes[str(position)] = node
    return node


@functools.lru_cache(maxsize=4)  # Each op of a build reads the same lock.
def parsed(text: str) -> Mapping[str, Entry]:
    """Damaged lines are skipped, and so is a whole lock of another version."""
    header, *lines = text.splitlines() or [""]
    entries = {}
    for line in lines if header == HEADER else ():
        key, _, rest = line.partition(" ")
        checksum, _, body = rest.partition(" ")
        if checksum != digest(key + body.encode(errors="replace").decode(), 6):
            continue
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError):
            continue
        if isinstance(fields, list) and len(fields) > 2 and set(map(type, fields)) == {str}:
            note, warning, form, *alarm = fields
            if len(alarm) == bool(warning) and "".join([note, warning, *alarm]).isprintable():
                entries[key] = Entry(form, note, warning, *alarm)
    return entries


def printed(entries: Mapping[str, Entry]) -> str:
    lines = [HEADER]
    for key, entry in sorted(entries.items()):
        alarm = [entry.alarm] if entry.warning else []
        body = json.dumps([entry.note, entry.warning, entry.form, *alarm])
        lines.append(f"{key} {digest(key + body, 6)} {body}")
    return "\n".join(lines) + "\n"


def merge_locks(texts: Iterable[str]) -> str:
    return printed({key: entry for text in texts for key, entry in parsed(text).items()})
