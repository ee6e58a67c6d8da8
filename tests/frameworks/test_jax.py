import asyncio
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen import ops

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402
from jax.test_util import check_grads  # noqa: E402


@pytest.fixture(autouse=True)
def doubles():
    with jax.enable_x64():
        yield


def assert_trees_close(found, expected, rtol=1e-11):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert a.dtype == b.dtype
        assert_allclose(a, b, rtol=rtol, atol=1e-13)


def test_check_grads(sample):
    function, xs = sample.function(), [jnp.asarray(x) for x in sample.values]
    expected, pullback = sample.call(sample.op.vjp, sample.arrays)
    y, pull = jax.vjp(jax.jit(function), *xs)
    assert_trees_close((y, pull(y)), (expected, pullback(expected)))
    if sample.has_true_gradient:
        check_grads(lambda *xs: function(*map(jnp.asarray, xs)), xs, order=2, eps=1e-6)


def test_check_grads_with_products(op_with_products):
    function, values = op_with_products
    assert_trees_close(jax.jit(function)(*values), function(*values))
    check_grads(jax.jit(function), values, order=2, eps=1e-6)


def test_transforms_compose(normal):
    x, w = jnp.asarray(normal(4, 3)), jnp.asarray(normal(3))

    def loss(softmax, x, w):
        return jnp.sin(jax.vmap(lambda row: softmax(row * w))(x)).sum()

    for transform in (jax.grad, jax.hessian, lambda f: jax.jacrev(jax.jacfwd(f))):
        found, expected = (
            jax.jit(transform(lambda w: loss(f, x, w)))(w)  # noqa: B023
            for f in (ops.softmax, jax.nn.softmax)
        )
        assert_trees_close(found, expected)


def test_inside_scan_and_checkpoint():
    def loop(sin):
        step = jax.checkpoint(lambda h, _: (sin(h), None))
        return jax.grad(jax.grad(lambda h: jax.lax.scan(step, h, length=3)[0]))(0.7)

    assert_trees_close(loop(ops.sin), loop(jnp.sin))


def test_third_order():
    assert_allclose(jax.grad(jax.grad(jax.grad(ops.sin)))(0.5), -np.cos(0.5), rtol=1e-14)


def test_no_callback():
    text = jax.jit(jax.hessian(lambda x: ops.mish(x).sum())).lower(jnp.ones(2)).as_text()
    assert "callback" not in text and "custom_call" not in text


def test_xla_does_not_reassociate(formula):
    op, x = formula("x / (x + 1) / (x + 2)", stabilize=False), jnp.full(8, 1e25, jnp.float32)
    assert_allclose(jax.jit(op)(x), 1e-25, rtol=1e-6)


@pytest.mark.parametrize("name", ["mish", "softplus", "sigmoid", "gelu", "elu", "tanh", "silu"])
def test_hard_points_under_jit(name):
    op = getattr(ops, name)
    sizes = [0, 1e-20, 1e-5, 0.3, 3, 9, 17, 30, 100, 1e4, 1e25]
    x = np.array([*sizes, *np.negative(sizes)], np.float32)
    ones, first = np.ones_like(x), jax.grad(op)
    found = jax.jit(jax.vmap(lambda x: (op(x), first(x), jax.grad(first)(x))))(x)
    expected = op(x), op.vjp(x)[1](ones)[0], op.hvp((x,), ones, (ones,))[0]
    # XLA flushes subnormal numbers to zero on the CPU.
    assert_allclose(found, expected, rtol=2e-6, atol=1e-36)


def test_a_zero_cotangent_hides_an_infinite_slope():
    assert jax.grad(lambda x: jnp.where(x > 0, ops.sqrt(x), 0))(0.0) == 0


def test_a_backward_that_is_not_linear():
    def slope(sign):
        return jax.jit(jax.grad(lambda x: sign * ops.lower_bound(x)))(-1.0)

    assert (slope(1.0), slope(-1.0)) == (0, -1)
    with pytest.raises(TypeError, match="no forward-mode"):
        jax.jvp(ops.lower_bound, (1.0,), (1.0,))


def test_dtypes():
    assert jax.jit(ops.add)(jnp.ones(2, jnp.float32), 2.0).dtype == jnp.float32
    assert jax.grad(ops.mish)(jnp.bfloat16(1)).dtype == jnp.bfloat16
    with jax.enable_x64(False):
        found = jax.grad(ops.softmax_cross_entropy)(jnp.zeros((1, 2)), jnp.array([1]))
        assert_allclose(found, [[0.5, -0.5]])


def test_complex(formula):
    z = jnp.asarray(0.5 + 2j)
    assert_allclose(jax.grad(formula("exp(a) * b", "a, b"), holomorphic=True)(z, z), z * np.exp(z))


def test_keys():
    x, (one, two) = jnp.ones(4000), jax.random.split(jax.random.key(0))
    drop = jax.jit(lambda x, key: ops.dropout(x, 0.25, rng=key))
    y = drop(x, one)
    assert (y == drop(x, one)).all() and (y != drop(x, two)).any()
    assert abs((y == 0).mean() - 0.25) < 0.03
    assert_allclose(jax.grad(lambda x: drop(x, one).sum())(x), y)
    assert abs(ops.gaussian(x, 0 * x, rng=one).std() - 1) < 0.05
    with opgen.config(train=False):
        assert (ops.dropout(x) == x).all()


def test_scans(scan):
    expected = scan.function(*scan.values)
    y, pull = jax.vjp(jax.jit(lambda *xs: scan.function(*xs)), *scan.values)
    assert_trees_close((y, pull(y)), (expected, scan.gradients(expected)))


