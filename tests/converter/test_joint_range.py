"""One value range serves the arrays and the files of a dataset."""

import numpy as np
import pytest

import tfprep
from tests.support.pictures import ramp, tiff
from tests.support.sources import npz, write
from tfprep.errors import DataError


def convert(tmp_path, array, file, **options):
    write(tmp_path, {"a.npz": npz(x=array[np.newaxis], y=np.array([0])), "b/0/1.tif": tiff(file)})
    sources = {"train": tmp_path / "a.npz", "val": tmp_path / "b"}
    return tfprep.convert(sources, tmp_path / "out", workers=1, **options)


@pytest.mark.parametrize(
    ("array", "file", "peaks"),
    [
        (ramp(0, 1000), ramp(0, 4000), [62, 250]),
        (ramp(0, 4000), ramp(0, 1000), [250, 62]),
        (ramp(0, 250, np.int32), ramp(0, 4000), [15, 250]),
    ],
)
def test_arrays_and_files_are_measured_together(tmp_path, array, file, peaks):
    result = convert(tmp_path, array, file)
    assert str(result.manifest.recipe.value_range) == "0:4095"
    assert [tfprep.samples(result, split=split)[0]["image"].max() for split in ("train", "val")] == peaks
    assert not result.warnings


def test_the_range_named_for_negative_floats_covers_the_files(tmp_path):
    with pytest.raises(DataError, match="--value-range -1000:4000"):
        convert(tmp_path, ramp(-1000, 1000, np.float32), ramp(0, 4000))
