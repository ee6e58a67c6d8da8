"""`opgen wheel`, and its wheel installed where there is no C compiler."""

import base64
import csv
import hashlib
import os
import pickle
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from packaging.metadata import Metadata
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

import opgen
from opgen import ops
from opgen.project import ProjectError
from opgen.runtime.native import packs
from opgen.runtime.native.engine import pieces_of
from opgen.runtime.native.schedule import Schedule
from opgen.runtime.native.tiling import tile
from opgen.testing import backends
from opgen.wheel import Distribution, contents

SPEC = """\
shake:
  inputs: [x, w]
  params: {by: 2.0, axis: {type: axis, default: -1}}
  random: {u: uniform}
  stabilize: false
  outputs:
    y: w * x + by * u * sum(x, axis) + cumsum(x, -1)

decay_cell:
  inputs: [h, x]
  stabilize: false
  outputs:
    h_next: h * x + x

decay:
  scan: {cell: decay_cell, over: x, carry: {h: h_next}, emit: h_next}
"""
CALLS = """
import pickle, sys, warnings
import numpy as np, opgen
from shaken import decay, shake

warnings.simplefilter("error")
found, rng = [], np.random.default_rng(0)
for dtype in (np.float16, np.float32, np.float64):
    for shape, axis in [((3, 5), 1), ((130, 256), 0), ((2, 100_001), 1), ((4, 3, 70), (0, 2))]:
        x, w = (rng.uniform(size=own).astype(dtype) / 64 for own in (shape, shape[-1]))
        for given in (x, x[::-1, ::2].T.copy().T if x.ndim > 2 else x.copy("F")):
            for wrt in (None, "x", "w"):
                y, pullback = shake.vjp(given, w, axis=axis, rng=1, wrt=wrt)
                found += [y, *pullback(given)]
        found += shake(x, w, axis=axis, rng=1, return_u=True)
        found += shake.jvp((x, w), (x, None), axis=axis, rng=1)
        found += shake.hvp((x, w), x, (x, w), axis=axis, rng=1)
    for shape in [(6, 3, 4), (6,)]:
        x = rng.uniform(size=shape).astype(dtype)
        for wrt in (None, "h"):
            results, pullback = decay.vjp(h=x[0], x=x, wrt=wrt)
            found += [*results, *pullback(*results)]
with open(sys.argv[1], "wb") as file:
    pickle.dump([array for array in found if array is not None], file)
"""
# The others differ in compiler flags and in having more loops, which take a minute to compile.
SETS = list(packs.instruction_sets()) if backends.is_full() else ["baseline"]


class Installed:
    """A new environment with the wheel. It borrows opgen and NumPy, but no program."""

    def __init__(self, wheel, folder):
        self.wheel, self.folder = wheel, folder
        venv.create(folder)
        self.interpreter = folder / "bin" / "python"
        pip = [sys.executable, "-m", "pip", "--python", self.interpreter, "install"]
        subprocess.run([*pip, "--quiet", "--no-deps", "--no-index", wheel], check=True)
        (site,) = folder.glob("lib/*/site-packages")
        self.package = site / "shaken"
        borrowed = [
            f"import site; site.addsitedir({path!r})" for path in sys.path if "-packages" in path
        ]
        (site / "borrowed.pth").write_text("\n".join([*borrowed, ""]))

    def python(self, code, *arguments, **environment):
        hidden = "import sys; sys.modules['ziglang'] = None\n"
        return subprocess.run(
            [self.interpreter, "-c", hidden + code, *arguments],
            env={"PATH": "", "OPGEN_CACHE_DIR": self.folder / "cache", **environment},
            cwd=self.folder,
            capture_output=True,
            text=True,
        )

    def results(self, **environment):
        done = self.python(CALLS, self.folder / "results", **environment)
        assert (done.returncode, done.stderr) == (0, "")
        return pickle.loads((self.folder / "results").read_bytes())


@pytest.fixture(scope="module")
def installed(first_build, tmp_path_factory):
    source = type(first_build)(tmp_path_factory.mktemp("source"))
    source.write("specs/ops.yaml", SPEC)
    source.write(
        "use.py", "import opgen.ops, shaken\nopgen.ops.square(shaken.decay_cell(1.0, 2.0))"
    )
    source.opgen("build")
    options = ["--package", "shaken", "--name", "Shaken.Ops", "--version", "v1.2"]
    options += ["--requires", "scipy >= 1.13", "--trace", "use.py"]
    source.opgen("wheel", *options, *(f"--instruction-set={name}" for name in SETS))
    (wheel,) = (source / "dist").iterdir()
    return Installed(wheel, tmp_path_factory.mktemp("environment"))


@pytest.mark.parametrize("instruction_set", SETS)
def test_every_call_runs_natively_with_no_compiler(installed, instruction_set):
    if not all(map(packs.__cpu_features__.get, packs.instruction_sets()[instruction_set].features)):
        pytest.skip(f"this processor has no {instruction_set}")
    found = installed.results(OPGEN_BACKEND="native", OPGEN_PACKED=instruction_set)
    for array, expected in zip(found, installed.results(OPGEN_BACKEND="numpy"), strict=True):
        tolerance = {2: 2e-3, 4: 1e-5, 8: 1e-12}[array.itemsize]
        assert_allclose(array, expected, rtol=tolerance, atol=tolerance / 1e3, strict=True)


