"""Transforms and image data sets. Downloads come from a server on this machine."""

import hashlib
import io
import pickle
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import nnframe as nf
from nnframe.utils.data import DataLoader, Subset
from nnframe.vision import datasets
from nnframe.vision import transforms as T
from nnframe.vision.datasets import download
from nnframe.vision.transforms import functional as F
from tests.support.paths import EXAMPLES

SAMPLE = EXAMPLES / "fashion-sample"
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


@pytest.fixture
def pets(tmp_path):
    for name in "dog/b.PNG", "dog/a/deep.bmp", "cat/größe 1.jpeg", ".cache/x.png":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        picture().convert("L" if "dog" in name else "RGB").save(tmp_path / name)
    for name in "dog/._b.PNG", "dog/notes.txt", "README":
        (tmp_path / name).write_text("no image")
    return tmp_path


def test_image_folder(pets):
    folder = datasets.ImageFolder(pets, T.Compose([T.RandomCrop(4), T.ToTensor()]), float)
    assert folder.class_to_idx == {"cat": 0, "dog": 1}
    assert [Path(path).stem for path, _ in folder.samples] == ["größe 1", "b", "deep"]
    ((images, labels),) = DataLoader(folder, 3, num_workers=1)
    assert (images.shape, labels.tolist()) == ((3, 3, 4, 4), [0.0, 1.0, 1.0])
    with pytest.raises(TypeError, match="Add ToTensor"):
        list(DataLoader(datasets.ImageFolder(pets)))
    with pytest.raises(FileNotFoundError, match="a folder of images for each class"):
        datasets.ImageFolder(pets / "cat")
    (pets / "emu").mkdir()
    with pytest.raises(FileNotFoundError, match="emu has no file"):
        datasets.ImageFolder(pets)
    assert len(datasets.ImageFolder(pets, allow_empty=True).classes) == 3


@pytest.mark.parametrize(("kept", "words"), [(0, "it is empty"), (90, "truncated")])
def test_a_damaged_image_is_named(pets, kept, words):
    path = pets / "dog/b.PNG"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=f"b.PNG cannot be read as an image.*{words}"):
        list(DataLoader(datasets.ImageFolder(pets, T.ToTensor()), num_workers=1))


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Has a data set's class fetch the given files from a local server. Gives their folder."""

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, outputfile):
            data = source.read()
            outputfile.write(data[:5] if data.startswith(b"cut") else data)

        def log_message(self, *args):
            pass

    (site := tmp_path / "site").mkdir()
    monkeypatch.setenv("no_proxy", "*")

    def publish(cls, files):
        for name, data in files.items():
            (site / name).write_bytes(data)
        sums = {name: f"sha256:{hashlib.sha256(data).hexdigest()}" for name, data in files.items()}
        monkeypatch.setattr(cls, "checksums", sums)
        monkeypatch.setattr(cls, "mirror", f"http://127.0.0.1:{server.server_port}/")
        return site

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield publish
        server.shutdown()


def test_a_download_is_made_once_and_mends_a_damaged_file(serve, tmp_path, capsys):
    site = serve(datasets.MNIST, {path.name: path.read_bytes() for path in SAMPLE.glob("*.gz")})
    with pytest.raises(RuntimeError, match="download=True"):
        datasets.MNIST(tmp_path)
    image, label = datasets.MNIST(tmp_path, download=True)[0]
    assert (image.size, image.mode, type(label)) == ((28, 28), "L", int)
    assert "100%" in capsys.readouterr().err

    for path in site.glob("train*"):
        path.unlink()
    (tmp_path / "MNIST/raw/t10k-labels-idx1-ubyte.gz").write_bytes(b"oops")
    with pytest.raises(RuntimeError, match=r"t10k-labels.*Not a gzipped file"):
        datasets.MNIST(tmp_path, train=False)
    assert datasets.MNIST(tmp_path, train=False, download=True).targets.max() == 9


@pytest.mark.parametrize(
    ("served", "words"),
    [(b"other", "checksum is"), (b"cut short", "5 of 9 bytes"), (None, "404"), (b"-" * 99, "more")],
)
def test_a_failed_download_leaves_nothing(serve, tmp_path, monkeypatch, served, words):
    monkeypatch.setattr(download, "MAX_BYTES", 50)
    path = serve(datasets.MNIST, {"file.gz": b"right"}) / "file.gz"
    path.write_bytes(served) if served else path.unlink()
    with pytest.raises(RuntimeError, match=f"file.gz could not be downloaded.*{words}"):
        datasets.MNIST(tmp_path, download=True)
    assert not list((tmp_path / "MNIST/raw").iterdir())


RECORDS = np.random.default_rng(0).integers(10, size=(6, 4, 3073), dtype=np.uint8)


