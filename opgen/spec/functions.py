"""The functions that a formula may call, other than ops."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from opgen.graph import custom, indexing
from opgen.graph.axes import ALL_AXES, Axes
from opgen.graph.node import (
    COMPARISONS,
    FALSE,
    NAN,
    TRUE,
    Node,
    apply,
    as_float,
    is_whole,
    number,
    reduction,
    size,
    where,
)
from opgen.graph.partials import first_obstacle, partial
from opgen.graph.primitives import PRIMITIVES, SHORTHANDS
from opgen.graph.walk import topological
from opgen.spec import limits
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.indices import exact, is_whole_valued
from opgen.spec.prefixes import CORRECTIONS
from opgen.spec.problems import PastALimit, Problem, did_you_mean, listed
from opgen.spec.products import product, reshaped
from opgen.spec.scope import Scope, arithmetic, compare
from opgen.spec.syntax import KEEPDIMS, Expr
from opgen.spec.values import AxisSet, Meaning, Missing, as_node

Function = Callable[[Scope, Expr], Meaning]

_SYNONYMS = {"dim": "axis", "dims": "axis", "axis": "dim", "a_min": "min", "a_max": "max"}
_SYNONYMS |= {"shifts": "shift", "pad_width": "pad", "constant_values": "value"}
_AXIS_WORDS = ("axis", "axes", "dim", "dims")
_N_ARY = frozenset(["Max", "Min", "And", "Or"])


def bind(call: Expr, names: Sequence[str], required: int) -> dict[str, Expr]:
    """Match a call's arguments to `names`, of which the first `required` must be given."""
    usage = f"The call is `{call.value}({', '.join(names)})`."
    if len(call.args) > len(names):
        raise call.problem(f"too many arguments for `{call.value}`", usage)
    bound = dict(zip(names, call.args, strict=False))
    for written, value in call.keywords.items():
        spellings = (written, f"{written}_", _SYNONYMS.get(written))
        name = next((spelling for spelling in spellings if spelling in names), None)
        if name is None and written in KEEPDIMS:
            if value.value is True:
                continue
            raise needless_keepdims(value)
        if name is None:
            message = f"`{call.value}` has no argument `{written}`"
            raise value.problem(message, did_you_mean(written, names, usage))
        if name in bound:
            raise value.problem(f"the argument `{written}` is given twice")
        bound[name] = value
    if missing := [name for name in names[:required] if name not in bound]:
        raise call.problem(f"`{call.value}` needs {listed(missing)}", usage)
    return bound


def needless_keepdims(value: Expr) -> Problem:
    advice = (
        "Leave it out: inside a formula the reduced axes are always kept, and whoever"
        " calls the op passes `keepdims=True` to keep them in the result."
    )
    return value.problem("this `keepdims` would have no effect", advice)


def _operands(scope: Scope, call: Expr, count: int) -> list[Node]:
    names = ("x", "y", "z")[:count]
    bound = bind(call, names, count)
    return [scope.node(bound[name]) for name in names]


def _reduced(scope: Scope, call: Expr) -> tuple[Node, Axes]:
    bound = bind(call, ("x", "axis"), 1)
    operand = scope.node(bound["x"])
    axes = scope.axes(bound["axis"], operand) if "axis" in bound else ALL_AXES
    scope.layouts.step.reduces = True
    return operand, scope.op.axes.along(operand, axes)


def _reduce(scope: Scope, call: Expr) -> Node:
    return reduction(call.value.removeprefix("a"), *_reduced(scope, call))


