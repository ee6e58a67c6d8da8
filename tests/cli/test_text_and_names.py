"""A spec's text stays text, and its names collide with nothing, in all that is generated."""

import ast
import json
import subprocess

import numpy as np
import pytest

import opgen
from opgen.compiler import compile_op, run_module
from opgen.export import source_file
from opgen.runtime.extra import PAGE_BREAK
from opgen.spec import load_text
from opgen.stabilize import Stabilizer
from opgen.testing.cuda import host_backend

TEXT = (
    'a """ b \'\'\' */ {{ 1 }} {% x %} \\N \\x \r \0 \x1b \u202e <b>& #define T\n"""; MARK = 1 # \\'
)
# Of Python, C, C++, CUDA, CuPy's kernels, and the generated code itself.
NAMES = [
    *("np", "float", "int", "dtype", "need", "found", "self", "cotangents", "rt", "tuple"),
    *("class", "lambda", "print", "T", "i", "j", "n", "line", "width", "tiles", "t0", "r0", "w0"),
    *("double", "const", "restrict", "template", "new", "NULL", "NAN", "errno", "linux", "I"),
    *("threadIdx", "warpSize", "raw", "size", "og_exp", "OG_BODY", "exp", "x", "x_", "é", "u00e9"),
    *("plan", "row", "pack", "P", "og_to_y", "og_taken", "value", "vjp", "og_body", "double_"),
]


@pytest.mark.parametrize("formula", ["x", "x @ x"])
def test_text_stays_text(formula):
    body = {"doc": TEXT, "see": [TEXT], "inputs": ["x"], "params": {"p": {"default": TEXT}}}
    body["params"]["p"]["choices"] = [TEXT, "*/"]
    body["outputs"] = {"y": f'2 * {formula} if p == \'*/\' else {formula}  # */ """ \\'}
    (declaration,) = load_text(json.dumps({"f": body}))
    source = compile_op(declaration, Stabilizer()).source
    tree = ast.parse(source)
    assert "MARK" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assert all(line.isprintable() for line in source.replace(PAGE_BREAK, "", 1).split("\n"))
    op = run_module("f", source)
    assert "{{ 1 }} {% x %} \\N \\x" in op.__doc__
    assert load_text(op.record.spec)[0].doc == TEXT
    with opgen.config(backend="numpy"):
        assert [op(np.ones((1, 1)), p).item() for p in (TEXT, "*/")] == [1, 2]
    comment, code = source_file(op, "c").split("*/", 1)
    assert "MARK" in comment and "MARK" not in code and comment.replace("\n", "").isprintable()


@pytest.mark.parametrize("role", ["inputs", "params", "let"])
def test_names_collide_with_nothing(role):
    body = {"inputs": ["first"], "stabilize": False}
    body["outputs"] = {"y": " + ".join(f"{k} * first * {name}" for k, name in enumerate(NAMES, 1))}
    body[role] = {
        "inputs": ["first", *NAMES],
        "params": dict.fromkeys(NAMES, 3),
        "let": {name: f"first + {k}" for k, name in enumerate(NAMES)},
    }[role]
    op = opgen.compile(json.dumps({"f": body})).f
    first, weights = np.full(3, 2.0), np.arange(1, len(NAMES) + 1)
    others = [np.full(3, 3.0)] * len(NAMES) if role == "inputs" else []
    expected = 2 * weights @ (weights + 1) if role == "let" else 6 * weights.sum()
    for backend in ("numpy", "native", host_backend()):
        with opgen.config(backend=backend):
            np.testing.assert_array_equal(op(first, *others), np.full(3, expected))
    command = ["cc", "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=source_file(op, "c"), text=True, check=True)


def test_a_step_has_the_names_of_its_cell():
    _, scan = load_text("""
cell: {inputs: [x, h, w], stabilize: false, let: {gate: sin(h @ w + 2 * x)}, outputs: {y: gate * h}}
run: {scan: {cell: cell, over: x, carry: {h: y}}}
""")
    step = compile_op(scan, Stabilizer()).source.partition("def value_step")[2]
    step = step.partition("\ndef ")[0]
    assert all(name in step for name in ("gate = np.sin(", "gate_given: Array", "next_gate_sum"))
