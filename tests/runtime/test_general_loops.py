"""The loops that a wheel falls back on give what the specialised ones give."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opgen
from opgen.runtime import engines
from opgen.runtime.native import general
from opgen.runtime.native.engine import NativeEngine
from opgen.runtime.native.schedule import Schedule
from opgen.runtime.native.tiling import tile
from opgen.runtime.record import Stage

SPEC = """
inputs: {x: float, w: float, n: int, keep: bool}
params: {a: 0.5, b: 2.0, axis: {type: axis, default: -1}}
stabilize: false
outputs:
  y: where(keep, w * exp(a * x) / sum(exp(a * x), axis), b * n) + max(x, axis)
  z: b * w * x + n
"""


class GeneralEngine:
    """Runs only general loops, and only those that a wheel would hold."""

    on_device = False

    def __init__(self):
        self.native = NativeEngine()

    def prepare(self, launch):
        schedule = Schedule(launch, tile(launch).and_plainer()[-1])
        stages = [stage for stage in launch.stages if isinstance(stage, Stage)]
        packed = [general.body_loop(stage, launch.kinds, launch.compute) for stage in stages]
        packed += general.every_fill(len(launch.scalars))
        assert {loop.source for loop in schedule.loops} <= set(packed)
        return self.native.run_of(launch, schedule)


@pytest.fixture(scope="module", autouse=True)
def general_engine():
    engines.register("general", GeneralEngine())


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((5, 3), 1), ((40, 1024), 1), ((700, 130), 0), ((1, 300_001), 1), ((9, 300, 20), (0, 2))],
)
def test_any_layout_and_any_wanted_outputs(make_op, shape, axis):
    op, rng = make_op(SPEC), np.random.default_rng(0)
    x, w = (rng.normal(size=own).astype(np.float32) for own in (shape, shape[-1:]))
    arrays = x, w, rng.integers(0, 9, shape), rng.random(shape) < 0.7

    def results(backend):
        with opgen.config(backend=backend):
            for wrt in ("x", "w", None):
                outputs, pullback = op.vjp(*arrays, axis=axis, wrt=wrt)
                yield [*outputs, *(g for g in pullback(x, x) if g is not None)]

    found, expected = (list(itertools.chain(*results(name))) for name in ("general", "numpy"))
    for array, other in zip(found, expected, strict=True):
        assert_allclose(array, other, rtol=1e-4, atol=1e-5 * np.abs(other).max(), strict=True)
