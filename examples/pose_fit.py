"""Finds the rotation and shift between two clouds of points, with NumPy and SciPy alone.

Rodrigues' formula divides by the angle. So as written it is NaN at the zero rotation, which is the
natural first guess. `opgen.op` gives the same function its limit there, and a gradient.
"""

import argparse

import numpy as np
from rich import print
from rich.progress import track
from rich.table import Table
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

import opgen

NOISE, TOLERANCE = 0.01, 1e-4


def misfit(turn, shift, points, targets):
    angle = np.sqrt(np.sum(turn**2))
    along = np.sum(turn * points, axis=-1, keepdims=True)
    turned = (
        points * np.cos(angle)
        + np.cross(turn, points) * np.sin(angle) / angle
        + turn * along * (1 - np.cos(angle)) / angle**2
    )
    return np.mean((turned + shift - targets) ** 2)


def fit(function, *clouds):
    """The rotation vector that BFGS finds from the pose of zeros. NaN if the loss stays NaN."""
    loss = opgen.value_and_grad(lambda pose: function(pose[:3], pose[3:], *clouds))
    with np.errstate(invalid="ignore"):
        result = minimize(loss, np.zeros(6), jac=True, tol=1e-8)
    return np.where(np.isnan(result.fun), np.nan, result.x[:3])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--poses", type=int, default=200)
    parser.add_argument("--points", type=int, default=1000, help="in each cloud")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    functions = {"as written": misfit, "with opgen.op": opgen.op(misfit)}
    errors = {name: [] for name in functions}
    for _ in track(range(options.poses), "fitting"):
        points = rng.normal(size=(options.points, 3))
        targets = Rotation.from_rotvec(rng.uniform(-1, 1, 3)).apply(points) + rng.normal(size=3)
        targets += rng.normal(0, NOISE, points.shape)
        best, _ = Rotation.align_vectors(targets - targets.mean(0), points - points.mean(0))
        for name, function in functions.items():
            errors[name].append(np.linalg.norm(fit(function, points, targets) - best.as_rotvec()))

    table = Table("", "poses found", "furthest from SciPy's closed form")
    for name, own in errors.items():
        found = np.sum(np.less(own, TOLERANCE))
        table.add_row(name, f"{found} of {options.poses}", f"{np.max(own):.1e}")
    print(table)
    if not np.max(errors["with opgen.op"]) < TOLERANCE:
        raise SystemExit(f"a pose is off by more than {TOLERANCE} radians")


if __name__ == "__main__":
    main()
