"""Forecast one column of a CSV file with an LSTM, from the recent values of all numeric columns."""

from __future__ import annotations

import argparse
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.training import BestWeights
from nnframe.utils.data import DataLoader, TensorDataset, read_csv, write_csv

BATCH, HIDDEN, RATE = 32, 32, 1e-2
SPLITS = 0.7, 0.85  # in time: training ends at the first, validation at the second


class Forecaster(nn.Module):
    """Predicts how the first column will change from its last value."""

    def __init__(self, columns: int, horizon: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(columns, HIDDEN, batch_first=True)
        self.head = nn.Linear(HIDDEN, horizon)

    def forward(self, past: nf.Tensor) -> nf.Tensor:
        last = past[:, -1:]
        states, _ = self.lstm(past - last)  # a trend then looks the same at any level
        future: nf.Tensor = last[..., 0] + self.head(states[:, -1])
        return future


def make_up_sales(path: Path) -> Path:
    """Three years of days, with a trend, a yearly and a weekly rhythm, and noise."""
    day = np.arange(3 * 365)
    rhythms = 20 * np.sin(day * 2 * np.pi / 365) + np.array([0, -6, -4, 2, 12, 25, -15])[day % 7]
    sales = 100 + day / 30 + rhythms + 2 * nf.randn(len(day)).numpy()
    write_csv(path, {"date": np.datetime64("2021-01-04") + day, "sales": sales.round(1)})
    return path


def read(path: Path, args: argparse.Namespace) -> tuple[nf.Tensor, str]:
    """The numeric columns in the order of time, with the wanted one first, and its name."""
    table = read_csv(path, decimal=args.decimal, skip=args.skip, encoding=args.encoding)
    if not (numeric := table.numeric()) and not args.column:
        raise ValueError(f"{path} has no column of numbers among {table.names}.")
    target = args.column or numeric[-1]
    others = [name for name in numeric if name.casefold() != target.casefold()]
    series = table.tensor(target, *others, dtype=nf.float64, missing=nf.nan)
    if series.isinf().any():
        row = int(series.isinf().any(1).nonzero()[0])
        raise ValueError(f"{path}: row {row + 1} of the data has an infinite value.")
    for name in [args.time] if args.time else table.dated()[:1]:
        times = table.dates(name, args.dayfirst)
        if len(np.unique(times)) < len(times):
            raise ValueError(f"{path}: {name!r} repeats. Keep one row a time, or choose --time.")
        series = series[times.argsort()]
    return series, target


def split(series: nf.Tensor, window: int, horizon: int) -> list[TensorDataset]:
    """Windows without gaps, and the values after them. No value is a target in two of the parts."""
    known = series.isfinite()
    rows, targets = known.all(1).tolist(), known[:, 0].tolist()
    ends = [window + round(share * (len(series) - window)) for share in (0, *SPLITS, 1)]
    parts = []
    for first, end in pairwise(ends):
        starts = [
            i
            for i in range(first, end - horizon + 1)
            if all(rows[i - window : i]) and all(targets[i : i + horizon])
        ]
        if not starts or not all(rows[-window:]):
            raise ValueError(
                f"{len(series)} rows are too few, or have too many gaps, or one in the last "
                f"{window}. Lower --window or --horizon."
            )
        spans = series[nf.tensor(starts)[:, None] + nf.arange(-window, horizon)]
        parts.append(TensorDataset(spans[:, :window].contiguous(), spans[:, window:, 0]))
    return parts


def forecast(series: nf.Tensor, args: argparse.Namespace) -> tuple[nf.Tensor, float, float]:
    """The next values, and the mean test errors of the model and of repeating the last value."""
    window, horizon, device = args.window, args.horizon, nf.device(args.device)
    seen = series[: round(SPLITS[0] * len(series))]
    mean = seen.nanmean(0)
    spread = (seen - mean).square().nanmean(0).sqrt()
    spread[spread == 0] = 1
    series = ((series - mean) / spread).float().to(device)
    train, validation, test = split(series, window, horizon)

    model = Forecaster(series.shape[1], horizon).to(device)
    optimizer = optim.Adam(model.parameters(), lr=RATE)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)
    trainer = nf.Trainer(model, F.l1_loss, optimizer, scheduler=schedule, callbacks=[BestWeights()])
    trainer.fit(DataLoader(train, BATCH, shuffle=True), args.epochs, DataLoader(validation, 256))

    (past, future), unit = test.tensors, float(spread[0])
    error = trainer.evaluate(DataLoader(test, 256))["loss"]
    naive = float((future - past[:, -1:, 0]).abs().mean())
    values = trainer.predict([series[None, -window:]])[0].double() * unit + mean[0]
    return values, error * unit, naive * unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="default: made-up daily sales")
    add("--column", help="the one to forecast; default: the last that holds numbers")
    add("--time", help="the column of dates; default: the first, or else the order of the rows")
    add("--window", type=int, default=28, help="rows that the model sees")
    add("--horizon", type=int, default=7, help="rows that it predicts")
    add("--epochs", type=int, default=40)
    add("--output", type=Path, help="a CSV file for the forecast")
    add("--device", default="auto", help="cpu, cuda, cuda:N; default: a GPU if there is one")
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="whether 01/02 is in February")
    add("--decimal", help="the decimal mark, where the file leaves it in doubt")
    add("--skip", type=int, default=0, help="lines to pass over")
    add("--encoding", default="utf-8-sig")
    args = parser.parse_args()
    nf.manual_seed(0)
    try:
        if min(args.window, args.horizon, args.epochs) < 1:
            raise ValueError("--window, --horizon and --epochs must be at least 1.")
        with tempfile.TemporaryDirectory() as folder:
            series, name = read(args.data or make_up_sales(Path(folder, "sales.csv")), args)
        values, error, naive = forecast(series, args)
        print(f"next {name}:", *(f"{value:.6g}" for value in values.tolist()))
        print(f"mean test error: {naive:.4g} by repeating the last value, by the LSTM {error:.4g}")
        if args.output:
            write_csv(args.output, {"step": range(1, args.horizon + 1), name: values})
    except (OSError, LookupError, ValueError) as fault:
        parser.exit(1, f"error: {fault}\n")


if __name__ == "__main__":
    main()
