"""`opgen.from_sympy`: a spec from the tree of a SymPy expression."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from opgen.errors import SpecError
from opgen.python.cached import compiled
from opgen.python.dicts import as_yaml
from opgen.python.writing import Namer

_LONGEST = 120
_SAME_NAME = """
    exp log sin cos tan cot sec csc asin acos atan atan2 sinh cosh tanh coth sech csch asinh acosh
    atanh erf erfc erfinv erfcinv gamma loggamma digamma polygamma Abs sign floor ceiling Max Min
    Mod And Or Not expm1 log1p exp2 log2 log10 hypot logaddexp
"""
_FORMULAS = {
    **{f"a{a}": f"a{b}(1 / {{0}})" for a, b in (("cot", "tan"), ("sec", "cos"), ("csc", "sin"))},
    **{f"a{a}h": f"a{b}h(1 / {{0}})" for a, b in (("cot", "tan"), ("sec", "cos"), ("csc", "sin"))},
    **dict.fromkeys(["re", "conjugate", "UnevaluatedExpr"], "{0}"),
    **{"sinc": "where({0} == 0, 1, sin({0}) / {0})", "Heaviside": "heaviside({0}, {1})"},
    **{"factorial": "gamma({0} + 1)", "beta": "gamma({0}) * gamma({1}) / gamma({0} + {1})"},
    **{"frac": "({0} - floor({0}))", "KroneckerDelta": "where({0} == {1}, 1, 0)"},
    **{"Sqrt": "sqrt({0})", "Cbrt": "cbrt({0})", "trigamma": "polygamma(1, {0})"},
    **{"ITE": "({0} and {1} or not {0} and {2})"},
}
_SIGNS = {"positive": ">", "negative": "<", "nonnegative": ">=", "nonpositive": "<="}
_CONSTANTS = {
    **{sympy.oo: "inf", -sympy.oo: "(-inf)", sympy.nan: "nan", sympy.E: "exp(1)"},
    **{sympy.true: "(0 == 0)", sympy.false: "(0 != 0)"},
}


def from_sympy(
    expr: Any,
    inputs: Sequence[Any] | None = None,
    params: Mapping[Any, float | None] | None = None,
    *,
    name: str = "f",
) -> Any:
    """Compile an expression, a `Matrix`, or a list of them, which gives a tuple.

    `inputs` are symbols and `IndexedBase`s; by default all that are not params, sorted by name.
    `params` has each one's default, or None.
    """
    listed = list(expr) if isinstance(expr, list | tuple | sympy.Tuple) else [expr]
    try:
        results = [sympy.sympify(each, strict=True) for each in listed]
    except sympy.SympifyError:
        raise TypeError("from_sympy takes SymPy expressions; for text, see opgen.compile") from None
    results = [r.replace(lambda e: isinstance(e, sympy.Derivative), _derived) for r in results]
    return compiled(as_yaml({Namer().like(name): _Writer(results, inputs, params or {}).spec}))


def _derived(derivative: Any) -> Any:
    return derivative.doit(deep=False)


def _label(index: Any) -> Any:
    return index.label if isinstance(index, sympy.Idx) else index


def _is_definition(result: Any) -> bool:
    """`Eq(C[i, j], ...)` names an output, and orders its axes."""
    if not isinstance(result, sympy.Eq) or not isinstance(result.lhs, sympy.Indexed):
        return False
    return not result.rhs.has(result.lhs.base)


class _Writer:
    def __init__(self, results: list[Any], inputs: Any, params: Mapping[Any, Any]) -> None:
        self._namer, self._lets, self._lengths = Namer(), dict[str, str](), dict[str, Any]()
        self._terms: dict[Any, str] = {}
        self._known: dict[Any, str] = {}
        """The formula of each symbol, and of each index that is in scope."""
        bodies = [each.rhs if _is_definition(each) else each for each in results]
        nodes = [node for body in bodies for node in sympy.preorder_traversal(body)]
        self._uses = collections.Counter(nodes)
        entries = [node for node in nodes if isinstance(node, sympy.Indexed)]
        sums = [node for node in nodes if isinstance(node, sympy.Sum | sympy.Product)]
        indices = {_label(s) for e in entries for i in e.indices for s in i.free_symbols}
        counts = {s for e in entries for n in e.base.shape or () for s in n.free_symbols}
        counts |= {s for each in sums for *_, high in each.limits for s in high.free_symbols}
        bases = {entry.base: entry for entry in reversed(entries)}
        if inputs is None:
            free = {s for body in bodies for s in body.free_symbols if isinstance(s, sympy.Symbol)}
            free -= {*params, *indices, *counts, *(base.label for base in bases)}
            inputs = sorted([*free, *bases], key=str)
        for given in (*inputs, *params):
            if not isinstance(given, sympy.Symbol | sympy.IndexedBase) or given in self._known:
                raise SpecError(f"from_sympy: `{given}` must be a symbol, and be listed once")
            self._known[given] = self._namer.like(str(given.name))
        names = dict(self._known)
        self._pi = "acos(-1)" if "pi" in names.values() else "pi"
        self._namer.close_constants()
        self._axes: dict[Any, str] = {}
        """By an index with its limits."""
        self._places = {base: self._name_axes(entry, sums) for base, entry in bases.items()}
        has_axes = bool(entries or sums) or any(each.is_Matrix for each in results)
        rest = ["..."] * any(isinstance(given, sympy.Symbol) for given in inputs)
        self._indices = sorted(indices - {*names, *counts}, key=str)
        self._ranges = {node.label: node for node in nodes if isinstance(node, sympy.Idx)}
        outputs = dict(self._output(each, rest if has_axes else None) for each in results)
        self.spec: dict[str, Any] = {
            "inputs": {
                names[given]: ("int" if given.is_integer else "float")
                + (f"[{', '.join(self._places.get(given, ['...']))}]" if has_axes else "")
                for given in inputs
            },
            "params": {names[p]: _param(p, names[p], default) for p, default in params.items()},
            "lengths": self._lengths,
            "domain": [text for given in inputs if (text := _assumed(given, names[given]))],
            "let": self._lets,
            "outputs": outputs,
        }
        self.spec = {key: value for key, value in self.spec.items() if value}

    def _name_axes(self, entry: Any, sums: Sequence[Any]) -> list[str]:
        """An input's axis is that of its index, where the index runs along all of it."""
        limits = {_label(limit[0]): limit[1:] for each in sums for limit in each.limits}
        shape, names = entry.base.shape, list[str]()
        for place, index in enumerate(entry.indices):
            size, label = shape[place] if shape else None, _label(index)
            own = (index.lower, index.upper) if isinstance(index, sympy.Idx) else (None, None)
            low, high = limits.get(label, own)
            if size is None and low == 0 and (high + 1).is_Symbol and high + 1 not in self._known:
                size = high + 1
            is_whole = high is None or (low == 0 and high + 1 == size and size.is_Symbol)
            key = (label, *((None, None) if high is None else (low, high)))
            if label.is_Symbol and label not in self._known and (is_whole or key in self._axes):
                name = self._axes[key] = self._axes.get(key) or self._namer.like(label.name)
            else:
                name = ""
            names.append(name if name and name not in names else self._namer.like("axis"))
            if size is not None and size.is_Symbol:
                self._known.setdefault(size, f"len({names[-1]})")
        return names

    def _axis(self, index: Any, low: Any, high: Any) -> tuple[str, str]:
        """The axis along which an index runs, and the index's formula."""
        if (key := (_label(index), low, high)) not in self._axes:
            self._axes[key] = self._namer.like(_label(index).name)
            if high is not None:
                if (high - low).free_symbols & set(self._indices):
                    raise SpecError(
                        f"from_sympy: the limits of `{index}` depend on another index; "
                        "sum over its whole range, with a Piecewise"
                    )
                self._lengths[self._axes[key]] = self._formula(high - low + 1, share=False)
        name = self._axes[key]
        return name, f"({name} + {self._formula(low, share=False)})" if low else name

    def _output(self, result: Any, rest: list[str] | None) -> tuple[str, Any]:
        body = result.rhs if _is_definition(result) else result
        free = {_label(symbol) for symbol in body.free_symbols}
        indices = [index for index in self._indices if index in free]
        if body is not result:
            indices = list(map(_label, result.lhs.indices))
        axes = []
        for index in indices:
            given = self._ranges.get(index)
            axis, self._known[index] = self._axis(
                index, *((given.lower, given.upper) if given is not None else (None, None))
            )
            axes.append(axis)
        self._terms.clear()
        if body.is_Matrix:
            body, own = body.as_explicit(), [self._namer.like(n) for n in ("row", "column")]
            self._lengths |= dict(zip(own, map(int, body.shape), strict=True))
            rows = [
                f"stack(({', '.join(map(self._let, row))},), {own[1]})" for row in body.tolist()
            ]
            formula, axes = f"stack(({', '.join(rows)},), {own[0]})", axes + own
        else:
            formula = self._formula(body)
        name = self._namer.like(result.lhs.base.name if _is_definition(result) else "y")
        is_test = isinstance(body, sympy.logic.boolalg.Boolean) and not body.is_Symbol
        key = name if rest is None else f"{name}[{', '.join(rest + axes)}]"
        return key, {"formula": formula, "dtype": "bool"} if is_test else formula

    def _let(self, node: Any) -> str:
        return self._named(self._formula(node))

    def _named(self, text: str) -> str:
        if len(text) < 12:
            return text
        self._lets[name := self._namer.like(f"u{len(self._lets) + 1}")] = text
        return name

    def _formula(self, node: Any, share: bool = True) -> str:
        """Text that needs no brackets. What is long or is used again gets a `let`."""
        if not share:
            return self._text(node, share)
        if node not in self._terms:
            text = self._text(node, share)
            is_shared = node.args and self._uses[node] > 1 and not isinstance(node, sympy.Idx)
            self._terms[node] = self._named(text) if is_shared or len(text) > _LONGEST else text
        return self._terms[node]

    def _text(self, node: Any, share: bool) -> str:
        def each(*nodes: Any) -> list[str]:
            return [self._formula(part, share) for part in nodes]

        kind = type(node).__name__
        if isinstance(node, sympy.Symbol | sympy.Idx | sympy.IndexedBase):
            if _label(node) not in self._known:
                raise SpecError(f"from_sympy: `{node}` is neither an input nor a param")
            return self._known[_label(node)]
        if node.is_Atom and not isinstance(node, sympy.Indexed):
            return self._pi if node is sympy.pi else _number(node)
        if isinstance(node, sympy.Indexed):
            subscript = ", ".join(self._formula(index, False) for index in node.indices)
            name = self._text(node.base, share)
            return (
                name if subscript == ", ".join(self._places[node.base]) else f"{name}[{subscript}]"
            )
        if isinstance(node, sympy.Sum | sympy.Product):
            return self._reduced(node)
        if node.is_Add:
            terms = each(*node.args)
            while len(terms) > 16 and share:
                terms = [self._named(f"({' + '.join(terms[:16])})"), *terms[16:]]
            return f"({' + '.join(terms)})"
        if node.is_Mul or (node.is_Pow and _is_divisor(node)):
            factors = node.args if node.is_Mul else [node]
            above = each(*(factor for factor in factors if not _is_divisor(factor)))
            below = each(*(_inverse(factor) for factor in factors if _is_divisor(factor)))
            return f"({' / '.join([' * '.join(above) or '1', *below])})"
        if node.is_Pow:
            base, power = each(*node.args)
            return f"sqrt({base})" if node.exp is sympy.S.Half else f"({base}**{power})"
        if node.is_Relational:
            return "({} {sign} {})".format(*each(*node.args), sign=node.rel_op)
        if isinstance(node, sympy.Piecewise):
            pairs = [
                (*each(value), "True" if c == sympy.true else each(c)[0]) for value, c in node.args
            ]
            return f"Piecewise({', '.join(f'({value}, {test})' for value, test in pairs)})"
        if not isinstance(node, AppliedUndef):
            if kind == "besseli" and node.order in (0, 1):
                return f"i{node.order}({each(node.argument)[0]})"
            if kind == "zeta":
                return "zeta({}, {})".format(*each(*node.args), 1)
            if kind in _FORMULAS:
                return _FORMULAS[kind].format(*each(*node.args))
            if kind in _SAME_NAME.split():
                return f"{kind}({', '.join(each(*node.args))})"
        raise SpecError(f"from_sympy: `{kind}` cannot be compiled, in {node}")

    def _reduced(self, node: Any) -> str:
        *inner, (index, low, high) = node.limits
        body = type(node)(node.function, *inner) if inner else node.function
        is_sum, count = isinstance(node, sympy.Sum), high - low + 1
        if count.has(sympy.oo, -sympy.oo):
            raise SpecError(f"from_sympy: {node} has no end; try `.doit()` first")
        if _label(index) not in map(_label, body.free_symbols):
            return self._formula(body * count if is_sum else body**count)
        known, terms = self._known, self._terms
        self._indices.append(_label(index))
        axis, position = self._axis(index, low, high)
        self._known, self._terms = known | {_label(index): position}, {}
        text = f"{'sum' if is_sum else 'prod'}({self._formula(body)}, {axis})"
        self._known, self._terms = known, terms
        self._indices.pop()
        return text


