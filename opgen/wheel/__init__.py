"""Packs a generated package, with its native kernels compiled, into a wheel."""

from __future__ import annotations

import importlib
import shutil
import sys
import types
import uuid
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from opgen import __version__, stamps
from opgen.project import RUNTIME, ProjectError
from opgen.runtime.engines import BackendUnavailable, CompileError
from opgen.runtime.native import cache, packs
from opgen.runtime.native.batches import compile_all
from opgen.runtime.native.pieces import LAUNCHER, Piece
from opgen.runtime.native.toolchain import Toolchain
from opgen.wheel import archive, contents, tracing
from opgen.wheel.archive import Distribution

__all__ = ["Distribution", "build_wheel"]


def build_wheel(
    package: Path,
    distribution: Distribution,
    output: Path,
    scripts: Sequence[Path],
    instruction_sets: Sequence[str],
    progress: Callable[[str, int, int], None],
) -> Path:
    """Write the wheel into the folder `output`. It also holds the kernels that `scripts` use.

    With no `instruction_sets`, it is for all of this platform's.
    """
    sets, ops = _chosen(instruction_sets), _ops_in(package)
    output.mkdir(parents=True, exist_ok=True)
    with cache.workspace() as root:
        staged = root.joinpath(*distribution.package.split("."))
        _copy_modules(package, staged)
        (staged / "py.typed").touch()
        try:
            traced = tracing.pieces_used(ops, scripts, root)
            records = contents.records_of(ops)
            general = [LAUNCHER, *contents.general_pieces(records), *traced]
            special = contents.common_pieces(records)
            for done, (name, (flags, _, is_common)) in enumerate(sets.items(), start=1):
                pieces = dict.fromkeys(general + special if is_common else general)
                _compile(pieces, Toolchain(flags), staged / packs.FOLDER / name)
                progress(name, done, len(sets))
        except (BackendUnavailable, CompileError) as error:
            raise ProjectError(f"The kernels cannot be compiled: {error}") from None
        return archive.write(root, distribution, len(ops), output)


def _chosen(names: Sequence[str]) -> dict[str, packs.InstructionSet]:
    known = packs.instruction_sets()
    for name in names:
        if name not in known:
            raise ProjectError(f"The instruction sets here are {', '.join(known)}, not `{name}`.")
    return {name: known[name] for name in names or known}


def _ops_in(package: Path) -> list[Any]:
    generated = stamps.generated_in(package)
    if package / "__init__.py" not in generated:
        raise ProjectError(f"{package}: there is no generated package here; run `opgen build`")
    # Under a name of its own, since the package may not be importable, or be imported already.
    alias = types.ModuleType(f"opgen_wheel_{uuid.uuid4().hex}")
    alias.__path__, sys.modules[alias.__name__] = [str(package.resolve())], alias
    ops = []
    for path, module in generated.items():
        if path.suffix == ".py" and not path.stem.startswith("_") and module.owner is None:
            try:
                loaded = importlib.import_module(f"{alias.__name__}.{path.stem}")
                ops.append(getattr(loaded, loaded.__all__[0]))
                ops[-1].record.read_spec()
            except Exception as error:
                raise ProjectError(f"{path} cannot be imported: {error}") from None
    return ops


def _copy_modules(package: Path, target: Path) -> None:
    """Hand-written modules and subpackages go too. Tests, the lock and other files stay."""
    target.mkdir(parents=True)
    for path in package.iterdir():
        if path.suffix in (".py", ".pyi") and path.is_file():
            shutil.copyfile(path, target / path.name)
        elif path.name == RUNTIME:
            shutil.copytree(path, target / RUNTIME, ignore=shutil.ignore_patterns("__pycache__"))
        elif (path / "__init__.py").is_file():
            _copy_modules(path, target / path.name)


def _compile(pieces: Collection[Piece], toolchain: Toolchain, target: Path) -> None:
    target.mkdir(parents=True)
    with cache.workspace() as folder:
        batches = compile_all(list(pieces), toolchain, folder)
        for batch in batches:
            if batch.error:
                raise batch.error
            shutil.copy(batch.library, target)
    packs.write_index(
        target, __version__, {b.library.name: [p.name for p in b.pieces] for b in batches}
    )
