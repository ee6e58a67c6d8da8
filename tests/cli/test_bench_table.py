"""The performance page follows the stored results, and a miss is never reported as met."""

import importlib
from pathlib import Path

import pytest

from opgen.bench.job import Case


@pytest.fixture
def page(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return importlib.import_module("benchmarks.table.page")


def row(size, ratio, agrees=True, skipped=()):
    timings = {
        name: {"median": time, "spread": 0, "form": "built-in", "agrees": agrees, "rounds": [time]}
        for name, time in {"native": 1e-6, "jax": ratio * 1e-6}.items()
    }
    return {
        **{"op": "elu", **Case(size)._asdict(), "timings": timings, "skipped": dict(skipped)},
        **{"fastest_peer": "jax", "speedup_over_peer": ratio},
    }


def reports_of(*rows):
    return {"elementwise": [{"command": "opgen bench elu", "skipped": {}, "cases": list(rows)}]}


@pytest.mark.parametrize(
    ("rows", "status"),
    [
        ([row(2**10, 1.1), row(2**10, 4), row(2**18, 2.1)], "met"),
        ([row(2**10, 1.9), row(2**18, 50)], "**missed**"),
        ([row(2**10, 0.99), row(2**10, 50)], "**missed**"),
        ([row(2**10, 3, agrees=False)], "**incomplete**"),
        ([row(2**10, 3, skipped={"torch": "it failed"})], "**incomplete**"),
    ],
)
def test_the_verdict(page, rows, status):
    _, _, elementwise, other, *_ = page.summary(reports_of(*rows), {}).splitlines()
    assert elementwise.endswith(f"| {status} |") and other.endswith("| not measured |")


def test_every_loss_is_listed(page):
    template = "Before.\n<!-- results: losses -->\nold\n<!-- end -->\nAfter."
    kernels = {
        "rope": {"seconds": {"opgen": 2, "eager": 4, "jax.jit": 1, "copy": 0.5}},
        "rotate": {"seconds": {"opgen": 2, "eager": 4, "copy": 0.5}},
    }
    reports = reports_of(row(2**10, 1.01), row(2**18, 0.9))
    lines = page.filled(template, reports, kernels).splitlines()
    assert lines[0] == "Before." and lines[-1] == "After."
    assert lines[2:-2] == [
        "- **kernels**: `rope` 0.50 (jax.jit).",
        "- **elementwise**: `elu` at 2^18 0.90 (`jax.jit`).",
    ]
    assert "| 1.00×; 0.50× at worst | **missed** |" in page.summary(reports, kernels)


def test_the_page_has_every_section_as_it_is_stored(page, tmp_path):
    store = importlib.import_module("benchmarks.table.store")
    reports, kernels = store.load(), page.results.load()
    for text in (page.PAGE.read_text("utf-8"), page.TABLES.read_text("utf-8")):
        assert page.filled(text, reports, kernels) == text, (
            "run `python -m benchmarks.table --page`"
        )
    assert [name for name in store.SECTIONS if f"<!-- results: {name} -->" not in text] == []
    store.save(reports, tmp_path / "copy.jsonl")
    assert store.load(tmp_path / "copy.jsonl") == reports
