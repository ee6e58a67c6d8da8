import asyncio
import copy
import functools
import importlib
import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

import opgen
from opgen import ops

torch = pytest.importorskip("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.autograd import forward_ad, gradcheck, gradgradcheck  # noqa: E402
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from opgen.frameworks import tasks, torch_tensors  # noqa: E402
from opgen.frameworks import torch as adapter  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def leaves(sample):
    return [torch.tensor(x, requires_grad=True) for x in sample.values]


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def with_gradients(function, *xs):
    ys = as_tuple(function(*xs))
    total = sum(y.sin().sum() for y in ys)
    return ys, torch.autograd.grad(total, xs, materialize_grads=True)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace != "aten":
            self.calls.append((func, args))
        return func(*args, **(kwargs or {}))


def test_gradcheck(sample):
    function, xs = sample.function(torch.tensor), leaves(sample)
    expected, pullback = sample.call(sample.op.vjp, sample.arrays)
    ys, expected = as_tuple(function(*xs)), as_tuple(expected)
    assert_close(ys, tuple(map(torch.tensor, expected)))
    found = torch.autograd.grad(ys, xs, [y.detach() for y in ys], materialize_grads=True)
    assert_close(list(found), [torch.tensor(g) for g in pullback(*expected) if g is not None])
    if sample.has_true_gradient:
        assert gradcheck(function, xs, check_forward_ad=True)
        assert gradgradcheck(function, xs, check_fwd_over_rev=True)


def test_gradcheck_with_products(op_with_products):
    function, values = op_with_products
    xs = [torch.tensor(x, requires_grad=True) for x in values]
    assert gradcheck(function, xs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, xs, check_fwd_over_rev=True, fast_mode=True)


def opcheck(function, xs):
    """Checks the operator's calls in a forward and a backward pass, and gives its name."""
    with Recorder() as recorder:
        with_gradients(function, *xs)
    for index, (operator, (given, task)) in enumerate(recorder.calls[:2]):
        given = [x.detach().requires_grad_(x.requires_grad and not index) for x in given]
        assert set(torch.library.opcheck(operator, (given, task)).values()) == {"SUCCESS"}
    return recorder.calls[0][0].name()


def test_opcheck(sample):
    name = opcheck(sample.function(torch.tensor), leaves(sample))
    assert name == f"opgen_ops::{sample.op.record.name}"


def test_opcheck_with_products(op_with_products):
    function, values = op_with_products
    assert opcheck(function, [torch.tensor(x, requires_grad=True) for x in values])


def test_each_package_has_its_own_names(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_ops").mkdir()
    (tmp_path / "own_ops" / "sin.py").write_text(inspect.getsource(inspect.getmodule(ops.sin)))
    own = importlib.import_module("own_ops.sin").sin
    assert (adapter.register(own), adapter.register(ops.sin)) == ("own_ops::sin", "opgen_ops::sin")


@pytest.mark.parametrize("records", [False, True])
def test_the_operator_s_strides_are_those_that_it_promises(records):
    x = torch.randn(2, 3, requires_grad=records).T
    with Recorder() as recorder:
        ops.mish(x)
    operator, (_, task) = recorder.calls[0]
    assert operator([x], task)[0].is_contiguous()


def test_vmap_matches_a_loop(sample):
    function = sample.function(torch.tensor)
    first, *rest = leaves(sample)
    batch = torch.stack([first, first.flip(-1)], -1).detach().requires_grad_()
    mapped = vmap(function, (-1, *[None] * len(rest)))

    def looped(batch, *rest):
        each = [as_tuple(function(x, *rest)) for x in batch.unbind(-1)]
        return tuple(map(torch.stack, zip(*each, strict=True)))

    expected = with_gradients(looped, batch, *rest)
    assert_close(with_gradients(mapped, batch, *rest), expected, equal_nan=True)


def test_own_operators_match_the_kernels(sample, monkeypatch):
    options = dict(sample.options)
    if options.pop("rng", None):
        names = sample.op.record.variants[0].draws
        drawn = sample.op(**sample.arrays, **sample.options, **{f"return_{n}": True for n in names})
        options |= dict(zip(names, map(torch.tensor, drawn[-len(names) :]), strict=True))
    function = sample._replace(options=options).function(torch.tensor)
    expected = with_gradients(function, *leaves(sample))
    monkeypatch.setattr(torch_tensors, "_runner_for", lambda _: torch_tensors._on_operators)
    assert_close(with_gradients(function, *leaves(sample)), expected, rtol=1e-11, atol=1e-13)


def test_own_operators_never_read_a_value(sample):
    """Meta tensors have none. A read would wait for a GPU, and end a graph's capture."""
    with Recorder() as recorder:
        with_gradients(sample.function(torch.tensor), *leaves(sample))
    for _, (given, text) in recorder.calls:
        task = tasks.decoded(sample.op, text)
        if tasks.KEY not in task.given:
            found = torch_tensors._on_operators(task, [x.detach().to("meta") for x in given])
            assert [x.shape for x in found] == [x.shape for x in torch_tensors.compute(task, given)]


def test_no_copy_is_made():
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    for tensor in (x, x.bfloat16()):
        assert torch_tensors.to_numpy(tensor).ctypes.data == tensor.data_ptr()
    assert ops.mish(x).stride() == x.stride()


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalar_and_empty(shape):
    x = leaf(*shape)
    assert_close(with_gradients(ops.mish, x), with_gradients(functional.mish, x))


def test_numbers_are_weak():
    x = leaf(3, dtype=torch.float32)
    assert_close(ops.subtract(2, x), 2 - x)


def test_forward_mode_is_not_zero():
    x, v = leaf(4), torch.randn(4, dtype=torch.float64)
    expected = jvp(torch.tanh, (x,), (v,))[1]
    assert_close(jvp(ops.tanh, (x,), (v,))[1], expected)
    with forward_ad.dual_level(), torch.no_grad():
        assert_close(forward_ad.unpack_dual(ops.tanh(forward_ad.make_dual(x, v))).tangent, expected)


@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
@pytest.mark.parametrize("name", ["tanh", "softmax"])
def test_second_order_transforms(outer, inner, name):
    x, theirs = leaf(3), {"tanh": torch.tanh, "softmax": lambda x: x.softmax(-1)}[name]
    assert_close(outer(inner(getattr(ops, name)))(x), jacrev(jacrev(theirs))(x))


def test_third_order():
    x = leaf()
    assert_close(grad(grad(grad(ops.sin)))(x), -x.cos())


def test_forward_over_a_declared_backward(make_op):
    op = make_op("inputs: [a, b]\noutputs: {y: a * b}\nbackward: {a: grad(y) * b * b, b: grad(y)}")
    x = leaf(2)
    expected = torch.tensor([[0, 2 * x[1].item()], [0, 0]], dtype=x.dtype)
    assert_close(hessian(lambda x: op(x[0], x[1]))(x), expected)


def test_per_sample_gradients():
    x, t = leaf(5, 2, 3), torch.randint(3, (5, 2))
    found = vmap(grad(ops.softmax_cross_entropy))(x, t)
    assert_close(found, vmap(grad(functional.cross_entropy))(x, t))


def test_vectorized_jacobian():
    x, jacobian = leaf(3), torch.autograd.functional.jacobian
    assert_close(jacobian(ops.softmax, x, vectorize=True), jacobian(ops.softmax, x))


def test_complex_gradients_are_conjugated(formula):
    op, z, x = formula("exp(a) * b", "a, b"), leaf(3, dtype=torch.complex128), leaf(3)
    for args in [(z, x), (x, z)]:
        assert gradcheck(op, args, check_forward_ad=True)
        assert gradgradcheck(op, args, check_fwd_over_rev=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_is_rounded_once(dtype):
    x = leaf(4, 50, dtype=dtype)
    wide = x.detach().float().requires_grad_()
    for op in (ops.mish, ops.softmax):
        y, exact = op(x), op(wide)
        assert torch.equal(y, exact.to(dtype))
        expected = torch.autograd.grad(exact, wide, wide.detach())[0]
        assert_close(torch.autograd.grad(y, x, x.detach())[0], expected.to(dtype))


def test_autocast():
    layer, x = torch.nn.Linear(4, 4), torch.randn(3, 4)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = ops.mish(layer(x))
        y = ops.gaussian(hidden, x)
    assert (hidden.dtype, y.dtype) == (torch.bfloat16, torch.float32)
    y.sum().backward()
    assert layer.weight.grad.abs().min() > 0


def test_only_what_backward_reads_is_saved():
    x, saved = leaf(100), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        ops.dropout(x)
    assert [t.numel() for t in saved] == [1]


def test_a_write_to_a_saved_input_is_caught():
    x = leaf(3) * 1
    y = ops.mish(x)
    x += 1
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_manual_seed():
    x, found = leaf(200), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        found.append(ops.dropout(x))
    assert torch.equal(found[0], found[1]) and not torch.equal(found[0], found[2])
    y, mask = ops.dropout(x, return_mask=True)
    assert_close(y, x * mask)
    assert_close(torch.autograd.grad(y.sum(), x)[0], mask)


def test_a_seed_gives_numpy_s_draws():
    x, seed = torch.ones(100), 2**64 - 5
    np.testing.assert_array_equal(ops.dropout(x, rng=seed), ops.dropout(x.numpy(), rng=seed))


def test_randomness_under_vmap():
    x = torch.ones(2, 100)
    assert torch.equal(*vmap(ops.dropout, randomness="same")(x))
    assert not torch.equal(*vmap(ops.dropout, randomness="different")(x))
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(ops.dropout)(x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_draws(reentrant):
    def block(x):
        return ops.mish(ops.dropout(ops.softmax(x)))

    found = []
    for function in (block, lambda x: checkpoint(block, x, use_reentrant=reentrant)):
        torch.manual_seed(1)
        x = leaf(50)
        function(x).sum().backward()
        found.append(x.grad)
    assert_close(*found)


def test_compile_with_new_shapes_and_params():
    def model(x, w, alpha):
        return ops.logsumexp(ops.rms_norm(ops.elu(x.T, alpha), w), -1)

    fast = compiled(model)
    for rows, alpha in [(2, 0.5), (5, 0.25), (7, 2.0)]:
        xs = leaf(3, rows), leaf(3)
        found, expected = (with_gradients(lambda *a: f(*a, alpha), *xs) for f in (fast, model))  # noqa: B023
        assert_close(found, expected)


def test_compile_tells_ops_apart(formula):
    x, apply = leaf(3), compiled(lambda op, x: op(x))
    assert_close(apply(formula("2 * x"), x), 2 * x)
    assert_close(apply(formula("3 * x"), x), 3 * x)


def test_compiled_transforms():
    x = torch.randn(3)
    assert_close(compiled(vmap(grad(ops.sin)))(x), x.cos())


def test_train_flips_after_compiling():
    x, drop = torch.ones(100), compiled(lambda x: ops.dropout(x))
    assert not torch.equal(drop(x), drop(x))
    with opgen.config(train=False):
        assert torch.equal(drop(x), x)
    assert not torch.equal(drop(x), x)

    async def task(train):
        with opgen.config(train=train):
            await asyncio.sleep(0)
            return torch.equal(drop(x), x)

    async def both():
        return await asyncio.gather(task(False), task(True))

    assert asyncio.run(both()) == [True, False]


def test_the_very_first_call_is_compiled():
    backend = "inductor" if os.environ.get("OPGEN_TEST_FULL") == "1" else "aot_eager"
    script = (
        "import sys, torch\n"
        "from opgen.ops import mish\n"
        "assert 'opgen.frameworks.torch' not in sys.modules\n"
        "x = torch.randn(5, 2, requires_grad=True)\n"
        f"f = torch.compile(lambda x: mish(x.T).sum(), fullgraph=True, backend={backend!r})\n"
        "f(x).backward()\n"
        "expected = torch.autograd.grad(torch.nn.functional.mish(x).sum(), x)[0]\n"
        "torch.testing.assert_close(x.grad, expected)\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_op_is_first_imported_while_compiling():
    script = (
        "import torch; from opgen import ops\n"
        "f = torch.compile(lambda x: ops.sin(x), fullgraph=True, backend='aot_eager')\n"
        "torch.testing.assert_close(f(torch.ones(2)), torch.ones(2).sin())\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (ops.lstm, [(3, 2), (2, 8)]),
        (ops.identity, [(2,), (3,), (1,)]),
        (ops.tree_lstm, [(2, 1), (2, 4)]),
    ],
    ids=["extra rows", "separately", "a new count"],
)
def test_compile_with_lists_of_arrays_and_extra_rows(op, shapes):
    xs = [leaf(*shape) for shape in shapes]
    assert_close(with_gradients(compiled(lambda *xs: op(*xs)), *xs), with_gradients(op, *xs))


def test_a_module_that_holds_an_op_is_copied_and_traced():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.activation = ops.mish

        def forward(self, x):
            return self.activation(x)

    x, model = torch.randn(3), copy.deepcopy(Model())
    for run in (
        torch.jit.trace(model, torch.ones(3)),
        compiled(model),
        torch.inference_mode()(model),
    ):
        assert_close(run(x), functional.mish(x))


def test_kernels_run_on_pytorch_s_threads():
    script = (
        "import os, torch; from opgen.ops import mish\n"
        "x = torch.linspace(-9, 9, 2**20)\n"
        "for threads in (1, 2):\n"
        "    torch.set_num_threads(threads)\n"
        "    expected, before = torch.nn.functional.mish(x), os.listdir('/proc/self/task')\n"
        "    torch.testing.assert_close(mish(x), expected)\n"
        "    assert set(os.listdir('/proc/self/task')) <= set(before)\n"
        "if not (child := os.fork()):\n"
        "    os._exit(bool(abs(mish(x).numpy() - expected.numpy()).max() > 1e-5))\n"
        "assert os.waitpid(child, 0)[1] == 0\n"
    )
    if sys.platform != "linux":
        pytest.skip("it counts threads in /proc")
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_exported_graph_keeps_its_gradient():
    class Model(torch.nn.Module):
        def forward(self, x):
            return ops.softmax(x)

    x = leaf(2, 3)
    exported = torch.export.export(Model(), (x.detach(),)).module()
    assert_close(with_gradients(exported, x), with_gradients(Model(), x))


def test_meta_tensors():
    x = torch.empty(2, 3, device="meta")
    assert ops.logsumexp(ops.dropout(x), 0).shape == (3,)


def test_methods():
    x, v = torch.randn(3), torch.randn(3)
    assert_close(ops.sin.vjp(x)[1](v), (v * x.cos(),))
    assert_close(ops.sin.jvp((x,), (v,)), (x.sin(), v * x.cos()))
    assert_close(ops.sin.hvp((x,), v, (v,)), (-v * v * x.sin(),))


@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ops.add(x, np.ones(3)), TypeError, "NumPy.*one framework"),
        (lambda x: ops.add(np.ones(3), x), TypeError, "NumPy.*one framework"),
        (lambda x: ops.add(x, x.to("meta")), TypeError, "one device"),
        (lambda x: ops.mish(x.to_sparse()), TypeError, "to_dense"),
        (lambda x: ops.mish(torch.masked.masked_tensor(x, x > 0)), TypeError, "to_tensor"),
        (lambda x: ops.mish(x.long()), TypeError, "mish: input must be a float"),
        (lambda x: ops.mish(x, out=x), TypeError, "out="),
        (lambda x: ops.add(x, x[:2]), ValueError, "do not broadcast"),
        (lambda x: ops.elu(x, leaf()), TypeError, "params get no gradient"),
        (lambda x: ops.dropout(x, mask=leaf(3)).sum().backward(), TypeError, "no gradient"),
        (lambda x: ops.softmax_cross_entropy(x[None], torch.tensor([3])), IndexError, "range"),
        (lambda x: opgen.grad(lambda a: ops.add(a, x).sum())(np.ones(3)), TypeError, "one frame"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(3))


def test_scans(scan):
    xs = [torch.tensor(x, requires_grad=True) for x in scan.values]
    assert_close(scan.function(*xs), tuple(map(torch.tensor, scan.function(*scan.values))))
    assert gradcheck(scan.function, xs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(scan.function, xs, check_fwd_over_rev=True, fast_mode=True)
    expected = with_gradients(scan.function, *xs)
    assert_close(with_gradients(compiled(lambda *xs: scan.function(*xs)), *xs), expected)
    saving = with_gradients(lambda *xs: checkpoint(scan.function, *xs, use_reentrant=False), *xs)
    assert_close(saving, expected)

    def total(*xs):
        return sum(y.sin().sum() for y in scan.function(*xs))

    per_sample = vmap(grad(total), (0, *[None] * (len(xs) - 1)))(torch.stack([xs[0]] * 2), *xs[1:])
    assert_close(per_sample[1], expected[1][0])


def test_opcheck_on_scans(scan):
    assert opcheck(scan.function, [torch.tensor(x, requires_grad=True) for x in scan.values])


def test_scans_under_transforms(scan):
    first, *rest = map(torch.tensor, scan.values)

    def total(x):
        return sum(y.sin().sum() for y in scan.function(x, *rest))

    expected = torch.autograd.functional.hessian(total, first)
    assert_close(hessian(total)(first), expected)
    assert_close(jacfwd(jacfwd(total))(first), expected)
    assert_close(torch.autograd.functional.hessian(total, first, vectorize=True), expected)
    assert_close(compiled(grad(total))(first), grad(total)(first))


def test_a_compiled_scan_is_one_operator_for_any_length_and_batch(scans):
    counter = CompileCounterWithBackend("aot_eager")
    fast = compiled(lambda *xs: scans.leaky(*xs), counter)
    for batch, length in [(2, 3), (4, 5), (6, 40), (3, 7)]:
        xs = leaf(batch, 2), leaf(batch, length, 2), leaf(2)
        assert_close(with_gradients(fast, *xs), with_gradients(scans.leaky, *xs))
    assert counter.frame_count == 2
    with Recorder() as recorder:
        with_gradients(scans.leaky, *xs)
    assert len(recorder.calls) == 2


def test_a_compiled_scan_follows_train(scans):
    arrays = leaf(2, 2, 2), leaf(2, 2, 2, 2), leaf(3, 2, 2)
    fast = compiled(lambda *xs: scans.layered(2, 0.5, *xs, rng=1)[0])
    for train in (True, False, True):
        with opgen.config(train=train):
            found, expected = fast(*arrays), scans.layered(2, 0.5, *arrays, rng=1)[0]
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(y.sum(), arrays) for y in (found, expected)))


def test_scans_in_half_precision(scan):
    xs = [torch.tensor(x).bfloat16().requires_grad_() for x in scan.values]
    wide = [x.detach().float().requires_grad_() for x in xs]
    found, expected = scan.function(*xs), scan.function(*wide)
    assert_close(found, tuple(y.bfloat16() for y in expected))
    gradients = torch.autograd.grad(expected, wide, [y.float() for y in found])
    # Its draws are rounded to bfloat16 too.
    near = {"rtol": 2**-6, "atol": 2**-8, "check_dtype": False}
    assert_close(torch.autograd.grad(found, xs, found), gradients, **near)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(scan.function(xs[0], *wide[1:]), expected)
        assert_close(vmap(lambda x: scan.function(x, *wide[1:])[0])(xs[0][None])[0], expected[0])


def test_a_scan_under_checkpoint(scans):
    xs = leaf(2), leaf(2, 3, 2), leaf(2)
    scans.leaky(*xs)[0].sum().backward()
    checkpointed, _ = checkpoint(scans.leaky, *xs, use_reentrant=False)
    assert_close(torch.autograd.grad(checkpointed.sum(), xs), [x.grad for x in xs])


def test_a_scan_on_another_device(scan):
    xs = [torch.tensor(x, device="meta", requires_grad=True) for x in scan.values]
    results, gradients = with_gradients(scan.function, *xs)
    assert [y.shape for y in results] == [y.shape for y in scan.function(*scan.values)]
    assert [g.shape for g in gradients] == [x.shape for x in xs]


def test_a_scan_follows_manual_seed(scans):
    arguments, found = (1, 0.0, leaf(1, 2, 2), leaf(1, 2, 2, 2), leaf(3, 2, 2)), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        found.append(scans.layered(*arguments)[0])
    assert torch.equal(found[0], found[1]) and not torch.equal(found[0], found[2])


def test_vmap_skips_the_blocks_that_a_mask_rules_out_for_each_sample():
    query, key, value = torch.randn(3, 2, 1, 2, 300, 16, generator=torch.manual_seed(0))
    attend = functools.partial(ops.attention, is_causal=True)
    expected = torch.stack(list(map(attend, query, key, value)))
    assert_close(vmap(attend)(query, key, value), expected)
