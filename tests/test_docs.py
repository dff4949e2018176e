"""The manual's Python runs."""

import re
import runpy
from pathlib import Path

import pytest

from nnframe.core import op

ROOT = Path(__file__).parent.parent
PAGES = [
    str(page.relative_to(ROOT))
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text(encoding="utf-8") and page.name != "gpu.md"
]


@pytest.mark.parametrize("page", PAGES)
def test_code_blocks_run(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(op, "OPS", {})  # the ops that a page defines need no row in the table
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    assert blocks
    scope = {"__name__": "manual"}  # a page reads from top to bottom
    for block in blocks:
        exec(block, scope)


def test_the_list_of_names_is_current():
    names = runpy.run_path(str(ROOT / "docs/names.py"))
    assert names["PAGE"].read_text(encoding="utf-8") == names["text"](), "run docs/names.py"
