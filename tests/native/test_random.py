"""Random draws: Philox's known answers, distributions, and NumPy, C and CUDA against each other."""

import ctypes
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import opgen.templates
from opgen.runtime import philox

TEMPLATES = Path(opgen.templates.__file__).parent
KEY, STREAM = 0x9E37_79B9_7F4A_7C15, 0xFEDC_BA98_7654_3210
DTYPES = ["float32", "float64"]
FLAGS = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-Wall", "-Werror"]

# Both sources define draw_float32 and draw_float64, over the same description of a draw.
C_SOURCE = f"""
#include "{TEMPLATES}/native/random.h"
#define DRAW(T, name, suffix) \\
void draw_##name(int kind, uint64_t key, uint64_t stream, uint64_t first, int64_t count, \\
                 double p, uint64_t threshold, double shift, double scale, T *out) {{ \\
    og_draw_##suffix(&(og_draw){{key, stream, kind, p, shift, scale}}, first, count, out); }}
DRAW(float, float32, f32) DRAW(double, float64, f64)
"""
CUDA_SOURCE = f"""
#define __device__
#define __forceinline__ inline
#include "{TEMPLATES}/cuda/random.cuh"
typedef unsigned long long u64;
#define DRAW(T, name) extern "C" \\
void draw_##name(int kind, u64 key, u64 stream, u64 first, long count, double p, \\
                 u64 threshold, double shift, double scale, T *out) {{ \\
    for (long i = 0; i < count; i++) \\
        out[i] = og_draw<T>(kind, key, stream, first + i, threshold, shift, scale); }}
DRAW(float, float32) DRAW(double, float64)
"""
BUILDS = {"c": ("cc", "c", C_SOURCE, []), "cuda": ("c++", "c++", CUDA_SOURCE, [])}
if platform.machine() == "x86_64":
    BUILDS["c_native"] = ("cc", "c", C_SOURCE, ["-march=native"])
    BUILDS["c_no_avx512"] = ("cc", "c", C_SOURCE, ["-march=native", "-mno-avx512f"])
    BUILDS["c_portable"] = ("cc", "c", C_SOURCE, ["-U__SSE2__"])

# From the known-answer vectors of the authors' Random123 library: counter, key, result.
KNOWN_ANSWERS = [
    ([0, 0, 0, 0], [0, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


def reference(kind, count, dtype, *, key=KEY, stream=STREAM, p=0.3, shift=0.0, scale=1.0):
    return philox.draw(kind, key, stream, count, dtype, p, shift, scale)


@pytest.fixture(scope="module", params=BUILDS)
def compiled(request, tmp_path_factory):
    """A function like `reference`, with `first` besides."""
    compiler, language, source, flags = BUILDS[request.param]
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    path = tmp_path_factory.mktemp(request.param) / "draw.so"
    command = [compiler, *FLAGS, *flags, "-shared", "-fPIC", "-x", language, "-", "-lm", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    library = ctypes.CDLL(str(path))

    def draw(kind, count, dtype, *, key=KEY, stream=STREAM, p=0.3, shift=0.0, scale=1.0, first=0):
        guarded = np.full(count + 2, 77, dtype)
        library[f"draw_{dtype}"](
            philox.DISTRIBUTIONS.index(kind),
            *map(ctypes.c_uint64, (key, stream, first, count)),
            ctypes.c_double(p),
            ctypes.c_uint64(philox.threshold(p)),
            *map(ctypes.c_double, (shift, scale)),
            ctypes.c_void_p(guarded[1:].ctypes.data),
        )
        assert guarded[0] == guarded[-1] == 77
        return guarded[1:-1]

    return draw


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN_ANSWERS)
def test_known_answers(counter, key, expected):
    position = np.array([counter[0] | counter[1] << 32], np.uint64)
    words = philox.words(key[0] | key[1] << 32, counter[2] | counter[3] << 32, position)
    assert [int(word[0]) for word in words] == expected


def test_far_elements_use_the_whole_counter(compiled):
    group = 0x3A5_1234_5678_9ABC
    a, b, c, d = philox.words(KEY, STREAM, np.arange(32, dtype=np.uint64) + 32 * group)
    expected = (np.concatenate([a | b << 32, c | d << 32]) >> 12) / 2**52
    np.testing.assert_array_equal(compiled("uniform", 64, "float64", first=64 * group), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["uniform", "bernoulli"])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0.1, 2.7), (-3, 3), (1e6, -0.3), (2, 0)])
def test_agrees_exactly(compiled, kind, dtype, shift, scale):
    expected = reference(kind, 40_001, dtype, shift=shift, scale=scale)
    np.testing.assert_array_equal(compiled(kind, 40_001, dtype, shift=shift, scale=scale), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["normal", "gumbel"])
