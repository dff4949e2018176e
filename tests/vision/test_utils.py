"""Grids of images, and their files."""

import io

import numpy as np
import pytest
from PIL import Image

import nnframe as nf
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.vision.utils import make_grid, save_image


def test_a_grid_has_borders_and_pads_its_last_row():
    images = nf.tensor([1.0, 2, 3]).view(3, 1, 1, 1).expand(3, 1, 1, 2)
    grid = make_grid(list(images), nrow=2, padding=1, pad_value=9)
    rows = [[9] * 7, [9, 1, 1, 9, 2, 2, 9], [9] * 7, [9, 3, 3, 9, 9, 9, 9], [9] * 7]
    assert grid.tolist() == [rows] * 3
    assert make_grid(nf.ones(4, 5, requires_grad=True)).shape == (3, 4, 5)


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({}, [0, 0.25, 0.5, 1]),
        ({"scale_each": True}, [0, 1, 0, 1]),
        ({"value_range": (1, 3)}, [0, 0, 0.5, 1]),
    ],
)
def test_normalising_leaves_the_input_alone(options, row):
    images = nf.tensor([0.0, 1, 2, 4]).view(2, 1, 1, 2)
    assert make_grid(images, padding=0, normalize=True, **options)[0, 0].tolist() == row
    assert images.flatten().tolist() == [0, 1, 2, 4]


def test_saving_rounds_and_clips(tmp_path):
    image = nf.tensor([[-1.0, 0.5, 2]])
    save_image(image, path := tmp_path / "a.PNG")
    save_image(image.bfloat16(), file := io.BytesIO(), format="png")
    for source in path, file:
        assert np.array(Image.open(source))[0].tolist() == [[0] * 3, [128] * 3, [255] * 3]


def test_mistakes_leave_no_file(tmp_path):
    for images, name, error in [
        (nf.ones(2, 2), "a", ArgumentError),
        (nf.ones(2), "a.png", ShapeError),
        (np.ones((2, 2)), "a.png", DTypeError),
        (nf.ones(4, 2, 2), "a.jpg", OSError),  # which has no alpha
    ]:
        with pytest.raises(error):
            save_image(images, tmp_path / name)
    assert not list(tmp_path.iterdir())
