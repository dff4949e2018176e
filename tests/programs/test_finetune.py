"""The fine-tuning example, on folders of the sample's trousers, sneakers and bags."""

import sys

import finetune
import pytest
from PIL import Image

import nnframe as nf
from nnframe.utils.data import read_idx_folder
from tests.support.paths import EXAMPLES


def write_images(root, count):
    images, labels = read_idx_folder(EXAMPLES / "fashion-sample", True)
    for label, name in {1: "trouser", 7: "sneaker", 8: "bag"}.items():
        (root / name).mkdir(parents=True)
        for i, image in enumerate(images[labels == label][:count]):
            Image.fromarray(image.numpy()).save(root / name / f"{i}.{'PNG' if i % 2 else 'jpg'}")


def run(monkeypatch, *args):
    monkeypatch.setattr(sys, "argv", ["finetune.py", "--size", "64", *map(str, args)])
    finetune.main()


def test_it_learns_and_exports(tmp_path, device, monkeypatch, capsys):
    write_images(tmp_path, 40)
    path = tmp_path / "model.onnx"
    run(monkeypatch, "--data", tmp_path, "--epochs", 4, "--device", device, "--onnx", path)
    assert float(capsys.readouterr().out.split()[-1]) > 0.85
    images, labels = zip(*finetune.split(tmp_path, 64)[1])
    guesses = nf.onnx.load(path)(nf.stack(images)).argmax(1)
    assert (guesses == nf.tensor(labels)).float().mean() > 0.85


def test_folders_that_are_split_already(tmp_path, monkeypatch, capsys):
    write_images(tmp_path / "Train", 3)
    write_images(tmp_path / "VAL", 1)
    train, validation, classes = finetune.split(tmp_path, 64)
    assert (len(train), len(validation), classes) == (9, 3, ["bag", "sneaker", "trouser"])
    (tmp_path / "VAL" / "bag").rename(tmp_path / "VAL" / "hat")
    for data, words in (tmp_path, "has ['hat'"), (tmp_path / "VAL" / "hat", "for each class"):
        with pytest.raises(SystemExit):
            run(monkeypatch, "--data", data)
        assert words in capsys.readouterr().err
