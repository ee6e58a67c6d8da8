"""The grammar of formulas. Python's parser gives the structure; nothing is ever evaluated."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from opgen.spec import limits, prefixes
from opgen.spec.declaration import Position
from opgen.spec.document import Scalar
from opgen.spec.names import Names
from opgen.spec.problems import Problem
from opgen.spec.tokens import Token, exact_number, tokenize

KEEPDIMS = ("keepdims", "keepdim")
_ATTRIBUTE_ADVICE = {
    "shape": "For the length of an axis, write `size(x, axis)`.",
    "values": "Leave it out: `max` and `min` give only the values.",
    "indices": "Write `argmax(x, axis)` or `argmin(x, axis)`.",
}
_LITERALS = {"True": True, "False": False, "None": None}
_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"},
    **{ast.Mod: "mod", ast.FloorDiv: "floor_divide", ast.BitAnd: "and", ast.BitOr: "or"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Not: "not", ast.Invert: "not"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in"},
    **{ast.And: "and", ast.Or: "or", ast.MatMult: "matmul"},
}

Form = Literal[
    "whole",
    "decimal",
    "literal",
    "name",
    "tuple",
    "index",
    "slice",
    "call",
    "unary",
    "chain",
    "compare",
    "if",
]


@dataclass(eq=False)
class Expr:
    """A part of a formula.

    `value` is the number, the literal, the name, or the operator. A `chain` or `compare` has one
    operator between each two of its `args`, and a chain is applied from left to right.
    """

    form: Form
    scalar: Scalar
    offset: int
    value: Any = None
    args: tuple[Expr, ...] = ()
    keywords: dict[str, Expr] = field(default_factory=dict)
    qualified: bool = False
    """Whether a name was written with a module's prefix or as a method, so that it means the
    built-in."""
    library: str = ""
    """That of a qualified call, as `prefixes` names it."""

    @property
    def position(self) -> Position:
        return self.scalar.position_of(self.offset)

    @property
    def keeps_dims(self) -> bool:
        return not self.keywords.keys().isdisjoint(KEEPDIMS)

    def problem(self, message: str, suggestion: str = "") -> Problem:
        return Problem(self.position, message, suggestion)

    def parts(self) -> Iterator[Expr]:
        pending = [self]
        while pending:
            part = pending.pop()
            yield part
            pending += reversed([*part.args, *part.keywords.values()])


def parse_formula(scalar: Scalar, names: Names) -> Expr:
    """`names` are those declared so far."""
    tokens = tokenize(scalar, names.with_superscripts)
    if not tokens:
        raise scalar.problem("the formula is empty")
    return _Parser(scalar, tokens, names).parse()


class _Parser:
    def __init__(self, scalar: Scalar, tokens: list[Token], names: Names) -> None:
        self.scalar, self.tokens, self.names = scalar, tokens, names
        # Python sees only punctuation and placeholders, each in a cell of the same width.
        self.width = len(str(limits.FORMULA_TOKENS)) + 2
        self.python = "".join(
            (token.text if token.kind == "symbol" else f"t{i}").ljust(self.width)
            for i, token in enumerate(tokens)
        )

    def parse(self) -> Expr:
        try:
            tree = ast.parse(self.python, mode="eval")
        except SyntaxError as error:
            raise self._syntax_problem(error) from None
        except (RecursionError, MemoryError):
            raise self._too_deep() from None
        return self._convert(tree.body, 1)

    def _too_deep(self) -> Problem:
        message = f"the formula is nested too deeply: the limit is {limits.FORMULA_DEPTH} levels"
        return self.scalar.problem(message, "Split it with `let`.")

    def _syntax_problem(self, error: SyntaxError) -> Problem:
        if "too many nested" in error.msg:
            return self._too_deep()
        index = ((error.offset or len(self.python)) - 1) // self.width
        token = self.tokens[min(index, len(self.tokens) - 1)]
        symbols = [token.text for token in self.tokens if token.kind == "symbol"]
        message, advice = f"unexpected `{token.text}` in the formula", ""
        if "never closed" in error.msg or "unmatched" in error.msg or "not match" in error.msg:
            message = f"this `{token.text}` has no partner"
        elif "'else'" in error.msg:
            message, advice = "`if` needs an `else`", "Write `a if condition else b`."
        elif "positional argument follows" in error.msg:
            message = "an argument without a name cannot follow one with a name"
        elif "=" in symbols and (token.text == "=" or "assignment" in error.msg):
            advice = "Compare with `==`. A formula is only the right-hand side of an equation."
        elif token.text == "|":
            advice = "For an absolute value, write `abs(x)`."
        elif not error.offset or index >= len(self.tokens):
            message = f"the formula ends too early, after `{token.text}`"
        return Problem(self.scalar.position_of(token.offset), message, advice)

    def _token(self, placeholder: str) -> Token:
        return self.tokens[int(placeholder[1:])]

    def _convert(self, node: ast.expr, depth: int) -> Expr:
        if depth > limits.FORMULA_DEPTH:
            raise self._too_deep()
        expr = Expr("literal", self.scalar, self.tokens[node.col_offset // self.width].offset)
        children: list[ast.expr] = []
        match node:
            case ast.Name():
                self._atom(expr, self._token(node.id))
            case ast.Constant():
                expr.value = ...
            case ast.Attribute() if self._token(node.attr).text == "T":
                expr.form, expr.value, children = "unary", "transpose", [node.value]
            case ast.Attribute() if self._token(node.attr).text == "mT":
                expr.form, expr.value, expr.qualified = "call", "matrix_transpose", True
                children = [node.value]
            case ast.Attribute():
                self._attribute(node, expr, depth)
            case ast.Subscript(value=ast.Attribute() as a) if self._token(a.attr).text == "shape":
                expr.form, expr.value, expr.qualified = "call", "size", True
                children = [a.value, node.slice]
            case ast.Tuple() | ast.List():
                expr.form, children = "tuple", node.elts
            case ast.Subscript():
                expr.form, children = "index", [node.value, node.slice]
            case ast.Slice():
                return self._slice(node, expr, depth)
            case ast.UnaryOp():
                expr.form, expr.value, children = "unary", _OPERATORS[type(node.op)], [node.operand]
            case ast.BinOp():
                expr.form = "chain"
                expr.value, children = self._chain(node)
            case ast.BoolOp():
                expr.form, children = "chain", node.values
                expr.value = (_OPERATORS[type(node.op)],) * (len(children) - 1)
            case ast.Compare():
                expr.form, children = "compare", [node.left, *node.comparators]
                expr.value = tuple(_OPERATORS[type(op)] for op in node.ops)
            case ast.IfExp():
                expr.form, children = "if", [node.test, node.body, node.orelse]
            case ast.Call():
                children = self._call(node, expr, depth)
            case _:
                raise expr.problem("this is not part of the formula language")
        expr.args = tuple([self._convert(child, depth + 1) for child in children])
        return expr

    def _slice(self, node: ast.Slice, expr: Expr, depth: int) -> Expr:
        """Its value is its text. A bound that is left out is `None`."""
        tokens = self.tokens[
            node.col_offset // self.width : -(-(node.end_col_offset or 0) // self.width)
        ]
        bounds = (node.lower, node.upper, node.step)
        args = tuple(self._convert(b, depth + 1) if b else replace(expr) for b in bounds)
        return replace(expr, form="slice", value="".join(t.text for t in tokens), args=args)

    def _atom(self, expr: Expr, token: Token) -> None:
        if token.kind == "number":
            expr.form = "whole" if token.text.isdigit() else "decimal"
            expr.value = exact_number(token.text)
            if expr.value is None:
                limit = f"{limits.LITERAL_DIGITS:,} digits, and as much in the exponent"
                raise expr.problem(f"the number is too large or too long: the limit is {limit}")
        elif token.kind == "text":
            expr.value = token.text
        elif token.text in _LITERALS:
            expr.value = _LITERALS[token.text]
        elif token.text.startswith("_"):
            raise expr.problem(f"`{token.text}` is not allowed: no name starts with an underscore")
        else:
            expr.form, expr.value = "name", token.text

    def _chain(self, node: ast.expr) -> tuple[tuple[str, ...], list[ast.expr]]:
        """A long sum leans left, so flattening that side keeps the tree shallow."""
        operators, operands = [], []
        while isinstance(node, ast.BinOp):
            operators.append(_OPERATORS[type(node.op)])
            operands.append(node.right)
            node = node.left
        return tuple(reversed(operators)), [node, *reversed(operands)]

    def _modules(self, node: ast.expr) -> list[str]:
        """The parts of a prefix such as `torch.nn.functional`. Empty for anything else."""
        path = []
        while isinstance(node, ast.Attribute):
            path.append(self._token(node.attr).text)
            node = node.value
        path.append(self._token(node.id).text if isinstance(node, ast.Name) else "")
        return path[::-1] if prefixes.is_prefix(path[::-1]) else []

    def _attribute(self, node: ast.Attribute, expr: Expr, depth: int) -> None:
        name, owner = self._token(node.attr), node.value
        expr.offset = name.offset
        if self._modules(owner):
            expr.form, expr.value, expr.qualified = "name", name.text, True
        elif isinstance(owner, ast.Name) and self._token(owner.id).text == "self":
            self._atom(expr, name)
        else:
            self._convert(owner, depth + 1)  # An error further left comes first.
            advice = f"If it is a function, write `{name.text}(x, ...)`."
            message = f"`.{name.text}` is not supported"
            raise expr.problem(message, _ATTRIBUTE_ADVICE.get(name.text, advice))

    def _dotted_call(self, node: ast.Call, dotted: ast.Attribute, expr: Expr) -> list[ast.expr]:
        name, path = self._token(dotted.attr), self._modules(dotted.value)
        expr.value, expr.offset, expr.qualified = name.text, name.offset, True
        if len(path) == 1 and self.names.resolve(path[0]) and not self._reads_a_name(node):
            path = []  # As in `F.sum(0)`, where `F` is an input.
        arguments = node.args if path else [dotted.value, *node.args]
        library = expr.library = prefixes.library_of(path) if path else prefixes.METHOD
        if advice := prefixes.difference(library, name.text, len(arguments), expr.keywords):
            spelt = ".".join([*(path or [""]), name.text])
            raise expr.problem(f"`{spelt}` may differ from opgen's `{name.text}`", advice)
        if default := prefixes.default_of(library, name.text):
            _supply(default, expr, len(arguments))
        if name.text == "detach" and not path:
            expr.value = "stop_gradient"
        return arguments

    def _reads_a_name(self, call: ast.Call) -> bool:
        parts = (part for arg in call.args for part in ast.walk(arg))
        return any(isinstance(p, ast.Name) and self._token(p.id).kind == "name" for p in parts)

    def _call(self, node: ast.Call, expr: Expr, depth: int) -> list[ast.expr]:
        """Returns the positional arguments."""
        expr.form, arguments = "call", node.args
        for keyword in node.keywords:
            if keyword.arg is None:
                raise expr.problem("`**` cannot start an argument")
            name = self._token(keyword.arg).text
            if name in expr.keywords:
                raise expr.problem(f"the argument `{name}` is given twice")
            expr.keywords[name] = self._convert(keyword.value, depth + 1)
        if isinstance(node.func, ast.Attribute):
            arguments = self._dotted_call(node, node.func, expr)
        elif (function := self._convert(node.func, depth + 1)).form == "name":
            expr.value, expr.offset = function.value, function.offset
        else:
            advice = "For a product, put `*` before the parenthesis."
            raise function.problem("only a function's name can stand before `(`", advice)
        return arguments


def _supply(default: prefixes.Default, call: Expr, positional: int) -> None:
    """Give a pasted call its library's default, and the argument the name that it has here."""
    ours = default.keywords[0]
    given = [key for key in default.keywords if key in call.keywords]
    if len(given) == 1:
        call.keywords[ours] = call.keywords.pop(given[0])
    elif not given and positional <= default.place:
        form: Form = "literal" if default.value is None else "decimal"
        call.keywords[ours] = Expr(form, call.scalar, call.offset, default.value)
