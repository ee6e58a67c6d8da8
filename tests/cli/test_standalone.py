"""Packages that run where opgen is not."""

import shutil
import subprocess
import sys

import pytest

from opgen.build import build
from opgen.project import ProjectError, find_project

SPEC = """
noisy:
  doc: |
    Text stays as it is:
    from opgen.runtime import this
  inputs: [x]
  random: {u: uniform}
  stabilize: false
  outputs: {y: x**3 + 0 * erf(u)}
"""
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys({}))
import numpy as np
from first import noisy
from outer.second import noisy as other
x = np.array([1.0, 2.0])
"""
ALL_BUT_NUMPY = [
    "opgen",
    "sympy",
    "mpmath",
    "yaml",
    "jinja2",
    "platformdirs",
    "filelock",
    "scipy",
    "ml_dtypes",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("standalone")
    (root / "ops.yaml").write_text(SPEC)
    (root / "outer").mkdir()
    build(project_in(root, standalone=True))
    for name in ("first", "outer/second"):
        shutil.copytree(root / "built", root / name)
    return root


def project_in(root, **options):
    return find_project([root / "ops.yaml"], root / "built", root / "tests", **options)


def run(folder, missing, script, before=""):
    program = before + WITHOUT.format(missing) + script
    command = [sys.executable, "-W", "error::UserWarning", "-c", program]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_two_packages_need_only_numpy(folder):
    script = """
import pickle
from first._opgen import config
for backend in "native", "numpy":
    with config(backend=backend):
        for op in noisy, other, pickle.loads(pickle.dumps(noisy)):
            y, pullback = op.vjp(x, rng=1)
            assert y.tolist() == [1, 8] and pullback(np.ones(2))[0].tolist() == [3, 12]
assert other.hvp((x,), np.ones(2), (np.ones(2),))[0].tolist() == [6, 12]
assert "from opgen.runtime import this" in noisy.__doc__
"""
    run(folder, ALL_BUT_NUMPY, script)


def test_they_take_tensors(folder):
    script = """
import torch
t = torch.tensor(x, requires_grad=True)
both = lambda t: (noisy(t) + other(t)).sum()
torch.compile(both, backend="aot_eager", fullgraph=True)(t).backward()
assert t.grad.tolist() == [6, 24]
try:
    y = both(t)
    for _ in range(3):
        y = torch.autograd.grad(y, t, create_graph=True)[0].sum()
except ImportError as error:
    assert "Install opgen" in str(error)
else:
    raise AssertionError("a third derivative needs the compiler")
"""
    run(folder, ["opgen"], script)


def test_they_take_jax_arrays(folder):
    script = """
import jax
both = lambda t: (noisy(t, rng=1) + other(t, rng=jax.random.key(0))).sum()
assert jax.jit(jax.grad(both))(x).tolist() == [6, 24]
"""
    run(folder, ["opgen", "sympy", "yaml"], script)


def test_they_take_cupy_arrays(folder, cupy):
    """opgen is loaded only to simulate a GPU, and is then hidden."""
    before = """
from opgen.testing import cuda
cuda.require_device()
import sys, cupy
sys.modules.update({name: None for name in sys.modules if name.partition(".")[0] == "opgen"})
"""
    script = """
assert type(noisy.core).__module__.startswith("first.")
for op in noisy, other:
    y, pullback = op.vjp(cupy.asarray(x), rng=1)
    assert y.get().tolist() == [1, 8] and pullback(cupy.ones(2))[0].get().tolist() == [3, 12]
"""
    run(folder, [], script, before)


def test_the_opgen_that_built_it_takes_over(folder):
    script = """
import opgen
assert opgen.grad(opgen.grad(opgen.grad(noisy)))(1.0) == 6
"""
    run(folder, [], script)


def test_it_stays_standalone_until_told(folder):
    outcome = build(project_in(folder), check=True)
    assert not outcome.changes and not outcome.has_new_runtime
    (folder / "built/_opgen/wiring.py").unlink()
    assert build(project_in(folder), check=True).has_new_runtime
    build(project_in(folder, standalone=False))
    assert not (folder / "built/_opgen").exists()
    (folder / "built/_opgen").mkdir()
    (folder / "built/_opgen/mine.py").touch()
    with pytest.raises(ProjectError, match="did not write"):
        build(project_in(folder, standalone=True))
