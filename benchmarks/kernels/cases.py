"""The arguments at which each kernel is timed."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    group: str
    arguments: str
    """Each is its axes, after `const:`, `bool:`, `small:`, or the axis that it points along."""
    lengths: dict[str, int]
    multiplications: float = 0
    """In its products, forward and backward, less any that are masked or made twice."""
    sequence: str = ""
    """The axes to make ten times as long, to see how memory grows."""


_HEADS = {"b": 1, "h": 8, "g": 2, "i": 1024, "j": 1024, "d": 64, "e": 64}
_CAUSAL, _WINDOWED = (6 * 8 * 64 * sum(min(i + 1, w) for i in range(1024)) for w in (1024, 256))
_IMAGES = {"b": 8, "c": 32}
_LOSS = {"n": 4096, "d": 256, "v": 16384}

CASES = {
    "causal_attention": Case("pairs", "bhid bhjd bhje", _HEADS, _CAUSAL, "ij"),
    "capped_window_attention": Case("pairs", "bhid bgjd bgje", _HEADS, _WINDOWED, "ij"),
    "linear_cross_entropy": Case("pairs", "nd small:vd v:n", _LOSS, 3 * 4096 * 256 * 16384, "n"),
    "gaussian_sum": Case("pairs", "id jd j", {"i": 4096, "j": 4096, "d": 3}, sequence="ij"),
    "rope": Case("lookups", "bhtd const:td const:td", {"b": 4, "h": 16, "t": 512, "d": 64}),
    "split_swiglu": Case("lookups", "nd", {"n": 1024, "d": 4096}),
    "causal_conv1d": Case("lookups", "bct ck c", {"b": 4, "c": 512, "t": 1024, "k": 4}),
    "allen_cahn_step": Case("lookups", "ij", {"i": 1024, "j": 2048}),
    "embedding_bag": Case("lookups", "vd v:nk nk", {"v": 16384, "d": 128, "n": 4096, "k": 16}),
    "rotate": Case("lookups", "nc nc", {"n": 262144, "c": 3}),
    "selective_scan": Case("scans", "btc btc cn btn btn", {"b": 2, "t": 512, "c": 512, "n": 16}),
    "advantage": Case("scans", "bt bt bool:bt", {"b": 256, "t": 1024}),
    "depthwise_conv2d": Case("further", "bcij cpq", _IMAGES | {"i": 64, "j": 64, "p": 7, "q": 7}),
    "conv2d": Case("further", "bcij ocpq", _IMAGES | {"i": 32, "j": 32, "p": 3, "q": 3, "o": 32}),
    "long_conv1d": Case("further", "bct ck", {"b": 4, "c": 128, "t": 1024, "k": 128}),
    "max_pool": Case("further", "bchw", _IMAGES | {"h": 112, "w": 112}),
    "stick_breaking_attention": Case("further", "bhid bhjd bhje", _HEADS | {"h": 4}),
    "triplet_lookup": Case("further", "vd v:n v:n v:n", {"v": 50000, "d": 64, "n": 8192}),
    "group_normalization": Case("shipped", "nchw c c", {"n": 16, "c": 256, "h": 32, "w": 32}),
    "cumsum": Case("shipped", "nt", {"n": 4096, "t": 1024}),
    # The weights of eight layers of a small language model.
    "adamw_": Case("shipped", "dd gd gd dd fd fd df d d " * 8, {"d": 576, "g": 192, "f": 1536}),
}


def arguments(
    name: str, longest: int | None = None, longer: int = 1, batches: int = 1
) -> list[tuple[Any, bool]]:
    """Each array, and whether it gets a gradient. `batches` multiplies the axis of samples."""
    case, rng, found = CASES[name], np.random.default_rng(0), []
    lengths = {a: n * (longer if a in case.sequence else 1) for a, n in case.lengths.items()}
    if samples := next((axis for axis in "bni" if axis in lengths), None):
        lengths[samples] *= batches
    lengths = {axis: min(length, longest or length) for axis, length in lengths.items()}
    for kind, _, axes in (each.rpartition(":") for each in case.arguments.split()):
        shape = [lengths[axis] for axis in axes]
        if kind in lengths:
            found.append((rng.integers(0, lengths[kind], shape), False))
        elif kind == "bool":
            found.append((rng.random(shape) < 0.02, False))
        else:
            values = rng.standard_normal(shape, np.float32)
            found.append((values * 0.06 if kind == "small" else values, kind != "const"))
    return found
