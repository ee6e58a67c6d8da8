"""What the families of specs are put together from."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from tools.differential.formulas import INDEX, Writer
from tools.differential.terms import Spec, Term


class Parts:
    """Draws terms over chosen names."""

    def __init__(self, rng: Random, inputs: dict[str, str], axes: Sequence[str] = ()) -> None:
        self.rng, self.writer = rng, Writer(rng, reduces=bool(axes))
        self.writer.inputs, self.writer.axes = inputs, list(axes) or ["-1"]
        self.writer.last_axis = self.writer.axes[-1]
        self.let: dict[str, Term] = {}
        if rng.random() < 0.3:
            self.writer.params["a"] = "0.75"
            self.writer.scalars += ["a"] * 8

    def term(self, names: Sequence[str], budgets: Sequence[int] = (0, 0, 1, 2)) -> Term:
        """A term that has all the axes of the first of `names`."""
        self.writer.floats, first = list(names), Term(names[0])
        if not (budget := self.rng.choice(budgets)):
            return first
        return Term(self.rng.choice(["{} + {}", "{} * {}"]), (first, self.writer.real(budget)))

    def name(self, term: Term) -> str:
        self.let[name := f"p{len(self.let)}"] = term
        return name

    def spec(self, *results: Sequence[str]) -> Spec:
        outputs = {name: self.term(names) for name, names in zip("yzu", results, strict=False)}
        writer = self.writer
        return Spec("f", writer.inputs, outputs, writer.params, writer.random, self.let)


def declared(rng: Random, axes: dict[str, str]) -> dict[str, str]:
    """Each letter is an axis. Inputs come in any order that leaves one frame possible."""
    order = rng.sample(letters := sorted(set("".join(axes.values()))), len(letters))
    return {
        name: f"{'int' if name == INDEX else 'float'}[{', '.join(sorted(own, key=order.index))}]"
        for name, own in axes.items()
    }
