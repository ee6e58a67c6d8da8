"""Brings the files on disk to what a build wants, touching only those that opgen wrote."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from opgen import stamps
from opgen.project import Project, ProjectError

_STAGING, _TURN = ".opgen-staging", ".opgen-turn"


@dataclass
class Changes:
    write: dict[Path, str] = field(default_factory=dict)
    remove: list[Path] = field(default_factory=list)
    backups: dict[Path, Path] = field(default_factory=dict)
    """Where each of those files that was edited by hand is kept."""

    def __bool__(self) -> bool:
        return bool(self.write or self.remove)


def refuse_foreign(project: Project, paths: Iterable[Path]) -> None:
    faults = [f"{f}: this is not a folder" for f in _folders(project) if f.is_file()]
    for path in filter(os.path.lexists, paths):
        if (found := stamps.read(path)) is None:
            faults.append(f"{path}: opgen did not write this file, and will not replace it")
        elif not _belongs(project, found):
            faults.append(f"{path}: this tests another package, `{found.owner}`")
    if faults:
        advice = "Move what is in the way, or choose other folders with -o and --tests."
        raise ProjectError("\n".join([*faults, advice]))


def has_only(project: Project, ops: Iterable[str]) -> bool:
    """Whether the folders hold the files of these ops, and nothing left from an earlier build."""
    intact = {path for path, found in _generated(project).items() if not found.edited}
    return intact == set(project.files(ops)) and not _was_interrupted(project)


def compare(project: Project, files: Mapping[Path, str]) -> Changes:
    refuse_foreign(project, files)
    present = _generated(project)
    changes = Changes(
        write={p: text for p, text in files.items() if p not in present or present[p].text != text},
        # An edited file that no spec accounts for may be the user's copy of a generated one.
        remove=[path for path in present if path not in files and not present[path].edited],
    )
    edited = [path for path in changes.write if path in present and present[path].edited]
    changes.backups = {path: _backup_name(path) for path in edited}
    return changes


def publish(
    project: Project, lay_out: Callable[[], Mapping[Path, str]], warn: Callable[[str], None]
) -> Changes:
    """Write the files in their order, and remove the generated files that are not among them.

    `lay_out` gives them. It is asked again once no other build is at work, as they include the
    files that other builds have left.

    Everything that needs disk space comes first, and only renames follow. If a step fails, the
    folders are left as they were.
    """
    if not compare(project, lay_out()) and not _was_interrupted(project):
        return Changes()  # Which works in a read-only folder too.
    try:
        with contextlib.ExitStack() as stack:
            for folder in sorted(_folders(project), key=Path.resolve):
                stack.enter_context(_exclusive(folder))
            changes = compare(project, lay_out())
            staged = _stage(changes)
            for path, backup in changes.backups.items():
                warn(f"{path} was edited by hand; replacing it, and keeping the edit in {backup}")
            _swap(staged, changes.remove)
    except OSError as error:
        place = error.filename or project.output
        raise ProjectError(f"{place}: {error.strerror}. Nothing was changed.") from None
    return changes


def _folders(project: Project) -> tuple[Path, Path]:
    return project.output, project.tests


def _was_interrupted(project: Project) -> bool:
    return any((f / name).exists() for f in _folders(project) for name in (_STAGING, _TURN))


def _generated(project: Project) -> dict[Path, stamps.Stamped]:
    return {
        path: found
        for folder in _folders(project)
        for path, found in stamps.generated_in(folder).items()
        if _belongs(project, found) and (found.owner is None) == (folder == project.output)
    }


def _belongs(project: Project, found: stamps.Stamped) -> bool:
    return project.owns_tests or found.owner in (None, project.package)


def _backup_name(path: Path) -> Path:
    suffixes = itertools.chain([".bak"], (f".{n}.bak" for n in itertools.count(2)))
    return next(new for s in suffixes if not os.path.lexists(new := path.with_name(path.name + s)))


@contextlib.contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """The folder, with an empty staging folder in it and no other build at work there."""
    from filelock import FileLock  # A build with nothing to write need not wait for the import.

    created = [path for path in (folder, *folder.parents) if not path.exists()]
    with contextlib.ExitStack() as stack:
        stack.callback(_attempt, *(path.rmdir for path in created))
        folder.mkdir(parents=True, exist_ok=True)
        turn = FileLock(folder / _TURN)
        turn.acquire()
        # Removed while it is held, so that a build which waits for it makes a new one.
        stack.callback(_attempt, (folder / _TURN).unlink, turn.release)
        shutil.rmtree(folder / _STAGING, ignore_errors=True)  # Left by a build that was killed.
        (folder / _STAGING).mkdir()
        stack.callback(shutil.rmtree, folder / _STAGING, ignore_errors=True)
        yield


def _attempt(*actions: Callable[[], object]) -> None:
    """For tidying up, whose failure must not pass for that of the build."""
    for action in actions:
        with contextlib.suppress(OSError):
            action()


def _staged(path: Path, role: str) -> Path:
    return path.parent / _STAGING / f"{path.name}.{role}"


def _stage(changes: Changes) -> list[Path]:
    """Write each new file, and a copy of each old one. Returns the paths to replace, in order."""
    contents = {backup: path.read_bytes() for path, backup in changes.backups.items()}
    contents |= {path: text.encode() for path, text in changes.write.items()}
    for path, content in contents.items():
        with open(_staged(path, "new"), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    for path in filter(Path.exists, [*contents, *changes.remove]):
        shutil.copy2(path, _staged(path, "old"))
    return list(contents)


def _swap(replace: list[Path], remove: list[Path]) -> None:
    # Where the file system ignores case, a renamed op's old file is the same as its new one.
    written = {str(path).casefold() for path in replace}
    twins = [path for path in remove if str(path).casefold() in written]
    done, removed = [], set(remove)
    with _signals_deferred():
        try:
            for path in dict.fromkeys([*twins, *replace, *remove]):
                if path in removed:
                    path.unlink()
                else:
                    os.replace(_staged(path, "new"), path)
                done.append(path)
        except OSError:
            for path in reversed(done):
                if _staged(path, "old").exists():
                    os.replace(_staged(path, "old"), path)
                else:
                    path.unlink()
            raise
        # Python would trust the bytecode of a file of the same size, written in the same second.
        for path in done:
            _attempt(*(old.unlink for old in path.parent.glob(f"__pycache__/{path.stem}.*.pyc")))


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    received: list[int] = []
    numbers = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
    handlers = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)
