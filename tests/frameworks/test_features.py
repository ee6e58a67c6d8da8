"""The less common parts of the spec language, in each framework, against NumPy arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen.frameworks import operators
from opgen.runtime import special

SPEC = """
split:
  inputs: {x: 'float[batch, (unit, pair)]', w: 'float[unit]'}
  lengths: {pair: 2}
  random: {noise: 'uniform(0, 1)'}
  stabilize: false
  outputs:
    y: sum(x * x * noise, pair) * w
running:
  inputs: [x]
  stabilize: false
  outputs:
    y: log(cumsum(exp(x), -1))
narrowed:
  inputs: [x]
  params: {typ: dtype}
  outputs:
    y: {formula: 2 * x, dtype: typ}
total_of:
  inputs:
    xs: {variadic: 2}
  outputs:
    y: total(xs)
centred:
  inputs:
    x: float[batch, feature]
    seen: {type: "float[feature]", const: true}
  stabilize: false
  outputs:
    y: x * seen
  updates:
    seen: seen + mean(x, batch)
"""
CALLS = {
    "split": ([(3, 4), (2,)], {"rng": 1}),
    "running": ([(2, 5)], {}),
    "narrowed": ([(3,)], {"typ": np.float32}),
    "total_of": ([(2, 3), (2, 3), (2, 3)], {}),
}


@pytest.fixture(scope="module")
def unusual():
    return opgen.compile(SPEC)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("framework", ["torch", "jax", "dask.array"])
def test_values_and_gradients(unusual, normal, name, framework):
    module, op, (shapes, options) = (
        pytest.importorskip(framework),
        getattr(unusual, name),
        CALLS[name],
    )
    values = [normal(*shape) for shape in shapes]
    y, pullback = op.vjp(*values, **options)
    if framework == "dask.array":
        found, pull = op.vjp(*(module.from_array(x, 1) for x in values), **options)
        gradients = pull(found)
    elif framework == "jax":
        with module.enable_x64():
            found, pull = module.vjp(lambda *xs: op(*xs, **options), *values)
            gradients = pull(found)
    else:
        mapped = module.vmap(lambda *xs: op(*xs, **options))
        found, pull = module.func.vjp(mapped, *(module.tensor(x[None]) for x in values))
        found, gradients = found[0], [gradient[0] for gradient in pull(found)]
    for a, b in zip((found, *gradients), (y, *pullback(y)), strict=True):
        assert_allclose(np.asarray(a), b, rtol=1e-12, strict=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_torch_updates_running_statistics(unusual, compiled):
    torch = pytest.importorskip("torch")
    x, seen = torch.full((3, 2), 2.0, requires_grad=True), torch.ones(2)

    def twice(x, seen):
        return unusual.centred(x, seen) + unusual.centred(x, seen)

    run = torch.compile(twice, fullgraph=True, backend="aot_eager") if compiled else twice
    run(x, seen).sum().backward()
    assert (seen == 5).all() and (x.grad == 1 + 3).all() and not seen.requires_grad


def test_autograd_updates_running_statistics(unusual):
    seen = np.ones(2)
    grad = pytest.importorskip("autograd").grad
    assert (grad(lambda x: unusual.centred(x, seen).sum())(np.full((3, 2), 2.0)) == 1).all()
    assert (seen == 3).all()


@pytest.mark.parametrize("framework", ["jax.numpy", "dask.array"])
def test_others_refuse_running_statistics(unusual, framework):
    xp = pytest.importorskip(framework)
    with pytest.raises(TypeError, match="updated in place"):
        unusual.centred(xp.ones((3, 2)), xp.ones(2))


@pytest.fixture(params=["torch", "jax"])
def library(request):
    framework = pytest.importorskip(request.param)
    if request.param == "torch":
        from opgen.frameworks.torch import adapter

        yield adapter.operators(framework.ones(()))
    else:
        from opgen.frameworks.jax import adapter

        with framework.enable_x64():
            yield adapter.operators(None)


@pytest.mark.parametrize(
    ("name", "points", "rest"),
    [
        ("erfcx", [-3, 0, 1, 30], ()),
        ("erfcx_derivative", [-3, 0, 1.9, 2.1, 1e3], (2,)),
        ("erfcinv", [1e-200, 0.3, 1 - 1e-9, 1.9], ()),
        ("gamma", [-2.5, -0.5, 0.1, 20], ()),
        ("polygamma", [0.1, 3, 50], (2,)),
        ("zeta", [0.1, 3, 50], (2.5,)),
        ("zeta_derivative", [0.1, 3, 50], (2.5, 2)),
        ("i0_derivative", [-40, 0, 2], (1,)),
        ("i1e_derivative", [-40, 0, 2], (2,)),
        ("cbrt", [-8, 0, 1e30, np.inf], ()),
        ("sign", [-2, 0, np.nan], ()),
    ],
)
def test_functions_on_a_framework_s_operators(library, name, points, rest):
    x = np.array(points, float)
    found = operators._apply(name, operators.Term(library, library.xp.asarray(x)), *rest)
    expected = (getattr(special, name, None) or getattr(np, name))(x, *rest)
    assert_allclose(np.asarray(found.array), expected, rtol=1e-12, atol=1e-16)


@pytest.mark.parametrize("how", ["max", "min"])
def test_the_shift_of_an_empty_row_on_a_framework_s_operators(library, how):
    found = library.reduce(
        how, library.broadcast_to(library.number(0, np.dtype("f4")), (2, 0)), (1,)
    )
    assert found.tolist() == [[-np.inf if how == "max" else np.inf]] * 2


def test_whole_quotients_are_exact_in_jax(make_op):
    jax = pytest.importorskip("jax")
    op = make_op("{inputs: [x, n], outputs: {y: floor(x / n)}, stabilize: false}")
    divisors = np.arange(1, 100, dtype=np.float32)
    multiples = np.outer(np.arange(8, dtype=np.float32), divisors)
    assert (np.arange(8) == jax.vmap(op, (0, None))(multiples, divisors).T).all()
    assert (op(jax.numpy.asarray(multiples[:, 40]), 41.0) == np.arange(8)).all()


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_flipped_result_becomes_a_tensor(make_op, backend):
    torch = pytest.importorskip("torch")
    op = make_op("{inputs: {x: 'float[t]'}, outputs: {y: 'flip(cumsum(flip(x, t), t), t)'}}")
    with opgen.config(backend=backend):
        assert op(torch.ones(3)).tolist() == [3, 2, 1]
