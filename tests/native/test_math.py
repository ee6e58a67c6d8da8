"""The native math library: error bounds, special values, and that its loops vectorise.

`-k error_bound -rP` prints each function's worst point, and `OPGEN_TEST_FULL=1` adds Clang and
emulated aarch64. `sweep_float32.c` checks a float32 function at all 2^32 inputs.
`tools/check_vectorising.py` reports which of the catalogue's loops each compiler vectorises, and
`tools/fit_polynomials.py` fits every polynomial again.
"""

import ctypes
import ctypes.util
import functools
import importlib.util
import itertools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import opgen.templates

HEADERS = Path(opgen.templates.__file__).parent / "native"
CC = shlex.split(os.environ.get("CC", "cc"))
FLAGS = ["-std=c11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
X86 = platform.machine() == "x86_64"
ZIG = [sys.executable, "-m", "ziglang", "cc"]
AARCH64 = ["aarch64-linux-gnu-gcc"]
EMULATOR = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
FULL = os.environ.get("OPGEN_TEST_FULL") == "1"
BUILDS = {"native": CC}
if X86:
    BUILDS = {"native": [*CC, "-march=native"], "no_fma": [*CC, "-march=x86-64"]}
if X86 and FULL:
    BUILDS |= {"clang": [*ZIG, "-march=native"], "aarch64": AARCH64}
C_TYPES = {"float32": "float", "float64": "double"}
BOUND = 2
FAILED = -77.5
# In float32 and in float64.
WIDER_BOUNDS = {
    "erfcx_slope": (1, 5),
    "erfinv": (4, 4),
    "erfcinv": (4, 4),
    "lgamma": (1, 5),
    "digamma": (1, 8),
    "trigamma": (1, 8),
}

pytestmark = pytest.mark.skipif(not shutil.which(CC[0]), reason="needs a C compiler")


def exact_erfcx(x):
    if x > 1e9:
        return (1 - 1 / (2 * x * x)) / (x * mp.sqrt(mp.pi))
    return mp.exp(x * x) * mp.erfc(x)


def known_erfcx_slope(x):
    series = -(1 - 1.5 / x**2 + 3.75 / x**4) / np.sqrt(np.pi) / x / x
    return np.where(x > 300, series, 2 * x * special.erfcx(x) - 2 / np.sqrt(np.pi))


def exact_erfcx_slope(x):
    if x > 1e6:
        return -(1 - 1.5 / x**2 + 3.75 / x**4) / mp.sqrt(mp.pi) / x**2
    with mp.workprec(200):
        return 2 * x * exact_erfcx(x) - 2 / mp.sqrt(mp.pi)


def known_erfcinv(x):
    """SciPy's gives -0 at 1, and infinity at the smallest subnormal number."""
    return special.erfcinv(np.where(x == 5e-324, 1e-323, x)) + 0


def exact_erfcinv(x):
    if x > 1e-3:
        return mp.erfinv(1 - x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / x), float(known_erfcinv(float(x))))