def _extreme(scope: Scope, call: Expr) -> Node:
    """`max` and `min`, which are reductions or elementwise according to their second argument."""
    elementwise = f"{call.value}imum"
    if len(call.args) < 2 or call.keywords:
        return _reduce(scope, call)
    second = call.args[1]
    if len(call.args) == 2:
        literal = second.args[0] if second.form == "unary" else second
        named = second.form == "name" and second.value in scope.op.axes.named
        if (named or literal.form == "whole") and _compares_positions(scope, call):
            return apply(elementwise, *map(scope.node, call.args))
        if literal.form == "whole" or (named and scope.op.names.resolve(second.value)):
            text = second.value if named else scope.node(second)
            advice = f"Write `{elementwise}(x, {text})` or `{call.value}(x, axis={text})`."
            message = f"`{call.value}(x, {text})` could compare with {text} or reduce that axis"
            raise call.problem(message, advice)
        if second.form == "tuple":
            return _reduce(scope, call)
    meanings = [scope.meaning(arg) for arg in call.args]
    if len(meanings) == 2 and (isinstance(meanings[1], AxisSet) or meanings[1] == Missing()):
        operand, scope.layouts.step.reduces = as_node(meanings[0], call.args[0]), True
        axes = scope.op.axes.along(operand, scope.as_axes(meanings[1], second, operand))
        return reduction(call.value, operand, axes)
    if second.form == "name" and second.value in _AXIS_WORDS:
        advice = f"To reduce, give it `type: axis`. To compare with it, write `{elementwise}`."
        raise second.problem(f"`{second.value}` is a number, not an axis", advice)
    return functools.reduce(
        functools.partial(apply, elementwise), map(as_node, meanings, call.args)
    )


def _compares_positions(scope: Scope, call: Expr) -> bool:
    """As in `min(i, j)` and `max(t - 1, 0)`, where a reduction would have nothing to do."""
    if not scope.op.frame:
        return False
    first, second = scope.node(call.args[0]), call.args[1]
    ops = {part.op for part in topological([first])}
    own = map(scope.op.axes.family, scope.op.axes.present(first))
    if second.form != "name":
        return "position" in ops and ops.isdisjoint(["array", "previous"])
    return ("position" in ops or scope.op.axes.is_used) and second.value not in own


def one_axis(axes: Axes, call: Expr) -> Axes:
    if len(axes) != 1 or axes & {None, ELLIPSIS}:
        raise call.problem(f"`{call.value}` takes exactly one axis")
    return axes


def index_of(scope: Scope, expr: Expr) -> Node:
    index = scope.node(expr)
    if index.kind == "bool" or not is_whole_valued(index):
        raise expr.problem("the index must be an int", "Declare it, as in `t: int[b]`.")
    return exact(index) if index.kind == "int" else index


def _pick(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("x", "index", "axis"), 3)
    operand, index = scope.node(bound["x"]), index_of(scope, bound["index"])
    axes = one_axis(scope.axes(bound["axis"], operand), call)
    return reduction("pick", operand, scope.op.axes.along(operand, axes), index)


def _variance(scope: Scope, call: Expr) -> Node:
    """Divides by n, less a correction under any of the libraries' names for it."""
    corrections = [value for key, value in call.keywords.items() if key in CORRECTIONS]
    if len(corrections) > 1:
        raise corrections[1].problem("the correction is given twice")
    others = {key: value for key, value in call.keywords.items() if key not in CORRECTIONS}
    operand, axes = _reduced(scope, replace(call, keywords=others))
    variance = reduction("mean", (operand - reduction("mean", operand, axes)) ** 2, axes)
    if not corrections:
        return variance
    count, correction = size(operand, axes), as_float(scope.node(corrections[0]))
    return variance * (as_float(count) / apply("maximum", count - correction, number(0)))


def _where(scope: Scope, call: Expr) -> Meaning:
    bound = bind(call, ("condition", "x", "y"), 3)
    return scope.select(bound["condition"], bound["x"], bound["y"])


def _require(scope: Scope, call: Expr) -> Node:
    """A call raises where the condition fails. Devices, which cannot, give NaN."""
    bound = bind(call, ("condition", "value"), 2)
    condition, value = scope.condition(bound["condition"]), scope.node(bound["value"])
    if condition is FALSE:
        raise bound["condition"].problem("this condition never holds")
    if condition is TRUE:
        return value
    result = where(condition, as_float(value), NAN)
    scope.required.append(result)
    scope.call_domains.append(([result], [condition]))
    return result


