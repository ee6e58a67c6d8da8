"""The values that real data is full of and that random sampling never meets, in combination."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROUND = (0.0, 1.0, -1.0, 2.0, -2.0, 3.0, 0.5)
WHOLE = (0, 1, -1, 2, 3)
# No float holds a tenth, so these are equal and opposite inputs whose arithmetic rounds.
_INEXACT = (0.1, -0.1)


def structured_values(dtype: Any, largest: float) -> list[float]:
    """Round numbers, then masks down to `-largest`, each as `dtype` holds it."""
    masks = (1e4, -1e4, -1e9, -largest, -math.inf, math.inf)
    with np.errstate(over="ignore"):
        values = np.array([*ROUND, *_INEXACT, *masks]).astype(dtype).astype(np.float64)
    return list(dict.fromkeys(values.tolist()))


def combinations(choices: Sequence[Sequence[float]], most: int) -> NDArray[np.float64]:
    """A row for each way to take one of every `choices`.

    If there are over `most` ways, a seeded sample of them, which favours the first choices.
    """
    if math.prod(map(len, choices)) <= most:
        return np.array(list(itertools.product(*choices)), np.float64)
    # Python keeps the sequence of its generator the same across versions.
    words = random.Random(0).randbytes(2 * most * len(choices))
    shares = np.frombuffer(words, "<u2").reshape(len(choices), most) / 2**16
    columns = [
        np.array(own, np.float64)[(share * (1 + share) / 2 * len(own)).astype(int)]
        for own, share in zip(choices, shares, strict=True)
    ]
    return np.array(columns).T
