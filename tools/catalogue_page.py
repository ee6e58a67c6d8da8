"""Rewrites the list of ops in docs/catalogue.md from the specs. The text above it is kept."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

from opgen.spec import load_files

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "catalogue.md"
MARKER = "<!-- tools/catalogue_page.py writes everything below this line. -->\n"


def _rows() -> Iterator[str]:
    ops = load_files(sorted(ROOT.glob("specs/*.yaml")))
    yield "\n| spec | ops |\n| --- | --- |"
    for file, own in itertools.groupby(ops, lambda op: Path(op.position.file)):
        calls = [f"`{op.call_text}`" for op in own]
        separator = ", " if max(map(len, calls)) < 32 else "<br>"
        yield f"| [{file.stem}](../specs/{file.name}) | {separator.join(calls)} |"


def page() -> str:
    preface = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return preface + MARKER + "\n".join(_rows()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
