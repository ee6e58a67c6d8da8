"""Turns a kernel of PTX into the interpreter's instructions, with its calls written out.

Registers and numbers alike become indices, the latter negative. Parameters lie in local memory.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgen.runtime.folders import template
from opgen.testing.simulator import ptx

_OPERANDS = 6
_GIVEN_SHARED = -1
_SPECIAL = [f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
_SPECIAL += ["%laneid", "_"]
_SPACES = {"param": "local", "const": "global"}
_SYNONYMS = {"barrier": "bar", "ldu": "ld", "red": "atom", "rni": "rn", "rzi": "rz"}
_SYNONYMS |= {"rmi": "rm", "rpi": "rp", "NaN": "keep_nan"}
_UNSIGNED_TESTS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
# These say how to cache, order or approximate, or name what happens anyway.
_IMMATERIAL = {"uni", "sync", "aligned", "nc", "volatile", "relaxed", "gpu", "cta", "full", "lo"}
_IMMATERIAL |= {"noftz", "clamp", "r", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "weak"}


class Untranslatable(Exception):
    """The simulator does not know an instruction, so it cannot vouch for the kernel."""


class Kernel(NamedTuple):
    name: str
    code: np.ndarray[Any, Any]
    """A row of `og_instruction` for each of `texts`."""
    texts: list[str]
    constants: np.ndarray[Any, Any]
    parameters: list[tuple[int, int]]
    """The offset and size of each."""
    registers: int
    local_bytes: int
    shared_bytes: int
    most_threads: int


@functools.cache
def _enumeration(name: str) -> dict[str, int]:
    """The header is the one list of what the interpreter knows."""
    found = re.search(rf"enum {name} {{(.*?)}}", template("cuda/simulator/machine.h"), re.S)
    assert found
    words = re.findall(r"\b[A-Z]+_(\w+)", found[1])
    return {word.lower(): number for number, word in enumerate(words)}


@functools.cache
def _decoded(words: tuple[str, ...]) -> tuple[int, ...]:
    """The fields of an instruction that its opcode settles."""
    fields = dict.fromkeys(("opcode", "rounding", "space", "mode"), 0)
    opcode, *modifiers = (_SYNONYMS.get(word, word) for word in words)
    types, flags, count = [], 0, 1
    if opcode not in _enumeration("opcode"):
        raise KeyError(opcode)
    if opcode == "cvt" and {"rni", "rzi", "rmi", "rpi"} & set(words):
        modifiers.append("whole")
    for word in modifiers:
        word = _UNSIGNED_TESTS.get(word, word) if opcode == "setp" else _SPACES.get(word, word)
        word = re.sub(r"^b(?=\d)", "u", word)
        field = next((f for f in ("rounding", "space", "mode") if word in _enumeration(f)), None)
        if word in _enumeration("type"):
            types.append(_enumeration("type")[word])
        elif word in _enumeration("flag"):
            flags |= 1 << _enumeration("flag")[word]
        elif word in ("v2", "v4"):
            count = int(word[1])
        elif field and not fields[field]:
            fields[field] = _enumeration(field)[word]
        elif word not in _IMMATERIAL:
            raise KeyError(word)
    fields["opcode"], types = _enumeration("opcode")[opcode], types or [0]
    return (*fields.values(), types[0], types[-1], flags, count)


class _Scope(NamedTuple):
    """One copy of a function."""

    number: int
    symbols: dict[str, int]
    callers: tuple[str, ...]
    blocks: list[dict[str, object]]
    """The registers that each open pair of braces declares, each with a key of its own."""


def assemble(module: ptx.Module, name: str, addresses: Mapping[str, int]) -> Kernel:
    """`addresses` are those of the module's variables in global memory."""
    return _Assembler(module, name, addresses).kernel()


