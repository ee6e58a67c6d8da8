"""The hand-written headers. They go in front of each kernel, so that CuPy's cache keys on them."""

from __future__ import annotations

from collections.abc import Collection

from opgen.runtime.folders import template

# The stable forms pass through subnormal numbers on the way to normal results.
KEEP_SUBNORMALS = "--ftz=false"
# Kernels recompute a value in several sweeps and compare the copies, and the stabiliser measured
# them with every product rounded.
OPTIONS = ("--fmad=false", KEEP_SUBNORMALS)

# In the order in which they must come, each with what asks for it.
_HEADERS = {
    "cuda/math.cuh": (),
    "cuda/storage.cuh": (),
    "native/math/polygamma.h": ("polygamma", "special"),
    "cuda/polygamma.cuh": ("polygamma", "special"),
    "native/math/special.h": ("special",),
    "cuda/special.cuh": ("special",),
    "cuda/halves.cuh": ("halves",),
    "cuda/random.cuh": ("draws",),
    "cuda/rows.cuh": ("loops",),
    "cuda/checksums.cuh": ("loops", "checksums"),
    "cuda/passes.cuh": ("loops",),
    "cuda/operands.cuh": ("loops",),
    "cuda/lookups.cuh": ("lookups",),
    "cuda/draws.cuh": ("draws",),
    "cuda/loops.cuh": ("loops",),
    "cuda/complex.cuh": ("complex",),
    "cuda/scans.cuh": ("scans",),
    "cuda/arrays.cuh": ("arrays",),
    "cuda/products.cuh": ("products",),
}
_COMPLEX = (
    "abs acos acosh asin asinh atan atanh cos cosh exp exp2 expm1 fma log log10 log1p log2 pow sin "
    "sinh sqrt tan tanh"
)


def headers_for(needs: Collection[str]) -> str:
    """`needs` are a kernel's `Stage.calls`, and the other words of `_HEADERS`."""
    paths = (p for p, askers in _HEADERS.items() if not askers or any(a in needs for a in askers))
    return "".join(map(template, paths))


def check_complex(calls: Collection[str]) -> None:
    if missing := sorted(set(calls).difference(_COMPLEX.split())):
        raise TypeError(f"the cupy back end has no complex {', '.join(missing)}")
