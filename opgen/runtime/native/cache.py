"""The on-disk cache of compiled code: private to its user, shared safely between processes.

Nothing here takes a lock, so a killed process blocks nobody. Modules that only writing needs are
imported late, because reading is part of an op's first call.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from opgen.runtime.config import whole_number_from_environment
from opgen.runtime.fingerprint import digest, digest_of_bytes

_DEFAULT_LIMIT_MB = 1024
_OWN_FILE = r"([0-9a-f]{32}\..+?)(\.sum)?(\.\w+\.part)?"
_BLOCK = 4096
_ABANDONED_SECONDS = 3600

_warned: set[str] = set()
_checksums: dict[tuple[int, ...], str] = {}


def cache_directory() -> Path:
    """The cache's folder, or if there can be none, one that lasts as long as this process."""
    try:
        return _private_folder()
    except OSError as error:
        _warn(error)
        return _temporary_folder()


def find(name: str) -> Path | None:
    """The entry, if it is there and whole. Loading a truncated library would crash the process."""
    with contextlib.suppress(OSError):
        path = _private_folder() / name
        if Path(f"{path}.sum").read_bytes() == _checksum(path).encode():
            return path
    return None


def keep(produced: Path, names: Sequence[str]) -> Path | None:
    """Copy a file into the cache under all of `names`, and give its path. None if that failed."""
    limit = whole_number_from_environment("OPGEN_CACHE_MB", default=_DEFAULT_LIMIT_MB, least=1)
    content = produced.read_bytes()
    checksum = digest_of_bytes(content).encode()
    try:
        folder = _private_folder()
        _make_room(folder, len(content) + len(names) * _BLOCK, limit << 20)
        first = folder / names[0]
        with _written(first, content) as staged:
            for name in names[1:]:
                with _written(folder / name, content, same_as=staged):
                    pass
        for name in names:
            with _written(folder / f"{name}.sum", checksum):
                pass
    except FileNotFoundError:
        return None  # Somebody is clearing the cache, which is allowed.
    except OSError as error:
        _warn(error)
        return None
    return first


def cached_file(key_parts: Sequence[str], suffix: str, produce: Callable[[Path], object]) -> Path:
    """The file for this key; `produce` writes it to the path that it is given if it is missing."""
    name = digest(key_parts) + suffix
    if path := find(name):
        return path
    with workspace() as folder:
        produced = folder / name
        produce(produced)
        return keep(produced, [name]) or produced.replace(_temporary_folder() / name)


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """A private folder outside the cache, which may be full or be deleted meanwhile."""
    import shutil
    import tempfile

    # A `TemporaryDirectory` would be removed when a child that was forked meanwhile exits.
    folder, owner = Path(tempfile.mkdtemp(prefix="opgen-")), os.getpid()
    try:
        yield folder
    finally:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)


def _chosen_folder() -> str:
    return _absolute(os.environ.get("OPGEN_CACHE_DIR") or _usual_folder())


def _usual_folder() -> str:
    import platformdirs

    try:
        return platformdirs.user_cache_dir("opgen", appauthor=False)
    except RuntimeError as error:  # The user has no home folder.
        _warn(OSError(error), "~")
        return str(_temporary_folder())


@functools.cache
def _absolute(name: str) -> str:
    """Remembered, so that the cache stays where it is when the process changes its folder."""
    return os.path.abspath(os.path.expanduser(name))


def _private_folder() -> Path:
    """What lies here is run, so nobody else may be able to put it there.

    That is checked at every use: once the folder is deleted, anybody may be the one to make it.
    """
    folder = Path(_chosen_folder())
    if not folder.is_dir():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if _is_private(folder.stat()):
        return folder
    folder /= f"user-{os.geteuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if not _is_private(folder.lstat()):
        raise PermissionError(f"others can write to {folder}")
    return folder


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


@functools.cache
def _temporary_folder() -> Path:
    import atexit

    until_exit = contextlib.ExitStack()
    atexit.register(until_exit.close)
    return until_exit.enter_context(workspace())


def _warn(error: OSError, folder: str = "") -> None:
    if (folder := folder or _chosen_folder()) not in _warned:
        _warned.add(folder)
        warnings.warn(
            f"opgen cannot keep compiled kernels in {folder} ({error.strerror or error}), so each "
            "process compiles its own. Set OPGEN_CACHE_DIR to a folder that only you can write to.",
            stacklevel=1,
        )


def _checksum(path: Path) -> str:
    """A library of many loops has as many names, and is read only once."""
    status = path.stat()
    if not _is_private(status):
        raise PermissionError(f"others can write to {path}")
    key = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
    if key not in _checksums or status.st_nlink == 1:
        _checksums[key] = digest_of_bytes(path.read_bytes())
    return _checksums[key]


@contextlib.contextmanager
def _written(path: Path, content: bytes, same_as: Path | None = None) -> Iterator[Path]:
    """Gives a file with `content`, which then becomes `path`, whole or not at all."""
    staged = Path(f"{path}.{os.urandom(8).hex()}.part")
    try:
        if same_as is not None:
            with contextlib.suppress(OSError):
                os.link(same_as, staged)
        if not staged.exists():
            staged.touch(mode=0o600)
            staged.write_bytes(content)
        yield staged
        staged.replace(path)
    finally:
        with contextlib.suppress(OSError):
            staged.unlink()


def _make_room(folder: Path, size: int, limit: int) -> None:
    """Listing a large cache is slow, so it is trimmed once per eighth of its limit written.

    All processes count what they write by the length of one file, a byte for each block.
    """
    tally = folder / f"{digest(['tally'])}.tally"
    with open(tally, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(b"." * (size // _BLOCK + 1))
        is_due = file.tell() * _BLOCK > limit // 8
    if is_due:
        tally.unlink(missing_ok=True)
        _trim(folder, limit - limit // 8 - size)


def _trim(folder: Path, limit: int) -> None:
    """Delete the entries that were used least recently, and nothing that is not the cache's."""
    entries: list[tuple[float, str, float]] = []
    for file in list(os.scandir(folder)):
        with contextlib.suppress(FileNotFoundError):
            if not (own := re.fullmatch(_OWN_FILE, file.name)) or not file.is_file():
                continue
            status, (entry, is_checksum, is_staged) = file.stat(), own.groups()
            if is_staged or (is_checksum and not (folder / entry).exists()):
                if status.st_mtime < time.time() - _ABANDONED_SECONDS:
                    os.unlink(file)
            elif not is_checksum:
                share = (status.st_size + _BLOCK) / max(status.st_nlink, 1) + _BLOCK
                entries.append((max(status.st_atime, status.st_mtime), entry, share))
    total = 0.0
    for _, entry, share in sorted(entries, reverse=True):
        if (total := total + share) > limit:
            (folder / f"{entry}.sum").unlink(missing_ok=True)
            (folder / entry).unlink(missing_ok=True)
