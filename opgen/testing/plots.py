"""The report's figures: an op's curves, and its errors as written and as generated."""

from __future__ import annotations

import base64
import io
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from opgen.testing.accuracy import LIMITS, Accuracy, Measurement
from opgen.testing.calls import Caller
from opgen.testing.cases import Geometry, array_case, find_problem
from opgen.testing.dtypes import FLOAT64
from opgen.testing.frames import Array
from opgen.testing.plan import frame_shape
from opgen.testing.points import moderate, seeded
from opgen.testing.settings import Setting, settings_of

_TITLES = ("value", "first derivative", "second derivative")
_WRITTEN, _GENERATED, _GREY = "#d9730d", "#1f5fbf", "#777777"
_STEPS = 201
_LEAST_ERROR, _MOST_ERROR = 0.1, 1e9


class Picture(NamedTuple):
    uri: str
    caption: str


def curves(accuracy: Accuracy, op: Any) -> Picture | None:
    """The first output along the first entry of the first input, with all else held."""
    declaration = accuracy.declaration
    if declaration.leaves_frame:
        return None
    setting = next(iter(settings_of(declaration, declaration.variants[0])), None)
    if setting is None or not setting.moving:
        return None
    shape = (
        (1,) * setting.least_rank if setting.is_elementwise else frame_shape(setting, 3, across=1)
    )
    geometry, rng = Geometry(shape), seeded("curves", declaration.name)
    problem = find_problem(setting, setting.search(FLOAT64), geometry, rng, 64)
    if problem is None:
        return None
    name, case = setting.moving[0], array_case(setting, problem, geometry, 64)
    case = replace(
        case,
        tangents={n: _first(array, n == name) for n, array in case.tangents.items()},
        cotangents=[_first(array, j == 0) for j, array in enumerate(case.cotangents)],
    )
    caller, places = Caller(op, "numpy", FLOAT64, declaration.name), _span(setting, name)
    lines = np.full((3, len(places)), np.nan)
    for i, x in enumerate(places):
        values = {**problem.values, name: _with_first(problem.values[name], x)}
        if replace(problem, values=values).trace(64).in_domain:
            here = replace(case, arrays={**case.arrays, name: _with_first(case.arrays[name], x)})
            lines[:, i] = [
                found[0].array.flat[0] for found in (*caller.vjp(here), caller.hvp(here))
            ]
    figure = Figure(figsize=(9, 2.3), layout="constrained")
    for axes, title, line in zip(figure.subplots(1, 3), _TITLES, lines, strict=True):
        _draw_curve(axes, places, line)
        _style(axes, title, name)
    held = {
        n: np.round(v + 0, 3).tolist() for n, v in case.arrays.items() if n != name or v.size > 1
    }
    fixed = ", ".join(f"{n} = {v}" for n, v in {**held, **setting.params}.items())
    along = name if setting.is_elementwise else f"the first entry of {name}"
    what = declaration.outputs[0].name + ("" if setting.is_elementwise else " (first entry)")
    return Picture(_uri(figure), f"{what} along {along}" + (f", at {fixed}." if fixed else "."))


def errors(accuracy: Accuracy) -> Picture | None:
    samples = [sample for each in accuracy.measurements for sample in each.samples]
    if not samples:
        return None
    names = [x.name for x in accuracy.declaration.inputs]
    floats = [x.name for x in accuracy.declaration.inputs if x.forms[0].kind == "float"]
    name = next(n for n in [*floats, *names, *samples[0].point] if n in samples[0].point)
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    grid = figure.subplots(2, len(accuracy.measurements) // 2, sharey=True, squeeze=False)
    for axes, measurement in zip(grid.flat, accuracy.measurements, strict=True):
        _draw_errors(axes, measurement, name)
        if accuracy.is_elementwise and math.isfinite(limit := LIMITS[measurement.order]):
            axes.axhline(limit, color=_GREY, linewidth=0.8, linestyle="--")
        label = f"|{name}|" if accuracy.is_elementwise else f"largest |{name}|"
        _style(axes, f"{measurement.dtype.name} {_TITLES[measurement.order]}", label)
    for axes in grid[:, 0]:
        axes.set_ylabel("error in ULP", fontsize=8)
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=2, frameon=False, fontsize=8)
    caption = "The top edge holds all larger errors, and each wrong NaN or infinity."
    return Picture(_uri(figure), caption + " Dashes mark the limit." * accuracy.is_elementwise)


def _first(array: Array, chosen: bool) -> Array:
    return _with_first(np.zeros_like(array), chosen)


def _with_first(array: Array, value: float) -> Array:
    changed = np.array(array)
    changed.flat[0] = value
    return changed


def _span(setting: Setting, name: str) -> Array:
    """From -5 to 5, unless the domain is much narrower or lies elsewhere."""
    search, rng = setting.search(FLOAT64), seeded("span")
    found = [p[name] for _ in range(40) if (p := search.sample(rng, moderate)) is not None]
    low, high = min(found, default=-5), max(found, default=5)
    if low == high or (high - low > 2.5 and low > -7 and high < 7):
        return np.linspace(-5, 5, _STEPS)
    return np.linspace(low - (high - low) / 5, high + (high - low) / 5, _STEPS)


def _draw_curve(axes: Any, places: Array, line: Array) -> None:
    line = np.where(abs(line) < 1e300, line, np.nan)
    axes.axhline(0, color=_GREY, linewidth=0.5)
    axes.plot(places, line, color=_GENERATED, linewidth=1.6)
    # A pole would flatten the rest of the curve.
    if np.isfinite(line).any():
        low, high = np.nanpercentile(line, [4, 96])
        if 0 < 20 * (high - low) < np.nanmax(line) - np.nanmin(line):
            axes.set_ylim(low - (high - low), high + (high - low))


def _draw_errors(axes: Any, measurement: Measurement, name: str) -> None:
    samples = [sample for sample in measurement.samples if name in sample.point]
    sizes = np.array([np.abs(np.array(sample.point[name], float)).max() for sample in samples])
    # Exponents near 0 get the most room. A point at 0 is drawn at the smallest magnitude.
    exponents = np.log10(np.maximum(sizes, np.finfo(measurement.dtype).tiny))
    for form, colour, size in (("written", _WRITTEN, 16), ("generated", _GENERATED, 5)):
        found = np.clip([getattr(sample, form) for sample in samples], _LEAST_ERROR, _MOST_ERROR)
        axes.scatter(exponents, found, size, colour, linewidths=0, label=f"as {form}", alpha=0.8)
    axes.set_yscale("log")
    axes.set_ylim(_LEAST_ERROR / 2, _MOST_ERROR * 2)
    axes.set_yticks([1, 1e3, 1e6, 1e9])
    if len(samples) and np.ptp(exponents) > 30:
        axes.set_xscale("asinh", linear_width=4)
        reach = 38 if measurement.dtype.itemsize == 4 else 300
        axes.set_xticks([-reach, -8, 0, 8, reach])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda power, _: f"$10^{{{power:g}}}$"))
    axes.minorticks_off()


def _style(axes: Any, title: str, label: str) -> None:
    axes.set_title(title, fontsize=9, loc="left")
    axes.set_xlabel(label, fontsize=8, labelpad=1, parse_math=False)
    axes.tick_params(labelsize=8, color=_GREY)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_GREY)


def _uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
