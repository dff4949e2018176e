"""Well-known data sets, which are small enough to be held in memory."""

from __future__ import annotations

import tarfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnframe._utils.atomic_files import PathLike, replacing
from nnframe.core import dtypes
from nnframe.core.device import DeviceLike
from nnframe.core.tensor import Tensor
from nnframe.errors import FileError
from nnframe.ops.creation import arange
from nnframe.ops.io.interop import as_tensor
from nnframe.serialization.unpickling import Unpickler
from nnframe.utils.data.dataset import Table, unchanged
from nnframe.utils.data.idx import read_idx_folder
from nnframe.vision.datasets import download as downloads
from nnframe.vision.datasets.labelled import LabelledImages
from nnframe.vision.transforms.batched import for_batches
from nnframe.vision.transforms.fixed import TransformFunction
from nnframe.vision.transforms.modes import pillow


class InMemory(LabelledImages):
    """`data` holds bytes, (N, H, W) or (N, H, W, C). An item is a PIL image and an int.

    Where it knows the transform, a loader makes each batch in one go, on the data's device.
    """

    mirror: str  # the address to which a file's name is added
    checksums: dict[str, str]  # by file name
    data: Any
    targets: Any

    def __init__(
        self,
        root: PathLike,
        train: bool = True,
        transform: TransformFunction | None = None,
        target_transform: TransformFunction | None = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform, target_transform)
        self.train = train
        try:
            self._read()
        except FileError as error:
            if not download:
                advice = f"download=True fetches {', '.join(self.checksums)} from {self.mirror}."
                raise FileError(f"{type(self).__name__}: {error} {advice}") from None
            self.download()
            self._read()
        self.class_to_idx = {name: i for i, name in enumerate(self.classes)}

    def _read(self) -> None:
        raise NotImplementedError

    def _folder(self) -> Path:
        return Path(self.root)

    def download(self) -> None:
        for name, checksum in self.checksums.items():
            downloads.download(self.mirror + name, self._folder() / name, checksum)

    def to(self, device: DeviceLike) -> Self:
        """Hold `data` and `targets` as tensors on a device."""
        self.data, self.targets = (as_tensor(x, device=device) for x in (self.data, self.targets))
        return self

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        pixels = self.data[index]
        pixels = pixels.numpy(force=True) if isinstance(pixels, Tensor) else pixels
        return self._item(pillow().fromarray(pixels), int(self.targets[index]))

    def __len__(self) -> int:
        return len(self.data)

    def _nnframe_table(self) -> Table | None:
        transform = for_batches(self.transform)
        if transform is None or self.target_transform is not None:
            return None
        if (data := as_tensor(self.data)).dtype is not dtypes.uint8:  # Pillow would convert it
            return None

        def finish(pixels: Tensor, targets: Tensor) -> list[Tensor]:
            images = pixels.view(*pixels.shape[:3], -1).permute(0, 3, 1, 2).contiguous()
            if is_list:  # which can be edited, so the column holds indices into it
                targets = as_tensor([int(self.targets[i]) for i in targets.tolist()])
            return [transform(images).contiguous(), targets.long()]

        is_list = not hasattr(self.targets, "shape")
        columns = data, arange(len(self)) if is_list else as_tensor(self.targets)
        is_current = unchanged(self, "data", "targets", "transform", "target_transform")
        return Table(columns, is_current, finish=finish)


class MNIST(InMemory):
    """Handwritten digits (LeCun, Cortes and Burges), kept in `root/MNIST/raw`."""

    mirror = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    checksums = {
        "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
    }
    classes = [
        f"{i} - {name}"
        for i, name in enumerate("zero one two three four five six seven eight nine".split())
    ]

    def _folder(self) -> Path:
        return Path(self.root, type(self).__name__, "raw")

    def _read(self) -> None:
        self.data, self.targets = read_idx_folder(self._folder(), self.train)


