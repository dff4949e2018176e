"""Well-known data sets, which are small enough to be held in memory."""

from __future__ import annotations

import tarfile
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnframe._utils.atomic_files import PathLike, replacing
from nnframe.core import dtypes
from nnframe.core.device import DeviceLike
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import FileError
from nnframe.ops.creation import arange
from nnframe.ops.io.interop import as_tensor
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
        self.class_to_idx = {name: i for i, name in enumerate(self.classes)}
        try:
            self._read()
        except FileError as error:
            if not download:
                advice = f"download=True fetches {', '.join(self.checksums)} from {self.mirror}."
                raise FileError(f"{type(self).__name__}: {error} {advice}") from None
            self.download()
            self._read()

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
    classes = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(
        ","
    )


_ARCHIVE, _RECORD = "cifar-10-binary.tar.gz", 1 + 3 * 32 * 32  # a label, and three planes
_PARTS = [f"cifar-10-batches-bin/data_batch_{i}.bin" for i in range(1, 6)]
_TEST_PART = "cifar-10-batches-bin/test_batch.bin"


class CIFAR10(InMemory):
    """Small photographs (Krizhevsky), from the binary version, which needs no unpickling."""

    mirror = "https://www.cs.toronto.edu/~kriz/"
    checksums = {
        _ARCHIVE: "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
    }
    classes = "airplane automobile bird cat deer dog frog horse ship truck".split()
    records = 10_000  # in each file

    def download(self) -> None:
        super().download()
        with tarfile.open(self._folder() / _ARCHIVE) as archive:
            for member in archive:
                if member.name in (*_PARTS, _TEST_PART) and (part := archive.extractfile(member)):
                    (path := self._folder() / member.name).parent.mkdir(exist_ok=True)
                    with replacing(path) as file:
                        file.write(part.read())

    def _part(self, name: str) -> Array:
        if not (path := self._folder() / name).is_file():
            raise FileError(f"there is no {path}. The pickled Python version is never read.")
        if (size := path.stat().st_size) != self.records * _RECORD:
            raise FileError(
                f"{path} is damaged: it has {size:,} of {self.records * _RECORD:,} bytes."
            )
        records = np.fromfile(path, np.uint8).reshape(-1, _RECORD)
        if records[:, 0].max() >= len(self.classes):
            raise FileError(f"{path} is damaged: it holds the label {records[:, 0].max()}.")
        return records

    def _read(self) -> None:
        records = np.concatenate([*map(self._part, _PARTS if self.train else [_TEST_PART])])
        self.data = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
        self.targets = records[:, 0].tolist()
