"""Formula text to tokens, with the spellings of papers and other languages made uniform."""

from __future__ import annotations

import re
import unicodedata
from fractions import Fraction
from typing import Literal, NamedTuple

from opgen.spec import limits
from opgen.spec.document import Scalar
from opgen.spec.problems import Problem

_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
NUMBER = r"(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?"
_TOKEN = re.compile(
    rf"""(?P<space>\s+|\#.*|\\\n)
    |(?P<number>{NUMBER})
    |(?P<raised>[⁺⁻]?[{_RAISED}]+)
    |(?P<name>[^\W\d{_RAISED}](?:[^\W{_RAISED}]|[\u0300-\u036f])*)
    |(?P<text>"[^"\n]*"|'[^'\n]*'|[“‘„][^”’“\n]*[”’“])
    |(?P<symbol>\.\.\.|\*\*|//|&&|\|\||[<>=!]=|.)""",
    re.VERBOSE,
)
_SYMBOLS = frozenset(["...", "**", "//", "<=", ">=", "==", "!=", *"+-*/%@<>=&|~()[],."])
_SYNONYMS = {"^": "**", "&&": "and", "||": "or", "∧": "and", "∨": "or", "¬": "not", "≠": "!="}
_SYNONYMS |= dict.fromkeys("−–—‐‑‒", "-") | dict.fromkeys("×·⋅∗∙⊙", "*")
_SYNONYMS |= dict.fromkeys("÷∕⁄", "/") | dict.fromkeys("≤⩽", "<=") | dict.fromkeys("≥⩾", ">=")
_NAMED_SYMBOLS = {"∞": "inf", "√": "sqrt"}
_INFIX_WORDS = frozenset(["if", "else", "and", "or", "in", "is", "not"])
_ADVICE = {
    "!": "Write `not c` for negation, and `gamma(n + 1)` for a factorial.",
    "?": "Write `a if condition else b`.",
    ":": "Slices and Python's lambda are not supported.",
    "\\": "Formulas use Python's notation, not LaTeX.",
    "{": "Group with parentheses.",
    "$": "Formulas use Python's notation, not LaTeX.",
    '"': "Close the quotes.",
    "'": "Close the quotes.",
}


class Token(NamedTuple):
    kind: Literal["number", "name", "text", "symbol"]
    text: str
    offset: int


def normal_form(name: str) -> str:
    """Python compares identifiers in this form."""
    return unicodedata.normalize("NFKC", name)


def exact_number(text: str) -> Fraction | None:
    """The value of a literal that matches `NUMBER`, or None if it is past the limit."""
    text = text.replace("_", "").replace("−", "-")
    exponent = text.lower().partition("e")[2]
    if len(text) > limits.LITERAL_DIGITS or abs(int(exponent or 0)) > limits.LITERAL_DIGITS:
        return None
    return Fraction(text)


def tokenize(scalar: Scalar) -> list[Token]:
    tokens: list[Token] = []
    for match in _TOKEN.finditer(scalar.text):
        for token in _tokens_of(match, scalar, tokens):
            if _ends_operand(tokens) and token.kind != "symbol":
                raise _missing_operator(scalar, tokens[-1], token)
            tokens.append(token)
        if len(tokens) > limits.FORMULA_TOKENS:
            message = f"the formula is too long: the limit is {limits.FORMULA_TOKENS:,} tokens"
            raise scalar.problem(message, "Split it with `let`.")
    return tokens


def _tokens_of(match: re.Match[str], scalar: Scalar, before: list[Token]) -> list[Token]:
    text, at = match[0], match.start()
    match match.lastgroup:
        case "space":
            return []
        case "number":
            return [Token("number", text, at)]
        case "text":
            return [Token("text", text[1:-1], at)]
        case "raised":
            sign = [Token("symbol", "-", at)] if text[0] == "⁻" else []
            digits = Token("number", normal_form(text.lstrip("⁺⁻")), at)
            return [Token("symbol", "**", at), *sign, digits]
        case "name":
            # A keyword where a value belongs, such as `in` or `lambda`, is an ordinary name.
            infix = _ends_operand(before) or bool(before and before[-1][:2] == ("symbol", "not"))
            if text == "not" or (text in _INFIX_WORDS and infix and _fits(text, before)):
                return [Token("symbol", text, at)]
            return [Token("name", normal_form(text), at)]
    if text in _NAMED_SYMBOLS:
        return [Token("name", _NAMED_SYMBOLS[text], at)]
    if text in _SYNONYMS or normal_form(text) in _SYMBOLS:
        return [Token("symbol", _SYNONYMS.get(text) or normal_form(text), at)]
    raise Problem(scalar.position_of(at), f"`{text}` cannot be in a formula", _ADVICE.get(text, ""))


def _fits(word: str, before: list[Token]) -> bool:
    return _ends_operand(before) or (word == "in" and _ends_operand(before[-2:-1]))


def _ends_operand(tokens: list[Token]) -> bool:
    return bool(tokens) and (tokens[-1].kind != "symbol" or tokens[-1].text in (")", "]"))


def _missing_operator(scalar: Scalar, left: Token, right: Token) -> Problem:
    advice = f"For a product, write `{left.text}*{right.text}`."
    if left.kind == "name":
        advice += f" For a call, write `{left.text}({right.text})`."
    message = f"an operator is missing before `{right.text}`"
    return Problem(scalar.position_of(right.offset), message, advice)
