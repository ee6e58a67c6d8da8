"""PyTorch's tensors on CuPy's kernels. With no GPU, CPU tensors are lent to the simulated one."""

import functools
import weakref

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks.kernels import worker
from benchmarks.kernels.cases import CASES, arguments
from opgen import ops
from opgen.frameworks import torch as adapters
from opgen.frameworks import torch_tensors
from opgen.frameworks.lent import Loan
from opgen.testing import cuda, simulator
from tests.compiler import test_subscripts as subscripts

STREAM = 77


class Ledger:
    """Counts the bytes of the storages that are lent."""

    def __init__(self, machine):
        self.machine, self.sizes, self.peak = machine, {}, 0

    def lend(self, storage):
        if storage.nbytes() and (address := storage.data_ptr()) not in self.sizes:
            self.sizes[address] = storage.nbytes()
            self.peak = max(self.peak, sum(self.sizes.values()))
            self.machine.lend(address, storage.nbytes(), 0)
            weakref.finalize(storage, self.release, address)
        return storage

    def release(self, address):
        del self.sizes[address]
        self.machine.release(address)


@pytest.fixture
def ledger(driver, monkeypatch):
    ledger, on_cupy = Ledger(driver.machine), torch_tensors._on_cupy

    def lent(make):
        def making(*arguments, **options):
            made = make(*arguments, **options)
            ledger.lend(made.untyped_storage())
            return made

        return making

    def lending(task, given):
        for x in given:
            ledger.lend(x.untyped_storage())
        with monkeypatch.context() as patch:
            for name in ("new_empty", "new_empty_strided", "resolve_neg"):
                patch.setattr(torch.Tensor, name, lent(getattr(torch.Tensor, name)))
            return on_cupy(task, given)

    def view(tensor, view=torch_tensors.view_of):
        ledger.lend(tensor.untyped_storage())
        return view(tensor)

    def in_reach(given, are_in_reach=adapters.are_in_reach):
        for x in given:
            ledger.lend(x.untyped_storage())
        return are_in_reach(given)

    def loan(like):
        return Loan(0, STREAM, lambda size: ledger.lend(torch.UntypedStorage(size)))

    for name, value in {
        "_on_cupy": lending,
        "loan_beside": loan,
        "view_of": view,
        "_recordings": {},
    }.items():
        monkeypatch.setattr(torch_tensors, name, value)
    monkeypatch.setattr(torch_tensors, "queue_of", lambda _: (0, STREAM))
    monkeypatch.setattr(adapters, "are_in_reach", in_reach)
    monkeypatch.setattr(adapters, "_checked", {})
    monkeypatch.setattr(torch_tensors, "_runner_for", lambda _: torch_tensors._on_cupy)
    return ledger


@pytest.fixture
def device(cupy, request):
    if cuda.has_gpu():
        return "cuda" if torch.cuda.is_available() else pytest.skip("PyTorch has no CUDA")
    request.getfixturevalue("ledger")
    return "cpu"


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.sin, torch.sin),
        (lambda x: ops.softmax(x, 0), lambda x: x.softmax(0)),
        (lambda x: ops.cumsum(x, 1), lambda x: x.cumsum(1)),
    ],
)
def test_values_and_gradients(device, dtype, ours, theirs):
    x = torch.linspace(-2, 2, 24, dtype=dtype, device=device).reshape(4, 6).requires_grad_()
    found, expected = ours(x[1:, ::2].T), theirs(x[1:, ::2].T.double()).to(dtype)
    assert_close(found, expected)
    gradients = [torch.autograd.grad(y[0].sum(), x) for y in (found, expected)]
    assert_close(*gradients, rtol=2 * torch.finfo(dtype).eps, atol=torch.finfo(dtype).eps)


def test_kernels_run_on_pytorchs_stream_with_no_copy(ledger):
    x = torch.ones(1000)
    with simulator.simulated_driver().recording() as events:
        ops.sin(x)
    assert [event.stream for event in events] == [STREAM]
    assert ledger.peak == 2 * x.nbytes


