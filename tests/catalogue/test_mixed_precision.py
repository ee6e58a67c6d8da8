"""With wider weights, a normalization keeps the dtype of its activations, as PyTorch's do."""

import ml_dtypes
import numpy as np
import pytest

import opgen
from opgen import ops

CALLS = {
    "rms_norm": lambda x, w: ops.rms_norm(x, w),
    "add_rms_norm": lambda x, w: ops.add_rms_norm(x, x, w)[0],
    "its total": lambda x, w: ops.add_rms_norm(x, x, w)[1],
    "layer": lambda x, w: ops.layer_normalization(x, w, w),
    "group": lambda x, w: ops.group_normalization(x, 2, w, w),
    "batch": lambda x, w: ops.batch_normalization(x, w, w),
    "fixed": lambda x, w: ops.fixed_batch_normalization(x, w, w, w, w),
    "renorm": lambda x, w: ops.batch_renormalization(x, w, w, 2, 1, 1e-5, w.copy(), w.copy()),
    "fixed renorm": lambda x, w: ops.fixed_batch_renormalization(x, w, w, w, w),
}


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("name", CALLS)
def test_the_result_has_the_dtype_of_x(name, train):
    x = np.arange(12).reshape(3, 4).astype(ml_dtypes.bfloat16)
    w = np.linspace(0.3, 2, 4, dtype=np.float32)
    with opgen.config(backend="numpy", train=train):
        y, wide = CALLS[name](x, w), CALLS[name](x.astype(np.float32), w)
    assert y.dtype == x.dtype
    assert (y == wide.astype(x.dtype)).all()
