"""einops on nnframe's tensors, against einops on NumPy's arrays."""

import copy

import einops
import numpy as np
import pytest

import nnframe as nf
from nnframe.utils.einops import EinMix, Rearrange, Reduce

X = np.random.default_rng(0).random((2, 4, 3))
CALLS = [
    lambda x: einops.rearrange(x, "b (h k) c -> c k (b h)", k=2),
    lambda x: einops.rearrange([x, x], "n b h c -> b (n h) c"),
    lambda x: einops.repeat(x, "b h c -> (r b) h s c", r=2, s=3),
    lambda x: einops.einsum(x, x, "b i c, b j c -> b i j"),
    lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "b * c"), "b * c")[1],
    *(
        lambda x, how=how: einops.reduce(x, "b h c -> h", how)
        for how in "min max sum mean prod".split()
    ),
    lambda x: einops.reduce(x > 0.9, "b h c -> h", "any"),
]


@pytest.mark.parametrize("call", CALLS)
def test_functions(call):
    np.testing.assert_allclose(einops.asnumpy(call(nf.tensor(X, requires_grad=True))), call(X))


def test_layers_train_and_copy():
    mix = EinMix("b (g c) h -> b (g d) h", "g c d", "d", g=3, c=1, d=2)
    model = nf.nn.Sequential(Rearrange("b h c -> b c h"), mix, Reduce("b d h -> b d", "sum"))
    result = copy.deepcopy(model).double()(nf.tensor(X))
    weight, bias = (x.detach().numpy() for x in model.parameters())
    expected = np.einsum("bhg,gcd->bgd", X, weight) + 4 * bias.ravel()
    np.testing.assert_allclose(result.detach().numpy(), expected.reshape(2, 6))
    model(nf.tensor(X).float()).sum().backward()
    assert mix.bias.grad.flatten().tolist() == [24, 24]
