"""Time-major batches count and join by their items, also where their shapes do not show it."""

import copy

import pytest

import nnframe as nf
from nnframe import nn, optim
from nnframe.nn.utils.rnn import pad_sequence
from nnframe.utils.data import DataLoader, TensorDataset


class Recurrence(nn.Module):
    """No layer says that time comes first."""

    def __init__(self, reads_batch_first=False):
        super().__init__()
        self.cell, self.reads_batch_first = nn.RNNCell(1, 1), reads_batch_first

    def forward(self, x):
        states = [None]
        for row in x.t() if self.reads_batch_first else x:
            states.append(self.cell(row[:, None], states[-1]))
        return nf.stack(states[1:])[..., 0]


def time_major(steps, size=4):
    x, y = nf.randn(steps, 12), nf.randn(steps, 12)
    return x, y, list(zip(x.split(size, 1), y.split(size, 1)))


LOSSES = {
    "mean of all": lambda out, y: (out - y).square().mean(),
    "mean of sequences": lambda out, y: (out - y).square().sum(0).mean(),
    "sum of sequences": lambda out, y: (out - y).square().mean(0).sum(),
    "mean of steps": lambda out, y: (out - y).square().sum(1).mean(),
    "over the length": lambda out, y: (out - y).square().sum() / len(y),
    "last step": lambda out, y: (out - y)[-1].square().mean(),
}


@pytest.mark.parametrize("steps", [4, 5])
@pytest.mark.parametrize("name", LOSSES)
def test_accumulation_gives_one_large_batchs_loss_and_weights(name, steps):
    x, y, batches = time_major(steps)
    model, loss = Recurrence(), LOSSES[name]
    plain = copy.deepcopy(model)
    (expected := loss(plain(x), y)).backward()
    optim.SGD(plain.parameters(), 0.1).step()
    optimizer = optim.SGD(model.parameters(), 0.1)
    history = nf.Trainer(model, loss, optimizer, accumulate=3, compile=False).fit(batches, 1)
    assert history["loss"] == pytest.approx([expected.item()], rel=1e-5)
    assert all(map(nf.allclose, model.parameters(), plain.parameters()))


def test_a_square_batch_first_sum_over_the_length_is_no_mean():
    def loss(out, y):
        return (out - y).square().sum() / y.shape[1]

    x, y = nf.randn(12, 4), nf.randn(12, 4)
    logs = nf.Trainer(nn.Identity(), loss).evaluate(DataLoader(TensorDataset(x, y), 4))
    assert logs["loss"] == pytest.approx(loss(x, y).item(), rel=1e-5)


@pytest.mark.parametrize("size", [1, 4, 5])
def test_metrics_and_predictions_join_the_items(size):
    def last(out, y):
        return (out - y)[-1].abs().median()

    x, y, batches = time_major(4, size)
    trainer = nf.Trainer(model := Recurrence(), nn.L1Loss(), metrics=[last], compile=False)
    assert trainer.evaluate(batches)["last"] == pytest.approx(last(model(x), y).item(), rel=1e-5)
    assert nf.allclose(trainer.predict(batches), model(x), atol=1e-6)


def test_time_major_outputs_of_square_batch_first_inputs():
    def last(out, y):
        return (out[-1] - y[:, -1]).abs().median()

    x, y, model = nf.randn(12, 4), nf.randn(12, 4), Recurrence(reads_batch_first=True)
    trainer = nf.Trainer(model, lambda out, y: (out.t() - y).abs().mean(), metrics=[last])
    loader = DataLoader(TensorDataset(x, y), 4)
    assert trainer.evaluate(loader)["last"] == pytest.approx(last(model(x), y).item(), rel=1e-5)
    assert nf.allclose(trainer.predict(loader), model(x), atol=1e-6)


def test_a_final_state_with_as_many_layers_as_items():
    x, model = nf.randn(6, 5, 3), nn.GRU(3, 4, num_layers=2, batch_first=True)
    for found, expected in zip(nf.Trainer(model).predict(DataLoader(list(x), 2)), model(x)):
        assert nf.allclose(found, expected, atol=1e-6)


