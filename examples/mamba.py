"""Times a Mamba block of transformers on its own CPU path, and on opgen's scan and convolution.

Needs the `examples` extra. The weights are random, so nothing is downloaded.
"""

import argparse
import statistics
import time
from unittest import mock

import torch
from rich import print
from rich.progress import track
from rich.table import Table
from transformers.models.mamba import modeling_mamba as mamba

from opgen import ops

TOLERANCE = 1e-4


def scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus, **_):
    return ops.selective_scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus)


def using_opgen():
    """For whole sequences, with no cache."""
    return mock.patch.multiple(mamba, mamba_selective_scan=scan, causal_conv1d_fn=ops.causal_conv1d)


def infer(block, x):
    with torch.no_grad():
        return [block.eval()(x)]


def train(block, x):
    y = block.train()(x)
    return [y.detach(), *torch.autograd.grad(y.square().sum(), [x, *block.parameters()])]


def timed(task, block, x):
    start = time.perf_counter()
    return task(block, x), time.perf_counter() - start


def difference(found, expected):
    return (found - expected).abs().max() / expected.abs().max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3, help="after one that compiles")
    options = parser.parse_args()
    torch.manual_seed(0)
    config = mamba.MambaConfig(vocab_size=8, hidden_size=options.width, num_hidden_layers=1)
    block = mamba.MambaModel(config).layers[0].mixer
    x = torch.randn(1, options.length, options.width, requires_grad=True)

    table, gaps = Table("", "transformers", "opgen", "speed", "largest difference"), []
    for name, task in {"forward": infer, "with backward": train}.items():
        rounds = []
        for _ in track(range(1 + options.rounds), f"{name:13}"):
            expected, theirs = timed(task, block, x)
            with using_opgen():
                found, ours = timed(task, block, x)
            rounds.append((theirs, ours))
        theirs, ours = map(statistics.median, zip(*rounds[1:], strict=True))
        gaps.append(torch.stack(list(map(difference, found, expected))).max())
        times = (f"{seconds * 1e3:,.1f} ms" for seconds in (theirs, ours))
        table.add_row(name, *times, f"{theirs / ours:.1f}x", f"{gaps[-1]:.1e}")
    print(table)
    if not all(gap < TOLERANCE for gap in gaps):
        raise SystemExit(f"the results differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
