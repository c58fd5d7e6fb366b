"""Time `convert` beside an earlier commit's: `python -m benchmarks.earlier COMMIT`."""

import argparse
import io
import random
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.data import BUILD, DEFAULT_FASHION, DEFAULT_PHOTOS, Data, fresh
from benchmarks.measure import ROOT, measure
from benchmarks.table import duration, markdown

_RAW = "--schema", "raw"
SOURCES: list[tuple[str, Callable[[Data], Path], tuple[str, ...]]] = [
    ("60,000 of Fashion-MNIST to `raw` shards", Data.fashion, _RAW),
    ("the same, gzipped", Data.fashion, (*_RAW, "--compression", "gzip")),
    ("60,000 small PNG files", Data.pngs, ()),
    ("3,000 photos", Data.photos, ()),
    ("3,000 photos at `--size 224`", Data.photos, ("--size", "224")),
    ("400 photos", lambda data: data.photos(400), ()),
]
_RUN_IN = "import sys; sys.path.insert(0, sys.argv.pop(1)); from tfprep.cli.app import main; main()"


def checked_out(commit: str) -> Path:
    """Return a folder that holds the package as it was at a commit."""
    folder = fresh(BUILD / "earlier")
    archive = subprocess.check_output(["git", "archive", commit, "tfprep"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder


def compare(trees: list[Path], source: Path, options: tuple[str, ...], runs: int) -> list[list[float]]:
    """Return each tree's seconds, without a first run that compiles it.

    The order and the pauses are random. With fixed turns, the same tree can be the slower in every pair.
    """
    out = BUILD / "earlier-out"
    seconds: dict[Path, list[float]] = {tree: [] for tree in trees}
    for _ in range(runs + 1):
        for tree in random.sample(trees, len(trees)):
            shutil.rmtree(out, ignore_errors=True)
            time.sleep(random.uniform(0, 0.3))
            run = measure([sys.executable, "-c", _RUN_IN, tree, "convert", source, out, *options])
            seconds[tree].append(run.seconds)
    return [seconds[tree][1:] for tree in trees]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--runs", type=int, default=21)
    arguments = parser.parse_args()
    data = Data(DEFAULT_PHOTOS, DEFAULT_FASHION, 1)
    trees = [checked_out(arguments.commit), ROOT]
    rows = []
    for title, source, options in SOURCES:
        before, now = compare(trees, source(data), options, arguments.runs)
        ratios = [new / old for old, new in zip(before, now, strict=True)]
        low, middle, high = statistics.quantiles(ratios, n=4)
        times = [duration(statistics.median(seconds)) for seconds in (before, now)]
        rows.append([title, *times, f"{middle:.2f}x ({low:.2f} to {high:.2f})"])
        print(" | ".join(rows[-1]), file=sys.stderr)
    print(markdown(["`convert` of", arguments.commit, "now", "ratio (quartiles)"], rows))


if __name__ == "__main__":
    main()