@pytest.mark.parametrize(("op", "most"), [(ops.cumsum, 6), (ops.logcumsumexp, 10)])
def test_temporaries_are_given_back_as_the_call_goes(ledger, op, most):
    x = torch.ones(2, 2048)
    op(x, 1)
    assert ledger.peak <= most * x.nbytes


def test_nothing_of_pytorchs_is_kept_between_calls(ledger):
    x = torch.ones(3, 4, requires_grad=True)
    ops.add_rms_norm(x, x, x[0])[0].sum().backward()  # One cotangent is absent.
    del x
    assert not ledger.sizes


@pytest.mark.parametrize("name", [*(n for n in CASES if n != "adamw_"), "dropout", "add_rms_norm"])
def test_a_replay_gives_the_bits_of_a_run(device, name):
    if name in CASES:
        op, given = worker.op_named(name), arguments(name, longest=32 if "group" in name else 6)
    else:
        op = {"dropout": ops.dropout}.get(name, lambda x: ops.add_rms_norm(x, x, x[0])[0])
        given = arguments("cumsum", longest=8)

    def results(flipped):
        torch.manual_seed(flipped)
        arrays = ((np.flip(x).copy() if flipped else x, wanted) for x, wanted in given)
        inputs = [torch.tensor(x, device=device, requires_grad=wanted) for x, wanted in arrays]
        y = op(*inputs)
        return y, torch.autograd.grad(y, [x for x in inputs if x.requires_grad], y.detach())

    torch_tensors._recordings.clear()
    first, _ = results(True), results(False)
    assert torch_tensors._recordings
    assert all(each and each.replay for each in torch_tensors._recordings.values())
    assert_close(results(True), first, rtol=0, atol=0)


@pytest.mark.parametrize("name", [name for name in subscripts.CASES if name not in CASES])
def test_replays_of_subscripts_and_recurrences(device, name):
    op, rng = subscripts.op_named(name), np.random.default_rng(0)
    for _ in range(3):
        point = subscripts.arguments(name, rng)[0]
        inputs = [torch.tensor(x, device=device, requires_grad=x.dtype.kind == "f") for x in point]
        y, (exact, pullback) = op(*inputs), op.vjp(*point)
        moving = [x for x in inputs if x.requires_grad]
        found = torch.autograd.grad(y, moving, y.detach(), allow_unused=True)
        for ours, expected in zip(
            (y, *found),
            (exact, *(g for g, x in zip(pullback(exact), inputs, strict=True) if x.requires_grad)),
            strict=True,
        ):
            if expected is not None:
                np.testing.assert_allclose(ours.numpy(force=True), expected, 1e-10, 1e-12)


def test_a_replay_of_a_recurrence_inside_another(device, make_op):
    op = make_op("inputs: {x: 'float[i, j]'}\noutputs:\n  r[i, j]: x + r[i - 1, j] + r[i, j - 1]")
    for factor in (1.0, 2.0, 3.0, 4.0):
        x = torch.full((3, 3), factor, device=device, requires_grad=True)
        (corner := op(x)[-1, -1]).backward()
        assert corner == 19 * factor
        assert x.grad.tolist() == [[6, 3, 1], [3, 2, 1], [1, 1, 1]]


def test_a_replay_on_a_lazily_conjugated_tensor(device):
    for number in (1j, 2j, 3j):
        assert ops.negative(torch.full((2,), number, device=device).conj()).tolist() == [number] * 2


def test_a_recurrence_with_products_is_replayed(device):
    torch.manual_seed(0)
    hx, xs, ws, bs = (
        torch.randn(s, device=device, requires_grad=True)
        for s in [(1, 2, 3), (4, 2, 3), (1, 6, 3, 3), (1, 6, 3)]
    )

    def results():
        last, ys = ops.n_step_gru(1, 0.0, hx, ws, bs, list(xs))
        return torch.autograd.grad(last.sum() + ys[1].square().sum(), (hx, xs, ws, bs))

    torch_tensors._recordings.clear()
    first, _ = results(), results()
    assert all(each and each.replay for each in torch_tensors._recordings.values())
    assert_close(results(), first, rtol=0, atol=0)


