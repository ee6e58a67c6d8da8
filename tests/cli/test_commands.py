"""`init`, `show` and the options of `opgen` itself."""

import pytest
import sympy

import opgen
from opgen.backends import mathematics
from opgen.cli import COMMANDS
from opgen.cli.project import find_ops
from opgen.compiler import load_op
from opgen.spec import load_text


def test_version_and_help(empty):
    assert empty.opgen("--version") == f"opgen {opgen.__version__}\n"
    printed = empty.opgen("--help")
    assert all(command in printed for command in COMMANDS)


def test_init_starts_a_project_that_builds_and_passes_its_tests(empty):
    empty.opgen("init", "new")
    empty.path /= "new"
    empty.opgen("build")
    assert " passed" in empty.python("-m", "pytest", "-q", "-k", "not cuda")
    example = (empty / "README.md").read_text().split("```python")[1].split("```")[0]
    empty.python("-c", example)


def test_init_never_overwrites(empty):
    empty.write("pyproject.toml", "# mine\n")
    empty.write("specs/own.yml", "# mine\n")
    before = empty.files()
    assert "kept pyproject.toml" in empty.opgen("init")
    assert before.items() <= empty.files().items()
    assert list(empty.files("specs")) == ["own.yml"]


def test_show_prints_the_formula_the_gradient_and_what_is_kept(first_build):
    printed = first_build.opgen("show", "cube")
    assert "y = x**3" in printed
    assert "dy/dx = 3*x**2" in printed
    assert "for the gradient of x: x" in printed


def test_show_falls_back_on_the_shipped_ops(first_build):
    printed = first_build.opgen("show", "elu", "--source", "numpy")
    assert printed.startswith("def value")


def test_an_unknown_op_gets_a_suggestion(first_build):
    assert "Did you mean `shifted`?" in first_build.opgen("show", "shfted", status=2)
    assert "`--specs specs/ops.yaml`" in first_build.opgen("show", "specs/ops.yaml", status=2)


def test_an_edited_spec_wins_over_its_stale_module(project, monkeypatch):
    project.edit("specs/ops.yaml", "x**3", "x**4")
    monkeypatch.chdir(project.path)
    cube = find_ops(["cube"])[0].load()
    with opgen.config(backend="numpy"):
        assert cube(2.0) == 16


def declared(formula):
    (declaration,) = load_text(f"f: {{inputs: [x], stabilize: false, outputs: {{y: '{formula}'}}}}")
    return declaration, load_op(declaration)


@pytest.mark.parametrize(
    "formula", ["x * tanh(log(1 + exp(x)))", "sigmoid(3 * x) / sqrt(1 + x**2)", "erf(sin(x)**2)"]
)
def test_the_gradient_shown_is_the_derivative(formula):
    known = {"sigmoid": lambda x: 1 / (1 + sympy.exp(-x))}
    section = mathematics.describe(*declared(formula)).split("\n\n")[2]
    for line in section.splitlines()[1:]:
        name, text = line.strip().split(" = ")
        known[name] = sympy.sympify(text, known)
    error = known["dy/dx"] - sympy.sympify(formula, known).diff("x")
    assert abs(error.subs("x", 0.7).evalf()) < 1e-12


def test_show_has_the_gradients_of_products_and_scans_in_the_spec_s_names():
    cell, scan = load_text("""
cell:
  inputs: {x: float, h: float, w: list(2)}
  outputs: {y: "x @ w[0] + h * w[1]"}
run: {scan: {cell: cell, over: x, carry: {h: y}}}
""")
    shown = mathematics.describe(cell, load_op(cell))
    assert "grad_w[1] = grad_y*h\n" in shown and "for the gradient of h: w[1]\n" in shown
    assert "for each t', backwards" in mathematics.describe(scan, load_op(scan))


def test_show_prints_a_file_for_the_call_given(first_build):
    printed = first_build.opgen("show", "cube", "--source", "c", "--like", "x=float64[4, 3]")
    assert "int cube_backward(const double *restrict x," in printed
    assert "double y[len_i][len_j]" in printed