# Name: the float64 function, the exact one, and a range that deserves dense sampling.
APPROXIMATE = {
    "exp": (np.exp, mp.exp, (-746, 710)),
    "exp2": (np.exp2, lambda x: 2**x, (-1076, 1025)),
    "expm1": (np.expm1, mp.expm1, (-41, 710)),
    "log": (np.log, mp.log, (0.5, 2)),
    "log1p": (np.log1p, mp.log1p, (-1, 1)),
    "log2": (np.log2, lambda x: mp.log(x, 2), (0.5, 2)),
    "log10": (np.log10, mp.log10, (0.5, 2)),
    "sinh": (np.sinh, mp.sinh, (-711, 711)),
    "cosh": (np.cosh, mp.cosh, (-711, 711)),
    "tanh": (np.tanh, mp.tanh, (-21, 21)),
    "asinh": (np.arcsinh, mp.asinh, (-5000, 5000)),
    "acosh": (np.arccosh, mp.acosh, (1, 2)),
    "atanh": (np.arctanh, mp.atanh, (-1, 1)),
    "erf": (special.erf, mp.erf, (-6, 6)),
    "erfc": (special.erfc, lambda x: mp.erfc(max(min(x, 99), -99)), (-6, 28)),
    "erfcx": (special.erfcx, lambda x: exact_erfcx(max(x, -99)), (-27, 27)),
    "erfcx_slope": (known_erfcx_slope, exact_erfcx_slope, (-27, 27)),
    "erfinv": (lambda x: np.copysign(special.erfinv(x), x), mp.erfinv, (-1, 1)),
    "erfcinv": (known_erfcinv, exact_erfcinv, (0, 2)),
    "lgamma": (
        lambda x: np.where(x < 1e-300, -np.log(x), special.gammaln(x)),
        mp.loggamma,
        (0, 12),
    ),
    "digamma": (special.digamma, mp.digamma, (0, 12)),
    "trigamma": (lambda x: special.zeta(2, x), lambda x: mp.psi(1, x), (0, 12)),
    "sin": (np.sin, mp.sin, (-100, 100)),
    "cos": (np.cos, mp.cos, (-100, 100)),
    "tan": (np.tan, mp.tan, (-100, 100)),
    "asin": (np.arcsin, mp.asin, (-1, 1)),
    "acos": (np.arccos, mp.acos, (-1, 1)),
    "atan": (np.arctan, mp.atan, (-8, 8)),
    "cbrt": (np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), (-8, 8)),
    "pow": (np.power, mp.power, (0, 30)),
    "atan2": (np.arctan2, mp.atan2, (-8, 8)),
    "hypot": (np.hypot, mp.hypot, (-8, 8)),
}
EXACT = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "sign": np.sign,
    "copysign": np.copysign,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "fmod": np.fmod,
    "mod": np.mod,
}
SCALAR = ["gamma"]
POSITIVE_ONLY = ["lgamma", "digamma", "trigamma"]
ON_TRIAL = ["sin", "cos", "tan", "fmod", "mod", "polygamma", *POSITIVE_ONLY]
BINARY = {"pow", "atan2", "hypot", "copysign", "maximum", "minimum", "fmod", "mod", "polygamma"}
CALLS = {
    "fma": "og_fma(x[i], y[i], -1)",
    "decay": "og_exp(-og_abs(x[i]))",
    "erfcx_slope": "OG_SPECIAL(erfcx_derivative, x[i], 1)",
    "digamma": "og_polygamma(x[i], 0)",
    "trigamma": "og_polygamma(x[i], 1)",
}
NAMES = list(dict.fromkeys([*APPROXIMATE, *EXACT, *SCALAR, *ON_TRIAL, *CALLS]))


def loops(names, headers=HEADERS):
    """C source with one loop per line, from line 2, for each name and type.

    `tried_NAME` runs NAME on trial, and gives FAILED where the trial fails.
    """
    lines = [f'#include "{headers / "math.h"}"']
    for name, (dtype, real) in itertools.product(names, C_TYPES.items()):
        base = name.removeprefix("tried_")
        call = CALLS.get(base, f"og_{base}(x[i], y[i])" if base in BINARY else f"og_{base}(x[i])")
        step = f"out[i] = {call};"
        if base != name:
            step = f"int failed = 0; og_trial og_on_trial = &failed; {real} value = {call}; "
            step += f"out[i] = failed ? {FAILED} : value;"
        lines.append(
            f"void {name}_{dtype}(const {real} *x, const {real} *y, {real} *restrict out, long n) "
            f"{{ for (long i = 0; i < n; i++) {{ {step} }} }}"
        )
    return "\n".join(lines) + "\n"


