"""The checks that generated tests call. Each raises AssertionError, or SkipTest with a reason."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection
from typing import Any
from unittest import SkipTest

from opgen.compiler import declaration_of
from opgen.runtime import engines
from opgen.runtime.planner import Launch
from opgen.testing import cuda, draws, examples, hard_rows, never_worse, properties, updates
from opgen.testing.backends import DRY_RUN, is_full, recorder, resolve, targets
from opgen.testing.dtypes import DType
from opgen.testing.plan import Plan
from opgen.testing.step_plan import plan_for
from opgen.testing.trial import Trial

Check = Callable[[Trial], None]

_CHECKS: dict[str, Check] = {}
_OF_LAYOUTS = ("gradient_subsets", "shapes", "axes")
_NOT_BATCHED = ("hard_rows", "extra_rows")


def _method(check: Check) -> Callable[[Checks, str], None]:
    def method(self: Checks, target: str) -> None:
        __tracebackhide__ = True
        self._run(check, target)

    method.__name__, method.__doc__ = check.__name__, check.__doc__
    _CHECKS[check.__name__] = check
    return method


class Checks:
    """Checks of one op against its formula. Each takes one of `opgen.testing.targets()`.

    `inexact` names what the build warned about, such as "float32 gradient". Those results need
    only be as accurate as the formula as written. Rows that it names, such as "float32 huge rows",
    are left out. `full` overrides OPGEN_TEST_FULL.
    """

    def __init__(self, op: Any, *, inexact: Collection[str] = (), full: bool | None = None) -> None:
        self._op, self._inexact = op, inexact
        self._full = is_full() if full is None else full
        self._launches: dict[DType, list[Launch]] = {}
        self._compiled: set[tuple[str, DType]] = set()

    values = _method(properties.values)
    gradients = _method(properties.gradients)
    second_derivatives = _method(properties.second_derivatives)
    forward_mode = _method(properties.forward_mode)
    finite_differences = _method(properties.finite_differences)
    kinks = _method(properties.kinks)
    never_worse = _method(never_worse.never_worse)
    hard_rows = _method(hard_rows.hard_rows)
    examples = _method(examples.examples)
    draws = _method(draws.draws)
    extra_rows = _method(updates.extra_rows)
    updates = _method(updates.updates)
    gradient_subsets = _method(properties.gradient_subsets)
    shapes = _method(properties.shapes)
    axes = _method(properties.axes)

    def cuda_compiles(self) -> None:
        """Every kernel that the other checks launch compiles with CuPy's NVRTC."""
        try:
            cuda.compile_with_nvrtc([x for t in self._dtypes() for x in self._recorded(t)])
        except engines.BackendUnavailable as error:
            raise SkipTest(f"NVRTC cannot run here: {error}") from None

    @functools.cached_property
    def _plan(self) -> Plan:
        return plan_for(declaration_of(self._op.record), self._op, full=self._full)

    def _run(self, check: Check, target: str) -> None:
        __tracebackhide__ = True
        backend, dtype = resolve(target)
        # A scan compiles a time loop of its own in place of most of these kernels.
        is_batched = backend == "native" and not self._plan.declaration.scan
        if is_batched and (backend, dtype) not in self._compiled:
            # The half types come only with the full matrix, whose kernels are many enough.
            together = [dtype] if self._full else dict.fromkeys([dtype, *self._dtypes()])
            engines.load(backend).precompile([x for t in together for x in self._recorded(t)])
            self._compiled.update((backend, each) for each in together)
        trial = Trial(self._op, self._plan, backend, dtype, self._inexact)
        check(trial)
        trial.finish()

    def _dtypes(self) -> list[DType]:
        found = []
        for target in targets(layouts=True, full=self._full):
            with contextlib.suppress(SkipTest):
                found += [resolve(target)[1]] if target.startswith("numpy") else []
        return found

    def _recorded(self, dtype: DType) -> list[Launch]:
        """What the checks would launch."""
        if dtype not in self._launches:
            engine = recorder()
            engine.launches.clear()
            left_out = _NOT_BATCHED + (() if self._full else _OF_LAYOUTS)
            for check in (check for name, check in _CHECKS.items() if name not in left_out):
                # The real run reports whatever goes wrong here, in the check that it belongs to.
                with contextlib.suppress(Exception):
                    check(Trial(self._op, self._plan, DRY_RUN, dtype, self._inexact))
            self._launches[dtype] = list(engine.launches.values())
        return self._launches[dtype]
