"""A measure whose formula is in doubt is settled by a trial or refused, and never just averaged."""

import copy
import random

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.utils.data import DataLoader, TensorDataset


def evaluated(measure, batches):
    def step(model, batch):
        return {"loss": batch[0].mean(), "it": measure(*batch)}

    model = nn.Identity()
    model.batch_first = True
    return nf.Trainer(model, step=step, compile=False).evaluate(batches)["it"]


def updating(measures, batches, model=None, validation=None, **options):
    """Return the history of a step that updates the weights by itself, and leaves them alone."""
    model = model or nn.Linear(3, 3)
    optimizer = optim.SGD(model.parameters(), 0)

    def step(model, batch):
        loss = (output := model(batch[0])).square().mean()
        if model.training:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return {"loss": loss, **measures(model, output)}

    trainer = nf.Trainer(model, step=step, progress=False, **{"compile": False, **options})
    return trainer.fit(batches, 1, validation)


def accumulated(loss, model, batches, epochs=1):
    """Return the gradient of the last update."""
    optimizer = optim.SGD(model.parameters(), 0)
    options = {"optimizer": optimizer, "accumulate": 2, "compile": False, "progress": False}
    nf.Trainer(model, step=lambda m, batch: loss(m(batch[0]), *batch[1:]), **options).fit(
        batches, epochs
    )
    return model.weight.grad.numpy()


def loader(x, size=4):
    return DataLoader(TensorDataset(x), size)


@pytest.mark.parametrize("draw", [lambda x: nf.randn_like(x), lambda x: random.gauss(0, 1)])
@pytest.mark.parametrize("is_sum", [False, True])
def test_a_noisy_measure_is_sampled(draw, is_sum):
    def measure(x):
        return (x + 0.2 * draw(x)).sum().item() / (100 if is_sum else x.numel())

    random.seed(0)
    expected = 64 * 3 / 100 if is_sum else 1
    assert evaluated(measure, loader(nf.ones(64, 3))) == pytest.approx(expected, rel=0.3)


def test_noise_elsewhere_in_the_step_hides_nothing():
    with pytest.raises(ValueError, match="batches cannot tell its value"):
        evaluated(lambda x: (nf.rand(()), x.std())[1], loader(nf.randn(12, 3)))


def test_a_measure_that_is_all_noise_is_refused():
    with pytest.raises(ValueError, match="too noisy"):
        evaluated(lambda x: nf.randn_like(x).sum().item() / 100, loader(nf.ones(8, 3)))


def test_a_noisy_sum_has_the_gradient_of_a_sum():
    def loss(out):
        return (out + 0.2 * nf.randn_like(out) + 1).sum() / 100

    model = nn.Linear(3, 1)
    nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
    np.testing.assert_allclose(accumulated(loss, model, loader(nf.ones(8, 3))), 0.08, rtol=1e-5)


def test_single_items_of_different_shapes_are_doubled():
    batches = [(nf.ones(1, n),) for n in (3, 5, 7)]
    assert evaluated(lambda x: x.numpy().sum(), batches) == 15
    assert evaluated(lambda x: x.numpy().mean(), batches) == 1


def test_a_count_that_is_0_for_long_is_a_total():
    x = nf.zeros(40, 1)
    x[-3:] = 1
    assert evaluated(lambda x: np.count_nonzero(x.numpy()), loader(x, 2)) == 3
    assert evaluated(lambda x: np.count_nonzero(x.numpy()), loader(x[:-2], 2)) == 1


def test_small_numbers_are_not_taken_for_0():
    batches = loader(nf.ones(8, 3))
    assert evaluated(lambda x: 1e-9, batches) * 1e9 == pytest.approx(1)
    assert evaluated(lambda x: 1e-9 * len(x), batches) * 1e9 == pytest.approx(8)


