"""`nnframe check`: the PyTorch names that source files use and that nnframe lacks."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from nnframe.compat.facade.lacking import FEATURES
from nnframe.compat.facade.table import modules
from nnframe.compat.launcher.environment import SITE_VISION, facade_folders


def _imports(tree: ast.AST) -> Iterator[tuple[int, str, str, str]]:
    """Yield each import's line and dotted name, the variable that it binds, and its value."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for x in node.names:
                top = x.name.partition(".")[0]
                yield x.lineno, x.name, x.asname or top, x.name if x.asname else top
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for x in node.names:
                name = f"{node.module}.{x.name}".removesuffix(".*")
                yield x.lineno, name, x.asname or x.name, name


def _uses(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Yield the line and the full name of each import, and of each read through an import."""
    variables: dict[str, str] = {}
    for line, name, variable, value in _imports(tree):
        variables[variable] = value
        yield line, name
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            first, _, rest = ast.unparse(node).partition(".")
            if first in variables and all(map(str.isidentifier, rest.split("."))):
                yield node.lineno, f"{variables[first]}.{rest}"


def _problem(dotted: str) -> str | None:
    """Describe the first part of a name that is missing or can only be imported."""
    module, *parts = dotted.split(".")
    for i, part in enumerate(parts):
        names = modules()[module]
        kind, name = names.kind_of(part), f"{module}.{part}"
        if kind is None:
            return None if part in ("__file__", "__name__", "__path__") else f"{name} is missing"
        if kind == "import-only":
            return f"{name} can only be imported: nnframe lacks {FEATURES[names.lacking[part]]}"
        if name not in modules():
            if kind == "real" and parts[i + 1 :] and name != "torch.ops":
                has_member = hasattr(names.value_of(part), parts[i + 1])
                return None if has_member else f"{name}.{parts[i + 1]} is missing"
            is_built_in = name == "torch.ops" and parts[i + 1 : i + 2] == ["aten"]
            return "torch.ops.aten is missing" if is_built_in else None
        module = name
    return None


def _sources(path: Path) -> list[Path]:
    """Return a folder's Python files, without those of hidden folders and environments."""
    if not path.is_dir():
        return [path]
    found = []
    for child in sorted(path.iterdir()):
        is_skipped = child.name[0] == "." or child.is_symlink() or (child / "pyvenv.cfg").exists()
        if not is_skipped if child.is_dir() else child.suffix == ".py":
            found += _sources(child)
    return found


def check(paths: list[Path]) -> int:
    """Print a line for each finding. Return 1 if there is any, and 2 for an unreadable file."""
    packages = {"torch", "torchvision"} if SITE_VISION in facade_folders() else {"torch"}
    files, count, has_failed = [file for path in paths for file in _sources(path)], 0, False
    for file in files:
        try:
            uses = set(_uses(ast.parse(file.read_bytes(), file)))
        except (OSError, SyntaxError, ValueError) as error:
            print(f"nnframe check: cannot read {file}: {error}", file=sys.stderr)
            has_failed = True
            continue
        ours = [(line, name) for line, name in uses if name.partition(".")[0] in packages]
        for line, problem in sorted({(n, x) for n, name in ours if (x := _problem(name))}):
            print(f"{file}:{line}: {problem}")
            count += 1
    print(f"Files checked: {len(files)}. Uses of names that nnframe lacks: {count}.")
    return 2 if has_failed else int(count > 0)
