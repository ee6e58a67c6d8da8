"""A build removes no op that a spec file still holds, and the tests notice a stale build."""

import shutil

import pytest

OTHER = "other:\n  inputs: [x]\n  outputs:\n    y: log(1 + x)\n"


@pytest.mark.parametrize("ledger", [True, False])
def test_building_one_file_leaves_the_others(project, ledger):
    project.write("specs/b.yaml", OTHER)
    project.opgen("build")
    if not ledger:
        shutil.rmtree(project / "generated/__pycache__")
    before = project.files()
    project.opgen("build", "specs/b.yaml")
    assert project.files() == before
    project.edit("specs/b.yaml", "other", "renamed")
    assert "removed generated/other.py" in project.opgen("build", "specs/b.yaml")
    assert project.evaluate("ops.cube(2.0), ops.renamed(0.0)") == "8.0 0.0"
    project.opgen("build", "--check")


def test_an_op_from_outside_the_specs_stays_while_its_file_holds_it(project):
    project.write("extra.yaml", OTHER)
    project.opgen("build", "extra.yaml")
    for text in (OTHER, "other: [unfinished"):
        project.write("extra.yaml", text)
        assert "removed" not in project.opgen("build")
    assert project.evaluate("ops.cube(2.0), ops.other(0.0)") == "8.0 0.0"
    (project / "extra.yaml").unlink()
    assert "removed generated/other.py" in project.opgen("build")


def test_an_edit_fails_the_op_and_its_callers_until_it_is_built(project):
    arguments = ("-m", "pytest", "-q", "--assert=plain", "--tb=line", "-k", "is_current")
    project.edit("specs/ops.yaml", "cube:", "# A comment changes nothing.\ncube:")
    assert "4 passed" in project.python(*arguments)
    project.edit("specs/ops.yaml", "by * x", "by * x * x")
    printed = project.python(*arguments, status=1)
    assert "2 failed, 2 passed" in printed
    assert "run `opgen build`" in printed
    project.opgen("build")
    project.python(*arguments)
