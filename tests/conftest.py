"""Fixtures and markers for the whole suite: seeds, devices and back ends."""

import gc
import shutil
import signal
import sys
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

import nnframe as nf
from nnframe.core import settings
from tests.support.backends import BACKENDS, GPU, on_backend, reset_settings

pytest.register_assert_rewrite(
    "tests.ops.oracle", "tests.support.compare", "tests.backends.cpu.kernels"
)
hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")


def pytest_sessionstart():
    gc.set_threshold(20_000)  # by default, a sixth of the suite's time goes to the collector
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it


def pytest_collection_modifyitems(config, items):
    present = {
        "gpu": nf.cuda.is_available(),
        "alone": not hasattr(config, "workerinput"),
        "spark": find_spec("pyspark") and shutil.which("java"),
    }
    for marker in (marker for marker in present if not present[marker]):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(marker)])
        items[:] = [item for item in items if not item.get_closest_marker(marker)]


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """Keep the collector from walking again through all that earlier modules have left alive."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def clean_state():
    before = settings.current
    nf.manual_seed(0)
    if torch := sys.modules.get("torch"):  # so that no result depends on the order of the tests
        torch.default_generator.manual_seed(0)
    yield
    if settings.current is not before:
        reset_settings(before)


@pytest.fixture(params=["cpu", GPU])
def device(request):
    """The default CPU back end, and the GPU in true float32."""
    if request.param == "cuda":
        nf.set_tf32(False)
    return request.param


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Each back end in turn. Gives the name of its device."""
    with on_backend(request.param) as device:
        yield device


@pytest.fixture(params=[lambda f: f, nf.compile], ids=["eager", "compiled"])
def maybe_compile(request):
    """A decorator: first one that does nothing, then `nf.compile`."""
    return request.param
