"""`opgen show --source c` and `cuda`: each file compiles alone, and gives the op's numbers."""

import os
import re

import ml_dtypes
import numpy as np
import pytest

import opgen
from opgen import ops
from opgen.compiler import declaration_of
from opgen.export import source_file
from opgen.export.expressions import c_name
from opgen.export.sample import sample_of
from opgen.project import ProjectError

SPECS = {
    "attention": """
        inputs: {q: "float[b, h, i, d]", k: "float[b, g, j, d]", v: "float[b, g, j, e]"}
        let:
          group: h // (len(h) // len(g))
          score: where(j <= i, sum(q * k[b, group, j, d], d) / sqrt(len(d)), -inf)
        outputs:
          y[b, h, i, e]: sum(softmax(score, j) * v[b, group, j, e], j)""",
    "convolution": """
        inputs: {x: {type: "float[c, t]", outside: 0}, w: "float[c, k]"}
        outputs:
          y[c, t]: tanh(sum(w * x[c, t + k - (len(k) - 1)], k))""",
    "bag": """
        inputs: {table: "float[v, d]", ids: "int[n, k]"}
        outputs:
          y[n, d]: sum(table[ids, d]**2, k)""",
    "segments": """
        inputs: {x: "float[n, d]", ids: "int[n]"}
        lengths: {s: 3}
        outputs: {"y[s, d]": "max(where(ids == s, x, -inf), n)"}""",
    "hashed": """
        inputs: {table: {type: "float[v]", outside: wrap}, ids: "int[n]"}
        outputs: {"y[n]": "table[31 * ids]**2"}""",
    "halves": """
        inputs: [x]
        let: {"gate, up": "chunk(x, 2, -1)"}
        outputs: {y: gate * up}""",
    "recurrence": """
        inputs: {u: "float[b, t, c]", A: "float[c, n]", h0: "float[b, c, n]"}
        initial: {h: h0}
        let: {"h[b, t, c, n]": "A * h[b, t - 1, c, n] + u"}
        outputs: {"y[b, t, c]": "sum(h, n)", "last[b, c, n]": "h[b, -1, c, n]"}""",
    "cell": """
        inputs: {x: "float[t, i]", w: "float[i, j]"}
        outputs: {"h[t, i]": "tanh(x + sum(w * h[t - 1, j], j))"}
        lengths: {j: len(i)}""",
    "running": """
        inputs: [x]
        outputs: {y: "log(cumsum(exp(x), -1))"}""",
    "numpy_style": """
        inputs: [x, w]
        outputs: {y: "reshape((x @ w.T).T, (-1, 2))"}""",
    "special": """
        inputs: [x]
        stabilize: false
        outputs: {y: "erfcx(30 * x) + digamma(x) + erfinv(x) + i0(x) + mod(7 * x, 2)"}""",
    "reserved": """
        doc: Ends */ a comment, /* opens one ??/
        inputs: [stream, int]
        params: {len_i: 2.0}
        let: {expf: stream * len_i}
        outputs: {free: exp(expf) * expf * int}""",
}
CASES = {
    "elu": {"x": (700,), "alpha": 0.5},
    "rms_norm": {"x": (5, 150), "weight": (150,), "eps": 0.1},
    "softmax": {"x": (3, 5, 2), "axis": 1},
    "attention": {"q": (2, 4, 5, 3), "k": (2, 2, 6, 3), "v": (2, 2, 6, 4)},
    "convolution": {"x": (3, 9), "w": (3, 4)},
    "bag": {"table": (5, 3), "ids": np.array([[0, 4, 4], [2, 4, 0]])},
    "segments": {"x": (6, 2), "ids": np.array([0, 2, 1, 2, -1, 0])},
    "hashed": {"table": (7,), "ids": np.array([3, -5, 2**62 + 1, -(2**60) - 3])},
    "halves": {"x": (3, 10)},
    "recurrence": {"u": (2, 5, 3), "A": (3, 4), "h0": (2, 3, 4)},
    "cell": {"x": (5, 3), "w": (3, 3)},
    "running": {"x": (3, 7)},
    "numpy_style": {"x": (4, 3), "w": (5, 3)},
    "special": {"x": (40,)},
    "reserved": {"stream": (4, 3), "int": (3,)},
}
NOT_FLOAT = {"int": np.int64, "bool": bool}
ON_CUDA = ["elu", "rms_norm", "attention", "bag", "recurrence", "cell", "special"]
SHIPPED = ["dropout", "batch_normalization", "softmax_cross_entropy"]
if os.environ.get("OPGEN_TEST_FULL"):
    records = {name: getattr(getattr(ops, name), "record", None) for name in ops.__all__}
    SHIPPED = [name for name, record in records.items() if record and not record.layers]


def made_up(shape, dtype=np.float32, least=0.1, name=""):
    values = np.random.default_rng([len(shape), *shape, *name.encode()]).uniform(least, 0.9, shape)
    return (values if np.dtype(dtype).kind not in "biu" else values > 0.5).astype(dtype)


def like(arguments):
    return ", ".join(
        f"{name}={a.dtype}[{a.shape}]" if isinstance(a, np.ndarray) else f"{name}={a!r}"
        for name, a in arguments.items()
    )


