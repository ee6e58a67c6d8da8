"""The pipeline for one op: declaration, derivatives, stabilising, lowering, source."""

from __future__ import annotations

import inspect
import types
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opgen.backends.module import Setting, print_fragment, print_module
from opgen.graph.node import Node
from opgen.graph.primitives import PRIMITIVES
from opgen.graph.walk import dependents, topological
from opgen.lower.fixed_inputs import with_fixed_inputs
from opgen.lower.programs import COMPLEX, Lowering
from opgen.lower.units import values_only
from opgen.runtime import record
from opgen.runtime.extra import run_module
from opgen.runtime.op import Op
from opgen.spec import load_text
from opgen.spec.declaration import Declaration, Variant
from opgen.spec.variadic import resized
from opgen.stabilize import Stabilizer
from opgen.unfold import Unfolded, flat, layers, unfolded

_PROGRAM_NAMES = {
    "value": "value",
    "vjp": "gradient",
    "jvp": "gradient",
    "hvp": "second derivative",
}
_SUBJECTS = {"value": "the output", "vjp": "the gradient of"}


class Compiled(NamedTuple):
    source: str
    """The module, a page break, and its extra file."""
    warnings: tuple[str, ...]
    """At most one: where a value or a gradient is far off at ordinary inputs."""
    findings: tuple[str, ...]
    """Everywhere that the op stays inaccurate."""


class AccuracyWarning(UserWarning):
    """An op is inaccurate somewhere in its domain, and the stabiliser found no remedy."""


def compile_op(
    declaration: Declaration, stabilizer: Stabilizer, twin: str = "", *, lazy: bool = False
) -> Compiled:
    """The module imports the programs of any `twin`. See `Lowering.variant` for `lazy`."""
    found: dict[str, str] = {}
    parts = _usual(declaration)
    settings, dropout = _settings(parts, stabilizer, found, lazy), None
    if declaration.scan and declaration.scan.layers:
        (between,) = load_text(layers.dropout_spec(declaration.name))
        dropout = between, _settings(_usual(between), stabilizer, found)
    named = [part.named for part in parts if part.named]
    return Compiled(
        print_module(declaration, settings, named, dropout, twin),
        tuple(filter(None, found.values()))[:1],
        tuple(found),
    )


def _usual(declaration: Declaration) -> list[Unfolded]:
    """The variants that a module holds."""
    numbered = enumerate(declaration.variants)
    parts = (unfolded(declaration, n) for n, variant in numbered if declaration.holds(variant))
    return [part for part in parts if part is not None]


def _settings(
    parts: Sequence[Unfolded], stabilizer: Stabilizer, found: dict[str, str], lazy: bool = False
) -> list[Setting]:
    """Each variant's programs. Their findings are added to `found`, each with any warning."""
    settings = []
    for declaration, variant, _ in parts:
        lowered = {
            bits: Lowering(declaration, variant, bits, stabilizer).variant(lazy=lazy)
            for bits in (32, 64)
        }
        for bits, result in lowered.items():
            for name, program in result.programs.items():
                label = f"{declaration.name}: the float{bits} {_PROGRAM_NAMES[name]}"
                alarms = program.alarms if program and name in _SUBJECTS else ()
                warning = "".join(
                    f"{declaration.name}: in float{bits}, {_SUBJECTS[name]} {owner} {text}. "
                    "See `opgen check`."
                    for owner, text in alarms[:1]
                )
                for text in program.warnings if program else ():
                    found.setdefault(f"{label}: {text}", warning)
        graphs = [
            [p and p.outputs for p in result.programs.values()]
            + [result.update and result.update.outputs]
            for result in lowered.values()
        ]
        if graphs[0] == graphs[1]:
            settings.append(Setting(variant.when, lowered[32]))
        else:
            settings += [Setting({**variant.when, "_bits": bits}, v) for bits, v in lowered.items()]
    return settings


