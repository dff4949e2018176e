"""What a user is told about a name that nnframe lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NoReturn


def explain_missing(owner: str, names: Iterable[str]) -> Callable[[str], NoReturn]:
    """The `__getattr__` for a module or a class that offers these names."""

    def lookup(name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(f"{owner} has no attribute {name!r}")
        from difflib import get_close_matches

        public = {known.lower(): known for known in names if not known.startswith("_")}
        nearest = [public[match] for match in get_close_matches(name.lower(), public, cutoff=0.5)]
        hint = f" The nearest that it has: {', '.join(nearest)}." if nearest else ""
        raise AttributeError(
            f"{owner} has no {name!r}. If that is a PyTorch name, nnframe lacks it.{hint}"
        )

    return lookup