def test_a_scan_keeps_its_time_loop_in_c_at_the_usual_ranks(installed):
    code = (
        "import numpy as np, shaken; from opgen.runtime.loops.native import NativeLoop\n"
        "run, runs = NativeLoop._run, []\n"
        "NativeLoop._run = lambda *a: runs.append(1) or run(*a)\n"
        "for shape in [(9, 7), (9, 5, 2048), (9, 2, 5, 7)]:\n"
        "    shaken.decay.vjp(x=np.ones(shape), h=np.ones(shape[1:]))\n"
        "print(len(runs))"
    )
    assert installed.python(code).stdout == "3\n"


@pytest.mark.parametrize("name", ["elu", "softmax", "layer_normalization"])
@pytest.mark.parametrize("shape", [(3, 7), (64, 1024), (3000, 777), (2**14, 1024)])
def test_common_calls_find_specialised_loops(name, shape):
    op, x, recorder = getattr(ops, name), np.zeros(shape, np.float32), backends.recorder()
    arguments = (x, x[0], x[1]) if name == "layer_normalization" else (x,)
    recorder.launches.clear()
    with opgen.config(backend=backends.DRY_RUN):
        op(*arguments)
        op.vjp(*arguments)[1](x)
    packed = {*contents.general_pieces([op.record]), *contents.common_pieces([op.record])}
    assert len(recorder.launches) >= 2
    for launch in recorder.launches.values():
        exact, any_width, *_ = tile(launch).and_plainer()
        assert any(packed.issuperset(pieces_of(Schedule(launch, t))) for t in (exact, any_width))


def test_tags_metadata_and_record(installed):
    name, version, _, tags = parse_wheel_filename(installed.wheel.name)
    assert (name, str(version)) == ("shaken-ops", "1.2")
    assert tags <= set(sys_tags()) and not str(*tags).endswith("-any")
    with zipfile.ZipFile(installed.wheel) as archive:
        files = {path: archive.read(path) for path in archive.namelist()}
    info = "shaken_ops-1.2.dist-info"
    requires = Metadata.from_email(files[f"{info}/METADATA"], validate=True).requires_dist
    assert list(map(str, requires)) == [f"opgen>={opgen.__version__}", "scipy>=1.13"]
    assert f"Root-Is-Purelib: false\nTag: {str(*tags)}" in files[f"{info}/WHEEL"].decode()
    recorded = csv.reader(files.pop(f"{info}/RECORD").decode().splitlines())
    hashes = {path: hashlib.sha256(content).digest() for path, content in files.items()}
    assert {path: listed for path, listed, _ in recorded if listed} == {
        path: "sha256=" + base64.urlsafe_b64encode(each).decode().rstrip("=")
        for path, each in hashes.items()
    }


def test_a_traced_kernel_serves_other_shapes_too(installed):
    code = "import opgen.ops, shaken; print(opgen.ops.square([[3.0] * 99] * 2).sum())"
    assert installed.python(code, OPGEN_BACKEND="native").stdout == "1782.0\n"


def test_what_is_not_packed_gives_one_warning(installed):
    code = (
        "import opgen.ops as o, shaken; print(o.exp(0.0), o.cos([0.0]), shaken.decay_cell(1, 2.0))"
    )
    done = installed.python(code)
    assert done.stdout == "1.0 [1.] 4.0\n"
    assert done.stderr.count("Warning") == 1
    assert "no imported wheel holds the kernel, and no C compiler was found" in done.stderr


def test_another_build_of_opgen_never_runs_the_packed_code(installed, tmp_path):
    headers = shutil.copytree(Path(opgen.templates.__file__).parent / "native", tmp_path / "native")
    with open(headers / "launcher" / "plan.h", "a") as header:
        header.write("/* A later release. */\n")
    code = (
        f"import opgen.runtime.native.toolchain as toolchain; toolchain.HEADERS = '{headers}'\n"
        "import shaken; print(shaken.decay_cell(1.0, 2.0))"
    )
    without = installed.python(code)
    assert without.stdout == "4.0\n" and "are for another build of opgen" in without.stderr
    compiled = installed.python(code, PATH=os.environ["PATH"], OPGEN_BACKEND="native")
    assert (compiled.stdout, compiled.stderr) == ("4.0\n", "")
    assert list((installed.folder / "cache").glob("*.so"))


def test_libraries_that_cannot_be_loaded_are_passed_over(installed, tmp_path):
    for library in shutil.copytree(installed.package, tmp_path / "shaken").rglob("*.so"):
        library.write_bytes(b"for another system")
    code = "import shaken; print(shaken.decay_cell(1.0, 2.0))"
    done = installed.python(code, PYTHONPATH=tmp_path)
    assert done.stdout == "4.0\n" and "a packed library cannot be loaded" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generated", "--instruction-set", "sse9"], "not `sse9`"),
        (["generated", "--trace", "specs/bad.py"], "specs/bad.py:2: ZeroDivisionError"),
        (["specs"], "there is no generated package here"),
        ([], "stale: run `opgen build`"),
    ],
)
def test_errors(project, arguments, message):
    project.write("specs/bad.py", "import generated\n1 / 0\n")
    (project / "generated/cube.py").unlink()
    assert message in project.opgen("wheel", *arguments, status=2)
    assert not list(project.path.glob("dist/*"))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"name": "my ops"}, "`my ops` cannot name a wheel"),
        ({"name": "NumPy"}, "would replace what it depends on"),
        ({"version": "one"}, "`one` is not a version"),
        ({"requires": ["a\nName: b"]}, "--requires takes a requirement"),
        ({"package": "opgen.mine"}, "`opgen` is another package's name"),
    ],
)
def test_bad_names(changed, message):
    given = {"package": "mine", "name": None, "version": "1", "requires": []} | changed
    with pytest.raises(ProjectError, match=message):
        Distribution.checked(**given)
