"""Writes the C++ that every kind of kernel shares: types, loads, calls of bodies and stores."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.cuda.headers import check_complex
from opgen.runtime.cuda.loops import Access, Pass, needed_for
from opgen.runtime.cuda.passes import value_type
from opgen.runtime.planner import Launch
from opgen.runtime.record import Stage

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "float16": "og_float16",
    "bfloat16": "og_bfloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "complex<float>",
    "complex128": "complex<double>",
}


class Parameter(NamedTuple):
    """A kernel's parameter, and where its argument comes from."""

    name: str
    dtype: np.dtype[Any]
    source: str
    """`read` or `write` for an array, `scalar`, `constant`, or a field of a draw's `Stream`."""
    number: int
    """Which buffer or which scalar; or the constant itself."""

    @property
    def is_array(self) -> bool:
        return self.source in ("read", "write")


def c_type(dtype: np.dtype[Any]) -> str:
    if dtype.name not in C_TYPES or not dtype.isnative:
        raise TypeError(f"the cupy back end has no dtype {dtype}")
    return C_TYPES[dtype.name]


class Values:
    """Names a pass's values by number, so that none clashes and equal kernels have equal text."""

    def __init__(self, launch: Launch, loop: Pass) -> None:
        self._launch, self._loop = launch, loop
        self._variables: dict[str, str] = {}
        self._bodies: dict[str, str] = {}
        self._known = {read.name for read in loop.reads}
        _, self.live = needed_for(loop.stages, (write.name for write in loop.writes), self._known)

    def __getitem__(self, name: str) -> str:
        return self._variables.setdefault(name, f"v{len(self._variables)}")

    def type_of(self, name: str) -> str:
        return c_type(value_type(self._launch, name))

    def parameters(self) -> list[Parameter]:
        """Scalars, then what each access needs. Access number k is `array{k}` or `draw{k}_...`."""
        found = [
            Parameter(self[name], value_type(self._launch, name), "scalar", index)
            for index, name in enumerate(self._launch.scalars)
            if name in self.live
        ]
        for k, access in enumerate(self._loop.accesses):
            if access.drawn:
                found += [
                    Parameter(f"draw{k}_{field}", np.dtype(dtype), field, access.buffer)
                    for field, dtype in self._draw_fields(access).items()
                ]
            else:
                source = "read" if k < len(self._loop.reads) else "write"
                found.append(Parameter(f"array{k}", access.dtype, source, access.buffer))
        return found

    def define(self, name: str, expression: str) -> str:
        return f"const {self.type_of(name)} {self[name]} = {expression};"

    def load(self, access: Access, stored: str) -> str:
        return self.define(access.name, f"({self.type_of(access.name)})og_get({stored})")

    def draw(self, k: int, index: str) -> str:
        access = self._loop.reads[k]
        fields = self._draw_fields(access)
        kind, key, stream, *rest = (f"draw{k}_{field}" for field in fields)
        arguments = ", ".join([kind, key, stream, index, *rest])
        real = np.dtype(fields["scale"])
        stored = c_type(real if access.dtype.kind == "c" else access.dtype)
        return self.load(
            access, f"og_storage<{stored}>::from(og_draw<{c_type(real)}>({arguments}))"
        )

    def stored(self, access: Access) -> str:
        value = self[access.name]
        if value_type(self._launch, access.name).kind == "c" and access.dtype.kind != "c":
            value += ".real()"
        return f"og_storage<{c_type(access.dtype)}>::from({value})"

    def calls(self, stages: Iterable[Stage], live: set[str]) -> list[str]:
        """A body is inlined, so what only its dead writes need is never computed."""
        lines = []
        for stage in stages:
            wanted = [name for name in stage.writes if name in live and name not in self._known]
            needed = {read for name in wanted for read in stage.writes[name]}
            arguments = [
                self[name] if name in needed else f"({self.type_of(name)})0" for name in stage.reads
            ]
            for name in stage.writes:
                variable = self[name if name in wanted else f"{name}:dead"]
                lines.append(f"{self.type_of(name)} {variable};")
                arguments.append(f"&{variable}")
            scope = self._bodies.setdefault(stage.source, f"stage{len(self._bodies)}")
            lines.append(f"{scope}::og_body({', '.join(arguments)});")
        return lines

    def definitions(self) -> list[str]:
        """`T`, and the bodies that `calls` has used."""
        lines = [f"typedef {c_type(self._launch.compute)} T;"]
        for source, scope in self._bodies.items():
            if self._launch.compute.kind == "c":
                check_complex(source)
            lines += [f"namespace {scope} {{", source.strip(), "}"]
        return lines

    def _draw_fields(self, access: Access) -> dict[str, type]:
        real = np.float64 if access.dtype.name in ("float64", "complex128") else np.float32
        words = dict.fromkeys(("key", "stream", "threshold"), np.uint64)
        return {"kind": np.int32, **words, "shift": real, "scale": real}
