"""Times each kernel in a process of its own, and rewrites the published figures."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks import allocator
from benchmarks.kernels import results
from benchmarks.kernels.cases import CASES
from benchmarks.table import page, store


def measured(measure: str, names: Sequence[str], *arguments: object) -> Iterator[Any]:
    """The kernels are compiled side by side, and then measured one at a time."""
    settings = allocator.KEEPING if measure == "seconds" else allocator.RETURNING
    options: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        workers: list[Any] = []
        for name in names:
            command = [sys.executable, "-m", "benchmarks.kernels.worker", measure, name]
            command += map(str, arguments)
            started = subprocess.Popen(command, env=allocator.environment(settings), **options)
            workers.append(stack.enter_context(started))
        for worker in workers:
            worker.stdout.readline()
        for worker in workers:
            output, _ = worker.communicate("")
            if worker.returncode:
                raise subprocess.CalledProcessError(worker.returncode, worker.args)
            yield json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="KERNEL", default=list(CASES))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--longest", type=int, default=0, help="rehearse with no axis longer")
    parser.add_argument("--print", action="store_true", help="store nothing")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"there is no kernel {unknown.pop()}; there are {', '.join(CASES)}")
    is_published, found = not (options.longest or options.print), {}
    together = 1 if options.device == "cpu" else max((os.cpu_count() or 1) * 3 // 4, 1)
    arguments = (options.device, options.rounds, options.longest)
    for first in range(0, len(options.names), together):
        names = options.names[first : first + together]
        found |= zip(names, measured("seconds", names, *arguments), strict=True)
        if is_published and options.device == "cpu":
            for name, sizes in zip(names, measured("bytes", names, *arguments), strict=True):
                found[name] |= sizes
        if is_published:
            results.save(found, options.device)
            page.write(store.load())
        print(*(f"{name} {found[name]}" for name in names), sep="\n", file=sys.stderr)
    print(results.table(found))


if __name__ == "__main__":
    main()
