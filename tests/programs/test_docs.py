"""The manual's Python runs."""

import re
import runpy

import pytest

from nnframe.core import op
from tests.support.paths import ROOT

PAGES = [
    str(page.relative_to(ROOT))
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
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


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([\w./]*)#?([\w-]*)\)", prose(page)):
            heads = re.findall(r"^#+ (.*)", prose(page.parent / path if path else page), re.M)
            anchors = [re.sub(r"[^\w -]", "", head.lower()).replace(" ", "-") for head in heads]
            assert not anchor or anchor in anchors, (page, path, anchor)