def test_an_optimiser_writes_in_place(device):
    torch.manual_seed(0)
    theirs = [torch.randn(n, device=device, requires_grad=True) for n in (5, 1000, 5)]
    ours, optimiser = [x.detach().clone() for x in theirs], torch.optim.AdamW(theirs)
    moments = [list(map(torch.zeros_like, ours)) for _ in range(2)]
    for step in (1, 2, 3):
        for x in theirs:
            x.grad = torch.randn_like(x)
        versions = [x._version for x in ours]
        ops.adamw_(ours, [x.grad for x in theirs], *moments, step)
        optimiser.step()
        assert_close(ours, theirs)
        assert all(x._version > before for x, before in zip(ours, versions, strict=True))


def test_a_list_of_updates_keeps_its_order_and_sees_overlaps(device, make_op):
    inputs = "inputs: {total: {const: true}, x: {const: true}}"
    op = make_op(inputs + "\nparams: {k: 1.0}\nupdates: {total: k * total + x}")
    for k in (2.0, 3.0, 4.0):
        a, b, memory = (torch.arange(n, dtype=torch.float32, device=device) for n in (4, 6, 2052))
        x = torch.ones(2048, device=device)
        op([a, b, a, b], [x[:4], x[:6], b[2:], x[1:7]], k)
        first = k * torch.arange(6.0) + 1
        assert_close((a.cpu(), b.cpu()), (k * first[:4] + first[2:], k * first + 1))
        expected = k * memory[4:] + memory[:-4]
        op([x.clone(), memory[4:]], [x, memory[:-4]], k)
        assert_close(memory[4:], expected)


def test_only_one_row_of_each_layout_is_lent(ledger, monkeypatch):
    lists = [[torch.ones(n) for n in (8, 12) * 5] for _ in range(4)]
    ops.adamw_(*lists, 1)
    lent, array = [], Loan.array
    monkeypatch.setattr(Loan, "array", lambda *given: lent.append(1) or array(*given))
    with simulator.simulated_driver().recording() as events:
        ops.adamw_(*lists, 2)
    assert (len(lent), len(events)) == (2 * 4, 10)


def test_work_that_cupy_does_itself_is_not_replayed(device, make_op):
    op = make_op("inputs: {x: 'float[b, t]'}\noutputs: {y: 'cumsum(x, t) * x'}")
    x = torch.ones(2, 3, dtype=torch.complex64, device=device)
    torch_tensors._recordings.clear()
    for factor in (1, 2, 3):
        y = torch.vmap(functools.partial(ops.dropout, ratio=0.5), randomness="different")(
            x.real * factor
        )
        assert set(y.flatten().tolist()) <= {0, 2 * factor}
        assert op(x * factor)[1].tolist() == [n * factor**2 for n in (1, 2, 3)]
    assert sorted(bool(each.replay) for each in torch_tensors._recordings.values()) == [False, True]


def test_a_number_on_the_cpu_goes_with_any_device():
    x = torch.ones(3, device="cuda" if torch.cuda.is_available() else "meta")
    for _ in range(2):
        assert ops.multiply(torch.tensor(2.0), x).device == x.device
    with pytest.raises(TypeError, match="move them to one device"):
        ops.multiply(torch.ones(1), x)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled(device, mode):
    def function(x, slope):
        return ops.add_rms_norm(ops.leaky_relu(x, slope), x, x[0])[0].sin().sum()

    torch.compiler.reset()
    options = {"mode": mode} if device == "cuda" else {"backend": "aot_eager"}
    compiled = torch.compile(function, fullgraph=True, **options)
    for slope in (0.1, 0.1, 0.1, 0.2, 0.3):
        x = torch.randn(3, 8, device=device, requires_grad=True)
        assert_close(*(torch.autograd.grad(f(x, slope), x) for f in (compiled, function)))


def test_jax_runs_on_its_default_device():
    import jax

    x = np.linspace(-200, 200, 41, dtype="f4")
    gradient = jax.jit(jax.grad(lambda x: ops.softplus(x).sum()))(x)
    assert gradient.devices() == {jax.devices()[0]}
    np.testing.assert_allclose(gradient, ops.sigmoid(x), rtol=1e-5, atol=1e-37)
