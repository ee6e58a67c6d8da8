import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_catalogue_page_is_current():
    tool = runpy.run_path(str(ROOT / "tools/catalogue_page.py"))
    current = tool["PAGE"].read_text(encoding="utf-8") == tool["page"]()
    assert current, "run `python tools/catalogue_page.py`"
