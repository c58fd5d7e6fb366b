"""Run tfprep and its peers in turns on the same data and cores, check their output, and print a table.

Batches and predict_bytes are timed inside the process, after a warm-up. All else is the whole process.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks import facts, near_copies
from benchmarks.data import DEFAULT_FASHION, DEFAULT_PHOTOS, Data, fresh
from benchmarks.jobs import JOBS, OUT
from benchmarks.measure import BenchmarkError, Run, measure
from benchmarks.model import BARE_LOOP, ONE_THREAD, Job, Target
from benchmarks.table import duration, machine, markdown, megabytes, rate

HEADER = ["job", "tfprep", "peers", "bare loop", "against the fastest peer", "target"]
NAMES = [*JOBS, near_copies.NAME]


def race(job: Job, rounds: int) -> dict[str, list[Run]]:
    """Each entry's runs. Who goes first rotates, and everyone's first output is checked."""
    runs: dict[str, list[Run]] = {entry.name: [] for entry in job.entries}
    expected = job.expected
    for number in range(rounds * job.repeats):
        first = number % len(job.entries)
        for entry in job.entries[first:] + job.entries[:first]:
            if entry.once and number:
                continue
            fresh(OUT)
            os.sync()  # Or one program would wait for the disk to take what the last one wrote.
            run = measure(entry.command)
            print(f"  {entry.name}: {duration(run.seconds)}, {megabytes(run.peak_bytes)}", file=sys.stderr)
            if number == 0:
                found = entry.found(run)
                expected = expected or found
                facts.require(found, expected, entry.name, entry.slack)
            runs[entry.name].append(run)
    shutil.rmtree(OUT)
    return runs


def warm_up() -> None:
    """Compile the libraries and bring them into the file cache, so that no first run pays for it."""
    measure([sys.executable, "-c", "from tfprep import *; import tensorflow, keras"])


def row(job: Job, runs: dict[str, list[Run]]) -> list[str]:
    def shown(seconds: float) -> str:
        return rate(job.expected["records"] / seconds) if job.as_rate else duration(seconds)

    times = {name: median(run.seconds for run in runs[name]) for name in runs}
    cells = {
        name: f"{shown(times[name])}, {megabytes(max(run.peak_bytes for run in runs[name]))}" for name in runs
    }
    ours, *peers = (name for name in runs if name != BARE_LOOP)
    rivals = [name for name in peers if name != ONE_THREAD]
    fastest = min(rivals, key=times.__getitem__)
    floor = measure(job.codecs).seconds if job.codecs else times.get(BARE_LOOP)

    def verdict(target: Target) -> str:
        ratio = times[target.against or fastest] / times[ours]
        outcome = "met" if ratio >= target.ratio else "missed"
        if target.against in (None, fastest):
            return f"{target.ratio:.2g}x, {outcome}"
        return f"{target.ratio:.2g}x {target.against}, {outcome} ({ratio:.2f}x)"

    return [
        job.title,
        cells[ours],
        "; ".join(f"{name} {cells[name]}" for name in peers),
        shown(floor) if floor else "",
        f"{times[fastest] / times[ours]:.2f}x",
        "; ".join(map(verdict, job.targets)),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="of each program (default: 3)")
    parser.add_argument(
        "--photos", type=Path, default=DEFAULT_PHOTOS, metavar="DIR", help="any tree of JPEGs"
    )
    parser.add_argument("--fashion", type=Path, default=DEFAULT_FASHION, metavar="DIR", help="its IDX files")
    parser.add_argument("--scale", type=float, default=1, help="the share of the data to use, for a trial")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(NAMES):
        parser.error(f"there is no job {min(unknown)}; choose from {', '.join(NAMES)}")
    if options.runs < 1 or not 0.001 <= options.scale <= 1:
        parser.error("--runs must be at least 1, and --scale from 0.001 to 1")

    data, rows, failed = Data(options.photos, options.fashion, options.scale), [], False
    names = options.jobs or NAMES
    races = [name for name in names if name in JOBS]
    if races:
        warm_up()
    for name in races:
        print(name, file=sys.stderr)
        try:
            job = JOBS[name](data)
            rows.append(row(job, race(job, options.runs)))
            print(" | ".join(rows[-1]), file=sys.stderr)
        except BenchmarkError as error:
            print(error, file=sys.stderr)
            rows.append([name, "failed", *[""] * (len(HEADER) - 2)])
            failed = True
    if races:
        print(markdown(HEADER, rows))
        print(f"\nMedian of {options.runs} runs, and peak memory of all processes together. {machine()}\n")
    if near_copies.NAME in names:
        print(near_copies.costs(data, options.runs))
        print(f"\nThe least of {options.runs} runs. {machine()}")
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchmarkError as error:
        sys.exit(str(error))
