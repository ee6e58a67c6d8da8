"""Lists the catalogue's native loops that a compiler leaves scalar.

    python tools/check_vectorising.py [--target NAME]... [OP]...

It compiles each scalar body of the values and gradients, in both types, as the loop for long dense
lines, and reads the compiler's report. It fails if a loop is scalar and calls no scalar function.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from opgen import ops
from opgen.runtime.engines import BackendUnavailable
from opgen.runtime.native.pieces import Piece
from opgen.runtime.native.toolchain import Toolchain
from opgen.wheel.contents import common_pieces, records_of

_LOOPS_PER_FILE = 40
_SCALAR_FUNCTION = re.compile(
    r"og_gamma\(|og_polygamma\([^;]*, \(T\)[2-9]\)"
    r"|OG_SPECIAL\((?!erfc?inv,|erfcx_derivative, [^;]*?, \(T\)1\))"
)
_VECTORISED = re.compile(r"loops\.c:(\d+):\d+: .*(?:loop vectorized|vectorized loop)")


class Target(NamedTuple):
    compiler: str
    machine: tuple[str, ...]
    report: tuple[str, ...]


def _gcc(architecture: str, *machine: str) -> Target:
    # GCC would merge equal functions, and report on only one. With -dx it writes no code.
    report = ("-fopt-info-vec-optimized", "-fno-ipa-icf", "-dx")
    return Target(f"{architecture}-linux-gnu-gcc", machine, report)


def _clang(architecture: str, *machine: str) -> Target:
    zig = shlex.join([sys.executable, "-m", "ziglang", "cc"])
    report = ("-Rpass=loop-vectorize", "-emit-llvm")
    return Target(zig, (f"--target={architecture}-linux-gnu", *machine), report)


TARGETS = {
    "gcc-avx512": _gcc("x86_64", "-march=skylake-avx512", "-mprefer-vector-width=512"),
    "gcc-avx2": _gcc("x86_64", "-march=haswell"),
    "gcc-aarch64": _gcc("aarch64"),
    "clang-avx512": _clang("x86_64", "-march=skylake_avx512", "-mprefer-vector-width=512"),
    "clang-avx2": _clang("x86_64", "-march=haswell"),
    "clang-aarch64": _clang("aarch64"),
}


def catalogue() -> list[str]:
    return [name for name in ops.__all__ if hasattr(getattr(ops, name), "record")]


def calls_scalar_function(loop: Piece) -> bool:
    return bool(_SCALAR_FUNCTION.search(loop.source))


def loops_of(names: Sequence[str]) -> dict[Piece, str]:
    """One loop for each distinct body and type, and an op that has it."""
    by_body: dict[str, tuple[Piece, str]] = {}
    for name in names:
        for piece in common_pieces(records_of([getattr(ops, name)])):
            body = piece.source.partition("OG_LOOP_HEAD")[0]
            if "OG_BODY(" in body:
                by_body.setdefault(body, (piece, name))
    return dict(by_body.values())


def scalar_loops(loops: Sequence[Piece], target: Target) -> list[Piece]:
    """Raises `BackendUnavailable` if the target's compiler is missing."""
    with mock.patch.dict(os.environ, CC=target.compiler):
        toolchain = Toolchain(target.machine)
    scalar = []
    for first in range(0, len(loops), _LOOPS_PER_FILE):
        text, at_line = "", {}
        for loop in loops[first : first + _LOOPS_PER_FILE]:
            # The first call of the body is in the loop that usual arguments take.
            before = text + loop.text.partition("OG_SCALAR_BODY(")[0]
            at_line[before.count("\n") + 1] = loop
            text += loop.text
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "loops.c")
            source.write_text(text)
            report = toolchain.compile(source, source.with_suffix(".s"), ["-S", *target.report])
        vectorised = set(map(int, _VECTORISED.findall(report)))
        scalar += [loop for line, loop in at_line.items() if line not in vectorised]
    return scalar


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=catalogue())
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--show", action="store_true", help="print the C of each unexplained loop")
    arguments = parser.parse_args()
    loops, failed = loops_of(arguments.ops), False
    for name in arguments.target or TARGETS:
        try:
            scalar = scalar_loops(list(loops), TARGETS[name])
        except BackendUnavailable as error:
            print(f"{name}: skipped, as {error}")
            continue
        expected = [loop for loop in scalar if calls_scalar_function(loop)]
        unexplained = [loop for loop in scalar if loop not in expected]
        print(f"{name}: {len(loops) - len(scalar)} of {len(loops)} loops vectorise", flush=True)
        for cause, group in (("a scalar function", expected), ("no known cause", unexplained)):
            if group:
                owners = ", ".join(dict.fromkeys(loops[loop] for loop in group))
                print(f"  {len(group)} with {cause}: {owners}", flush=True)
        if arguments.show:
            print(*(loop.source for loop in unexplained), sep="\n\n", flush=True)
        failed |= bool(unexplained)
    return failed


if __name__ == "__main__":
    sys.exit(main())
