"""Formulas that only resemble those that are repaired give what they give as written."""

import warnings

import pytest

import opgen
from opgen.derive import moments
from opgen.graph.walk import rewritten
from tools import mutate_formulas


@pytest.fixture(autouse=True)
def quietly_on_numpy():
    with opgen.config(backend="numpy"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def test_mutants_agree():
    assert len(mutate_formulas.corpus()) > 150
    specs = map(mutate_formulas.spec_of, range(40))
    assert [fault for spec in specs if (fault := mutate_formulas.fault_in(*spec))] == []


def test_a_planted_fault_is_found(monkeypatch):
    text = "f:\n  inputs: {x: 'float[b, k]'}\n  outputs:\n"
    text += "    y: mean(x**2, k) + max(x, k) - mean(x, k)**2\n"
    assert mutate_formulas.fault_in(text, [(2, 3)]) is None
    monkeypatch.setattr(moments, "rewritten", lambda roots, stop, **new: rewritten(roots, **new))
    assert "float64" in mutate_formulas.fault_in(text, [(2, 3)])
