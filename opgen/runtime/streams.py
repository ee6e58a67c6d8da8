"""Keys for the counter-based generator: from `rng=`, or from the default stream."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

DISTRIBUTIONS = ("normal", "uniform", "bernoulli", "gumbel")

_WORD = 2**64
# Bit 63 of a stream number sets the default stream's calls apart from those with `rng=`.
_DEFAULT_STREAM = 2**63
_DRAWS_PER_CALL = 2**12


class Stream(NamedTuple):
    """One draw of one call. Element i of it depends on nothing else."""

    key: Any
    """An int, or on a device a 0-d array that holds one."""
    stream: int
    kind: int
    """An index into `DISTRIBUTIONS`."""
    p: float
    shift: float
    scale: float


def _hashed(*words: int) -> int:
    return int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0])


def _fresh_key() -> int:
    return int.from_bytes(os.urandom(8))


_default: tuple[int, Iterator[int]] = (_fresh_key(), itertools.count())
_seeded = False
_child_call = 0


def _key_of_seed(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if value < 0:
        raise ValueError(f"{name} must not be negative, but is {value}")
    return int(value) if value < _WORD else _hashed(int(value))


def seed(value: int) -> None:
    """Seed the stream that random ops draw from when they are given no `rng=`."""
    global _default, _seeded
    _default, _seeded = (_key_of_seed(value, "the seed"), itertools.count()), True


def next_call(rng: Any, op: str) -> tuple[int, int]:
    """The key of a call, and the stream number of its first draw."""
    if rng is None:
        key, calls = _default
        return key, _DEFAULT_STREAM + next(calls) * _DRAWS_PER_CALL
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(_WORD, dtype=np.uint64)), 0
    return _key_of_seed(rng, f"{op}: rng, unless it is a numpy.random.Generator,"), 0


def seed_apart(rng: Any, number: int, op: str) -> int:
    """A seed for one of the calls that a call is made of."""
    return _hashed(*next_call(rng, op), number)


def _before_fork() -> None:
    global _child_call
    _child_call = next(_default[1])


def _in_child() -> None:
    # Each fork takes one call's place in the parent's stream, so seeded workers differ repeatably.
    global _default
    key = _hashed(_default[0], _child_call) if _seeded else _fresh_key()
    _default = (key, itertools.count())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
