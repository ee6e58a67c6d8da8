"""The text of generated tests."""

import subprocess
import sys

import pytest

from opgen.compiler import compile_op
from opgen.runtime.extra import PAGE_BREAK
from opgen.stabilize import Stabilizer
from opgen.testing import render_tests, targets

CUBE = "cube: {inputs: [x], stabilize: false, outputs: {y: x**3}, examples: [{x: 2, y: 8}]}"
WARNINGS = ["cube: the float32 gradient: off by 90 ULP"]


def test_runs_under_plain_pytest(declare, tmp_path):
    package, tests = tmp_path / 'odd "root"' / "mine", tmp_path / "tests"
    package.mkdir(parents=True)
    tests.mkdir()
    module, extra = compile_op(declare(CUBE), Stabilizer()).source.split(PAGE_BREAK)
    (package / "__init__.py").write_text(module)
    (package / "_cube_extra.py").write_text(extra)
    (tests / "test_cube.py").write_text(render_tests(declare(CUBE), "mine", '../odd "root"'))
    command = [sys.executable, "-m", "pytest", "-q", "-k", "numpy-float32", "tests"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert "8 passed" in run.stdout


@pytest.mark.parametrize(("root", "warnings"), [(None, ()), ("../..", WARNINGS)])
@pytest.mark.parametrize("command", ["check --select E,F,W,I,B", "format --check"])
def test_is_ruff_clean(declare, root, warnings, command):
    pytest.importorskip("ruff")
    run = subprocess.run(
        [sys.executable, "-m", "ruff", *command.split(), "--isolated", "-"],
        input=render_tests(declare(CUBE), "generated", root, warnings),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout


def test_names_what_the_build_warned_about(declare):
    assert "inexact" not in render_tests(declare(CUBE), "generated", None)
    assert '"float32 gradient",' in render_tests(declare(CUBE), "generated", None, WARNINGS)


def test_the_environment_turns_on_the_full_matrix(monkeypatch):
    monkeypatch.delenv("OPGEN_TEST_FULL", raising=False)
    assert targets(layouts=True) == ["numpy-float32", "numpy-float64"]
    monkeypatch.setenv("OPGEN_TEST_FULL", "1")
    assert "cuda-bfloat16" in targets(layouts=True)
