"""Compares what a call returned with the truth, and says where it is wrong."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opgen.testing.cases import Case
from opgen.testing.dtypes import DType, bits_of, compute_type, distance, float_info, narrowest, ulp
from opgen.testing.frames import Array
from opgen.testing.oracle import ORDER, Quantity
from opgen.testing.truth import Problem, Truth

# ULP allowed in a value, a first and a second derivative, after dividing by the condition number.
# They are twice what the stabiliser aims at, since it saw other points and a model of the library.
ULPS = (8, 16, 512)
# The running error counts one ULP for each function, and libraries may be off by a few.
RUNNING_ERRORS = 3
# That bound multiplies worst cases, so along a scan it soon says nothing. There no error may pass
# this many times `ULPS` of the largest entry.
_SCAN_CEILING = 64


class Result(NamedTuple):
    label: str
    array: Array
    places: Array
    """See `Case.by_output`."""


class Judge(NamedTuple):
    dtype: DType
    """Of the inputs."""
    as_written: bool
    """Whether an elementwise result may be as inexact as the formula as written."""
    where: str
    is_scan: bool = False

    def check(self, case: Case, quantity: Quantity, result: Result) -> int:
        """Raise AssertionError if an element is wrong. Return how many could have been."""
        label, array, places = result
        if array.shape != places.shape:
            raise AssertionError(
                f"{self.where}: {label} has shape {array.shape}, not {places.shape}, "
                f"for {self._shapes(case)}"
            )
        actual, flat = array.astype(np.float64).ravel(), places.ravel()
        oracle = case.problems[0].trace(bits_of(self.dtype)).oracle
        width = max(len(oracle.elements(quantity)), 1)
        close = self._is_close(case, quantity, actual, flat, array.dtype)
        judged = int(close.sum())
        for number in np.unique(flat[~close] // width):
            problem = case.problems[number]
            mine = np.flatnonzero((flat // width == number) & ~close)
            entries = flat[mine] % width
            verdict = self._judge(case, problem, quantity, actual[mine], entries, array.dtype)
            if verdict is None:
                continue
            errors, allowed, expected = verdict
            judged += int(np.isfinite(allowed).sum())
            if (errors > allowed).any():
                worst = int(np.argmax(errors > allowed))
                index = tuple(map(int, np.unravel_index(mine[worst], array.shape)))
                unit = float(ulp(expected[worst], array.dtype))
                unit, units = (unit, " ULP") if expected[worst] else (1, "")
                raise AssertionError(
                    f"{self.where}: {label} is wrong at index {index}\n"
                    f"  point:    {self._point(case, problem, quantity)}\n"
                    f"  expected: {float(expected[worst])!r}\n"
                    f"  actual:   {float(actual[mine[worst]])!r}\n"
                    f"  error:    {float(errors[worst]) / unit:.3g}{units}, "
                    f"where {float(allowed[worst]) / unit:.3g} are allowed"
                )
        return judged

    def _is_close(
        self, case: Case, quantity: Quantity, actual: Array, places: Array, stored: DType
    ) -> Array:
        """The elements that are right with no allowance for conditioning, found all at once."""
        compute = compute_type(self.dtype)
        high, low = (part[places] for part in case.exact(quantity, bits_of(compute)))
        errors = distance(actual, high, low, narrowest(stored, compute))
        return errors <= ULPS[ORDER[quantity]] * ulp(high, compute)

    def _judge(
        self,
        case: Case,
        problem: Problem,
        quantity: Quantity,
        actual: Array,
        entries: Array,
        stored: DType,
    ) -> tuple[Array, Array, Array] | None:
        """The errors, the errors allowed and the expected values; None if nothing is expected."""
        bits, strict = bits_of(self.dtype), case.pointwise and not self.as_written
        if problem.trace(bits).singular and not strict:
            return None
        verdict = None
        for truth in problem.truths(bits):
            high, low = (part[entries] for part in truth.exact(quantity))
            errors = distance(actual, high, low, narrowest(stored, self.dtype))
            allowed = self._allowed(truth, quantity, entries, errors, stored, case.pointwise)
            if verdict is None:
                verdict = errors, np.where(np.isnan(high), np.inf, allowed), high
            else:
                also_right = (errors <= allowed) & ~np.isnan(high) & np.isfinite(allowed)
                verdict = np.where(also_right, 0, verdict[0]), *verdict[1:]
            if not (verdict[0] > verdict[1]).any():
                return verdict
        if verdict and quantity == "hvp" and (lacks := problem.lacks_curvature(bits)) is not None:
            # As at any singular point, a result that the build lists as inexact is not judged.
            is_free = (lacks[entries] & np.isfinite(actual)) | self.as_written
            return np.where(is_free, 0, verdict[0]), *verdict[1:]
        return verdict

    def _allowed(
        self,
        truth: Truth,
        quantity: Quantity,
        entries: Array,
        errors: Array,
        stored: DType,
        pointwise: bool,
    ) -> Array:
        """The error allowed. Each wider allowance is worked out only if the last is exceeded."""
        compute = compute_type(self.dtype)
        high, ulps = truth.exact(quantity)[0][entries], ULPS[ORDER[quantity]]
        info = float_info(compute)
        # A GPU flushes subnormal numbers to zero, and a narrower result is rounded once more.
        slack: Array | float = ulps * info.tiny + truth.floor
        if stored.itemsize < compute.itemsize:
            slack = slack + ulp(high, stored) / 2
        allowed = ulps * ulp(high, compute) + slack
        if pointwise and (errors > allowed).any():
            moved = truth.conditioning(quantity)[entries]
            # Terms that overflow have no sum, even where the true one is in range.
            moved = np.where(moved > info.max, np.inf, moved * info.eps)
            allowed = np.fmax(allowed, ulps * moved + slack)
        if (self.as_written or not pointwise) and (errors > allowed).any():
            running = truth.running_error(quantity, bits_of(compute))[entries]
            with np.errstate(over="ignore"):
                allowed = np.fmax(allowed, RUNNING_ERRORS * running + slack)
        if self.is_scan:
            largest = np.fmax.reduce(abs(truth.exact(quantity)[0]), initial=1)
            if (errors > _SCAN_CEILING * ulps * info.eps * largest + slack).any():
                largest = np.fmax(largest, truth.conditioning(quantity)[entries])
            allowed = np.fmin(allowed, _SCAN_CEILING * ulps * info.eps * largest + slack)
        return allowed

    def _point(self, case: Case, problem: Problem, quantity: Quantity) -> str:
        trace = problem.trace(bits_of(self.dtype))
        named: dict[str, object] = {name: problem.values[name] for name in case.arrays}
        if quantity in ("vjp", "hvp"):
            outputs = (f"grad({label})" for label in case.setting.outputs)
            named |= zip(outputs, trace.cotangents, strict=True)
        if quantity in ("jvp", "hvp"):
            named |= zip((f"tangent({x})" for x in problem.moving), trace.tangents, strict=True)
        text = describe({**named, **case.setting.params})
        if problem.frame.repeats:
            text += f"\n            with entries repeated to fill {self._shapes(case)}"
        return text + ("" if case.setting.train else ", with train=False")

    @staticmethod
    def _shapes(case: Case) -> str:
        shapes = {name: array.shape for name, array in case.arrays.items()}
        keepdims = {"keepdims": True} if case.keepdims else {}
        return describe({**shapes, **case.setting.axis_params, **keepdims})


def describe(values: Mapping[str, object]) -> str:
    plain = {n: v.tolist() if isinstance(v, np.ndarray) else v for n, v in values.items()}
    return ", ".join(f"{name}={value!r}" for name, value in plain.items())
