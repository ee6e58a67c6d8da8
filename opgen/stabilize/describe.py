"""Says in words what was wrong with a form, and what was done about it."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from opgen.derive.frame import is_picked_in_passing
from opgen.graph.node import Node, Varies
from opgen.graph.walk import topological
from opgen.stabilize.machine import LEAVES
from opgen.stabilize.measure import WRONG, Bench, rough_log2
from opgen.stabilize.model import FORMATS

_INFIX = {
    "add": (" + ", 1), "sub": (" - ", 1), "mul": ("*", 2), "div": ("/", 2), "gate": ("*", 2),
    "pow": ("**", 4), "lt": (" < ", 0), "le": (" <= ", 0), "gt": (" > ", 0), "ge": (" >= ", 0),
    "eq": (" == ", 0), "ne": (" != ", 0), "and": (" and ", -1), "or": (" or ", -2),
}  # fmt: skip
_MAX_TEXT = 70
# A few ULP over the target is not worth a user's attention.
_WARNING_FACTOR = 8
# What a build tells of: losing half of the digits, with no input beyond these sizes.
_ORDINARY = (2.0**-14, 2.0**14)
_MOST_SHOWN = 5
# A condition number.
_AT_A_ROOT = 2.0**20
_REMEDIES = ("expm1", "log1p", "log1pexp", "logaddexp", "sigmoid", "hypot", "erfc", "erfcx")


def formula(node: Node) -> str:
    """As a spec would spell it, cut short where it is long."""
    for depth in (6, 4, 3, 2, 1):
        text = _spelt(node, depth, -2)
        if len(text) <= _MAX_TEXT:
            break
    return text


def _spelt(node: Node, depth: int, outer: int) -> str:
    if node.op in LEAVES:
        return str(node.attr[0])
    if node.op == "number":
        size = abs(node.attr)
        text = f"{float(node.attr):.6g}" if size < 2**1000 else "huge"
        return f"({text})" if node.attr < 0 and outer > 1 else text
    if node.op == "position":
        return ", ".join(sorted(str(axis).partition("'")[0] for axis in node.attr[0]))
    if not node.args:
        return "len(...)" if node.op == "count" else node.op
    if depth == 0:
        return "..."
    if node.op == "reduce" and node.attr.how in ("delay", "part"):
        return "the state"
    if node.op == "reduce" and node.attr.how in ("load", "padded"):
        table, *indices = (_spelt(arg, depth - 1, 5 * (arg is node.args[0])) for arg in node.args)
        return f"{table}[{', '.join(indices)}]"
    if node.op == "reduce" and is_picked_in_passing(node):
        test, row, _ = node.args[0].args
        return f"{_spelt(row, depth - 1, 5)}[{_spelt(test.args[1], depth - 1, 0)}]"
    if node.op in ("to_float", "widen", "narrow"):
        return _spelt(node.args[0], depth, outer)
    if node.op == "reduce":
        is_product = node.attr.how.endswith("dot")
        term = node.args[0] * node.args[1] if is_product else node.args[0]
        return f"{'sum' if is_product else node.attr.how}({_spelt(term, depth - 1, 0)})"
    if node.op in _INFIX:
        sign, rank = _INFIX[node.op]
        left = _spelt(node.args[0], depth - 1, rank + (node.op == "pow"))
        text = left + sign + _spelt(node.args[1], depth - 1, rank + 1)
    elif node.op == "neg":
        rank, text = 2, "-" + _spelt(node.args[0], depth, 2)
    else:
        return f"{node.op}({', '.join(_spelt(arg, depth - 1, 0) for arg in node.args)})"
    return f"({text})" if rank < outer else text


def renamed(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"\$\d+", lambda match: names.get(match[0], match[0]), text)


def fault(bench: Bench, position: int) -> str:
    """The subexpression of the written form that first goes wrong at a point, and how."""
    model, tiny = bench.model, FORMATS[bench.bits].tiny

    def value(node: Node) -> float:
        return float(model.value(node)[position])

    def taken(node: Node) -> tuple[Node, ...]:
        return (node.args[1 if value(node.args[0]) else 2],) if node.op == "where" else node.args

    live = {bench.unit}
    order = topological([bench.unit], lambda node: node.varies == Varies.NEVER)
    for node in reversed(order):
        if node in live:
            live.update(taken(node))
    worst, verdict = 4.0, f"{formula(bench.unit)} gathers rounding errors"
    for node in order:
        if node not in live or not node.args or node.varies == Varies.NEVER or node.kind == "bool":
            continue
        result, args = value(node), [value(arg) for arg in taken(node)]
        if result != result and not np.isnan(args).any():
            return f"{formula(node)} gives NaN"
        if np.isinf(result) and np.isfinite(args).all():
            return f"{formula(node)} {'has a pole' if 0 in args else 'overflows'}"
        if node.op in ("add", "sub") and any(model.noise(arg)[position] for arg in node.args):
            loss = max(map(abs, args)) / max(abs(result), tiny)
            if loss > worst:
                worst, verdict = loss, f"{formula(node)} cancels"
        elif (
            node.op in ("log", "acos")
            and abs(result) * worst < 1
            and model.noise(node.args[0])[position]
        ):
            worst, verdict = 1 / max(abs(result), tiny), f"{formula(node)} loses digits near 1"
        elif (
            abs(result) < tiny
            and 0 not in args
            and node.op not in ("add", "sub", "where")
            and worst < 2**20
        ):
            worst, verdict = 2**20, f"{formula(node)} underflows"
    return verdict


def note(bench: Bench, form: Node) -> str:
    gains = bench.losses(bench.unit) - bench.losses(form)
    if gains.max() <= 0:
        return "rearranged, to save work"
    worst = np.flatnonzero(gains >= 0.7 * gains.max())
    faults = dict.fromkeys(
        fault(bench, int(position)) for position in worst[:: len(worst) // 4 + 1]
    )
    old, new = ([node.op for node in topological([root])] for root in (bench.unit, form))
    means = [op for op in _REMEDIES if op in new and op not in old]
    if sum(n.op == "number" and n.attr.denominator > 2**20 for n in topological([form])) > 2:
        means.append("a polynomial")
    if new.count("where") > old.count("where"):
        means.append("a choice of forms")
    if "widen" in new:
        means.append("float64")
    remedy = f"rewritten with {', '.join(means)}" if means else "rearranged"
    return f"{remedy}, because as written {' and '.join(list(faults)[:2])}"


def warning(bench: Bench, form: Node) -> str:
    """Points with several extreme inputs at once count for too little to be warned of."""
    errors = np.where(bench.inside & (bench.weight >= 1 / 2), bench.errors(form), 0)
    failing = errors > _WARNING_FACTOR * bench.target
    if not failing.any():
        return ""
    position = int(np.argmax(np.minimum(errors, WRONG) * bench.weight))
    spans = []
    for leaf, column in bench.points.items():
        low, high = (f"{edge(column[failing]):.3g}" for edge in (np.min, np.max))
        spans.append(
            f"{leaf.attr[0]} = {low}" if low == high else f"{leaf.attr[0]} in [{low}, {high}]"
        )
    size = "wrong" if errors[position] >= 2**22 else f"off by up to {errors[position]:.0f} ULP"
    point = ", ".join(
        f"{leaf.attr[0]} = {column[position]:.6g}" for leaf, column in bench.points.items()
    )
    return (
        f"{size} at {failing.sum()} of {bench.inside.sum()} points with {', '.join(spans)}: "
        f"{fault(bench, position)} at {point}"
    )


def alarm(bench: Bench, form: Node) -> str:
    """The most ordinary point at which the form is far off, if any is ordinary and no pole."""
    errors = np.where(bench.inside & (bench.weight >= 1 / 2), bench.errors(form), 0)
    sizes = abs(np.array(list(bench.points.values())))
    sizes = np.where(sizes == 0, 1, sizes).astype(np.float64)
    ordinary = ((sizes >= _ORDINARY[0]) & (sizes <= _ORDINARY[1])).all(axis=0)
    ordinary &= bench.reference.sample.inside[bench.indices]
    failing = (
        ordinary & np.isfinite(bench.exact) & (errors > 2.0 ** (FORMATS[bench.bits].digits // 2))
    )
    # At a root, a result that is 0 but for rounding misleads nobody.
    is_faint = np.maximum(abs(bench.model.value(form)), abs(bench.exact)) < FORMATS[bench.bits].eps
    failing &= ~(is_faint & (bench.conditions(failing & is_faint) > _AT_A_ROOT))
    if not failing.any():
        return ""
    position = int(np.argmin(np.where(failing, abs(rough_log2(sizes)).max(axis=0), np.inf)))
    point = [f"{leaf.attr[0]} = {column[position]:.6g}" for leaf, column in bench.points.items()]
    size = "wrong" if errors[position] >= 2**22 else f"off by {errors[position]:.0f} ULP"
    return f"is {size} at {', '.join(point[:_MOST_SHOWN])}" + ", ..." * (len(point) > _MOST_SHOWN)
