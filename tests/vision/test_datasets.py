"""Image data sets. Downloads come from a server on this machine."""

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


def test_torchvisions_cifar_files_are_read_and_run_no_code(tmp_path):
    batch = {"data": RECORDS[0, :, 1:].copy(), "labels": [1, 2, 3, 4], "fine_labels": [0, 1, 1, 0]}
    files = {"cifar-10-batches-py/test_batch": batch, "cifar-100-python/test": batch}
    files |= {"cifar-100-python/meta": {"fine_label_names": ["a", "b"]}}
    for name, value in (files | {"cifar-100-python/train": batch | {"code": print}}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(pickle.dumps(value, 2))
    ten, hundred = (cls(tmp_path, train=False) for cls in (datasets.CIFAR10, datasets.CIFAR100))
    assert (ten.targets, hundred.targets) == (batch["labels"], batch["fine_labels"])
    assert F.pil_to_tensor(hundred[2][0]).flatten().tolist() == RECORDS[0, 2, 1:].tolist()
    assert hundred.class_to_idx == {"a": 0, "b": 1}
    with pytest.raises(ValueError, match="no CIFAR file"):
        datasets.CIFAR100(tmp_path)


def test_fake_images_depend_on_their_index_alone():
    items = list(datasets.FakeData(3, (1, 4, 5), 2, T.ToTensor()))
    image, label = datasets.FakeData(1, (1, 4, 5), 2, T.ToTensor(), random_offset=2)[0]
    assert len(items) == 3 and image.shape == (1, 4, 5) and label == items[2][1]
    assert [nf.equal(image, x) for x, _ in items] == [False, False, True]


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
