"""The checks that the generated tests of scans, and of ops with products or lists, call."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import SkipTest

import numpy as np

import opgen
from opgen.graph import custom
from opgen.graph.node import REDUCTIONS
from opgen.graph.walk import topological
from opgen.runtime import engines
from opgen.runtime.arguments import DType
from opgen.runtime.op import Op
from opgen.spec import load_text
from opgen.spec.declaration import TRAIN, Declaration
from opgen.testing import backends, cuda
from opgen.testing.backends import targets
from opgen.testing.pages import render_template
from opgen.testing.scans_cases import Case, flattened, mapped

_SEED = 7
_STEP = 1e-6
_MOST_VARIANTS = 8
# Relative to the largest entry of a result, or to the sum of the sizes of a slope's terms.
_VALUE_TOLERANCE = {8: 1e-11, 4: 1e-4, 2: 2e-2}
_SLOPE_TOLERANCE = {8: 1e-6, 4: 1e-4, 2: 2e-2}


__all__ = ["ScanChecks", "render_scan_tests", "targets"]


def render_scan_tests(
    declaration: Declaration, package: str, import_root: str | None, specs: Mapping[str, str]
) -> str:
    return render_template(
        "test_scan.py.jinja",
        name=declaration.name,
        package=package,
        import_root=None if import_root is None else json.dumps(import_root, ensure_ascii=False),
        examples=bool(declaration.examples),
        draws=bool(declaration.draws),
        curvature=all(variant.has_true_gradient for variant in declaration.variants),
        specs=specs,
    )


class _Trial:
    """One variant's arguments, rounded to one dtype, with the true results and slopes."""

    def __init__(self, op: Op, case: Case, dtype: DType) -> None:
        self.op, self.case, self.dtype = op, case, dtype
        self.train = case.variant.when.get(TRAIN, True)
        self._random = np.random.default_rng(_SEED)
        for inputs in case.candidates():
            self.inputs = {name: mapped(self._rounded, value) for name, value in inputs.items()}
            self.draws, self._masks = self._drawn()
            self._formula = case.formula()
            self.results = self._truth(self.inputs)
            finite = all(np.isfinite(result).all() for result in flattened(self.results))
            if finite and self._formula.in_domain:
                break
        self.cotangents = self.like(self.results)
        self.moving = [
            given.name
            for given in op.record.signature.inputs
            if not given.const and any(a.dtype.kind == "f" for a in flattened(inputs[given.name]))
        ]
        self.directions = {name: self.like(self.inputs[name]) for name in self.moving}

    def _rounded(self, array: Any) -> Any:
        return np.asarray(self.cast(array), np.float64) if array.dtype.kind == "f" else array

    def cast(self, value: Any) -> Any:
        return mapped(lambda a: np.asarray(a, self.dtype) if a.dtype.kind == "f" else a, value)

    def like(self, value: Any) -> Any:
        return mapped(lambda a: self._rounded(np.asarray(self._random.normal(size=a.shape))), value)

    def _drawn(self) -> tuple[dict[str, Any], list[Any]]:
        """The op's own draws and dropout factors for the seed."""
        call = self.op.core.call(
            tuple(map(self.cast, self.inputs.values())), tuple(self.case.params.values())
        )
        with opgen.config(backend="numpy", train=self.train):
            call.bind(
                call.leaves.arrays, False, _SEED, [None] * len(self.op.record.signature.draws)
            )
        masks = [sweep.mask for sweep in getattr(call, "sweeps", ())]
        wide = {
            n: mapped(lambda a: a if a.dtype == bool else a.astype(float), d)
            for n, d in call.draws.items()
        }
        return wide, masks

    def _truth(self, inputs: dict[str, Any]) -> list[Any]:
        return self.case.truth(self._formula, {**inputs, **self.draws, "_masks": self._masks})

    def moved(self, names: Sequence[str], step: float) -> dict[str, Any]:
        return self.inputs | {
            name: mapped(
                lambda a, d: np.asarray(a + step * d), self.inputs[name], self.directions[name]
            )
            for name in names
        }

    @functools.cached_property
    def slopes(self) -> dict[str, float]:
        """The derivative of the results times the cotangents, along each argument's direction."""

        def objective(name: str, step: float) -> float:
            self._formula.hold()
            return float(_terms(self._truth(self.moved([name], step)), self.cotangents).sum())

        return {n: (objective(n, _STEP) - objective(n, -_STEP)) / (2 * _STEP) for n in self.moving}

    def options(self, xp: Any = np) -> dict[str, Any]:
        record = self.op.record
        options = self.case.params | {
            n: mapped(xp.asarray, self.cast(d)) for n, d in self.draws.items()
        }
        is_random = record.signature.draws or (record.scan is not None and record.scan.layers)
        return options | ({"rng": _SEED} if is_random else {})

    def vjp(self, xp: Any, inputs: dict[str, Any], **options: Any) -> tuple[Any, dict[str, Any]]:
        """The results and the gradients, on the host."""
        given = {name: mapped(xp.asarray, self.cast(value)) for name, value in inputs.items()}
        results, pullback = self.op.vjp(**given, **self.options(xp), **options)  # type: ignore[attr-defined]
        gradients = pullback(*mapped(xp.asarray, self.cast(self.cotangents)))
        return _on_host(self.listed(results)), dict(zip(inputs, _on_host(gradients), strict=True))

    def listed(self, results: Any) -> Any:
        return [results] if len(self.op.record.signature.outputs) == 1 else results


