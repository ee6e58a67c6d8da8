"""Compare random specs with the oracle: python -m tools.differential FIRST COUNT."""

from __future__ import annotations

import argparse
import collections
import contextlib
import dataclasses
import faulthandler
import json
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from tools.differential.campaign import Outcome, report, run
from tools.differential.doubts import needless_doubts
from tools.differential.families import FAMILIES

_BATCH = 50


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.differential", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds")
    parser.add_argument("--backends", nargs="+", default=["numpy", "native", "cuda"])
    parser.add_argument("--family", choices=["general", *FAMILIES], default="general")
    parser.add_argument("--search", action="store_true", help="small formulas, fully stabilised")
    parser.add_argument("--log", type=Path, help="to resume from; its failures are retried")
    parser.add_argument("--seconds", type=float, default=30, help="CPU time for a step of a seed")
    parser.add_argument("--no-shrink", action="store_true", help="print failures as they are")
    parser.add_argument("--doubted", action="store_true", help="run calls again in a wider type")
    options = parser.parse_args()
    faulthandler.enable()
    with needless_doubts() if options.doubted else contextlib.nullcontext():
        return _campaign(options)


def _campaign(options: argparse.Namespace) -> int:
    seeds, known = range(options.first, options.first + options.count), _read(options.log)
    known = {seed: outcome for seed, outcome in known.items() if outcome.family == options.family}
    waiting = [seed for seed in seeds if seed not in known or known[seed].status == "failed"]
    for start in range(0, len(waiting), _BATCH):
        batch = waiting[start : start + _BATCH]
        # These lines stand if a kernel takes the process down.
        _append(
            options.log, [Outcome(seed, options.search, family=options.family) for seed in batch]
        )
        outcomes = run(
            batch,
            options.backends,
            family=options.family,
            search=options.search,
            seconds=options.seconds,
        )
        _append(options.log, outcomes)
        for outcome in outcomes:
            known[outcome.seed] = outcome
            if outcome.status == "failed":
                plain = f"seed {outcome.seed}: {outcome.message}"
                print(plain if options.no_shrink else report(outcome), end="\n\n", flush=True)
    outcomes = [known[seed] for seed in seeds]
    print(_summary(outcomes))
    return any(outcome.status in ("failed", "crashed") for outcome in outcomes)


def _read(log: Path | None) -> dict[int, Outcome]:
    lines = log.read_text().splitlines() if log and log.exists() else []
    return {outcome.seed: outcome for outcome in (Outcome(**json.loads(line)) for line in lines)}


def _append(log: Path | None, outcomes: Sequence[Outcome]) -> None:
    if log:
        with log.open("a") as file:
            file.writelines(json.dumps(dataclasses.asdict(each)) + "\n" for each in outcomes)


def _summary(outcomes: Collection[Outcome]) -> str:
    statuses = collections.Counter(outcome.status for outcome in outcomes)
    formulas = collections.defaultdict(set)
    for outcome in (each for each in outcomes if each.status == "passed" and each.judged):
        for label in (*outcome.backends, *outcome.judged):
            formulas[label].add(outcome.formula)
    return "\n".join(
        [
            ", ".join(f"{count} {status}" for status, count in statuses.most_common()),
            "distinct specs judged right: "
            + ", ".join(f"{label} {len(found)}" for label, found in formulas.items()),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
