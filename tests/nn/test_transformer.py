"""Attention layers with several inputs and masks, against PyTorch's with the same weights."""

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import nn

PADDING = np.arange(5) >= np.array([[5], [3]])
FUTURE = np.arange(5) > np.arange(3)[:, None]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def small_transformer(nn, **options):
    return nn.Transformer(4, 2, 2, 2, 6, 0.0, **options)


CASES = {
    "masks": (
        lambda nn: nn.MultiheadAttention(4, 2),
        [normal(3, 2, 4), normal(5, 2, 4), -normal(5, 2, 4)],
        {"key_padding_mask": PADDING, "attn_mask": FUTURE},
    ),
    "extra keys": (
        lambda nn: nn.MultiheadAttention(4, 2, 0, False, True, True, 3, 6, True),
        [normal(2, 3, 4), normal(2, 5, 3), normal(2, 5, 6)],
        {"attn_mask": normal(4, 3, 5), "average_attn_weights": False},
    ),
    "unbatched": (
        lambda nn: nn.MultiheadAttention(4, 2),
        [normal(3, 4), normal(5, 4), -normal(5, 4)],
        {"key_padding_mask": PADDING[1]},
    ),
    "transformer": (
        small_transformer,
        [normal(5, 2, 4), normal(3, 2, 4)],
        {"tgt_mask": FUTURE[:, :3], "src_key_padding_mask": PADDING, "memory_mask": FUTURE},
    ),
    "norm first": (
        lambda nn: small_transformer(nn, activation="gelu", batch_first=True, norm_first=True),
        [normal(2, 5, 4), normal(2, 3, 4)],
        {"tgt_mask": FUTURE[:, :3], "tgt_is_causal": True, "memory_key_padding_mask": PADDING},
    ),
}


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_are_pytorchs(case, device):
    make, arrays, options = CASES[case]
    torch.manual_seed(0)
    ours, theirs = make(nn).to(device), make(torch.nn)
    ours.load_state_dict(theirs.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())

    def run(m, layer, model, device):
        def given(x):
            return x if isinstance(x, bool) else m.tensor(x, device=device)

        result = layer(*map(given, arrays), **{key: given(x) for key, x in options.items()})
        results = result if isinstance(result, tuple) else (result,)
        loss = sum(y.exp().mean() for y in results)
        return [*results, *m.autograd.grad(loss, list(model.parameters()))]

    for layer in (ours, nf.compile(ours)):
        for got, want in zip(run(nf, layer, ours, device), run(torch, theirs, theirs, "cpu")):
            np.testing.assert_allclose(got.numpy(force=True), want.detach(), atol=3e-5, strict=True)


def test_is_causal_needs_no_mask(device):
    layer = nn.TransformerEncoderLayer(4, 2, 6, device=device).eval()
    x, mask = nf.randn(3, 4, device=device), nn.Transformer.generate_square_subsequent_mask(3)
    assert mask.tolist() == torch.nn.Transformer.generate_square_subsequent_mask(3).tolist()
    assert nf.equal(layer(x, is_causal=True), layer(x, mask.to(device)))


def test_dropout_acts_on_the_weights_in_training(device):
    layer, x = nn.MultiheadAttention(4, 1, 0.5, device=device), nf.randn(9, 4, device=device)
    dropped, whole = layer(x, x, x)[1], layer.eval()(x, x, x)[1]
    assert 20 < (dropped == 0).sum() < 60
    assert nf.allclose(dropped, 2 * whole * (dropped != 0))


def test_a_subclass_can_replace_a_block():
    class Silent(nn.TransformerEncoderLayer):
        def _sa_block(self, x, attn_mask, key_padding_mask, is_causal=False):
            return 0 * x

        def _ff_block(self, x):
            return 0 * x

    x = nf.randn(3, 4)
    assert nf.equal(nn.TransformerEncoder(Silent(4, 2, norm_first=True), 2)(x), x)


def test_mistakes_are_explained():
    layer, x = nn.MultiheadAttention(4, 2), nf.zeros(2, 3, 4)
    with pytest.raises(ValueError, match=r"must be \(3, 2\), not \(2, 3\).*batch_first=True"):
        layer(x, x, x, nf.zeros(2, 3))
    with pytest.raises(ValueError, match=r"\(L, N, 4\), \(S, N, 4\)"):
        layer(x, x[:, :2], x[:, :2])
    with pytest.raises(ValueError, match="multiple of num_heads=3"):
        nn.MultiheadAttention(4, 3)


@pytest.mark.filterwarnings("ignore:.*nested.tensor")
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"norm": True},
        {"activation": "gelu"},
        {"activation": "tanh"},
        {"nhead": 1},
        {"norm_first": True},
        {"bias": False},
        {"batch_first": False},
        {"enable_nested_tensor": False},
        {"training": True},
        {"grad": True},
        {"grad": True, "frozen": True},
        {"mask": True},
        {"padding": [[0, 1, 0, 1], [0, 0, 1, 1], [0] * 4, [0] * 4]},
    ],
    ids=str,
)
def test_padding_in_inference_is_as_in_pytorch(change, device):
    def run(m, device, state=None):
        options = {"nhead": 2, "batch_first": True, "dropout": 0.0} | change
        names = "norm", "training", "grad", "frozen", "mask", "padding"
        norm, training, grad, frozen, mask, padding = (options.pop(n, False) for n in names)
        nested = options.pop("enable_nested_tensor", True)
        if options.get("activation") == "tanh":
            options["activation"] = m.tanh
        layer = m.nn.TransformerEncoderLayer(8, dim_feedforward=16, **options)
        encoder = m.nn.TransformerEncoder(layer, 2, m.nn.Linear(8, 8) if norm else None, nested)
        encoder.load_state_dict(state or encoder.state_dict())
        encoder.to(device).train(training).requires_grad_(not frozen)
        padding = m.tensor(padding or [[0, 0, 1, 1], [0] * 4, [0, 1, 1, 1], [0] * 4]).bool()
        mask = m.zeros(4, 4, dtype=m.bool, device=device) if mask else None
        with m.set_grad_enabled(grad):
            y = encoder(m.arange(128.0).view(4, 4, 8).sin().to(device), mask, padding.to(device))
        return y.tolist(), encoder.state_dict()

    want, state = run(torch, "cpu")
    np.testing.assert_allclose(run(nf, device, state)[0], want, atol=1e-4)
