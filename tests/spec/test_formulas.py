"""The formula language."""

import math
from fractions import Fraction

import pytest

from opgen.graph.axes import ALL_AXES
from opgen.graph.node import array, number, reduction
from opgen.graph.primitives import PRIMITIVES

X, W = array("x"), array("w")


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("-x^2", -4),
        ("2^x^3", 256),
        ("x² + x⁻¹", 4.5),
        ("3 × x ÷ 4 – 1", 0.5),
        ("√(8·x) + π", 4 + math.pi),
        ("e**x - E^x + np.e", math.e),
        ("1 if 1 ≤ x < 3 else 0", 1),
        ("1 if 3 > x > 2 else 0", 0),
        ("(x > 0) & ~(x > 5) | (x < -9)", 1),
        ("x > 0 and not x > 1 or x == 7", 0),
        ("x > 0 && x != 3", 1),
        ("x in (1, 2)", 1),
        ("x not in [1, 2]", 0),
        ("-7 % x", 1),
        ("fmod(-7, x)", -1),
        ("-7 // x", -4),
        ("7 // (x - 2)", math.inf),
        ("log(16, x) + log(8*x, 2) + log(50*x, base=10)", 10),
        ("Max(0, 1, x) + Min(x, 3, -1) + max(x, 2.5) + min(0, x) + max(x, 1, 3)", 6.5),
        ("Piecewise((1, x < 0), (2, x < 3), (3, True))", 2),
        ("Piecewise((1, x < 0))", math.nan),
        ("np.clip(x, None, 1) + torch.clamp(x, min=3) + clip(x, 0, 0.5)", 4.5),
        ("torch.nn.functional.relu(-x) + scipy.special.expit(0) + sympy.Abs(-x)", 2.5),
        ("polygamma(1, x)", math.pi**2 / 6 - 1),
        ("1_000*x + .5 + 1. + 007", 2008.5),
        ("minimum(x, oo)", 2),
        ("x / (1 + |x - |-5| |) + ∣-x∣", 2.5),
        ("2^{x + 1} * e^{-0}", 8),
        ("0.5*x*[1 + x]", 3),
        ("exp\u2061(0)\u2062x", 2),
        ("x.pow(3).clamp(max=5).detach() + (-x).abs()", 7),
        ("jax.lax.rsqrt(2*x) + F.leaky_relu(-x, 0.25)", 0),
        ("|\n      x  # first\n      + 1", 3),
    ],
)
def test_value_at_two(formula, expected, declare, evaluate):
    assert evaluate(declare(formula), x=2.0) == pytest.approx(expected, 1e-15, nan_ok=True)


def test_literals_are_exact_and_the_order_is_kept(declare):
    (output,) = declare("w + 0.1*x - x/x + Rational(1, 3)", "[x, w]").variants[0].outputs
    assert output is W + number(Fraction(1, 10)) * X - X / X + Fraction(1, 3)


def test_every_spelling_gives_its_primitive(declare):
    for name, row in PRIMITIVES.items():
        for spelling in row.spellings:
            op = declare(f"{spelling}({', '.join('abc'[: row.arity])})", "[a, b, c]")
            (output,) = op.variants[0].outputs
            assert (output.args[0] if row.name != output.op else output).op == name


@pytest.mark.parametrize("name", ["gamma", "mean", "E", "pi", "I", "lambda", "in", "if", "out"])
def test_any_word_is_an_ordinary_name(name, declare, evaluate):
    op = declare(f"gamma({name}) * x if {name} > 0 else {name}", params=f"{{{name}: 4}}")
    assert op.params[0].name == (f"{name}_" if name in ("lambda", "in", "if", "out") else name)
    assert evaluate(op, x=2.0) == 12


@pytest.mark.parametrize(
    ("formula", "axes"),
    [
        ("sum(x)", ALL_AXES),
        ("sum(x, axis=None)", ALL_AXES),
        ("sum(x, -1)", {-1}),
        ("torch.sum(x, dim=(0, 2))", {0, 2}),
        ("sum(x, axis)", {"axis"}),
        ("max(x, axis)", {"axis"}),
        ("max(x, axis=0)", {0}),
        ("min(x, (0, 1))", {0, 1}),
    ],
)
def test_reductions(formula, axes, declare):
    (output,) = declare(formula, params="{axis: {type: axis}}").variants[0].outputs
    assert output is reduction(formula.split("(")[0][-3:], X, frozenset(axes))


@pytest.mark.parametrize(
    ("axis", "expected"),
    [("0", "b"), ("1", 1), ("-1", "k"), ("-2", -2), ("k", "k"), ("...", "...")],
)
def test_a_number_becomes_a_name_only_where_that_is_certain(axis, expected, declare):
    (output,) = declare(f"sum(x, {axis})", "{x: 'float[b, ..., k]'}").variants[0].outputs
    assert output.attr == {expected}


