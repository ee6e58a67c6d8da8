"""The checks that generated tests call. Each raises AssertionError, or SkipTest with a reason."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection
from typing import Any
from unittest import SkipTest

from opgen.runtime import engines
from opgen.runtime.planner import Launch
from opgen.spec import load_text
from opgen.testing import cuda, draws, examples, hard_rows, never_worse, properties, updates
from opgen.testing.backends import DRY_RUN, is_full, recorder, resolve, targets
from opgen.testing.dtypes import DType
from opgen.testing.plan import Plan
from opgen.testing.step_plan import plan_for
from opgen.testing.trial import Trial

Check = Callable[[Trial], None]

_BODIES: list[Check] = [
    properties.values,
    properties.gradients,
    properties.second_derivatives,
    properties.forward_mode,
    properties.finite_differences,
    properties.kinks,
    never_worse.never_worse,
    examples.examples,
    draws.draws,
    updates.updates,
]
_LAYOUTS: list[Check] = [properties.gradient_subsets, properties.shapes, properties.axes]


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

    def values(self, target: str) -> None:
        """Every variant's outputs, at seeded points of its domain."""
        self._run(properties.values, target)

    def gradients(self, target: str) -> None:
        """`vjp`, against the numerical derivative or the declared `backward`."""
        self._run(properties.gradients, target)

    def second_derivatives(self, target: str) -> None:
        self._run(properties.second_derivatives, target)

    def forward_mode(self, target: str) -> None:
        """`jvp`, against the numerical derivative and against `vjp`."""
        self._run(properties.forward_mode, target)

    def finite_differences(self, target: str) -> None:
        """`vjp`, against differences of the op's own float64 values."""
        self._run(properties.finite_differences, target)

    def kinks(self, target: str) -> None:
        """On and around each kink, tie, edge of the domain and removable singularity."""
        self._run(properties.kinks, target)

    def never_worse(self, target: str) -> None:
        """At round numbers, equal inputs, masks and zero rows, against the formula as written."""
        self._run(never_worse.never_worse, target)

    def hard_rows(self, target: str) -> None:
        """Reductions and recurrences at zero, constant, offset, large, tiny and huge rows."""
        self._run(hard_rows.hard_rows, target)

    def examples(self, target: str) -> None:
        self._run(examples.examples, target)

    def draws(self, target: str) -> None:
        """Random draws: their replay, their distribution, and their use in the gradient."""
        self._run(draws.draws, target)

    def updates(self, target: str) -> None:
        """What a call leaves in the inputs that it changes in place."""
        self._run(updates.updates, target)

    def extra_rows(self, target: str) -> None:
        self._run(updates.extra_rows, target)

    def gradient_subsets(self, target: str) -> None:
        self._run(properties.gradient_subsets, target)

    def shapes(self, target: str) -> None:
        """Broadcasting, strides, 0-d and empty arrays, and `out=`."""
        self._run(properties.shapes, target)

    def axes(self, target: str) -> None:
        """Other axes, several at once, `keepdims`, long rows, and indices out of range."""
        self._run(properties.axes, target)

    def cuda_compiles(self) -> None:
        """Every kernel that the other checks launch compiles with CuPy's NVRTC."""
        try:
            cuda.compile_with_nvrtc([x for t in self._dtypes() for x in self._recorded(t)])
        except engines.BackendUnavailable as error:
            raise SkipTest(f"NVRTC cannot run here: {error}") from None

    @functools.cached_property
    def _plan(self) -> Plan:
        record = self._op.record
        declaration = next(each for each in load_text(record.spec) if each.name == record.name)
        return plan_for(declaration, self._op, full=self._full)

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
            for check in _BODIES + (_LAYOUTS if self._full else []):
                # The real run reports whatever goes wrong here, in the check that it belongs to.
                with contextlib.suppress(Exception):
                    check(Trial(self._op, self._plan, DRY_RUN, dtype, self._inexact))
            self._launches[dtype] = list(engine.launches.values())
        return self._launches[dtype]
