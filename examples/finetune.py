"""Fine-tune a pretrained ResNet on a folder that holds a folder of images for each class."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import optim
from nnframe.models import from_pretrained
from nnframe.utils.data import DataLoader, Subset
from nnframe.vision import transforms
from nnframe.vision.datasets import ImageFolder

BATCH, RATE = 16, 1e-3
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, which the weights expect
HELD_OUT = ("val", "valid", "validation", "test")


def split(root: Path, size: int) -> tuple[Any, Any, Sequence[str]]:
    """Images to train on and to validate on, and the names of their classes."""
    finish = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    varied = [transforms.RandomResizedCrop(size, (0.6, 1.0)), transforms.RandomHorizontalFlip()]
    centred = [transforms.Resize(size), transforms.CenterCrop(size)]
    parts = {path.name.lower(): path for path in root.iterdir()}
    source = parts.get("train", parts.get("training", root))
    held = next((parts[name] for name in HELD_OUT if name in parts and source != root), source)
    train = ImageFolder(source, transforms.Compose([*varied, *finish]))
    validation = ImageFolder(held, transforms.Compose([*centred, *finish]))
    if validation.classes != train.classes:
        raise ValueError(f"{source} has {train.classes}, but {held} has {validation.classes}.")
    if len(train.classes) < 2 or len(train) < 5:
        raise ValueError(f"{source} needs at least 2 classes and 5 images.")
    if held != source:
        return train, validation, train.classes
    others = [i for i in range(len(train)) if i % 5]
    return Subset(train, others), Subset(validation, range(0, len(train), 5)), train.classes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        help="holds CLASS/IMAGE, of which a fifth is held out, or train/CLASS/ and val/CLASS/",
    )
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name or a folder")
    parser.add_argument("--size", type=int, default=224, help="of the images' sides, from 64")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--device", default="auto", help="default: a GPU if there is one")
    parser.add_argument("--onnx", type=Path, help="a file to export the result to")
    args = parser.parse_args()
    nf.manual_seed(0)
    try:
        if args.epochs < 1 or args.size < 64:
            raise ValueError("--epochs must be at least 1, and --size at least 64.")
        if args.onnx and not args.onnx.parent.is_dir():
            raise ValueError(f"--onnx: there is no folder {args.onnx.parent}.")
        train, validation, classes = split(args.data, args.size)
        print(f"{len(train)} images to train on and {len(validation)} to validate on, of {classes}")
        model = from_pretrained(args.model, num_classes=len(classes)).to(args.device)

        # The new head has everything to learn, and the rest only a little.
        body = [x for key, x in model.named_parameters() if not key.startswith("fc.")]
        head = list(model.get_submodule("fc").parameters())
        groups: list[dict[str, Any]] = [{"params": body}, {"params": head, "lr": 10 * RATE}]
        optimizer = optim.AdamW(groups, lr=RATE)
        scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)
        trainer = nf.Trainer(
            model, F.cross_entropy, optimizer, scheduler=scheduler, metrics=["accuracy"]
        )
        loader = DataLoader(train, BATCH, shuffle=True)
        history = trainer.fit(loader, args.epochs, DataLoader(validation, BATCH))
        if args.onnx:
            image = nf.zeros(1, 3, args.size, args.size, device=args.device)
            nf.onnx.export(model, image, args.onnx)
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    print(f"validation accuracy {history['val_accuracy'][-1]:.3f}")


if __name__ == "__main__":
    main()
