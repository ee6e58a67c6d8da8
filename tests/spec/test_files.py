"""Spec files as people type and save them."""

import json
import random
import re
from pathlib import Path

import pytest

from opgen.errors import SpecError
from opgen.spec import error_at, load_files, load_text

CASES = json.loads(Path(__file__).with_name("typed_specs.json").read_text())
CLEAN = "f:\n  inputs: [x]\n  params: {α: 1e-5}\n  outputs:\n    y: α*x + 1\n"


def essence(op):
    return op.name, op.inputs, op.params, op.outputs, op.variants[0].outputs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_typed_spec_gives_its_value_or_its_error(case, evaluate, error_of):
    if "value" in case:
        assert evaluate(load_text(case["text"])[0], x=2.0) == pytest.approx(case["value"], 1e-15)
    else:
        first, _source, _caret, *advice = error_of(case["text"]).split("\n")
        assert first.startswith(f"<spec>:{case['line']}:")
        assert case["word"] in first + "".join(advice)


@pytest.mark.parametrize(
    "encoding",
    ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    path = tmp_path / "ops.yml"
    path.write_bytes(CLEAN.replace("\n", newline).encode(encoding))
    (op,), (clean,) = load_files([path]), load_text(CLEAN)
    assert (essence(op), op.source) == (essence(clean), clean.source)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("  ", "\t"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace("x", "x\u200b"),
        CLEAN.replace("[x]", "x"),
        CLEAN.replace("[x]", "{x: float}"),
        CLEAN.replace("[x]", "\n    - x"),
        CLEAN.replace("α*x", "𝛼·𝑥"),
        CLEAN.replace("1e-5", "0.00001"),
        CLEAN.replace("1e-5", "'1E−5'"),
        CLEAN.replace("1e-5", "1/100000"),
        CLEAN.replace("{α: 1e-5}", "{<<: {α: {default: 1e-5}}}"),
        CLEAN.replace("y: α*x", "y: α*x\n     "),
        "opgen: 1\n" + CLEAN,
        "---\n# a comment\n---\n" + CLEAN + "...\n",
        json.dumps({"f": {"inputs": ["x"], "params": {"α": 1e-5}, "outputs": {"y": "α*x + 1"}}}),
    ],
)
def test_an_ordinary_variation_is_the_same_op(text):
    (op,) = load_text(text)
    assert essence(op) == essence(load_text(CLEAN)[0]) == essence(load_text(op.source)[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("opgen: 2\n" + CLEAN, "1:8: this opgen reads only format"),
        (CLEAN.replace("f:", "opgen:"), "cannot name an op"),
        ("\n", "1:1: the spec is empty"),
        (CLEAN.replace("  params", "\tparams"), "3:1: this line is indented with a tab"),
        ("- a\n", "1:1: a spec must map op names"),
        ("inputs: [x]\noutputs: {y: x}\n", "`inputs` is outside any op"),
        ("f:\n", "needs `inputs` and `outputs`"),
        ("f: {inputs: [x]}", "has no `outputs`"),
        ("f: {scan: {cell: g}}", "the cell `g` is not an op"),
        (CLEAN + CLEAN.replace("f:", "F:"), "6:1: `F` differs only in case from `f` at <spec>:1"),
        (CLEAN.replace("f:", "../f:"), "not a valid op name"),
        (CLEAN.replace("f:", "_f:"), "not a valid op name"),
        (CLEAN.replace("[x]", "{x: float[b, k]}"), "quote it"),
        (CLEAN.replace("[x]", "!!python/object:os.getcwd [x]"), "tags are not allowed"),
        (CLEAN.replace("[x]", "&a [*a]"), "has no anchor"),
        (CLEAN.replace("+ 1", "+ \x1b[0m"), "5:14: the control character U+001B"),
        (CLEAN.replace("{α: 1e-5}", "\n    α: 1,5"), "must be a number, not `1,5`"),
        (CLEAN.replace("1e-5", "1e999"), "too large"),
        ("```yaml\n" + CLEAN, "Markdown"),
    ],
)
def test_a_bad_file_names_the_cause(text, expected, error_of):
    assert expected in error_of(text)


