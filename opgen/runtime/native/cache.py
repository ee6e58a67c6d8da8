"""The on-disk cache of compiled code, shared safely between processes."""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path


def cache_directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return _usable(os.environ.get("OPGEN_CACHE_DIR") or os.path.join(home, "opgen"))


@functools.cache
def _usable(name: str) -> Path:
    directory = Path(name).absolute()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # What lies here is run, so nobody else may be able to put it there.
        status = directory.stat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            directory /= f"user-{os.geteuid()}"
            directory.mkdir(mode=0o700, exist_ok=True)
            status = directory.lstat()
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                raise PermissionError(f"others can write to {directory}")
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        warnings.warn(
            f"opgen cannot keep compiled kernels in {name} ({error}), so each process compiles "
            "its own. Set OPGEN_CACHE_DIR to a folder that only you can write to.",
            stacklevel=1,
        )
        directory, owner = Path(tempfile.mkdtemp(prefix="opgen-")), os.getpid()
        atexit.register(lambda: shutil.rmtree(directory, True) if os.getpid() == owner else None)
    return directory


def digest(parts: Sequence[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def entry(key_parts: Sequence[str], suffix: str) -> Path:
    return cache_directory() / f"{digest(key_parts)}{suffix}"


def is_intact(path: Path) -> bool:
    """Whether an entry is there and whole. Loading a truncated library would crash the process."""
    try:
        return _checksum_file(path).read_text() == _checksum(path)
    except (OSError, UnicodeError):
        return False


def publish(produced: Path, paths: Sequence[Path]) -> None:
    """Give a finished file its names. A reader sees each either whole or not at all."""
    checksum = _checksum(produced)
    for path in paths:
        staged = produced.with_name("staged")
        try:
            os.link(produced, staged)
        except OSError:
            shutil.copy(produced, staged)
        staged.replace(path)
        staged.write_text(checksum)
        staged.replace(_checksum_file(path))


def workspace() -> tempfile.TemporaryDirectory[str]:
    """A private folder on the cache's file system, from which files can be published."""
    cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=cache_directory(), prefix="work-")


def cached_file(key_parts: Sequence[str], suffix: str, produce: Callable[[Path], None]) -> Path:
    """The file for this key; `produce` writes it to the path that it is given if it is missing.

    Processes that race each do the work. That needs no lock, so a killed one blocks nobody.
    """
    path = entry(key_parts, suffix)
    if not is_intact(path):
        with workspace() as folder:
            produced = Path(folder, f"result{suffix}")
            produce(produced)
            publish(produced, [path])
    return path


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
