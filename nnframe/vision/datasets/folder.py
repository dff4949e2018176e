"""Images in a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from nnframe._utils.atomic_files import PathLike
from nnframe.errors import FileError
from nnframe.vision.datasets.labelled import LabelledImages
from nnframe.vision.transforms.fixed import TransformFunction
from nnframe.vision.transforms.modes import deep_grey, is_16_bit, is_wide, pillow

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
BITS_PER_SAMPLE = 258  # the number of TIFF's tag


def _white(image: Any) -> int | None:
    """Return the value of white where the file states it, as Pillow's mode does not always."""
    if image.format == "TIFF":
        return 2 ** image.tag_v2[BITS_PER_SAMPLE][0] - 1 if is_16_bit(image) else None
    return 65535 if image.mode == "I" and image.format in ("PNG", "PPM") else None


def default_loader(path: str) -> Any:
    """Load a file as an upright RGB PIL image. A grey of more than 8 bits keeps its precision."""
    images = pillow()
    with open(path, "rb") as file:
        try:
            image = images.open(file)
            pillow("ImageOps").exif_transpose(image, in_place=True)
            return deep_grey(image, 3, _white(image)) if is_wide(image) else image.convert("RGB")
        except Exception as error:  # each of Pillow's decoders has its own kinds
            unknown = isinstance(error, images.UnidentifiedImageError)
            cause = "it is empty, or in no format that Pillow knows" if unknown else error
            raise FileError(f"{path} cannot be read as an image: {cause}") from None


def _is_ignored(name: str) -> bool:
    """Return whether this is a file that file managers, archivers or notebooks leave behind."""
    return name.startswith(".") or name == "__MACOSX"


def _files(folder: str) -> Iterator[str]:
    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):  # a class without a folder is an empty one
            raise error

    for place, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not _is_ignored(name)]
        yield from (os.path.join(place, name) for name in names if not _is_ignored(name))


class ImageFolder(LabelledImages):
    """Images lie at any depth below `root/CLASS`. Classes are numbered by sorted name."""

    def __init__(
        self,
        root: PathLike,
        transform: TransformFunction | None = None,
        target_transform: TransformFunction | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform, target_transform)
        self.loader = loader
        self.classes, self.class_to_idx = self.find_classes(self.root)
        wanted = is_valid_file or (lambda path: path.lower().endswith(IMG_EXTENSIONS))
        self.samples: list[tuple[str, int]] = []
        for name, target in sorted(self.class_to_idx.items()):
            folder = os.path.join(self.root, name)
            paths = sorted(filter(wanted, _files(folder)), key=os.path.split)
            if not paths and not allow_empty:
                rule = "passes is_valid_file" if is_valid_file else f"ends in {IMG_EXTENSIONS}"
                raise FileNotFoundError(
                    f"{folder} has no file that {rule}. Remove it, or pass allow_empty=True."
                )
            self.samples += [(path, target) for path in paths]
        self.imgs, self.targets = self.samples, [target for _, target in self.samples]

    def find_classes(self, directory: str) -> tuple[list[str], dict[str, int]]:
        names = sorted(
            x.name for x in os.scandir(directory) if x.is_dir() and not _is_ignored(x.name)
        )
        if not names:
            raise FileNotFoundError(
                f"{directory} needs a folder of images for each class, such as "
                f"{os.path.join(directory, 'cat', '1.jpg')}, and has none."
            )
        return names, {name: i for i, name in enumerate(names)}

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._item(self.loader(path), target)

    def __len__(self) -> int:
        return len(self.samples)
