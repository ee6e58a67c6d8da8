"""The text of an op's generated tests."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgen.backends.module import template
from opgen.spec.declaration import Declaration
from opgen.testing import hard_rows
from opgen.testing.labels import name_of
from opgen.testing.settings import Setting, distinct_variants
from opgen.testing.trial import ORDER_NAMES

_OF_TIME_LOOPS = ("values", "gradients", "draws")
# Layers make the oracle's work many times that for the cell, whose own tests have all of these.
_ON_ONE_TARGET_IN_LAYERS = ("second_derivatives", "forward_mode", "gradient_subsets")
_UNUSUAL_IN_LAYERS = ("finite_differences", "kinks", "never_worse", "shapes", "axes")


class Test(NamedTuple):
    name: str
    mark: str
    is_usual: bool = True
    """False if only the full matrix has it."""


def inexact_results(warnings: Sequence[str]) -> list[str]:
    """What a build's warnings are about, as `Checks` takes it."""
    names = [f"float{bits} {name}" for bits in (32, 64) for name in ORDER_NAMES]
    names += [hard_rows.name_of(bits, kind) for bits in (32, 64) for kind in hard_rows.KINDS]
    return [name for name in names if any(f"the {name}" in warning for warning in warnings)]


def _formulas(declaration: Declaration) -> tuple[Declaration, list[Setting]]:
    cell = declaration.scan.cell if declaration.scan else declaration
    return cell, [Setting(cell, group[0], {}) for group in distinct_variants(cell)]


def reduces_stably(declaration: Declaration) -> bool:
    """Whether it has reductions or a recurrence, gradients, and the promise of accuracy.

    Layers would take the oracle long, and their cell is measured by itself.
    """
    if declaration.scan and declaration.scan.layers:
        return False
    cell, settings = _formulas(declaration)
    along_axes = any(s.moving and (declaration.scan or not s.is_elementwise) for s in settings)
    return cell.stabilize and along_axes


def checks_for(declaration: Declaration) -> tuple[list[str], list[str]]:
    """The methods of `Checks` that apply to an op: those of kernel bodies, and those of layouts."""
    cell, settings = _formulas(declaration)
    smooth = [setting for setting in settings if setting.moving]
    reduces = any(
        s.reductions if declaration.leaves_frame else not s.is_elementwise for s in settings
    )
    bodies = {
        "values": True,
        "gradients": smooth,
        "second_derivatives": smooth,
        "forward_mode": smooth,
        "finite_differences": any(setting.variant.has_true_gradient for setting in smooth),
        "kinks": smooth,
        "never_worse": cell.stabilize,
        "examples": declaration.examples,
        "draws": any(setting.draws for setting in settings),
        "updates": any(variant.updates for variant in declaration.variants),
    }
    layouts: dict[str, object] = {
        "gradient_subsets": any(len(set(map(name_of, s.moving))) > 1 for s in settings),
        "shapes": True,
        "axes": reduces or declaration.axis_sets,
        "hard_rows": reduces_stably(declaration),
        "extra_rows": any(output.extra_rows for output in declaration.outputs),
    }
    if all(output.kind == "none" for output in declaration.outputs):
        return ["updates"], []
    if declaration.scan:
        # Only these run its time loops. The others would compile the cell's kernels one by one.
        layouts = {n: bodies.pop(n) for n in list(bodies) if n not in _OF_TIME_LOOPS} | layouts
    return [n for n in bodies if bodies[n]], [n for n in layouts if layouts[n]]


def render_tests(
    declaration: Declaration,
    package: str,
    import_root: str | None,
    warnings: Sequence[str] = (),
    specs: Mapping[str, str] | None = None,
) -> str:
    """The text of `test_<op>.py`.

    `package` is the name that the op is imported from. `import_root`, if given, is a folder to put
    on `sys.path`, relative to that of the test. `warnings` are those of the op's build. `specs`
    has the path of each spec file that it was built from.
    """
    bodies, layouts = checks_for(declaration)
    tests = [Test(name, "every_target") for name in bodies]
    tests += [Test(name, "layout_targets") for name in layouts]
    if declaration.scan and declaration.scan.layers:
        marks = dict.fromkeys(_ON_ONE_TARGET_IN_LAYERS, "one_target")
        tests = [Test(n, marks.get(n, mark), n not in _UNUSUAL_IN_LAYERS) for n, mark, _ in tests]
    return template("test_op.py.jinja").render(
        name=declaration.name,
        package=package,
        import_root=None if import_root is None else json.dumps(import_root, ensure_ascii=False),
        inexact=inexact_results(warnings),
        tests=tests,
        specs={name: json.dumps(path, ensure_ascii=False) for name, path in (specs or {}).items()},
    )
