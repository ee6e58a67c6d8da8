"""Tells one build of opgen from another, for every cache of what opgen has made."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence

from opgen.runtime.folders import folder_of

try:
    # `hashlib` gives this same function, but loads OpenSSL: a quarter of a first call.
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b

# Once installed, these lie inside `opgen`. The ops and specs decide nothing about other ops' code.
_SKIPPED = ("__pycache__", "ops", "specs", "templates")


def digest(parts: Sequence[str]) -> str:
    return digest_of_bytes("\0".join(parts).encode())


def digest_of_bytes(content: bytes) -> str:
    return blake2b(content, digest_size=16).hexdigest()


@functools.cache
def fingerprint(part: str | os.PathLike[str] | None = None) -> str:
    """A digest of opgen's code and templates, or of only the folder `part`.

    It depends on the files' names and text, and not on where or when they were installed.
    """
    parts = []
    for root in [part] if part else [folder_of("opgen"), folder_of("opgen.templates")]:
        for folder, inner, names in os.walk(root):
            inner[:] = sorted(name for name in inner if name not in _SKIPPED)
            for name in sorted(name for name in names if not name.startswith(".")):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    parts += [name, digest_of_bytes(file.read())]
    return digest(parts)
