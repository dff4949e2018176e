"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]
UNFINISHED = ".unfinished"  # the suffix of what a killed process leaves behind


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a new file, which replaces `path` once the block has ended and it is on disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():  # a device must not be replaced
        with target.open("wb") as file:
            yield file
        return
    draft = target.with_name(f".{os.urandom(6).hex()}{UNFINISHED}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, f"{error.strerror}; nothing was written to", str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
