"""IDX, text and CSV files."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

from nnframe.utils.data import read_idx, read_idx_folder

SAMPLE = Path(__file__).parent.parent / "examples/fashion-sample"


def test_idx_of_wider_numbers(tmp_path):
    values = np.array([[1.5, -2, 3]], ">f4")
    (tmp_path / "x").write_bytes(b"\0\0\x0d\2\0\0\0\1\0\0\0\3" + values.tobytes())
    assert read_idx(tmp_path / "x").tolist() == values.tolist()


def test_idx_files_under_other_names(tmp_path):
    (tmp_path / "raw").mkdir()
    for path in SAMPLE.glob("t10k*"):
        name = path.stem.replace("-idx", ".idx").replace("t10k", "test").upper()
        (tmp_path / "raw" / name).write_bytes(gzip.decompress(path.read_bytes()))
    for got, want in zip(read_idx_folder(tmp_path, False), read_idx_folder(SAMPLE, False)):
        assert (got == want).all()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-100], "cannot be read"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-1]), "is damaged"),
        (lambda data: b"", "ends within its header"),
        (lambda data: gzip.compress(b"<html>Not found</html>"), "not an IDX file"),
        (lambda data: gzip.compress(b"\0\0\x08\x03" + b"\xff" * 12), "4 GiB"),
    ],
)
def test_a_damaged_idx_file_is_named(tmp_path, damage, words):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name}.*{words}"):
        read_idx_folder(tmp_path, False)