def test_predict_asks_where_the_model_does_not_tell():
    class Noisy(nn.GRU):
        def forward(self, x):
            return super().forward(x + nf.randn_like(x))[0]

    trainer, batches = nf.Trainer(Noisy(3, 2)), list(nf.randn(4, 8, 3).split(4, 1))
    with pytest.raises(ValueError, match="Pass dim=0, or dim=1"):
        trainer.predict(batches)
    assert trainer.predict(batches, dim=1).shape == (4, 8, 2)


def at_last_step(out, y):
    return (out - y)[-1].abs().median()


@pytest.mark.parametrize("told_by", ["the loader", "the model"])
def test_a_model_that_treats_both_dims_alike_is_told_its_layout(told_by):
    def collate(items):
        return [pad_sequence(list(column)) for column in zip(*items)]

    x, y, loader = time_major(5)
    model, loss = nn.Tanh(), LOSSES["mean of sequences"]
    if told_by == "the loader":
        loader = DataLoader(TensorDataset(x.t(), y.t()), 4, collate_fn=collate)
    else:
        model.batch_first = False
    trainer = nf.Trainer(model, loss, metrics=[at_last_step], compile=False)
    expected = {"loss": loss(model(x), y).item(), "at_last_step": at_last_step(model(x), y).item()}
    assert trainer.evaluate(loader) == pytest.approx(expected, rel=1e-5)
    assert nf.allclose(trainer.predict(loader), model(x))


def untold(is_first, size=4):
    """Return a model that treats both dims alike, all the data, and its batches in a list."""
    x, y, batches = time_major(5, size)
    if is_first:
        return nn.Tanh(), x.t(), y.t(), [(a.t(), b.t()) for a, b in batches]
    return nn.Tanh(), x, y, batches


def worst_of_dim_0(out, y):
    return (out - y).abs().amax(0).mean()


@pytest.mark.parametrize("size", [4, 5])
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("name", ["mean of sequences", "over the length", "a metric"])
def test_a_result_that_depends_on_an_untold_layout_is_refused(name, is_first, size):
    model, x, y, batches = untold(is_first, size)
    loss, metrics = (LOSSES[name], []) if name in LOSSES else (nn.L1Loss(), [worst_of_dim_0])
    with pytest.raises(ValueError, match=r"Set model\.batch_first"):
        nf.Trainer(model, loss, metrics=metrics, compile=False).evaluate(batches)
    model.batch_first = is_first
    logs = nf.Trainer(model, loss, metrics=metrics, compile=False).evaluate(batches)
    expected = [measure(model(x), y).item() for measure in (loss, *metrics)]
    assert list(logs.values()) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("is_first", [False, True])
def test_an_untold_layout_is_asked_for_only_where_it_matters(is_first):
    def median(out, y):
        return (out - y).median()

    model, x, y, batches = untold(is_first)
    trainer = nf.Trainer(model, loss := LOSSES["mean of all"], metrics=[median], compile=False)
    expected = {"loss": loss(model(x), y).item(), "median": median(model(x), y).item()}
    assert trainer.evaluate(batches) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="Pass dim=0, or dim=1"):
        trainer.predict(batches)


@pytest.mark.parametrize("is_first", [False, True])
def test_a_step_whose_model_cannot_be_tried_follows_batch_first(is_first):
    def step(model, batch):
        return LOSSES["mean of sequences"](model["head"](batch[0]), batch[1])

    head, x, y, batches = untold(is_first)
    model = nn.ModuleDict({"head": head})
    with pytest.raises(ValueError, match=r"Set model\.batch_first"):
        nf.Trainer(model, step=step).evaluate(batches)
    model.batch_first = is_first
    logs = nf.Trainer(model, step=step).evaluate(batches)
    assert logs["loss"] == pytest.approx(step(model, (x, y)).item(), rel=1e-5)
