"""The functions of CUDA's runtime and driver that CuPy calls, under CuPy's names for them.

Work is done at once, in the order in which it is asked for, whatever its stream.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from opgen.testing.simulator import ptx
from opgen.testing.simulator.assembler import Kernel, assemble
from opgen.testing.simulator.machine import Machine

DEVICES = 2
_VERSION, _MEMORY, _TO_HOST = 13000, 8 << 30, 2
# By CUDA's numbers: most threads, warp size, multiprocessors, and compute capability 9.0.
_ATTRIBUTES = {1: 1024, 10: 32, 16: 132, 75: 9, 76: 0}
_PROPERTIES = {"name": b"simulated GPU", "warpSize": 32, "totalGlobalMem": _MEMORY}


class Event(NamedTuple):
    what: str
    """A kernel's name, or "wait" where the host would have waited for the device."""
    device: int
    stream: int


class _Current(threading.local):
    device = 0


class Driver:
    def __init__(self) -> None:
        self.machine = Machine()
        self._current = _Current()
        self._handles = itertools.count(1000)
        self._modules: dict[int, tuple[ptx.Module, dict[str, int]]] = {}
        self._kernels: dict[int, Kernel] = {}
        self._pinned: dict[int, Any] = {}
        self._log: list[Event] | None = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Event]]:
        self._log = log = list[Event]()
        try:
            yield log
        finally:
            self._log = None

    def runtime_functions(self) -> dict[str, Callable[..., Any]]:
        machine, current = self.machine, self._current
        creators = "eventCreate eventCreateWithFlags streamCreate streamCreateWithFlags"
        idle = "_ensure_context eventDestroy eventRecord streamDestroy streamWaitEvent"
        waits = "deviceSynchronize streamSynchronize eventSynchronize"
        return {
            **dict.fromkeys(f"{creators} streamCreateWithPriority".split(), self._new_handle),
            **dict.fromkeys(idle.split(), lambda *_: None),
            **dict.fromkeys(waits.split(), lambda *_: self._note("wait")),
            **dict.fromkeys(["driverGetVersion", "runtimeGetVersion"], lambda: _VERSION),
            **dict.fromkeys(["eventQuery", "streamQuery", "deviceCanAccessPeer"], lambda *_: 0),
            "streamIsCapturing": lambda stream: False,
            "getDeviceCount": lambda: DEVICES,
            "getDevice": lambda: current.device,
            "setDevice": lambda device: setattr(current, "device", device),
            "getDeviceProperties": lambda device: dict(_PROPERTIES),
            "deviceGetAttribute": lambda attribute, device: _ATTRIBUTES.get(attribute, 0),
            "memGetInfo": lambda: (_MEMORY, _MEMORY),
            "malloc": lambda size: machine.allocate(size, current.device),
            "free": machine.release,
            "hostAlloc": self._pin,
            "freeHost": lambda address: self._pinned.pop(address) and None,
            "pointerGetMemoryType": lambda address: 2 * (machine.device_of(address) >= 0),
            "memcpy": self._copy,
            "memcpyAsync": self._copy,
            "memcpyPeer": lambda to, _, start, __, size: self._copy(to, start, size, 0),
            "memcpyPeerAsync": lambda to, _, start, __, size, stream: self._copy(
                to, start, size, 0
            ),
            "memset": self._fill,
            "memsetAsync": self._fill,
        }

    def driver_functions(self) -> dict[str, Callable[..., Any]]:
        return {
            "ctxGetCurrent": lambda: 1,
            "funcGetAttribute": lambda attribute, kernel: self._kernels[kernel].most_threads,
            "moduleLoadData": self._load,
            "moduleGetFunction": self._kernel,
            "moduleUnload": lambda module: None,
            "launchKernel": self._launch,
        }

    def _new_handle(self, *_: Any) -> int:
        return next(self._handles)

    def _note(self, what: str, stream: int = 0) -> None:
        if self._log is not None:
            self._log.append(Event(what, self._current.device, stream))

    def _pin(self, size: int, flags: int) -> int:
        memory = ctypes.create_string_buffer(size)
        self._pinned[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    def _copy(self, to: int, start: int, size: int, kind: int, stream: int | None = None) -> None:
        if stream is None or kind == _TO_HOST:
            self._note("wait")
        ctypes.memmove(to, start, size)

    def _fill(self, to: int, byte: int, size: int, stream: int = 0) -> None:
        ctypes.memset(to, byte, size)

    def _load(self, image: bytes) -> int:
        module, addresses = ptx.parse(image.rstrip(b"\0").decode()), {}
        for name, space, size, contents in module.variables:
            if space != "shared":
                addresses[name] = self.machine.allocate(size, self._current.device)
                ctypes.memmove(addresses[name], contents.ljust(size, b"\0"), size)
        self._modules[handle := self._new_handle()] = module, addresses
        return handle

    def _kernel(self, module: int, name: str) -> int:
        parsed, addresses = self._modules[module]
        self._kernels[handle := self._new_handle()] = assemble(parsed, name, addresses)
        return handle

    def _launch(self, handle: int, *rest: int) -> None:
        grid, block, (shared, stream, arguments, _) = rest[:3], rest[3:6], rest[6:]
        self._note(self._kernels[handle].name, stream)
        self.machine.launch(
            self._kernels[handle], grid, block, shared, arguments, self._current.device
        )
