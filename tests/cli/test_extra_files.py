"""An op's extra file is loaded on first use, and what two files share is printed once."""

import importlib
import sys

import numpy as np
import pytest

import opgen
from opgen.compiler import compile_op
from opgen.runtime import extra
from opgen.spec import load_text
from opgen.stabilize import Stabilizer

CELL = """\
cell:
  inputs: {h: float, x: float, w: float}
  stabilize: false
  outputs: {h_next: h @ w + 2 * x}
"""
SCAN = "steps:\n  scan: {cell: cell, over: x, carry: {h: h_next}, emit: h_next}\n"
RUN = "ops.steps([[1.0]], [[[1.0]], [[1.0]]], [[3.0]])[0].item()"


@pytest.fixture
def imported(project, monkeypatch):
    """The module of the op `cube`."""
    monkeypatch.syspath_prepend(project.path)
    with opgen.config(backend="numpy"):
        yield importlib.import_module("generated.cube")
    for name in [name for name in sys.modules if name.partition(".")[0] == "generated"]:
        del sys.modules[name]


def test_a_call_and_its_gradient_do_not_need_it(project, imported):
    (project / "generated/_cube_extra.py").unlink()
    assert imported.cube.vjp(2.0)[1](1.0) == (12,)
    with pytest.raises(ImportError, match=r"_cube_extra\.py, which is missing"):
        imported.cube.jvp([2.0], [1.0])
    project.opgen("build")
    assert imported.cube.jvp([2.0], [1.0]) == (8, 12)


def test_one_from_a_later_build_is_refused_until_the_op_is_imported_again(project, imported):
    project.edit("specs/ops.yaml", "x**3", "x**4")
    project.opgen("build")
    with pytest.raises(ImportError, match="from another build"):
        imported.cube.jvp([2.0], [1.0])
    assert importlib.reload(imported).cube.jvp([2.0], [1.0]) == (16, 32)


def test_an_op_with_no_files_runs_its_extra_text_once_and_only_when_asked(monkeypatch):
    f = opgen.compile("f: {inputs: [x], outputs: {y: x * x}}").f
    names, run = [], extra.run_module
    monkeypatch.setattr(extra, "run_module", lambda *a, **k: names.append(a[0]) or run(*a, **k))
    x = np.array([3.0])
    assert f.vjp(x)[1](x) == (18,) and names == []
    assert (f.jvp([x], [x])[1], f.hvp([x], x, [x])[0]) == (18, 18)
    assert names == ["_f_extra"]


def test_no_op_can_have_its_name(empty):
    empty.write("specs/ops.yaml", "_cube_extra: {inputs: [x], outputs: {y: x}}")
    assert "not a valid op name" in empty.opgen("build", status=2)


@pytest.mark.parametrize("cell", [CELL, CELL.replace("@", "*")])
def test_a_scan_s_module_does_not_need_its_cell_s(empty, cell):
    empty.write("specs/ops.yaml", cell + SCAN)
    empty.opgen("build")
    assert "import cell" not in (empty / "generated/steps.py").read_text()
    assert empty.evaluate(RUN) == "17.0"


def test_a_bidirectional_scan_imports_the_programs_of_its_twin_while_it_has_one(empty):
    scan = "{cell: cell, over: x, carry: {h: y}, emit: y, layers: true"
    cell = "cell: {inputs: [x, h], stabilize: false, outputs: {y: x + 2 * h}}\n"
    both = f"both: {{scan: {scan}, bidirectional: true}}}}\n"
    call = "ops.both(1, 0, np.ones((2, 1, 1)), np.ones((2, 1, 1)))[1][0].tolist()"
    for twin in (f"one: {{scan: {scan}}}}}\n", ""):
        empty.write("specs/ops.yaml", cell + twin + both)
        empty.opgen("build")
        assert ("from .one import" in (empty / "generated/both.py").read_text()) == bool(twin)
        assert empty.evaluate(call) == "[[3.0, 7.0]]"
        assert "def value" in empty.opgen("show", "both", "--source", "numpy")


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_it_takes_from_the_module_what_differs_only_in_its_names(backend):
    (declaration,) = load_text("f: {inputs: [x], stabilize: false, outputs: {y: x * sin(x)}}")
    source = compile_op(declaration, Stabilizer()).source
    assert '_MODULE.vjp, "d_y", rt.kernel(rt.renamed(_MODULE._VJP_C, "d_x x", "d_y"))' in source
    x, tangent = np.array([0.5, 2.0]), np.array([3.0, -1.0])
    with opgen.config(backend=backend):
        _, change = extra.run_module("f", source).jvp([x], [tangent])
    np.testing.assert_allclose(change, tangent * (np.sin(x) + x * np.cos(x)))


def test_it_can_be_imported_like_any_module(imported):
    assert "cube:" in importlib.import_module("generated._cube_extra").EXTRA.spec
