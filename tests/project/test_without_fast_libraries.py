"""Where isal and the SIMD resizer have no wheels, zlib and Pillow do their work."""

import gzip
import os
import subprocess
import sys

import numpy as np

import tfprep
from tests.support.masks import bands, pairs
from tests.support.pictures import distance
from tests.support.sources import write, zipped

ABSENT = {f"{name}.py": "raise ImportError" for name in ("isal", "cykooz_resizer")}


def test_an_archive_of_pngs_and_masks_converts_to_the_same_pixels(tmp_path):
    source = write(tmp_path, {"s.zip": zipped(pairs(a=bands(0, 1), b=bands(1, 0)))}) / "s.zip"
    path = os.pathsep.join([str(write(tmp_path / "absent", ABSENT)), *sys.path])
    flags = "--size", "10", "--compression", "gzip", "--workers", "1"
    command = [sys.executable, "-m", "tfprep", "convert", source, tmp_path / "slow", *flags]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    tfprep.convert(source, tmp_path / "fast", size=10, workers=1)

    [shard] = (tmp_path / "slow").glob("*.gz")
    assert gzip.decompress(shard.read_bytes())
    [slow], [fast] = (tfprep.batches(tmp_path / name, shuffle=False) for name in ("slow", "fast"))
    assert distance(slow["image"], fast["image"]).max() <= 1
    assert np.array_equal(slow["mask"], fast["mask"])