def _is_divisor(factor: Any) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Rational and factor.exp < 0)


def _inverse(factor: Any) -> Any:
    return factor.base if factor.exp == -1 else sympy.Pow(factor.base, -factor.exp, evaluate=False)


def _number(node: Any) -> str:
    if node.is_Float:
        # The shortest decimal of a double, which is the one that was typed.
        return f"({float(node)!r})" if node == float(node) else f"({node})"
    if node.is_Rational:
        return str(node) if node.is_Integer and node >= 0 else f"({node})"
    if node in _CONSTANTS:
        return _CONSTANTS[node]
    if isinstance(node, sympy.NumberSymbol):
        return str(node.evalf(40))
    raise SpecError(f"from_sympy: `{node}` is not a real number")


def _assumed(symbol: Any, name: str) -> str:
    signs = (sign for word, sign in _SIGNS.items() if getattr(symbol, f"is_{word}"))
    sign = next(signs, "!=" if symbol.is_nonzero else "")
    return sign and f"{name} {sign} 0"


def _param(symbol: Any, name: str, default: Any) -> dict[str, Any]:
    kind = int if symbol.is_integer else float
    if default is not None and kind is int and default != int(default):
        raise SpecError(f"from_sympy: `{symbol}` is an integer, but its default is {default}")
    entry: dict[str, Any] = {"type": kind, "default": None if default is None else kind(default)}
    entry["range"] = _assumed(symbol, name) or None
    return {key: value for key, value in entry.items() if value is not None}
