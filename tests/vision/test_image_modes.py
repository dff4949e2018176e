"""Images in Pillow's other modes: 16 bits, floats, alpha, palettes, one bit and CMYK."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import nnframe as nf
from nnframe.utils.data import DataLoader
from nnframe.vision import transforms as T
from nnframe.vision.datasets import ImageFolder
from nnframe.vision.transforms import functional as F

BYTES = np.random.default_rng(0).integers(256, size=(6, 10, 4), dtype=np.uint8)
WORDS = np.random.default_rng(1).integers(65536, size=(6, 10), dtype=np.uint16)
LEVELS = np.array([[1000, 20000, 60000]], np.uint16)
WIDE = ["I;16", "I;16B", "I", "F"]
NARROW = ["1", "P", "PA", "LA", "RGBA", "CMYK"]


def picture(mode):
    if mode in WIDE:
        dtype = dict(zip(WIDE, ["<u2", ">u2", "i4", "f4"]))[mode]
        return Image.frombytes(mode, (10, 6), WORDS.astype(dtype).tobytes())
    if mode not in ("P", "PA"):
        return Image.fromarray(BYTES).convert(mode)
    image = Image.frombytes(mode, (10, 6), BYTES[..., : len(mode)].tobytes())
    image.putpalette(np.random.default_rng(2).bytes(768))
    if mode == "P":
        image.info["transparency"] = bytes(range(256))
    return image


def looks(image):
    return np.asarray(image if image.mode in WIDE else image.convert("RGBA")).astype(float)


@pytest.mark.parametrize("mode", WIDE + NARROW)
def test_moving_pixels_keeps_them(mode):
    seen = looks(image := picture(mode))
    margins = [(2, 1), (1, 3), (0, 0)][: seen.ndim]
    cases = [
        (F.hflip(image), seen[:, ::-1]),
        (F.vflip(image), seen[::-1]),
        (F.center_crop(image, 4), seen[1:5, 3:7]),
        (F.rotate(image, 90, expand=True), np.rot90(seen)),
        (F.resize(image, 12, Image.NEAREST), seen.repeat(2, 0).repeat(2, 1)),
        (F.pad(image, (-1, -2), padding_mode="edge"), seen[2:-2, 1:-1]),
        *((F.crop(F.pad(image, 2, fill), 2, 2, 6, 10), seen) for fill in (0, 1)),
        *(
            (F.pad(image, (1, 2, 3, 1), padding_mode=way), np.pad(seen, margins, way))
            for way in ("edge", "reflect", "symmetric")
        ),
    ]
    for got, expected in cases:
        assert got.mode == mode
        np.testing.assert_array_equal(looks(got), expected)
    for filled in F.pad(image, 1, 1), F.rotate(image, 45, expand=True, fill=1):
        assert F.pil_to_tensor(filled)[:, 0, 0].float().unique().tolist() == [1]


@pytest.mark.parametrize("mode", ["I;16", "I;16B", "I"])
def test_wide_integers_are_interpolated_like_floats(mode):
    for transform in T.Resize(4), T.RandomRotation((20, 20), Image.BILINEAR, fill=40000):
        got = transform(picture(mode))
        assert got.mode == mode
        np.testing.assert_allclose(looks(got), looks(transform(picture("F"))), atol=1)


def test_resampling_invents_no_index_and_keeps_the_fills_colour():
    assert {*np.asarray(F.resize(picture("PA"), 9))[..., 0].flat} <= {*BYTES[..., 0].flat}
    turned = F.rotate(picture("RGBA"), 45, Image.BILINEAR, True, fill=(100, 0, 50, 128))
    assert turned.getpixel((0, 0)) == pytest.approx((100, 0, 50, 128), abs=1)


@pytest.mark.parametrize("mode", NARROW)
def test_a_change_of_colour_is_that_of_rgb_and_keeps_alpha(mode):
    plain = (image := picture(mode)).convert("RGBA").convert("RGB")
    for change in (
        lambda x: F.adjust_brightness(x, 0.6),
        lambda x: F.adjust_contrast(x, 1.4),
        lambda x: F.adjust_saturation(x, 0.3),
        lambda x: F.adjust_hue(x, 0.2),
        T.RandomGrayscale(1),
    ):
        got = looks(change(image))
        np.testing.assert_array_equal(got[..., :3], change(plain))
        np.testing.assert_array_equal(got[..., 3], looks(image)[..., 3])
    np.testing.assert_allclose(looks(T.Grayscale()(image))[..., 0], plain.convert("L"), atol=1)


@pytest.mark.parametrize("mode", WIDE)
def test_a_change_of_colour_keeps_the_range_of_wide_greys(mode):
    image = picture(mode)
    np.testing.assert_allclose(F.adjust_brightness(image, 0.5), WORDS / 2, atol=0.5)
    np.testing.assert_allclose(F.adjust_contrast(image, 0.5), (WORDS + WORDS.mean()) / 2, atol=0.51)
    for same in T.ColorJitter(saturation=0.5, hue=0.3), T.Grayscale(), T.RandomGrayscale(1):
        np.testing.assert_array_equal(same(image), WORDS)
    three = F.to_tensor(T.Grayscale(3)(image)) * (65535 if "16" in mode else 1)
    np.testing.assert_allclose(three, [WORDS] * 3, rtol=1e-6)


def test_tensors_of_wide_integers(device):
    x = F.pil_to_tensor(picture("I;16B")).to(device)
    assert F.adjust_brightness(x, 0.5).tolist() == [(WORDS // 2).tolist()]
    assert F.to_pil_image(x, "I;16").tobytes() == picture("I;16").tobytes()
    assert F.resize(x * 0 + 2**24 + 1, 3, Image.NEAREST).max() == 2**24 + 1
    overshot = nf.tensor([-0.02, 1.02], device=device)
    assert F.convert_image_dtype(overshot, nf.uint8).tolist() == [0, 255]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: F.resize(picture("RGBA"), 3, antialias=False), "`antialias=False`"),
        (lambda: F.pad(picture("RGBA"), 1, (1, 2, 3)), "fill=.* 4 channels"),
        (lambda: F.rotate(picture("LA"), 9, fill=300), "fill=300 is beyond"),
        (lambda: F.pad(nf.zeros(1, 2, 2, dtype=nf.uint8), 1, -1), "fill=-1 is beyond"),
        (lambda: F.pad(nf.ones(1, 4, 4), (0, 0, 0, -5)), "removes more than all"),
        (lambda: F.to_pil_image(WORDS, "L"), "do not suit the mode L"),
        (lambda: F.adjust_brightness(nf.ones(4, 2, 2), 0.5), "1 or 3"),
        (lambda: T.RandomErasing(1, value="mean")(nf.ones(1, 9, 9)), "not 'mean'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(call, words):
    with pytest.raises(RuntimeError, match=words):
        call()


@pytest.fixture
def folder(tmp_path):
    def save(image, name, transform=None, **options):
        (tmp_path / "a").mkdir(exist_ok=True)
        image.save(tmp_path / "a" / name, **options)
        return ImageFolder(tmp_path, transform)

    return save


@pytest.mark.parametrize(
    ("name", "pixels", "expected"),
    [
        *((f"x.{end}", LEVELS, LEVELS / 65535) for end in ("png", "tif", "pgm")),
        ("x.tif", LEVELS.astype(">u2"), LEVELS / 65535),
        ("x.tif", np.float32(LEVELS / 65535), LEVELS / 65535),
        ("x.tif", np.float32(LEVELS) - 5000, LEVELS - 5000.0),
        ("x.tif", np.int32(LEVELS) * 9, LEVELS * 9.0),
    ],
)
def test_a_folder_of_wide_greys(folder, name, pixels, expected):
    x, _ = folder(Image.fromarray(pixels), name, T.ToTensor())[0]
    assert x.dtype is nf.float32
    np.testing.assert_allclose(x, [expected] * 3, rtol=1e-6)


@pytest.mark.parametrize(
    "steps",
    [
        [T.Resize(4), T.Pad(1, (128, 128, 128)), T.Pad(1, padding_mode="reflect"), T.ToTensor()],
        [T.RandomRotation((30, 30), fill=9), T.ColorJitter((1.5, 1.5)), T.ToTensor()],
        [T.RandomVerticalFlip(1), T.Grayscale(), T.ToTensor()],
        [T.CenterCrop(8), T.PILToTensor(), T.ConvertImageDtype(nf.float32)],
        [T.Lambda(lambda image: image.convert("RGB")), T.ToTensor()],
    ],
)
def test_8_and_16_bits_share_a_batch(folder, steps):
    folder(Image.fromarray(BYTES[..., 0]), "8.png")
    images = folder(Image.fromarray(BYTES[..., 0] * np.uint16(257)), "16.png", T.Compose(steps))
    (((deep, plain), _),) = DataLoader(images, 2)
    np.testing.assert_allclose(deep, plain, atol=1.01 / 255)


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"), [(1, np.array), (2, np.fliplr), (3, np.flip), (6, np.rot90)]
)
def test_a_photograph_is_upright(folder, name, orientation, stored):
    upright = np.kron([[0, 50, 100], [150, 200, 250]], np.ones((8, 8))).astype(np.uint8)
    (exif := Image.Exif())[0x0112] = orientation
    image, _ = folder(Image.fromarray(stored(upright)), name, exif=exif)[0]
    for once in image, ImageOps.exif_transpose(image):  # a program's own call turns it no further
        np.testing.assert_allclose(looks(once)[..., 0], upright, atol=2)