class FashionMNIST(MNIST):
    """Clothes in MNIST's format (Xiao, Rasul and Vollgraf), kept in `root/FashionMNIST/raw`."""

    mirror = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
    checksums = {
        "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    }
    classes = "T-shirt/top Trouser Pullover Dress Coat Sandal Shirt Sneaker Bag".split()
    classes += ["Ankle boot"]


_PLANES = 3, 32, 32
_RECORD = 1 + 3 * 32 * 32  # bytes: a label, and the planes


class _CIFAR(InMemory):
    """A subclass has one archive in `checksums`, which is unpacked in the root."""

    mirror = "https://www.cs.toronto.edu/~kriz/"

    def _extract(self, names: Collection[str]) -> None:
        with tarfile.open(self._folder() / next(iter(self.checksums))) as archive:
            for member in archive:
                if member.name in names and (part := archive.extractfile(member)):
                    (path := self._folder() / member.name).parent.mkdir(exist_ok=True)
                    with replacing(path) as file:
                        file.write(part.read())

    def _unpickled(self, name: str, *keys: str) -> list[Any]:
        """Read entries of a file of the Python version, without running any code in it."""
        if not (path := self._folder() / name).is_file():
            raise FileError(f"there is no {path}.")
        try:
            with path.open("rb") as file:
                entries = Unpickler(file).load()
            return [entries[key] for key in keys]
        except Exception as error:  # damage can surface as anything
            raise FileError(
                f"{path} is damaged, or is no CIFAR file ({type(error).__name__})."
            ) from error

    def _hold(self, parts: Iterable[Sequence[Any]]) -> None:
        """Join the files' pixels and labels."""
        pixels, labels = (np.concatenate(column) for column in zip(*parts))
        if len(pixels) != len(labels) or not 0 <= labels.min() <= labels.max() < len(self.classes):
            raise FileError(f"the files in {self._folder()} are damaged: their labels do not fit.")
        self.data = pixels.reshape(-1, *_PLANES).transpose(0, 2, 3, 1).copy()
        self.targets = labels.tolist()


class CIFAR10(_CIFAR):
    """Small photographs (Krizhevsky), from the binary version, or else from torchvision's."""

    checksums = {
        "cifar-10-binary.tar.gz": (
            "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
        )
    }
    classes = "airplane automobile bird cat deer dog frog horse ship truck".split()
    records = 10_000  # in each file
    _names = (*(f"data_batch_{i}" for i in range(1, 6)), "test_batch")

    def download(self) -> None:
        super().download()
        self._extract([f"cifar-10-batches-bin/{name}.bin" for name in self._names])

    def _part(self, name: str) -> Sequence[Any]:
        path = self._folder() / f"cifar-10-batches-bin/{name}.bin"
        pickled = f"cifar-10-batches-py/{name}"
        if not path.is_file():
            if not (self._folder() / pickled).is_file():
                raise FileError(f"there is no {path}, and no {pickled} beside it.")
            return self._unpickled(pickled, "data", "labels")
        if (size := path.stat().st_size) != self.records * _RECORD:
            raise FileError(
                f"{path} is damaged: it has {size:,} of {self.records * _RECORD:,} bytes."
            )
        records = np.fromfile(path, np.uint8).reshape(-1, _RECORD)
        return records[:, 1:], records[:, 0]

    def _read(self) -> None:
        self._hold(map(self._part, self._names[:-1] if self.train else self._names[-1:]))


class CIFAR100(_CIFAR):
    """CIFAR's photographs in 100 classes, kept in `root/cifar-100-python`."""

    checksums = {"cifar-100-python.tar.gz": "md5:eb9058c3a382ffc7106e4002c42a8d85"}

    def download(self) -> None:
        super().download()
        self._extract([f"cifar-100-python/{name}" for name in ("meta", "train", "test")])

    def _read(self) -> None:
        (self.classes,) = self._unpickled("cifar-100-python/meta", "fine_label_names")
        name = f"cifar-100-python/{'train' if self.train else 'test'}"
        self._hold([self._unpickled(name, "data", "fine_labels")])