def _on_host(value: Any) -> Any:
    return mapped(lambda array: array.get() if hasattr(array, "get") else array, value)


def _terms(arrays: Any, factors: Any) -> Any:
    pairs = zip(flattened(arrays), flattened(factors), strict=True)
    return np.concatenate([np.ravel(np.asarray(a, np.float64) * b) for a, b in pairs])


def _require_close(what: str, actual: Any, expected: Any, tolerance: float) -> None:
    for index, (a, e) in enumerate(zip(flattened(actual), flattened(expected), strict=True)):
        assert a.shape == e.shape, f"{what}, array {index}: shape {a.shape}, expected {e.shape}"
        a, e = np.asarray(a, np.float64), np.asarray(e, np.float64)
        scale = np.abs(e[np.isfinite(e)]).max(initial=0)
        np.testing.assert_allclose(a, e, 0, tolerance * scale, err_msg=f"{what}, array {index}")


def _require_slope(what: str, terms: Any, expected: float, tolerance: float) -> None:
    # A central difference in float64 is itself no better than this.
    allowed = tolerance * np.abs(terms).sum() + 1e-7
    assert abs(terms.sum() - expected) <= allowed, f"{what} is {terms.sum()}, expected {expected}"


class ScanChecks:
    def __init__(self, op: Op) -> None:
        self._op, self._name = op, op.record.name
        self._trials: dict[DType, list[_Trial]] = {}

    @functools.cached_property
    def _declaration(self) -> Declaration:
        return next(op for op in load_text(self._op.record.spec) if op.name == self._name)

    def _each(
        self, target: str
    ) -> Iterator[tuple[_Trial, Any, contextlib.AbstractContextManager[None]]]:
        backend, dtype = backends.resolve(target)
        if dtype not in self._trials:
            count = len(self._declaration.variants)
            indices = range(0, count, 1 if backends.is_full() else -(-count // _MOST_VARIANTS))
            cases = (Case(self._declaration, self._op.record, index) for index in indices)
            self._trials[dtype] = [_Trial(self._op, case, dtype) for case in cases]
        for trial in self._trials[dtype]:
            xp = __import__("cupy") if backend == "cupy" else np
            yield trial, xp, opgen.config(backend=backend, train=trial.train)

    def _launches(self, trial: _Trial) -> list[Any]:
        recorder = backends.recorder()
        recorder.launches.clear()
        with opgen.config(backend=backends.DRY_RUN, train=trial.train):
            trial.vjp(np, trial.inputs)
        return list(recorder.launches.values())

    def _tolerance(self, table: dict[int, float], trial: _Trial, results: Any) -> float:
        return table[min(trial.dtype.itemsize, *(r.dtype.itemsize for r in flattened(results)))]

    def values(self, target: str) -> None:
        """Against a plain loop over the steps of the written formula."""
        for trial, xp, settings in self._each(target):
            given = {n: mapped(xp.asarray, trial.cast(value)) for n, value in trial.inputs.items()}
            with settings:
                results = _on_host(trial.listed(self._op(**given, **trial.options(xp))))  # type: ignore[operator]
            tolerance = self._tolerance(_VALUE_TOLERANCE, trial, results)
            _require_close(f"{self._name}{trial.case.params}", results, trial.results, tolerance)

    def gradients(self, target: str) -> None:
        """Of every argument, against differences of that loop."""
        self._require_linear_backward()
        for trial, xp, settings in self._each(target):
            with settings:
                results, gradients = trial.vjp(xp, trial.inputs)
            tolerance = self._tolerance(_VALUE_TOLERANCE, trial, results)
            _require_close(f"{self._name}.vjp", results, trial.results, tolerance)
            tolerance = self._tolerance(_SLOPE_TOLERANCE, trial, results)
            for name, slope in trial.slopes.items():
                forms = [
                    [(array.shape, array.dtype) for array in flattened(value)]
                    for value in (gradients[name], trial.cast(trial.inputs[name]))
                ]
                assert forms[0] == forms[1], f"{self._name}: the gradient of {name} is {forms[0]}"
                terms = _terms(gradients[name], trial.directions[name])
                _require_slope(f"{self._name}: a slope along {name}", terms, slope, tolerance)

    def gradient_subsets(self) -> None:
        for trial, xp, settings in self._each("numpy-float64"):
            with settings:
                _, whole = trial.vjp(xp, trial.inputs)
                for name in trial.moving:
                    _, alone = trial.vjp(xp, trial.inputs, wrt=name)
                    assert [other for other in alone if alone[other] is not None] == [name]
                    _require_close(f"{self._name}: wrt={name}", alone[name], whole[name], 1e-12)

    def forward_mode(self) -> None:
        self._require_linear_backward()
        for trial, _, settings in self._each("numpy-float64"):
            tangents = list(map(trial.directions.get, trial.inputs))
            with settings:
                _, changes = self._op.jvp(list(trial.inputs.values()), tangents, **trial.options())  # type: ignore[attr-defined]
            terms = _terms(trial.listed(changes), trial.cotangents)
            tolerance = self._tolerance(_SLOPE_TOLERANCE, trial, changes)
            _require_slope(f"{self._name}.jvp", terms, sum(trial.slopes.values()), tolerance)

    def second_derivatives(self) -> None:
        """`opgen.grad` twice, against differences of the pullback."""
        nodes = topological(o for variant in self._declaration.variants for o in variant.outputs)
        if any(node.op in ("result", "stop_gradient") for node in nodes):
            raise SkipTest("its gradient is declared, so differences of it do not show its slope")
        for trial, xp, settings in self._each("numpy-float64"):
            self._second_derivatives(trial, xp, settings)

    def _second_derivatives(self, trial: _Trial, xp: Any, settings: Any) -> None:
        def dot(arrays: Any, factors: Any) -> Any:
            pairs = zip(flattened(arrays), flattened(factors), strict=True)
            return sum(np.sum(array * factor) for array, factor in pairs)

        def objective(moved: Any) -> Any:
            inputs = trial.inputs | dict(zip(trial.moving, moved, strict=True))
            return dot(trial.listed(self._op(**inputs, **trial.options())), trial.cotangents)  # type: ignore[operator]

        point, directions = [trial.inputs[n] for n in trial.moving], list(trial.directions.values())
        with settings:
            found = opgen.grad(lambda moved: dot(opgen.grad(objective)(moved), directions))(point)
            after, before = (
                trial.vjp(xp, trial.moved(trial.moving, s))[1] for s in (_STEP, -_STEP)
            )
        for name, curvature in zip(trial.moving, found, strict=True):
            change = mapped(lambda a, b: (a - b) / (2 * _STEP), after[name], before[name])
            probe = trial.like(change)
            expected = float(_terms(change, probe).sum())
            what = f"{self._name}: a second derivative along {name}"
            _require_slope(what, _terms(curvature, probe), expected, 10 * _SLOPE_TOLERANCE[8])

    def draws(self, target: str) -> None:
        """A seed gives the same draws on every back end, and another seed gives others."""
        for trial, xp, settings in self._each(target):
            given = {n: mapped(xp.asarray, trial.cast(value)) for n, value in trial.inputs.items()}
            given |= trial.case.params | {f"return_{name}": True for name in trial.draws}
            if not trial.draws:
                continue
            with settings:
                same, other = (
                    _on_host(self._op(**given, rng=seed)[-len(trial.draws) :])  # type: ignore[operator]
                    for seed in (_SEED, _SEED + 1)
                )
            tolerance = _VALUE_TOLERANCE[trial.dtype.itemsize]
            _require_close(f"{self._name}: draws", same, list(trial.draws.values()), tolerance)
            for a, b in zip(flattened(same), flattened(other), strict=True):
                assert a.dtype == bool or (a != b).any() or not a.std(), "a draw ignores its seed"

    def examples(self, target: str) -> None:
        backend, dtype = backends.resolve(target)
        xp = __import__("cupy") if backend == "cupy" else np
        op, outputs = self._declaration, [output.name for output in self._declaration.outputs]
        layered = op.scan is not None and op.scan.layers
        depths = {given.name: layered + bool(given.count) for given in op.inputs}
        depths |= {draw.name: int(layered) for draw in op.draws}
        depths |= {f"{state}x": 0 for state, _ in op.scan.carry} if op.scan and layered else {}

        def arrays(value: Any, depth: int) -> Any:
            if depth:
                return [arrays(item, depth - 1) for item in value]
            array = np.asarray(value)
            return xp.asarray(array.astype(dtype) if array.dtype.kind == "f" else array)

        for number, example in enumerate(op.examples):
            given = {
                n: arrays(v, depths[n]) if n in depths else v for n, v in example.arguments.items()
            }
            with opgen.config(backend=backend):
                results = self._op(**given)  # type: ignore[operator]
            found = dict(zip(outputs, results if len(outputs) > 1 else [results], strict=True))
            for name, value in example.expected.items():
                listed = isinstance(found[name], tuple)
                expected = list(map(np.asarray, value)) if listed else np.asarray(value)
                tolerance = max(1e-6, 4 * float(np.spacing(np.ones((), dtype))))
                what = f"{self._name}: {name} in example {number}"
                _require_close(what, _on_host(found[name]), expected, tolerance)

    def _require_linear_backward(self) -> None:
        nodes = topological(o for variant in self._declaration.variants for o in variant.outputs)
        rules = [rule for n in nodes if n.op == "custom" for _, rule in custom.rules_of(n)]
        reduces = any(
            node.op in REDUCTIONS for node in topological(rules, lambda n: n.op == "result")
        )
        if reduces or any(region.variants[0].jvp is None for region in self._op.record.regions):
            raise SkipTest("differences cannot follow a `backward` that reduces or is not linear")

    def cuda_compiles(self) -> None:
        try:
            trials = [trial for trial, _, _ in self._each("numpy-float32")]
            cuda.compile_with_nvrtc([launch for t in trials for launch in self._launches(t)])
        except engines.BackendUnavailable as error:
            raise SkipTest(str(error)) from None
