"""The entry point: one choice per unit and compute type, remembered by the unit's structure."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opgen.graph.node import Node, Varies, array, param
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import conjuncts, dependents, substitute, topological
from opgen.stabilize import describe, lock, work
from opgen.stabilize.choice import Choice, Context
from opgen.stabilize.exponents import needs_exponents, with_exponents_apart
from opgen.stabilize.gammas import gamma_sums, stable_pieces, with_gammas_apart
from opgen.stabilize.lock import Entry, parsed
from opgen.stabilize.machine import LEAVES, WORTH_SHARING, Expander, leaves_of, own_cost
from opgen.stabilize.measure import Bench, Reference
from opgen.stabilize.pieces import Solver, pieces_of, piecewise
from opgen.stabilize.proposals import widened
from opgen.stabilize.quotients import has_gamma_quotient, with_quotients_in_range
from opgen.stabilize.rarity import with_rare_branches
from opgen.stabilize.sampling import Problem, sample
from opgen.stabilize.scaled import with_sigmoids
from opgen.stabilize.seams import with_seams_mended
from opgen.stabilize.search import search, search_from
from opgen.stabilize.underflow import with_last_resort

# mpmath's precision and the count of steps belong to the whole process.
_ONE_AT_A_TIME = threading.RLock()
_MAX_NODES = 260
_NESTED_STEPS = 3_000
_DENSITY = (1.2, 1.1, 0.45)
_EXPONENTS_APART = "rewritten with exponents apart, as its parts leave the range"
_NOT_MEASURED = "built by rule, and not measured"
_GAMMAS_APART = "rewritten with Stirling's series, as large gammas cancel"
SPECIAL_FUNCTIONS = ("erf", "erfc", "i0_derivative", "gamma", "lgamma", "polygamma", "betaln")
"""A unit that is built by rule has one of them."""
# These round nothing, so they neither make an error nor magnify one.
_EXACT = frozenset(
    ["neg", "abs", "sign", "copysign", "maximum", "minimum", "where", "to_float", "stop_gradient"]
)


class _Solution(NamedTuple):
    entry: Entry
    plain: Node | None = None
    """The search's own form, if the other type could use it."""


class Stabilizer:
    def __init__(self, lock: str = "") -> None:
        """`lock` is what `lock_text` gave in an earlier build."""
        self._locked = parsed(lock)
        self._used: dict[str, Entry] = {}

    def stabilize(self, unit: Node, context: Context) -> Choice:
        """The cheapest accurate form of `unit` that is found."""
        if is_trivial(unit):
            return Choice(unit)
        is_by_rule = needs_exponents(unit)
        if (context.is_wide or is_by_rule) and context.bits == 32 and not _has_gammas(unit):
            choice = self.stabilize(unit, replace(context, bits=64, beside=()))
            # Only what is far off in float64 shows in float32.
            warning = choice.warning if choice.alarm or is_by_rule else ""
            return replace(choice, node=widened(choice.node, unit), warning=warning)
        leaves = leaves_of(unit)
        problem = canonical(unit, context)
        beside = _shareable(context.beside, leaves)
        is_wide = context.is_wide and context.bits == 64
        key = f"{_digest(problem, beside)}-{'wide' if is_wide else context.bits}"
        entry = self._used.get(key) or self._locked.get(key)
        form = entry and (lock.decoded(entry.form, leaves) if entry.form else unit)
        if entry is None or form is None or form.kind != unit.kind:
            with _ONE_AT_A_TIME:
                entry = _solved(problem, context.bits, beside, is_wide).entry
            form = _form_of(entry, unit)
        self._used[key] = entry
        names = {f"${index}": leaf.attr[0] for index, leaf in enumerate(leaves)}
        return Choice(form, *(describe.renamed(text, names) for text in entry[1:]))

    def remembered(self, subject: str, find: Callable[[], Entry]) -> Entry:
        """Keeps in the lock what was measured of a whole op, whose source is `subject`."""
        key = f"{lock.digest(subject, 20)}-op"
        self._used[key] = self._locked.get(key) or find()
        return self._used[key]

    def lock_text(self) -> str:
        """The choices that this instance has given out."""
        return lock.printed(self._used)


