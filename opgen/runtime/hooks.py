"""What the runtime needs of the layers above it. `opgen.wiring` registers each, on `import opgen`.

They are plain attributes of a module, because Dynamo traces through some of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

adapter_for: Callable[[str, Iterable[Any]], Any]
"""From an op's name and some values to the adapter of the framework that owns one, or None."""
is_being_compiled: Callable[[Iterable[Any]], bool]
"""Whether Dynamo is tracing a call on these values."""
torch_module: Callable[[Any, dict[str, Any]], Any]
"""From an op and its keywords to a layer."""
compiler: Callable[[], Any]
"""Loads what makes the programs that a module lacks, and an op that is unpickled with no module."""
tracers: dict[int, Any] = {}
"""For each thread in which `opgen.op` is tracing, what takes its calls in place of an adapter."""