def test_a_scan_is_not_unrolled(scans):
    def program(length):
        total = jax.grad(lambda x: scans.leaky(x[:, 0], x, 0.5)[1].sum())
        return str(jax.make_jaxpr(total)(jnp.ones((2, length, 2))))

    assert "scan[" in program(3) and program(3).count("\n") == program(9).count("\n")


def test_sequences_of_several_lengths_in_both_directions(normal):
    hx, ws, bs = normal(2, 3, 2), normal(2, 2, 2, 2), normal(2, 2, 2)
    xs = [normal(batch, 2) for batch in (3, 3, 2, 2, 2, 1)]
    expected, pullback = ops.n_step_birnn.vjp(1, 0, hx, ws, bs, xs)
    y, pull = jax.vjp(jax.jit(lambda *arrays: ops.n_step_birnn(1, 0, *arrays)), hx, ws, bs, xs)
    assert_trees_close((y, pull(y)), (expected, pullback(expected)))


def test_scans_under_transforms(scans, normal):
    h, x, rate = normal(4, 2), normal(2, 3, 2), normal(2)
    mapped = jax.vmap(lambda h: scans.leaky(h, x, rate)[0])(jnp.asarray(h))
    assert_trees_close(mapped, np.stack([scans.leaky(row, x, rate)[0] for row in h]))
    found = jax.jit(jax.hessian(lambda rate: scans.leaky(h[0], x, rate)[0].sum()))(rate)
    expected = scans.leaky.hvp((h[0], x, rate), (np.ones((2, 2)), None), (None, None, h[1]))[2]
    assert_trees_close(found @ h[1], expected)


def test_two_devices():
    script = (
        "import jax, pytest; from opgen.ops import add, gru_cell, linear_interpolate as mix\n"
        "free = jax.numpy.ones((1, 1))\n"
        "a, b = (jax.device_put(free, device) for device in jax.devices())\n"
        "assert add(free, b).devices() == b.devices()\n"
        "for call in (lambda: add(a, b), lambda: mix(free, a, b), lambda: add.vjp(a, a)[1](b),\n"
        "        lambda: jax.grad(lambda x: add(x, b).sum())(a),\n"
        "        lambda: gru_cell(free, a, [b] * 6, [free] * 6)):\n"
        "    pytest.raises(TypeError, call).match('one device, with `jax.device_put`')\n"
    )
    two = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | two)


def test_a_scan_takes_a_key(scans, normal):
    arrays = [jnp.asarray(normal(*shape)) for shape in [(2, 2, 2), (2, 2, 2, 2), (1, 2, 2)]]
    run = jax.jit(lambda seed: scans.layered(2, 0.25, *arrays, rng=jax.random.key(seed))[0])
    assert (run(0) == run(0)).all() and (run(0) != run(1)).all()


def test_bad_input():
    from jax.experimental.sparse import BCOO

    x = jnp.ones(3)
    with pytest.raises(TypeError, match="jax.random.key"):
        ops.dropout(x)
    with pytest.raises(TypeError, match="todense"):
        ops.mish(BCOO.fromdense(x))
    with pytest.raises(TypeError, match="filled"):
        ops.add(x, np.ma.ones(3))
    with pytest.raises(TypeError, match="no gradient"):
        jax.grad(lambda mask: ops.dropout(x, mask=mask).sum())(x)
    with pytest.raises(TypeError, match="params get no gradient"):
        jax.grad(lambda alpha: ops.elu(x, alpha).sum())(1.0)
    with pytest.raises(TypeError, match="one framework"):
        ops.add(x, pytest.importorskip("dask.array").ones(3))


def test_the_mode_reaches_a_function_that_is_already_traced():
    async def visit():
        with opgen.config(train=False):
            await asyncio.sleep(0)

    async def leave_out_of_order():
        await asyncio.gather(visit(), visit())

    asyncio.run(leave_out_of_order())
    run = jax.jit(lambda x: ops.dropout(x, rng=jax.random.key(0)).min())
    for _ in range(2):
        assert run(jnp.ones(99)) == 0
        with opgen.config(train=False):
            assert run(jnp.ones(99)) == 1


LATE_IMPORT = """
import opgen
from opgen import ops
with opgen.config(train=False):
    import jax
    run = jax.jit(lambda x: ops.dropout(x, rng=jax.random.key(0)).min())
    assert run(jax.numpy.ones(99)) == 1
assert run(jax.numpy.ones(99)) == 0
"""

SHARDED = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
from jax.sharding import Mesh, PartitionSpec as P
from opgen import ops
mesh = Mesh(np.array(jax.devices()), ("d",))
x, w = jax.numpy.arange(12.0).reshape(4, 3), jax.numpy.arange(1.0, 4)
def layer(x, w):
    return ops.gelu(ops.rms_norm(x, w)) + ops.exp(w) + ops.multiply(x, w)
sharded = jax.shard_map(layer, mesh=mesh, in_specs=(P("d"), P()), out_specs=P("d"))
def gradient(f, argnums):
    return jax.grad(lambda x, w: (f(x, w) ** 2).sum(), argnums)
for argnums in (0, 1, (0, 1)):
    found = [jax.jit(gradient(f, argnums))(x, w) for f in (sharded, layer)]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4), *found)
found = [jax.grad(lambda w: gradient(f, 1)(x, w).sum())(w) for f in (sharded, layer)]
np.testing.assert_allclose(*found, rtol=1e-4)
"""


@pytest.mark.parametrize("script", [LATE_IMPORT, SHARDED], ids=["late import", "shard_map"])
def test_in_a_new_process(script):
    subprocess.run([sys.executable, "-c", script], check=True)
