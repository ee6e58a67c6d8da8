"""Makes the mode a part of the key under which `jax.jit` keeps what it has traced."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any


@functools.cache
def _mode_context() -> Any:
    return sys.modules["jax"].make_user_context(True)


def _has_jax() -> bool:
    return hasattr(sys.modules.get("jax"), "make_user_context")


@contextlib.contextmanager
def keyed_by(train: bool, afterwards: bool) -> Iterator[None]:
    """The value `afterwards` is given, since async tasks leave their blocks in any order."""
    if had_jax := _has_jax():
        _mode_context()(train).__enter__()
    try:
        yield
    finally:
        if _has_jax():
            _mode_context()(afterwards).__enter__()
            if not had_jax:  # It was imported inside the block, and has traced under no key.
                sys.modules["jax"].clear_caches()
