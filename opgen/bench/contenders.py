"""Who can be timed. Each one's module is imported only in its own process."""

from __future__ import annotations

import importlib
from typing import NamedTuple

from opgen.bench.job import Job, Prepared


class Contender(NamedTuple):
    module: str
    function: str
    package: str
    devices: tuple[str, ...] = ("cpu", "cuda")

    @property
    def is_peer(self) -> bool:
        """Whether it counts towards the fastest peer."""
        return self.module not in ("with_opgen", "yardsticks")

    def prepare(self, job: Job) -> Prepared:
        return getattr(importlib.import_module(f"opgen.bench.{self.module}"), self.function)(job)


CONTENDERS = {
    "native": Contender("with_opgen", "prepare", "opgen", ("cpu",)),
    "numpy": Contender("with_opgen", "prepare", "opgen", ("cpu",)),
    "cupy": Contender("with_opgen", "prepare", "cupy", ("cuda",)),
    "torch": Contender("with_torch", "eager", "torch"),
    "torch.compile": Contender("with_torch", "compiled", "torch"),
    "jax": Contender("with_jax", "prepare", "jax"),
    "cupy.fuse": Contender("with_cupy", "prepare", "cupy", ("cuda",)),
    "copy": Contender("yardsticks", "copy", "numpy"),
    "np.exp": Contender("yardsticks", "exponential", "numpy", ("cpu",)),
}
OWN = {"cpu": "native", "cuda": "cupy"}
"""The back end that is measured on each device."""
DEFAULT_PEERS = {
    "cpu": ("numpy", "torch", "torch.compile", "jax"),
    "cuda": ("copy", "torch", "torch.compile", "cupy.fuse"),
}