@pytest.mark.parametrize(
    "params", ["{α: }", "{α}", "\n    α:", "[{α: }]", "{α: {default: , type: axis}, b: null}"]
)
def test_a_blank_value_survives_in_the_source_that_a_module_carries(params):
    (op,) = load_text(CLEAN.replace("{α: 1e-5}", params).replace("α*x", "x"))
    assert op.params[0].required == ("default" not in params)
    assert essence(load_text(op.source)[0]) == essence(op)


def test_unreadable_files(tmp_path):
    (tmp_path / "old.yaml").write_bytes("f:\n  doc: café\n".encode("latin-1"))
    with pytest.raises(
        SpecError, match=r"(?s)absent.yaml:1:1: cannot read.*old.yaml:2:11: .*UTF-8"
    ):
        load_files([tmp_path / "old.yaml", tmp_path / "absent.yaml"])


def test_calls_cross_files_and_ops_keep_their_order(tmp_path, spec, evaluate):
    paths = [tmp_path / "b.yaml", tmp_path / "a.yaml"]
    paths[0].write_text(spec("g(x) + 1"))
    paths[1].write_text(spec("3*x", name="g"))
    f, g = load_files(paths)
    assert (f.name, g.name, evaluate(f, x=2.0)) == ("f", "g", 7)
    paths[1].write_text(spec())
    with pytest.raises(SpecError, match=r"a.yaml:1:1: the op `f` is already defined at .*b.yaml:1"):
        load_files(paths)


def test_all_errors_come_in_one_run_and_none_twice(error_of):
    text = """\
f:
  inputs: [x]
  let:
    a: 2x
    b: a + z
  outputs:
    y: max(x, 0)
    w: b + g(x)
g:
  inputs: [x]
  parms: {k: 1}
  outputs: {y: k * foo(x)}
"""
    places = re.findall(r"(?m)^<spec>:(\d+:\d+):", error_of(text))
    assert places == ["4:9", "5:12", "7:8", "11:3", "12:20"]


def test_an_error_in_one_op_s_yaml_hides_no_other_op_s(error_of):
    text = """\
f:
  inputs: [x
  outputs: {y: x}
g:
  inputs: [x]
  outputs: {y: maximum(x, 0)}
h:
  inputs: &shared [x]
  params: {k: 1.2.3}
  broadcast: maybe
  stabilize: perhaps
  outputs: {y: k * f(z)}
i:
  inputs: *shared
  doc: a: b
"""
    lines = re.findall(r"(?m)^<spec>:(\d+):", error_of(text))
    assert lines == ["3", "6", "9", "10", "11", "12", "15"]


def test_blank_lines_count_with_any_line_end(error_of):
    assert error_of("\r\r" + CLEAN.replace("+ 1", "+ z").replace("\n", "\r")).startswith(
        "<spec>:7:"
    )


@pytest.mark.parametrize("formula", ["x + oops", "'x + oops'", "|\n      x +\n        oops"])
def test_the_caret_is_under_the_cause(formula, spec, error_of):
    _, source, caret, _ = error_of(spec(formula)).split("\n")
    assert source[caret.index("^") :].startswith("oops")


def test_later_stages_can_blame_an_op():
    error = error_at(load_text(CLEAN, "a.yaml")[0].position, "no good")
    assert isinstance(error, SpecError)
    assert str(error) == "a.yaml:1:1: no good\n    f:\n    ^"


def test_a_damaged_spec_loads_or_gives_a_spec_error():
    files = sorted(Path(__file__).parents[2].glob("specs/*.yaml"))
    sources = [op.source for op in load_files(files) if "numpy" not in op.see[0]]
    pieces = [re.findall(r"\w+|\s+|.", source) for source in sources]
    vocabulary = sorted({piece for source in pieces for piece in source})
    rng, refused = random.Random(0), 0
    for _ in range(600):
        damaged = list(rng.choice(pieces))
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(damaged))] = rng.choice(vocabulary + damaged)
        try:
            load_text("".join(damaged))
        except SpecError as error:
            assert re.match(r"<spec>:\d+:\d+: ", str(error))
            refused += 1
    assert 100 < refused < 600
