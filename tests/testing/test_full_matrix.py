"""Half types, layouts, masks and long rows, on one op for each shape of loop."""

import functools

import pytest

from opgen import ops
from opgen.testing import Checks, targets
from opgen.testing.backends import is_full

LOOPS = {
    "elementwise": "sigmoid",
    "elementwise with summed gradients": "divide",
    "elementwise with draws": "gaussian",
    "rows along any axes": "logsumexp",
    "rows with summed gradients": "rms_norm",
}


@functools.lru_cache(maxsize=1)
def checks_of(name):
    return Checks(getattr(ops, name), full=True)


def is_usual(number, target):
    """Ops take turns at the half types, whose loops differ only in how they convert."""
    return is_full() or not target.endswith(("-float16", "-bfloat16")[number % 2])


CASES = [
    pytest.param(name, target, id=f"{shape}-{target}")
    for number, (shape, name) in enumerate(LOOPS.items())
    for target in targets(full=True)
    if is_usual(number, target)
]


@pytest.mark.parametrize(("name", "target"), CASES)
def test_full_matrix(name, target, run_all):
    run_all(getattr(ops, name), target, checks_of(name))
