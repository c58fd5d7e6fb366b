"""Measure `verify --leaks`: the planted copies that it finds, its false pairs, and how its time grows."""

import argparse
import hashlib
import json
import resource
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import tfprep
from benchmarks.data import BUILD, DEFAULT_PHOTOS, fresh, made
from benchmarks.table import machine, markdown

SETS = ("ants-bees", "detection/coco-tiny", "detection/cvat", "detection/voc-bccd")
COPIES_OF_EACH_KIND = 50
CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "saved again": lambda image: image,
    "resized": lambda image: image.reduce(2),
    "squashed": lambda image: image.resize((224, 224)),
    "greyed": ImageOps.grayscale,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "mirrored": ImageOps.mirror,
}
CLEANVISION = """
import json, sys
from cleanvision import Imagelab
lab = Imagelab(sys.argv[1], verbose=False)
lab.find_issues({"exact_duplicates": {}, "near_duplicates": {}}, n_jobs=1, verbose=False)
print(json.dumps([*lab.info["exact_duplicates"]["sets"], *lab.info["near_duplicates"]["sets"]]))
"""


def plant(folder: Path, data: Path) -> None:
    """Write every photo to `train` as N.jpg, and copies of some to `val` as N-CHANGE.jpg."""
    files = sorted(file for name in SETS for file in (data / name).rglob("*.jp*g"))
    photos = list({hashlib.sha256(file.read_bytes()).digest(): file for file in files}.values())
    chosen = np.random.default_rng(0).permutation(len(photos))[: COPIES_OF_EACH_KIND * len(CHANGES)].tolist()
    for split in "train", "val":
        (folder / split).mkdir()
    for number, photo in enumerate(photos):
        (folder / f"train/{number}.jpg").write_bytes(photo.read_bytes())
    for number, change in zip(chosen, list(CHANGES) * COPIES_OF_EACH_KIND, strict=True):
        upright = ImageOps.exif_transpose(Image.open(photos[number])).convert("RGB")
        CHANGES[change](upright).save(folder / f"val/{number}-{change}.jpg", quality=70)


def judged(name: str, groups: Iterable[Iterable[str]]) -> list[str]:
    """Count the copies that are grouped with their photo, and the pairs of different photos."""
    found, false = set(), set()
    for group in groups:
        names = [Path(file).stem.partition("-")[::2] for file in group]
        found |= {(number, change) for number, change in names if change and (number, "") in names}
        false |= {(one, other) for one, _ in names for other, _ in names if one < other}
    counts = Counter(change for _, change in found)
    return [name, *(f"{counts[change] / COPIES_OF_EACH_KIND:.0%}" for change in CHANGES), str(len(false))]


def with_tfprep(source: Path) -> list[list[str]]:
    from tfprep.images.decode import decode
    from tfprep.images.fingerprints import PictureThumbnail, fingerprints
    from tfprep.images.similar import similar_pairs

    leaks = tfprep.verify(tfprep.convert(source, fresh(BUILD / "leaks-out")), leaks=True).leaks
    # Pairs within train are no leaks, but would be false ones had the photos been divided.
    files = sorted((source / "train").iterdir())
    within = similar_pairs(
        fingerprints([PictureThumbnail.of(decode(file.read_bytes())) for file in files])
    ).tolist()
    return [*([a.file, b.file] for a, b in leaks), *([files[a].name, files[b].name] for a, b in within)]


def with_cleanvision(source: Path) -> list[list[str]]:
    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", "cleanvision"], check=True)

    python = made(BUILD / "cleanvision", install) / "bin/python"
    printed = subprocess.check_output([python, "-c", CLEANVISION, source], stderr=subprocess.DEVNULL)
    return json.loads(printed.splitlines()[-1])


def cpu_seconds(records: int) -> float:
    """Time the command on this many different 16x16 images."""
    folder = fresh(BUILD / "leaks-many")
    np.save(folder / "images.npy", np.random.default_rng(0).integers(0, 256, (records, 16, 16), np.uint8))
    data = tfprep.convert(folder / "images.npy", folder / "data", schema="raw", split="train=0.8,val=0.2")
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "tfprep", "verify", data, "--leaks"], check=True, stdout=sys.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leaks", description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_PHOTOS.parent, help="the public test data")
    parser.add_argument("--records", type=int, default=1_000_000, help="for the larger of the timed runs")
    options = parser.parse_args()
    source = made(BUILD / "leaks", partial(plant, data=options.data))
    rows = [judged("tfprep", with_tfprep(source)), judged("cleanvision", with_cleanvision(source))]
    photos = len(list((source / "train").iterdir()))
    print(markdown(["found", *CHANGES, f"false pairs among {photos:,} photos"], rows), flush=True)
    few, many = cpu_seconds(options.records // 10), cpu_seconds(options.records)
    print(
        f"\n{options.records:,} records took {many:.0f} s of CPU, {many / few:.1f}x a tenth of them."
        f" {machine()}"
    )


if __name__ == "__main__":
    main()