def is_trivial(unit: Node) -> bool:
    """Whether at most one operation on any path rounds, and none is a power that roots can make."""
    if unit.kind != "float" or unit.varies == Varies.NEVER:
        return True
    depth: dict[Node, int] = {}
    for node in topological(
        [unit], lambda node: node.kind != "float" or node.varies == Varies.NEVER
    ):
        if node.kind != "float" or node.varies == Varies.NEVER or node.op in LEAVES:
            depth[node] = 0
        elif (
            node.op == "div"
            and node.args[0] is node.args[1]
            or (
                node.op == "pow"
                and node.args[1].op == "number"
                and node.args[1].attr.denominator in (2, 4)
            )
        ):
            return False
        else:
            depth[node] = max(depth[arg] for arg in node.args) + (node.op not in _EXACT)
    return depth[unit] <= 1


def _has_gammas(unit: Node) -> bool:
    return bool(gamma_sums(unit)) or has_gamma_quotient(unit)


def is_built_by_rule(unit: Node) -> bool:
    return needs_exponents(unit) or _has_gammas(unit)


def canonical(unit: Node, context: Context) -> Problem:
    """With the leaves renamed `$0`, `$1`, ..."""
    leaves = leaves_of(unit)
    new = _numbered(leaves)

    def relevant(conditions: Sequence[Node]) -> tuple[Node, ...]:
        own = [
            condition
            for condition in conjuncts(conditions)
            if all(
                node in new or node.op in PRIMITIVES or node.op == "number"
                for node in topological([condition])
            )
        ]
        return tuple(sorted(substitute(own, new), key=lock.encoded))

    defaults = tuple(
        (new[leaf], float(context.defaults[leaf])) for leaf in leaves if leaf in context.defaults
    )
    domain, certain = relevant(context.domain + context.certain), relevant(context.certain)
    return Problem(substitute([unit], new)[0], domain, defaults, min(context.order, 2), certain)


def _numbered(leaves: Sequence[Node]) -> dict[Node, Node]:
    return {
        leaf: (array if leaf.op == "array" else param)(f"${index}", leaf.kind)
        for index, leaf in enumerate(leaves)
    }


def _shareable(forms: Sequence[Node], leaves: Sequence[Node]) -> tuple[Node, ...]:
    """The largest parts of `forms` that read only these leaves and are worth sharing, renamed."""
    new = _numbered(leaves)
    order = topological(map(Expander(), substitute(forms, new)))
    foreign = dependents(order, lambda node: node.op in LEAVES and node not in new.values())
    dear = dependents(order, lambda node: own_cost(node) >= WORTH_SHARING) - foreign
    inner = {arg for node in dear for arg in node.args}
    return tuple(sorted(dear - inner, key=lock.encoded))


def _digest(problem: Problem, beside: Sequence[Node]) -> str:
    kinds = [(leaf.op, leaf.kind) for leaf in leaves_of(problem.unit)]
    graphs = [lock.encoded(root) for root in (problem.unit, *problem.domain)]
    graphs += [f"certain {lock.encoded(root)}" for root in problem.certain]
    graphs += [f"beside {lock.encoded(*beside)}"] if beside else []
    return lock.digest(repr((graphs, kinds, problem.defaults, problem.order)), 20)


@functools.lru_cache(maxsize=16)
def reference(problem: Problem) -> Reference:
    return Reference(problem, sample(problem, _DENSITY[problem.order]))


