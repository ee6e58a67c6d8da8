"""`live.train` is the current setting, in a form that Dynamo reads again before each call.

Dynamo refuses `ContextVar.get`, but it guards on a module's attributes. Unlike a copy in a
`threading.local`, this one is also right in async tasks.
"""

from __future__ import annotations

from opgen.runtime.config import current


def __getattr__(name: str) -> bool:
    if name != "train":
        raise AttributeError(name)
    return current.get().train
