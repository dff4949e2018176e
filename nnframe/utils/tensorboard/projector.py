"""The files that TensorBoard's projector of embeddings reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nnframe._utils.atomic_files import replacing
from nnframe._utils.lazy_import import extra
from nnframe.errors import ShapeError
from nnframe.utils.tensorboard import media
from nnframe.utils.tensorboard.summaries import module

_SEPARATORS = str.maketrans("\t\r\n", "   ")  # which the format has no way to escape


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(data)


def _table(rows: Iterable[Iterable[Any]]) -> bytes:
    lines = ("\t".join(str(x).translate(_SEPARATORS) for x in row) + "\n" for row in rows)
    return "".join(lines).encode()


def add_embedding(
    folder: Path,
    tag: str,
    step: int,
    mat: Any,
    labels: Any,
    header: Sequence[str] | None,
    images: Any,
) -> None:
    """Write the vectors, their labels and their pictures, and list them in the configuration."""
    vectors = media.as_array("add_embedding", mat)
    if vectors.ndim != 2 or any(x is not None and len(x) != len(mat) for x in (labels, images)):
        raise ShapeError(
            f"add_embedding: expected a matrix, here {vectors.shape}, "
            "and for each of its rows one label and one image, if there are any."
        )
    config = module("plugins.projector").ProjectorConfig()
    text_format = extra("google.protobuf.text_format", "tensorboard")
    if (listing := folder / "projector_config.pbtxt").exists():
        text_format.Parse(listing.read_text("utf-8"), config)
    name, place = f"{tag}:{step:05}", f"{step:05}/{quote(tag, safe='')}"
    kept = [x for x in config.embeddings if x.tensor_name != name]
    config = type(config)(embeddings=kept)
    entry = config.embeddings.add(tensor_name=name, tensor_path=f"{place}/tensors.tsv")
    _write(folder / entry.tensor_path, _table(vectors))
    if labels is not None:
        labels = labels.tolist() if hasattr(labels, "tolist") else labels
        entry.metadata_path = f"{place}/metadata.tsv"
        _write(folder / entry.metadata_path, _table([header, *labels] if header else zip(labels)))
    if images is not None:
        pixels = media.pixels_of("add_embedding", images, "NCHW")
        entry.sprite.image_path = f"{place}/sprite.png"
        entry.sprite.single_image_dim.extend([pixels.shape[2], pixels.shape[1]])
        _write(folder / entry.sprite.image_path, media.png(media.sprite(pixels)))
    _write(listing, text_format.MessageToString(config).encode())
