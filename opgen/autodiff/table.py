"""What stands in for each of NumPy's functions when an argument is traced.

A rule has NumPy's names for its parameters. Those that it leaves out are refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

RULES: dict[Any, Function] = {}


def rule(*functions: Any) -> Callable[[Function], Function]:
    def register(stand_in: Function) -> Function:
        RULES.update(dict.fromkeys(functions, stand_in))
        return stand_in

    return register