def load_op(declaration: Declaration, stabilizer: Stabilizer | None = None) -> Op:
    """Compile an op and run its module, with no files."""
    return run_module(declaration.name, compile_op(declaration, stabilizer or Stabilizer()).source)


def compile_text(text: str) -> types.SimpleNamespace:
    return compile_all(load_text(text))


def compile_all(declarations: Sequence[Declaration]) -> types.SimpleNamespace:
    stabilizer = Stabilizer()
    ops = {op.name: run_module(op.name, _with_warnings(op, stabilizer)) for op in declarations}
    return types.SimpleNamespace(**ops)


def source_of(text: str) -> str:
    """The module of a spec's first op."""
    return _with_warnings(load_text(text)[0], Stabilizer())


def typeset(spec: str) -> str:
    """LaTeX for the first op of a spec."""
    from opgen.backends import notebook

    return notebook.typeset(load_text(spec)[0])


def _with_warnings(declaration: Declaration, stabilizer: Stabilizer) -> str:
    compiled = compile_op(declaration, stabilizer, lazy=True)
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "opgen":
        frame, level = frame.f_back, level + 1
    for warning in compiled.warnings:
        warnings.warn(warning, AccuracyWarning, stacklevel=level)
    return compiled.source


def resized_source(op: record.Record, count: int) -> str:
    """A variadic op, for another number of arrays than its module holds."""
    return compile_op(load_text(resized(op.spec, count))[0], Stabilizer()).source


def declaration_of(op: record.Record) -> Declaration:
    return next(declaration for declaration in load_text(op.spec) if declaration.name == op.name)


def unfolded_for(op: record.Record, when: Mapping[str, Any]) -> Unfolded:
    """The variant that a call with the setting `when` runs."""
    whole = declaration_of(op)
    variants = enumerate(flat(whole).variants)
    number = next(n for n, variant in variants if variant.when.items() <= when.items())
    part = unfolded(whole, number, when.get("_pattern"))
    assert part is not None
    return part


def lineup_source(op: record.Record, when: Mapping[str, Any]) -> str:
    """The axes of an op with products, for other ranks than its module holds."""
    named = unfolded_for(op, when).named
    assert named is not None
    return print_fragment(op.name, named)


def program_source(op: record.Record, when: Mapping[str, Any], path: Sequence[str]) -> str:
    """A derivative that the op's module does not hold, from the spec that it carries."""
    return print_fragment(op.name, lowering_for(op, when).derivative(path))


def variant_source(op: record.Record, when: Mapping[str, Any]) -> str:
    """A variant that the op's module lacks, such as one for complex numbers or other ranks."""
    return print_fragment(op.name, lowering_for(op, when).variant())


def lowering_for(op: record.Record, when: Mapping[str, Any], lock: str = "") -> Lowering:
    declaration, variant, _ = unfolded_for(op, when)
    if when["_bits"] == COMPLEX and (fault := _not_holomorphic(variant)) is not None:
        raise TypeError(
            f"{op.name}: complex inputs need a holomorphic formula, but this one uses `{fault}`"
        )
    if "_fixed" in when:
        variant = with_fixed_inputs(variant, *map(dict, when["_fixed"]))
    return Lowering(declaration, variant, when["_bits"], Stabilizer(lock))


def _not_holomorphic(variant: Variant) -> str | None:
    def is_input(node: Node) -> bool:
        return node.op == "array" and node.kind == "float"

    order = topological(values_only(variant.outputs), stop=lambda node: node.op == "size")
    varying = dependents([node for node in order if node.op != "size"], is_input)
    for node in order:
        if node not in varying or is_input(node) or node.op == "where":
            continue
        if node.op in ("max", "min", "cummax"):
            return node.op
        # What is no primitive only moves entries, or adds them up.
        if (row := PRIMITIVES.get(node.op)) and not row.holomorphic:
            return str(row.numpy).format("a", "b") if node.kind == "bool" else node.op
    return None