def run_compiler(compiler, source, folder, *options):
    (folder / "loops.c").write_text(source)
    command = [*compiler, *FLAGS, folder / "loops.c", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def load(source, folder, compiler, *options):
    """Compile `loops`, and return a function that runs one of them on arrays."""
    path, strict = folder / "math.so", ["-Wall", "-Wpedantic", "-Werror", *options]
    run_compiler(compiler, source, folder, *strict, "-shared", "-fPIC", "-o", path, "-lm")
    if compiler == AARCH64:
        return emulated(path)
    library = ctypes.CDLL(str(path))

    def call(name, *arrays):
        x, y, out = arrays[0], arrays[-1], np.empty_like(arrays[0])
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (x, y, out)]
        library[f"{name}_{x.dtype}"](*pointers, ctypes.c_long(len(x)))
        return out

    return call


def emulated(library):
    runner = library.with_name("run_loop")
    subprocess.run([*AARCH64, Path(__file__).with_name("run_loop.c"), "-o", runner], check=True)

    def call(name, *arrays):
        x, y = arrays[0], arrays[-1]
        command = [*EMULATOR, runner, library, f"{name}_{x.dtype}", str(len(x)), str(x.itemsize)]
        return np.frombuffer(
            subprocess.check_output(command, input=x.tobytes() + y.tobytes()), x.dtype
        )

    return call


@pytest.fixture(scope="module", params=BUILDS)
def call(request, tmp_path_factory):
    if request.param == "clang" and not importlib.util.find_spec("ziglang"):
        pytest.skip("needs ziglang")
    if request.param == "aarch64" and not all(map(shutil.which, [AARCH64[0], EMULATOR[0]])):
        pytest.skip(f"needs {AARCH64[0]} and {EMULATOR[0]}")
    source = loops([*NAMES, *(f"tried_{name}" for name in ON_TRIAL)])
    return load(source, tmp_path_factory.mktemp(request.param), BUILDS[request.param])


@pytest.fixture(autouse=True)
def quiet_and_precise():
    with np.errstate(all="ignore"), mp.workprec(120):
        yield


def edge_values(dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    positive = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 2.5, 3, 1e4]
    positive += [1 - info.epsneg, 1 + info.eps, whole + 1, 2 * whole, info.max, np.inf, np.nan]
    values = np.array(positive, dtype)
    with_payload = (values[-1:].view(f"u{info.bits // 8}") | 0x1F5).view(dtype)
    return np.concatenate([values, with_payload, -values, -with_payload])


def edge_arguments(name, dtype):
    values = edge_values(dtype)
    if name in POSITIVE_ONLY:
        return [values[values > 0]]
    return [axis.ravel() for axis in np.meshgrid(values, values)] if name in BINARY else [values]


def near_multiples_of_half_pi(dtype):
    """Per exponent, the float whose reduction cancels most, from a continued fraction."""
    info, found = np.finfo(dtype), []
    with mp.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest, previous, denominator = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
            while denominator < 2 ** (info.nmant + 1):
                whole = int(1 / rest)
                rest = 1 / rest - whole
                previous, denominator = denominator, whole * denominator + previous
            found.append(float(mp.ldexp(previous, exponent)))
    return np.array(found, dtype)


def samples(name, dtype, count):
    """Arguments from all bit patterns, the function's own range, and all scales near 0 and 1."""
    rng, info = np.random.default_rng(2), np.finfo(dtype)
    low, high = APPROXIMATE[name][2]

    def column():
        scales = rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant - 2, 7, count)
        parts = [
            np.frombuffer(rng.bytes(count * info.bits // 8), dtype),
            rng.uniform(low, high, count),
            rng.uniform(-2, 2, count),
            scales,
            1 + scales,
            rng.uniform(-4, 4, count // 16) * info.tiny,
        ]
        return np.concatenate([part.astype(dtype) for part in parts])

    if name in ("sin", "cos", "tan"):
        spread = (2 ** rng.uniform(0, 42, count)).astype(dtype)
        return [np.concatenate([column(), spread, near_multiples_of_half_pi(dtype)])]
    if name in POSITIVE_ONLY:
        return [abs(column())]
    if name != "pow":
        return [column() for _ in range(1 + (name in BINARY))]
    # Aim the results at every magnitude: a large one magnifies the error of the logarithm.
    x = column()
    y = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, len(x)) / np.log2(abs(x))
    y = np.where(x < 0, np.rint(y), y).astype(dtype)
    return [np.concatenate([x, column()]), np.concatenate([y, column()])]


def ulp_errors(actual, high, low=0):
    """The distance from high + low. NaN and overflow must match, and so must the sign."""
    info, rounded = np.finfo(actual.dtype), high.astype(actual.dtype)
    exponent = np.frexp(np.maximum(abs(high), info.tiny))[1]
    errors = np.ldexp(abs(actual - high - low), info.nmant + 1 - exponent)
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(high))] = np.inf
    errors[np.isinf(actual) & (actual == rounded) | np.isnan(actual) & np.isnan(high)] = 0
    return errors


