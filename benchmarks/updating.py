"""Measure what a second run costs once a few photos have been added."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.data import BUILD, DEFAULT_FASHION, DEFAULT_PHOTOS, Data, fresh
from benchmarks.measure import BenchmarkError, cpu_seconds, tfprep
from benchmarks.table import duration

PHOTOS = 5_000
ADDED_SHARE = 0.01
COST_SHARE = 0.25


def added_photos(scale: float) -> Iterator[tuple[str, str, str, bool]]:
    """Yield the claim that adding 1% takes at most a quarter of the first run's CPU time."""
    photos = Data(DEFAULT_PHOTOS, DEFAULT_FASHION, scale).photos(round(PHOTOS * (1 + ADDED_SHARE)))
    files = sorted(photos.glob("*/*"), key=lambda file: file.name)
    before = min(round(len(files) / (1 + ADDED_SHARE)), len(files) - 1)
    work = fresh(BUILD / "updating")
    _copy(files[:before], work / "photos")
    first, _ = _convert(work, "out")
    _copy(files[before:], work / "photos")
    second, reused = _convert(work, "out")
    _convert(work, "clean")
    if reused != before:
        raise BenchmarkError(f"The second run reused {reused:,} of {before:,} images.")
    if (work / "out/manifest.json").read_bytes() != (work / "clean/manifest.json").read_bytes():
        raise BenchmarkError("The second run's shards have other checksums than those of a clean build.")
    shutil.rmtree(work)
    yield (
        f"adding {len(files) - before:,} photos to {before:,}, at `--size 224`",
        f"{second / first:.0%} of the first run's CPU time ({duration(second)} against {duration(first)})",
        f"{COST_SHARE:.0%}",
        second <= COST_SHARE * first,
    )


def _copy(files: list[Path], source: Path) -> None:
    for file in files:
        (source / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, source / file.parent.name / file.name)


def _convert(work: Path, out: str) -> tuple[float, int]:
    """Return the CPU seconds of a run and its workers, and the number of images that it reused."""
    options = "--size", "224", "--split", "train=0.8,val=0.2", "--lock", work / "splits.lock", "--json"
    seconds, run = cpu_seconds(tfprep("convert", work / "photos", work / out, *options))
    return seconds, json.loads(run.stdout)["reused"]
