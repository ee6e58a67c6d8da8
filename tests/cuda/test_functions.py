"""Every primitive has a CUDA function that means what the primitive table says."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from opgen.graph.primitives import PRIMITIVES
from opgen.runtime.cuda.instances import instance_of
from opgen.runtime.cuda.passes import schedule
from opgen.testing import cuda_nvrtc

FUNCTIONS = {
    name: row
    for name, row in PRIMITIVES.items()
    if row.c and row.c.startswith("og_") and name not in ("where", "gate", "rarely")
}
REAL_ONLY = {"erf", "erfc", "erfcx"}
HOLOMORPHIC = [name for name, row in FUNCTIONS.items() if row.holomorphic and name not in REAL_ONLY]
POINTS = [np.nan, -np.inf, np.inf, 0, -7.25, -2.5, -0.5, 1e-9, 0.3, 1, 1.5, 2.5, 5, 8.5, 30]


class Special:
    lgamma = special.gammaln

    @staticmethod
    def polygamma(x, order):
        return special.polygamma(order, x)

    def __getattr__(self, name):
        return getattr(special, name)


def all_at_once(case, names, a, b):
    rows = {name: PRIMITIVES[name] for name in names}
    second = {name: "(T)1" if name == "polygamma" else "b" for name in names}
    step = "; ".join(f"y_{name} = {row.c.format('a', second[name])}" for name, row in rows.items())
    writes = {f"y_{name}": a.shape for name in names}
    return case([step], {"a": a, "b": b}, writes, compute=a.dtype)


def ptx_of(made):
    ((ptx, _),) = cuda_nvrtc.inspect([made.launch]).values()
    assert "st.global" in ptx
    return ptx


def expected(name, a, b):
    formula = PRIMITIVES[name].numpy.format("a", "1" if name == "polygamma" else "b")
    with np.errstate(all="ignore"):
        return eval(formula, {"np": np, "special": Special(), "a": a, "b": b})


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_real_functions(engine, case, dtype):
    a, b = np.array(list(itertools.product(POINTS, POINTS)), dtype).T.copy()
    for name, found in zip(FUNCTIONS, all_at_once(case, FUNCTIONS, a, b).run(engine), strict=True):
        # SciPy and C differ on the gamma functions at -inf.
        kept = a != -np.inf if "gamma" in name else slice(None)
        with np.errstate(over="ignore"):
            exact = expected(name, a.astype("f8"), b.astype("f8")).astype(dtype)
        limits = np.finfo(dtype)
        np.testing.assert_allclose(
            found[kept], exact[kept], 32 * limits.eps, limits.tiny, err_msg=name
        )


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_functions(engine, case, dtype):
    points = [0.3 + 0.4j, -1.5 + 0.25j, 2 - 1j, -0.2 - 0.1j]
    a, b = np.array([*itertools.product(points, points), (0, 2), (0, 0)], dtype).T
    found = all_at_once(case, HOLOMORPHIC, a, b).run(engine)
    for name, array in zip(HOLOMORPHIC, found, strict=True):
        kept = slice(None) if name == "pow" else a != 0
        exact = expected(name, a.astype("c16"), b.astype("c16"))
        np.testing.assert_allclose(array[kept], exact[kept], 32 * np.finfo(dtype).eps, err_msg=name)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_erfc_for_16_bits_is_all_but_correctly_rounded(engine, case, half):
    x = np.arange(2**16, dtype="u2").view(half)
    made = case(["y = og_erfc(x)"], {"x": x}, {"y": np.empty_like(x)})
    assert "halves" in instance_of(*schedule(made.launch).passes).needs
    with np.errstate(invalid="ignore"):
        found, exact = made.run(engine)[0].astype("f8"), special.erfc(x.astype("f8"))
    limits = ml_dtypes.finfo(half)
    np.testing.assert_allclose(
        found, exact, 0.51 * float(limits.eps), 0.51 * float(limits.smallest_subnormal)
    )
    assert (found[x == 0] == 1).all()


def test_complex_expm1_and_log1p_do_not_cancel(engine, case):
    z = np.array([1e-20 + 2e-20j, -3e-18j])
    for found in all_at_once(case, ["expm1", "log1p"], z, z).run(engine):
        np.testing.assert_allclose(found, z, rtol=1e-15)


def test_complex_gradients_sum_and_give_real_inputs_the_real_part(engine, case):
    g = (np.arange(600).reshape(200, 3) * (1 + 2j)).astype("c8")
    x = np.array([0, 1, 2], "f4")
    writes = {"ga": (3,), "gb": np.empty((200, 1), "f4"), "gc": np.empty(g.shape, "f4")}
    step = "ga = og_where(x == (T)0, (T)0, g * x); gb = g * g; gc = g * a"
    made = case([step], {"g": g, "x": x}, writes, scalars={"a": 2.0}, compute="c8")
    ga, gb, gc = made.run(engine)
    np.testing.assert_array_equal(ga, (g * x).sum(0))
    np.testing.assert_array_equal(gb, (g * g).real.sum(1, keepdims=True))
    np.testing.assert_array_equal(gc, 2 * g.real)


def test_a_function_with_no_complex_form_is_named(engine, case):
    z = np.ones(2, "c8")
    with pytest.raises(TypeError, match="no complex erf"):
        all_at_once(case, ["erf"], z, z).run(engine)


def test_products_are_rounded_unless_the_body_asks_for_fma(engine, case):
    x = np.array([1 + 2**-12], "f4")
    step = "plain = x * x - (T)1; fused = og_fma(x, x, (T)-1)"
    plain, fused = case([step], {"x": x}, {"plain": (1,), "fused": (1,)}).run(engine)
    assert (plain.item(), fused.item()) == (2**-11, 2**-11 + 2**-24)


@pytest.mark.parametrize("step", [1, 2])
def test_nvrtc_contracts_nothing(cupy, case, step):
    x = np.ones(8, "f4")[::step]
    ptx = ptx_of(case(["y = x * x - (T)1"], {"x": x}, {"y": x.shape}))
    # Without `.rn` the assembler would be free to fuse the product.
    assert "mul.rn" in ptx and "fma." not in ptx


def test_float64_appears_only_in_the_float32_functions_that_the_docs_name(cupy, case):
    x = np.ones(8, "f4")
    names = [name for name in FUNCTIONS if name not in ("sin", "cos", "tan", "polygamma")]
    assert ".f64" not in ptx_of(all_at_once(case, names, x, x))
