"""Checks of an op against the exact value of its formula, and the tests that call them."""

from __future__ import annotations

from collections.abc import Sequence

from opgen.spec.declaration import Declaration
from opgen.testing import render
from opgen.testing.backends import targets
from opgen.testing.checks import Checks
from opgen.testing.scans import render_scan_tests

__all__ = ["Checks", "render_tests", "targets"]


def render_tests(
    declaration: Declaration, package: str, import_root: str | None, warnings: Sequence[str] = ()
) -> str:
    """The text of `test_<op>.py`. See `opgen.testing.render.render_tests` for the arguments."""
    if declaration.has_steps:
        return render_scan_tests(declaration, package, import_root)
    return render.render_tests(declaration, package, import_root, warnings)
