"""Checks of an op against the exact value of its formula, and the tests that call them."""

from opgen.testing.backends import is_full, targets
from opgen.testing.checks import Checks
from opgen.testing.render import render_tests
from opgen.testing.staleness import require_current

__all__ = ["Checks", "is_full", "render_tests", "require_current", "targets"]
