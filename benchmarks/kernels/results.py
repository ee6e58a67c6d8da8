"""The stored timings of the kernels, and their table."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from benchmarks.kernels.cases import CASES

_PATHS = {"cpu": "results.json", "cuda": "results_cuda.json"}
Results = dict[str, Any]
"""For each kernel: `seconds` and `bytes`, by contender; perhaps `peak` in FLOP a second."""


def load(device: str = "cpu") -> Results:
    return json.loads(Path(__file__).with_name(_PATHS[device]).read_text())


def save(new: Results, device: str) -> None:
    every = load(device) | new
    kept = {name: every[name] for name in CASES if name in every}
    Path(__file__).with_name(_PATHS[device]).write_text(json.dumps(kept, indent=1) + "\n")


def fastest_peer(found: Any) -> tuple[str, float]:
    """Its name, and its time over opgen's."""
    peers = {who: time for who, time in found["seconds"].items() if who not in ("opgen", "copy")}
    name = min(peers, key=peers.__getitem__)
    return name, peers[name] / found["seconds"]["opgen"]


def table(results: Results) -> str:
    titles = "kernel|opgen|over eager|fastest peer|over that|limit|memory|eager's|at 10× the length"
    lines = [titles.split("|"), ["---", "---:", "---:", "---", "---:", "---", *["---:"] * 3]]
    for name, found in results.items():
        seconds, sizes, (peer, ratio) = (
            found["seconds"],
            found.get("bytes", {}),
            fastest_peer(found),
        )
        own = seconds["opgen"]
        cells = [f"`{name}`", f"{own * 1e3:.3g} ms", f"{seconds['eager'] / own:.1f}×", peer]
        cells.append(f"{ratio:.2f}×" if ratio >= 1 else f"**{ratio:.2f}×**")
        if "peak" in found:
            share = 2 * CASES[name].multiplications / own / found["peak"]
            cells.append(f"{share:.0%} of {found['peak'] / 1e9:.0f} GFLOP/s")
        else:
            cells.append(f"{own / seconds['copy']:.1f} copies" if "copy" in seconds else "")
        shown = ("opgen", "eager", "longer")
        lines.append(cells + [f"{sizes[w] / 2**20:.0f} MB" if w in sizes else "" for w in shown])
    width = None if any("bytes" in found for found in results.values()) else 5
    return "\n".join(f"| {' | '.join(line[:width])} |" for line in lines)
