import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from idx import read_split

EXAMPLES = Path(__file__).parent.parent / "examples"
SAMPLE = EXAMPLES / "fashion-sample"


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
    path.write_text("größer als 大きい, und kleiner\r\n" * 400, encoding="utf-8-sig")
    result = run("lstm", "--data", path, "--epochs", 20, "--device", device)
    assert last_figure(result) < 0.5
    assert "als 大きい" in result.stdout


def test_word_lm_learns_a_text(tmp_path, device):
    for name, lines in ("ptb.train.txt", 600), ("Valid.TXT", 9), ("test.tokens", 9):
        text = " the cat  sat\ton the mat \r\n\r\n" * lines
        (tmp_path / name).write_text(text, encoding="utf-8-sig")
    assert last_figure(run("word_lm", "--data", tmp_path, "--device", device)) < 1.2
    (tmp_path / "test.tokens").unlink()
    assert (
        "one file with 'test' in its name, and has 0" in run("word_lm", "--data", tmp_path).stderr
    )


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


def test_idx_files_under_other_names(tmp_path):
    (tmp_path / "raw").mkdir()
    for path in SAMPLE.glob("t10k*"):
        name = path.stem.replace("-idx", ".idx").replace("t10k", "test").upper()
        (tmp_path / "raw" / name).write_bytes(gzip.decompress(path.read_bytes()))
    for got, want in zip(read_split(tmp_path, False), read_split(SAMPLE, False)):
        assert (got == want).all()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-100], "cannot be read"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-1]), "is damaged"),
        (lambda data: gzip.compress(b"<html>Not found</html>"), "not an IDX file"),
        (lambda data: gzip.compress(b"\0\0\x08\x03" + b"\xff" * 12), "4 GiB"),
    ],
)
def test_a_damaged_idx_file_is_named(tmp_path, damage, words):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name}.*{words}"):
        read_split(tmp_path, False)