def test_a_loss_that_is_0_at_first_has_the_gradient_of_a_sum():
    x, model = nf.ones(8, 3), nn.Linear(3, 1)
    batches = DataLoader(TensorDataset(x, nf.arange(8.0).view(8, 1) >= 4), 2)
    found = accumulated(lambda out, mask: (out * mask).sum() / 100, model, batches)
    np.testing.assert_allclose(found, 0.04, rtol=1e-5)


def test_a_loss_that_turns_into_a_sum_raises():
    def loss(out, is_late):
        return out.square().sum() / 100 if is_late.all() else out.square().mean()

    batches = DataLoader(TensorDataset(nf.ones(8, 3), nf.arange(8) >= 4), 2)
    with pytest.raises(ValueError, match="turned out to be a sum"):
        accumulated(loss, nn.Linear(3, 1), batches)


@pytest.mark.parametrize("widths", [(3, 3, 3), (3, 4, 5)])
def test_lists_are_joined_and_halved_with_the_tensors(widths):
    batches = [(nf.ones(3, n), [f"{n}{i}" for i in range(3)]) for n in widths]
    assert evaluated(lambda x, names: len(names), batches) == 9
    assert evaluated(lambda x, names: sum(map(len, names)) / len(x), batches) == 2


def assert_as_one_batch(loss, batches, whole, compile=False):
    """Check the logged losses and the accumulated gradient of `loss(model, batch)`."""
    model = nn.Linear(3, 3)
    expected = loss(model, whole)
    (gradient,) = nf.autograd.grad(expected, model.weight)
    options = {"optimizer": optim.SGD(model.parameters(), 0), "compile": compile, "progress": False}
    for accumulate in 1, len(batches):
        trainer = nf.Trainer(model, step=loss, accumulate=accumulate, **options)
        history = trainer.fit(batches, 1, batches)
        assert set(history) == {"loss", "val_loss", "lr"}
        assert history["loss"] + history["val_loss"] == pytest.approx([expected.item()] * 2, 1e-4)
    np.testing.assert_allclose(model.weight.grad.numpy(), gradient.numpy(), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("size", "compile"), [(1, False), (4, False), (4, True)])
@pytest.mark.parametrize(
    "loss",
    [
        lambda model, out: out.square().sum() / 100 + out.abs().mean(),
        lambda model, out: out.square().sum() / 100 + model.weight.square().sum(),
        lambda model, out: (out.square().sum() / 100).sqrt(),
        lambda model, out: out.square().sum(0).mean() + out.abs().sum() / len(out),
        lambda model, out: out.square().sum() / 2 + out.abs().sum() / 8,  # twice the batches' sizes
    ],
)
def test_a_scaled_sum_among_other_terms(loss, size, compile):
    x = nf.randn(9, 3)
    assert_as_one_batch(lambda m, batch: loss(m, m(batch[0])), loader(x, size), (x,), compile)


LOSSES_OF_LISTS = [
    lambda outs: sum(x.square().sum() for x in outs) / len(outs),
    lambda outs: sum(x.square().mean() for x in outs),
    lambda outs: nf.stack([x.square().mean() for x in outs]).mean(),
    lambda outs: nf.cat(outs).square().sum() / len(outs),
    lambda outs: nf.cat(outs).square().mean(),
]


@pytest.mark.parametrize("loss", LOSSES_OF_LISTS)
@pytest.mark.parametrize("form", ["ready-made", "same shapes", "bare list"])
def test_a_list_of_items_is_joined_as_a_list(loss, form):
    items = [nf.randn(4 if form == "same shapes" else n, 3) for n in (4, 5, 6, 7, 8)]
    collate = list if form == "bare list" else lambda some: (some,)
    batches = DataLoader(items, 2, collate_fn=collate)

    def step(model, batch):
        return loss([*map(model, batch if form == "bare list" else batch[0])])

    assert_as_one_batch(step, list(batches) if form == "ready-made" else batches, collate(items))


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("has_labels", [False, True])
def test_a_list_of_views_is_not_one_of_items(size, has_labels):
    def collate(rows):
        x = nf.stack(rows)
        return ([x, 2 * x], x[:, 0]) if has_labels else ([x, 2 * x],)

    def step(model, batch):
        return sum(model(view).square().mean() for view in batch[0])

    rows = list(nf.randn(7, 3))
    assert_as_one_batch(step, DataLoader(rows, size, collate_fn=collate), collate(rows))


