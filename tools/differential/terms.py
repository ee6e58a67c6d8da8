"""A spec as a tree that can be printed as YAML, and made smaller."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple


class Term(NamedTuple):
    text: str
    """A format string over `args`. A leaf's is a name or a number."""
    args: tuple[Term, ...] = ()
    kind: str = "float"

    def __str__(self) -> str:
        return self.text.format(*(f"({arg})" if arg.is_infix else arg for arg in self.args))

    @property
    def is_infix(self) -> bool:
        name = self.text.partition("(")[0]
        return bool(self.args) and not (name.isidentifier() and _is_one_call(self.text))

    @property
    def size(self) -> int:
        return 1 + sum(arg.size for arg in self.args)

    def smaller(self) -> Iterator[Term]:
        """With one subterm replaced by a part of itself, the greatest cuts first."""
        yield from (arg for arg in self.args if arg.kind == self.kind)
        for i, arg in enumerate(self.args):
            for new in arg.smaller():
                yield self._replace(args=(*self.args[:i], new, *self.args[i + 1 :]))


def _is_one_call(text: str) -> bool:
    depth = 0
    for character in text[text.index("(") : -1]:
        depth += (character == "(") - (character == ")")
        if not depth:
            return False
    return True


@dataclass(frozen=True)
class Spec:
    name: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, Term]
    params: Mapping[str, str] = field(default_factory=dict)
    random: Mapping[str, str] = field(default_factory=dict)
    let: Mapping[str, Term] = field(default_factory=dict)
    backward: Mapping[str, Term] = field(default_factory=dict)
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """Of the outputs that declare one."""
    stabilize: bool = False
    callee: Spec | None = None
    scan: str = ""
    """The `scan` of an op `s`, which follows this one."""
    lengths: Mapping[str, str] = field(default_factory=dict)
    initial: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        outputs = {name: f'"{term}"' for name, term in self.outputs.items()}
        for name in self.dtypes.keys() & outputs.keys():
            outputs[name] = f"{{formula: {outputs[name]}, dtype: {self.dtypes[name]}}}"
        sections = {
            **{"inputs": self.inputs, "params": self.params, "random": self.random},
            **{"lengths": self.lengths, "initial": self.initial},
            **{"let": self.let, "outputs": outputs, "backward": self.backward},
        }
        lines = [*([str(self.callee)] if self.callee else []), f"{self.name}:"]
        for section, entries in sections.items():
            lines += [f"  {section}:"] if entries else []
            lines += [f"    {name}: {entry}" for name, entry in entries.items()]
        lines.append(f"  stabilize: {str(self.stabilize).lower()}")
        return "\n".join([*lines, *([f"s:\n  scan: {self.scan}"] if self.scan else [])])

    def smaller(self) -> Iterator[Spec]:
        """Some of these are not valid, as where a name that is still used has gone."""
        if self.callee:
            yield replace(self, callee=None)
        for section in (
            "outputs",
            "backward",
            "let",
            "dtypes",
            "random",
            "params",
            "inputs",
            "initial",
        ):
            entries = getattr(self, section)
            for name in entries:
                yield replace(self, **{section: {n: e for n, e in entries.items() if n != name}})
        for section in ("outputs", "let", "backward"):
            entries = getattr(self, section)
            for name, term in entries.items():
                for new in term.smaller():
                    yield replace(self, **{section: {**entries, name: new}})
        for callee in self.callee.smaller() if self.callee else ():
            yield replace(self, callee=callee)
