"""Finds extreme points at which a new form has lost what an older one had.

Comparing two forms needs no exact values, so this affords many more points than the search does.
"""

from __future__ import annotations

import numpy as np

from opgen.graph.node import Node
from opgen.stabilize.library import Mask
from opgen.stabilize.measure import Bench
from opgen.stabilize.model import FORMATS, NOISE_SCALE, Model
from opgen.stabilize.products import Products
from opgen.stabilize.sampling import extremes

_MARGIN = 16


class Regressions:
    def __init__(self, bench: Bench) -> None:
        self.sample = extremes(bench.reference.problem, bench.bits)
        self._format = FORMATS[bench.bits]
        self._model = Model(self.sample.points, bench.bits, bench.expand)
        usable, is_saturated = self.sample.single | (bench.bits == 64), self.sample.weight == 1
        self._usable, self._saturated = usable & ~is_saturated, usable & is_saturated
        finite = np.isfinite(list(self.sample.points.values())).all(axis=0)
        self._finite = self._usable & self.sample.inside & finite
        self.products = Products(self._model, self._finite)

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

    def doubts(self, new: Node, written: Node) -> Mask:
        """Where one input is saturated, and a NaN keeps the two from being compared."""
        either = np.isnan(self._model.value(new)) | np.isnan(self._model.value(written))
        return self._saturated & self.sample.inside & either

    def unsound(self, new: Node, written: Node) -> Mask:
        """Where the inputs are finite and the result may be, but a step of either form leaves the
        range or loses every digit."""
        sound = self._model.is_sound(new) & self._model.is_sound(written)
        return self._finite & ~sound & ~self.products.is_out_of_range(written)
