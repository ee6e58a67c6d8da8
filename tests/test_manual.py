"""The manual's examples are run as they are printed."""

import importlib
import importlib.util
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from opgen.cli import COMMANDS
from opgen.spec import load_text

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WALKTHROUGHS = {"README.md": "specs/sinc.yaml", "tutorial.md": "specs/ops.yaml"}
"""The pages that start a project, and where each puts its spec."""
OPTIONAL = ("torch", "jax", "autograd", "dask")


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def pages_with(language):
    found = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def python(*arguments, folder):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def can_run(block):
    needed = re.findall(rf"(?m)^(?:import|from) ({'|'.join(OPTIONAL)})\b", block)
    return all(map(importlib.util.find_spec, needed))


def command(name):
    app = typer.Typer(add_completion=False)
    app.command(name)(getattr(importlib.import_module(f"opgen.cli.{name}"), name))
    return typer.main.get_command(app)


@pages_with("(?:python|console)")
def test_examples_run(page, tmp_path):
    """A page's Python is one program, in which the ops of its specs are defined."""
    program, specs = list(filter(can_run, blocks(page, "python"))), blocks(page, "yaml")
    if page.name in WALKTHROUGHS:
        python("-m", "opgen", "init", folder=tmp_path)
        text = page.read_text("utf-8").partition(WALKTHROUGHS[page.name])[2]
        spec = next(spec for spec in specs if spec in text)
        (tmp_path / WALKTHROUGHS[page.name]).write_text(spec, "utf-8")
        python("-m", "opgen", "build", folder=tmp_path)
        # The other back ends' tests would only add compile time: the program below runs natively.
        python("-m", "pytest", "-q", "-k", "numpy and not swish", folder=tmp_path)
    elif program:
        program[:0] = [f"import opgen; globals().update(vars(opgen.compile({s!r})))" for s in specs]
    if program:
        (tmp_path / "page.py").write_text("\n".join(program), "utf-8")
        python("page.py", folder=tmp_path)
    for session in blocks(page, "console"):
        typed, _, shown = session.removeprefix("$ ").partition("\n")
        printed = python("-m", *shlex.split(typed), folder=tmp_path)
        assert re.match(".*".join(map(re.escape, shown.split("...\n"))), printed, re.S), printed


@pages_with("yaml")
def test_specs_load(page):
    assert all(map(load_text, blocks(page, "yaml")))


@pages_with("sh")
def test_command_lines_parse(page):
    lines = re.findall(r"(?m)^opgen (\w+) ?([^#&\n]*)", "".join(blocks(page, "sh")))
    for name, arguments in lines:
        flags = {flag for parameter in command(name).params for flag in parameter.opts}
        assert set(re.findall(r"(?<![\w^-])--?[a-z][a-z-]*", arguments)) <= flags


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_flag_is_described(name):
    assert f"`opgen {name}" in (ROOT / "docs/command-line.md").read_text("utf-8")
    texts = [page.read_text("utf-8") for page in PAGES]
    words = {w for text in texts if f"opgen {name}" in text for w in re.findall(r"[\w-]+", text)}
    options = [each.opts for each in command(name).params if each.opts[0].startswith("-")]
    assert [spellings for spellings in options if words.isdisjoint(spellings)] == []


def test_every_environment_variable_is_described():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "opgen").rglob("*.py"))
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert set(re.findall(r'"(OPGEN_[A-Z_]+)"', sources)) <= set(re.findall(r"\w+", manual))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
