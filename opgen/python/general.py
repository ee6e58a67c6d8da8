"""A function's spec for all the shapes that its annotations allow.

It is traced twice, with other ranks, lengths, dtypes and params, and both must write the same.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

from opgen.errors import SpecError
from opgen.python.trace import Abstract
from opgen.python.tracing import Traced, error_at, start_of, traced

_TYPE = re.compile(r"(float|int|bool)(?:\[\s*((?:\w+|\.\.\.)(?:\s*,\s*(?:\w+|\.\.\.))*)?\s*\])?")
_PRIMES = (5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83, 89)
_DIVISIBLE = 24
_ADVICE = (
    'Annotate each input, as in `x: "float[..., d]"`, with a number for a length that is fixed.'
)


def general_spec(function: Any, libraries: Sequence[str], last: Mapping[str, Abstract]) -> str:
    """An input with no annotation is as in the `last` call, or else has any number of axes."""
    arguments = inspect.signature(function).parameters.values()
    if any(a.kind in (a.VAR_POSITIONAL, a.VAR_KEYWORD) for a in arguments):
        raise error_at(start_of(function), "a spec needs a name for each argument")
    annotated = {a.name: t for a in arguments if (t := _annotation(a))}
    names = [a.name for a in arguments if a.name in (*annotated, *last) or _is_required_input(a)]
    guesses = [dict.fromkeys(names, "float[...]"), dict.fromkeys(names, "float[..., d]")]
    if last:
        guesses = [
            guesses[0] | {n: _like(given, form) for n, given in last.items()} for form in ("n", "")
        ]
    try:
        return _agreed(function, libraries, guesses[0] | annotated, last)
    except SpecError:
        return _agreed(function, libraries, guesses[1] | annotated, last)


def _annotation(argument: inspect.Parameter) -> str:
    """`from __future__ import annotations` adds quotes, and makes text of a param's `float`."""
    text = argument.annotation.strip("'\"") if isinstance(argument.annotation, str) else ""
    return text if _TYPE.match(text) and ("[" in text or _is_required_input(argument)) else ""


def _is_required_input(argument: inspect.Parameter) -> bool:
    return argument.default is argument.empty and argument.kind != argument.KEYWORD_ONLY


def _like(given: Abstract, prefix: str) -> str:
    return f"{given.kind}[{', '.join(prefix * (size != 1) + str(size) for size in given.shape)}]"


def _agreed(
    function: Any, libraries: Sequence[str], types: Mapping[str, str], last: Mapping[str, Abstract]
) -> str:
    first, second = (_sample(function, libraries, types, last, number) for number in (0, 1))
    where = start_of(function)
    if first.trace.captured:
        raise error_at(where, "a spec cannot hold an array: pass it as an argument")
    if decided := sorted(first.trace.decided):
        raise error_at(where, f"Python looks at the value of `{decided[0]}`, which a spec cannot")
    one, other = (
        re.sub(r'\{formula: "(.*)", dtype: float32\}', r"\1", each.spec.text).splitlines()
        for each in (first, second)
    )
    if one != other:
        line = next((n for n, (a, b) in enumerate(zip(one, other, strict=False), 1) if a != b), 0)
        where = found if (found := first.spec.lines.get(line)) and found[1] else where
        message = "this changes with a rank, a length, a dtype or a param as no spec can."
        raise error_at(where, f"{message} {_ADVICE}")
    return first.spec.text


def _sample(
    function: Any,
    libraries: Sequence[str],
    types: Mapping[str, str],
    last: Mapping[str, Abstract],
    number: int,
) -> Traced:
    sizes: dict[Any, int] = {}
    inputs = {}
    for name, text in types.items():
        if not (found := _TYPE.fullmatch(text)):
            raise error_at(start_of(function), f"`{text}` is not a type of an input. {_ADVICE}")
        labels = re.findall(r"\w+|\.\.\.", found[2] or "") if "[" in text else ["..."]
        keys = [(x, n) for x in labels for n in range(1 + number * (x == "..."))]
        for key in keys:
            size = _DIVISIBLE * _PRIMES[(len(sizes) + 9 * number) % len(_PRIMES)]
            sizes.setdefault(key, int(key[0]) if key[0].isdigit() else size)
        dtype = {"float": ("float16", "float32")[number], "int": "int64", "bool": "bool"}[found[1]]
        shape, axes = tuple(sizes[key] for key in keys), tuple(label for label, _ in keys)
        inputs[name] = Abstract(shape, last[name].dtype if name in last else dtype, axes)
    arguments = inspect.signature(function).parameters.values()
    # Off the defaults, so that no other number is taken for a param.
    params = {
        a.name: (type(a.default) is float and a.default or 0.5) * (0.99 - n / 997 - number / 89)
        for n, a in enumerate(arguments)
        if a.name not in inputs and (type(a.default) is float or a.default is a.empty)
    }

    def call(given: dict[str, Any]) -> Any:
        bound = inspect.BoundArguments(inspect.signature(function), given)  # type: ignore[arg-type]
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    return traced(function, call, libraries, inputs, params)
