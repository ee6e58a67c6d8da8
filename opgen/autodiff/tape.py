"""Reverse-mode differentiation of any order. It knows no op."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from opgen.autodiff.writes import WriteGuard

Node = tuple[int, Any, Any]
"""(order, pullback, parents), with a parent per input, or None for a constant.

Later nodes have lower orders. An input has no pullback. For one of several outputs, the pullback is
`_Output`, and the only parent is the node that they share. Python frees nested tuples without
recursion, and frees a branch as soon as nothing traced refers to it.
"""

next_order = itertools.count(0, -1).__next__
_open_tapes: set[Tape] = set()


class Tracer:
    """A value on one tape. That value may itself be traced, by a tape that was opened earlier."""

    __slots__ = ("_factors", "_node", "_tape", "_value")
    _factors: Any
    """Only `roots` sets it."""

    def __init__(self, value: Any, tape: Tape, node: Node) -> None:
        self._value = value
        self._tape = tape
        self._node = node


class Tape:
    """One level of differentiation. Once it is closed, its tracers stand for their values."""

    def __init__(self, tracer: type[Tracer], *, pullback_escapes: bool) -> None:
        self.tracer = tracer
        self.level = -next_order()
        self.guard = WriteGuard()
        self.plain_cotangents = not pullback_escapes and not _open_tapes
        self.open = False

    def __enter__(self) -> Tape:
        self.open = True
        _open_tapes.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.open = False
        _open_tapes.discard(self)

    def input(self, value: Any) -> Tracer:
        return self.tracer(self.guard.keep_input(value), self, (next_order(), None, ()))

    def split(self, value: Any) -> tuple[Any, Node | None]:
        """`value` as the levels outside this one see it, and its node if it is on this tape."""
        while isinstance(value, Tracer):
            if value._tape is self:
                return value._value, value._node
            if value._tape.open:
                if value._tape.level > self.level:
                    raise RuntimeError("the result is traced by another thread's or task's `grad`")
                break
            value = value._value
        return value, None


def current(value: Any) -> Any:
    """`value` without the tracers of closed tapes."""
    while isinstance(value, Tracer) and not value._tape.open:
        value = value._value
    return value


def concrete(value: Any) -> Any:
    while isinstance(value, Tracer):
        value = value._value
    return value


def is_traced(*values: Any) -> bool:
    for value in values:  # noqa: SIM110 (a generator is slower)
        if isinstance(value, Tracer) and isinstance(current(value), Tracer):
            return True
    return False


def is_differentiable(value: Any) -> bool:
    return value.dtype.kind in "fc" or value.dtype.name == "bfloat16"


def unscalar(value: Any) -> Any:
    """NumPy gives scalars for 0-d results; the tape holds only arrays."""
    return np.asarray(value) if isinstance(value, np.generic) else value


class Step(NamedTuple):
    """What a rule knows about the call that it is recording."""

    tape: Tape
    inputs: Sequence[Any]
    needed: tuple[bool, ...]

    @property
    def plain_cotangents(self) -> bool:
        return self.tape.plain_cotangents

    def keep(self, index: int) -> Any:
        value = self.inputs[index]
        return value if self.needed[index] else self.tape.guard.keep(value)


Rule = Callable[..., tuple[Any, Callable[..., Sequence[Any]]]]


class Primitive:
    """A function of plain arrays that the tape records as one node. See the package's docstring."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._rule: Rule

    def define_vjp(self, rule: Rule) -> Rule:
        self._rule = rule
        return rule

    def __call__(self, *inputs: Any, **static: Any) -> Any:
        values = [current(value) for value in inputs]
        tape = None
        for value in values:
            if isinstance(value, Tracer) and (tape is None or value._tape.level > tape.level):
                tape = value._tape
        if tape is None:
            results = self._function(*values, **static)
            return tuple(map(unscalar, results)) if type(results) is tuple else unscalar(results)

        values, parents = zip(*map(tape.split, values), strict=True)
        step = Step(tape, values, tuple([parent is not None for parent in parents]))
        results, pullback = self._rule(step, *values, **static)
        node = (next_order(), pullback, parents)
        if type(results) is not tuple:
            return traced(results, tape, node)
        if len(results) == 1:
            return (traced(results[0], tape, node),)
        return tuple(
            traced(result, tape, (next_order(), _Output(index, len(results)), (node,)))
            for index, result in enumerate(results)
        )


def traced(value: Any, tape: Tape, node: Node) -> Any:
    return tape.tracer(unscalar(value), tape, node) if is_differentiable(value) else value


class _Output(NamedTuple):
    position: int
    siblings: int


class Piece:
    """A gradient that is zero almost everywhere. All of one node's are made dense together.

    Otherwise a loop over the rows of an array would cost quadratic time.
    """

    @staticmethod
    def total(pieces: Sequence[Any]) -> Any:
        raise NotImplementedError


def backward(seeds: Sequence[tuple[Node, Any]]) -> dict[int, Any]:
    """From cotangents of nodes to the gradient of each input reached, keyed by its node's order."""
    totals: dict[int, Any] = {}
    pieces: dict[int, list[Piece]] = {}
    several: dict[int, list[Any]] = {}
    found: dict[int, Any] = {}
    waiting: list[Node] = []
    parents, gradients = [node for node, _ in seeds], [cotangent for _, cotangent in seeds]
    while True:
        for parent, gradient in zip(parents, gradients):  # noqa: B905 (the keyword is slow)
            if parent is None or gradient is None:
                continue
            order = parent[0]
            if isinstance(gradient, Piece):
                pieces.setdefault(order, []).append(gradient)
                gradient = None
            if order not in totals:
                heappush(waiting, parent)
                totals[order] = gradient
            elif gradient is not None:
                total = totals[order]
                totals[order] = gradient if total is None else unscalar(total + gradient)
        if not waiting:
            return found

        # Every user of a node is later than it, so the latest node has its whole cotangent.
        order, pullback, parents = heappop(waiting)
        cotangent = totals.pop(order)
        if pieces and order in pieces:
            own = pieces.pop(order)
            dense = own[0].total(own)
            cotangent = dense if cotangent is None else unscalar(cotangent + dense)
        if pullback is None:
            found[order] = cotangent
        elif type(pullback) is _Output:
            shared = parents[0]
            if shared[0] not in several:
                several[shared[0]], totals[shared[0]] = [None] * pullback.siblings, None
                heappush(waiting, shared)
            several[shared[0]][pullback.position] = cotangent
            gradients = []
        elif cotangent is None:
            gradients = pullback(*several.pop(order))
        else:
            gradients = pullback(cotangent)
            # Along a plain chain, the next node needs no queue.
            while not waiting and len(parents) == 1 and type(gradients[0]) is np.ndarray:
                if not callable(parents[0][1]):
                    break
                _, pullback, parents = parents[0]
                gradients = pullback(gradients[0])