@pytest.fixture
def cifar(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.CIFAR10, "records", 4)
    names = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, records in zip(names, RECORDS):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = records.nbytes
            archive.addfile(member, io.BytesIO(records.tobytes()))
    serve(datasets.CIFAR10, {"cifar-10-binary.tar.gz": file.getvalue()})
    return datasets.CIFAR10(tmp_path, download=True)


def test_cifar(cifar, tmp_path):
    image, label = cifar[6]
    assert (cifar.data.shape, label) == ((20, 32, 32, 3), RECORDS[1, 2, 0])
    assert F.pil_to_tensor(image).flatten().tolist() == RECORDS[1, 2, 1:].tolist()
    assert datasets.CIFAR10(tmp_path, train=False).targets == RECORDS[5, :, 0].tolist()
    (tmp_path / "cifar-10-batches-bin/test_batch.bin").write_bytes(bytes(3073))
    with pytest.raises(ValueError, match=r"test_batch\.bin is damaged: it has 3,073 of 12,292"):
        datasets.CIFAR10(tmp_path, train=False)


@pytest.fixture(params=["cifar", "fashion"])
def images(request, tmp_path):
    if request.param == "cifar":
        return request.getfixturevalue("cifar")
    shutil.copytree(SAMPLE, tmp_path / "FashionMNIST/raw")
    return datasets.FashionMNIST(tmp_path, train=False)


def test_known_transforms_are_applied_to_whole_batches(images, device, monkeypatch):
    steps = [T.Pad(2, 7), T.RandomHorizontalFlip(1), T.ToTensor(), T.Normalize([0.5], [0.3])]
    images.transform = T.Compose([T.Compose(steps), T.CenterCrop(31)])
    expected = [images.to(device)[i] for i in (5, 0, 3)]
    monkeypatch.setattr(Image, "fromarray", None)
    ((x, y),) = DataLoader(Subset(images, [5, 0, 3]), 3)
    assert x.is_contiguous() and x.device.type == y.device.type == device
    assert nf.allclose(x.cpu(), nf.stack([image for image, _ in expected]), atol=1e-6)
    assert y.tolist() == [label for _, label in expected]


@pytest.mark.parametrize("more", [[], [T.Lambda(abs)]], ids=["batched", "one by one"])
def test_augmentation_differs_between_images_and_resumes(images, more):
    images.transform = T.Compose([T.RandomCrop(28, 4), T.ToTensor(), *more])
    loader = DataLoader(Subset(images, [0] * 24), 8)
    next(batches := iter(loader))
    state, rest = loader.state_dict(), nf.cat([x for x, _ in batches])
    assert len({*map(tuple, rest.flatten(1).tolist())}) > 10
    loader.load_state_dict(state)
    assert nf.equal(nf.cat([x for x, _ in loader]), rest)


@pytest.mark.parametrize(
    "steps",
    [
        [T.Pad((1, -2, 3, 0), 7.9), T.PILToTensor()],
        [T.Pad((-1, 2), padding_mode="reflect"), T.CenterCrop((35, 9)), T.ToTensor()],
        [T.ToTensor(), T.Pad(1, 0.5)],
        [T.CenterCrop(20), T.RandomCrop(24, 2, padding_mode="edge"), T.ToTensor()],
        [T.RandomVerticalFlip(1), T.PILToTensor(), T.ConvertImageDtype(nf.float64)],
        [T.ToTensor(), T.Normalize([0.5], [2], inplace=True), T.CenterCrop(33)],
    ],
)
def test_a_batch_is_what_its_items_are(images, steps):
    images.transform = T.Compose(steps)
    ((x, _),) = DataLoader(Subset(images, [4, 1]), 2)
    expected = nf.stack([images[4][0], images[1][0]])
    assert x.dtype is expected.dtype
    np.testing.assert_allclose(x, expected, atol=1e-6)


def test_an_edit_during_an_epoch_shows_in_the_next_batch(images):
    images.transform, images.targets = T.ToTensor(), [0] * len(images)
    next(batches := iter(DataLoader(images, 1)))
    images.targets[1] = 7
    assert next(batches)[1].tolist() == [7]
    images.transform = T.PILToTensor()
    assert next(batches)[0].dtype is nf.uint8


def test_data_that_is_not_bytes_is_batched_like_its_items(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "MNIST/raw")
    digits = datasets.MNIST(tmp_path, False, T.ToTensor())
    digits.data = digits.data > 127
    x, _ = next(iter(DataLoader(digits)))
    assert x.dtype is nf.float32 and nf.equal(x[0], digits[0][0])


def test_a_hook_on_a_transform_sees_each_image(images):
    images.transform = T.ToTensor()
    images.transform.register_forward_hook(lambda module, args, x: x[0, 0])
    x, _ = next(iter(DataLoader(images, 2)))
    assert nf.equal(x, nf.stack([images[0][0], images[1][0]]))
