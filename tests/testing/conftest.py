import functools
import textwrap
from unittest import SkipTest

import pytest

from opgen.compiler import load_op
from opgen.spec import load_text
from opgen.testing import Checks
from opgen.testing.render import checks_for


@pytest.fixture(scope="session")
def declare():
    """The last declaration in some YAML."""
    return functools.cache(lambda text: load_text(textwrap.dedent(text))[-1])


@pytest.fixture(scope="session")
def impostor(declare):
    """An op compiled from one spec that claims to be another."""

    def make(claimed, actual):
        op = load_op(declare(actual))
        op.record = op.record._replace(read_spec=lambda: declare(claimed).source)
        return op

    return make


@pytest.fixture(scope="session")
def run_all():
    """Runs every check that an op's generated tests would. None of them may skip."""

    def run(op, target, checks=None):
        declaration = next(d for d in load_text(op.record.spec) if d.name == op.record.name)
        checks = checks or Checks(op, full=False)
        for names in checks_for(declaration):
            for name in names:
                try:
                    getattr(checks, name)(target)
                except SkipTest as skip:
                    if "cannot run here" in str(skip) or "ml_dtypes" in str(skip):
                        raise
                    pytest.fail(f"{name} was skipped: {skip}")

    return run
