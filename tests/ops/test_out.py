"""The `out=` argument."""

import pytest

import nnframe as nf


@pytest.mark.parametrize("compiled", [False, True])
def test_out(compiled, device):
    x = nf.tensor([[1.0, 5], [4, 2]], device=device)
    wide, values, indices = x.double() * 0, x[0] * 0, nf.zeros(2, dtype=nf.long, device=device)

    def write():
        assert nf.add(x, 1, out=wide) is wide
        assert nf.max(x, 1, out=(values, indices)).indices is indices
        nf.matmul(x, x, out=x)

    nf.compile(write, disable=not compiled)()
    assert (wide.tolist(), values.tolist(), indices.tolist()) == ([[2, 6], [5, 3]], [5, 4], [1, 0])
    assert x.tolist() == [[21, 15], [12, 24]]
    empty = nf.empty(0, dtype=nf.long, device=device)
    assert nf.ones(2, 1, out=empty).tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda out: nf.exp(nf.ones(2, requires_grad=True), out=out), "no gradient"),
        (lambda out: nf.sort(nf.ones(2), out=out), "2 results"),
        (
            lambda out: nf.sort(nf.ones(2), out=(out, nf.ones(2).bool())),
            "cannot be written into bool",
        ),
    ],
)
def test_a_refused_out_is_left_alone(call, words):
    with pytest.raises(nf.errors.Error, match=words):
        call(out := nf.zeros(2))
    assert out.tolist() == [0, 0]


def test_out_of_another_shape_is_resized_in_its_memory_if_that_is_enough(device):
    memory = nf.zeros(5, device=device)
    with pytest.warns(UserWarning, match="resized from"):
        assert nf.neg(nf.ones(2, 2, device=device), out=memory[:]).shape == (2, 2)
        assert nf.ones(7, out=(small := memory[:2])) is small
    assert (memory.tolist(), small.tolist()) == ([-1, -1, -1, -1, 0], [1] * 7)
