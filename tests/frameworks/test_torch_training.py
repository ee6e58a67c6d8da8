"""What a training script does: evaluation, checkpoints, and params that change at every step."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import opgen
from opgen import ops


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.mark.parametrize("compiles", [False, True])
def test_a_module_follows_eval(compiles):
    model, x = torch.nn.Sequential(ops.dropout.module(ratio=0.5), ops.relu.module()), torch.ones(99)
    run = torch.compile(model, fullgraph=True, backend="aot_eager") if compiles else model
    for training in (True, False, True):
        model.train(training)
        assert set(run(x).tolist()) == ({0, 2} if training else {1})
    assert_close(pickle.loads(pickle.dumps(model.eval()))(x), x)


def test_a_module_holds_parameters_and_statistics_as_pytorchs_does():
    theirs = torch.nn.BatchNorm1d(3)
    ours = ops.batch_normalization.module(
        gamma=copy.deepcopy(theirs.weight),
        beta=copy.deepcopy(theirs.bias),
        running_mean=torch.zeros(3),
        running_var=torch.ones(3),
        eps=1e-5,
    )
    assert list(ours.state_dict()) == ["gamma", "beta", "running_mean", "running_var"]
    for training in (True, True, False, False):
        x = torch.randn(8, 3)
        assert_close(ours.train(training)(x), theirs.train(training)(x))
    assert_close(ours.running_var, theirs.running_var)


def test_a_module_sets_an_ops_own_train_param():
    layer, x = ops.simplified_dropconnect.module(W=torch.ones(2, 30)).eval(), torch.ones(1, 30)
    assert_close(layer(x), torch.full((1, 2), 30.0))


def test_a_module_refuses_what_the_op_does_not_take():
    with pytest.raises(TypeError, match="rate"):
        ops.dropout.module(rate=0.1)
    with pytest.raises(TypeError, match="eval"):
        ops.dropout.module(train=False)


def test_the_argument_under_compile():
    run = torch.compile(lambda x, on: ops.dropout(x, training=on), fullgraph=True, backend="eager")
    assert [run(torch.ones(99), on).min() for on in (True, False, True)] == [0, 1, 0]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize(
    "generator", [lambda: None, torch.Generator, lambda: np.random.default_rng(0)]
)
def test_a_checkpoint_repeats_the_mode_and_the_draws(reentrant, nested, train, generator):
    def gradient(wrap):
        torch.manual_seed(1)
        x, rng = torch.linspace(1, 2, 64, requires_grad=True), generator()

        def inner(x):
            return ops.dropout(x, rng=rng).sin()

        def outer(x):
            return ops.dropout(wrap(inner, x) if nested else inner(x), rng=rng).exp()

        with opgen.config(train=train):
            y = wrap(outer, x).sum()
        with opgen.config(train=not train):
            y.backward(retain_graph=True)
            y.backward()
        return x.grad

    found = gradient(lambda f, x: checkpoint(f, x, use_reentrant=reentrant))
    assert_close(found, gradient(lambda f, x: f(x)))


def adamw_step(x, lr, step):
    return ops.adamw(x, x.cos(), x / 2, x * x, step=step, lr=lr)[0]


PRODUCT = "inputs: [x]\nparams: {k: {default: 0.1, range: k < 0.2}}\noutputs:\n  y: tanh(k * x @ x)"


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
@pytest.mark.parametrize("wrap", [lambda x: x, torch.tensor], ids=["numbers", "tensors"])
def test_changing_params_do_not_recompile(backend, wrap, make_op):
    product = make_op(PRODUCT)

    def function(x, lr, step):
        return adamw_step(x, lr, step) + product(x, lr) + ops.dropout(x, lr, rng=1)

    counter = CompileCounterWithBackend(backend)
    run = torch.compile(function, fullgraph=True, backend=counter)
    x = torch.randn(3, 3, dtype=torch.float64, requires_grad=True)
    for step in range(2, 14):
        found, expected = (f(x, wrap(0.1 / step), wrap(step)) for f in (run, function))
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(y.sum(), x) for y in (found, expected)))
    assert counter.frame_count <= 2
    with pytest.raises(ValueError, match="must satisfy k < 0.2"):
        run(x, wrap(0.3), wrap(5))


def test_a_tensor_param_is_read_at_each_call():
    x, slope = -torch.ones(2), torch.tensor(0.5)
    for expected in (-0.5, -1.0):
        assert ops.leaky_relu(x, slope)[0] == ops.leaky_relu(x.numpy(), slope)[0] == expected
        slope *= 2
    with pytest.raises(TypeError, match="params get no gradient"):
        ops.leaky_relu(x, slope.requires_grad_())


def test_a_tensor_written_before_the_pullback_is_named():
    x = torch.ones(3)
    _, back = ops.square.vjp(x)
    x.zero_()
    with pytest.raises(RuntimeError, match="x was written"):
        back(torch.ones(3))


FORK = """
import os, signal, numpy as np, torch
from opgen import ops
ops.tanh(torch.ones(4))
ops.tanh(np.ones(1 << 20, np.float32))
if not os.fork():
    signal.alarm(20)
    torch.tanh(torch.ones(1 << 20))
    os._exit(0)
assert os.wait()[1] == 0
"""


def test_numpy_calls_leave_pytorchs_threads_alone():
    subprocess.run([sys.executable, "-c", FORK], check=True)


def test_a_word_in_the_doc_does_not_choose_the_derivative(make_op):
    op = make_op("doc: Used in the backward pass.\ninputs: [x]\noutputs:\n  y: x**3")
    op.core.library._derive = None  # The module's own programs are enough.
    assert torch.func.hessian(op)(torch.tensor(2.0)) == 12
