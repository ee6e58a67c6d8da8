"""Formula text to tokens, with the spellings of papers and other languages made uniform."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container
from fractions import Fraction
from typing import Literal, NamedTuple

from opgen.spec import limits
from opgen.spec.document import Scalar
from opgen.spec.problems import Problem, spelt_out

_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
NUMBER = r"(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?"
_TOKEN = re.compile(
    rf"""(?P<space>\s+|\\\n)
    |(?P<comment>\#.*)
    |(?P<number>{NUMBER})
    |(?P<raised>[⁺⁻]?[{_RAISED}]+)
    |(?P<name>[^\W\d{_RAISED}](?:[^\W{_RAISED}]|[\u0300-\u036f])*)
    |(?P<text>"[^"\n]*"|'[^'\n]*'|[“‘„][^”’“\n]*[”’“])
    |(?P<symbol>\.\.\.|\*\*|//|&&|\|\||[<>=!]=|.)""",
    re.VERBOSE,
)
_SYMBOLS = frozenset(["...", "**", "//", "<=", ">=", "==", "!=", *"+-*/%@<>=&|~()[],."])
_SYNONYMS = {"^": "**", "&&": "and", "||": "or", "∧": "and", "∨": "or", "¬": "not", "≠": "!="}
_SYNONYMS |= dict.fromkeys("−–—‐‑‒", "-") | dict.fromkeys("×·⋅∗∙⊙\u2062", "*")
_SYNONYMS |= dict.fromkeys("÷∕⁄", "/") | dict.fromkeys("≤⩽", "<=") | dict.fromkeys("≥⩾", ">=")
_SYNONYMS |= {"∣": "|"}
_NAMED_SYMBOLS = {"∞": "inf", "√": "sqrt"}
_INFIX_WORDS = frozenset(["if", "else", "and", "or", "in", "is", "not"])
_LATEX = (
    "Formulas use Python's notation, not LaTeX: `\\frac{a}{b}` is `(a)/(b)`, `\\alpha` is `alpha`"
    " or `α`, and every product needs `*`."
)
_SUM = "To reduce an axis, write `sum(x, axis)` or `prod(x, axis)`."
_NORM = "For a norm, write `sqrt(sum(x**2, axis))`."
_ADVICE = {
    "!": "Write `not c` for negation, and `gamma(n + 1)` for a factorial.",
    "?": "Write `a if condition else b`.",
    ":": "A slice stands in a subscript, as in `x[1:]`. Python's lambda is not supported.",
    "\\": _LATEX,
    "$": _LATEX,
    "{": "Group with parentheses. A subscript is part of a name, as in `x_i`.",
    "∑": _SUM,
    "∏": _SUM,
    "‖": _NORM,
    "∥": _NORM,
    "⌊": "Write `floor(x)`.",
    "⌈": "Write `ceil(x)`.",
    "⁻": "Write the power with `^`, as in `e^(-x)`.",
    "\u00ad": "In text from a PDF it may stand for a minus: type `-`, or delete it.",
    '"': "Close the quotes.",
    "'": "Close the quotes.",
}

Kind = Literal["number", "name", "text", "symbol"]


class Token(NamedTuple):
    kind: Kind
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


def has_superscript(text: str) -> bool:
    return any(char in _RAISED for char in text)


def tokenize(scalar: Scalar, with_superscripts: Container[str]) -> list[Token]:
    """`with_superscripts` are declared names such as `σ²`, in normal form, that are no powers."""
    tokenizer = _Tokenizer(scalar, with_superscripts)
    for match in _TOKEN.finditer(scalar.text):
        tokenizer.read(match)
    if unclosed := [bracket for bracket in tokenizer.open if bracket.text in "|{"]:
        raise tokenizer.problem(unclosed[-1].offset, f"this `{unclosed[-1].text}` has no partner")
    return tokenizer.tokens


def without_comments(text: str) -> str:
    return _TOKEN.sub(lambda match: "" if match.lastgroup == "comment" else match[0], text)


class _Tokenizer:
    def __init__(self, scalar: Scalar, with_superscripts: Container[str]) -> None:
        self.scalar, self.with_superscripts = scalar, with_superscripts
        self.tokens: list[Token] = []
        self.open: list[Token] = []
        """The brackets and the bars of absolute values that are not closed yet."""

    def problem(self, offset: int, message: str, advice: str = "") -> Problem:
        return Problem(self.scalar.position_of(offset), message, advice)

    def read(self, match: re.Match[str]) -> None:
        text, at = match[0], match.start()
        match match.lastgroup:
            case "comment":
                self._check_comment(at, at + len(text.rstrip()) - 1)
            case "number":
                self._add("number", text, at)
            case "text":
                self._add("text", text[1:-1], at)
            case "raised":
                self._raised(text, at)
            case "name":
                self._word(text, at)
            case "symbol":
                self._symbol(text, at)

    def _add(self, kind: Kind, text: str, at: int) -> None:
        if kind != "symbol" and _ends_operand(self.tokens):
            raise self._missing_operator(self.tokens[-1], text, at)
        self.tokens.append(Token(kind, text, at))
        if len(self.tokens) > limits.FORMULA_TOKENS:
            message = f"the formula is too long: the limit is {limits.FORMULA_TOKENS:,} tokens"
            raise self.scalar.problem(message, "Split it with `let`.")

    def _check_comment(self, first: int, last: int) -> None:
        place = self.scalar.position_of
        if self.scalar.style != "|" and place(first).line != place(last).line:
            message = "YAML joins these lines, so this comment would hide the rest of the formula"
            raise self.problem(first, message, "Start the formula with `|`, which keeps its lines.")

    def _raised(self, text: str, at: int) -> None:
        if self.tokens and (last := self.tokens[-1]).kind == "name":
            whole = last.text + normal_form(text)
            if whole in self.with_superscripts:
                self.tokens[-1] = last._replace(text=whole)
                return
        self._add("symbol", "**", at)
        if text[0] == "⁻":
            self._add("symbol", "-", at)
        self._add("number", normal_form(text.lstrip("⁺⁻")), at)

    def _word(self, text: str, at: int) -> None:
        # A keyword where a value belongs, such as `in` or `lambda`, is an ordinary name.
        if text == "not" or (text in _INFIX_WORDS and _is_infix(text, self.tokens)):
            self._add("symbol", text, at)
        else:
            self._add("name", normal_form(text), at)

    def _symbol(self, written: str, at: int) -> None:
        text = _SYNONYMS.get(written) or normal_form(written)
        innermost = self.open[-1].text if self.open else ""
        after_operand = _ends_operand(self.tokens)
        if written in _NAMED_SYMBOLS:
            self._add("name", _NAMED_SYMBOLS[written], at)
        elif written == "||" and not after_operand:
            raise self.problem(at, "`||` cannot start a value", _NORM)
        elif text == "|" and not after_operand:
            self._add("name", "abs", at)
            self._open("|", "(", at)
        elif text == "{" and self.tokens and self.tokens[-1][:2] == ("symbol", "**"):
            self._open("{", "(", at)
        elif text in ("(", "["):
            self._open(text, text, at)
        elif innermost + text in ("()", "[]", "{}", "||"):
            self.open.pop()
            self._add("symbol", "]" if text == "]" else ")", at)
        elif written in _SYNONYMS or text in _SYMBOLS or innermost + text == "[:":
            self._add("symbol", text, at)
        else:
            advice = _ADVICE.get(written, "")
            raise self.problem(at, f"{spelt_out(written)} cannot be in a formula", advice)

    def _open(self, written: str, meant: str, at: int) -> None:
        self.open.append(Token("symbol", written, at))
        self._add("symbol", meant, at)

    def _missing_operator(self, left: Token, right: str, at: int) -> Problem:
        advice = f"For a product, write `{left.text}*{right}`."
        if self.scalar.text[left.offset] == "√":
            advice = "Put all that is under the root in parentheses, as in `√(2/π)`."
        elif left.kind == "name":
            advice += f" For a call, write `{left.text}({right})`."
        return self.problem(at, f"an operator is missing before `{right}`", advice)


def _is_infix(word: str, before: list[Token]) -> bool:
    after_not = bool(before) and before[-1][:2] == ("symbol", "not")
    return _ends_operand(before) or (word == "in" and after_not and _ends_operand(before[-2:-1]))


def _ends_operand(tokens: list[Token]) -> bool:
    return bool(tokens) and (tokens[-1].kind != "symbol" or tokens[-1].text in (")", "]"))
