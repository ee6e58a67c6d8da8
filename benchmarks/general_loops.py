"""Times the general loops that a wheel falls back on, beside the specialised ones."""

import time

import numpy as np

import opgen
from opgen import ops
from opgen.runtime import engines
from opgen.runtime.native.engine import NativeEngine
from opgen.runtime.native.schedule import Schedule
from opgen.runtime.native.tiling import tile

ROUNDS = 30
INPUTS = {"elu": 1, "gelu": 1, "mish": 1, "swiglu": 2, "softmax": 1, "layer_normalization": 3}


class GeneralEngine(NativeEngine):
    def schedule(self, launch):
        return Schedule(launch, tile(launch).and_plainer()[-1])


def seconds(backend, op, arrays):
    with opgen.config(backend=backend, threads=1):
        for _ in range(2):
            start = time.perf_counter()
            y, pullback = op.vjp(*arrays)
            pullback(y)
        return time.perf_counter() - start


def main():
    engines.register("general", GeneralEngine())
    x = np.random.default_rng(0).normal(size=(256, 1024)).astype(np.float32)
    print("Forward and backward, float32, 2^18 elements, one thread: general / specialised")
    for name, count in INPUTS.items():
        arrays = [x, x[0], x[1]] if count == 3 else [x] * count
        rounds = [
            [seconds(backend, getattr(ops, name), arrays) for backend in ("general", "native")]
            for _ in range(ROUNDS)
        ]
        general, specialised = np.median(rounds, axis=0)
        print(f"{name:22}{general / specialised:.2f}")


if __name__ == "__main__":
    main()
