"""The example scripts run, and learn."""

import subprocess
import sys
from datetime import date, timedelta

import pytest

from nnframe.utils.data import read_csv
from tests.support.paths import EXAMPLES


def run(name, *args):
    command = [sys.executable, EXAMPLES / f"{name}.py", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, encoding="utf-8", check=False)


def last_figure(result):
    assert result.returncode == 0, result.stderr
    return float(result.stdout.split()[-1])


def test_cnn_learns_the_sample(device):
    assert last_figure(run("cnn", "--device", device)) >= 0.80


def test_lstm_learns_a_text(tmp_path, device):
    path = tmp_path / "text.txt"
    path.write_text("größer als 大きい, und kleiner\r\n" * 16, encoding="utf-8-sig")  # two windows
    result = run("lstm", "--data", path, "--epochs", 30, "--device", device)
    assert last_figure(result) < 0.5
    assert "als 大きい" in result.stdout


def test_another_cell_learns_a_text(tmp_path, device):
    (tmp_path / "text").write_text("to be, or not to be\n" * 120)
    options = "--cell", "mingru", "--epochs", 30, "--device", device
    assert last_figure(run("lstm", "--data", tmp_path / "text", *options)) < 0.5


def test_gpt_learns_a_text(tmp_path, device):
    path = tmp_path / "text.txt"
    path.write_text("größer als 大きい, und kleiner\r\n" * 40, encoding="utf-8-sig")
    result = run("gpt", "--data", path, "--steps", 40, "--device", device)
    assert last_figure(result) < 0.5
    assert result.stdout.count("als 大きい") > 2  # more than the prompt holds
    path.write_text("short", encoding="utf-8")
    assert "at least 650" in run("gpt", "--data", path).stderr


def test_word_lm_learns_a_text(tmp_path, device):
    for name, lines in ("ptb.train.txt", 600), ("Valid.TXT", 9), ("test.tokens", 9):
        text = " the cat  sat\ton the mat \r\n\r\n" * lines
        (tmp_path / name).write_text(text, encoding="utf-8-sig")
    assert last_figure(run("word_lm", "--data", tmp_path, "--device", device)) < 1.2
    (tmp_path / "test.tokens").unlink()
    assert (
        "one file with 'test' in its name, and has 0" in run("word_lm", "--data", tmp_path).stderr
    )


def test_forecast_beats_repeating_the_last_value(device):
    assert last_figure(run("forecast", "--device", device)) < 3  # the noise alone gives 1.6


def test_forecast_reads_a_spreadsheets_file(tmp_path):
    days = [(date(2024, 1, 1) + timedelta(i), i % 5) for i in range(300)]
    rows = [f"{day:%d.%m.%Y};{level},5;Köln;1" for day, level in days]
    rows[50] = rows[50].replace("0,5", "")
    text = "\r\n".join(["Gauge 7", "", "Day;Level;Town;Open", *reversed(rows)])
    (path := tmp_path / "river.csv").write_text(text, encoding="utf-8-sig")
    options = "--data", path, "--column", "level", "--horizon", 3, "--output", tmp_path / "next.csv"
    assert last_figure(run("forecast", *options, "--window", 6)) < 0.1
    forecast = read_csv(tmp_path / "next.csv").tensor("level").flatten()
    assert forecast.tolist() == pytest.approx([0.5, 1.5, 2.5], abs=0.1)
    assert "300 rows are too few" in run("forecast", *options, "--window", 400).stderr


def test_each_rate_of_the_sweep_trains_its_own_network(device):
    result = run("ensemble", "--rates", 1e-5, 0.1, 1e30, "--steps", 200, "--device", device)
    assert last_figure(result) > 0.95
    slow, good, diverged = (float(line.split()[-1]) for line in result.stdout.splitlines()[:3])
    assert max(slow, diverged) < 0.5 < good


def test_pinn_comes_near_the_exact_solution(device):
    assert last_figure(run("pinn", "--steps", 800, "--device", device)) < 0.05


def test_the_custom_op_passes_its_checks(device):
    assert run("custom_op").stdout.split() == ["True", "True"]


def test_gradcheck_catches_the_wrong_layer(device):
    output = run("gradcheck", "--device", device).stdout
    assert output.count("True") == 2
    assert "WrongSnake is caught: the gradient" in output


@pytest.mark.parametrize(
    ("content", "words"), [(b"short", "at least 20"), ("é".encode("latin-1") * 99, "not UTF-8")]
)
def test_lstm_refuses_an_unfit_file(tmp_path, content, words):
    (tmp_path / "text").write_bytes(content)
    result = run("lstm", "--data", tmp_path / "text")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert words in result.stderr
