"""`opgen bench`."""

from __future__ import annotations

import enum
import json
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from opgen.cli.check import Names, Specs
from opgen.cli.progress import progress_display
from opgen.project import ProjectError

_MAX_ELEMENTS = 2**32
_WORK = ("value", "forward and backward", "second derivative")


class DType(enum.StrEnum):
    float16 = enum.auto()
    bfloat16 = enum.auto()
    float32 = enum.auto()
    float64 = enum.auto()


class Layout(enum.StrEnum):
    contiguous = enum.auto()
    strided = enum.auto()
    broadcast = enum.auto()


class Device(enum.StrEnum):
    cpu = enum.auto()
    cuda = enum.auto()


class Quantity(enum.StrEnum):
    speed = enum.auto()
    first_call = "first-call"
    memory = enum.auto()


_DEFAULT_SIZES = {
    (Device.cuda, Quantity.speed): [2**26],
    (Device.cpu, Quantity.first_call): [2**10],
    (Device.cpu, Quantity.memory): [2**24],
}


def bench(
    names: Names = None,
    specs: Specs = None,
    sizes: Annotated[
        str, typer.Option(help="Element counts. Default: 2^10,2^18,2^24; for rows, the last two.")
    ] = "",
    rows: Annotated[str, typer.Option(help="Row lengths. Default: 64,1024,32768.")] = "",
    lengths: Annotated[
        str, typer.Option(help="Of named axes, as in h=8,i=1024,d=64. The others are 1.")
    ] = "",
    dtype: DType = DType.float32,
    layout: Annotated[
        Layout, typer.Option(help="Every second entry, or one row for all inputs but the first.")
    ] = Layout.contiguous,
    order: Annotated[
        int,
        typer.Option(min=0, max=2, help="0: the value alone. 2: the Hessian-vector product."),
    ] = 1,
    threads: Annotated[
        int | None, typer.Option(min=1, help="For every contender. Default: all cores.")
    ] = None,
    peers: Annotated[
        str | None,
        typer.Option(
            help="Any of numpy, torch, torch.compile, jax, cupy.fuse, copy and np.exp; or none. "
            "Default: the first four, or on a GPU copy, torch, torch.compile and cupy.fuse."
        ),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds for each contender.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    out: Annotated[bool, typer.Option("--out", help="Give opgen arrays to write into.")] = False,
    scans: Annotated[
        str,
        typer.Option(
            help="Batch x hidden, for scans and unnamed products. Default: 1x64,32x128,64x512."
        ),
    ] = "",
    steps: Annotated[int, typer.Option(min=1, help="A scan's length in time.")] = 100,
    device: Annotated[
        Device, typer.Option(help="cuda: CuPy arrays, of 2^26 entries.")
    ] = Device.cpu,
    measure: Annotated[
        Quantity, typer.Option(help="The last two are opgen's alone, in new processes.")
    ] = Quantity.speed,
) -> None:
    """Time each op's forward and backward pass, beside the installed peers."""
    from opgen.bench import measures, processes, results
    from opgen.bench.contenders import OWN
    from opgen.bench.job import Case, Unsupported
    from opgen.bench.plan import Sizes, Subject
    from opgen.cli.project import find_ops
    from opgen.runtime.arguments import named_dtype
    from opgen.runtime.config import Settings, thread_count

    if sys.platform == "win32":
        raise ProjectError("opgen bench stops idle processes with signals, which Windows lacks")
    if device != Device.cpu and measure != Quantity.speed:
        raise typer.BadParameter(f"{measure} is measured on the CPU only", param_hint="--measure")
    contenders = _contenders(peers, device)
    elements = _counts(sizes, "--sizes") or _DEFAULT_SIZES.get((device, measure), [])
    wanted = Sizes(elements, _counts(rows, "--rows"), _shapes(scans), steps, _lengths(lengths))
    try:
        threads = thread_count(Settings(threads=threads))
        named_dtype(dtype)
    except (TypeError, ValueError) as error:
        raise ProjectError(str(error)) from None
    like = Case(0, None, dtype.value, layout.value, order, out=out, device=device.value)
    subjects = [Subject(f.declaration, f.source, f.shipped) for f in find_ops(names, specs)]
    axes = dict.fromkeys(axis for subject in subjects for axis in subject.axes)
    for axis in wanted.lengths.keys() - axes.keys():
        message = f"`{axis}` is not among the named axes: {', '.join(axes) or 'there are none'}"
        raise typer.BadParameter(message, param_hint="--lengths")
    for subject in subjects:
        if len(subject.axes) > 2 and wanted.lengths.keys().isdisjoint(subject.axes):
            listed = ", ".join(subject.axes)
            typer.echo(f"{subject.name} has the axes {listed}: size them with --lengths", err=True)
    planned = [(subject, case) for subject in subjects for case in subject.cases(wanted, like)]

    names = [*dict.fromkeys([OWN[device], *contenders])] if measure == Quantity.speed else []
    with processes.started(names, threads, device) as (running, skipped):
        if device == Device.cuda and OWN[device] in skipped:
            raise ProjectError(f"Nothing can be timed on {device}: {skipped[OWN[device]]}")
        hardware = running["cupy"].ask("device_name") if "cupy" in running else results.processor()
        run = {
            Quantity.speed: lambda job: measures.speed(job, running, rounds),
            Quantity.first_call: lambda job: measures.first_call(job, threads, rounds),
            Quantity.memory: lambda job: measures.memory(job, threads),
        }[measure]
        done, versions = [], {name: process.version for name, process in running.items()}
        with progress_display("timed") as progress:
            for number, (subject, case) in enumerate(planned, start=1):
                try:
                    done.append(run(subject.job(case)))
                    progress(f"{subject.name}, {case.label}", number, len(planned))
                except Unsupported as reason:
                    skipped[subject.name] = str(reason)

    if as_json:
        setting = {"processor": hardware, "threads": threads, "versions": versions}
        typer.echo(json.dumps({**setting, "skipped": skipped, "cases": done}, indent=2))
    else:
        where = f"{threads} thread(s) of " * (device == Device.cpu) + hardware
        title = f"{dtype} {_WORK[order]}{' with out=' * out}, {layout}, on {where}"
        lines = [title, *results.table(done, list(versions))] if done else []
        typer.echo("\n".join([*lines, *results.notes(done, skipped)]))
    if not any(row["timings"] or "bytes" in row for row in done):
        raise ProjectError("Nothing could be timed.")
    if not all(timing["agrees"] for row in done for timing in row["timings"].values()):
        raise typer.Exit(1)


def _contenders(peers: str | None, device: str) -> Sequence[str]:
    from opgen.bench.contenders import CONTENDERS, DEFAULT_PEERS

    if peers is None:
        return DEFAULT_PEERS[device]
    known = [name for name, contender in CONTENDERS.items() if device in contender.devices]
    names = [name for name in _words(peers) if name != "none"]
    for name in names:
        if name not in known:
            message = f"`{name}` is not one of {', '.join(known)}"
            raise typer.BadParameter(message, param_hint="--peers")
    return names


def _words(text: str) -> list[str]:
    return re.findall(r"[^,\s]+", text)


def _matches(text: str, pattern: str, option: str, wanted: str) -> Iterator[re.Match[str]]:
    for word in _words(text):
        if not (found := re.fullmatch(pattern, word)):
            raise typer.BadParameter(f"`{word}` is not {wanted}", param_hint=option)
        yield found


def _shapes(text: str) -> list[tuple[int, int]]:
    pattern, wanted = "([1-9][0-9]{0,5})x([1-9][0-9]{0,5})", "a batch and a size, such as 32x128"
    return [(int(m[1]), int(m[2])) for m in _matches(text, pattern, "--scans", wanted)]


def _lengths(text: str) -> dict[str, int]:
    found = _matches(text, r"(\w+|\.{3})=(.+)", "--lengths", "an axis and a length, such as d=64")
    return {match[1]: _counts(match[2], "--lengths")[0] for match in found}


def _counts(text: str, option: str) -> list[int]:
    counts, wanted = [], "a count from 1 to 2^32, such as 1000 or 2^20"
    for found in _matches(text, r"([0-9]{1,10})(?:(?:\^|\*\*)([0-9]{1,2}))?", option, wanted):
        counts.append(int(found[1]) ** int(found[2] or 1))
        if not 1 <= counts[-1] <= _MAX_ELEMENTS:
            raise typer.BadParameter(f"`{found[0]}` is not {wanted}", param_hint=option)
    return counts
