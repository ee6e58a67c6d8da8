"""Counts steps of algebra, so that a search is bounded without looking at the clock.

What a cache saves must not depend on earlier searches, or their order would change the results.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

Args = ParamSpec("Args")
Result = TypeVar("Result")

steps = 0
limit = math.inf
"""Past this count, nothing more is multiplied out."""
_forgetful: list[Callable[[], None]] = []


def restart() -> None:
    global steps, limit
    steps, limit = 0, math.inf
    for forget in _forgetful:
        forget()


@contextlib.contextmanager
def apart(rate: int) -> Iterator[None]:
    """For a search inside another, which pays `rate` steps whether or not it was remembered."""
    global steps
    before = steps
    try:
        yield
    finally:
        restart()
        steps = before + rate


def cached_per_search(function: Callable[Args, Result]) -> Callable[Args, Result]:
    cached = functools.cache(function)
    _forgetful.append(cached.cache_clear)
    return cached  # type: ignore[return-value]


def cached_at_flat_rate(rate: int) -> Callable[[Callable[Args, Result]], Callable[Args, Result]]:
    """Remember results for good, and charge `rate` steps for the first use in each search."""

    def decorate(function: Callable[Args, Result]) -> Callable[Args, Result]:
        lasting = functools.lru_cache(maxsize=1024)(function)

        @cached_per_search
        @functools.wraps(function)
        def charged(*args: Args.args, **keywords: Args.kwargs) -> Result:
            global steps
            before = steps
            try:
                return lasting(*args, **keywords)  # type: ignore[arg-type]
            finally:
                steps = before + rate

        return charged

    return decorate
