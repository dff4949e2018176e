"""Text files."""

from __future__ import annotations

from pathlib import Path

from nnframe._utils.atomic_files import PathLike
from nnframe.errors import FileError


def read_text(path: PathLike, encoding: str = "utf-8-sig") -> str:
    """The text, with \\n for each kind of line end."""
    try:
        return Path(path).read_text(encoding=encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(
            f"{path} is not {error.encoding.upper()} (line {line}: {error.reason}). "
            "Save it as UTF-8, or pass its encoding."
        ) from None