def _piecewise(scope: Scope, call: Expr) -> Node:
    pairs = [arg.args for arg in call.args if arg.form == "tuple" and len(arg.args) == 2]
    if not pairs or len(pairs) < len(call.args) or call.keywords:
        advice = "Write `Piecewise((a, x < 0), (b, True))`."
        raise call.problem("`Piecewise` takes pairs of a value and a condition", advice)
    pieces = []
    for value, test in pairs:
        condition = scope.condition(test)
        if condition is not FALSE:
            pieces.append((condition, scope.node(value)))
        if condition is TRUE:
            break
    result = pieces.pop()[1] if pieces and pieces[-1][0] is TRUE else NAN
    for condition, taken in reversed(pieces):
        result = where(condition, taken, result)
    return result


def _log(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("x", "base"), 1)
    x = scope.node(bound["x"])
    if "base" not in bound:
        return apply("log", x)
    base = scope.node(bound["base"])
    if base.op == "number" and base.attr in (2, 10):
        return apply(f"log{base.attr}", x)
    return apply("log", x) / apply("log", base)


def _clip(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("x", "min", "max"), 1)
    result = scope.node(bound["x"])
    if len(bound) == 1 or (len(call.args) == 2 and not call.keywords):
        raise call.problem(f"`{call.value}` needs two bounds", "One of them may be `None`.")
    for name, op in (("min", "maximum"), ("max", "minimum")):
        if name in bound and not isinstance(limit := scope.meaning(bound[name]), Missing):
            result = apply(op, result, as_node(limit, bound[name]))
    return result


def _polygamma(scope: Scope, call: Expr) -> Node:
    bound = bind(call, ("n", "x"), 2)
    order = scope.node(bound["n"])
    if order.kind != "int" and not (is_whole(order) and 0 <= order.attr <= limits.POLYGAMMA_ORDER):
        constant = f"a constant whole number from 0 to {limits.POLYGAMMA_ORDER}"
        raise bound["n"].problem(f"the order of `polygamma` must be an int, or {constant}")
    return SHORTHANDS["polygamma"](order, scope.node(bound["x"]))


def _diff(scope: Scope, call: Expr) -> Node:
    """`diff(e, x)`, `diff(e, x, 2)` or `diff(e, x, y)`, as in SymPy."""
    if len(call.args) < 2 or call.keywords:
        raise call.problem("`diff` takes a formula and a variable", "Write `diff(sin(x), x)`.")
    variables: list[tuple[Node, Expr]] = []
    for before, arg in itertools.pairwise(call.args):
        node = scope.node(arg)
        leaf = node.args[0] if node.op == "stop_gradient" else node
        if arg.form == "whole" and variables and before.form != "whole":
            if not 1 <= node.attr <= limits.DIFF_ORDER:
                raise arg.problem(f"the order of `diff` must be from 1 to {limits.DIFF_ORDER}")
            variables += variables[-1:] * (int(node.attr) - 1)
        elif leaf.op in ("array", "param") and leaf.kind == "float":
            variables.append((node, arg))
        else:
            raise arg.problem("`diff` differentiates by a float input, param or draw")
    result = as_float(scope.node(call.args[0]))
    for variable, arg in variables:
        if len(topological([result])) > limits.DIFF_TERMS:
            message = f"`diff` takes a formula of at most {limits.DIFF_TERMS:,} terms"
            raise PastALimit(call.position, message)
        if (obstacle := first_obstacle(result, variable)) is not None:
            op = obstacle.op
            through = "an op with `backward`" if op in ("hold", "custom", "result") else f"`{op}`"
            raise arg.problem(f"`diff` is elementwise, but this variable goes through {through}")
        result = partial(result, variable)
        scope.differentiated += len(topological([result]))
        if scope.differentiated > limits.DIFFERENTIATED_TERMS:
            limit = f"the limit is {limits.DIFFERENTIATED_TERMS:,} terms"
            raise PastALimit(call.position, f"the results of `diff` are too large in all: {limit}")
    return result


