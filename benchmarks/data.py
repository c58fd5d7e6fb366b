"""The inputs of the jobs. Each is made under build/bench when first needed, and kept."""

import gzip
import hashlib
import json
import os
import shutil
import struct
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.contenders import REQUEST_PHOTOS, TINY_SIDE
from benchmarks.contenders.idx import IMAGES, LABELS, read_idx
from benchmarks.facts import in_shards
from benchmarks.measure import ROOT, BenchmarkError, contender, measure, tfprep
from tfprep.images.prepare import Prepared, prepare_file
from tfprep.images.recipe import Recipe

BUILD = ROOT / "build" / "bench"
DEFAULT_PHOTOS = Path(os.environ.get("TFPREP_TEST_DATA", ROOT.parent / "shared" / "data"), "ants-bees")
COCO = DEFAULT_PHOTOS.parent / "detection" / "coco-tiny"
DEFAULT_FASHION = Path("/usr/share/datasets/fashion-mnist")
IMG2DATASET = "img2dataset==1.47.0"

PEERS = Path(os.environ.get("TFPREP_PEERS", ROOT / ".venv-peers"))

_PHOTO_CLASSES = 10


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """A folder that `make` fills, unless an earlier run finished it."""
    if not path.exists():
        print(f"making {path.relative_to(ROOT)}", file=sys.stderr)
        partial = fresh(path.with_name(path.name + ".partial"))
        make(partial)
        partial.rename(path)
    return path


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


