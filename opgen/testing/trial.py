"""One run of one check, on one back end and dtype."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from typing import Any

from opgen.testing.backends import DRY_RUN
from opgen.testing.calls import Caller
from opgen.testing.cases import Case
from opgen.testing.dtypes import DType, bits_of
from opgen.testing.judge import Judge, Result, describe
from opgen.testing.oracle import ORDER, Quantity
from opgen.testing.plan import Plan

ORDER_NAMES = ("value", "gradient", "second derivative")
_ADVICE = (
    "A `domain` that gives a range for each input shows the tests where to look. If its slices "
    "and subscripts need special lengths or indices, add an entry to `examples` that has them."
)


class Trial:
    def __init__(
        self, op: Any, plan: Plan, backend: str, dtype: DType, inexact: Collection[str]
    ) -> None:
        self.plan, self.dtype, self.bits = plan, dtype, bits_of(dtype)
        self.where = f"{plan.declaration.name} on {backend} in {dtype.name}"
        self.caller = Caller(op, backend, dtype, self.where)
        self.is_dry = backend == DRY_RUN
        self.judged = 0
        """How many results could have been found wrong."""
        self.inexact = inexact

    def cases(self, kind: str) -> list[Case]:
        return self.plan.cases(kind, self.dtype)

    def expect(self, case: Case, quantity: Quantity, results: Iterable[Result]) -> None:
        __tracebackhide__ = True
        if self.is_dry:
            return
        # A derivative may reuse the orders below it, with their errors.
        names = (f"float{self.bits} {name}" for name in ORDER_NAMES[: ORDER[quantity] + 1])
        as_written = not self.plan.declaration.stabilize or any(n in self.inexact for n in names)
        as_written = as_written or ORDER[quantity] >= _first_chained_order(case)
        recurs = any(node.op == "scan" for node in case.setting.nodes)
        judge = Judge(
            self.dtype, as_written, self.where, recurs or bool(self.plan.declaration.scan)
        )
        for result in results:
            self.judged += judge.check(case, quantity, result)

    def require(self, holds: Any, message: str) -> None:
        __tracebackhide__ = True
        self.judged += 1
        if not holds and not self.is_dry:
            raise AssertionError(f"{self.where}: {message}")

    def require_every_variant(self) -> None:
        for variant in self.plan.untested(self.dtype):
            setting = f" with {describe(variant.when)}" if variant.when else ""
            raise AssertionError(
                f"{self.where}{setting}: found no point where the formula is defined. {_ADVICE}"
            )

    def finish(self) -> None:
        if not self.judged:
            raise AssertionError(
                f"{self.where}: nothing was checked, as no point was found where the "
                f"formula is defined. {_ADVICE}"
            )


def _first_chained_order(case: Case) -> float:
    """From this order on, terms pass through a declared gradient and are summed as they come."""
    results = [node for node in case.setting.nodes if node.op == "result"]
    if not results:
        return math.inf
    return 2 if set(results) == set(case.setting.variant.outputs) else 1