def test_a_list_that_may_hold_items_or_views_is_refused():
    def step(model, batch):
        return nf.cat(batch[0]).square().sum() / len(batch[0])

    model, batches = nn.Identity(), [([nf.ones(4, 3)] * 2,)] * 2
    with pytest.raises(ValueError, match="If a list holds them"):
        nf.Trainer(model, step=step).evaluate(batches)
    model.batch_first = True
    assert nf.Trainer(model, step=step).evaluate(batches)["loss"] == 24


def test_a_ready_made_list_that_may_hold_items_or_inputs_is_refused():
    trainer = nf.Trainer(nn.Identity(), step=lambda _, batch: nf.cat(batch).sum() / len(batch))
    with pytest.raises(ValueError, match="If a list holds them"):
        trainer.evaluate([[nf.ones(n, 3) for n in (4, 5, 6)]] * 2)


def test_a_metric_of_listed_items():
    class Each(nn.Module):
        def forward(self, items):
            return [2 * x for x in items]

    def error(outs, targets):
        return sum((x - y).abs().mean() for x, y in zip(outs, targets)) / len(outs)

    pairs = [(nf.randn(n, 3), nf.randn(n, 3)) for n in (2, 3, 4, 7, 9, 5)]
    batches = DataLoader(pairs, 3, collate_fn=lambda some: tuple(zip(*some)))
    inputs, targets = zip(*pairs)
    expected = pytest.approx(error(Each()(inputs), targets).item(), rel=1e-5)
    found = nf.Trainer(Each(), error, metrics=[error]).evaluate(batches)
    assert found == {"loss": expected, "error": expected}


def test_an_updating_step_weights_a_loop_over_a_list_by_its_items():
    def step(model, batch):
        loss = nf.stack([model(x).square().mean() for x in batch[0]]).mean()
        loss.backward()
        optimizer.step()
        return loss

    model, items = nn.Linear(3, 3), [nf.randn(n, 3) for n in (4, 5, 6, 9, 7)]
    optimizer = optim.SGD(model.parameters(), 0)
    history = nf.Trainer(model, step=step, progress=False).fit(
        [(items[:2],), (items[2:4],), (items[4:],)], 1
    )
    assert history["loss"] == pytest.approx([step(model, (items,)).item()], rel=1e-4)


def test_a_count_in_the_batch_is_not_taken_for_a_constant():
    batches = [(nf.ones(4, 3), n) for n in (7, 9)]
    assert evaluated(lambda x, n: x.numpy().sum(), batches) == 24
    with pytest.raises(ValueError, match="cannot be tried"):
        evaluated(lambda x, n: x.sum() / n, batches)


def test_a_step_that_takes_only_its_own_batches():
    def scaled(out):
        return out.view(4, 1).square().sum() / 100

    x, model = nf.randn(8, 3), nn.Linear(3, 1)
    with pytest.raises(ValueError, match="cannot be tried") as refusal:
        accumulated(scaled, model, loader(x))
    assert "do not fit the shape" in str(refusal.value.__cause__)
    twin = copy.deepcopy(model)
    twin.zero_grad()
    (twin(x).square().sum() / 100).backward()
    total = twin.weight.grad.numpy()
    found = accumulated(lambda out: scaled(out).sum(), model, loader(x))
    np.testing.assert_allclose(found, total, rtol=1e-4)
    found = accumulated(lambda out: sum([out.view(4, 1).square().mean()]), model, loader(x))
    np.testing.assert_allclose(found, total * 100 / 8, rtol=1e-4)


