"""Checks of an op against the exact value of its formula, and the tests that call them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from opgen.spec.declaration import Declaration
from opgen.testing import render
from opgen.testing.backends import targets
from opgen.testing.checks import Checks
from opgen.testing.scans import render_scan_tests
from opgen.testing.staleness import require_current

__all__ = ["Checks", "render_tests", "require_current", "targets"]


def render_tests(
    declaration: Declaration,
    package: str,
    import_root: str | None,
    warnings: Sequence[str] = (),
    specs: Mapping[str, str] | None = None,
) -> str:
    """The text of `test_<op>.py`. See `opgen.testing.render.render_tests` for the arguments."""
    quoted = {name: json.dumps(path, ensure_ascii=False) for name, path in (specs or {}).items()}
    if declaration.has_steps:
        return render_scan_tests(declaration, package, import_root, quoted)
    return render.render_tests(declaration, package, import_root, warnings, quoted)
