"""What a contender's output must hold, taken from the sources, and what it does hold."""

import io
import json
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.contenders import REQUEST_PHOTOS, SIDE, TINY_SIDE, labelled_files, random_box, shards_in
from benchmarks.contenders.idx import read_idx
from benchmarks.measure import BenchmarkError
from tfprep.protos.example import Example
from tfprep.records.reader import read_records
from tfprep.storage.locate import locate

Facts = dict[str, Any]
Samples = Iterable[tuple[bytes, int]]
"""The bytes of each image, and its label."""

# Facts about resized pixels may be this far apart, in levels or percent. All others must be equal.
_TOLERANCES = {"centre": 2.0, "centres": 1.0, "scores": 0.001, "distinct": 2.0, "accuracy": 0.01}


def require(found: Facts, expected: Facts, who: str, slack: float = 1) -> None:
    for name, value in expected.items():
        tolerance = (slack if name == "centre" else 1) * _TOLERANCES.get(name, 0)
        if name not in found or np.abs(np.subtract(found[name], value)).max() > tolerance:
            raise BenchmarkError(f"{who} gave the wrong {name}: {found.get(name)}, and not {value}.")


def in_folder(folder: Path) -> Samples:
    return ((file.read_bytes(), label) for file, label in labelled_files(str(folder)))


def in_idx(folder: Path) -> Samples:
    return ((image.tobytes(), int(label)) for image, label in zip(*read_idx(folder), strict=True))


def in_shards(folder: Path) -> Iterator[tuple[bytes, int]]:
    for shard in shards_in(folder):
        for record in read_records(locate(shard)):
            features = Example.FromString(record.payload).features.feature
            image, label = (
                ("image_raw", "label") if "label" in features else ("image/encoded", "image/class/label")
            )
            yield features[image].bytes_list.value[0], features[label].int64_list.value[0]


def in_tars(folder: Path) -> Iterator[tuple[bytes, int]]:
    for shard in sorted(folder.rglob("*.tar")):
        with tarfile.open(shard) as archive:
            files = {member.name: archive.extractfile(member).read() for member in archive}
        for name, data in files.items():
            if name.endswith(".jpg"):
                yield data, json.loads(files[name.removesuffix("jpg") + "json"])["label"]


def of_bytes(samples: Samples) -> Facts:
    """Equal for the same images with the same labels, in any order."""
    checksums = [zlib.crc32(data, label) for data, label in samples]
    return {"records": len(checksums), "checksum": sum(checksums)}


def of_resized(samples: Samples) -> Facts:
    """Of JPEGs that must already be at the size."""
    return _of_pixels((_opened(data, exactly=(SIDE, SIDE)), label) for data, label in samples)


@cache
def of_resizing(photos: Path) -> Facts:
    """Of JPEGs once Pillow has resized them."""
    return _of_pixels((_shrunk(data), label) for data, label in in_folder(photos))


@cache
def of_cropping(photos: Path) -> Facts:
    """Of JPEGs once Pillow has cropped them at random. No two are alike then, though the photos repeat."""
    crops = ((_shrunk(data, crop=True), label) for data, label in in_folder(photos))
    return _of_pixels(crops) | {"distinct": 100}


def of_objects(folder: Path) -> Facts:
    """Of detection shards: how many boxes and masks they hold."""
    found = {"records": 0, "boxes": 0, "masks": 0}
    for shard in shards_in(folder):
        for record in read_records(locate(shard)):
            features = Example.FromString(record.payload).features.feature
            found["records"] += 1
            found["boxes"] += len(features["image/object/bbox/xmin"].float_list.value)
            found["masks"] += len(features["image/object/mask"].bytes_list.value)
    return found


def of_grey(samples: Samples, shift: int = 0) -> Facts:
    """Of grey PNGs, without their `shift` lowest bits. Equal only if every pixel is."""
    images = ((np.asarray(Image.open(io.BytesIO(data))) >> shift, label) for data, label in samples)
    return of_bytes((image.astype(np.uint8).tobytes(), label) for image, label in images)


def of_raw(samples: Samples) -> Facts:
    return _of_pixels((np.frombuffer(data, np.uint8).reshape(28, 28), label) for data, label in samples)


def of_tiny(file: Path, shift: int = 0) -> Facts:
    """Of an array of images, once each is shifted at random by up to so many pixels, and perhaps flipped."""
    with np.load(file) as arrays:
        images, labels = arrays["images"], arrays["labels"]
    near_centre = slice(TINY_SIDE // 2 - shift, TINY_SIDE // 2 + shift + 1)
    views = (images, images[:, :, ::-1]) if shift else (images,)
    centre = float(np.mean([view[:, near_centre, near_centre].mean() for view in views]))
    return {"records": len(labels), "label_sum": int(labels.sum()), "centre": centre}


def of_request(photos: Path) -> Facts:
    files = labelled_files(str(photos))[:REQUEST_PHOTOS]
    return {"centres": [int(_shrunk(file.read_bytes())[SIDE // 2, SIDE // 2, 1]) for file, _ in files]}


def repeated(facts: Facts, epochs: int) -> Facts:
    return facts | {name: facts[name] * epochs for name in ("records", "label_sum")}


def _of_pixels(images: Iterable[tuple[np.ndarray, int]]) -> Facts:
    centres, labels = zip(
        *((image[len(image) // 2, len(image) // 2].mean(), label) for image, label in images), strict=True
    )
    return {"records": len(labels), "label_sum": sum(labels), "centre": float(np.mean(centres))}


def _opened(data: bytes, exactly: tuple[int, int]) -> np.ndarray:
    image = Image.open(io.BytesIO(data))
    if (image.format, image.size) != ("JPEG", exactly):
        raise BenchmarkError(f"An output is a {image.format} of {image.size}, and not a JPEG of {exactly}.")
    return np.asarray(image)


def _shrunk(data: bytes, *, crop: bool = False) -> np.ndarray:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    box = random_box(image.height, image.width) if crop else None
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box))
