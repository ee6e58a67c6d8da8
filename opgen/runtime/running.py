"""Running sums and maxima along the last axis, in the operations of any NumPy-like library."""

from __future__ import annotations

from typing import Any

import numpy as np

from opgen.runtime.planner import Shape


def along(xp: Any, op: str, how: str, axes: Shape, *operands: Any) -> Any:
    """`operands` have one shape: the terms, then for a sum perhaps their levels m.

    `cumsum` adds the terms up to each entry, and `suffix_sum` those from it on. With levels, a
    term is weighed by exp(min(m[earlier] - m[later], 0)), so nothing overflows.
    """
    if len(axes) != 1:
        raise ValueError(f"{op}: cumsum needs exactly one axis, but got {axes}")
    dtype = operands[0].dtype
    terms, *levels = (xp.moveaxis(operand, axes[0], -1) for operand in operands)
    with np.errstate(all="ignore"):
        if how == "cummax":
            result = _maxima(xp, terms)
        elif how == "cumsum":
            result = _sums(xp, terms, *levels)
        else:
            mirrored = (-xp.flip(level, -1) for level in levels)
            result = xp.flip(_sums(xp, xp.flip(terms, -1), *mirrored), -1)
        return xp.moveaxis(result, -1, axes[0]).astype(dtype)


def _distances(length: int) -> list[int]:
    return [2**power for power in range(max(length - 1, 0).bit_length())]


def _maxima(xp: Any, terms: Any) -> Any:
    if xp is np:
        return np.maximum.accumulate(terms, -1)
    for step in _distances(terms.shape[-1]):
        later = xp.maximum(terms[..., step:], terms[..., :-step])
        terms = xp.concatenate([terms[..., :step], later], -1)
    return terms


def _sums(xp: Any, terms: Any, level: Any = None) -> Any:
    """Each round doubles the reach of every entry, so errors grow as in a pairwise sum."""
    if level is None and xp is np and terms.dtype == np.float32:
        return np.cumsum(terms, -1, np.float64)
    for step in _distances(terms.shape[-1]):
        earlier = terms[..., :-step]
        if level is not None:
            earlier = earlier * xp.exp(xp.minimum(level[..., :-step] - level[..., step:], 0))
        terms = xp.concatenate([terms[..., :step], terms[..., step:] + earlier], -1)
    return terms