def _matmul(scope: Scope, call: Expr) -> Node:
    left, right = _operands(scope, call, 2)
    return product(scope, left, right, call)


def _reshape(scope: Scope, call: Expr) -> Node:
    if len(call.args) > 2 and not call.keywords:
        operand, *extents = call.args
    else:
        operand, shape = map(bind(call, ("x", "shape"), 2).__getitem__, ("x", "shape"))
        extents = list(shape.args) if shape.form == "tuple" else [shape]
    return reshaped(scope, scope.node(operand), [(scope.node(e), e) for e in extents], call)


def _has_kind(scope: Scope, call: Expr) -> Node:
    operand = bind(call, ("x",), 1)["x"]
    meaning = scope.meaning(operand)
    matches = (
        not isinstance(meaning, Missing) and f"is_{as_node(meaning, operand).kind}" == call.value
    )
    return TRUE if matches else FALSE


def _grad(scope: Scope, call: Expr) -> Node:
    output = bind(call, ("output",), 1)["output"]
    outputs = list(scope.op.results)
    name = scope.op.names.resolve(output.value) if output.form == "name" else None
    if name is None or name not in outputs:
        raise output.problem("`grad` takes an output's name", f"The outputs are {listed(outputs)}.")
    seed, value = custom.grad(outputs.index(name)), scope.meanings.get(name)
    if not scope.op.axes.is_used or not isinstance(value, Node):
        return seed
    # Beside subscripts an output has only its own axes, and so has its cotangent.
    order = scope.orders.named.get(name) or scope.orders.of(value)
    return scope.orders.arranged(indexing.spread(seed, value.collapsed), order)


def _primitive(op: str, scope: Scope, call: Expr) -> Node:
    arity = PRIMITIVES[op].arity
    if call.value in _N_ARY and len(call.args) > arity and not call.keywords:
        return functools.reduce(functools.partial(apply, op), map(scope.node, call.args))
    operands = _operands(scope, call, arity)
    if arity != 2:
        return apply(op, *operands)
    return (compare if op in COMPARISONS else arithmetic)(op, *operands)


def _shorthand(build: Callable[..., Node], scope: Scope, call: Expr) -> Node:
    return build(*_operands(scope, call, len(inspect.signature(build).parameters)))


REDUCTIONS: dict[str, Function] = {
    **{"sum": _reduce, "mean": _reduce, "prod": _reduce},
    **{"max": _extreme, "min": _extreme, "pick": _pick},
}
"""These keep their meaning even where an op has the same name."""

BUILT_IN: dict[str, Function] = {
    **{
        spelling: functools.partial(_primitive, name)
        for name, row in PRIMITIVES.items()
        for spelling in row.spellings
    },
    **{name: functools.partial(_shorthand, build) for name, build in SHORTHANDS.items()},
    **REDUCTIONS,
    **{"where": _where, "Piecewise": _piecewise, "log": _log, "polygamma": _polygamma},
    **{"clip": _clip, "clamp": _clip, "var": _variance, "grad": _grad, "diff": _diff},
    "std": lambda scope, call: apply("sqrt", _variance(scope, call)),
    **{"is_float": _has_kind, "is_int": _has_kind, "is_bool": _has_kind},
    "size": lambda scope, call: size(*_reduced(scope, call)),
    "require": _require,
    "reshape": _reshape,
    "matmul": _matmul,
    **{"amax": _reduce, "amin": _reduce},
    "Rational": functools.partial(_shorthand, lambda p, q: as_float(p) / q),
}
