"""Launches the kernels that a header holds whole. Each takes arrays, and then whole numbers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import cupy

from opgen.runtime.cuda import launching
from opgen.runtime.cuda.headers import OPTIONS, headers_for
from opgen.runtime.cuda.launching import ADDRESS, KernelCall
from opgen.runtime.planner import Shape, divide_up

BLOCK = 256
Needs = tuple[str, ...]


def launch(
    needs: Needs, instance: str, threads: int, arrays: Sequence[Any], *numbers: int | Shape
) -> None:
    """`needs` ask for its headers. An array may be None. A tuple of numbers is one struct."""
    if threads:
        blocks, device = divide_up(threads, BLOCK), cupy.cuda.runtime.getDevice()
        call = _call(needs, instance, device, blocks, len(arrays), numbers)
        launching.submit(call, [None if array is None else array.data for array in arrays])


@functools.lru_cache(maxsize=1024)
def _call(
    needs: Needs, instance: str, device: int, blocks: int, arrays: int, numbers: Any
) -> KernelCall:
    arguments: list[Any] = [[ADDRESS]] * arrays
    arguments += [each if type(each) is tuple else [each] for each in numbers]
    return KernelCall(_kernel(needs, instance, device), blocks, BLOCK, arguments)


@functools.cache
def _kernel(needs: Needs, instance: str, device: int) -> Any:
    module = cupy.RawModule(code=headers_for(needs), options=OPTIONS, name_expressions=[instance])
    return module.get_function(instance)
