"""Makes stabilised ops doubt their results, so that ordinary points take the slower second run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from fractions import Fraction
from unittest import mock

from opgen.graph.node import FALSE, Node
from opgen.lower import programs
from opgen.lower.doubts import doubt_of
from opgen.lower.units import values_only
from opgen.runtime import mending


def _doubt_of_some_entries(roots: Sequence[Node], known: Node = FALSE) -> Node:
    first = next((root for root in values_only(roots) if root.kind == "float"), None)
    return doubt_of(roots, known if first is None else known | (first > Fraction(1, 20)))


@contextlib.contextmanager
def needless_doubts() -> Iterator[None]:
    with (
        mock.patch.object(programs, "doubt_of", _doubt_of_some_entries),
        # The rows that are left unmended have lost nothing.
        mock.patch.object(mending, "_warn"),
    ):
        yield
