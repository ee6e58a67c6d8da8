"""Publishing is killed, or runs out of disk, at each of its calls to the file system in turn."""

import pytest

# In a process of its own, as an audit hook cannot be removed. Each trial is a fork of that.
PROGRAM = """
import errno, itertools, os, shutil, signal, sys
from pathlib import Path
from opgen import output, stamps
from opgen.project import Project, ProjectError

root, fault = Path("project"), sys.argv[1]
project = Project((), root / "ops", root / "tests", "ops")
EVENTS = ("open", "os.rename", "os.mkdir", "os.remove", "os.chmod", "fcntl.flock")

def files(version, *ops):
    texts = {}
    for op in ops:
        module, test = project.files_of(op)
        texts |= {module: stamps.stamp(module, version), test: stamps.stamp(test, version, "ops")}
    init = project.output / "__init__.py"
    return texts | {init: stamps.stamp(init, " ".join(ops))}

def contents():
    return {path: path.read_text() for path in root.glob("*/[!.]*") if path.is_file()}

def fail_at(moment):
    count = itertools.count()
    def hook(event, arguments):
        if event in EVENTS and next(count) == moment:
            os.write(reached, b"x")
            if fault == "kill":
                signal.raise_signal(signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")
    sys.addaudithook(hook)

OLD, NEW = files("old", "kept", "edited", "gone"), files("new", "kept", "edited", "added")
mine, edited = project.output / "mine.py", project.output / "edited.py"
reached = os.open("reached", os.O_WRONLY | os.O_CREAT)
for moment in itertools.count():
    shutil.rmtree(root, ignore_errors=True)
    output.publish(project, lambda: OLD, print)
    mine.write_text("mine")
    edited.write_text(OLD[edited] + "# an edit")
    before = contents()
    if os.fork() == 0:
        fail_at(moment)
        try:
            output.publish(project, lambda: NEW, lambda message: None)
        except (ProjectError, OSError):
            os._exit(2)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    after = contents()
    finished = NEW | {mine: "mine", edited.with_suffix(".py.bak"): before[edited]}
    if status == -signal.SIGKILL:
        assert all(text in (before.get(p), finished.get(p)) for p, text in after.items()), moment
        listed = after[project.output / "__init__.py"].splitlines()[-1].split()
        assert all(project.files_of(op)[0] in after for op in listed), moment
        assert {"mine", before[edited]} <= set(after.values()), moment
    else:
        assert after == {0: finished, 2: before}[status], moment
    output.publish(project, lambda: NEW, lambda message: None)
    assert finished.items() <= contents().items(), moment
    assert not list(root.rglob("*gone*")) + list(root.rglob(".opgen-*")), moment
    if os.path.getsize("reached") <= moment:
        break
print(moment)
"""


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_the_package_stays_whole_and_nothing_of_the_users_is_lost(fault, empty):
    assert int(empty.python("-c", PROGRAM, fault)) > 50
