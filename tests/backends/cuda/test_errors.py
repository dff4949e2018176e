"""Device asserts, a damaged kernel cache, a full card and missing libraries."""

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda, nn, optim
from nnframe.errors import DeviceError

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("true_float32")]


@pytest.mark.parametrize(
    ("token", "label", "message"),
    [
        (10, 0, "embedding: index 10 .* size 10"),
        (0, 3, "cross_entropy: index 3 .* size 3"),
        (-1, 3, "embedding: index -1"),
    ],
)
def test_a_bad_index_is_raised_late_and_harms_nothing(token, label, message):
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 3)).cuda()
    optimizer = optim.Adam(model.parameters(), lr=0.1)

    def step(tokens, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens), labels)
        loss.backward()
        optimizer.step()
        return loss

    good = nf.tensor([1, 2]).cuda()
    step(good, good)
    before = [parameter.detach().clone() for parameter in model.parameters()]
    step(nf.tensor([1, token]).cuda(), nf.tensor([1, label]).cuda())
    loss = step(good, good)
    with pytest.raises(IndexError, match=message):
        loss.item()
    assert all(map(nf.equal, before, model.parameters()))
    step(good, good)
    assert not any(map(nf.equal, before, model.parameters()))


def test_a_bad_scatter_writes_nothing_outside():
    whole = nf.zeros(12, device="cuda")
    whole[4:8].scatter_(0, nf.tensor([4, 1, -1]).cuda(), 1.0)
    with pytest.raises(IndexError, match="scatter: index"):
        cuda.synchronize()
    assert whole.tolist() == [0] * 5 + [1] + [0] * 6


def test_a_damaged_kernel_cache_is_rebuilt(monkeypatch, tmp_path):
    from nnframe.backends.cuda.runtime import nvrtc

    monkeypatch.setenv("NNFRAME_CACHE", str(tmp_path))
    request = (nvrtc.read("creation.cu"), "iota", 80)
    built = nvrtc.build(*request)
    (entry,) = (tmp_path / "cuda").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert nvrtc.build(*request) == built
    monkeypatch.setattr(nvrtc, "_compile", None)
    assert nvrtc.build(*request) == built


def test_running_out_of_memory():
    with pytest.raises(MemoryError, match="4,398,046,511,104 bytes"):
        nf.empty(1 << 40, device="cuda")
    assert nf.ones(3, device="cuda").sum().item() == 3


def test_a_missing_library_is_explained(monkeypatch):
    from nnframe.backends.cuda.runtime import library

    def load(name):
        raise library.pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(library.pathfinder, "load_nvidia_dynamic_lib", load)
    with pytest.raises(DeviceError, match=r"needs cuDNN.*pip install"):
        library.find("cudnn", "cuDNN")