@pytest.mark.parametrize(
    ("pasted", "plain"),
    [
        ("x - np.mean(x, axis=-1, keepdims=True)", "x - mean(x, -1)"),
        (
            "x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)",
            "x*rsqrt(mean(x^2, -1)+eps)",
        ),
        ("(x - x.mean(1, keepdim=True)).abs().sum(1)", "sum(abs(x - mean(x, 1)), 1)"),
        ("x.sum(1).mean(0) / x.shape[-1]", "mean(sum(x, 1), 0) / size(x, -1)"),
        ("x / np.std(x, 0)", "x / sqrt(var(x, 0))"),
        ("F.sum(0) + F.relu(F)", "sum(F, 0) + relu(F)"),
        ("x / √(σ² + eps) + x²", "x / sqrt(σ2 + eps) + x**2"),
    ],
)
def test_a_pasted_formula_is_the_plain_one(pasted, plain, declare):
    a, b = (declare(text, "[x, F, σ²]", params="{eps: 1e-6}") for text in (pasted, plain))
    assert a.variants[0].outputs == b.variants[0].outputs


def test_a_comment_cannot_swallow_a_folded_line(spec, error_of):
    assert "5:10: YAML joins these lines" in error_of(spec(">\n      x  # first\n      + 1"))


def test_a_number_called_axis_is_not_compared_with(spec, error_of):
    assert "`type: axis`" in error_of(spec("x - max(x, axis)", params="{axis: -1}"))


def test_variance_and_size(declare, evaluate):
    assert evaluate(declare("var(x, 1) + size(x, 1)"), x=[[1.0, 5.0]]) == 6


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x +", "ends too early"),
        ("exp(x", "`(` has no partner"),
        ("x)", "`)` has no partner"),
        ("x if x > 0", "needs an `else`"),
        ("y = x", "right-hand side"),
        ("sin x", "`sin(x)`"),
        ("2(x + 1)", "put `*` before"),
        ("x(x + 1)", "`x*(...)`"),
        ("exp", "It is a function"),
        ("exp(x, x)", "too many arguments"),
        ("hypot(x)", "needs `y`"),
        ("x > 0 & x < 1", "(x > 0) & (x < 1)"),
        ("x or 1", "a condition is needed"),
        ("x is 0", "only compares with `None`"),
        ("0,5*x", "A decimal point"),
        ("x @ 2", "`@` needs an array"),
        ("x.indices", "Write `argmax(x, axis)`"),
        ("x.reshape(-1, -1)", "only one extent"),
        ("reshape(x, (2, x))", "must be a whole number"),
        ("x.exp", "`exp(x, ...)`"),
        ("os.getcwd()", "unknown function `getcwd`"),
        ("x.float()", "a formula is exact"),
        ("x.var()", "NumPy by n"),
        ("jax.nn.gelu(x)", "tanh form"),
        ("x.sum(-1).mean(-1)", "already reduced"),
        ("np.mean(np.sum(x, 0), 1)", "already reduced"),
        ("(x > 0) ^ (x < 1)", "exclusive or"),
        ("√2/π", "under the root"),
        ("1 + |x", "`|` has no partner"),
        ("1 + ||x||", "For a norm"),
        ("|x| + 1", "starts with `|` needs quotes"),
        ("[1 + x]*2", "starts with `[` needs quotes"),
        ('"\\sigma"', "single quotes"),
        ("exp(\u00adx)", "U+00AD soft hyphen"),
        ("eˣ", "modifier letter small x"),
        ("\u0445 + 1", "cyrillic"),
        ("exp(*x)", "not part of the formula language"),
        ("\\frac{x}{2}", "not LaTeX"),
        ("x.var()", "n - 1"),
        ("y + 1", "used before it is defined"),
        ("f(x)", "calls itself"),
        ("grad(x)", "only be used under `backward`"),
        ("x if True else typo", "unknown name `typo`"),
        ("min(x, -1)", "`minimum(x, -1)` or `min(x, axis=-1)`"),
        ("sum(x, 1, keepdims=True)", "always kept"),
        ("x - sum(x, 1, keepdims=False)", "always kept"),
        ("2 * logsumexp(x, dim=1, keepdim=True)", "always kept"),
        ("sum(x, (0, 0))", "repeated"),
        ("sum(x, x)", "an axis is a whole number"),
        ("pick(x, x, 0)", "must be an int"),
        ("pick(x, 0, (0, 1))", "exactly one axis"),
        ("polygamma(x, x)", "constant whole number"),
        ("polygamma(-1, x)", "constant whole number"),
    ],
)
def test_a_bad_formula_names_the_cause(formula, expected, spec, error_of):
    message = error_of(spec(formula))
    assert message.startswith("<spec>:4:") and expected in message