@dataclass(frozen=True)
class Data:
    photo_source: Path
    fashion_source: Path
    scale: float

    @property
    def folder(self) -> Path:
        sources = os.fsencode(f"{self.photo_source.resolve()}\n{self.fashion_source.resolve()}")
        return BUILD / f"data-{self.scale:g}-{hashlib.sha256(sources).hexdigest()[:8]}"

    def photos(self, count: int = 3_000) -> Path:
        """Class folders of JPEGs. The source's photos repeat, each copy made unique by a comment."""
        count = max(REQUEST_PHOTOS, round(count * self.scale))

        def make(folder: Path) -> None:
            originals = self._originals(count)
            for number in range(count):
                data, comment = originals[number % len(originals)].read_bytes(), b"copy %07d" % number
                # After the first segment, where JFIF and EXIF want to stay.
                at = 4 + int.from_bytes(data[4:6])
                file = folder / f"class-{number % _PHOTO_CLASSES}" / f"{number:07d}.jpg"
                file.parent.mkdir(exist_ok=True)
                file.write_bytes(
                    data[:at] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment + data[at:]
                )

        return made(self.folder / f"photos-{count}", make)

    def fashion(self) -> Path:
        """The training split alone, as gzipped IDX files."""

        def make(folder: Path) -> None:
            if not (self.fashion_source / IMAGES).exists():
                raise BenchmarkError(
                    f"{self.fashion_source} has no {IMAGES}. Install dataset-fashion-mnist or give --fashion."
                )
            for name, array in zip((IMAGES, LABELS), read_idx(self.fashion_source), strict=True):
                array = array[: round(len(array) * self.scale)]
                header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
                (folder / name).write_bytes(gzip.compress(header + array.tobytes(), 6))

        return made(self.folder / "fashion", make)

    def pngs(self) -> Path:
        def make(folder: Path) -> None:
            for number, (image, label) in enumerate(zip(*read_idx(self.fashion()), strict=True)):
                (folder / f"class-{label}").mkdir(exist_ok=True)
                Image.fromarray(image).save(folder / f"class-{label}" / f"{number:05d}.png")

        return made(self.folder / "pngs", make)

    def tiny_colours(self) -> Path:
        """An array of CIFAR's shape: Fashion-MNIST with a border, in three channels."""

        def make(folder: Path) -> None:
            images, labels = (array[: len(array) * 5 // 6] for array in read_idx(self.fashion()))
            border = (TINY_SIDE - images.shape[1]) // 2
            images = np.pad(images, [(0, 0), (border, border), (border, border)])
            np.savez(folder / "tiny.npz", images=np.stack([images] * 3, axis=3), labels=labels)

        return made(self.folder / "tiny-colours", make) / "tiny.npz"

    def coco(self, copies: int = 20) -> Path:
        """The training split of coco-tiny, which lies beside the photos, repeated under new names."""
        source = self.photo_source.parent / "detection" / "coco-tiny"

        def make(folder: Path) -> None:
            [listed] = source.rglob("instances_train*.json")
            coco = json.loads(listed.read_bytes())
            files = {file.name: file for file in source.rglob("*.jpg")}
            images, annotations = [], []
            for copy in range(max(1, round(copies * self.scale))):
                shift = copy * 10**6
                for image in coco["images"]:
                    name = f"{copy}-{image['file_name']}"
                    (folder / name).write_bytes(files[image["file_name"]].read_bytes() + b"%d" % copy)
                    images.append(image | {"id": image["id"] + shift, "file_name": name})
                for box in coco["annotations"]:
                    annotations.append(box | {"id": len(annotations), "image_id": box["image_id"] + shift})
            whole = coco | {"images": images, "annotations": annotations}
            (folder / "instances.json").write_text(json.dumps(whole))

        return made(self.folder / "coco", make)

    def deep_pngs(self) -> Path:
        """Class folders of grey PNGs that use 12 of their 16 bits: photos, and four bits of noise."""

        def make(folder: Path) -> None:
            random = np.random.default_rng(0)
            for photo in sorted(self.photos(1_000).glob("*/*")):
                grey = np.asarray(Image.open(photo).convert("L"), np.uint16)
                file = folder / photo.parent.name / f"{photo.stem}.png"
                file.parent.mkdir(exist_ok=True)
                values = grey << 4 | random.integers(0, 16, grey.shape, np.uint16)
                Image.fromarray(values).save(file, compress_level=1)

        return made(self.folder / "deep-pngs", make)

    def shards(self, source: Path, *options: str | int) -> Path:
        """A dataset for the reading jobs. convert itself knows whether it is up to date."""
        out = self.folder / "-".join(["shards", source.name, *(str(option).strip("-") for option in options)])
        measure(tfprep("convert", source, out, *options))
        return out

    def unpacked(self, shards: Path) -> Path:
        """Class folders of the files in a dataset, for those who read no records."""

        def make(folder: Path) -> None:
            for number, (data, label) in enumerate(in_shards(shards)):
                (folder / f"class-{label}").mkdir(exist_ok=True)
                (folder / f"class-{label}" / f"{number:07d}.jpg").write_bytes(data)

        return made(self.folder / f"files-of-{shards.name}", make)

    def mobilenet(self) -> tuple[Path, Path]:
        """A SavedModel, and a file of its class names."""

        def make(folder: Path) -> None:
            measure(contender("with_tf_serving", "make_mobilenet", self.photos(), folder / "model"))
            (folder / "classes.txt").write_text("".join(f"class-{number}\n" for number in range(1000)))

        folder = made(self.folder / "mobilenet", make)
        return folder / "model", folder / "classes.txt"

    def _originals(self, most: int) -> list[Path]:
        """Plain JPEGs only: every peer must be able to read them, and tfprep must have nothing to repair."""
        originals = []
        for file in sorted(self.photo_source.rglob("*")):
            if file.suffix.lower() in (".jpg", ".jpeg") and len(originals) < most:
                prepared = prepare_file(file.read_bytes(), Recipe())
                if isinstance(prepared, Prepared) and prepared.format == "jpeg" and not prepared.repairs:
                    originals.append(file)
        if not originals:
            raise BenchmarkError(
                f"{self.photo_source} holds no JPEG files. Give a folder of them as --photos."
            )
        return originals


def peer_python(name: str) -> Path:
    """The interpreter of one of the environments of `make test-peers`."""
    if not (python := PEERS / name / "bin" / "python").exists():
        raise BenchmarkError(f"{python} is missing. Run `make bench`, which builds it.")
    return python


def img2dataset_python() -> Path | None:
    """The interpreter of an environment that has img2dataset, or None if it does not install."""

    def make(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["install", "--quiet", "--disable-pip-version-check", IMG2DATASET]
        subprocess.run([folder / "bin" / "python", "-m", "pip", *install], check=True, stdout=sys.stderr)

    try:
        return made(BUILD / "img2dataset", make) / "bin" / "python"
    except subprocess.CalledProcessError:
        return None
