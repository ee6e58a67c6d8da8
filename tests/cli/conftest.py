import os
import shutil
import subprocess
import sys

import pytest

from tests.cli import forked

SPEC = """\
scale:
  inputs: [x]
  params: {by: 2.0}
  outputs:
    y: by * x

shifted:
  inputs: [x]
  outputs:
    y: scale(x) + 1

cube:
  inputs: [x]
  outputs:
    y: x**3

soft:
  inputs: [x]
  outputs:
    y: exp(x) - 1
"""


def _checked(found, printed, status):
    assert found == status, printed
    assert "Traceback" not in printed
    return printed


class Folder:
    """A folder in which commands run, as a user would type them."""

    def __init__(self, path):
        self.path = path
        self.interpreter = [sys.executable]
        self.environment = {}

    def __truediv__(self, name):
        return self.path / name

    def write(self, name, text):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_text(text, encoding="utf-8")

    def edit(self, name, old, new):
        text = (self / name).read_text(encoding="utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    def start(self, *args):
        return subprocess.Popen(
            [*self.interpreter, *args],
            cwd=self.path,
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def python(self, *args, status=0):
        process = self.start(*args)
        printed = process.communicate()[0]
        return _checked(process.returncode, printed, status)

    def opgen(self, *args, status=0, prelude=""):
        """`prelude` runs first, in the same process, which is then a new interpreter."""
        if not prelude and not self.environment:
            return _checked(*forked.run(self.path, args), status)
        program = ["-c", f"{prelude}\nfrom opgen.cli import main\nmain()"]
        return self.python(*(program if prelude else ["-m", "opgen"]), *args, status=status)

    def evaluate(self, expression, package="generated"):
        code = (
            f"import numpy as np, opgen, {package} as ops\n"
            f"with opgen.config(backend='numpy'): print({expression})"
        )
        return self.python("-c", code).strip()

    def files(self, under="."):
        """Every file but Python's caches, and every folder, as None."""
        return {
            path.relative_to(self / under).as_posix(): path.read_bytes() if path.is_file() else None
            for path in (self / under).rglob("*")
            if "__pycache__" not in path.parts
        }


@pytest.fixture
def empty(tmp_path):
    (tmp_path / "empty").mkdir()
    return Folder(tmp_path / "empty")


@pytest.fixture(scope="session")
def first_build(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("first"))
    folder.write("specs/ops.yaml", SPEC)
    folder.environment = {"PYTHONHASHSEED": "1"}
    folder.printed = folder.opgen("build")
    folder.environment = {}
    return folder


@pytest.fixture
def project(first_build, tmp_path):
    """A built project of four small ops."""
    return Folder(shutil.copytree(first_build.path, tmp_path / "project"))
