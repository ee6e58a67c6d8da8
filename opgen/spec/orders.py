"""The order of a value's axes, which subscripts count, and which an output has."""

from __future__ import annotations

from opgen.graph.node import Node
from opgen.graph.walk import topological
from opgen.spec import frame
from opgen.spec.frame import Frame
from opgen.spec.new_axes import NewAxes
from opgen.spec.syntax import Expr


class Orders:
    """An input's is declared, and a subscript's is NumPy's. Operands that meet merge theirs."""

    def __init__(self, axes: NewAxes) -> None:
        self._axes = axes
        self._known: dict[Node, Frame] = {}
        self._removed: dict[Node, frozenset[str]] = {}
        self.named: dict[str, Frame] = {}
        """Two names may have one node, and differ in this."""

    def note(self, node: Node, order: Frame, removed: frozenset[str] = frozenset()) -> None:
        self._known.setdefault(node, self._own(node, order))
        self._removed.setdefault(node, removed)

    def of(self, root: Node) -> Frame:
        for node in topological([root], self._known.__contains__):
            if node not in self._known:
                args = node.args[:1] if node.op == "result" else node.args
                merged = frame.merge([self._known[arg] for arg in args])
                self.note(node, merged, frozenset().union(*(self._removed[arg] for arg in args)))
        return self._known[root]

    def removed_from(self, node: Node) -> frozenset[str]:
        """The names of the axes that subscripts have taken out of it."""
        self.of(node)
        return self._removed[node]

    def require_aligned(self, node: Node, blame: Expr) -> None:
        """NumPy would line up what is left from the back, and names would not."""
        if self.removed_from(node).intersection(map(self._axes.family, self.of(node))):
            message = "a subscript removes an axis that the other operand has, so they could line"
            advice = "Name the inputs' axes, as in `x: float[..., k]` and `w: float[...]`."
            raise blame.problem(f"{message} up in two ways", advice)

    def _own(self, node: Node, order: Frame) -> Frame:
        present = self._axes.present(node)
        return frame.merge([present], tuple(dict.fromkeys(a for a in order if a in present)))
