"""Names that are imported at first use, and what a user is told about one that is lacking."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any, NoReturn


def import_on_use(scope: dict[str, Any], exports: Mapping[str, str] = {}) -> Callable[[str], Any]:
    """Return the `__getattr__` of a package that imports the rest of its `__all__` lazily.

    A name is a subpackage, unless `exports` lists it under the module that defines it.
    """
    package, names = scope["__name__"], scope["__all__"]
    homes = {name: home for home, listed in exports.items() for name in listed.split()}

    scope["__dir__"] = lambda: sorted({*scope, *names})

    def lookup(name: str) -> Any:
        if name not in names:
            explain_missing(package, names)(name)
        module = import_module(f".{homes.get(name, name)}", package)
        return scope.setdefault(name, getattr(module, name) if name in homes else module)

    return lookup


def extra(module: str, name: str) -> Any:
    """Import an optional dependency, or raise an error that names the extra which installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs the package {error.name}. "
            f'In a clone of nnframe, run pip install ".[{name}]".',
            name=error.name,
        ) from None


class MissingNameError(AttributeError):
    """The error for a missing name, made of the owner, the name and a function that lists names.

    The message is only worked out when it is read, so `hasattr` pays nothing for it.
    """

    def __str__(self) -> str:
        from difflib import get_close_matches

        owner, name, names = self.args
        message = f"{owner} has no attribute {name!r}"
        if name.startswith("_"):
            return message
        public = {known.lower(): known for known in names() if not known.startswith("_")}
        nearest = [public[match] for match in get_close_matches(name.lower(), public, cutoff=0.7)]
        hint = f" The nearest that it has: {', '.join(nearest)}." if nearest else ""
        return f"{message}. If that is a PyTorch name, nnframe lacks it.{hint}"

    def __repr__(self) -> str:
        return f"AttributeError({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return AttributeError, (str(self),)


def explain_missing(owner: str, names: Iterable[str]) -> Callable[[str], NoReturn]:
    """Return the `__getattr__` for a Python module that offers these names."""

    def lookup(name: str) -> NoReturn:
        raise MissingNameError(owner, name, names.__iter__)

    return lookup
