"""Checks every name in an op's formulas, on all branches, and finds the ops that they call."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Callable, Iterable

from opgen.spec.constants import NAMED
from opgen.spec.draws import DISTRIBUTIONS, is_distribution
from opgen.spec.problems import Problem, Problems, did_you_mean, spelt_out
from opgen.spec.syntax import Expr
from opgen.spec.vocabulary import BUILT_IN
from opgen.spec.written import Formula, WrittenOp

_UNSUPPORTED = {
    "dot": "Write `a @ b`, or `sum(a * b, axis)`.",
    **dict.fromkeys(["sort", "argsort", "topk"], "Sort outside the op, and pass the indices."),
    "arange": "An axis's name is the position along it, as in `j <= i`.",
    **dict.fromkeys(["tril", "triu", "eye"], "Compare positions, as in `where(j <= i, x, 0)`."),
    **dict.fromkeys(["zeros_like", "ones_like", "full_like"], "Write the number: it broadcasts."),
    **dict.fromkeys(
        ["float", "float32", "float64", "astype", "to", "type_as", "array", "asarray", "tensor"],
        "Leave it out: a formula is exact, and an output's `dtype` sets its type.",
    ),
    **dict.fromkeys(
        ["unsqueeze", "squeeze", "expand_dims"],
        "Inputs line up by their named axes, as in `float[b, k]` and `float[b]`.",
    ),
    **dict.fromkeys(["int", "long"], "Write `trunc(x)` or `floor(x)`, which can be a subscript."),
    "norm": "Write `sqrt(sum(x**2, axis))`.",
    "σ": "For the logistic function, write `sigmoid`.",
    "Φ": "For the normal distribution function, write `ndtr`.",
    "Γ": "Write `gamma`.",
}


def check_references(
    op: WrittenOp,
    find: Callable[[Expr], WrittenOp | None],
    op_names: Callable[[], Iterable[str]],
    problems: Problems,
) -> dict[Expr, WrittenOp]:
    """The op behind each call that `find` resolves. A formula with a bad name is emptied."""
    callees: dict[Expr, WrittenOp] = {}
    visible = {param.name for param in op.params}

    def check(formula: Formula, section: str) -> None:
        before = problems.count
        parts = list(formula.tree.parts()) if formula.tree else []
        # A recurrence subscripts what is not defined yet.
        subjects = {part.args[0] for part in parts if part.form == "index" and section == "let"}
        for part in parts:
            if section == "random" and is_distribution(part):
                continue
            if part.form == "name":
                name = None if part.qualified else op.names.resolve(part.value)
                is_state = part in subjects and name in op.declared_axes
                is_axis = part.value in op.frame and not part.qualified
                if name is not None and name not in visible and op.sound:
                    if is_state or is_axis:
                        continue
                    problems.add(_out_of_reach(part, op.names.roles[name], section))
                elif name is None and not (is_axis or part.value in NAMED) and op.has_all_names:
                    problems.add(_unknown_name(part, op, section))
            elif part.form == "call":
                if callee := find(part):
                    callees[part] = callee
                elif part.value not in BUILT_IN:
                    problems.add(_unknown_function(part, op, op_names()))
                elif part.value == "grad" and section != "backward":
                    problems.add(part.problem("`grad` can only be used under `backward`"))
        if problems.count > before:
            formula.tree = None

    if op.cell is not None:
        if cell := find(op.cell):
            callees[op.cell] = cell
        else:
            advice = did_you_mean(op.cell.value, (n for n in op_names() if n != op.name))
            problems.add(op.cell.problem(f"the cell `{op.cell.value}` is not an op", advice))
    for formula in op.ranges.values():
        check(formula, "range")
    visible |= {declared.name for declared in op.inputs} | op.axis_sets.keys()
    visible |= {op.variadic.name} if op.variadic else set()
    for formula in op.lengths.values():
        check(formula, "lengths")
    for formula in op.random.values():
        check(formula, "random")
    visible |= op.random.keys()
    for key, formula in [*op.lets.items(), *op.results.items()]:
        check(formula, "let")
        if key in op.inference:
            check(op.inference[key], "inference")
        visible.update(key.split(", "))
    for formula in (*op.domain, *op.updates.values(), *op.initial.values()):
        check(formula, "domain")
    for formula in op.backward.values():
        check(formula, "backward")
    return callees


def _out_of_reach(name: Expr, role: str, section: str) -> Problem:
    if section == "range":
        advice = "A condition on inputs belongs under `domain`."
        return name.problem(f"a range may use only params, not the {role} `{name.value}`", advice)
    if section == "random":
        return name.problem(f"a draw may use only params, not the {role} `{name.value}`")
    advice = (
        "A formula can use the lets and outputs that come before it. A recurrence declares its "
        "axes and reads another step, as in `h[b, t]: x + h[b, t - 1]`."
    )
    return name.problem(f"the {role} `{name.value}` is used before it is defined", advice)


def _unknown_name(name: Expr, op: WrittenOp, section: str) -> Problem:
    known = [*op.names.roles, *op.frame, *NAMED, *(DISTRIBUTIONS if section == "random" else ())]
    advice = did_you_mean(name.value, known, "Declare it under `inputs`, `params` or `let`.")
    if any(name.value in param.choices for param in op.params):
        advice = f'A choice needs quotes: `"{name.value}"`.'
    elif any(name in p.args[1].parts() for p in op.parts() if p.form == "index"):
        advice = f"If it is an axis, add it to `lengths`, as in `lengths: {{{name.value}: 3}}`."
    elif name.value in BUILT_IN:
        advice = f"It is a function: write `{name.value}(x)`."
    elif odd := _deceptive_character(name):
        advice = f"It is written with {spelt_out(odd)}. Retype it in plain characters."
    return name.problem(f"unknown name `{name.value}`", advice)


def _deceptive_character(name: Expr) -> str:
    """One that looks like a Latin letter, or like an operation, but is part of the name."""
    written = itertools.takewhile(str.isalnum, name.scalar.text[name.offset :])
    kinds = ("CYRILLIC", "MODIFIER", "SUPERSCRIPT", "VULGAR")
    return next((char for char in written if unicodedata.name(char, "").startswith(kinds)), "")


def _unknown_function(call: Expr, op: WrittenOp, op_names: Iterable[str]) -> Problem:
    name = call.value
    if name == op.name:
        return call.problem(f"`{name}` calls itself")
    if name in DISTRIBUTIONS:
        return call.problem(f"`{name}` is a distribution", "Declare the draw under `random`.")
    if op.names.resolve(name) or name in NAMED:
        return call.problem(f"`{name}` is not a function", f"For a product, write `{name}*(...)`.")
    if name in _UNSUPPORTED:
        return call.problem(f"`{name}` is not supported", _UNSUPPORTED[name])
    known = itertools.chain(DISTRIBUTIONS, BUILT_IN, op_names)
    return call.problem(f"unknown function `{name}`", did_you_mean(name, known))
