"""One self-contained HTML page of formulas, curves and errors. It needs matplotlib."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy
from sympy.printing.mathml import MathMLPresentationPrinter

from opgen import __version__
from opgen.backends.latex import equations
from opgen.backends.module import template
from opgen.spec.declaration import Declaration
from opgen.testing import plots
from opgen.testing.accuracy import LIMITS, Accuracy, Row, table_of


class Section(NamedTuple):
    declaration: Declaration
    passes: bool
    mathml: list[str]
    pictures: list[plots.Picture]
    rows: list[Row]


def section_of(accuracy: Accuracy, op: Any) -> Section:
    declaration = accuracy.declaration
    pictures = [each for each in (plots.curves(accuracy, op), plots.errors(accuracy)) if each]
    return Section(declaration, accuracy.passes, _mathml(declaration), pictures, table_of(accuracy))


def render_report(sections: Sequence[Section], backend: str) -> str:
    return template("report.html.jinja").render(
        sections=sections, backend=backend, limits=LIMITS, version=__version__
    )


class _Printer(MathMLPresentationPrinter):  # type: ignore[misc]
    """SymPy's MathML, with cases set as a browser expects and a fallback for unknown classes."""

    def _print_Piecewise(self, cases: Any) -> Any:
        table = self._element("mtable")
        for value, condition in cases.args:
            when = [self._text("mtext", "otherwise")]
            if condition is not sympy.true:
                when = [self._text("mtext", "if\u00a0"), self._print(condition)]
            cells = (self._element("mtd", self._print(value)), self._element("mtd", *when))
            table.appendChild(self._element("mtr", *cells))
        # A brace stretches only with a maths font, so the style sheet draws a rule instead.
        table.setAttribute("class", "cases")
        return table

    def emptyPrinter(self, expression: Any) -> Any:
        return self._text("mtext", str(expression))

    def _element(self, tag: str, *children: Any) -> Any:
        element = self.dom.createElement(tag)
        for child in children:
            element.appendChild(child)
        return element

    def _text(self, tag: str, text: str) -> Any:
        return self._element(tag, self.dom.createTextNode(html.escape(text)))


def _mathml(declaration: Declaration) -> list[str]:
    """The equations that SymPy can set. The page also shows every formula as it was typed."""
    printer, lines = _Printer({"ln_notation": False}), []
    for name, expression in () if declaration.leaves_frame else equations(declaration):
        try:
            left, right = (printer.doprint(side) for side in (sympy.Symbol(name), expression))
        except (AttributeError, TypeError, ValueError, IndexError):
            continue
        right = right.replace("<mo>-</mo>", "<mo>&minus;</mo>").replace("&ExponentialE;", "e")
        lines.append(f'<math display="block"><mrow>{left}<mo>=</mo>{right}</mrow></math>')
    return lines
