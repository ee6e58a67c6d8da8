"""`old_project` is as commit d4d63d1 built it, for runtime interface 2. Never build or edit it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opgen.runtime.record import INTERFACE

OWN_FILES = {
    "generated/notes.py": "# Not opgen's.\n",
    "tests/generated/test_mine.py": "def test_mine():\n    assert 1 + 1 == 2\n",
}
OTHER = "other:\n  inputs: [x]\n  outputs:\n    y: 2 * x\n"


def python(folder, *arguments):
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return result.returncode, result.stdout


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.fixture
def project(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "old_project", tmp_path / "project")
    for name, text in OWN_FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    "code",
    [
        "import generated",
        "import generated.leak",
        "from generated.decay import decay",
        "import tests.generated.test_leak",
        "import tests.generated.test_decay",
        "import opgen.runtime.moved_away",
        "from opgen.runtime.recurrent import moved_away",
        "from opgen.testing import MovedAway",
    ],
)
def test_importing_says_to_build(project, code):
    program = f"try:\n    {code}\nexcept ImportError as error:\n    print(error)"
    status, printed = python(project, "-c", program)
    assert status == 0 and "run `opgen build`" in printed


def test_a_build_upgrades_it(project):
    before = contents(project)
    assert python(project, "-m", "opgen", "build", "--check")[0] == 1
    status, printed = python(project, "-m", "opgen", "build")
    assert status == 0 and "warning" not in printed, printed

    after = contents(project)
    own = {*OWN_FILES, "pyproject.toml", "specs/ops.yaml"}
    assert {name for name in before if after[name] == before[name]} == own
    assert not [name for name in after if name.endswith(".bak")]
    assert python(project, "-m", "opgen", "build", "--check")[0] == 0

    code = (
        "import generated as ops, numpy as np, opgen\n"
        "with opgen.config(backend='numpy'):\n"
        "    print(ops.leak(-1e-20), *ops.decay(np.array([4.0]), np.array([[1.0], [2.0]]))[0])"
    )
    assert python(project, "-c", code)[1].split() == ["-5e-21", "3.5"]
    chosen = "is_current or mine or (values and numpy and float64)"
    status, printed = python(project, "-m", "pytest", "-q", "-k", chosen)
    assert status == 0, printed


def test_a_build_of_one_file_leaves_no_old_module_in_a_new_package(project):
    (project / "specs/other.yaml").write_text(OTHER)
    before = contents(project)
    status, printed = python(project, "-m", "opgen", "build", "specs/other.yaml")
    assert status == 2 and "decay, decay_cell, leak" in printed and "`opgen build`" in printed
    assert contents(project) == before


def test_packing_it_says_to_build(project):
    status, printed = python(project, "-m", "opgen", "wheel", "generated")
    assert status == 2 and "run `opgen build`" in printed


def test_a_package_that_needs_a_newer_runtime_says_so(project):
    path = project / "generated/__init__.py"
    path.write_text(path.read_text().replace("interface(2,", f"interface({INTERFACE + 1},"))
    printed = python(project, "-c", "import generated")[1]
    assert "ImportError" in printed and "Upgrade opgen" in printed
