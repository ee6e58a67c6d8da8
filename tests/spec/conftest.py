"""Small helpers: a one-op spec from its parts, and an exact evaluator with reductions."""

import functools
import math

import mpmath
import numpy as np
import pytest

import opgen
from opgen.errors import SpecError
from opgen.graph.exact import evaluate_primitive, from_fraction
from opgen.graph.node import REDUCTIONS
from opgen.graph.walk import topological
from opgen.spec import load_text

FOLDS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "prod": np.prod}


def spec_text(formula="x", inputs="[x]", name="f", **sections):
    lines = [f"{name}:", f"  inputs: {inputs}", "  outputs:", f"    y: {formula}"]
    return "\n".join(lines + [f"  {key}: {text}" for key, text in sections.items()]) + "\n"


class Call:
    """One call of a declaration, in mpmath. Results keep their reduced axes."""

    def __init__(self, op, arguments):
        self.op = op
        self.given = {"train": True} | {p.name: p.default for p in op.params} | arguments
        self.rank = max(np.ndim(arguments.get(declared.name, 0)) for declared in op.inputs)
        self.variant = next(v for v in op.variants if all(map(self.selects, v.when.items())))

    def selects(self, setting):
        name, wanted = setting
        value = self.given.get(name)
        if any(declared.name == name for declared in self.op.inputs) and value is not None:
            return np.asarray(value).dtype.kind == (wanted or " ")[0]
        optional = any(p.name == name and p.optional for p in self.op.params)
        return wanted == (value is not None if optional else value)

    def positions(self, axes):
        found, frame = [], self.op.frame
        for axis in axes:
            if axis in frame:
                index, extra = frame.index(axis), self.rank - len(frame)
                start = index + extra * ("..." in frame[:index])
                found += range(start, start + 1 + extra * (axis == "..."))
            else:
                value = self.given[axis] if isinstance(axis, str) else axis
                found += range(self.rank) if value is None else np.atleast_1d(value).tolist()
        return tuple(sorted(axis % self.rank for axis in found))

    def leaf(self, node):
        name = node.attr[0]
        value = np.asarray(self.given[name], bool if node.kind == "bool" else float)
        forms = [form for i in self.op.inputs if i.name == name for form in i.forms]
        axes = next((form.axes for form in forms if form.kind == node.kind), None)
        if axes:
            own = self.positions(axes)
            value = np.expand_dims(value, [i for i in range(self.rank) if i not in own])
        value = value.reshape((1,) * (self.rank - value.ndim) + value.shape).astype(object)
        return value if node.kind == "bool" else np.frompyfunc(mpmath.mpf, 1, 1)(value)

    def outputs(self):
        values = {}
        for node in topological(self.variant.outputs, stop=lambda node: node.op == "custom"):
            args = [values.get(arg) for arg in node.args]
            axes = self.positions(node.attr) if node.op in (*REDUCTIONS, "size") else ()
            if node.op == "number":
                value = from_fraction(node.attr)
            elif node.op in ("array", "param"):
                value = self.leaf(node)
            elif node.op in ("custom", "hold", "result"):
                value = args[0]
            elif node.op == "size":
                value = mpmath.mpf(math.prod(args[0].shape[axis] for axis in axes))
            elif node.op == "pick":
                value = np.take_along_axis(args[0], args[1].astype(int), *axes)
            elif node.op in FOLDS:
                value = FOLDS[node.op](args[0], axes, keepdims=True)
            else:
                primitive = functools.partial(evaluate_primitive, node.op)
                value = np.frompyfunc(primitive, len(args), 1)(*args) if args else primitive()
            values[node] = value
        return [np.asarray(values[output]).astype(float) for output in self.variant.outputs]


@pytest.fixture
def evaluate():
    def first_output(op, **arguments):
        with mpmath.workprec(200), np.errstate(all="ignore"):
            return np.squeeze(Call(op, arguments).outputs()[0])

    return first_output


@pytest.fixture
def spec():
    return spec_text


@pytest.fixture
def declare():
    return lambda *args, **sections: load_text(spec_text(*args, **sections))[0]


@pytest.fixture
def error_of():
    def message(text):
        with pytest.raises(SpecError) as caught:
            load_text(text)
        return str(caught.value)

    return message


@pytest.fixture
def agrees():
    """Compares an op's value and gradient with NumPy code. A shape may be the array itself."""

    def check(op, reference, shapes):
        rng = np.random.default_rng(0)
        point = [rng.normal(size=s) if isinstance(s, tuple) else s for s in shapes]
        moves = [rng.normal(size=s) if isinstance(s, tuple) else 0 for s in shapes]
        with opgen.config(backend="numpy"):
            y, pullback = op.vjp(*point)
            np.testing.assert_allclose(y, np.asarray(reference(*point)), 1e-9, 1e-12, strict=True)
            gradients = pullback(seed := rng.normal(size=y.shape))
            up, down = (
                reference(
                    *(p + h * d if np.ndim(d) else p for p, d in zip(point, moves, strict=True))
                )
                for h in (1e-6, -1e-6)
            )
        slope = sum(np.sum(g * d) for g, d in zip(gradients, moves, strict=True) if g is not None)
        np.testing.assert_allclose(slope, np.sum(seed * (up - down)) / 2e-6, 1e-5, 1e-8)

    return check
