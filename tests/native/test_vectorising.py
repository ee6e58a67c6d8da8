"""The catalogue's loops vectorise for each processor, with each compiler that is installed."""

import importlib.util
import os

import pytest

from opgen.runtime.engines import BackendUnavailable
from opgen.runtime.native.pieces import Piece
from tools import check_vectorising as check

FULL = os.environ.get("OPGEN_TEST_FULL") == "1"


def scalar_loops(loops, target):
    if target.startswith("clang") and not importlib.util.find_spec("ziglang"):
        pytest.skip("needs ziglang")
    try:
        return check.scalar_loops(loops, check.TARGETS[target])
    except BackendUnavailable as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("target", check.TARGETS if FULL else ["gcc-avx2", "gcc-aarch64"])
def test_loops_vectorise_unless_they_call_a_scalar_function(target):
    names = check.catalogue() if FULL else ["elu", "remainder", "sin"]
    loops = list(check.loops_of(names))
    planted = Piece(next(iter(check.loops_of(["exp"]))).source.replace("og_exp(", "og_gamma("))
    scalar = scalar_loops([*loops, planted], target)
    assert planted in scalar
    assert [loop.source for loop in scalar if not check.calls_scalar_function(loop)] == []
