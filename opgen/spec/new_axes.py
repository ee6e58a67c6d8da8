"""The axes of an op beyond those that its inputs name.

A *slice* takes the name and place of its axis, and has a length of its own. Two that meet in a
formula become one, whose lengths must agree. So the axes are found while formulas are lowered, and
as every node lists the axes that it lacks, each find starts the lowering again.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from opgen.graph.axes import Axes, Axis, covers
from opgen.graph.node import Node
from opgen.graph.walk import topological
from opgen.spec import limits
from opgen.spec.declaration import ELLIPSIS
from opgen.spec.frame import Frame
from opgen.spec.problems import PastALimit
from opgen.spec.syntax import Expr


class AxesChanged(Exception):
    """The op's formulas must be lowered again."""


class NewAxes:
    def __init__(self) -> None:
        self.counted: Frame = ()
        """The axes that inputs have, which are those that numbers count."""
        self.named: Frame = ()
        """Those, and the axes that only formulas name."""
        self.is_implicit = False
        """Whether no input names its axes, so that subscripts give them names."""
        self.is_used = False
        """Whether the op has subscripts, so that each output has only its own axes."""
        self.exact: set[str] = set()
        """The inputs that name no axes, but are subscripted, and so must have them all."""
        self.ranks: dict[str, int] = {}
        """Those of them that a formula takes for matrices or vectors."""
        self.shifts: dict[str, int] = {}
        """For those that `x[..., None]` moves: how many of the last axes they lack."""
        self.reach = 1
        """How far from either end a number counts."""
        self.lengths: dict[Hashable, tuple[str, Node, str]] = {}
        self._slices: dict[Hashable, str] = {}
        self._family: dict[str, str] = {}
        self._merged: dict[str, str] = {}

    @property
    def frame(self) -> Frame:
        if not self._family:
            return self.named
        return tuple(axis for name in self.named for axis in self.members(name))

    @property
    def uncounted(self) -> dict[str, str]:
        return {a: self._family.get(a, "") for a in self.frame if a not in self.counted}

    @property
    def is_named(self) -> bool:
        """Whether it has subscripts and its inputs name their axes, so a value's are all known."""
        return self.is_used and not self.is_implicit

    def use(self) -> None:
        if not self.is_used:
            self.is_used = True
            raise AxesChanged

    def add(self, name: str, blame: Expr) -> None:
        """An axis that no input has."""
        if name not in self.named:
            self._require_room(blame)
            self.named += (name,)
            raise AxesChanged

    def _require_room(self, blame: Expr) -> None:
        if len(self.frame) >= limits.AXES or len(self._slices) >= limits.SLICES:
            message = f"too many slices: the limits are {limits.SLICES}, and {limits.AXES} axes"
            raise PastALimit(blame.position, message)

    def family(self, axis: str) -> str:
        return self._family.get(axis, axis)

    def members(self, name: str) -> list[str]:
        slices = (a for a, of in self._family.items() if of == name and a not in self._merged)
        return [name, *slices]

    def present(self, node: Node) -> Frame:
        return tuple(a for a in self.frame if not covers(node.collapsed, frozenset([a])))

    def along(self, node: Node, axes: Axes) -> Axes:
        """`axes`, each replaced by the slice of it that `node` has."""
        own = {self.family(axis): axis for axis in self.present(node)} if self._family else {}
        return frozenset(own.get(axis, axis) if isinstance(axis, str) else axis for axis in axes)

    def slice_of(self, axis: str, key: Hashable, blame: Expr | None = None) -> str:
        """With a `blame`, a new one counts against the limits."""
        if ((name := self.family(axis)), key) not in self._slices:
            if blame:
                self._require_room(blame)
            self._slices[name, key] = fresh = f"{name}'{len(self._slices) + 1}"
            self._family[fresh] = name
            raise AxesChanged
        axis = self._slices[name, key]
        while axis in self._merged:
            axis = self._merged[axis]
        return axis

    def loose(self, name: str, key: Hashable) -> str:
        """An axis for what has no length of its own, and so takes that of the slice it meets."""
        return self.slice_of(name, key) if name in self._family.values() else name

    def loosen(self, axis: str, blame: Expr) -> None:
        """Let inputs that name no axes differ in length along this one, unless they meet."""
        self.slice_of(axis, None, blame)

    def meet(self, axes: Iterable[str]) -> None:
        """Make one of those that belong to one name."""
        first: dict[str, str] = {}
        for axis in sorted(axes, key=self.frame.index) if self._family else ():
            if (leader := first.setdefault(self.family(axis), axis)) != axis:
                self._merged[axis] = leader
                raise AxesChanged

    def reaches_into_dots(self, order: Frame, front: int, back: int) -> bool:
        """Whether so many axes at each end do. If no input names its axes, those get names."""
        at = order.index(ELLIPSIS) if ELLIPSIS in order else -1
        short = max(front - at, 0), max(back - (len(order) - at - 1), 0)
        if at >= 0 and any(short) and self.is_implicit:
            self._name_ends(*short)
        return at >= 0 and any(short)

    def _name_ends(self, front: int, back: int) -> None:
        """Give names to so many more axes at each end of the `...`."""
        at = self.counted.index(ELLIPSIS)
        behind = len(self.counted) - at - 1
        middle = [f"axis {at + n}" for n in range(front)]
        middle += [ELLIPSIS, *(f"axis {n - behind - back}" for n in range(back))]
        self.counted, self.named = (
            tuple(new for axis in axes for new in (middle if axis == ELLIPSIS else [axis]))
            for axes in (self.counted, self.named)
        )
        raise AxesChanged

    def name_numbers(self, axes: Iterable[Axis]) -> None:
        """Give names to those that are numbers, and lie in the `...`."""
        for number in sorted(axis for axis in axes if isinstance(axis, int)):
            self.reaches_into_dots(self.counted, number + 1, -number)

    def reach_to(self, axes: Iterable[Axis]) -> None:
        if (reach := max((max(n, ~n) for n in axes if isinstance(n, int)), default=0)) > self.reach:
            self.reach = reach
            raise AxesChanged

    def require_last(self, count: int) -> None:
        """Give names to at least so many axes behind the `...`."""
        self.reaches_into_dots(self.counted, 0, count)

    def settle(self, held: set[str]) -> None:
        """A loose axis that has met no slice is the one of its name. `held` are the inputs'."""
        known = held.union(axis for axis, _, _ in self.lengths.values())
        for name in self.named:
            own, *slices = self.members(name)
            strays = [axis for axis in slices if axis not in known]
            if own not in known and not strays:
                strays = sorted(slices, key=lambda axis: axis not in held)[:1]
            if strays:
                self._merged |= dict.fromkeys(strays, name)
                raise AxesChanged

    def in_order(self, held: set[str]) -> tuple[list[tuple[str, Node, str]], list[str]]:
        """The lengths, each after those that it reads, and the axes that are left with none."""
        pending = list({entry[:2]: entry for entry in reversed(self.lengths.values())}.values())
        pending.reverse()
        unknown, found = set(self.frame) - held - {ELLIPSIS}, []
        while ready := next((e for e in pending if unknown.isdisjoint(read_by(e[1]))), None):
            pending = [entry for entry in pending if entry is not ready]
            found.append(ready)
            unknown.discard(ready[0])
        return found, [axis for axis in self.named if axis in unknown - set(self.counted)]


def read_by(length: Node) -> set[int | str | None]:
    return {axis for node in topological([length]) if node.op == "length" for axis in node.attr}
