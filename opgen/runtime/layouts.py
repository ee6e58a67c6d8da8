"""Keys under which everything planned for some arrays can be reused.

Call these as `layouts.key(...)`: once the native launcher is loaded, its quicker versions take
their place.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

array_types: set[type] = {np.ndarray}


def described(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        [
            (kind, a.dtype, a.shape, a.strides, kind is np.ndarray or _devices(a))
            if (kind := type(a)) in array_types
            else kind
            for a in arrays
        ]
    )


def _devices(array: Any) -> tuple[int, int]:
    """A CuPy array's, and the current one. Nothing is planned until they are the same."""
    return array.data.device_id, sys.modules["cupy"].cuda.runtime.getDevice()


def _unknown(arrays: tuple[Any, ...], outs: tuple[Any, ...]) -> Hashable | None:
    return None


key: Callable[[Sequence[Any]], Hashable] = described

out_key: Callable[[tuple[Any, ...], tuple[Any, ...]], Hashable | None] = _unknown
"""A key for `outs`, if they are known to be writable and apart from `arrays` and each other."""


empty: Callable[[tuple[int, ...], Any], Any] = np.empty
"""The launcher's takes large arrays from its pool, which spares their page faults."""


def use_launcher(launcher: Any) -> None:
    global key, out_key, empty
    launcher.set_fallback_key(described)
    key, out_key, empty = launcher.layout_key, launcher.out_key, launcher.empty
