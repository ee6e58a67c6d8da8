"""Times each kernel in a process of its own. On the CPU it rewrites docs/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.kernels.cases import CASES

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[2] / "docs/performance.md"
_ENVIRONMENTS = {
    # Freed memory is kept, so that nobody is timed on page faults; or given back, to be counted.
    "seconds": "MALLOC_ARENA_MAX=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000",
    "bytes": "MALLOC_MMAP_THRESHOLD_=65536 MALLOC_TRIM_THRESHOLD_=0 OPGEN_POOL_MB=0",
}


def measured(measure: str, *arguments: object) -> Any:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment |= dict(pair.split("=") for pair in _ENVIRONMENTS[measure].split())
    command = [sys.executable, "-m", "benchmarks.kernels.worker", measure, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def table(results: dict[str, Any]) -> str:
    lines = ["| kernel | opgen | over eager | fastest peer | over that | memory | eager's |"]
    lines.append("| --- | ---: | ---: | --- | ---: | ---: | ---: |")
    for name, found in results.items():
        peers = dict(found["seconds"])
        own = peers.pop("opgen")
        best = min(peers, key=peers.__getitem__)
        ratio = f"{peers[best] / own:.2f}×"
        cells = [f"`{name}`", f"{own * 1e3:.3g} ms", f"{peers['eager'] / own:.1f}×", best]
        cells.append(ratio if peers[best] >= own else f"**{ratio}**")
        sizes = found.get("bytes", {})
        cells += [f"{sizes[who] / 2**20:.0f} MB" if sizes else "" for who in ("opgen", "eager")]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="KERNEL", default=list(CASES))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--longest", type=int, default=0, help="rehearse with no axis longer")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"there is no kernel {unknown.pop()}; there are {', '.join(CASES)}")
    is_published, results = options.device == "cpu" and not options.longest, {}
    for name in options.names:
        arguments = (name, options.device, options.rounds, options.longest)
        measures = _ENVIRONMENTS if is_published else ["seconds"]
        results[name] = {measure: measured(measure, *arguments) for measure in measures}
        print(name, results[name], file=sys.stderr)
    print(table(results))
    if is_published:
        stored = json.loads(RESULTS.read_text()) | results if RESULTS.exists() else results
        stored = {name: stored[name] for name in CASES if name in stored}
        RESULTS.write_text(json.dumps(stored, indent=1) + "\n")
        region = r"(?s)(?<=<!-- kernels -->\n).*?(?=<!-- end -->)"
        page = re.sub(region, table(stored) + "\n", PAGE.read_text("utf-8"), count=1)
        PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
