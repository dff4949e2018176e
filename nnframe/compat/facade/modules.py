"""The module objects of the facade, and the import hook that makes them from the table."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

from nnframe._utils.lazy_import import MissingNameError
from nnframe.compat.facade.table import Names, modules

NEED_LIBTORCH = "torchaudio", "torchcodec", "flash_attn"
_namespace = vars(ModuleType)["__dict__"].__get__


class FacadeModule(ModuleType):
    """A module that finds its names at first use.

    An assignment also reaches the nnframe module that it mirrors. So flags work, and a patch of
    `torch.nn.init` or `torch.nn.functional` acts on the layers, as it does in PyTorch.
    """

    __slots__ = ("_names", "_replaced")

    def __init__(self, names: Names) -> None:
        super().__init__(names.module)
        self._names, self._replaced = names, dict[str, Any]()
        _namespace(self)["__getattr__"] = self._find

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """Hold what the mirror has loaded too, as scripts say `torch.optim.__dict__[name]`."""
        names, found = self._names, cast(dict[str, Any], _namespace(self))
        for name in names.mirrored.intersection(getattr(names.mirror, "__dict__", ())):
            found.setdefault(name, names.value_of(name))
        return found

    def _find(self, name: str) -> Any:
        names = self._names
        if name == "__all__":
            return [x for x in names.listed() if x[0] != "_" and names.kind_of(x) == "real"]
        if names.kind_of(name) is None:
            raise MissingNameError(f"{names.module}, which is nnframe here,", name, names.usable)
        value = names.value_of(name)
        return value if name in names.flags else _namespace(self).setdefault(name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and name in self._names.mirrored:
            self._replaced.setdefault(name, getattr(self._names.mirror, name))
            setattr(self._names.mirror, name, value)
            _namespace(self).pop(name, None)
        elif not (isinstance(value, FacadeModule) and name in self._names.real):
            super().__setattr__(name, value)  # a submodule must not hide a function of its name

    def __delattr__(self, name: str) -> None:
        """Undo a patch, as `unittest.mock` expects of a name that it did not see in `vars`."""
        if name in self._replaced:
            setattr(self, name, self._replaced.pop(name))
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        return sorted({*_namespace(self), *self._names.listed()})


class _Importer:
    """The finder and loader of one package's submodules."""

    def __init__(self, package: str) -> None:
        self.prefix = f"{package}."

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name.startswith(self.prefix) and name in modules():
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return FacadeModule(modules()[spec.name])

    def exec_module(self, module: ModuleType) -> None:
        pass


def install(package: str) -> None:
    """Put the facade in the place of a package that is being imported."""
    stub, facade = vars(sys.modules[package]), FacadeModule(modules()[package])
    own = _namespace(facade)
    own.update({x: stub[x] for x in stub if x.startswith("__") and x != "__getattr__"})
    sys.modules[package] = own[package] = facade  # some code says `torch.torch`
    sys.meta_path.insert(0, _Importer(package))
    for name in NEED_LIBTORCH:  # or libraries that find one installed would fail to import
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
