"""The specs that come with opgen, and the reference that describes their language."""

import re
from pathlib import Path

import numpy as np
import pytest

from opgen.graph.primitives import PRIMITIVES, SHORTHANDS
from opgen.graph.walk import topological
from opgen.spec import limits, load_files, load_text, reader, vocabulary

ROOT = Path(__file__).parents[2]
FILES = sorted(ROOT.glob("specs/*.yaml"))
OPS = {op.name: op for op in load_files(FILES)}
UFUNCS = [name for name in OPS if isinstance(getattr(np, name, None), np.ufunc)]
REFERENCE = (ROOT / "docs/specs.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", OPS)
def test_examples_hold_and_the_source_reloads(name, evaluate):
    op = OPS[name]
    assert op.doc and op.see and (op.examples or not op.shown_outputs)
    # The small evaluator knows only plain frames. The other ops' generated tests run theirs.
    nodes = topological(output for variant in op.variants for output in variant.outputs)
    along_axis = any(node.op in ("position", "cumsum", "length") for node in nodes)
    along_axis |= bool(op.variants[0].axes)
    plain = not (op.leaves_frame or op.axis_sets or op.joined or along_axis)
    for example in op.examples if plain else ():
        (expected,) = example.expected.values()
        np.testing.assert_allclose(evaluate(op, **example.arguments), np.squeeze(expected), 1e-7)
    again = load_text(op.source)[0]
    assert (again.variants, again.draws, again.params) == (op.variants, op.draws, op.params)
    assert again.source == op.source


@pytest.mark.parametrize("name", UFUNCS)
def test_a_ufunc_agrees_with_numpy(name, evaluate):
    points = np.array([-7.5, -1, -0.25, 0, 0.1, 1, 2.5, np.nan])
    grid = np.meshgrid(*[points] * len(OPS[name].inputs))
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*grid)
    actual = evaluate(OPS[name], **dict(zip(OPS[name].order, grid, strict=True)))
    np.testing.assert_allclose(actual, expected, 1e-14)


def test_relu_keeps_nan(evaluate):
    assert np.isnan(evaluate(OPS["relu"], x=np.nan))


@pytest.mark.parametrize("reduce", ["mean", "no"])
@pytest.mark.parametrize("normalize", [True, False])
def test_cross_entropy_options(reduce, normalize, evaluate):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(2, 3, 4)), rng.uniform(1, 2, 3)
    log_p = x - np.log(np.exp(x).sum(1, keepdims=True))
    options = {"x": x, "reduce": reduce, "normalize": normalize, "class_weight": weight}
    op, t = OPS["softmax_cross_entropy"], np.array([[0, 2, 9, 1], [9, 9, 1, 1]])

    picked = np.take_along_axis(log_p * weight[:, None], t[:, None] % 3, 1)[:, 0]
    loss = np.where(t == 9, 0, -picked)
    expected = loss if reduce == "no" else loss.sum() / (5 if normalize else 2)
    np.testing.assert_allclose(evaluate(op, t=t, ignore_label=9, **options), expected)

    soft = rng.uniform(size=x.shape)
    loss = (soft * (np.log(soft + 1e-7) - log_p)).sum(1)
    actual = evaluate(op, t=soft, soft_target_loss="kl-divergence", **options)
    np.testing.assert_allclose(actual, loss if reduce == "no" else loss.mean())


def section(title):
    return REFERENCE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def test_the_reference_lists_exactly_the_functions():
    table = "".join(line for line in section("Functions").split("\n") if line.startswith("|"))
    documented = set(re.findall(r"`(\w+)[(`]", table))
    spellings = {spelling for row in PRIMITIVES.values() for spelling in row.spellings}
    assert documented == set(vocabulary.BUILT_IN) >= spellings | set(SHORTHANDS)


def test_the_reference_lists_every_key_and_limit():
    first_cells = " ".join(re.findall(r"(?m)^\|([^|]*)", section("Keys")))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(reader.KEYS)
    page = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    for name, value in vars(limits).items():
        assert not name.isupper() or f" {value:,} " in page, name
