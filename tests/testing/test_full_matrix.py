"""Half types, layouts, masks and long rows, on one op for each shape of loop."""

import functools

import pytest

from opgen import ops
from opgen.testing import Checks, targets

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


@pytest.mark.parametrize("target", targets(full=True))
@pytest.mark.parametrize("name", LOOPS.values(), ids=LOOPS, scope="module")
def test_full_matrix(name, target, run_all):
    run_all(getattr(ops, name), target, checks_of(name))
