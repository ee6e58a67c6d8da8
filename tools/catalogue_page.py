"""Rewrites the list of ops in docs/catalogue.md from the specs. The text above it is kept."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from opgen.spec import load_files
from opgen.spec.declaration import Declaration

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "catalogue.md"
MARKER = "<!-- tools/catalogue_page.py writes everything below this line. -->\n"

# How each key's entries are shown, in the order in which they are read.
_LINES = {
    "random": "{} ~ {}",
    "let": "{} = {}",
    "outputs": "{} = {}",
    "inference": "not training: {} = {}",
    "updates": "then, in place: {} = {}",
    "backward": "gradient of {} = {}",
    "scan": "{}: {}",
}


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{key} from {source}" for key, source in value.items())
        return _text(value["formula"] if "formula" in value else list(pairs))
    return ", ".join(value) if isinstance(value, list) else " ".join(value.split())


def _row(op: Declaration, written: Mapping[str, Any]) -> str:
    formulas = (
        form.format(name, _text(value))
        for key, form in _LINES.items()
        for name, value in written.get(key, {}).items()
    )
    links = " ".join(f"[↗]({see})" if "://" in see else see for see in op.see)
    cells = [
        f"`{op.call_text}`",
        "<br>".join(f"`{formula}`" for formula in formulas),
        " ".join([*re.sub(r"[*<\\]|\](?=\()", r"\\\g<0>", op.doc).split(), links]),
    ]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _sections() -> Iterator[str]:
    files = sorted(ROOT.glob("specs/*.yaml"))
    ops = {op.name: op for op in load_files(files)}
    for file in files:
        written = yaml.load(file.read_text(encoding="utf-8"), yaml.BaseLoader)
        yield f"\n## [{file.name}](../specs/{file.name})\n"
        yield "| op | formula | what it is |\n| --- | --- | --- |"
        yield from (_row(ops[name], body) for name, body in written.items() if name != "opgen")


def page() -> str:
    preface = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return preface + MARKER + "\n".join(_sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
