"""Large specs load, and specs past a limit are refused before they are expanded."""

import pytest

from opgen.graph.walk import topological
from opgen.spec import limits, load_text


def op(name, formula, extra=""):
    return f"{name}:\n  inputs: [x]\n{extra}  outputs:\n    y: {formula}\n"


def lets(first, step, count):
    lines = [f"    a{i + 1}: {step.format(f'a{i}')}\n" for i in range(count)]
    return op("f", f"x * a{count}", f"  let:\n    a0: {first}\n" + "".join(lines))


def calls(step, count):
    return op("f0", "x") + "".join(op(f"f{i + 1}", step.format(f"f{i}")) for i in range(count))


def aliases(levels):
    lines = [f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(levels)]
    return "a0: &a0 x\n" + "".join(lines)


def numbered(template, count):
    return "".join(template.format(i) for i in range(count))


def with_lets(template, count, first=""):
    return op("f", "a0", "  let:\n" + first + numbered(f"    a{{0}}: {template}\n", count))


PAST_A_LIMIT = {
    "file": (lambda: "#" * (limits.FILE_BYTES + 1), "file is too large"),
    "yaml depth": (lambda: "f: " + "[" * 100_000, "YAML is nested too deeply"),
    "aliases": (lambda: aliases(30), "too many values"),
    "name": (lambda: op("f" * 300, "x"), "name is too long"),
    "tokens": (lambda: op("f", "x + " * limits.FORMULA_TOKENS + "x"), "formula is too long"),
    "parentheses": (lambda: op("f", "(" * 1000 + "x" + ")" * 1000), "nested too deeply"),
    "signs": (lambda: op("f", "-" * 3000 + "x"), "nested too deeply"),
    "attributes": (lambda: op("f", "x" + ".a()" * 900), "nested too deeply"),
    "literal": (lambda: op("f", "x * 1e999999999"), "too large"),
    "digits": (lambda: op("f", "x * " + "9" * 5000), "too large"),
    "tower": (lambda: op("f", "x + exp(exp(exp(9)))"), "constant is too large"),
    "squarings": (lambda: lets("3", "{0} * {0}", 100), "constant is too large"),
    "inlined constant": (lambda: op("f", "g(9**9)") + op("g", "9**x"), "constant is too large"),
    "expansion": (lambda: calls("{0}(x) + {0}(x + 1)", 60), "too large once its calls"),
    "long lets": (lambda: lets("x", "+".join(["{0}"] * 1900), 60), "too large once its calls"),
    "aliased formula": (
        lambda: op("f", "&a " + "x+" * 1900 + "x") + "".join(op(f"f{i}", "*a") for i in range(300)),
        "too large in all",
    ),
    "call depth": (lambda: calls("{0}(x)", 200), "nested too deeply"),
    "arguments": (
        lambda: op("f", "x", "  params:\n" + numbered("    p{}: 1\n", 2000)),
        "too many arguments",
    ),
    "axes": (
        lambda: op("f", "x0").replace("[x]", numbered("\n    x{0}: float[a{0}]", 100)),
        "too many axes",
    ),
    "choices": (
        lambda: op("f", "x", f"  params: {{p: {{choices: [{numbered('c{}, ', 300)}]}}}}\n"),
        "too many choices",
    ),
    "lists": (
        lambda: op("f", "w0[0]").replace("[x]", numbered("\n    w{}: list(256)", 900)),
        "too large once its calls",
    ),
    "total": (
        lambda: op("f", f"total({'x + ' * 900}x)").replace("[x]", "{x: {variadic: 256}}"),
        "too large once its calls",
    ),
    "unstack": (
        lambda: with_lets("stack(unstack(x + {0}, k), k)", 200).replace(
            "[x]", "{x: 'float[b, k]'}\n  lengths: {k: 256}"
        ),
        "too large once its calls",
    ),
    "membership": (
        lambda: with_lets("x + {0} in t", 200, f"    t: ({numbered('{}, ', 1000)})\n"),
        "too large once its calls",
    ),
    "derivatives": (
        lambda: with_lets("diff(tan(exp(x * {0}) * x) / sin(x), x, 4)", 500),
        "results of `diff` are too large",
    ),
    "copied derivatives": (
        lambda: op("g", "diff(tan(exp(x) * x) / sin(x), x, 5)") + with_lets("g(x + {0})", 1000),
        "too large once its calls",
    ),
    "copied text": (
        lambda: op("h", "x", f"  doc: {'a' * 900_000}\n") + numbered(op("f{}", "h(x)"), 100),
        "too large in all",
    ),
    "variants": (
        lambda: op("f", "x", "  params:\n" + "".join(f"    p{i}: true\n" for i in range(9))),
        "too many combinations",
    ),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_refusal(case, error_of):
    make_text, expected = PAST_A_LIMIT[case]
    message = error_of(make_text())
    assert expected in message and "limit" in message and len(message) < 2000


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        (lets("x", "sin({0}) + {0}", 2000), 4002),
        (op("f", " + ".join(["x"] * 1000)), 1000),
        (
            op("f", "elu(" * (limits.FORMULA_DEPTH - 2) + "x" + ")" * (limits.FORMULA_DEPTH - 2)),
            475,
        ),
        (calls("sin({0}(x))", limits.CALL_DEPTH - 1), limits.CALL_DEPTH),
    ],
    ids=["lets", "terms", "nesting", "calls"],
)
def test_a_large_formula_gives_a_graph_of_its_own_size(text, nodes):
    assert len(topological(load_text(text)[-1].variants[0].outputs)) == nodes


def test_a_thousand_ops():
    assert len(load_text("".join(op(f"f{i}", f"x * exp({i} * x)") for i in range(1000)))) == 1000
