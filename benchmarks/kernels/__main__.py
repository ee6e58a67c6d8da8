"""Times each kernel in a process of its own. On the CPU it rewrites the published figures."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from typing import Any

from benchmarks import allocator
from benchmarks.kernels import results
from benchmarks.kernels.cases import CASES
from benchmarks.table import page, store


def measured(measure: str, *arguments: object) -> Any:
    settings = allocator.KEEPING if measure == "seconds" else allocator.RETURNING
    command = [sys.executable, "-m", "benchmarks.kernels.worker", measure, *map(str, arguments)]
    output = subprocess.check_output(command, env=allocator.environment(settings))
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="KERNEL", default=list(CASES))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--longest", type=int, default=0, help="rehearse with no axis longer")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"there is no kernel {unknown.pop()}; there are {', '.join(CASES)}")
    is_published, found = options.device == "cpu" and not options.longest, {}
    for name in options.names:
        arguments = (name, options.device, options.rounds, options.longest)
        found[name] = measured("seconds", *arguments)
        if is_published:
            found[name] |= measured("bytes", *arguments)
            results.save(found)
            page.write(store.load())
        print(name, found[name], file=sys.stderr)
    print(results.table(found))


if __name__ == "__main__":
    main()