def test_agrees_to_a_few_ulp(compiled, kind, dtype):
    tolerance = 4 * np.finfo(dtype).eps
    # A Gumbel draw near zero is the logarithm of a rounded number near one.
    floor = tolerance if kind == "gumbel" else 0
    base = compiled(kind, 200_000, dtype)
    np.testing.assert_allclose(base, reference(kind, 200_000, dtype), rtol=tolerance, atol=floor)
    moved = compiled(kind, 999, dtype, shift=0.1, scale=2.7)
    np.testing.assert_array_equal(moved, 0.1 + 2.7 * base[:999])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", philox.DISTRIBUTIONS)
def test_any_slice_matches_the_whole(compiled, kind, dtype):
    whole = compiled(kind, 700, dtype)
    for first, count in [(0, 0), (0, 1), (63, 1), (63, 2), (127, 130), (128, 128), (5, 695)]:
        part = compiled(kind, count, dtype, first=first)
        np.testing.assert_array_equal(part, whole[first : first + count])


# With key 0, the first 128 elements of each stream hold an extreme word: found by search.
@pytest.mark.parametrize(("stream", "word"), [(34584999, 0), (37062742, 2**32 - 1)])
def test_extreme_words(compiled, stream, word):
    assert word in np.array(philox.words(0, stream, np.arange(32, dtype=np.uint64)))
    for draw in (compiled, reference):
        at = {"count": 128, "dtype": "float32", "key": 0, "stream": stream}
        assert np.isfinite([draw("normal", **at), draw("gumbel", **at)]).all()
        assert draw("uniform", **at).max() < 1
        assert draw("bernoulli", p=1, **at).all()
        assert not draw("bernoulli", p=0, **at).any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_uniform_stays_below_its_end(dtype):
    start = 1 / np.finfo(dtype).eps  # only whole numbers from here on, so rounding is coarse
    values = reference("uniform", 1000, dtype, shift=start, scale=4)
    assert set(values - start) == {0, 1, 2, 3}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("kind", "law"),
    [("normal", stats.norm), ("uniform", stats.uniform), ("gumbel", stats.gumbel_r)],
)
def test_distribution(kind, law, dtype):
    values = reference(kind, 2**19, dtype, shift=-1, scale=3)
    assert values.dtype == dtype
    ranks = law(-1, 3).cdf(values.astype(np.float64))
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3
    assert stats.kstest(ranks**1.02, "uniform").pvalue < 1e-3
    assert stats.binomtest(int((ranks > 0.9999).sum()), len(ranks), 1e-4).pvalue > 1e-3
    # At these distances elements share a counter, or a radius.
    for lag in (1, 32, 64):
        pairs = ranks.reshape(-1, 2, lag)
        counts = np.histogram2d(pairs[:, 0].ravel(), pairs[:, 1].ravel(), 16, [[0, 1]] * 2)[0]
        assert stats.chisquare(counts.ravel()).pvalue > 1e-3


@pytest.mark.parametrize("p", [1e-4, 0.3, 0.999])
def test_bernoulli_rate_is_the_same_in_both_types(p):
    single, double = (reference("bernoulli", 2**19, dtype, p=p) for dtype in DTYPES)
    np.testing.assert_array_equal(single, double)
    assert stats.binomtest(int(double.sum()), len(double), p).pvalue > 1e-3


@pytest.mark.parametrize("bit", [0, 63])
def test_keys_and_streams_are_independent(bit):
    changes = [{}, {"key": KEY ^ 1 << bit}, {"stream": STREAM ^ 1 << bit}]
    draws = [reference("normal", 2**16, "float32", **change) for change in changes]
    assert abs(np.corrcoef(draws) - np.eye(3)).max() < 4 / 2**8


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"kind": "cauchy"}, ValueError, "cauchy"),
        ({"dtype": "float16"}, TypeError, "float16"),
        ({"key": -1}, ValueError, "64 unsigned bits"),
        ({"count": -1}, ValueError, "-1 elements"),
        ({"p": float("nan")}, ValueError, "probability"),
    ],
)
def test_bad_arguments(change, error, cause):
    with pytest.raises(error, match=cause):
        reference(**{"kind": "bernoulli", "count": 0, "dtype": "float32", **change})


def test_cuda_float32_draws_compile_without_float64():
    nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc")
    kernel = """
    extern "C" __global__ void draw(T *out, int kind, unsigned long long key) {
        out[threadIdx.x] = og_draw<T>(kind, key, key + 1, threadIdx.x, key + 2, out[0], out[1]);
    }"""

    def ptx(real):
        source = (TEMPLATES / "cuda/random.cuh").read_text() + f"typedef {real} T;" + kernel
        program = nvrtc.createProgram(source, "draw.cu", [], [])
        nvrtc.compileProgram(program, ["-arch=compute_90", "-ftz=true"])
        return nvrtc.getPTX(program)

    assert b".f64" not in ptx("float")
    assert b".f64" in ptx("double")
