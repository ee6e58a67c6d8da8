"""The call that a file is written for. It settles ranks, dtypes and choices, but no length."""

from __future__ import annotations

import ast
import collections
import contextlib
import itertools
import math
import random
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from opgen.bench.cases import param_settings
from opgen.bench.job import Case
from opgen.project import ProjectError
from opgen.runtime.arguments import checked_params, input_arrays, kind_of, named_dtype
from opgen.runtime.call import Call
from opgen.runtime.config import Settings
from opgen.runtime.op import Op
from opgen.runtime.planner import Shape
from opgen.runtime.record import UNIT, Input, Signature
from opgen.spec.declaration import ELLIPSIS, TRAIN, Declaration
from opgen.spec.problems import did_you_mean

_USUAL_TYPES = {"float": "float32", "int": "int64"}
_LENGTHS = (12, 2, 3, 4, 5, 6, 8, 24, 64)
_RANDOM_TRIES, _MOST_UNNAMED, _MOST_SETTINGS = 400, 5, 20
_EXAMPLE = "--like 'x=float32[8, 64], axis=-1'"


class _Array(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape | None


def sample_of(op: Op, declaration: Declaration, like: str) -> Call:
    """`like` has some of the arguments. The rest are defaults, or are made up."""
    signature = op.record.signature
    arrays, params = _parsed(like, signature)
    train = bool(params.get(TRAIN, True))
    real = next((a.dtype for a in arrays.values() if a.dtype.kind not in "biu"), np.dtype("f4"))
    usual = {
        i.name: _Array(_usual_dtype(i, real), None) for i in signature.inputs if not i.optional
    }
    settings = param_settings(declaration, Case(0, _LENGTHS[0], real.name))
    settings = ({n: params.get(n, guess) for n, guess in s.items()} for s in settings)
    found, faults = list[Call](), list[str]()
    for setting in list({repr(s): s for s in settings}.values())[:_MOST_SETTINGS]:
        for inputs in _inputs(op, usual | arrays, setting):
            try:
                found.append(_bound(op, inputs, setting, train))
            except (TypeError, ValueError) as error:
                faults.append(str(error))
                continue
            # An axis of length 1 could not be told from one that is broadcast.
            if min(found[-1].frame.shape, default=2) > 1:
                return found[-1]
        if found:
            return found[0]
    raise ProjectError(f"{faults[0]}. Give the shapes and params of a call, as in {_EXAMPLE}.")


def _parsed(like: str, signature: Signature) -> tuple[dict[str, _Array], dict[str, Any]]:
    inputs, arrays, params = [given.name for given in signature.inputs], {}, {}
    known = [*inputs, *(param.name for param in signature.params), TRAIN]
    try:
        call = ast.parse(f"call({like})", mode="eval").body
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError("each argument needs its name")
        for name, value in ((str(each.arg), each.value) for each in call.keywords):
            if name not in known:
                advice = did_you_mean(name, known) or f"It has {', '.join(known[:-1])}."
                raise ProjectError(f"--like: the op has no argument `{name}`. {advice}")
            if name in inputs:
                arrays[name] = _array(value)
            else:
                params[name] = value.id if isinstance(value, ast.Name) else ast.literal_eval(value)
    except (SyntaxError, TypeError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise ProjectError(f"--like cannot be read: {reason}. Write as in {_EXAMPLE}.") from None
    return arrays, params


def _array(node: ast.expr) -> _Array:
    shape = None
    if isinstance(node, ast.Subscript):
        lengths, node = ast.literal_eval(node.slice), node.value
        shape = np.broadcast_shapes(lengths)
    name = ast.unparse(node)
    if (dtype := named_dtype(_USUAL_TYPES.get(name, name))).kind == "c":
        raise ValueError(f"{dtype} is not real")
    return _Array(dtype, shape)


def _usual_dtype(given: Input, real: np.dtype[Any]) -> np.dtype[Any]:
    kind = next(iter(given.forms))
    return real if kind == "float" else np.dtype(_USUAL_TYPES.get(kind, kind))


def _inputs(
    op: Op, arrays: Mapping[str, _Array], params: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Arrays to try: first with one length for all axes, and then with lengths at random."""
    signature, rng = op.record.signature, random.Random(0)
    fixed = {}
    with contextlib.suppress(TypeError), np.errstate(all="ignore"):
        fixed = {axis: int(find(*params.values())) for axis, find in signature.lengths.items()}
    is_unnamed = not set(signature.frame) - {ELLIPSIS, *signature.new_axes}
    least = 2 if is_unnamed and op.record.variants[0].reduces else 1
    ranks = [*range(least, _MOST_UNNAMED), *range(least)]
    for attempt in range(len(ranks) + _RANDOM_TRIES):
        choices = _LENGTHS[:1] if attempt < len(ranks) else _LENGTHS
        lengths: dict[Any, int] = collections.defaultdict(lambda own=choices: rng.choice(own))  # type: ignore[misc]
        lengths |= {UNIT: 1, **fixed}
        rank, found = ranks[attempt % len(ranks)], {}
        for given in (given for given in signature.inputs if given.name in arrays):
            dtype, shape = arrays[given.name]
            if shape is None:
                runs = _axes(given, signature, str(kind_of(dtype)), rank)
                shape = tuple(math.prod(lengths[axis] for axis in run) for run in runs)
            found[given.name] = np.broadcast_to(np.zeros((), dtype), shape)
        yield found
        if all(array.shape is not None for array in arrays.values()):
            return


def _axes(given: Input, signature: Signature, kind: str, rank: int) -> list[list[Any]]:
    """For each of an input's axes, the names whose lengths multiply to its own."""
    names, equal = given.forms.get(kind), dict[str, str]()
    if signature.lineups:
        names, equal = signature.lineups[0].arrays.get(given.name), dict(signature.lineups[0].equal)
    if names is None:
        counted = [name for name in signature.frame if name not in signature.new_axes]
        names = tuple(given.moved.get(name, name) for name in counted or [ELLIPSIS])
    leaders = {axis: run[0] for run in given.joined.get(kind, ()) for axis in run}
    runs: list[list[Any]] = []
    for _, run in itertools.groupby(names, lambda name: leaders.get(name, name)):
        own = [equal.get(name, name) for name in run]
        runs += [[number] for number in range(rank)] if own == [ELLIPSIS] else [own]
    if signature.scan and given.name in signature.scan.over:
        runs.insert(signature.scan.axis % (len(runs) + 1), ["time"])
    return runs


def _bound(op: Op, inputs: Mapping[str, Any], params: Mapping[str, Any], train: bool) -> Call:
    signature, library = op.record.signature, op.core.library
    arrays = tuple(inputs.get(given.name) for given in signature.inputs)
    checked = checked_params(op.record, tuple(params.values()))
    arrays = (*input_arrays(op.record, arrays, np), *[None] * len(signature.draws))
    return Call(library, Settings(train, "numpy"), np, arrays, checked, keepdims=False)
