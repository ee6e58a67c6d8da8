"""The most that the cores can multiply and add in a second."""

from __future__ import annotations

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

from opgen.runtime.native.pieces import Piece
from opgen.runtime.native.store import Store

_CHAINS = """
#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 12, STEPS = 2000000 };
typedef float vector __attribute__((vector_size(4 * LANES)));
volatile vector kept;

double operations(void) {
    vector sums[CHAINS], a = kept, b = kept;
    for (int n = 0; n < CHAINS; n++) sums[n] = kept;
    for (int step = 0; step < STEPS; step++)
        _Pragma("GCC unroll 12") for (int n = 0; n < CHAINS; n++) sums[n] = sums[n] * a + b;
    for (int n = 0; n < CHAINS; n++) kept = sums[n];
    return 2.0 * LANES * CHAINS * STEPS;
}
"""


def flops(threads: int) -> float:
    store, piece = Store(), Piece(_CHAINS, "library", ("-ffp-contract=fast",))
    store.load([piece])
    operations = store.loaded[piece].operations
    operations.restype, rates = ctypes.c_double, []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            started = time.perf_counter()
            count = sum(pool.map(lambda _: operations(), range(4 * threads)))
            rates.append(count / (time.perf_counter() - started))
    return max(rates)
