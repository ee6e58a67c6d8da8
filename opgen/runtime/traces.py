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


def keyed_by(train: bool) -> contextlib.AbstractContextManager[None]:
    return _mode_context()(train) if _has_jax() else _forgetting_traces()


@contextlib.contextmanager
def _forgetting_traces() -> Iterator[None]:
    """JAX may be imported inside the block, and then traces under no key."""
    try:
        yield
    finally:
        if _has_jax():
            sys.modules["jax"].clear_caches()
