"""The text of an op's generated tests."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgen.spec.declaration import Declaration
from opgen.testing.pages import render_template
from opgen.testing.settings import Setting, distinct_variants
from opgen.testing.trial import ORDER_NAMES


class Test(NamedTuple):
    name: str
    mark: str


def inexact_results(warnings: Sequence[str]) -> list[str]:
    """What a build's warnings are about, as `Checks` takes it."""
    names = [f"float{bits} {name}" for bits in (32, 64) for name in ORDER_NAMES]
    return [name for name in names if any(f"the {name}" in warning for warning in warnings)]


def checks_for(declaration: Declaration) -> tuple[list[str], list[str]]:
    """The methods of `Checks` that apply to an op: those of kernel bodies, and those of layouts."""
    settings = [Setting(declaration, group[0], {}) for group in distinct_variants(declaration)]
    smooth = [setting for setting in settings if setting.moving]
    reduces = not all(setting.is_elementwise for setting in settings)
    bodies = {
        "values": True,
        "gradients": smooth,
        "second_derivatives": smooth,
        "forward_mode": smooth,
        "finite_differences": any(setting.variant.has_true_gradient for setting in smooth),
        "kinks": smooth,
        "never_worse": declaration.stabilize,
        "examples": declaration.examples,
        "draws": any(setting.draws for setting in settings),
        "updates": any(variant.updates for variant in declaration.variants),
    }
    layouts = {
        "gradient_subsets": any(len(setting.moving) > 1 for setting in settings),
        "shapes": True,
        "axes": reduces or declaration.axis_sets,
        "extra_rows": any(output.extra_rows for output in declaration.outputs),
    }
    return [n for n in bodies if bodies[n]], [n for n in layouts if layouts[n]]


def render_tests(
    declaration: Declaration,
    package: str,
    import_root: str | None,
    warnings: Sequence[str],
    specs: Mapping[str, str],
) -> str:
    """The text of `test_<op>.py`.

    `package` is the name that the op is imported from. `import_root`, if given, is a folder to put
    on `sys.path`, relative to that of the test. `warnings` are those of the op's build. `specs`
    has the literal path of each spec file that it was built from.
    """
    bodies, layouts = checks_for(declaration)
    tests = [Test(name, "every_target") for name in bodies]
    tests += [Test(name, "layout_targets") for name in layouts]
    return render_template(
        "test_op.py.jinja",
        name=declaration.name,
        package=package,
        import_root=None if import_root is None else json.dumps(import_root, ensure_ascii=False),
        inexact=inexact_results(warnings),
        tests=tests,
        specs=specs,
    )
