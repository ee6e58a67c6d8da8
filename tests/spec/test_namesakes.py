"""A call with a library's prefix computes what that library does, or is refused."""

import pkgutil
import warnings

import numpy as np
import pytest

from opgen.errors import SpecError
from opgen.graph.walk import topological
from opgen.spec import library, loader, prefixes, vocabulary
from opgen.spec.problems import Problems

ARRAYS = {
    "a": np.array([[-1.5, 0.3, 2.5], [0.7, -0.4, 0.1]]),
    "b": np.array([[0.5, 0.25, 0.2], [0.9, 0.3, 0.6]]),
    "c": np.array([[1.5, 2.25, 3.0], [4.0, 1.1, 2.5]]),
}
ALONG_AXES = ("cumsum", "load", "position", "scan", "spread")
FLOAT32 = {"rtol": 3e-6, "atol": 1e-6}
CALLS = ["a", "c", "a, b", "b, c", "a, 1", "a, 0.5", "2, c", "a, b, c", "a, 0.5, 1"]
# Each prefix, what has its functions, and what makes its arrays. A method's prefix is its operand.
LIBRARIES = [
    ("np", "numpy", "numpy:array"),
    ("scipy.special", "scipy.special", "numpy:array"),
    ("", "numpy:ndarray", "numpy:array"),
    ("torch", "torch", "torch:tensor"),
    ("torch.special", "torch.special", "torch:tensor"),
    ("F", "torch.nn.functional", "torch:tensor"),
    ("", "torch:Tensor", "torch:tensor"),
    ("jax.nn", "jax.nn", "jax.numpy:array"),
    ("jax.lax", "jax.lax", "jax.numpy:array"),
]


@pytest.fixture
def disagreements(declare, evaluate, monkeypatch):
    shipped = library.shipped(Problems())
    monkeypatch.setattr(loader, "shipped", lambda problems: shipped)

    def compare(prefix, owner, make, names=None):
        pytest.importorskip(owner.partition(":")[0])
        owner, make = pkgutil.resolve_name(owner), pkgutil.resolve_name(make)
        names = names or [n for n in sorted({*vocabulary.BUILT_IN, *shipped}) if hasattr(owner, n)]
        for name, call in ((name, call) for name in names for call in CALLS):
            first, _, rest = call.partition(",")
            text = f"{prefix}.{name}({call})" if prefix else f"({first}).{name}({rest})"
            given = [make(ARRAYS[x]) if x in ARRAYS else eval(x) for x in call.split(", ")]
            try:
                with warnings.catch_warnings(action="ignore"):
                    theirs = np.asarray(getattr(owner, name)(*given), float)
            except Exception:  # Most of these calls mean nothing to the library.
                continue
            try:
                op = declare(text, "[a, b, c]")
            except SpecError:
                continue
            nodes = topological(op.variants[0].outputs)
            if op.draws or op.leaves_frame or any(node.op in ALONG_AXES for node in nodes):
                continue  # The small evaluator has none of these.
            ours = evaluate(op, **ARRAYS)
            finite = np.isfinite(theirs)  # At a pole, libraries differ over inf and NaN.
            if ours.shape != theirs.shape or not np.allclose(
                ours[finite], theirs[finite], **FLOAT32
            ):
                yield text

    return lambda *arguments: list(compare(*arguments))


@pytest.mark.parametrize("row", LIBRARIES, ids=lambda row: row[1])
def test_every_shared_name(row, disagreements):
    assert disagreements(*row) == []


def test_a_namesake_that_is_not_listed_is_found(disagreements, monkeypatch):
    monkeypatch.setattr(prefixes, "default_of", lambda *call: None)
    assert "scipy.special.softmax(a)" in disagreements(*LIBRARIES[1], ["softmax"])