def exact_values(function, arguments, known):
    """High and low parts from mpmath; `known` supplies infinities, NaN and the sign of zero."""
    high, low = known.copy(), np.zeros_like(known)
    for i in np.flatnonzero(np.isfinite(known) & np.isfinite(arguments).all(axis=0)):
        value = mp.re(function(*(mp.mpf(float(column[i])) for column in arguments)))
        high[i] = np.copysign(float(value), known[i]) if known[i] == 0 else float(value)
        low[i] = float(value - high[i])
    return high, low


@functools.cache
def truth(name, dtype):
    function, exact, _ = APPROXIMATE[name]
    arguments = samples(name, dtype, 100_000 if dtype == "float32" else 600)
    known = function(*(column.astype(np.float64) for column in arguments))
    return arguments, *([known] if dtype == "float32" else exact_values(exact, arguments, known))


def check_bound(call, name, arguments, *expected, bound=None):
    actual = call(name, *arguments)
    bound = bound or WIDER_BOUNDS.get(name, (BOUND, BOUND))[actual.dtype == np.float64]
    errors = ulp_errors(actual, *expected)
    at = errors.argmax()
    point = ", ".join(repr(float(column[at])) for column in arguments)
    report = f"{name}({point}) = {actual[at]}, not {expected[0][at]}: {errors[at]:.2f} ULP"
    print(report)
    assert errors[at] <= bound, report


@pytest.mark.parametrize("dtype", C_TYPES)
@pytest.mark.parametrize("name", APPROXIMATE)
def test_error_bound(call, name, dtype):
    check_bound(call, name, *truth(name, dtype))


@pytest.mark.parametrize("dtype", C_TYPES)
@pytest.mark.parametrize("name", APPROXIMATE)
def test_special_values(call, name, dtype):
    function, exact, _ = APPROXIMATE[name]
    arguments = edge_arguments(name, dtype)
    known = function(*(column.astype(np.float64) for column in arguments))
    # mpmath has no signed zero, and powers with huge exponents are slow in it.
    high, low = (known, 0) if name in BINARY else exact_values(exact, arguments, known)
    check_bound(call, name, arguments, high, low)
    plain = np.isin(known, [0, 1, -1, 2]) & np.isin(abs(arguments[0]), [0, 1, np.inf])
    np.testing.assert_array_equal(call(name, *arguments)[plain], known[plain])


@pytest.mark.parametrize("dtype", C_TYPES)
@pytest.mark.parametrize("name", EXACT)
def test_exact_functions_match_numpy(call, name, dtype):
    arguments = edge_arguments(name, dtype)
    actual, expected = call(name, *arguments), EXACT[name](*arguments)
    np.testing.assert_array_equal(actual, expected)
    if name not in ("maximum", "minimum"):  # NumPy leaves open which of two zeros wins
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", C_TYPES)
def test_exp_has_the_same_bits_where_its_sign_is_known(call, dtype):
    x = np.concatenate([*samples("exp", dtype, 20_000), edge_values(dtype)])
    np.testing.assert_array_equal(call("decay", x), call("exp", -abs(x)))


