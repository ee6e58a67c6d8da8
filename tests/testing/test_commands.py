"""`opgen check` and `opgen report`."""

import math
import re
import sys
from html.parser import HTMLParser

import pytest
import typer
from typer.testing import CliRunner

from opgen.cli.check import check
from opgen.cli.report import report
from opgen.compiler import load_op
from opgen.testing.accuracy import measure

SPECS = """
repaired:
  doc: <script>alert(1)</script> & more
  inputs: [x]
  outputs: {y: "where(x < 1, exp(x) - 1, x)"}
lossy: {inputs: [x], stabilize: false, outputs: {y: exp(x) - 1}}
nowhere: {inputs: [x], stabilize: false, outputs: {y: sqrt(-1 - x**2)}}
rows: {inputs: [x], outputs: {y: "sum(x, axis=-1)"}}
cell: {inputs: [h, x, w], stabilize: false, outputs: {y: h * ((exp(x / 1024) - 1) @ w)}}
steps: {scan: {cell: cell, over: x, carry: {h: y}, emit: y}}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs" / "ops.yaml").write_text(SPECS)

    def invoke(command, *arguments):
        app = typer.Typer()
        app.command()(command)
        options = ["--backend", "numpy", "--points", "30", *arguments]
        return CliRunner().invoke(app, options, catch_exceptions=False, env={"COLUMNS": "120"})

    return invoke


def test_check_shows_the_error_before_and_after(run):
    result = run(check, "repaired")
    assert result.exit_code == 0, result.output
    written, generated = re.search(
        r"float32 value +(\S+) +(\S+) +written: x=", result.output
    ).groups()
    assert float(written) > 1000
    assert float(generated) <= 4


@pytest.mark.parametrize(("name", "shown"), [("lossy", "FAIL"), ("nowhere", "no usable point")])
def test_check_exits_1_unless_an_op_is_shown_to_be_accurate(run, name, shown):
    result = run(check, name)
    assert result.exit_code == 1
    assert shown in result.output


@pytest.mark.parametrize("name", ["cell", "steps"])
def test_check_measures_products_and_scans(run, name):
    result = run(check, name)
    assert result.exit_code == 0, result.output
    # The difference cancels.
    assert float(re.search(r"float32 value +(\S+)", result.output)[1]) > 100
    assert "no usable point" not in result.output


def test_an_unknown_back_end_is_bad_usage(run):
    result = run(check, "--backend", "tpu")
    assert result.exit_code == 2
    assert "numpy, native or cuda" in result.output


@pytest.mark.parametrize(
    ("formula", "low", "high"),
    [("sin(x * 0.1)", 0, 2), ("x * (1 + 2**-18)", 32, 64), ("x * x / x", math.inf, math.inf)],
    ids=["ill conditioned", "a known error", "overflows"],
)
def test_errors_are_in_ulp_after_conditioning(declare, formula, low, high):
    text = "f: {{inputs: [x], stabilize: false, outputs: {{y: {}}}}}"
    actual = declare(text.format(formula))
    claimed = declare(text.format("x")) if "2**-18" in formula else actual
    value = measure(claimed, load_op(actual), "numpy", points=40, seed=0).measurements[0]
    assert low <= value.worst("generated").generated <= high


def test_the_report_is_one_page_that_loads_and_runs_nothing(run, tmp_path):
    pytest.importorskip("matplotlib")
    assert run(report, "repaired", "rows", "nowhere", "steps", "-o", "page.html").exit_code == 0
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    parser.feed(page)
    names = [tag for tag, _ in tags]
    assert (names.count("math"), names.count("img"), names.count("script")) == (3, 5, 0)
    targets = [found[key] for _, found in tags for key in ("src", "href") if key in found]
    assert all(target.startswith(("data:image/png", "#")) for target in targets)
    assert "&lt;script&gt;alert(1)" in page


def test_the_report_says_that_it_needs_matplotlib(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = run(report, "-o", "page.html")
    assert result.exit_code == 2
    assert "pip install matplotlib" in result.output
