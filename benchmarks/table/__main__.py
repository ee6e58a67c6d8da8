"""Runs some sections of the benchmark, or all, and merges their results into the stored ones."""

from __future__ import annotations

import argparse
import shlex
import subprocess
import sys
import time

from benchmarks import allocator
from benchmarks.kernels import results
from benchmarks.table import page, store
from benchmarks.table.sections import NEED_A_GPU, SECTIONS


def run(command: str, *options: str) -> store.Report:
    settings, _, arguments = command.partition("opgen ")
    started = time.monotonic()
    finished = subprocess.run(
        [sys.executable, "-m", "opgen", *shlex.split(arguments), *options, "--json"],
        cwd=store.ROOT,
        env=allocator.environment(settings),
        stdout=subprocess.PIPE,
        text=True,
    )
    # Status 1 is a mismatch, which the page reports.
    if finished.returncode not in (0, 1) or not finished.stdout:
        raise subprocess.CalledProcessError(finished.returncode, command)
    return store.dated(command, finished.stdout, started)


def warm(command: str) -> None:
    """Fill the caches of opgen and torch.compile. It needs no idle machine."""
    if "--measure" not in command:
        compiles = "torch.compile" in command or "--device" in command
        run(command, "--rounds", "1", "--peers", "torch.compile" if compiles else "none")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.table", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--warm", action="store_true", help="only compile; store nothing")
    only.add_argument("--page", action="store_true", help="only write the page again")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"`{unknown[0]}` is not one of {', '.join(SECTIONS)}")
    names = options.sections or [name for name in SECTIONS if name not in NEED_A_GPU]

    failed = []
    for name in () if options.page else names:
        print(f"== {name}", file=sys.stderr, flush=True)
        try:
            reports = [(warm if options.warm else run)(command) for command in SECTIONS[name]]
        except subprocess.CalledProcessError:
            failed.append(name)
            continue
        if not options.warm:
            store.save(store.load() | {name: reports})
            page.write(store.load())
    if failed:
        print(f"These failed, and keep their old results: {', '.join(failed)}", file=sys.stderr)
    if options.warm:
        return bool(failed)
    reports = store.load()
    page.write(reports)
    print(page.summary(reports, results.load()), *page.faults(reports), sep="\n")
    return bool(failed or page.faults(reports))


if __name__ == "__main__":
    sys.exit(main())
