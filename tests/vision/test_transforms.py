"""Image transforms, against Pillow, NumPy and PyTorch."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import nnframe as nf
from nnframe.vision import transforms as T
from nnframe.vision.transforms import functional as F

PIXELS = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)


def picture():
    return Image.fromarray(PIXELS)


def test_conversions():
    x = T.ToTensor()(picture())
    assert (x.dtype, x.is_contiguous()) == (nf.float32, True)
    np.testing.assert_allclose(x.permute(1, 2, 0), PIXELS / 255, rtol=1e-6)
    assert nf.equal(x, F.to_tensor(PIXELS))
    assert T.ToPILImage()(T.ConvertImageDtype(nf.uint8)(x)) == picture()
    assert nf.equal(F.convert_image_dtype(T.PILToTensor()(picture())), x)
    assert F.to_tensor(picture().convert("1")).unique().tolist() == [0, 1]
    assert F.to_pil_image(x[:1]).mode == "L"
    normal = T.Normalize([0.1, 0.2, 0.3], [1, 2, 4])(x[None])[0].permute(1, 2, 0)
    np.testing.assert_allclose(normal, (PIXELS / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4], atol=1e-6)


@pytest.mark.parametrize(
    ("transform", "size", "levels"),
    [
        (T.Resize(6), (6, 8), 1),
        (T.Resize(8, max_size=9), (7, 9), 1),
        (T.Resize((18, 5), Image.BILINEAR), (18, 5), 1),
        (T.Resize(18, T.InterpolationMode.NEAREST), (18, 24), 0),
        (T.CenterCrop((4, 15)), (4, 15), 0),
        (T.Pad((1, 2, -3, 4), (7, 8, 9)), (15, 10), 0),
        (T.Pad((1, 2), padding_mode="symmetric"), (13, 14), 0),
        (T.RandomCrop((14, 5), 1, True, 3), (14, 5), 0),
        (T.RandomResizedCrop(5), (5, 5), 1),
        (T.RandomResizedCrop(5, (9, 9), (0.5, 0.6)), (5, 5), 1),
        (T.RandomApply([T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1)], 1), (9, 12), 0),
        (T.RandomChoice([T.Pad(1), T.Lambda(F.hflip)], [0, 1]), (9, 12), 0),
        (T.RandomRotation((20, 40), center=(3, 4), fill=9), (9, 12), 0),
        (T.Compose([T.RandomRotation(30, Image.BILINEAR), T.CenterCrop(5)]), (5, 5), 1),
        (T.Grayscale(3), (9, 12), 1),
        (T.RandomGrayscale(1), (9, 12), 1),
        (T.ColorJitter(0.4, 0.4, 0.4), (9, 12), 3),
        (T.ColorJitter(hue=(0.2, 0.4)), (9, 12), 12),  # Pillow holds the hue in 8 bits
    ],
    ids=lambda value: type(value).__name__,
)
def test_tensors_are_transformed_as_pillow_does_it(transform, size, levels, device):
    nf.manual_seed(1)
    expected = F.pil_to_tensor(transform(picture()))
    nf.manual_seed(1)
    got = transform(F.pil_to_tensor(picture()).to(device)).cpu()
    assert (got.shape, got.dtype) == ((3, *size), nf.uint8)
    assert (got.long() - expected.long()).abs().max() <= levels
    assert got.tolist() != F.pil_to_tensor(picture()).tolist()


@settings(max_examples=20)
@given(
    st.tuples(*[st.integers(2, 20)] * 2), st.sampled_from(["bilinear", "bicubic"]), st.booleans()
)
def test_resize_is_pytorchs(size, mode, antialias):
    x = nf.rand(2, 3, 9, 12)
    theirs = torch.nn.functional.interpolate(
        torch.from_dlpack(x), size, mode=mode, antialias=antialias
    )
    ours = F.resize(x, size, T.InterpolationMode(mode), antialias=antialias)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_resize_keeps_a_missing_pixel_local():
    depth = nf.ones(1, 16, 16)
    depth[0, 0, 0] = nf.nan
    assert F.resize(depth, 8)[0, 2:].isfinite().all()


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_pad_is_numpys(mode):
    expected = np.pad(PIXELS, [(2, 4), (1, 3), (0, 0)], mode)
    np.testing.assert_array_equal(F.pad(picture(), (1, 2, 3, 4), padding_mode=mode), expected)


def test_random_boxes():
    x = nf.ones(3, 40, 60)
    for _ in range(20):
        top, left, height, width = T.RandomResizedCrop.get_params(x, (0.2, 0.3), (1, 2))
        assert 0 <= top <= 40 - height and 0 <= left <= 60 - width
        assert 0.18 < height * width / 2400 < 0.32 and height <= width <= 2.1 * height
        assert 0.08 < 1 - T.RandomErasing(1, (0.1, 0.2))(x).mean() < 0.22
    assert x.min() == 1
    corners = {T.RandomCrop.get_params(x, (39, 59))[:2] for _ in range(50)}
    assert corners == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_batched_transforms_draw_for_each_image_and_compile(device):
    augment = nf.nn.Sequential(
        T.BatchRandomCrop((3, 4), padding=1),
        T.BatchRandomHorizontalFlip(),
        T.BatchRandomVerticalFlip(0),
        T.ConvertImageDtype(nf.float32),
        T.Normalize([0, 0], [1 / 255, 1 / 255]),
    )
    image = nf.arange(1, 25, dtype=nf.uint8, device=device).view(2, 3, 4)
    crops = [F.crop(image, top, left, 3, 4) for top in (-1, 0, 1) for left in (-1, 0, 1)]
    possible = {tuple(x.flatten().tolist()) for x in [*crops, *map(F.hflip, crops)]}

    def twice(function):
        nf.manual_seed(2)
        return [function(image.repeat(300, 1, 1, 1)).round().flatten(1).tolist() for _ in range(2)]

    first, second = twice(nf.compile(augment))
    assert {*map(tuple, first)} == possible and first != second
    assert [first, second] == twice(augment)


def test_transforms_print_pickle_and_can_be_subclassed():
    class Wider(T.Pad):
        def __init__(self):
            super().__init__((2, 0))

    chain = pickle.loads(pickle.dumps(T.Compose([T.CenterCrop(2), T.ToTensor()])))
    assert repr(chain) == "Compose(transforms=[CenterCrop(size=2), ToTensor()])"
    assert Wider()(chain(picture())).shape == (3, 2, 6)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: T.Normalize([0], [1])(picture()), "Put ToTensor"),
        (lambda: T.Normalize([0] * 3, [1] * 3)(nf.ones(1, 2, 2)), r"3 values.*\(1, 2, 2\)"),
        (lambda: T.Normalize([0], [0])(nf.ones(1, 2, 2)), "std must not hold 0"),
        (lambda: T.ToTensor()(nf.ones(2, 2)), "a tensor already"),
        (lambda: T.Resize(4)(PIXELS), "not ndarray"),
        (lambda: T.Resize((4, 0))(picture()), "positive"),
        (lambda: T.Pad((1, 2, 3))(picture()), "1 or 2 or 4 integers"),
        (lambda: T.RandomCrop(10)(picture()), "pad_if_needed"),
        (lambda: T.RandomHorizontalFlip(2), "p must be from 0 to 1"),
        (lambda: T.RandomChoice([T.Resize(2)] * 3, [0.5, 0.5]), "3 transforms need"),
        (lambda: T.ColorJitter(hue=0.7), "hue must be"),
        (lambda: T.BatchRandomCrop(2)(nf.ones(3, 4, 4)), "For one image, use RandomCrop"),
        (lambda: F.rotate(nf.ones(1, 2, 2), 9, expand=True), "`expand`"),
    ],
)
def test_misuse_of_transforms(call, words):
    with pytest.raises(RuntimeError, match=words):
        call()
