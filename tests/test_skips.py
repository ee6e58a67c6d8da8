import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("def test(): pytest.skip('needs ziglang')", True),
        ("def test(): pytest.skip('no reason')", False),
        ("def test(): raise unittest.SkipTest('no reason')", False),
        ("pytest.importorskip('absent_framework')", False),
    ],
)
def test_only_listed_skips_pass(text, passes, tmp_path):
    (tmp_path / "test_it.py").write_text(f"import pytest, unittest\n{text}\n")
    command = [sys.executable, "-m", "pytest", "-p", "tests.skips", "--strict-skips", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert (done.returncode == 0) == passes, done.stdout
    assert ("this skip is not allowed" in done.stdout) != passes
