"""Checks of an op against the exact value of its formula, and the tests that call them."""

from opgen.testing.backends import targets
from opgen.testing.checks import Checks
from opgen.testing.render import render_tests

__all__ = ["Checks", "render_tests", "targets"]
