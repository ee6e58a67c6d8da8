"""The kernel cache and the compiler, when they are shared, damaged, full, slow or missing."""

import errno
import importlib.util
import os
import shutil
import stat
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from opgen.runtime.engines import CompileError
from opgen.runtime.native import cache
from opgen.runtime.native.pieces import Piece
from opgen.runtime.native.store import Store

CALL = "from opgen.ops import elu; print(elu(2.0))"
ANSWER = Piece("int answer(void) { return 42; }", "library")
FALLBACK = "opgen is using its slower NumPy back end"


def start(code, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", "import numpy as np, opgen, os\n" + textwrap.dedent(code)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run(code, **environment):
    return start(code, **environment).communicate(timeout=200)


def answer(store=None):
    store = store or Store()
    store.load([ANSWER])
    return store.loaded[ANSWER].answer()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPGEN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Compiler:
    """The real compiler, behind a script that counts its runs and can do more first."""

    def __init__(self, folder, first):
        self.path, self._log = folder / "compiler", folder / "compiler.log"
        real = os.environ.get("CC", "cc")
        self.path.write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && exec {real} "$@"\necho >> {self._log}\n'
            f'for word; do case $word in *.c) source=$word; esac; done\n{first}\nexec {real} "$@"\n'
        )
        self.path.chmod(0o700)
        self._log.touch()

    @property
    def runs(self):
        return len(self._log.read_text())


@pytest.fixture
def compiler(tmp_path, folder, monkeypatch):
    def install(first=""):
        made = Compiler(tmp_path, first)
        monkeypatch.setenv("CC", str(made.path))
        return made

    return install


def test_processes_race_to_fill_a_private_cache_and_a_new_param_adds_nothing(folder):
    racing = [start(CALL, OPGEN_BACKEND="native") for _ in range(3)]
    assert [process.communicate(timeout=200) for process in racing] == [("2.0\n", "")] * 3
    assert run(CALL) == ("2.0\n", "")
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    assert run(CALL.replace("2.0", "2.0, alpha=0.3")) == ("2.0\n", "")
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before
    assert {stat.S_IMODE(path.stat().st_mode) for path in before} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_threads_that_race_compile_once(compiler):
    counted, store = compiler("sleep 0.1"), Store()
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(answer, [store] * 16)) == [42] * 16
    assert (answer(), counted.runs) == (42, 1)


def replace(path, content):
    """Not in place, since this process has the library mapped."""
    path.unlink()
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda library, _: replace(library, library.read_bytes()[:3000]),
        lambda library, _: replace(library, library.read_bytes().replace(b"answer", b"Answer")),
        lambda library, _: library.unlink(),
        lambda library, _: library.chmod(0o666),
        lambda _, checksum: replace(checksum, b"\xff"),
        lambda _, checksum: checksum.unlink(),
        lambda library, _: shutil.rmtree(library.parent),
    ],
)
def test_a_damaged_entry_is_compiled_again_and_mended(compiler, folder, damage):
    counted = compiler()
    answer()
    damage(*sorted(folder.glob("*.so*")))
    assert (answer(), answer(), counted.runs) == (42, 42, 2)


def test_the_cache_is_deleted_during_a_compile(compiler, folder):
    compiler(f"rm -r {folder}")
    assert answer() == 42


def test_an_entry_is_deleted_between_its_check_and_its_use(folder, monkeypatch):
    monkeypatch.setattr(cache, "find", lambda name: folder / name)
    monkeypatch.setattr(cache, "keep", lambda _, names: folder / names[0])
    assert answer() == 42


def test_a_folder_that_others_can_write_to_is_never_read(compiler, folder):
    counted = compiler()
    answer()
    folder.chmod(0o777)
    assert (answer(), answer(), counted.runs) == (42, 42, 2)
    (own,) = folder.glob("user-*")
    assert stat.S_IMODE(own.stat().st_mode) == 0o700
    own.chmod(0o777)
    with pytest.warns(UserWarning, match="others can write"):
        assert (answer(), counted.runs) == (42, 3)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_cache_is_still_read(compiler, folder, monkeypatch, number):
    def refuse(path, content):
        raise OSError(number, os.strerror(number))

    counted, store = compiler(), Store()
    answer()
    before = set(folder.iterdir())
    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert (answer(store), counted.runs) == (42, 1)
    other = ANSWER._replace(source=ANSWER.source.replace("42", "7"))
    with pytest.warns(UserWarning, match=f"cannot keep compiled.*{os.strerror(number)}") as caught:
        store.load([other])
        text = cache.cached_file(["key"], ".txt", lambda path: path.write_text("kept"))
    assert (store.loaded[other].answer(), text.read_text(), len(caught)) == (7, "kept", 1)
    assert set(folder.iterdir()) == before


def test_a_cache_that_cannot_be_made_gives_a_warning(folder):
    folder.touch()
    with pytest.warns(UserWarning, match="cannot keep compiled kernels"):
        assert answer() == 42


