"""Runs the CUDA tests and benchmarks on this machine's GPU, and writes one report.

It installs nothing, and stops whatever is unfinished when its time is up.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
_SECONDS, _SHARE_FOR_TESTS = 570, 0.45
_MODULES = "cupy jax jinja2 ml_dtypes mpmath numpy platformdirs pytest rich scipy sympy torch"
_MODULES += " typer yaml"
_INSTALL = 'pip install ".[cuda13,torch,jax,scipy]" pytest pytest-xdist hypothesis  # or cuda12'
_KINDS = "elu dropout softmax layer_normalization softmax_cross_entropy cumsum lstm n_step_gru"
_ON_DEVICE = "cuda or cupy or a_device or on_gpu or test_jax"
_PROBE = """
import cupy, jax, torch
from opgen.runtime import engines
engines.load("cupy")
cupy.ones((2, 2)) @ cupy.ones((2, 2))
name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
print(f"{cupy.cuda.runtime.getDeviceCount()} x {name}, CuPy {cupy.__version__}.")
print(f"PyTorch {torch.__version__} has CUDA: {torch.cuda.is_available()}.")
print(f"JAX {jax.__version__} runs on: {jax.default_backend()}.")
"""


class Finished(NamedTuple):
    status: int | None
    """None if it ran out of time."""
    output: str
    errors: str

    @property
    def ending(self) -> str:
        text = "\n".join((self.output + self.errors).splitlines()[-300:])
        return f"```text\n{text}\n```" + ("\n\nIt ran out of time." if self.status is None else "")


def run(arguments: Sequence[str], seconds: float) -> Finished:
    print("python", shlex.join(arguments)[:200].partition("\n")[0], file=sys.stderr, flush=True)
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as process:
        try:
            streams = process.communicate(timeout=max(seconds, 0))
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return Finished(None, *process.communicate())
    return Finished(process.returncode, *streams)


@contextlib.contextmanager
def checkout_on_the_path(simulated: bool) -> Iterator[None]:
    """Each process gets opgen from this checkout, as an installation would lay it out."""
    with tempfile.TemporaryDirectory() as folder:
        for name, target in {
            "ops": "generated",
            "templates": "templates",
            "specs": "specs",
        }.items():
            Path(folder, name).symlink_to(ROOT / target)
        start = f"import opgen\nopgen.__path__.append({folder!r})\n"
        if simulated:
            start += "from opgen.testing import simulator\nsimulator.install()\n"
        Path(folder, "start").mkdir()
        Path(folder, "start", "sitecustomize.py").write_text(start, encoding="utf-8")
        paths = [f"{folder}/start", str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        # JAX would take three quarters of the device's memory in each process.
        os.environ.update(PYTHONPATH=os.pathsep.join(paths), XLA_PYTHON_CLIENT_PREALLOCATE="false")
        yield


def tests(only: str, is_whole: bool, seconds: float) -> Finished:
    files = [f"tests/generated/test_{name}.py" for name in _KINDS.split()]
    files += [f"tests/compiler/test_{name}.py" for name in ("array_steps", "blocks", "subscripts")]
    files = ["tests"] if is_whole else ["tests/cuda", *files]
    is_parallel = importlib.util.find_spec("xdist") and not only
    workers = ["-n", "auto", "--maxprocesses", "14"] if is_parallel else []
    chosen = [*files, "-k", f"({_ON_DEVICE}) and ({only or _ON_DEVICE})"]
    return run(
        ["-m", "pytest", "-q", "--tb=short", "--show-capture=no", *workers, *chosen], seconds
    )


def commands(timed: Sequence[str]) -> Iterator[list[str]]:
    """Those of the published table. If `timed` has any `OP:DTYPE`, they are cut down to these."""
    from benchmarks.table.sections import SECTIONS

    for words in map(shlex.split, SECTIONS["cuda"]):
        end = next(n for n, word in enumerate(words) if word.startswith("--"))
        dtype = words[words.index("--dtype") + 1]
        if ops := [op for op in words[2:end] if not timed or f"{op}:{dtype}" in timed]:
            yield [*words[:2], *ops, *words[end:]]


def compile_peers(timed: Sequence[str], seconds: float) -> None:
    """It fills the caches, while nothing is being timed."""
    warming = (
        ["-m", *words, "--rounds", "1", "--peers", "torch.compile"] for words in commands(timed)
    )
    with ThreadPoolExecutor() as pool:
        pool.map(functools.partial(run, seconds=seconds), warming)


def benchmarks(
    timed: Sequence[str], simulated: bool, deadline: float, reports: list[Any]
) -> tuple[list[str], bool]:
    """The lines of the report, and whether every command finished and matched its peers.

    What each command found is added to `reports`.
    """
    from benchmarks.table import store

    lines = ["| op | dtype | time | a copy's time over it | eager over it | compiled over it |"]
    lines, notes, passed = [*lines, "| --- " * 6 + "|"], [], True
    for command in commands(timed):
        arguments, started = [*command, "--json"], time.monotonic()
        arguments += ["--sizes", "2^11", "--rounds", "1"] * simulated
        finished = run(["-m", *arguments], deadline - started)
        passed &= finished.status == 0
        if finished.status not in (0, 1) or not finished.output:
            notes.append(f"`{shlex.join(command)}` did not finish.\n\n{finished.ending}")
            continue
        reports.append(report := store.dated(shlex.join(command), finished.output, started))
        lines += map(_table_row, report["cases"])
        skipped = [report["skipped"], *(row["skipped"] for row in report["cases"])]
        notes += [
            f"- {name} was not timed: {why}" for each in skipped for name, why in each.items()
        ]
        passed &= all("cupy" in row["timings"] for row in report["cases"])
    return [*lines, "", *dict.fromkeys(notes)], passed


def _table_row(row: dict[str, Any]) -> str:
    times = {name: timing["median"] for name, timing in row["timings"].items()}
    own, cells = times.get("cupy"), []
    for peer, target in {"copy": 0.85, "torch": 0, "torch.compile": 1}.items():
        ratio = times[peer] / own if own and peer in times else None
        cells.append("" if ratio is None else f"{ratio:.2f}" + " **missed**" * (ratio < target))
    agrees = all(timing["agrees"] is not False for timing in row["timings"].values())
    time_text = (f"{1e6 * own:.0f} µs" if own else "**failed**") + " **mismatch**" * (not agrees)
    return f"| {' | '.join([row['op'], row['dtype'], time_text, *cells])} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="make gpu", description=__doc__)
    parser.add_argument("--simulated", action="store_true", help="rehearse, at tiny sizes")
    parser.add_argument("--only", default="", help="choose among the tests, as pytest's -k does")
    parser.add_argument(
        "--timed", nargs="*", default=[], metavar="OP:DTYPE", help="time only these"
    )
    parser.add_argument("--kernels", action="store_true", help="time examples/kernels.yaml instead")
    parser.add_argument("--whole", action="store_true", help="run every test that uses a GPU")
    parser.add_argument("--publish", action="store_true", help="put the times in the docs")
    parser.add_argument("--report", type=Path, default=ROOT / "gpu-report.md")
    options, deadline = parser.parse_args(), time.monotonic() + _SECONDS
    if options.publish and (options.simulated or options.timed):
        parser.error("only a whole run on a real GPU can be published")
    if missing := [name for name in _MODULES.split() if not importlib.util.find_spec(name)]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}. In this folder, run:\n{_INSTALL}")
    with checkout_on_the_path(options.simulated):
        machine = run(["-c", _PROBE], 60)
        if machine.status != 0:
            sys.exit(
                f"{machine.errors[-2000:]}\nNo GPU can be used. Is this installed?\n{_INSTALL}"
            )
        if options.kernels:
            arguments = ["-m", "benchmarks.kernels", "--device", "cuda"]
            arguments += [] if options.publish else ["--print"]
            timed = run(arguments, deadline - time.monotonic())
            options.report.write_text(f"{machine.output}\n{timed.ending}\n", encoding="utf-8")
            print(timed.ending)
            return int(timed.status != 0)
        with ThreadPoolExecutor() as pool:
            if not options.simulated:
                pool.submit(compile_peers, options.timed, _SHARE_FOR_TESTS * _SECONDS)
            tested = tests(options.only, options.whole, _SHARE_FOR_TESTS * _SECONDS)
        lines = ["# opgen on a GPU", "", machine.output, "## Tests", "", tested.ending, ""]
        options.report.write_text("\n".join(lines), encoding="utf-8")
        table, passed = benchmarks(options.timed, options.simulated, deadline, reports := [])
        if options.publish and passed:
            from benchmarks.table import store

            store.save(store.load() | {"cuda": reports})
            run(["-m", "benchmarks.table", "--page"], 60)
    lines += ["## Forward and backward", "", "The targets are 0.85 of a copy, and 1 of compiled."]
    lines += ["These times are the simulator's, and mean nothing."] * options.simulated
    options.report.write_text("\n".join([*lines, "", *table, ""]), encoding="utf-8")
    print(options.report.read_text(encoding="utf-8"))
    return int(tested.status != 0 or not passed)


if __name__ == "__main__":
    sys.exit(main())
