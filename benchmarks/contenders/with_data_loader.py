"""PyTorch's `DataLoader` over class folders, with Pillow. It runs in the `torch` environment.

The steps are those of torchvision's `ImageFolder`, `Resize`, `RandomResizedCrop` and `RandomHorizontalFlip`.
"""

import random

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks.contenders import (
    BATCH_SIZE,
    CORES,
    SIDE,
    labelled_files,
    random_box,
    run_named,
    timed_batches,
)


class _Files(Dataset):
    def __init__(self, folder: str, kind: str) -> None:
        self._files = labelled_files(folder)
        self._kind = kind

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int):
        file, label = self._files[index]
        image = Image.open(file).convert("L" if self._kind == "pngs" else "RGB")
        if self._kind == "crops":
            image = image.crop(random_box(image.height, image.width))
        if self._kind in ("photos", "crops"):
            image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        if self._kind == "crops" and random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.atleast_3d(np.array(image)), label


def batches(folder: str, epochs: str, kind: str) -> dict[str, float]:
    files = _Files(folder, kind)

    def start():
        loader = DataLoader(files, BATCH_SIZE, shuffle=True, num_workers=CORES, persistent_workers=True)
        for _ in range(int(epochs)):
            for images, labels in loader:
                yield images.numpy(), labels.numpy()

    return timed_batches(start)


def samples(data: str, epochs: str, kind: str) -> dict[str, float]:
    """Load `tfprep.samples` in this process, or with the kind `listed` the same samples from a list."""
    import tfprep

    dataset = tfprep.samples(data)
    loader = DataLoader(list(dataset) if kind == "listed" else dataset, BATCH_SIZE, shuffle=True)

    def start():
        for _ in range(int(epochs)):
            for batch in loader:
                yield batch["image"].numpy(), batch["label"].numpy()

    return timed_batches(start)


if __name__ == "__main__":
    run_named(globals())
