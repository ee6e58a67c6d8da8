"""An op's formula and gradients as LaTeX, typeset from the lines that `opgen show` prints."""

from __future__ import annotations

import ast
import re

import sympy

from opgen.backends.mathematics import gradients
from opgen.spec.declaration import Declaration
from opgen.unfold import unfolded

_MOST_LINES = 30
_SIGNS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: r"\cdot", ast.Mod: r"\bmod", ast.MatMult: r"\,"},
    **{ast.Lt: "<", ast.LtE: r"\le", ast.Gt: ">", ast.GtE: r"\ge", ast.Eq: "=", ast.NotEq: r"\ne"},
}


def typeset(declaration: Declaration) -> str:
    part = None if declaration.leaves_frame else unfolded(declaration, 0)
    lines = [*declaration.shown_formulas, *(gradients(part) if part else [])]
    rows = [*map(_row, lines[:_MOST_LINES]), *[r"& \vdots"] * (len(lines) > _MOST_LINES)]
    return "$$\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}$$"


def _row(line: str) -> str:
    if line.startswith("| "):
        return rf"\mid\; {_row(line[2:])}"
    left, _, right = line.partition(" = ")
    try:
        if found := re.fullmatch(r"d(\w+)/d(\w+)", left):
            left = rf"\frac{{\partial {_name(found[1])}}}{{\partial {_name(found[2])}}}"
        else:
            left = _latex(ast.parse(left, mode="eval").body)
        return f"{left} &= {_latex(ast.parse(right.replace('^', '**'), mode='eval').body)}"
    except (SyntaxError, RecursionError):
        return f"& {_text(line)}"


def _text(text: str) -> str:
    """Users' text must stay text."""
    words = re.sub(r"[\\{}$%&#^~_]", " ", " ".join(text.split()))
    return r"\text{" + re.sub("[<>]", r"} \g<0> \\text{", words) + "}"


def _name(name: str) -> str:
    if name.startswith("grad_"):
        return rf"\overline{{{_name(name[5:])}}}"
    return r"\infty" if name in ("inf", "oo") else sympy.latex(sympy.Symbol(name.rstrip("_")))


def _grouped(node: ast.expr, *loose: type) -> str:
    is_loose = isinstance(getattr(node, "op", node), (*loose, ast.Compare, ast.USub))
    return rf"\left({_latex(node)}\right)" if is_loose else _latex(node)


def _latex(node: ast.expr) -> str:
    match node:
        case ast.Name(id=name):
            return _name(name)
        case ast.Constant(value=int() | float() as number):
            return re.sub(r"e([-+]?)0*(\d+)", r" \\cdot 10^{\1\2}", repr(number))
        case ast.Constant(value=value) if value is ...:
            return r"\dots"
        case ast.Tuple(elts=items):
            return ", ".join(map(_latex, items))
        case ast.Subscript(value=value, slice=index):
            return rf"{_grouped(value, ast.operator)}\left[{_latex(index)}\right]"
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return f"-{_grouped(operand, ast.Add, ast.Sub, ast.Mod)}"
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            return rf"\frac{{{_latex(left)}}}{{{_latex(right)}}}"
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            return f"{{{_grouped(left, ast.operator)}}}^{{{_latex(right)}}}"
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() as sign, right=right):
            return f"{_latex(left)} {_SIGNS[type(sign)]} {_grouped(right, ast.Add, ast.Sub)}"
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _SIGNS:
            tight = [ast.Mult] * isinstance(sign, ast.Mod)
            a, b = (_grouped(side, ast.Add, ast.Sub, ast.Mod, *tight) for side in (left, right))
            return f"{a} {_SIGNS[type(sign)]} {b}"
        case ast.Compare(left=left, ops=[sign], comparators=[right]) if type(sign) in _SIGNS:
            return f"{_grouped(left)} {_SIGNS[type(sign)]} {_grouped(right)}"
        case ast.Call(func=ast.Name(id="sqrt"), args=[operand]):
            return rf"\sqrt{{{_latex(operand)}}}"
        case ast.Call(func=ast.Name(id="where"), args=[test, chosen, otherwise]):
            rows = rf"{_latex(chosen)} & {_latex(test)} \\ {_latex(otherwise)} & \text{{else}}"
            return rf"\begin{{cases}} {rows} \end{{cases}}"
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            named = [f"{_text(str(each.arg))} = {_latex(each.value)}" for each in keywords]
            listed, name = ", ".join([*map(_latex, args), *named]), name.replace("_", r"\_")
            return rf"\operatorname{{{name}}}\left({listed}\right)"
    return rf"\left({_text(ast.unparse(node))}\right)"