@functools.lru_cache(maxsize=4096)
def _solved(problem: Problem, bits: int, beside: tuple[Node, ...], is_wide: bool) -> _Solution:
    """Float64 starts from float32's form, unless it `is_wide`, and so serves both types."""

    def solve(function: Node) -> Node:
        if is_trivial(function):
            return function
        with work.apart(_NESTED_STEPS):
            context = Context(bits, order=problem.order, is_wide=is_wide)
            return Stabilizer().stabilize(function, context).node

    if _has_gammas(problem.unit):
        return _Solution(_with_gammas_apart(problem, bits, solve))
    if needs_exponents(problem.unit):
        form = with_exponents_apart(
            with_sigmoids(problem.unit), functools.partial(_wide_form, problem)
        )
        form = with_seams_mended(form, problem, bits)
        return _Solution(Entry(lock.encoded(form), _EXPONENTS_APART, _NOT_MEASURED))
    if (unmeasured := _unmeasured(problem, solve)) is not None:
        return _Solution(unmeasured)
    known = None if bits == 32 or is_wide else _solved(problem, 32, beside, False).plain
    bench = Bench(reference(problem), bits, beside=beside)
    plain, bench = search(bench, solve) if known is None else search_from(known, bench, solve)
    form, bench = with_last_resort(plain, bench)
    form = with_seams_mended(form, problem, bits) if bench.losses(form).any() else form
    if bits == 32 and problem.order < 2 and describe.alarm(bench, form):
        wide = _solved(problem, 64, (), True)
        other = widened(_form_of(wide.entry, problem.unit), problem.unit)
        if not describe.alarm(bench, other):
            return _Solution(_entry(other, bench), wide.plain)
    is_plain = plain is not problem.unit and all(n.kind != "wide" for n in topological([plain]))
    return _Solution(_entry(form, bench), plain if is_plain else None)


def _unmeasured(problem: Problem, solve: Solver) -> Entry | None:
    count = len(topological([problem.unit]))
    if count > _MAX_NODES:
        form, alarm = piecewise(problem.unit, solve), "is too large to be measured"
        if form is problem.unit:
            warning = f"not measured, and left as written: it has {count} operations"
            return Entry("", "", warning, alarm)
        note = "rewritten in its functions of one input"
        warning = f"not measured as a whole: it has {count} operations"
        return Entry(lock.encoded(form), note, warning, alarm)
    points = reference(problem).sample
    if (points.inside & ~np.isnan(list(points.points.values())).any(axis=0)).any():
        return None
    warning = "not measured, and left as written: no point of its domain was found"
    return Entry("", "", warning, "is not measured, as no point of its domain was found")


def _entry(form: Node, bench: Bench) -> Entry:
    warning = describe.warning(bench, form)
    alarm = warning and describe.alarm(bench, form)
    if form is bench.unit:
        return Entry("", "", warning, alarm)
    marked = with_rare_branches(bench.expand(form), bench.reference.problem, bench.bits)
    note = describe.note(bench, form)
    return Entry(lock.encoded(form if marked is None else marked), note, warning, alarm)


def _form_of(entry: Entry, unit: Node) -> Node:
    form = lock.decoded(entry.form, leaves_of(unit)) if entry.form else unit
    assert form is not None
    return form


def _wide_form(problem: Problem, part: Node) -> Node:
    """Of a part of the unit, for both types."""
    _, domain, defaults, order, certain = problem
    context = Context(64, domain, dict(defaults), order, (), certain, is_wide=True)
    return Stabilizer().stabilize(part, context).node


def _with_gammas_apart(problem: Problem, bits: int, solve: Solver) -> Entry:
    """A search over several inputs would take a minute to find this form, or fail."""
    unit, wide = with_sigmoids(problem.unit), functools.partial(_wide_form, problem)

    def stabilized(part: Node) -> Node:
        if problem.order < 2:
            return wide(part)
        return substitute([part], stable_pieces(pieces_of([part]), wide))[0]

    if has_gamma_quotient(unit):
        form, note = with_quotients_in_range(unit, stabilized, bits), _EXPONENTS_APART
    else:
        form, note = with_gammas_apart(unit, stabilized, bits), _GAMMAS_APART
    form = with_seams_mended(form, problem, 64)
    form = widened(form, problem.unit) if bits == 32 else form
    if problem.order == 2:
        return Entry(lock.encoded(form), note, _NOT_MEASURED)
    bench = Bench(reference(problem), bits)
    if len(bench.points) == 1 and describe.alarm(bench, form):
        found, bench = search(bench, solve, form)
        form = min(form, found, key=lambda each: bench.losses(each).sum())
    warning = describe.warning(bench, form)
    return Entry(lock.encoded(form), note, warning, warning and describe.alarm(bench, form))
