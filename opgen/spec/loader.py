"""Loading: read the files, resolve the calls between ops, and declare each op after its callees."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from opgen.graph.walk import topological
from opgen.spec import document, limits, yaml_text
from opgen.spec.called_layers import may_drop, most_sweeps
from opgen.spec.calls import Callee
from opgen.spec.declaration import TRAIN, Declaration, Position
from opgen.spec.functions import REDUCTIONS
from opgen.spec.library import Library, shipped
from opgen.spec.problems import PastALimit, Problem, Problems
from opgen.spec.references import check_references
from opgen.spec.scans import declare_scan
from opgen.spec.sizes import check_size, terms_of
from opgen.spec.syntax import Expr
from opgen.spec.variants import declare, selectors
from opgen.spec.vocabulary import BUILT_IN
from opgen.spec.written import WrittenOp


def load_files(paths: Iterable[str | os.PathLike[str]]) -> list[Declaration]:
    """The ops of these files, in order. Raises `SpecError` with every error that they have."""
    return _Load(paths).declarations()


def load_text(text: str, filename: str = "<spec>") -> list[Declaration]:
    """The ops of one spec, in order. Raises `SpecError` with every error that it has."""
    load = _Load()
    with load.problems.collect():
        load.library.add_text(text, filename)
    return load.declarations()


def ops_in(path: str | os.PathLike[str]) -> Library:
    """The ops of one file, as written. Only its YAML is checked."""
    load = _Load([path])
    load.problems.raise_any()
    return load.library


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise Problem(Position(path, 1, 1), f"cannot read the file: {error.strerror}") from None
    if len(data) > limits.FILE_BYTES:
        raise yaml_text.too_large(path)
    if path.endswith(".py"):
        from opgen.python.files import specs_in

        return specs_in(path, data)
    return yaml_text.decode(data, path)


@dataclass(eq=False)
class _Plan:
    """What is known about an op before it is lowered."""

    op: WrittenOp
    library: Library
    calls: dict[Expr, WrittenOp]
    settings: dict[str, list[Any]] = field(default_factory=dict)
    size: int = 0
    """Of one variant, with every call written out."""
    depth: int = 0

    @property
    def variants(self) -> int:
        return math.prod(len(values) for values in self.settings.values())

    @functools.cached_property
    def weight(self) -> int:
        return sum(document.weight_of(each.text) for each in document.scalars_in(self.op.body))


class _Load:
    def __init__(self, paths: Iterable[str | os.PathLike[str]] = ()) -> None:
        self.problems = Problems()
        self.library = Library(self.problems)
        self.plans: dict[WrittenOp, _Plan] = {}
        """Callees come before their callers."""
        self.total_size = 0
        for path in dict.fromkeys(os.fspath(path) for path in paths):
            with self.problems.collect():
                self.library.add_text(_read(path), path)

    @functools.cached_property
    def shipped(self) -> Library:
        return shipped(self.problems)

    def declarations(self) -> list[Declaration]:
        ops: list[WrittenOp] = []
        done: dict[WrittenOp, Callee] = {}
        with self.problems.collect():
            total = 0
            for key, size in self.library.rough_sizes():
                total += size
                check_size(key, size, total)
            ops = [op for op in map(self.library.get, self.library) if op]
            for op in ops:
                self._plan(op, self.library, [])
            for op, plan in self.plans.items():
                callees = {call: done.get(callee) for call, callee in plan.calls.items()}
                if op.sound and (declaration := self._declare(plan, callees)):
                    parts = tuple(needed.op.name for needed in self._needed(plan))
                    cell = callees[op.cell] if op.cell else None
                    done[op] = Callee(op, replace(declaration, parts=parts), cell)
        self.problems.raise_any()
        return [done[op].declaration for op in ops]

    def _declare(self, plan: _Plan, callees: dict[Expr, Callee | None]) -> Declaration | None:
        op = plan.op
        # After an error no declaration is returned, so none needs its source.
        source = "" if self.problems.count else "\n".join(p.op.yaml for p in self._needed(plan))
        if op.cell is not None:
            if (cell := callees.get(op.cell)) is None:
                return None
            return declare_scan(op, cell.written, cell.declaration, source, self.problems)
        # What `diff` makes of a formula is known only once it is made, and callers copy it.
        if plan.calls:
            self._resize(plan, self._terms(plan))
        declaration = declare(op, plan.settings, callees, source, self.problems)
        for variant in declaration.variants if declaration else ():
            self._resize(plan, len(topological(variant.outputs)))
        return declaration

    def _plan(self, op: WrittenOp, library: Library, callers: list[WrittenOp]) -> None:
        if op in self.plans:
            return
        find = functools.partial(self._find, op, library)
        plan = _Plan(op, library, check_references(op, find, self._op_names, self.problems))
        chain = [*callers, op]
        if len(chain) > limits.CALL_DEPTH:
            raise _calls_too_deep(chain[0])
        for call, callee in plan.calls.items():
            if callee in chain:
                cycle = " -> ".join(link.name for link in [*chain[chain.index(callee) :], callee])
                self.problems.add(call.problem(f"ops call each other in a cycle: {cycle}"))
            else:
                self._plan(callee, library if library.holds(callee) else self.shipped, chain)
        self._measure(plan)
        self.plans[op] = plan

    def _measure(self, plan: _Plan) -> None:
        op = plan.op
        callees = [self.plans[callee] for callee in plan.calls.values() if callee in self.plans]
        following = (self.plans.get(to) for call, to in plan.calls.items() if _follows_mode(call))
        reads_train = bool(op.inference) or any(p and TRAIN in p.settings for p in following)
        reads_train |= any(may_drop(c) and _follows_mode(c) for c in _calls_to_layers(plan))
        plan.settings = selectors(op, reads_train)
        plan.depth = 1 + max((callee.depth for callee in callees), default=0)
        if plan.depth > limits.CALL_DEPTH:
            raise _calls_too_deep(op)
        if plan.variants > limits.VARIANTS:
            message = (
                f"the choices and optional arguments of `{op.name}` have too many combinations"
            )
            raise PastALimit(op.key.position, f"{message}: the limit is {limits.VARIANTS}")
        # A module carries the text of the ops that it calls.
        self.total_size += sum(other.weight for other in self._needed(plan)[1:])
        self._resize(plan, self._terms(plan))

    def _terms(self, plan: _Plan) -> int:
        known = (item for item in plan.calls.items() if item[1] in self.plans)
        terms = {call: self.plans[callee].size for call, callee in known}
        terms |= {call: terms.get(call, 0) * most_sweeps(call) for call in _calls_to_layers(plan)}
        return terms_of(plan.op, terms)

    def _resize(self, plan: _Plan, size: int) -> None:
        if size > plan.size:
            self.total_size += (size - plan.size) * plan.variants
            plan.size = size
            check_size(plan.op.key, size * plan.variants, self.total_size)

    def _find(self, caller: WrittenOp, library: Library, call: Expr) -> WrittenOp | None:
        """The op that a call means, or None for a built-in or unknown function."""
        name = call.value
        if call.library == "opgen" and (op := self.shipped.get(name)):
            return self._sized_for(caller, call, op, self.shipped)
        if name in REDUCTIONS or (call.qualified and name in BUILT_IN):
            return None
        op = None if call.qualified else library.get(name)
        if op is not None and op.key is not caller.key and not _only_wraps_built_in(op):
            return self._sized_for(caller, call, op, library)
        if name in BUILT_IN:
            return None
        op = self.shipped.get(name)
        is_other = op is not None and op.key is not caller.key
        return self._sized_for(caller, call, op, self.shipped) if op and is_other else None

    def _sized_for(
        self, caller: WrittenOp, call: Expr, op: WrittenOp, library: Library
    ) -> WrittenOp:
        """A variadic op, or a scan of one, with as many inputs as the call has arguments."""
        if call is caller.cell:
            return library.resized(op, caller.count) if caller.count and op.variadic else op
        cell = self._find(op, library, op.cell) if op.cell else op
        if cell is None or cell.variadic is None or cell.variadic.separate:
            return op
        more = len(call.args) - sum(not given.optional for given in cell.inputs)
        count = len(cell.variadic.members) + more
        is_other = more and 1 <= count <= limits.LIST_LENGTH
        return library.resized(op, count) if is_other else op

    def _op_names(self) -> Iterator[str]:
        yield from self.library
        yield from self.shipped

    def _needed(self, plan: _Plan) -> list[_Plan]:
        """An op and its callees, but for shipped ones, whose names could mean other ops here."""
        needed, seen = [plan], {plan.op.name}
        for caller in needed:
            for callee in caller.calls.values():
                other = self.plans.get(callee)
                if other and other.library is plan.library and callee.name not in seen:
                    seen.add(callee.name)
                    needed.append(other)
        return needed


def _follows_mode(call: Expr) -> bool:
    return TRAIN not in call.keywords


def _calls_to_layers(plan: _Plan) -> list[Expr]:
    return [call for call, callee in plan.calls.items() if callee.has_layers]


def _calls_too_deep(op: WrittenOp) -> Problem:
    message = f"the calls under `{op.name}` are nested too deeply: the limit is {limits.CALL_DEPTH}"
    return PastALimit(op.key.position, message)


def _only_wraps_built_in(op: WrittenOp) -> bool:
    """Such an op only exports the function, so other formulas keep all the ways of calling it."""
    if op.name in BUILT_IN and op.variadic:
        return True
    if op.name not in BUILT_IN or len(op.results) != 1 or op.backward or op.inference:
        return False
    (formula,) = op.results.values()
    call = formula.tree
    return (
        call is not None
        and (call.form, call.value) == ("call", op.name)
        and not call.keywords
        and not any(declared.const for declared in op.inputs)
        and [arg.value for arg in call.args] == list(op.order)
        and not op.params
    )
