"""A last resort on and beside a seam, such as x = y, along which a formula of many inputs is 0/0.

The search finds a form for all distances from the seam only where an identity takes the gap out.
Close to it, a few terms of the formula's series serve for any function.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from opgen.graph.laurent import Laurent, NoSeries
from opgen.graph.node import FALSE, INF, ONE, ZERO, Node, apply, as_float, equal, number, where
from opgen.graph.walk import dependents, substitute, topological
from opgen.stabilize.audit import Audit, sample_of
from opgen.stabilize.machine import Expander, leaves_of
from opgen.stabilize.measure import Bench, Reference
from opgen.stabilize.model import FORMATS, Model
from opgen.stabilize.normal import unguarded
from opgen.stabilize.proposals import widened
from opgen.stabilize.sampling import Problem, Sample, extremes

_DRAWS, _POINTS = 64, 6
_GAPS = (0, 2.0**-8, -(2.0**-12), 2.0**-20, -(2.0**-23), 2.0**-40)
_MOST_NODES = 500
_REACH = number(Fraction(1, 2**9))
# The two last terms are this small beside the first two, so those left out are below a rounding.
_LAST_TERMS = number(Fraction(1, 2**24))


class _Seam(NamedTuple):
    variable: Node
    centre: Node

    @property
    def gap(self) -> Node:
        return self.variable - self.centre


def with_seams_mended(form: Node, problem: Problem, bits: int) -> Node:
    far_off = 2.0 ** (FORMATS[bits].digits // 2)
    for seam in _seams(problem):
        candidates = list(_series(problem.unit, seam))
        if not candidates or not len(points := _beside(seam, problem, bits)):
            continue
        bench = Bench(Reference(problem, points), bits)
        if not (wrong := bench.inside & (bench.errors(form) > far_off)).any():
            continue
        is_near = abs(seam.gap) <= _REACH * apply("maximum", abs(seam.centre), 1)
        audit = Audit(bench, extremes(problem, bits), is_near & (abs(form) < INF))
        needs_only_limit = not bench.model.value(seam.gap)[wrong].any()
        for series, excess in candidates[-1:] if needs_only_limit else candidates:
            if bits == 32:
                series, excess = widened(series), widened(excess)
            near = where((excess <= 0) & equal(series, series), series, form)
            new = where(apply("rarely", is_near), near, form)
            helps = (wrong & (bench.errors(new) <= far_off)).any()
            harms = audit.loses_ground(new, form) or len(audit.worse(new)) > len(audit.worse(form))
            if helps and not harms:
                form = new
                break
    return form


def _seams(problem: Problem) -> Iterator[_Seam]:
    """Those on which a divisor is 0, but for that of a likelihood of an empty interval."""
    order = topological([Expander()(problem.unit)])
    masses = dependents(order, lambda node: node.op in ("erf", "erfc"))
    divisors = {
        node.args[1] for node in order if node.op == "div" and node.kind == "float"
    } - masses
    leaves = [leaf for leaf in leaves_of(problem.unit) if leaf.kind == "float"]
    for place, leaf in enumerate(leaves if divisors and len(leaves) > 1 else ()):
        others = leaves[place + 1 :]
        for centre in (ZERO, ONE, -ONE, *others, *(-other for other in others)):
            model = Model(_ordinary(seam := _Seam(leaf, centre), problem, 0).points, 64)
            values = (model.value(node) for node in divisors if leaf in leaves_of(node))
            if any((own == 0).any() and not (abs(own) > 0).any() for own in values):
                yield seam


def _ordinary(seam: _Seam, problem: Problem, gap: float) -> Sample:
    """Points at that distance from the seam, whose other inputs float32 can hold."""
    leaves = leaves_of(problem.unit, *problem.domain)
    shares = np.arange(1, _DRAWS + 1)[:, None] * np.sqrt(np.arange(len(leaves)) + np.pi) % 1
    signs = np.where((shares * 7 % 1 < 0.7), 1, -1)
    rows = (signs * (0.1 + 2.3 * shares**2)).astype(np.float32).astype(np.float64)
    for column, leaf in enumerate(leaves):
        if leaf.kind != "float":
            rows[:, column] = np.floor(shares[:, column] * (2 if leaf.kind == "bool" else 5))
    centres = Model(dict(zip(leaves, rows.T, strict=True)), 64).value(seam.centre)
    rows[:, leaves.index(seam.variable)] = centres + gap
    return sample_of(problem, leaves, rows)


def _beside(seam: _Seam, problem: Problem, bits: int) -> Sample:
    """At each of the gaps, where the formula is real a little further off."""
    off = _ordinary(seam, problem, _GAPS[1])
    usable = np.flatnonzero(off.inside & np.isfinite(Model(off.points, 64).value(problem.unit)))
    samples = (_ordinary(seam, problem, gap).subset(usable[:_POINTS]) for gap in _GAPS)
    rows = np.concatenate([np.array(list(each.points.values())).T for each in samples])
    return sample_of(problem, list(off.points), rows.astype(FORMATS[bits].dtype).astype(float))


def _series(unit: Node, seam: _Seam) -> Iterator[tuple[Node, Node]]:
    """Four terms, and then the limit alone. Each is good where its second part is not positive."""

    def terms(count: int) -> Sequence[Node]:
        if len(topological(found := Laurent([unit], *seam).terms(unit, count))) > _MOST_NODES:
            raise NoSeries
        return found

    order, gap = topological([unit]), seam.gap
    # A test for equality fails all around the seam. One of other inputs has to be asked.
    tests = [node for node in order if node.op == "eq" and node.args[0].kind == "float"]
    (unit,) = substitute([unguarded(unit)], dict.fromkeys(tests, FALSE))
    asked = (as_float(test) for test in tests if seam.variable not in leaves_of(test))
    is_special = sum(asked, ZERO)
    with contextlib.suppress(NoSeries):
        a, b, c, d = terms(4)
        last = (abs(c) + abs(d * gap)) * gap * gap
        excess = last - _LAST_TERMS * abs(a + b * gap)
        yield a + (b + (c + d * gap) * gap) * gap, where(is_special, 1, excess)
    with contextlib.suppress(NoSeries):
        yield terms(1)[0], abs(gap) + is_special