@pytest.mark.parametrize(
    "measure",
    [
        lambda out: out.sum() / 100,
        lambda out: len(out),
        lambda out: out.sum().item() / len(out),
        lambda out: out.sum(0).mean(),
        lambda out: sum(row.mean() for row in out),
        lambda out: out.var(),
    ],
)
def test_an_updating_step_declares_what_the_ops_do_not_tell(measure):
    def declared(how):
        def measures(_, out):
            value = measure(out)
            return {"it": how(value if nf.is_tensor(value) else nf.tensor(float(value)))}

        return updating(measures, loader(x), model)["it"]

    x, model = nf.randn(8, 3), nn.Linear(3, 3)
    with pytest.raises(ValueError, match="only tried if fit has validation"):
        updating(lambda _, out: {"it": measure(out)}, loader(x), model)
    total = sum(float(measure(model(part).detach())) for part in x.split(4))
    assert declared(nf.sum) + declared(nf.mean) == pytest.approx([total, total / 2], rel=1e-4)


def test_a_short_last_batch_raises_no_doubt():
    def measures(_, out):
        return {"heads": sum(out[:, i].mean() for i in range(3)), "top": out.max()}

    model = nn.Linear(3, 3)
    for x in nf.randn(9, 3), nf.randn(11, 3):
        history = updating(measures, loader(x), model)
        for name, expected in measures(model, model(x)).items():
            assert history[name] == pytest.approx([expected.item()], abs=1e-5)


def test_an_updating_step_is_tried_if_it_is_validated():
    x = nf.randn(11, 3)
    history = updating(lambda _, out: {"rows": len(out)}, loader(x), validation=loader(x[:2]))
    assert (history["rows"], history["val_rows"]) == ([11], [2])


def test_an_updating_step_may_have_to_tell_its_layout():
    def measures(_, out):
        return {"it": out.square().sum(1).mean()}

    x, model = nf.randn(8, 5, 3), nn.Linear(3, 3)
    batches = [(part,) for part in x.split(4)]
    with pytest.raises(ValueError, match=r"Set model\.batch_first"):
        updating(measures, batches, model)
    model.batch_first = True
    expected = measures(model, model(x))["it"].item()
    assert updating(measures, batches, model)["it"] == pytest.approx([expected], rel=1e-4)


@pytest.mark.parametrize(("size", "compile"), [(1, False), (4, False), (4, True)])
def test_a_gans_usual_measures_need_no_trial(size, compile):
    def step(_, batch):
        real, fake = critic(batch[0]), critic(maker(nf.randn(len(batch[0]), 2)))
        ones = nf.ones_like(real)
        d = F.binary_cross_entropy_with_logits(real, ones)
        d = d + F.binary_cross_entropy_with_logits(fake, 1 - ones)
        g = F.binary_cross_entropy_with_logits(fake, ones)
        optimizer.zero_grad()
        (d + g).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        values = {"loss": g, "d": d.item(), "g": g.item(), "real": real.sigmoid().mean().item()}
        values |= {
            "fake": fake.detach().mean(),
            "norm": norm.mean(),
            "half": 0.5 * real.square().sum(),
        }
        seen.append(
            {name: float(x.detach() if nf.is_tensor(x) else x) for name, x in values.items()}
        )
        return values

    model, seen = nn.ModuleList([maker := nn.Linear(2, 3), critic := nn.Linear(3, 1)]), []
    optimizer = optim.SGD(model.parameters(), 0.01)
    batches = [(part,) for part in nf.randn(2 * size, 3).split(size)]
    history = nf.Trainer(model, step=step, compile=compile, progress=False).fit(batches, 1)
    for name in seen[0]:
        expected = (seen[0][name] + seen[1][name]) / (1 if name == "half" else 2)
        assert history[name] == pytest.approx([expected], rel=1e-4)
