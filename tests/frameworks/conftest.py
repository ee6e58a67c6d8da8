import os
from typing import NamedTuple

import numpy as np
import pytest

import opgen.ops
from opgen.bench import cases
from opgen.compiler import declaration_of
from opgen.runtime.nests import leaves
from opgen.runtime.op import Op

FULL = os.environ.get("OPGEN_TEST_FULL") == "1"
# Elementwise, broadcast, rows, rows with weights, a reduction, a pick, a draw.
ONE_PER_LOOP_SHAPE = [
    "mish",
    "logaddexp",
    "softmax",
    "layer_normalization",
    "logsumexp",
    "softmax_cross_entropy",
    "gaussian",
]


class Sample(NamedTuple):
    """A call of an op inside its domain, as a function of its differentiable inputs."""

    op: Op
    arrays: dict
    options: dict
    moving: tuple

    @property
    def values(self):
        return [self.arrays[name] for name in self.moving]

    @property
    def has_true_gradient(self):
        return all(variant.is_true_gradient for variant in self.op.record.variants)

    def function(self, convert=np.asarray):
        fixed = {n: convert(x) for n, x in self.arrays.items() if n not in self.moving}
        return lambda *xs: self.call(self.op, fixed | dict(zip(self.moving, xs, strict=True)))

    def call(self, method, arrays):
        variadic = self.op.record.signature.variadic
        listed = [arrays[name] for name in (variadic.members if variadic else ())]
        if not variadic:
            return method(**arrays, **self.options)
        others = [x for name, x in arrays.items() if name not in variadic.members]
        return method(*listed, *others, **self.options)


def like_example(op, arguments):
    """For an op whose shapes or params are tied together: the example's, with other floats."""
    signature, rng = op.record.signature, np.random.default_rng(3)
    given = [item for item in signature.inputs if item.name in arguments]
    arrays = {item.name: np.array(arguments[item.name]) for item in given}
    floats = [item for item in given if "float" in item.forms]
    arrays |= {item.name: rng.uniform(0.5, 2, arrays[item.name].shape) for item in floats}
    options = {p.name: arguments[p.name] for p in signature.params if p.name in arguments}
    options |= {p.name: np.float64 for p in signature.params if p.type == "dtype"}
    options |= {"rng": 7} if signature.draws else {}
    return Sample(op, arrays, options, tuple(item.name for item in floats if not item.const))


def sample_of(name):
    op = getattr(opgen.ops, name)
    declaration = declaration_of(op.record)
    try:
        call = cases.bind(declaration, op, cases.Case(6, 3, "float64", "broadcast", 1))
    except (cases.Unsupported, TypeError):
        return like_example(op, declaration.examples[0].arguments)
    options = dict(call.params) | ({"rng": 7} if call.variant.draws else {})
    # Finite differences say nothing beside a pole, so take the first point of moderate size.
    for seed in range(3, 200):
        drawn = cases._entries(declaration, call, np.random.default_rng(seed))
        arrays = {n: np.array(x).reshape(call.frame.places[n].shape) for n, x in drawn.items()}
        sample = Sample(op, arrays, options, call.differentiable)
        if all(np.abs(y).max() < 1e3 for y in leaves([sample.function()(*sample.values)])):
            break
    return sample


def catalogue(leaves_frame):
    records = {
        name: getattr(getattr(opgen.ops, name), "record", None) for name in opgen.ops.__all__
    }
    records = {n: r for n, r in records.items() if r and not r.signature.only_updates}
    return [n for n, r in records.items() if declaration_of(r).leaves_frame == leaves_frame]


@pytest.fixture(params=catalogue(leaves_frame=False) if FULL else ONE_PER_LOOP_SHAPE)
def sample(request):
    return sample_of(request.param)


@pytest.fixture(params=catalogue(leaves_frame=False))
def any_sample(request):
    return sample_of(request.param)


@pytest.fixture(params=catalogue(leaves_frame=True) if FULL else ["gru_cell", "n_step_birnn"])
def op_with_products(request, normal):
    """A function to a flat tuple, and random inputs shaped like those of the spec's example."""
    op = getattr(opgen.ops, request.param)
    declaration = declaration_of(op.record)
    options = dict(declaration.examples[0].arguments)
    names = [given.name for given in declaration.inputs if given.name in options]
    if op.record.layers:
        options[names[-1]] = [options[names[-1]][0]] * 3
    values = [normal(*np.shape(options.pop(name))) for name in names]
    return lambda *xs: tuple(leaves([op(**dict(zip(names, xs, strict=True)), **options)])), values


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape)


SCANS = """
cell:
  inputs: {x: float, h: float, w: list(2)}
  random: {noise: normal}
  stabilize: false
  outputs:
    h_next: sin(x @ w[0].T + h @ w[1].T + noise / 10)
layered:
  scan: {cell: cell, over: x, carry: {h: h_next}, emit: h_next, layers: true}
leaky_cell:
  inputs: [h, x, rate]
  stabilize: false
  outputs:
    h_next: rate * h + sin(x * h)
leaky:
  scan: {cell: leaky_cell, over: x, axis: 1, carry: {h: h_next}, emit: h_next}
"""


class Scan(NamedTuple):
    function: object
    """From `values`, and options, to a flat tuple of results."""
    values: list
    gradients: object
    """From cotangents to the gradients of `values`, by the op's own pullback on NumPy arrays."""


@pytest.fixture(scope="session")
def scans():
    return opgen.compile(SCANS)


@pytest.fixture(params=["plain", "layered"])
def scan(request, scans, normal):
    if request.param == "plain":
        values = [normal(2), normal(2, 3, 2), normal(2)]
        return Scan(scans.leaky, values, lambda seeds: scans.leaky.vjp(*values)[1](*seeds))

    def nested(hx, w, x0, x1):
        return 2, 0.25, hx, [[w[0], w[1]], [w[2], w[1]]], [x0, x1]

    def function(*xs, rng=7):
        hy, ys = scans.layered(*nested(*xs), rng=rng)
        return hy, *ys

    def gradients(seeds):
        hx, ((a, b), (c, d)), xs = scans.layered.vjp(*nested(*values), rng=7)[1](
            seeds[0], seeds[1:]
        )
        return hx, np.stack([a, b + d, c]), *xs

    values = [normal(2, 2, 2), normal(3, 2, 2), normal(2, 2), normal(1, 2)]
    return Scan(function, values, gradients)
