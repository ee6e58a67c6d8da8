"""A build that meets a foreign file, a full disk, a signal or another build."""

import signal

import pytest

SMALL_FILES = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
AT_SECOND_RENAME = """
import os, signal
replace, calls = os.replace, []
def faulty(*paths):
    if ".opgen-staging" in str(paths[0]):
        calls.append(paths)
        if len(calls) == 2:
            {fault}
    replace(*paths)
os.replace = faulty
"""


@pytest.fixture
def edited(project):
    """Its next build replaces two modules, adds an op and removes one."""
    project.edit("specs/ops.yaml", "by: 2.0", "by: 3.0")
    project.edit("specs/ops.yaml", "cube:", "third:")
    return project


def test_a_foreign_file_is_never_replaced(edited):
    edited.write("generated/third.py", "mine = True\n")
    before = edited.files()
    assert "third.py: opgen did not write this file" in edited.opgen("build", status=2)
    assert edited.files() == before


def test_an_edit_by_hand_is_kept_in_a_backup(project):
    original = (project / "generated/cube.py").read_text()
    project.write("generated/cube.py", original + "# mine\n")
    project.write("generated/cube.py.bak", "an earlier backup")
    assert "cube.py was edited by hand" in project.opgen("build")
    assert (project / "generated/cube.py").read_text() == original
    assert (project / "generated/cube.py.bak").read_text() == "an earlier backup"
    assert (project / "generated/cube.py.2.bak").read_text() == original + "# mine\n"


@pytest.mark.parametrize(
    "fault",
    [SMALL_FILES, AT_SECOND_RENAME.format(fault="raise OSError(5, 'Input/output error')")],
    ids=["write", "rename"],
)
def test_a_failing_disk_changes_nothing(edited, fault):
    before = edited.files()
    edited.environment = {"PYTHONDONTWRITEBYTECODE": "1"}
    assert "Nothing was changed" in edited.opgen("build", prelude=fault, status=2)
    assert edited.files() == before


def test_a_signal_waits_until_every_file_is_in_place(edited):
    fault = AT_SECOND_RENAME.format(fault="signal.raise_signal(signal.SIGTERM)")
    edited.opgen("build", prelude=fault, status=-signal.SIGTERM)
    assert edited.evaluate("ops.__all__, ops.shifted(np.ones(1))").endswith("'third'] [4.]")


def test_a_killed_build_leaves_a_working_package_and_the_next_one_finishes(edited):
    fault = AT_SECOND_RENAME.format(fault="signal.raise_signal(signal.SIGKILL)")
    edited.opgen("build", prelude=fault, status=-signal.SIGKILL)
    assert edited.evaluate("len([getattr(ops, name)(np.ones(1)) for name in ops.__all__])") == "4"
    edited.opgen("build")
    assert not [name for name in edited.files() if "staging" in name or "cube" in name]
    assert edited.evaluate("ops.shifted(np.ones(1)), ops.third(np.ones(1))") == "[4.] [1.]"


def test_racing_builds_leave_the_ops_of_both(empty):
    for name in "ab":
        ops = (f"{name}{n}: {{inputs: [x], outputs: {{y: -x}}}}\n" for n in range(3))
        empty.write(f"{name}.yaml", "".join(ops))
    # Each waits in the middle of its renames, long enough for the other to arrive.
    slow = AT_SECOND_RENAME.format(fault="import time; time.sleep(0.5)")
    program = f"{slow}\nfrom opgen.cli import main\nmain()"
    for racer in [empty.start("-c", program, "build", f"{name}.yaml") for name in "ab"]:
        printed = racer.communicate()[0]
        assert racer.returncode == 0, printed
    names = empty.evaluate("*ops.__all__").split()
    assert len(names) == 6
    assert set(empty.files("generated")) == {
        "__init__.py",
        "opgen.lock",
        *(f"{n}.py" for n in names),
        *(f"_{n}_extra.py" for n in names),
    }
    assert set(empty.files("tests/generated")) == {f"test_{name}.py" for name in names}


def test_a_first_build_that_fails_leaves_no_folder(empty):
    empty.write("specs/ops.yaml", "f: {inputs: [x], outputs: {y: -x}}\n")
    before = empty.files()
    fault = AT_SECOND_RENAME.format(fault="raise OSError(5, 'Input/output error')")
    assert "Nothing was changed" in empty.opgen("build", prelude=fault, status=2)
    assert empty.files() == before
