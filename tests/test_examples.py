"""Each example runs at a tiny size, and exits with an error if its comparison fails."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
RUNS = {
    "finetune.py --tiny --no-compile --length 16": ("transformers", r"eager .* opgen .*\de-0"),
    "mamba.py --width 8 --length 16 --rounds 1": ("transformers", r"with backward .*\de-0"),
    "pose_fit.py --poses 2 --points 20": ("scipy", r"as written +. 0 of 2 .* 2 of 2"),
}


@pytest.mark.parametrize("command", RUNS, ids=lambda command: command.split()[0])
def test_an_example_prints_its_comparison(command):
    needed, printed = RUNS[command]
    pytest.importorskip(needed)
    script, *options = command.split()
    result = subprocess.run(
        [sys.executable, EXAMPLES / script, *options],
        env={**os.environ, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "COLUMNS": "120"},
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(printed, result.stdout, re.S), result.stdout
