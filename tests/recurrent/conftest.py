import functools
from pathlib import Path

import numpy as np
import pytest

from opgen.compiler import load_op
from opgen.spec import load_files

ROOT = Path(__file__).parents[2]
FILES = [ROOT / "specs/recurrent.yaml", ROOT / "examples/cells.yaml"]


class Ops:
    """Each op of the shipped, example and unusual specs, compiled when it is first asked for."""

    def __init__(self):
        files = [*FILES, Path(__file__).with_name("unusual.yaml")]
        self.declarations = {op.name: op for op in load_files(files)}
        self.load = functools.cache(lambda name: load_op(self.declarations[name]))

    def __getattr__(self, name):
        return self.load(name)


@pytest.fixture(scope="session")
def ops():
    return Ops()


@pytest.fixture
def gru_arguments():
    def make(batches=(3, 2, 2), inputs=5, hidden=4, layers=2, dtype=np.float64):
        random = np.random.default_rng(0)

        def normal(*shape):
            return (random.normal(size=shape) / shape[-1] ** 0.5).astype(dtype)

        widths = [[inputs if layer == 0 else hidden] * 3 + [hidden] * 3 for layer in range(layers)]
        return {
            "n_layers": layers,
            "dropout_ratio": 0.0,
            "hx": normal(layers, batches[0], hidden),
            "ws": [[normal(hidden, width) for width in row] for row in widths],
            "bs": [[normal(hidden) for _ in row] for row in widths],
            "xs": [normal(batch, inputs) for batch in batches],
        }

    return make
