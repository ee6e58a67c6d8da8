"""Specs from dicts, paths and Python files, and back from ops."""

import importlib

import numpy as np
import pytest

import opgen
import opgen.ops
from opgen.build import build
from opgen.project import find_project
from opgen.runtime.folders import folder_of
from opgen.spec import load_files, load_text


def test_a_dict_and_a_path(tmp_path):
    body = {"inputs": {"x": float}, "params": {"no": 1e-5}, "outputs": {"y": "maximum(x, no)"}}
    op = opgen.compile({"f": body}).f
    (tmp_path / "f.yaml").write_text(op.spec)
    assert op(0.0) == opgen.compile(tmp_path / "f.yaml").f(0.0) == 1e-5
    with pytest.raises(opgen.SpecError, match="missing.yaml.*cannot read"):
        opgen.compile(tmp_path / "missing.yaml")
    with pytest.raises(opgen.SpecError, match="for a file, pass Path"):
        opgen.compile("specs/f.yaml")


def test_every_shipped_spec_declares_its_op_again():
    for declared in load_files(sorted(folder_of("opgen.specs").glob("*.yaml"))):
        again = load_text(getattr(opgen.ops, declared.name).spec)[0]
        assert (again.name, again.call_text) == (declared.name, declared.call_text)
        assert [v.outputs for v in again.variants] == [v.outputs for v in declared.variants]


def test_latex():
    assert r"\frac{\partial y}{\partial x} &= \operatorname{cos}" in opgen.ops.sin._repr_latex_()
    assert r"\sqrt{" in opgen.ops.rms_norm._repr_latex_()
    held = "f: {inputs: {x: 'float[t]'}, outputs: {'h[t]': 'where(x < 0, h[t - 1], x)'}}"
    assert opgen.compile(held).f._repr_latex_().count("x < 0") == 2


def test_a_build_takes_python_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[tool.opgen]\nspecs = ["m.py"]\noutput = "from_py"\n')
    (tmp_path / "m.py").write_text(
        "import numpy as np, opgen\n"
        "@opgen.op\n"
        "def gate(x: 'float[..., d]', *, scale=2.0):\n"
        "    a, b = np.split(x, 2, axis=-1)\n"
        "    return scale * a * b\n"
    )
    assert build(find_project()).compiled == ["gate"]
    gate = importlib.import_module("from_py").gate
    np.testing.assert_array_equal(gate(np.arange(4.0), scale=3.0), [0, 9])
    with pytest.raises(ValueError, match="length"):
        gate(np.arange(5.0))
    assert not build(find_project(), check=True).changes
    (tmp_path / "m.py").write_text("import opgen\n1 / 0\n")
    with pytest.raises(opgen.SpecError, match="m.py:2:1: ZeroDivisionError"):
        build(find_project())


def test_a_choice_inside_a_condition_is_typeset_without_solving_it():
    spec = """f:
      inputs: {x: "float[d]"}
      outputs: {y: "x * (len(d) // where(sigmoid(len(d) // 2) > 0.1, 2, sigmoid(len(d) // 2)))"}
      stabilize: false"""
    op = opgen.compile(spec).f
    assert r"\operatorname{where}" in op.__doc__
    np.testing.assert_array_equal(op(np.ones(6)), 3)
