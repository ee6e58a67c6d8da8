"""The interpreter's library: it owns the devices' memory, and runs assembled kernels."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

from opgen.runtime.folders import template
from opgen.runtime.native.cache import cached_file
from opgen.runtime.native.toolchain import Toolchain
from opgen.testing.simulator.assembler import Kernel

_PARTS = ("machine.h", "memory.h", "arithmetic.h", "threads.h", "hooks.h")
_MOST_PARAMETER_BYTES, _MOST_SHARED_BYTES = 4096, 48 << 10


class Fault(RuntimeError):
    """A kernel did what would crash, hang or corrupt a GPU."""


class _Launch(ctypes.Structure):
    _fields_ = [
        *((name, c_void_p) for name in ("code", "constants", "parameters")),
        *((name, c_int64) for name in ("parameter_bytes", "registers", "local", "shared")),
        ("device", c_int64),
        ("grid", c_int64 * 3),
        ("block", c_int64 * 3),
    ]


class Machine:
    def __init__(self) -> None:
        source = "".join(template(f"cuda/simulator/{part}") for part in _PARTS)
        toolchain = Toolchain()

        def produce(path: Path) -> None:
            path.with_suffix(".c").write_text(source, encoding="utf-8")
            toolchain.compile(path.with_suffix(".c"), path, ("-O2", "-frounding-math"))

        # It keeps the interpreter lock, so that no memory is freed under a kernel.
        self.library = ctypes.PyDLL(str(cached_file([toolchain.key, source], ".so", produce)))
        self.library.og_allocate.argtypes = [c_size_t, c_int]
        self.library.og_allocate.restype = c_size_t
        self.library.og_lend.argtypes = [c_size_t, c_size_t, c_int]
        self.library.og_release.argtypes = self.library.og_device_of.argtypes = [c_size_t]
        self.library.og_launch.argtypes = [POINTER(_Launch), POINTER(c_int64)]
        self.library.og_launch.restype = c_char_p

    def allocate(self, size: int, device: int) -> int:
        """Every bit is set, which is NaN in every float type, so an entry left unwritten shows."""
        if not (address := self.library.og_allocate(size, device)):
            raise MemoryError(f"the simulated device cannot allocate {size:,} bytes")
        return address

    def lend(self, address: int, size: int, device: int) -> None:
        """Treat some of the host's memory as a device's, until `release`."""
        self.library.og_lend(address, size, device)

    def release(self, address: int) -> None:
        self.library.og_release(address)

    def device_of(self, address: int) -> int:
        """-1 for the host."""
        return self.library.og_device_of(address)

    def launch(
        self,
        kernel: Kernel,
        grid: Sequence[int],
        block: Sequence[int],
        shared: int,
        arguments: int,
        device: int,
    ) -> None:
        """`arguments` is the address of a pointer to each."""
        size = max((offset + size for offset, size in kernel.parameters), default=0)
        if min(*grid, *block) < 1 or math.prod(block) > kernel.most_threads or grid[0] >= 2**31:
            raise Fault(f"{kernel.name}: no GPU launches {tuple(grid)} blocks of {tuple(block)}")
        if sum(size for _, size in kernel.parameters) > _MOST_PARAMETER_BYTES:
            raise Fault(f"{kernel.name}: its parameters are too large")
        if kernel.shared_bytes + shared > _MOST_SHARED_BYTES:
            raise Fault(f"{kernel.name}: it has too much shared memory")
        parameters, pointers = (
            ctypes.create_string_buffer(size),
            ctypes.cast(arguments, POINTER(c_void_p)),
        )
        for index, (offset, length) in enumerate(kernel.parameters):
            ctypes.memmove(ctypes.addressof(parameters) + offset, pointers[index], length)
        addresses = (
            kernel.code.ctypes.data,
            kernel.constants.ctypes.data,
            ctypes.addressof(parameters),
        )
        sizes = size, kernel.registers, kernel.local_bytes, kernel.shared_bytes + shared
        place = c_int64()
        launch = _Launch(*addresses, *sizes, device, tuple(grid), tuple(block))
        if fault := self.library.og_launch(launch, place):
            raise Fault(f"{kernel.name}: {fault.decode()}, at `{kernel.texts[place.value]}`")
