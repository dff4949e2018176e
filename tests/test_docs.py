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


def test_the_generated_pages_are_current():
    for page, make in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert page.read_text(encoding="utf-8") == make(), "run docs/generate.py"


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(
            r"\]\((?!http)([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")
        ):
            text = (page.parent / path if path else page).read_text("utf-8")
            heads = (re.sub(r"[^\w -]", "", x.lower()) for x in re.findall(r"^#+ (.*)", text, re.M))
            assert not anchor or anchor in (x.replace(" ", "-") for x in heads), (
                page,
                path,
                anchor,
            )
