"""Leaves some of the catalogue's generated tests to OPGEN_TEST_FULL=1, and orders the files."""

import functools
import gc
import inspect
import os
import re

import pytest

from opgen.testing import cuda
from opgen.testing.backends import is_full

# These have dozens of kernels, and the simulated GPU compiles each for every dtype and order.
_LARGEST = (
    "attention|linear_(cross_entropy|kl_div|jsd|dpo_loss)|rope|selective_scan|split_.*glu|wkv"
)
_OF_LARGEST = r"\w+\[cuda-float64|(?!values|gradients)\w+\[cuda|never_worse\[\w+-float64"
_COSTLY = re.compile(rf"generated/test_({_LARGEST})\.py::test_({_OF_LARGEST})")


def _is_generated(item):
    return item.path.parent.name == "generated"


@functools.cache
def _size(op):
    return os.path.getsize(inspect.getfile(type(op)))


def _is_repeated(item):
    """In float64, a CUDA kernel is its float32 text with another `T`, unless its forms differ."""
    if not _is_generated(item) or "[cuda-float64" not in item.name:
        return False
    settings = (when for variant in item.module.op.record.variants for when in variant.when)
    is_first_order = item.originalname in ("test_values", "test_gradients")
    return not (is_first_order and any("_bits" in when for when in settings))


def pytest_collection_modifyitems(config, items):
    if not is_full() and not cuda.has_gpu():
        left = {item for item in items if _COSTLY.search(item.nodeid) or _is_repeated(item)}
        config.hook.pytest_deselected(items=list(left))
        items[:] = [item for item in items if item not in left]
    # Workers take a file at a time. With the smallest ops last, they all finish together.
    items.sort(key=lambda item: (1, -_size(item.module.op)) if _is_generated(item) else (0, 0))


@pytest.hookimpl(trylast=True)
def pytest_collection_finish():
    """Otherwise every full collection of garbage walks PyTorch, JAX and all the tests."""
    gc.freeze()
