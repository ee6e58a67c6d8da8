"""CPU time and peak memory of large specs: builds, the import, and the first native call.

    python benchmarks/large_specs.py [--ops 250,1000] [--formulas 10] [--lets 500,2000]

Each step runs in a process of its own, with an empty kernel cache. Its children count too.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

STEP = "{0} + sin({0}) / 4096"
CALL = """
import numpy as np, opgen
from generated import f0
x = np.linspace(0.5, 1, 1000)
with opgen.config(backend="native"):
    y, pullback = f0.vjp(x)
    (gradient,) = pullback(np.ones_like(y))
"""
CHECK_LETS = """
slope = 1
for _ in range({count}):
    x, slope = x + np.sin(x) / 4096, slope * (1 + np.cos(x) / 4096)
np.testing.assert_allclose([y, gradient], [x, slope], rtol=1e-11)
"""
CHECK_OPS = "np.testing.assert_allclose([y, gradient], [x * np.exp(x), (1 + x) * np.exp(x)])"


def many_ops(count: int, formulas: int) -> str:
    return "".join(
        f"f{i}: {{inputs: [x], outputs: {{y: x * exp({i % formulas + 1} * x)}}}}\n"
        for i in range(count)
    )


def many_lets(count: int) -> str:
    lets = "".join(f"    a{i + 1}: {STEP.format(f'a{i}')}\n" for i in range(count))
    return f"f0:\n  inputs: [a0]\n  let:\n{lets}  outputs:\n    y: a{count}\n"


def cost(folder: Path, *arguments: str) -> str:
    environment = os.environ | {"OPGEN_CACHE_DIR": str(folder / "cache")}
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss // 1024} MB"


def measure(label: str, spec: str, check: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "specs").mkdir()
        (folder / "specs/ops.yaml").write_text(spec)
        costs = [cost(folder, "-m", "opgen", "build")]
        shutil.rmtree(folder / "generated/__pycache__")
        costs.append(cost(folder, "-m", "opgen", "build"))
        costs += [cost(folder, "-c", code) for code in ("from generated import f0", CALL + check)]
        print(f"| {label} | {' | '.join(costs)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", default="250,1000")
    parser.add_argument("--lets", default="500,2000")
    parser.add_argument("--formulas", type=int, default=10, help="How many of the ops differ.")
    options = parser.parse_args()
    print(
        "| spec | first build | build in a fresh clone | import | first native call and gradient |"
    )
    print("| --- | --- | --- | --- | --- |")
    for count in map(int, filter(None, options.ops.split(","))):
        measure(f"{count:,} ops", many_ops(count, options.formulas), CHECK_OPS)
    for count in map(int, filter(None, options.lets.split(","))):
        measure(f"{count:,} `let`s", many_lets(count), CHECK_LETS.format(count=count))


if __name__ == "__main__":
    main()
