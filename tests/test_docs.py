"""The manual's Python runs."""

import re
from pathlib import Path

import pytest

from nnframe.core import op

ROOT = Path(__file__).parent.parent
PAGES = [
    "README.md",
    "docs/pytorch.md",
    "docs/compile.md",
    "docs/recurrent.md",
    "docs/architecture.md",
]


@pytest.mark.parametrize("page", PAGES)
def test_code_blocks_run(page, monkeypatch):
    monkeypatch.setattr(op, "OPS", {})  # the ops that a page defines need no row in the table
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    assert blocks
    for block in blocks:
        exec(block, {"__name__": "manual"})
