"""Finds extreme points at which a new form has lost what an older one had.

Comparing two forms needs no exact values, so this affords many more points than the search does.
"""

from __future__ import annotations

import numpy as np

from opgen.graph.node import Node
from opgen.stabilize.library import Mask
from opgen.stabilize.measure import Bench
from opgen.stabilize.model import FORMATS, NOISE_SCALE, Model
from opgen.stabilize.sampling import extremes

_MARGIN = 16
_EVERYDAY = 256


class Regressions:
    def __init__(self, bench: Bench) -> None:
        self.sample = extremes(bench.reference.problem, bench.bits)
        self._format = FORMATS[bench.bits]
        self._model = Model(self.sample.points, bench.bits, bench.expand)
        usable, is_saturated = self.sample.single | (bench.bits == 64), self.sample.weight == 1
        self._usable, self._saturated = usable & ~is_saturated, usable & is_saturated

    def departures(self, new: Node, old: Node) -> Mask:
        """Where the two differ by far more than the older one's rounding explains.

        Points outside the domain count too, since nothing checks it at run time.
        """
        model, number = self._model, self._format
        a, b = model.value(new), model.value(old)
        with np.errstate(all="ignore"):
            spread = (np.nan_to_num(model.noise(old)) * NOISE_SCALE + abs(b)) * number.eps
            close = np.isfinite(a) & (abs(a - b) <= _MARGIN * spread + number.tiny)
        return self._usable & ~(close & np.isfinite(b)) & (a != b) & ~np.isnan(b)

    def losses(self, new: Node, written: Node) -> Mask:
        """The departures at which the written form can be believed."""
        return self.departures(new, written) & self._model.is_sound(written)

    def doubts(self, new: Node, written: Node) -> Mask:
        """Where one input is saturated, and a NaN keeps the two from being compared."""
        either = np.isnan(self._model.value(new)) | np.isnan(self._model.value(written))
        return self._saturated & self.sample.inside & either

    def has_new_nans(self, new: Node, written: Node) -> bool:
        """Whether a number has become NaN where every input is of an everyday size, or 0."""
        sizes = abs(np.array(list(self.sample.points.values())))
        everyday = ((sizes == 0) | ((sizes > 1 / _EVERYDAY) & (sizes < _EVERYDAY))).all(axis=0)
        lost = np.isnan(self._model.value(new)) & np.isfinite(self._model.value(written))
        return bool((self._usable & everyday & lost).any())
