"""The manual's Python runs, and its links, source paths and generated pages are current."""

import re
import runpy

import pytest

from nnframe.core import op
from tests.support.paths import ROOT

MANUAL = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [
    str(page.relative_to(ROOT))
    for page in MANUAL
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
    for page in MANUAL:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", prose(page)):
            heads = re.findall(r"^#+ (.*)", prose(page.parent / path if path else page), re.M)
            anchors = [re.sub(r"[^\w -]", "", head.lower()).replace(" ", "-") for head in heads]
            assert not anchor or anchor in anchors, (page, path, anchor)


def test_source_paths_exist():
    """A page may leave out the first folders of a path."""
    folders = "nnframe", "models", "tests", "benchmarks", "examples", "docs", ".ci"
    paths = [*ROOT.iterdir(), *(path for folder in folders for path in (ROOT / folder).rglob("*"))]
    known = [f"/{path.relative_to(ROOT).as_posix()}" for path in paths]
    named = {
        (page.name, word)
        for page in MANUAL
        for span in re.findall(r"`([^`]+)`", prose(page))
        for word in span.split()
        if re.fullmatch(r"[\w./]*\w(/|\.(py|cpp|h|cuh?|toml))|(\.ci|nnframe|tests)/[\w/]+", word)
    }
    missing = {
        (page, word)
        for page, word in named
        if not any(path.endswith(f"/{word.rstrip('/')}") for path in known)
    }
    assert missing == {("diagnostics.md", "train.py"), ("benchmarks.md", "ptb_word_lm.py")}


def test_the_tours_files_define_what_it_names():
    rows = re.findall(r"^\| `(.+?)` \| (.+?) \|", prose(ROOT / "docs/internals/tour.md"), re.M)
    assert rows
    for path, names in rows:
        source = (ROOT / "nnframe" / path).read_text(encoding="utf-8")
        for name in re.findall(r"\w+", names):
            assert re.search(rf"^(def |class )?{name}\b", source, re.M), (path, name)
