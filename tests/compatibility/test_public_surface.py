"""What a release offered stays: a function, op or command may only gain optional arguments.

`signatures.txt` and `commands.txt` list those of commit d4d63d1. `!` marks a required flag.
"""

import ast
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest
import typer

RELEASE = Path(__file__).parent


def signature_of(name):
    signature = inspect.signature(pkgutil.resolve_name(name))
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(bare))


def arguments_of(signature):
    """The positional arguments in order, and the others, as `name` or `name=default`."""
    found = ast.parse(f"def f{signature}: ...").body[0].args
    positional = [*found.posonlyargs, *found.args]
    defaults = [None] * (len(positional) - len(found.defaults)) + found.defaults + found.kw_defaults
    texts = [
        f"{argument.arg}={ast.unparse(default)}" if default else argument.arg
        for argument, default in zip(positional + found.kwonlyargs, defaults, strict=True)
    ]
    return texts[: len(positional)] + ["*"] * bool(found.vararg), texts[len(positional) :]


def extends(current, released):
    (positional, named), (old_positional, old_named) = map(arguments_of, (current, released))
    old, new = {*old_positional, *old_named}, {*positional, *named}
    kept = positional[: len(old_positional)] == old_positional and old <= new
    return kept and all("=" in argument for argument in new - old)


def flags_of(name):
    app = typer.Typer(add_completion=False)
    app.command()(getattr(importlib.import_module(f"opgen.cli.{name}"), name))
    parameters = typer.main.get_command(app).params
    return {flag: each.required for each in parameters for flag in each.opts}


@pytest.mark.parametrize(
    ("current", "compatible"),
    [
        ("(x, a=1, b=2, *, out=None, more=None)", True),
        ("(x, b=2, a=1, *, out=None)", False),
        ("(x, a=2, *, out=None)", False),
        ("(x, a=1)", False),
        ("(x, a=1, *, out=None, more)", False),
    ],
)
def test_the_comparison_itself(current, compatible):
    assert extends(current, "(x, a=1, *, out=None)") == compatible


def test_functions_and_ops():
    lines = (RELEASE / "signatures.txt").read_text().splitlines()
    released = dict(line.split(" ", 1) for line in lines)
    current = {name: signature_of(name) for name in released}
    assert {n: current[n] for n in released if not extends(current[n], released[n])} == {}


@pytest.mark.parametrize("line", (RELEASE / "commands.txt").read_text().splitlines())
def test_commands(line):
    name, *released = line.split()
    flags = flags_of(name)
    assert name in importlib.import_module("opgen.cli").COMMANDS
    assert flags.keys() >= {flag.rstrip("!") for flag in released}
    assert {f"{flag}!" for flag, required in flags.items() if required} <= set(released)
