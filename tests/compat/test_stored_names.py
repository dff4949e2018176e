"""Pickles name classes and functions by their modules, so those names must go on resolving."""

import json
import pickle
import pkgutil

import pytest

import nnframe as nf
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


def test_the_first_releases_loader_and_callbacks_train():
    loader, callbacks = pickle.loads((FIXTURES / "training-1.pkl").read_bytes())
    assert sorted(nf.cat([x for x, _ in loader]).flatten().tolist()) == list(range(6))
    model = nf.nn.Linear(1, 1)
    optimizer = nf.optim.SGD(model.parameters(), lr=0.01)
    trainer = nf.Trainer(model, nf.nn.MSELoss(), optimizer, callbacks=callbacks, progress=False)
    trainer.fit(loader, 2)
    assert trainer.step == 4 and callbacks[1].weights.keys() == {"weight", "bias"}
