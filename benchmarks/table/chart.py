"""Draws every case's speed over its fastest peer."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

# Colour, marker, and height within the section's line.
_STYLES = {
    "2^10": ("#0072b2", "o", -0.22),
    "2^18": ("#e69f00", "s", 0),
    "2^22": ("#cc79a7", "v", 0.22),
    "2^24": ("#009e73", "^", 0.22),
}
_OTHER = ("#555555", "D", 0)
_TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32)


def draw(points: Sequence[tuple[str, str, float]], path: Path) -> None:
    """Each point has its section, its size and its ratio."""
    import matplotlib
    from matplotlib.figure import Figure

    groups: dict[str, list[tuple[float, int]]] = {}
    names = list(dict.fromkeys(name for name, _, _ in points))
    for name, label, ratio in points:
        groups.setdefault(label, []).append((ratio, names.index(name)))

    # Text stays text and ids are fixed, so that the file is small and the same on each run.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "opgen"}):
        figure = Figure(figsize=(8, 1.4 + 0.42 * len(names)), layout="constrained")
        axes = figure.add_subplot(xscale="log", xlabel="The fastest peer's time over opgen's")
        for label in sorted(groups):
            ratios, lines = zip(*groups[label], strict=True)
            color, marker, offset = _STYLES.get(label, _OTHER)
            heights = [line + offset for line in lines]
            axes.scatter(ratios, heights, 22, color, marker=marker, alpha=0.8, label=label)
        for line in range(1, len(names), 2):
            axes.axhspan(line - 0.5, line + 0.5, color="#f2f2f2", zorder=0)
        axes.axvline(1, color="black", linewidth=1)
        axes.axvline(2, color="black", linewidth=1, linestyle=":")
        low, high = axes.get_xlim()
        ticks = [tick for tick in _TICKS if low <= tick <= high]
        axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.minorticks_off()
        figure.legend(loc="outside upper center", ncols=len(groups) or 1, frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
