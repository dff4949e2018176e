"""Every row of the table under `vmap`, against a loop, and under `jvp`, against differences."""

import warnings

import numpy as np
import pytest

import nnframe as nf
from nnframe import func
from tests.ops.oracle import assert_close, draw, listed, plain, rows, tensors, weights_for

SAMPLES = 2


def samples_of(row, shared, device):
    """Return each sample's inputs. The floats differ, apart from those that are `shared`."""
    arrays = draw(row)
    return [
        tensors(
            nf,
            [
                np.asarray(a * (1 - 0.05 * k)) if a.dtype.kind == "f" and i not in shared else a
                for i, a in enumerate(arrays)
            ],
            "float64",
            device,
        )
        for k in range(SAMPLES)
    ]


def loss_of(outputs):
    return sum((y * weights_for(y)).sum() for y in outputs if y.requires_grad)


def cases(row):
    """Return the sets of inputs that the samples share: none, the first, and all others."""
    count = len(row.inputs)
    return [set(), {0}, set(range(1, count))] if count > 1 else [set()]


def mappable(row):
    return row.inputs and not (row.reads_values)


@pytest.fixture(autouse=True)
def no_loops():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "vmap")
        yield


@rows(mappable)
def test_vmap_agrees_with_a_loop_and_so_do_gradients_through_it(row, device):
    for shared in cases(row):
        each = samples_of(row, shared, device)
        dims = tuple(None if i in shared else 0 for i in range(len(row.inputs)))
        inputs = [
            own[0] if dim is None else nf.stack(own).detach().requires_grad_(own[0].requires_grad)
            for own, dim in zip(zip(*each), dims)
        ]
        variables, results = [x for x in inputs if x.requires_grad], []

        def one(*own):
            return listed(row.call(nf, *[x.clone() for x in own]))

        looped = (
            one(*[x if d is None else x[k] for x, d in zip(inputs, dims)]) for k in range(SAMPLES)
        )
        for outputs in [*map(nf.stack, zip(*looped))], nf.vmap(one, dims)(*inputs):
            loss = loss_of(outputs) + sum(0 * x.sum() for x in variables)
            grads = nf.autograd.grad(loss, variables) if variables else ()
            results.append([*outputs, *grads])
        assert_close(results[1], [*map(plain, results[0])], "float64")


def differentiable(row):
    return row.name not in ("integers", "bitwise", "bitcast") and mappable(row)


def of_floats(row, inputs):
    """Return the row as a function from its floats to floats, and those inputs."""
    places = [i for i, x in enumerate(inputs) if x.is_floating_point()]

    def function(*floats):
        own = dict(enumerate(inputs)) | dict(zip(places, floats))
        outputs = listed(row.call(nf, *[x.clone() for x in own.values()]))
        return [floats[0] * 0, *[y for y in outputs if y.is_floating_point()]]

    return function, tuple(inputs[i].detach() for i in places)


@rows(differentiable)
def test_gradients_for_each_sample_agree_with_a_loop(row, device):
    each = samples_of(row, set(range(1, len(row.inputs))), device)
    function, primals = of_floats(row, each[0])
    gradient = func.grad(lambda *x: loss_of(function(*x)), tuple(range(len(primals))))
    firsts = [of_floats(row, own)[1][0] for own in each]
    with nf.no_grad():
        looped = [*map(nf.stack, zip(*(gradient(x, *primals[1:]) for x in firsts)))]
        mapped = nf.vmap(gradient, (0, *[None] * (len(primals) - 1)))(
            nf.stack(firsts), *primals[1:]
        )
    assert_close(mapped, [*map(plain, looped)], "float64")


@rows(differentiable)
def test_jvp_agrees_with_a_central_difference(row, device):
    function, primals = of_floats(row, samples_of(row, set(), device)[0])
    rng, step = np.random.default_rng(1), 1e-6
    tangents = [x.new_tensor(rng.standard_normal(tuple(x.shape))) for x in primals]
    if row.detaches:
        tangents[-1].zero_()
    with nf.no_grad():
        _, pushed = func.jvp(function, primals, tuple(tangents))
        ahead, behind = (
            function(*[x + t * v for x, v in zip(primals, tangents)]) for t in (step, -step)
        )
    taped = function(*[x.requires_grad_() for x in primals])
    for ours, y, a, b in zip(pushed, taped, ahead, behind, strict=True):
        if not y.requires_grad:  # such as running statistics
            assert not ours.any()
        elif ours.dtype is nf.float64:
            difference = ((a - b) / (2 * step)).cpu().numpy()
            is_known = np.isfinite(difference)
            np.testing.assert_allclose(
                ours.cpu().numpy()[is_known], difference[is_known], 1e-5, 1e-6
            )
