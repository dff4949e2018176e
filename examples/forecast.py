"""Forecast one column of a CSV file with an LSTM, from the recent values of all numeric columns."""

from __future__ import annotations

import argparse
import re
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.training import BestWeights
from nnframe.utils.data import DataLoader, TensorDataset, read_csv, write_csv
from nnframe.utils.data.csv.columns import Columns

BATCH, HIDDEN, RATE = 32, 32, 1e-2
SPLITS = 0.7, 0.85  # in time: training ends at the first, validation at the second
TIME_NAMES = "year quarter month week date day ds datetime timestamp hour time t".split()
COUNT = re.compile(r"-?\d+([.,]\d+)?")  # of seconds, steps or years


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


def time_columns(table: Columns, args: argparse.Namespace) -> list[str]:
    """The columns that give the rows' order: those asked for, or dates, or else by their names."""
    if args.time or args.in_order or len(table.names) == 1:
        return list(args.time or [])
    dated = table.dated()
    if len({tuple(order_in_time(table, [name], args)) for name in dated}) > 1:
        raise ValueError(f"{table.path}: {dated} give different orders. Choose one with --time.")
    named = [name for unit in TIME_NAMES for name in table.names if name.lower() == unit]
    if names := dated[:1] or named:
        return names
    raise ValueError(
        f"{table.path}: none of {table.names} is known to hold the time. "
        "Name it with --time, or pass --in-order if the rows run from oldest to newest."
    )


def order_in_time(table: Columns, names: list[str], args: argparse.Namespace) -> Any:
    """The rows' numbers from oldest to newest, by columns from the largest unit to the smallest."""
    keys, all_dates = [], True
    for name in names:
        try:
            times = table.dates(name, args.dayfirst, args.format, args.first_year)
            if not args.format and times.min() < np.datetime64("1700"):  # 1219 is a December
                raise ValueError(f"{table.path}: {name!r} has years before 1700. Pass --format.")
        except ValueError:
            if args.format or not all(COUNT.fullmatch(cell) for cell in table.text(name)):
                raise
            times, all_dates = table.tensor(name, dtype=nf.float64)[:, 0].numpy(), False
        keys.append(np.unique(times, return_inverse=True)[1])
    if len(np.unique(keys, axis=1).T) < len(table):
        raise ValueError(
            f"{table.path}: a time in {names} repeats. Keep one row for each, or choose --time."
        )
    order = np.lexsort(keys[::-1])
    # A number such as 13012024 need not rise with time, so the file has to bear its order out.
    if not all_dates and (abs(np.diff(order)) != 1).any():
        raise ValueError(
            f"{table.path}: the numbers in {names} neither rise nor fall throughout. "
            "Sort the rows, or pass the --format of these dates."
        )
    return order


def read(path: Path, args: argparse.Namespace) -> tuple[nf.Tensor, str]:
    """The numeric columns in the order of time, with the wanted one first, and its name."""
    options = "delimiter", "header", "decimal", "skip", "footer", "encoding"
    table = read_csv(path, **{name: getattr(args, name) for name in options})
    times = time_columns(table, args)
    used = {name.casefold() for name in [*times, args.column or ""]}
    names = [name for name in table.numeric() if name.casefold() not in used]
    if not names and not args.column:
        raise ValueError(f"{path} has no column of numbers to forecast among {table.names}.")
    target = args.column or names.pop()
    series = table.tensor(target, *names, dtype=nf.float64, missing=nf.nan)
    if series.isinf().any():
        row = int(series.isinf().any(1).nonzero()[0])
        raise ValueError(f"{path}: row {row + 1} of the data has an infinite value.")
    return series[order_in_time(table, times, args)] if times else series, target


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


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="default: made-up daily sales")
    add("--column", help="the one to forecast; default: the last that holds numbers")
    order = parser.add_mutually_exclusive_group().add_argument
    order("--time", nargs="+", help="the column of times, or several: year month; default: found")
    order("--in-order", action="store_true", help="take the rows as they are, oldest first")
    add("--window", type=int, default=28, help="rows that the model sees")
    add("--horizon", type=int, default=7, help="rows that it predicts")
    add("--epochs", type=int, default=40)
    add("--output", type=Path, help="a CSV file for the forecast")
    add("--device", default="auto", help="cpu, cuda, cuda:N; default: a GPU if there is one")
    add = parser.add_argument_group("for a file that leaves a doubt").add_argument
    add("--delimiter", help="one character")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the columns have names")
    add("--decimal", help="the decimal mark")
    add("--skip", type=int, default=0, help="lines to pass over")
    add("--footer", type=int, help="rows to leave off the end")
    add("--encoding", default="utf-8-sig")
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="whether 01/02 is in February")
    add("--format", default="", help="of the dates, as for strptime: %%b-%%y reads Dec-19")
    add("--first-year", type=int, default=0, help="the earliest that two digits can stand for")
    return parser


def main() -> None:
    args = (parser := make_parser()).parse_args()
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
