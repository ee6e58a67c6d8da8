"""The wrapper of an op that only updates. Given lists of arrays, it is applied at each position."""

from __future__ import annotations

from typing import Any

from opgen.runtime import hooks, updates
from opgen.runtime.casts import Casts
from opgen.runtime.config import current
from opgen.runtime.core import Core, Values


class Each(Casts):
    def __init__(self, op: Any, core: Core) -> None:
        super().__init__(core.record, core)
        self._whole, self._library = op, core.library
        self._inputs = [given.name for given in core.record.signature.inputs]
        self._written = [self._inputs.index(name) for name in updates.ever_updated(core.record)]

    def value(self, inputs: Values, params: Values, out: Any, **options: Any) -> None:
        if out is not None:
            raise TypeError(f"{self._op}: it has no outputs, so it takes no `out=`")
        for position in self._written:
            if _is_listed(inputs[position]):
                return self._apply(self._rows(inputs, position), params, options)
        self.inner.value(inputs, params, None, **options)
        return None

    def _rows(self, inputs: Values, leader: int) -> list[Values]:
        """An input that is only read may be one array for all."""
        count, columns = len(inputs[leader]), []
        for position, (name, value) in enumerate(zip(self._inputs, inputs, strict=True)):
            is_shared = value is None or position not in self._written
            columns.append([value] * count if is_shared and not _is_listed(value) else value)
            if not _is_listed(columns[-1]) or len(columns[-1]) != count:
                raise ValueError(
                    f"{self._op}: {name} must be a list of {count} arrays, "
                    f"as {self._inputs[leader]} is"
                )
        return list(zip(*columns, strict=True))

    def _apply(self, rows: list[Values], params: Values, options: Any) -> None:
        if adapter := hooks.adapter_for(self._op, rows[0] if rows else ()):
            is_done = adapter.repeat_updates(self._whole, rows, params)
        else:
            is_done = updates.repeated(self._library, current.get(), rows, params) is not None
        for row in () if is_done else rows:
            self.inner.value(row, params, None, **options)


def _is_listed(value: Any) -> bool:
    """A list of numbers is one array."""
    return isinstance(value, (list, tuple)) and (len(value) == 0 or hasattr(value[0], "shape"))
