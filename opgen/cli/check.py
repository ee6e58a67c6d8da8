"""`opgen check`: the error of each op's kernels against the exact value."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from opgen.testing.accuracy import Accuracy

Names = Annotated[
    list[str] | None, typer.Argument(metavar="OP", help="The ops to measure. Default: all.")
]
Specs = Annotated[
    list[Path] | None,
    typer.Option("--specs", help="A spec file or folder. Default: the project's."),
]
Backend = Annotated[
    str | None,
    typer.Option(help="numpy, native or cuda. Default: the one that NumPy arrays would use."),
]
Points = Annotated[int, typer.Option(min=1, help="Random points for each op and dtype.")]
Seed = Annotated[int, typer.Option(help="Another seed gives other points.")]
DEFAULT_POINTS = 240


def check(
    names: Names = None,
    specs: Specs = None,
    backend: Backend = None,
    points: Points = DEFAULT_POINTS,
    seed: Seed = 0,
) -> None:
    """Measure each op's error against the exact value, as written and as generated.

    Exits 1 if an elementwise op is off by over 4 ULP in a value, or 8 in a first derivative; if a
    reduction or a recurrence is wrong at zero, constant, offset, large, tiny or huge rows; or if
    any op is worse than written at a structured point, such as a mask.
    """
    from rich.console import Console

    from opgen.cli.project import find_ops, lock_of
    from opgen.emit import measured
    from opgen.stabilize import Stabilizer
    from opgen.testing.accuracy import LIMITS, measure
    from opgen.testing.hard_rows import LIMIT

    console, chosen = Console(highlight=False, markup=False), choose_backend(backend)
    ops, verdicts = find_ops(names, specs), {}
    console.print(f"Worst error in ULP, after allowing for conditioning, on the {chosen} back end.")
    for found in ops:
        declaration = found.declaration
        accuracy = measure(declaration, found.load(), chosen, points, seed)
        console.print()
        console.print(_table(accuracy))
        for finding in measured(declaration, Stabilizer(lock_of(declaration, specs))).findings:
            console.print(finding)
        verdicts[declaration.name] = accuracy.passes
    limits = (
        f"{LIMITS[0]} ULP in a value and {LIMITS[1]} in a first derivative, or along axes "
        f"{LIMIT[32]} in float32 and {LIMIT[64]:.0e} in float64; no worse than written"
    )
    if failed := [name for name, passes in verdicts.items() if not passes]:
        console.print(f"\nNot shown to be within the limits ({limits}): {', '.join(failed)}")
        raise typer.Exit(1)
    if not verdicts:
        console.print("\nNo op was measured.")
        raise typer.Exit(1)
    console.print(f"\nEvery op is within the limits ({limits}).")


def choose_backend(name: str | None) -> str:
    from opgen.runtime.engines import BackendUnavailable
    from opgen.testing.backends import default_backend, load_backend

    try:
        return default_backend() if name is None else load_backend(name)
    except (BackendUnavailable, ValueError) as error:
        raise typer.BadParameter(str(error), param_hint="--backend") from None


def _table(accuracy: Accuracy) -> Any:
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    from opgen.testing.accuracy import table_of

    table = Table(
        Column(accuracy.declaration.name, no_wrap=True),
        Column("written", justify="right", no_wrap=True),
        Column("generated", justify="right", no_wrap=True),
        Column("worst at", style="dim", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for row in table_of(accuracy):
        generated = Text(f"FAIL {row.generated}", "bold red") if row.exceeds else row.generated
        label = f"{row.dtype} {row.result}"
        places = {"written": row.written_at, "generated": row.generated_at}
        lines = [f"{form}: {place}" for form, place in places.items() if place]
        alone = row.written_at == row.generated_at or not row.written
        where = row.generated_at if alone else "\n".join(lines)
        table.add_row(label, row.written, generated, where)
    return table