class _Assembler:
    def __init__(self, module: ptx.Module, name: str, addresses: Mapping[str, int]) -> None:
        self._module, self._name = module, name
        self._rows: list[list[int]] = []
        self._texts: list[str] = []
        self._registers: dict[Any, int] = {name: index for index, name in enumerate(_SPECIAL)}
        self._constants: dict[int, int] = {}
        self._labels: dict[tuple[int, str], int] = {}
        self._jumps: list[tuple[list[int], tuple[int, str]]] = []
        self._ends = {"local": 0, "shared": 0}
        self._scopes = 0
        self._symbols = {**addresses, "WARP_SZ": 32}

    def kernel(self) -> Kernel:
        function = self._module.functions[self._name]
        parameters = {each.name: self._allocate(each) for each in function.parameters}
        shared = [each for each in self._module.variables if each.space == "shared"]
        self._symbols |= {each.name: self._allocate(each) for each in shared if each.size}
        # What a launch adds lies after all the rest, whose size is not known yet.
        given = [each for each in shared if not each.size]
        self._symbols |= {each.name: _GIVEN_SHARED for each in given}
        self._copy(self._name, parameters, ())
        self._emit(ptx.Instruction(["exit"], []), [])
        start = self._allocate(given[0]) if given else 0
        constants = [start if value == _GIVEN_SHARED else value for value in self._constants]
        for row, label in self._jumps:
            row[-1] = self._labels[label]
        return Kernel(
            self._name,
            np.array(self._rows, np.int32),
            self._texts,
            np.array(constants, np.uint64),
            [(parameters[each.name], each.size) for each in function.parameters],
            len(self._registers),
            self._ends["local"],
            self._ends["shared"],
            function.most_threads,
        )

    def _allocate(self, variable: ptx.Variable) -> int:
        space = _SPACES.get(variable.space, variable.space)
        start = -(-self._ends[space] // 16) * 16
        self._ends[space] = start + variable.size
        return start

    def _copy(self, name: str, arguments: dict[str, int], callers: tuple[str, ...]) -> None:
        self._scopes += 1
        scope = _Scope(self._scopes, self._symbols | arguments, (*callers, name), [{}])
        for statement in self._module.functions[name].statements():
            if isinstance(statement, ptx.Brace):
                scope.blocks[:] = [*scope.blocks, {}] if statement.opens else scope.blocks[:-1]
            elif isinstance(statement, ptx.Registers):
                scope.blocks[-1] |= {register: object() for register in statement.names}
            elif isinstance(statement, ptx.Variable):
                scope.symbols[statement.name] = self._allocate(statement)
            elif isinstance(statement, ptx.Label):
                if (scope.number, statement.name) in self._labels:
                    raise Untranslatable(f"{self._name}: two labels are named {statement.name}")
                self._labels[scope.number, statement.name] = len(self._rows)
            else:
                try:
                    self._translate(statement, scope)
                except (KeyError, ValueError) as error:
                    text = _text(statement)
                    raise Untranslatable(f"{self._name}: {error} in `{text}`") from None
        self._labels[scope.number, "the end"] = len(self._rows)

    def _translate(self, instruction: ptx.Instruction, scope: _Scope) -> None:
        (opcode, *modifiers), operands, _ = instruction
        if opcode in ("bra", "ret"):
            row = self._emit(instruction._replace(words=["bra"]), [], scope)
            self._jumps.append((row, (scope.number, operands[0] if operands else "the end")))
        elif opcode == "prefetch":
            pass
        elif opcode == "call":
            self._call(instruction, scope)
        elif opcode in ("ld", "ldu", "st", "atom", "red"):
            (address,) = (each for each in operands if each[0] == "[")
            base, _, offset = address.strip("[] ").partition("+")
            values = [name for each in operands if each != address for name in _listed(each)]
            row = self._emit(instruction, [base, *["_"] * (opcode == "red"), *values], scope)
            row[-1] = int(offset or "0", 0)
        elif opcode == "mov" and "{" in "".join(operands):
            unpacks = operands[0][0] == "{"
            parts, whole = _listed(operands[not unpacks]), operands[unpacks]
            words = ["unpack" if unpacks else "pack", f"v{len(parts)}", *modifiers]
            self._emit(instruction._replace(words=words), [whole, *parts], scope)
        elif opcode == "shfl":
            result, _, inside = operands[0].partition("|")
            self._emit(instruction, [result, *operands[1:], inside or "_"], scope)
        else:
            self._emit(instruction, operands, scope)

    def _call(self, instruction: ptx.Instruction, scope: _Scope) -> None:
        name = next(each for each in instruction.operands if each[0] != "(")
        if name == "__assertfail":
            self._emit(instruction._replace(words=["trap"]), [], scope)
            return
        if instruction.guard or name in scope.callers:
            raise ValueError("a guarded or recursive call")
        callee = self._module.functions[name]
        given = [x for each in instruction.operands if each != name for x in _listed(each)]
        pairs = zip([*callee.results, *callee.parameters], given, strict=True)
        self._copy(name, {own.name: scope.symbols[x] for own, x in pairs}, scope.callers)

    def _emit(
        self, instruction: ptx.Instruction, operands: Sequence[str], scope: _Scope | None = None
    ) -> list[int]:
        guard = instruction.guard
        places = [self._place(each, scope) for each in (guard.lstrip("!") or "1", *operands)]
        row = [*_decoded(tuple(instruction.words)), guard.startswith("!"), *places]
        row += [self._registers["_"]] * (_OPERANDS - len(operands)) + [0]
        self._rows.append(row)
        self._texts.append(_text(instruction))
        return row

    def _place(self, operand: str, scope: _Scope | None) -> int:
        if operand[0] in "-0123456789":
            value = ptx.bits_of(operand)
        elif scope and operand in scope.symbols:
            value = scope.symbols[operand]
        elif operand in _SPECIAL:
            return self._registers[operand]
        elif scope and (keys := [block[operand] for block in scope.blocks if operand in block]):
            return self._registers.setdefault(keys[-1], len(self._registers))
        else:
            raise KeyError(operand)
        return ~self._constants.setdefault(value, len(self._constants))


def _listed(operand: str) -> list[str]:
    return re.findall(r"[^\s,(){}]+", operand)


def _text(instruction: ptx.Instruction) -> str:
    return f"{'.'.join(instruction.words)} {', '.join(instruction.operands)}"
