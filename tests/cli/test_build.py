import re
import shutil

import pytest

ONE_CORE = "import os; os.sched_getaffinity = lambda pid: {0}"
HEAVY = ("sympy", "jinja2", "yaml", "mpmath", "cupy")
TINY = "tiny: {inputs: [x], outputs: {y: -x}}\n"


def compiled(printed):
    return sorted(re.findall(r"\] compiled (\w+)", printed))


def test_a_build_gives_a_package_that_runs(first_build):
    assert compiled(first_build.printed) == ["cube", "scale", "shifted", "soft"]
    assert first_build.evaluate("ops.shifted(np.array([1.0, 2.0]))") == "[3. 5.]"
    assert (first_build / "tests/generated/test_cube.py").exists()
    assert "expm1" in (first_build / "generated/opgen.lock").read_text()


def test_importing_an_op_loads_no_other_op_and_no_compiler(first_build):
    code = "import sys; from generated import cube; print(*sys.modules)"
    loaded = set(first_build.python("-c", code).split())
    assert {name for name in loaded if name.startswith("generated.")} == {"generated.cube"}
    assert loaded.isdisjoint(HEAVY)


def test_a_build_with_nothing_to_do_loads_no_compiler(project):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    printed = project.opgen("build", prelude=report)
    assert "up to date" in printed
    assert set(printed.split()).isdisjoint(HEAVY)


def test_an_edit_compiles_only_that_op_and_its_callers(project, empty):
    assert project.evaluate("ops.shifted(np.ones(1))") == "[3.]"
    project.edit("specs/ops.yaml", "by: 2.0", "by: 3.0")
    assert compiled(project.opgen("build")) == ["scale", "shifted"]
    assert project.evaluate("ops.shifted(np.ones(1))") == "[4.]"

    shutil.copytree(project / "specs", empty / "specs")
    empty.environment = {"PYTHONHASHSEED": "2"}
    empty.opgen("build", prelude=ONE_CORE)
    assert empty.files() == project.files()


def test_a_removed_op_takes_its_files_and_leaves_those_of_the_user(project):
    project.write("generated/helpers.py", "x = 1\n")
    shutil.copy(project / "generated/soft.py", project / "generated/my_soft.py")
    project.write("specs/ops.yaml", TINY)
    assert "removed generated/soft.py" in project.opgen("build")
    kept = {"__init__.py", "opgen.lock", "tiny.py", "helpers.py", "my_soft.py"}
    assert set(project.files("generated")) == {*kept, "_tiny_extra.py"}
    assert set(project.files("tests/generated")) == {"test_tiny.py"}
    assert "expm1" not in (project / "generated/opgen.lock").read_text()


def test_check_passes_on_a_fresh_clone_and_writes_nothing(project):
    shutil.rmtree(project / "generated/__pycache__")
    for path in (project / "generated").iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    before = project.files()
    assert len(compiled(project.opgen("build", "--check"))) == 4
    assert project.files() == before
    assert not (project / "generated/__pycache__").exists()


def test_check_names_each_stale_file(project):
    project.edit("specs/ops.yaml", "x**3", "x**4")
    project.edit("generated/scale.py", "def value(", "def mine(")
    (project / "tests/generated/test_soft.py").unlink()
    before = project.files()
    printed = project.opgen("build", "--check", status=1)
    assert "cube.py: out of date" in printed
    assert "scale.py: edited by hand" in printed
    assert "test_soft.py: missing" in printed
    assert project.files() == before


def test_a_spec_saved_during_a_build_is_not_taken_for_built(project):
    project.edit("specs/ops.yaml", "x**3", "x**4")
    save_late = (
        "import opgen.spec, pathlib\n"
        "load, spec = opgen.spec.load_files, pathlib.Path('specs/ops.yaml')\n"
        "def late(paths):\n"
        "    spec.write_text(spec.read_text().replace('x**4', 'x**5'))\n"
        "    return load(paths)\n"
        "opgen.spec.load_files = late"
    )
    project.opgen("build", prelude=save_late)
    project.edit("specs/ops.yaml", "x**5", "x**4")
    assert compiled(project.opgen("build")) == ["cube"]


def test_a_damaged_ledger_only_costs_time(project):
    before = project.files()
    project.write("generated/__pycache__/opgen-ledger.json", '{"settings": ')
    assert len(compiled(project.opgen("build"))) == 4
    assert project.files() == before


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("bad:\n  inputs: [x]\n  outputs:\n    y: exq(x)\n", r"more.yml:4:8: .*\n.*\n *\^"),
        ("\naux: {inputs: [x], outputs: {y: x}}\n", "more.yml:2:1: `aux` cannot be a module"),
        ("__init__: {inputs: [x], outputs: {y: x}}\n", "more.yml:1:1: "),
    ],
)
def test_a_bad_spec_is_positioned_and_changes_nothing(project, spec, message):
    project.write("specs/more.yml", spec)
    before = project.files()
    assert re.search(message, project.opgen("build", status=2))
    assert project.files() == before


def test_names_of_the_package_machinery_are_ordinary_op_names(empty):
    names = ["typing", "package", "record", "np", "TYPE_CHECKING", "tests"]
    empty.write("specs/ops.yaml", "".join(TINY.replace("tiny", name) for name in names))
    empty.opgen("build")
    results = empty.evaluate(f"[float(getattr(ops, name)(np.ones(()))) for name in {names}]")
    assert results == str([-1.0] * len(names))


def test_another_package_keeps_its_tests_apart(project):
    before = project.files("tests")
    project.write("other.yaml", TINY.replace("tiny", "cube"))
    project.opgen("build", "other.yaml", "-o", "other")
    assert "from other import cube" in (project / "other/tests/test_cube.py").read_text()
    arguments = ("build", "other.yaml", "-o", "other", "--tests", "tests/generated")
    assert "tests another package, `generated`" in project.opgen(*arguments, status=2)
    assert project.files("tests") == before


def test_settings_are_found_from_a_subfolder(empty):
    settings = 'specs = ["math/a.yaml"]\noutput = "src/lib/ops"\ntests = "checks"\n'
    empty.write("pyproject.toml", f"[tool.opgen]\n{settings}")
    empty.write("math/a.yaml", TINY)
    empty.write("src/lib/__init__.py", "")
    empty.opgen("build", prelude="import os; os.chdir('math')")
    tests = (empty / "checks/test_tiny.py").read_text()
    assert "from lib.ops import tiny" in tests
    assert '"../src"' in tests


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ("", (), "specs: no such file or folder"),
        ("", ("cube",), "name spec files here, not ops"),
        ("", (".",), "no .yaml or .yml file"),
        ("", ("-o", "my-ops"), "could not import a package named `my-ops`"),
        ("", ("-o", "math"), "`math` is another package's name"),
        ("[tool.opgen]\nouput = 'x'", (), "no setting `ouput`"),
        ("[tool.opgen]\noutput = 1", (), "must be a string"),
        ("[tool.opgen", (), "pyproject.toml: "),
    ],
)
def test_bad_usage(empty, settings, arguments, message):
    empty.write("pyproject.toml", settings)
    assert message in empty.opgen("build", *arguments, status=2)
    assert list(empty.files()) == ["pyproject.toml"]


def test_a_package_offers_hand_written_functions_beside_its_ops(project):
    project.write("pyproject.toml", '[tool.opgen]\nexports = ["math.hypot"]\n')
    project.opgen("build")
    assert project.evaluate("ops.hypot(3, 4), ops.cube(2.0)") == "5.0 8.0"
