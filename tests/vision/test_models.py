"""Image models against what torchvision gave, which tests/fixtures/vision_models.py recorded."""

import hashlib
import json
import pickle

import numpy as np
import pytest
from PIL import Image

import nnframe as nf
from nnframe.errors import ArgumentError, ShapeError
from nnframe.vision import models, ops
from tests.fixtures import vision_models as recorded

KNOWN = json.loads(recorded.PATH.read_text())
SAMPLE = """alexnet convnext_tiny densenet121 efficientnet_b2 mobilenet_v2 mobilenet_v3_large
resnet18 resnext50_32x4d shufflenet_v2_x1_0 squeezenet1_1 vgg16_bn vit_b_32""".split()


@pytest.mark.parametrize("name", SAMPLE)
def test_keys_and_shapes(name):
    with nf.device("meta"):
        model = models.__dict__[name]()
    assert recorded.keys_digest(model) == KNOWN["keys"][name]
    count = sum(x.numel() for x in model.parameters())
    assert count == models.get_model_weights(name).DEFAULT.meta["num_params"]


@pytest.mark.parametrize("case", recorded.CASES)
def test_outputs(case):
    expected = np.array(KNOWN["outputs"][case])
    found = recorded.outputs(nf, models, case)
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


def test_the_registry():
    assert models.list_models() == sorted(KNOWN["keys"])
    assert models.list_models(include="vgg1[16]*", exclude=["*_bn"]) == ["vgg11", "vgg16"]
    weights = models.get_weight("ResNet50_Weights.DEFAULT")
    assert weights is models.resnet.ResNet50_Weights.IMAGENET1K_V2
    assert weights.meta["categories"][1] == "goldfish"
    assert pickle.loads(pickle.dumps([weights, models.resnet50])) == [weights, models.resnet50]
    x = weights.transforms()(Image.new("RGB", (300, 240), "white"))
    assert x.shape == (3, 224, 224) and float(x[0, 0, 0]) == pytest.approx((1 - 0.485) / 0.229)
    with pytest.raises(ArgumentError, match="list_models"):
        models.get_model("resnet19")
    with pytest.raises(ArgumentError, match="IMAGENET1K_V1, DEFAULT, but not"):
        models.resnet18(weights=weights)
    with pytest.raises(ArgumentError, match="num_classes=1000, not 10"):
        models.resnet18(weights="DEFAULT", num_classes=10)


def test_weights_are_fetched_checked_and_loaded(tmp_path, monkeypatch):
    state = models.squeezenet1_1().state_dict()
    nf.serialization.save_pytorch(state, path := tmp_path / "net")
    path = path.rename(f"{path}-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.pth")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(models.SqueezeNet1_1_Weights.DEFAULT.value, "url", path.as_uri())
    model = models.squeezenet1_1(pretrained=True, progress=False)
    assert all(map(nf.equal, model.state_dict().values(), state.values()))


def test_the_keys_of_the_published_files_load():
    dense = models.DenseNet(4, (1,), 4, num_classes=2)
    vit = models.VisionTransformer(8, 4, 1, 1, 4, 4)
    for model, new, old in (dense, ".norm1.", ".norm.1."), (vit, "mlp.3", "mlp.linear_2"):
        state = {key.replace(new, old): x for key, x in model.state_dict().items()}
        assert any(old in key for key in state) and not any(model.load_state_dict(state))
    with pytest.raises(ShapeError, match="image_size"):
        vit(nf.zeros(1, 3, 4, 4))


def test_a_checkpointed_densenet_has_the_same_gradients():
    def gradient(memory_efficient):
        nf.manual_seed(0)
        model = models.DenseNet(4, (2,), 4, num_classes=2, memory_efficient=memory_efficient)
        model(nf.randn(2, 3, 8, 8)).square().sum().backward()
        return model.features.conv0.weight.grad

    nf.testing.assert_close(gradient(True), gradient(False))


def test_stochastic_depth_drops_whole_rows():
    layer, x = ops.StochasticDepth(0.5, "row"), nf.ones(64, 2)
    assert set(map(tuple, layer(x).tolist())) == {(0, 0), (2, 2)}
    assert layer.eval()(x) is x
