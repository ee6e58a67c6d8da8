"""The compiled kernels that `opgen wheel` puts into a package.

    native-kernels/avx2/             a folder for each instruction set
    native-kernels/avx2/index.txt    the fingerprint, opgen's version, then a line for each library

A piece is named after its source, and the fingerprint covers what sources include. So a pack gives
exactly the code that this runtime would compile, or nothing.
"""

from __future__ import annotations

import functools
import os
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from opgen.runtime import package
from opgen.runtime.native.toolchain import source_context

FOLDER = "native-kernels"
_INDEX = "index.txt"
_VARIABLE = "OPGEN_PACKED"


class InstructionSet(NamedTuple):
    flags: tuple[str, ...]
    features: tuple[str, ...] = ()
    """NumPy's names for what the processor and the system must support."""
    is_common: bool = True
    """If not, a wheel holds only the general loops for it."""


_AVX2 = ("-march=x86-64", "-mavx2", "-mfma", "-mf16c")
_AVX512 = ("-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=512")
_INSTRUCTION_SETS = {
    "x86_64": {
        "avx512": InstructionSet((*_AVX2, *_AVX512), ("AVX512_SKX", "AVX2", "FMA3", "F16C")),
        "avx2": InstructionSet(_AVX2, ("AVX2", "FMA3", "F16C")),
        "baseline": InstructionSet(("-march=x86-64",), is_common=False),
    },
    "aarch64": {"baseline": InstructionSet(("-mcpu=generic",))},
}


def instruction_sets() -> Mapping[str, InstructionSet]:
    """This platform's, the fastest first."""
    return _INSTRUCTION_SETS.get(platform.machine(), {"baseline": InstructionSet(())})


class Pack(NamedTuple):
    libraries: Mapping[str, Path]
    """By the names of the pieces that they hold."""
    problem: str = ""
    """Why it is not used."""


def imported() -> list[Pack]:
    """Those of the generated packages that this process has imported."""
    return [pack for folder in package.folders if (pack := _read(Path(folder, FOLDER)))]


def write_index(folder: Path, version: str, libraries: Mapping[str, Sequence[str]]) -> None:
    lines = [" ".join([library, *names]) for library, names in sorted(libraries.items())]
    (folder / _INDEX).write_text("\n".join([source_context(), version, *lines, ""]))


@functools.cache
def _read(folder: Path) -> Pack | None:
    if not folder.is_dir():
        return None
    where = f"the kernels packed in {folder.parent}"
    chosen = next((folder / name for name in _allowed() if (folder / name).is_dir()), None)
    if chosen is None:
        return Pack({}, f"{where} do not suit this processor, or {_VARIABLE} rules them out")
    try:
        made_for, version, *lines = (chosen / _INDEX).read_text().splitlines()
    except (OSError, ValueError) as error:
        return Pack({}, f"{where} are damaged ({error})")
    if made_for != source_context():
        return Pack({}, f"{where} are for another build of opgen, of version {version}")
    libraries: dict[str, Path] = {}
    for library, *names in filter(None, map(str.split, lines)):
        libraries |= dict.fromkeys(names, chosen / library)
    return Pack(libraries)


def _allowed() -> list[str]:
    sets, asked = instruction_sets(), os.environ.get(_VARIABLE)
    able = [name for name in sets if all(map(__cpu_features__.get, sets[name].features))]
    if asked and asked not in (*able, "none"):
        raise ValueError(
            f"on this processor {_VARIABLE} must be one of {', '.join(able)}, none, not {asked!r}"
        )
    return [name for name in able if name == asked or not asked]
