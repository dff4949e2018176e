"""Whether the running program would catch one of nnframe's errors and go on, by its source."""

from __future__ import annotations

import ast
import builtins
import linecache
import sys
from functools import cache
from types import FrameType

from nnframe import errors

Block = tuple[range, ast.expr | None]  # its lines, and what it catches if not everything

_ERRORS = [x for x in vars(errors).values() if isinstance(x, type) and issubclass(x, errors.Error)]
_WAYS_OUT = ast.Return, ast.Continue, ast.Break
_ANYWHERE: Block = range(sys.maxsize), None


def may_be_caught() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        for lines, caught in _blocks(code.co_filename) if code.co_exceptiontable else ():
            if frame.f_lineno in lines and _may_match(caught, frame):
                return True
        frame = frame.f_back
    return False


@cache
def _blocks(filename: str) -> list[Block]:
    """Return the blocks of a file after whose errors it may go on. Without a source, any may be."""
    if filename.startswith("<frozen "):  # Python's own, which run and import the program
        return []
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except SyntaxError:
        return [_ANYWHERE]
    blocks: list[Block] = [] if tree.body else [_ANYWHERE]
    for node in ast.walk(tree):
        if isinstance(node, ast.Try | ast.TryStar):
            blocks += [(_lines(node.body), x.type) for x in node.handlers if not _raises(x)]
        elif isinstance(node, ast.With) and any("suppress" in ast.unparse(x) for x in node.items):
            blocks.append((_lines(node.body), None))
    return blocks


def _lines(body: list[ast.stmt]) -> range:
    return range(body[0].lineno, (body[-1].end_lineno or sys.maxsize) + 1)


def _raises(handler: ast.ExceptHandler) -> bool:
    """Tell whether a handler always raises again. A handler further out may still catch that."""
    can_leave = any(isinstance(node, _WAYS_OUT) for node in ast.walk(handler))
    return isinstance(handler.body[-1], ast.Raise) and not can_leave


def _may_match(caught: ast.expr | None, frame: FrameType) -> bool:
    if isinstance(caught, ast.Tuple):
        return any(_may_match(part, frame) for part in caught.elts)
    name = caught.id if isinstance(caught, ast.Name) else ""
    kind = frame.f_globals.get(name, vars(builtins).get(name))
    return not isinstance(kind, type) or _is_ours(kind)


@cache
def _is_ours(kind: type) -> bool:
    return any(issubclass(error, kind) for error in _ERRORS)
