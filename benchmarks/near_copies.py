"""Measure what keeping near-copies together adds to the CPU time of `--split`."""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.data import BUILD, Data, fresh, made
from benchmarks.measure import cpu_seconds, tfprep
from benchmarks.table import duration, markdown

NAME = "near-copies"
MOST_COST = 1.6
SPLIT = "--split", "train=0.8,val=0.2"


def resaved(data: Data, ending: str, count: int, size: tuple[int, int] | None = None) -> Path:
    """Class folders of the photos in another format or size. Grain makes each differ, and costs to decode."""
    count = max(20, round(count * data.scale))

    def make(folder: Path) -> None:
        photos = sorted(data.photos().glob("*/*"), key=lambda file: file.name)
        random = np.random.default_rng(0)
        for number in range(count):
            with Image.open(photos[number % len(photos)]) as photo:
                pixels = np.asarray(photo.convert("RGB").resize(size or photo.size))
            grain = random.integers(-3, 4, (*pixels.shape[:2], 1), np.int16)
            file = folder / f"class-{number % 2}" / f"{number:07d}.{ending}"
            file.parent.mkdir(exist_ok=True)
            Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(file, quality=90)

    return made(data.folder / f"{ending}-{count}-{size[0] if size else 'whole'}", make)


_SMALL_JPEGS = partial(resaved, ending="jpg", count=20_000, size=(64, 64))
_LARGE_JPEGS = partial(resaved, ending="jpg", count=60, size=(4000, 3000))
_PNG_PHOTOS = partial(resaved, ending="png", count=600)

SOURCES: list[tuple[str, Callable[[Data], Path], tuple[str, ...]]] = [
    ("60,000 of Fashion-MNIST, to `raw` shards", Data.fashion, ("--schema", "raw")),
    ("60,000 PNGs of 28x28, stored", Data.pngs, ()),
    ("20,000 JPEGs of 64x64, stored", _SMALL_JPEGS, ()),
    ("3,000 photos, stored", Data.photos, ()),
    ("3,000 photos, at `--size 224`", Data.photos, ("--size", "224")),
    ("60 JPEGs of 12 megapixels, stored", _LARGE_JPEGS, ()),
    ("600 photos as PNG, stored", _PNG_PHOTOS, ()),
]


def compare(source: Path, options: tuple[str, ...], runs: int) -> tuple[float, float]:
    """Return the least CPU seconds with near-copies and without. The two take turns."""
    out = fresh(BUILD / NAME)
    seconds: dict[str, list[float]] = {"--group-similar": [], "--no-group-similar": []}
    for _ in range(runs):
        for flag, own in seconds.items():
            own.append(cpu_seconds(tfprep("convert", source, out, *SPLIT, *options, flag))[0])
            shutil.rmtree(out)
    return min(seconds["--group-similar"]), min(seconds["--no-group-similar"])


def costs(data: Data, runs: int) -> str:
    """Return a table with a row for each source."""
    rows = []
    for title, source, options in SOURCES:
        grouped, plain = compare(source(data), options, runs)
        verdict = "met" if grouped <= MOST_COST * plain else "missed"
        cost = f"{grouped / plain:.2f}x"
        rows.append([title, duration(grouped), duration(plain), cost, f"{MOST_COST}x, {verdict}"])
        print(" | ".join(rows[-1]), file=sys.stderr)
    return markdown(["`--split` of", "CPU time", "with `--no-group-similar`", "cost", "target"], rows)
