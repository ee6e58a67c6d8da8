"""One construct that the compiler cannot vectorise makes a whole kernel several times slower."""

import platform
import re

import numpy as np
import pytest

import opgen
from opgen.runtime import engines
from opgen.runtime.native.schedule import Schedule
from opgen.runtime.native.tiling import tile
from opgen.runtime.native.toolchain import Toolchain

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="reads x86-64 assembly"
)

SPEC = """
inputs:
  x: float[b, k]
  w: float[k]
  t: int[b]
  keep: bool[b, k]
params: {alpha: 1.0, skip: {type: int, default: -1}}
stabilize: false
let:
  counted: t != skip
  z: where(keep & (alpha > 0), w * sigmoid(x), erf(x) * (x > 0)) + sqrt(sum(x**2, k))
outputs:
  y: sum(where(counted, log(sum(exp(z), k)) - pick(z, t, k), 0)) / sum(counted)
"""


class Recorder:
    on_device = False

    def __init__(self):
        self.loops = []

    def prepare(self, launch):
        self.loops += Schedule(launch, tile(launch)).loops
        layouts = [write.layout for write in launch.writes]
        return lambda *_: tuple(np.zeros(layout.shape, layout.dtype) for layout in layouts)


def machine_code(call, folder, monkeypatch, machine):
    """The source and the assembly of each loop that `call` runs."""
    recorder = Recorder()
    engines.register("recorder", recorder)
    with opgen.config(backend="recorder"):
        call()
    parts = ['#include "kernel.h"']
    for index, loop in enumerate(recorder.loops):
        parts += [f"#define OG_LOOP loop{index}", f"#define OG_SCALAR_BODY body{index}"]
        parts += [loop.source, "#undef OG_LOOP", "#undef OG_SCALAR_BODY"]
    (folder / "loops.c").write_text("\n".join(parts))
    monkeypatch.setenv("OPGEN_CFLAGS", f"-march={machine} -S")
    Toolchain().compile(folder / "loops.c", folder / "loops.s")
    functions = re.findall(
        r"^loop(\d+):(.*?)\.cfi_endproc", (folder / "loops.s").read_text(), re.S | re.M
    )
    assert len(functions) == len(recorder.loops) > 0
    return [(recorder.loops[int(index)].source, code) for index, code in functions]


def scalar_loops(op, width, *where):
    """The sources of the loops, forward and backward, whose machine code has no vector store."""
    x = np.ones((256, width), np.float32)
    loops = machine_code(lambda: op.vjp(x, x[0], np.zeros(256, int), x > 0)[1](1.0), *where)
    assert len(loops) > 5
    store = re.compile(r"vmov\w+\s+%[yz]mm\d+, [^%\n]*\(%r(?!sp|bp)")
    return [source for source, code in loops if not store.search(code)]


@pytest.mark.parametrize(("machine", "width"), [("haswell", 48), ("skylake-avx512", 128)])
def test_every_loop_is_vectorised(make_op, tmp_path, monkeypatch, machine, width):
    spec = SPEC + f"doc: for {machine}"
    assert scalar_loops(make_op(spec), width, tmp_path, monkeypatch, machine) == []


def test_a_scalar_function_is_noticed(make_op, tmp_path, monkeypatch):
    op = make_op(SPEC.replace("erf(x)", "gamma(x)"))
    assert any("og_gamma" in s for s in scalar_loops(op, 48, tmp_path, monkeypatch, "haswell"))


def test_a_plain_sum_gathers_nothing(formula, tmp_path, monkeypatch):
    op, x = formula("sum(x**2, axis)"), np.ones((256, 1024), np.float32)
    loops = machine_code(lambda: op(x), tmp_path, monkeypatch, "skylake-avx512")
    assert not any("gather" in code for _, code in loops)