def test_the_cache_drops_its_oldest_entries_and_nothing_else(folder, monkeypatch):
    def entry(number):
        return cache.cached_file([str(number)], ".bin", lambda path: path.write_bytes(bytes(2**15)))

    monkeypatch.setenv("OPGEN_CACHE_MB", "1")
    first, in_use = entry(0), entry(1)
    mine, abandoned = folder / "notes.txt", Path(f"{first}.0123.part")
    for path in (mine, abandoned):
        path.touch()
    for path in (mine, abandoned, first, in_use):
        os.utime(path, (0, 0))
    os.utime(in_use, (time.time() + 100, 0))
    for number in range(2, 100):
        last = entry(number)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 2**20
    kept = [path.exists() for path in (first, abandoned, in_use, mine, last)]
    assert kept == [False, False, True, True, True]


def test_a_compiler_that_hangs_is_stopped_with_its_children_and_not_tried_again(
    compiler, tmp_path, monkeypatch
):
    counted, store = compiler(f"sleep 100 & echo $! > {tmp_path}/child; wait"), Store()
    monkeypatch.setenv("OPGEN_COMPILE_SECONDS", "1")
    for _ in range(2):
        with pytest.raises(CompileError, match="stopped after 1 s; OPGEN_COMPILE_SECONDS"):
            answer(store)
    assert counted.runs == 1
    status = Path("/proc", (tmp_path / "child").read_text().strip(), "cmdline")
    deadline = time.monotonic() + 30
    while status.exists() and status.read_bytes():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_child_forked_during_a_compile_neither_waits_nor_spoils_it(compiler, tmp_path):
    begun, resume = tmp_path / "begun", tmp_path / "resume"
    compiler(f"if mkdir {begun}; then until [ -e {resume} ]; do sleep 0.01; done; fi")
    code = f"""
        import sys, threading, time, warnings
        from opgen.runtime.native.store import Piece, Store
        warnings.simplefilter("ignore", DeprecationWarning)
        store, piece = Store(), {ANSWER!r}
        def show():
            store.load([piece])
            print(store.loaded[piece].answer(), flush=True)
        (thread := threading.Thread(target=show)).start()
        while not os.path.exists("{begun}"):
            time.sleep(0.01)
        if os.fork() == 0:
            sys.exit(show())
        os.wait()
        os.mkdir("{resume}")
        thread.join()
    """
    assert run(code) == ("42\n42\n", "")


def test_only_the_kernel_that_fails_to_compile_runs_on_numpy(compiler):
    compiler('grep -q og_expm1 "$source" && { echo "internal error"; exit 1; }')
    out, err = run("""
        from opgen.ops import elu, negative
        with opgen.config(backend="native"):
            print(negative(2.0))
        out = np.zeros(2)
        print(elu(2.0), elu(3.0), elu(np.ones(2), out=out) is out, out)
        with opgen.config(backend="native"):
            elu(2.0)
    """)
    assert out == "-2.0\n2.0 3.0 True [1. 1.]\n"
    assert err.count(f"{FALLBACK} for a kernel of elu") == 1
    assert "CompileError" in err and err.endswith("internal error\n\n")


@pytest.mark.parametrize("name", ["no-such-compiler", "false"])
def test_without_a_compiler_the_default_warns_once_and_native_raises(folder, name):
    code = f"{CALL}; print(elu([3.0]))\nwith opgen.config(backend='native'): elu(2.0)"
    out, err = run(code, CC=name)
    assert (out, err.count(FALLBACK)) == ("2.0\n[3.]\n", 1)
    assert name in err.partition("BackendUnavailable: ")[2]


@pytest.mark.skipif(importlib.util.find_spec("ziglang") is None, reason="needs ziglang")
def test_ziglang_serves_when_there_is_no_other_compiler(folder, tmp_path):
    code = f"{CALL}; print(elu(np.float16([-1, 3] * 99))[:2])"
    (home := tmp_path / "home").mkdir()
    found = run(code, PATH="", CC="", HOME=home, XDG_CACHE_HOME="", OPGEN_BACKEND="native")
    assert found == ("2.0\n[-0.6323  3.    ]\n", "")
    assert not list(home.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="the folders are Linux's")
def test_the_environment_chooses_the_folder(tmp_path):
    code = "from opgen.runtime.native import cache; print(cache.cache_directory())"
    environment = {"OPGEN_CACHE_DIR": "", "XDG_CACHE_HOME": "", "HOME": tmp_path}
    for name, chosen in [
        ("HOME", "HOME/.cache/opgen"),
        ("XDG_CACHE_HOME", "XDG_CACHE_HOME/opgen"),
        ("OPGEN_CACHE_DIR", "OPGEN_CACHE_DIR"),
    ]:
        environment[name] = tmp_path / name
        assert run(code, **environment) == (f"{tmp_path / chosen}\n", "")


def test_a_user_with_no_home_is_told_what_to_set():
    code = "import pwd; pwd.getpwuid = {}.__getitem__; del os.environ['HOME']\n"
    code += "from opgen.runtime.native import cache; print(cache.cache_directory().is_dir())"
    out, err = run(code, OPGEN_CACHE_DIR="", XDG_CACHE_HOME="", HOME="")
    assert out == "True\n" and err.count("Set OPGEN_CACHE_DIR") == 1
