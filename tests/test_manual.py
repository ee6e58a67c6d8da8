"""The examples that a new user meets first are run as they are printed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)[1]


def python(*arguments, folder):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_readme(tmp_path):
    python("-m", "opgen", "init", "demo", folder=tmp_path)
    demo = tmp_path / "demo"
    (demo / "specs/sinc.yaml").write_text(first_block("README.md", "yaml"))
    python("-m", "opgen", "build", folder=demo)
    python("-m", "pytest", "-q", "-k", "sinc", folder=demo)
    python("-c", first_block("README.md", "python"), folder=demo)


def test_calling_ops(tmp_path):
    python("-c", first_block("docs/python.md", "python"), folder=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
