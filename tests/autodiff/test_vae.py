import runpy
from pathlib import Path

import numpy as np

import opgen


def test_the_loss_falls():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "vae.py"))
    with opgen.config(backend="native"):
        params, losses = example["train"](steps=1000)
    # Predicting the data's mean costs about 300 nats, and the noise alone about 6.
    assert np.mean(losses[:5]) > 200
    assert np.mean(losses[-50:]) < 30
    assert {array.dtype for array in params.values()} == {np.dtype(np.float32)}
