import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
SPEC = "gate: {inputs: [x, w], outputs: {y: relu(x) * w}}\n"


def test_every_package_is_listed():
    found = {
        ".".join([package, *marker.parent.relative_to(ROOT / folder).parts])
        for package, folder in SETUPTOOLS["package-dir"].items()
        for marker in (ROOT / folder).rglob("*.py")
    }
    assert found == set(SETUPTOOLS["packages"])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with opgen installed from a wheel. A copy is built, to keep the checkout clean."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for folder in SETUPTOOLS["package-dir"].values():
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    command = [sys.executable, "-m", "pip", "install", *options, "--target", site, source]
    subprocess.run(command, check=True)
    return site


@pytest.fixture
def user(site, empty):
    """Without `site`, Python finds the dependencies but not the editable install."""
    empty.interpreter = [sys.executable, "-S"]
    libraries = [path for path in sys.path if path.endswith("-packages")]
    empty.environment = {"PYTHONPATH": os.pathsep.join([str(site), *libraries])}
    empty.write("specs/ops.yaml", SPEC)
    empty.opgen("build")
    return empty


def test_the_wheel_has_every_data_file(site):
    for package, folder in SETUPTOOLS["package-dir"].items():
        installed = site.joinpath(*package.split("."))
        files = [p for p in (ROOT / folder).rglob("*") if p.is_file()]
        files = [p for p in files if "__pycache__" not in p.parts]
        assert not [p for p in files if not (installed / p.relative_to(ROOT / folder)).exists()]


def test_the_wheel_builds_a_spec_and_runs_it_natively(user, site):
    user.environment["OPGEN_BACKEND"] = "native"
    code = (
        "import numpy as np, opgen; from generated import gate; from opgen.ops import relu\n"
        "x = np.array([-1.0, 2.0])\n"
        "print(opgen.__file__, gate(x, x), gate.vjp(x, x)[1](x)[0], relu(x))"
    )
    assert user.python("-c", code) == f"{site}/opgen/__init__.py [-0.  4.] [0. 4.] [0. 2.]\n"


def test_a_change_to_opgen_is_noticed_but_alters_files_only_if_its_output_does(user, site):
    def change(name, old, new):
        path = site / "opgen" / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    before = user.files()
    change("names.py", '"""Unique', '"""Fresh, unique')
    assert "compiled gate" in user.opgen("build")
    assert user.files() == before

    change("specs/activations.yaml", "where(x <= 0, 0, x)", "where(x <= 1, 0, x)")
    assert "gate.py: out of date" in user.opgen("build", "--check", status=1)
    change("specs/activations.yaml", "where(x <= 1, 0, x)", "where(x <= 0, 0, x)")

    change("templates/package.py.jinja", "Ops with", "Operations with")
    assert "__init__.py: out of date" in user.opgen("build", "--check", status=1)
