"""Leaves some generated tests of the largest ops to OPGEN_TEST_FULL=1.

These ops have dozens of kernels, and the simulated GPU compiles each for every dtype and order.
"""

import re

from opgen.testing.backends import is_full

_OPS = "attention|linear_(cross_entropy|kl_div|jsd|dpo_loss)|rope|selective_scan|split_.*glu|wkv"
_TESTS = r"\w+\[cuda-float64|(?!values|gradients)\w+\[cuda|never_worse\[\w+-float64"
_COSTLY = re.compile(rf"generated/test_({_OPS})\.py::test_({_TESTS})")


def pytest_collection_modifyitems(config, items):
    if not is_full():
        config.hook.pytest_deselected(items=[x for x in items if _COSTLY.search(x.nodeid)])
        items[:] = [item for item in items if not _COSTLY.search(item.nodeid)]
