import subprocess
import sys
from pathlib import Path

import pytest

from opgen.testing import cuda


def test_the_rehearsal_writes_a_whole_report(cupy, tmp_path):
    if cuda.has_gpu():
        pytest.skip("needs the simulated GPU")
    chosen = "--only subnormals --timed gelu:float32 softmax:bfloat16"
    options = f"OPTIONS=--simulated {chosen} --report {tmp_path}/report.md"
    command = ["make", "gpu", f"PYTHON={sys.executable}", options]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    for text in ("2 x simulated GPU", " passed", "| softmax | bfloat16 |", "| gelu | float32 |"):
        assert text in report
    assert "cupy.fuse was not timed" not in report