@pytest.mark.parametrize("dtype", C_TYPES)
@pytest.mark.parametrize("name", ["fmod", "mod"])
def test_remainders_are_exact(call, name, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    y = (rng.normal(size=50_000) * 2.0 ** rng.integers(info.minexp - 9, 60, 50_000)).astype(dtype)
    # Next to a multiple, the rounded quotient is often 1 too large.
    x = y * np.rint(2 ** rng.uniform(-2, info.nmant + 4, len(y))).astype(dtype)
    for near in (x, np.nextafter(x, 0), np.nextafter(-x, np.inf), rng.permutation(x)):
        np.testing.assert_array_equal(call(name, near, y), EXACT[name](near, y))


@pytest.mark.parametrize("dtype", C_TYPES)
@pytest.mark.parametrize("name", ON_TRIAL)
def test_a_trial_fails_or_gives_the_same_bits(call, name, dtype, request):
    x = np.concatenate([*samples("sin", dtype, 500), edge_values(dtype)])
    y = np.resize([0, 1, 2, 0.3], len(x)).astype(dtype) if name == "polygamma" else x[::-1].copy()
    tried = call(f"tried_{name}", x, y)
    passed = tried != FAILED
    np.testing.assert_array_equal(tried[passed], call(name, x, y)[passed])
    usual = (x > 1e-30) & (x <= 2**18)
    if name == "polygamma":
        usual &= (y == 0) | (y == 1)
    elif name in BINARY:
        usual &= (y > 0.1) & (y < 1e6) & (request.node.callspec.params["call"] != "no_fma")
    assert passed[usual].all()


@pytest.mark.parametrize("dtype", C_TYPES)
def test_representable_results_are_exact(call, dtype):
    def row(values):
        return np.array(list(values), dtype)

    bases, powers = zip(*itertools.product(range(-15, 16), range(7)), strict=True)
    assert list(call("pow", row(bases), row(powers))) == list(map(pow, bases, powers))
    assert list(call("log10", row(10**k for k in range(11)))) == list(range(11))
    assert list(call("cbrt", row(k**3 for k in range(-99, 99)))) == list(range(-99, 99))
    exponents = range(-149, 128)
    assert list(call("exp2", row(exponents))) == [2.0**k for k in exponents]
    assert list(call("log2", row(2.0**k for k in exponents))) == list(exponents)
    eps = np.finfo(dtype).eps
    assert call("fma", row([1 + eps]), row([1 - eps])) == -eps * eps


@pytest.mark.parametrize("dtype", C_TYPES)
@pytest.mark.parametrize("order", [0, 1, 2, 5])
def test_polygamma(call, order, dtype):
    rng = np.random.default_rng(order)
    near_root = 1.4616321449683622 + np.array([0, 1e-12, -1e-7, 1e-3])
    x = np.concatenate([2 ** rng.uniform(-20, 60, 40), rng.uniform(0, 20, 60), near_root])
    x = x.astype(dtype)
    expected = exact_values(lambda v: mp.psi(order, v), [x], np.ones(len(x)))
    bound = 1 if dtype == "float32" else 8
    check_bound(call, "polygamma", [x, np.full_like(x, order)], *expected, bound=bound)

    # Even orders have a root between each two poles, so there the error is an absolute one.
    x = rng.uniform(-20, 0, 40).astype(dtype)
    expected = [float(mp.psi(order, float(v))) for v in x]
    tolerance = 16 * np.finfo(dtype).eps
    actual = call("polygamma", x, np.full_like(x, order))
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * 4**order)

    x = np.array([0, -0.0, -3, np.inf, -np.inf, np.nan], dtype)
    poles = [np.inf] * 3 if order % 2 else [-np.inf, np.inf, np.nan]
    expected = [*poles, 0 if order else np.inf, np.nan, np.nan]
    np.testing.assert_array_equal(call("polygamma", x, np.full_like(x, order)), expected)


@pytest.mark.parametrize("dtype", C_TYPES)
def test_gamma_functions(call, dtype):
    x = np.array([-2.5, -0.5, 0.25, 1, 2, 7.5, 30], dtype)
    tolerance = 8 * np.finfo(dtype).eps
    expected = [mp.gamma(float(v)) for v in x]
    np.testing.assert_allclose(call("gamma", x), [float(v) for v in expected], rtol=tolerance)
    logs = [float(mp.log(abs(v))) for v in expected]
    np.testing.assert_allclose(call("lgamma", x), logs, rtol=tolerance)


