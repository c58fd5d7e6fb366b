"""Measure the share of each batching job's CPU time for which it holds the GIL.

py-spy samples the job while it runs on one thread, and counts the samples in which that thread has the lock.
"""

import argparse
import sysconfig
from pathlib import Path

from benchmarks.batch_jobs import shards_for
from benchmarks.data import BUILD, DEFAULT_FASHION, DEFAULT_PHOTOS, Data, fresh
from benchmarks.measure import contender, measure
from benchmarks.table import machine, markdown

_SAMPLES_A_SECOND = 200
_EPOCHS = {"crops": 10, "photos": 10, "small": 50, "raw-crops": 20, "raw": 200, "pngs": 1}
"""Enough for some hundreds of samples with the lock held, but for PNGs, which are decoded only once."""


def share(data: Data, kind: str) -> float:
    folder = fresh(BUILD / "gil")
    stacks, result = folder / "stacks.txt", folder / "cpu.txt"
    spy = [Path(sysconfig.get_path("scripts"), "py-spy"), "record", "--gil", "--nonblocking"]
    spy += ["--rate", _SAMPLES_A_SECOND, "--format", "raw", "--output", stacks, "--"]
    measure(spy + contender("with_tfprep", "cpu_time", shards_for(data, kind), _EPOCHS[kind], kind, result))
    # Each line is a stack and its count. Those of the main thread are mostly imports.
    held = sum(int(line.split()[-1]) for line in stacks.read_text().splitlines() if "threads.py" in line)
    return held / _SAMPLES_A_SECOND / float(result.read_text())


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.gil", description=__doc__).parse_args()
    data = Data(DEFAULT_PHOTOS, DEFAULT_FASHION, 1)
    shares = {kind: share(data, kind) for kind in _EPOCHS}
    rows = [[kind, f"{held:.1%}", f"{1 / held:.0f}x"] for kind, held in shares.items()]
    print(markdown(["job", "GIL held", "most gain from threads"], rows), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
