"""Pickles name classes and functions by their modules, so those names must go on resolving."""

import json
import pickle
import pkgutil

import pytest

from tests.support.paths import FIXTURES

PLACES = json.loads((FIXTURES / "names-1.json").read_text())
PLACES.pop("nnframe.compiler.scan")  # `nf.scan` itself, which no model holds


@pytest.mark.parametrize("module", PLACES)
def test_the_first_releases_names_resolve(module):
    for name, public in PLACES[module].items():
        stored = f"\x80\x04c{module}\n{name}\n.".encode("latin-1")
        assert pickle.loads(stored) is pkgutil.resolve_name(":".join(public.rsplit(".", 1))), (
            name,
            public,
        )