@pytest.mark.parametrize(
    ("header", "right", "wrong", "name", "dtype"),
    [
        ("exp.h", "1.42860682e-6f", "1.42e-6f", "exp", "float32"),
        ("far_angle.h", "digits[4]", "0", "sin", "float64"),
        ("log.h", "x < OG_SMALLEST_NORMAL", "x < 0", "log", "float64"),
    ],
)
def test_planted_fault_breaks_the_bound(tmp_path, header, right, wrong, name, dtype):
    headers = shutil.copytree(HEADERS, tmp_path / "native")
    path = headers / "math" / header
    path.write_text(path.read_text().replace(right, wrong))
    faulty = load(loops([name], headers), tmp_path, CC)
    with pytest.raises(AssertionError, match="ULP"):
        check_bound(faulty, name, *truth(name, dtype))


@pytest.mark.skipif(not X86, reason="names x86-64 processors")
@pytest.mark.parametrize("processor", ["skylake-avx512", "haswell"])
@pytest.mark.parametrize("argument", ["x[i]", "x[i] > 0 ? x[i] : 0"])
def test_loops_vectorise(tmp_path, processor, argument):
    version = subprocess.run([*CC, "--version"], capture_output=True, text=True).stdout
    options = ["-fopt-info-vec", "--param", "vect-epilogues-nomask=0"]
    if "clang" in version:
        options = ["-Rpass=loop-vectorize"]
    names = [name for name in NAMES if name not in [*SCALAR, *ON_TRIAL]]
    names += ["sin", "cos", "tan", *(f"tried_{name}" for name in ON_TRIAL)]
    source = loops(names).replace("(x[i]", f"({argument}")
    target = [f"-march={processor}", "-mprefer-vector-width=512"]
    log = run_compiler(CC, source, tmp_path, *target, *options, "-c", "-o", tmp_path / "loops.o")
    done = {int(line) for line in re.findall(r":(\d+):\d+: .*(?:loop vect|vectorized loop)", log)}
    lines = enumerate(source.splitlines()[1:], start=2)
    assert [text.split("(")[0] for number, text in lines if number not in done] == []


def test_an_unoptimised_build_loads_and_keeps_the_bound(tmp_path):
    unoptimised = load(loops(["exp"]), tmp_path, CC, "-O0")
    check_bound(unoptimised, "exp", *truth("exp", "float32"))


def test_nested_macros_expand_once_and_keep_the_type(tmp_path):
    nested = "og_pow(og_tanh(" * 30 + "x" + "), 2)" * 30
    check = f'void f(float x) {{ _Static_assert(sizeof({nested}) == sizeof(x), "widened"); }}'
    run_compiler(CC, loops([]) + check, tmp_path, "-c", "-o", tmp_path / "nested.o")


@pytest.mark.parametrize("dtype", C_TYPES)
def test_masked_exponentials_never_underflow(call, dtype, request):
    """Subnormal intermediates would make a masked softmax slow."""
    if request.node.callspec.params["call"] == "aarch64":
        pytest.skip("the flags are the emulator's")
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    underflow = 0x10 if X86 else 0x08

    def underflows(name, x):
        libm.feclearexcept(underflow)
        call(name, x)
        return libm.fetestexcept(underflow)

    masked = np.append(-np.geomspace(800, 1e38, 4095), -np.inf).astype(dtype)
    assert not underflows("exp", masked)
    assert not underflows("expm1", masked)
    assert not underflows("decay", masked)
    far = np.geomspace(10.2 if dtype == "float32" else 27.3, 1e18, 4096).astype(dtype)
    assert not underflows("erfc", np.concatenate([far, -far]))
    assert underflows("exp", np.full(64, np.log(np.finfo(dtype).tiny) - 9, dtype))
