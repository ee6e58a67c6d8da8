"""Products, lists and `scan`, as far as loading goes."""

import pytest

from opgen import SpecError
from opgen.graph.node import array
from opgen.graph.products import matmul, transpose
from opgen.spec import load_text

CELL = """
cell:
  inputs: {x: float, h: float, w: list(2), t: int}
  params: {gain: 1.0}
  outputs:
    h_next: tanh(gain * x @ w[0].T + h @ w[1].T) + t
    y: 2 * h_next
"""


def scan(fields):
    return load_text(f"{CELL}run:\n  scan: {{cell: cell, {fields}}}")[1]


def test_a_list_passes_through_a_call():
    _, outer = load_text(
        "inner: {inputs: {x: float, w: list(2)}, outputs: {y: 'x @ w[-1].T'}}\n"
        "outer: {inputs: {a: float, v: list(2)}, outputs: {y: 'inner(a, v)'}}"
    )
    assert outer.leaves_frame
    assert outer.variants[0].outputs[0] is matmul(array("a"), transpose(array("v[1]")))


def test_a_plain_scan_takes_its_cells_arguments():
    op = scan("over: [x, t], axis: 1, carry: {h: h_next}, emit: [y, h_next]")
    assert op.order == ("x", "h", "w", "t", "gain")
    assert [output.name for output in op.outputs] == ["h_last", "y", "h_next"]
    assert load_text(op.source)[0].scan.carry == (("h", "h_next"),)


def test_a_layered_scan_renames_and_reorders_them():
    op = scan("over: x, carry: {h: h_next}, emit: y, layers: true")
    assert op.order == ("n_layers", "dropout_ratio", "hx", "ws", "ts", "xs", "gain")
    assert [output.name for output in op.outputs] == ["hy", "ys"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("carry: {h: h_next}", "needs `over`"),
        ("over: x", "needs `carry`"),
        ("over: z, carry: {h: h_next}", "`z` is not an input of `cell`"),
        ("over: x, carry: {h: h_nxt}", "Did you mean `h_next`"),
        ("over: x, carry: {x: h_next}", "given twice"),
        ("over: w, carry: {h: h_next}", "must be one array"),
        ("over: x, carry: {t: h_next}", "must be a float input"),
        ("over: x, carry: {h: h_next}, layers: true", "one `over` and one `emit`"),
        ("over: x, carry: {h: h_next}, bidirectional: true", "needs `layers: true`"),
        ("over: x, carry: {h: h_next}, emits: y", "Did you mean `emit`"),
    ],
)
def test_a_bad_scan(fields, expected):
    with pytest.raises(SpecError, match=expected):
        scan(fields)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f: {scan: {cell: f, over: x, carry: {h: y}}}", "the cell `f` is not an op"),
        ("f: {inputs: [x], scan: {cell: cell}}", "a scan has no `inputs`"),
        ("f: {inputs: {w: list(2)}, outputs: {y: 'w[2]'}}", "from 0 to 1"),
        ("f: {inputs: [x], outputs: {y: 'cell(x, x, x, 1)[0]'}}", "stands for 2 arrays"),
        (
            "f: {inputs: {x: 'float[b, k]', w: }, outputs: {y: 'sum(x @ w, k)'}}",
            "`w` names no axes",
        ),
    ],
)
def test_what_cannot_go_with_products_and_scans(text, expected):
    with pytest.raises(SpecError, match=expected):
        load_text(CELL + text)
