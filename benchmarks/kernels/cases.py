"""The arguments at which each kernel is timed."""

from __future__ import annotations

from typing import Any

import numpy as np

_ATTENTION = {"b": 1, "h": 8, "g": 2, "i": 1024, "j": 1024, "d": 64, "e": 64}

# An argument is its axes, after `const:`, `bool:`, or an axis that it has positions along.
CASES: dict[str, tuple[str, dict[str, int]]] = {
    "causal_attention": ("bhid bhjd bhje", _ATTENTION),
    "capped_window_attention": ("bhid bgjd bgje", _ATTENTION),
    "linear_cross_entropy": ("nd small:vd v:n", {"n": 4096, "d": 256, "v": 16384}),
    "gaussian_sum": ("id jd j", {"i": 4096, "j": 4096, "d": 3}),
    "rope": ("bhtd const:td const:td", {"b": 4, "h": 16, "t": 512, "d": 64}),
    "split_swiglu": ("nd", {"n": 1024, "d": 4096}),
    "causal_conv1d": ("bct ck c", {"b": 4, "c": 512, "t": 1024, "k": 4}),
    "allen_cahn_step": ("ij", {"i": 1024, "j": 2048}),
    "embedding_bag": ("vd v:nk nk", {"v": 16384, "d": 128, "n": 4096, "k": 16}),
    "rotate": ("nc nc", {"n": 262144, "c": 3}),
    "selective_scan": ("btc btc cn btn btn", {"b": 2, "t": 512, "c": 512, "n": 16}),
    "advantage": ("bt bt bool:bt", {"b": 256, "t": 1024}),
}


def arguments(name: str, longest: int | None) -> list[tuple[Any, bool]]:
    """Each array, and whether it gets a gradient."""
    (described, lengths), rng, found = CASES[name], np.random.default_rng(0), []
    lengths = {axis: min(length, longest or length) for axis, length in lengths.items()}
    for kind, _, axes in (each.rpartition(":") for each in described.split()):
        shape = [lengths[axis] for axis in axes]
        if kind in lengths:
            found.append((rng.integers(0, lengths[kind], shape), False))
        elif kind == "bool":
            found.append((rng.random(shape) < 0.02, False))
        else:
            values = rng.standard_normal(shape, np.float32)
            found.append((values * 0.06 if kind == "small" else values, kind != "const"))
    return found
