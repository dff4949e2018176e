"""The facade's names, read from the files in `tables/`.

A section of such a file describes one module. Each key is optional, and holds a list of words.

    real."nnframe.x"    names from that module, where `name=other` renames. They come first
    mirror              the nnframe module whose public names it has, `without` some
    thin.X              names for the member X of `thin.py`, where doing nothing is right
    lacking.X           names that can only be imported, as nnframe lacks the feature X
    twins               submodules that only mirror the mirror's submodules of the same names
"""

from __future__ import annotations

import tomllib
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from nnframe.compat.facade import thin
from nnframe.compat.facade.lacking import import_only

Kind = Literal["real", "thin", "import-only", "module"]


def _by_name(lists: dict[str, str]) -> dict[str, str]:
    return {name: key for key, names in lists.items() for name in names.split()}


@dataclass
class Names:
    """What one module of the facade has."""

    module: str
    section: dict[str, Any]
    submodules: set[str] = field(default_factory=set)

    @cached_property
    def mirror(self) -> ModuleType | None:
        return import_module(self.section["mirror"]) if "mirror" in self.section else None

    @cached_property
    def mirrored(self) -> frozenset[str]:
        if self.mirror is None:
            return frozenset()
        public = getattr(self.mirror, "__all__", None) or [
            name
            for name, value in vars(self.mirror).items()
            if not name.startswith("__") and not isinstance(value, ModuleType)
        ]
        hidden = {*self.section.get("without", "").split(), *self.real, *self.submodules}
        return frozenset({*public, *self.flags} - hidden)

    @cached_property
    def flags(self) -> list[str]:
        """The mirror's settings, which are properties."""
        return [name for name, x in vars(type(self.mirror)).items() if isinstance(x, property)]

    @cached_property
    def real(self) -> dict[str, tuple[str, str]]:
        return {
            word.partition("=")[0]: (home, word.rpartition("=")[2])
            for word, home in _by_name(self.section.get("real", {})).items()
        }

    @cached_property
    def thin(self) -> dict[str, str]:
        return _by_name(self.section.get("thin", {}))

    @cached_property
    def lacking(self) -> dict[str, str]:
        return _by_name(self.section.get("lacking", {}))

    def listed(self) -> list[str]:
        return sorted({*self.real, *self.mirrored, *self.thin, *self.lacking, *self.submodules})

    def usable(self) -> list[str]:
        """Return the names worth a hint. Submodules come first, so that `SGD` wins over `sgd`."""
        return [*self.submodules, *self.real, *self.mirrored, *self.thin]

    def kind_of(self, name: str) -> Kind | None:
        if name in self.real or name in self.mirrored:
            return "real"
        if name in self.thin:
            return "thin"
        if name in self.lacking:
            return "import-only"
        return "module" if name in self.submodules else None

    def value_of(self, name: str) -> Any:
        if name in self.real:
            home, own = self.real[name]
            return getattr(import_module(home), own)
        if name in self.mirrored:
            return getattr(self.mirror, name)
        if name in self.thin:
            return getattr(thin, self.thin[name])
        if name in self.lacking:
            return import_only(self.module, name, self.lacking[name])
        return import_module(f"{self.module}.{name}")


@cache
def modules() -> dict[str, Names]:
    """Return all the facade's modules, by their full names."""
    sections: dict[str, Any] = {}
    for path in sorted(Path(__file__).with_name("tables").glob("*.toml")):
        sections |= tomllib.loads(path.read_text(encoding="utf-8"))
    for module, section in list(sections.items()):
        for twin in section.get("twins", "").split():
            sections[f"{module}.{twin}"] = {"mirror": f"{section['mirror']}.{twin}"}
    table = {module: Names(module, section) for module, section in sections.items()}
    for module in sections:
        while "." in module:
            module, _, child = module.rpartition(".")
            table.setdefault(module, Names(module, {})).submodules.add(child)
    return table
