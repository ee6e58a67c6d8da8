"""What the adapters ask of the runtime, on NumPy arrays, so that it is checked without them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from opgen import ops
from opgen.frameworks.tasks import Task, decoded, encoded, execute
from opgen.runtime.config import current


def batched(op, arrays, *params):
    signature = op.record.signature
    given = tuple(item.name for item in signature.inputs[: len(arrays)])
    task = Task(op, params, False, current.get(), given, (), (signature.outputs[0].name,), batch=1)
    assert decoded(op, encoded(task)) == task
    return execute(task, arrays)[0]


def test_a_leading_axis_is_hidden_from_the_op(normal, backend):
    x = normal(2, 3, 4)
    assert_allclose(batched(ops.logsumexp, (x,), 0), ops.logsumexp(x, 1), rtol=1e-14)


def test_indices_are_checked_behind_a_leading_axis(make_op, normal, backend):
    op = make_op("inputs: {x: 'float[b, k]', t: 'int[b]'}\noutputs:\n  y: pick(x, t + 1, k)")
    x, t = normal(2, 3, 4), np.array([[-1, 0, 1], [2, 1, 0]])
    assert_allclose(batched(op, (x, t)), [op(*pair) for pair in zip(x, t, strict=True)])
    with pytest.raises(IndexError, match="out of range"):
        batched(op, (x, t + 1))