def expected_of(op, arguments, params):
    """The cotangents, and what each function of the file must give, from the NumPy back end."""
    signature = op.record.signature
    inputs, draws = (
        tuple(arguments.get(each.name) for each in group)
        for group in (signature.inputs, signature.draws)
    )
    with opgen.config(backend="numpy"):
        call, arrays = op.core.bind(inputs, tuple(params.values()), draws=draws)
        outputs = dict(zip(call.outputs, call.forward(arrays, call.outputs), strict=True))
        seeds = {f"grad_{y}": made_up(a.shape, a.dtype, -0.5) for y, a in outputs.items()}
        named = dict(zip(call.names, arrays, strict=True)) | seeds
        wanted = tuple(f"grad_{x}" for x in call.differentiable)
        gradients = dict(zip(wanted, call.run(call.variant.vjp, named, wanted), strict=True))
    kinds = {y.name: y.kind for y in signature.outputs if y.kind != "none"}
    update = call.variant.update
    return seeds, {
        "forward": {y: outputs[y].astype(NOT_FLOAT.get(kinds[y], outputs[y].dtype)) for y in kinds},
        "backward": gradients if "float" in kinds.values() else {},
        "update": {y: arguments[update.like[y]] for y in update.outputs} if update else {},
    }


def assert_agrees(file, op, arguments, tolerance=2e-5):
    params = {p.name: arguments.get(p.name, p.default) for p in declaration_of(op.record).params}
    given = {n: a.copy() for n, a in arguments.items() if isinstance(a, np.ndarray)}
    seeds, expected = expected_of(op, arguments, params)
    for function, results in ((f, results) for f, results in expected.items() if results):
        named = [{c_name(n): v for n, v in d.items()} for d in (given | seeds, results, params)]
        for name, found in file.call(c_name(f"{op.__name__}_{function}"), *named).items():
            a, b = found.astype(np.float64), named[1][name].astype(np.float64)
            scale = np.abs(b[np.isfinite(b)]).max(initial=0)
            np.testing.assert_allclose(a, b, tolerance, tolerance * scale, err_msg=name)


@pytest.mark.parametrize(
    ("name", "language"), [(name, "c") for name in CASES] + [(name, "cuda") for name in ON_CUDA]
)
def test_a_file_gives_the_values_and_gradients(exported, make_op, name, language):
    op = make_op(SPECS[name]) if name in SPECS else getattr(ops, name)
    arguments = {n: made_up(a, name=n) if type(a) is tuple else a for n, a in CASES[name].items()}
    # The others are for the call that `opgen show` makes up, and run at other lengths.
    call = like(arguments) if name in ("softmax", "numpy_style", "reserved") else ""
    assert_agrees(exported(op, language, call), op, arguments)


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_ops_have_files(exported, name):
    op = getattr(ops, name)
    call = sample_of(op, declaration_of(op.record), "")
    kinds = {draw.name: bool for draw in op.record.signature.draws if draw.kind == "bool"}
    places = {n: call.frame.places[n] for n in call.names if n in call.frame.places}
    arrays = {n: made_up(p.shape, kinds.get(n, p.dtype), name=n) for n, p in places.items()}
    assert_agrees(exported(op, "c"), op, arrays | dict(call.params), 2e-4)


def test_half_precision_is_stored_and_float_is_computed(exported):
    arguments = {"x": made_up((2, 3, 40), ml_dtypes.bfloat16), "weight": made_up((40,))}
    file = exported(ops.rms_norm, "cuda", like(arguments))
    assert "__nv_bfloat16 y[len_i][len_j][len_channel]" in file.text
    assert_agrees(file, ops.rms_norm, arguments, 2**-7)


def test_a_file_has_the_stable_form(exported, formula):
    op, x = formula("log(1 + exp(x)) - log(2)"), np.array([-800.0, 1e-12, 800.0])
    found = exported(op, "c", "x=float64").call("f_forward", {"x": x}, {"y": x}, {})
    np.testing.assert_allclose(found["y"], [-np.log(2), 5e-13, 800 - np.log(2)], 1e-12)


def test_a_file_holds_only_what_it_uses():
    text = source_file(ops.rms_norm, "cuda")
    assert text.count("\n") < 250
    assert "const float *__restrict__ weight" in text and "<<<" in text
    for helper in re.findall(r"\bog_\w+", text):
        assert text.count(helper) > 1, helper


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("n_step_gru", "", "runs its layers from Python"),
        ("elu", "alpah=2", "Did you mean `alpha`?"),
        ("elu", "x=float32[", "cannot be read"),
        ("elu", "x=float31", "cannot be read"),
        ("elu", "x=float16", "but not float16"),
        ("elu", "x=complex64", "complex64 is not real"),
        ("rms_norm", "x=float[4, 8], weight=float[7]", "disagree on the length of channel"),
    ],
)
def test_what_cannot_be_written_is_refused(name, call, message):
    with pytest.raises(ProjectError, match=re.escape(message)):
        source_file(getattr(ops, name), "c", call)
