"""Samples of one patient, video or picture stay on one side."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfprep
from tests.support.converted import pngs
from tests.support.diagnostics import codes
from tests.support.pictures import noise, saved
from tests.support.sources import write
from tests.support.weeks import SPLIT, picture, splits_by_name
from tfprep.converter.history.digests import UNKNOWN
from tfprep.converter.plan.stratify import divide
from tfprep.images.resize import resize

pytestmark = pytest.mark.usefixtures("in_process")

SCANS = [f"{('ill', 'well')[scan % 2]}/p{patient}_{scan}.png" for patient in range(10) for scan in range(4)]
BY_PATIENT = {"split": SPLIT, "group_pattern": r"/(p\d+)_"}


def sides(out):
    found = defaultdict(set)
    for name, split in splits_by_name(out).items():
        found[name.partition("/")[2].partition("_")[0]].add(split)
    return found


@pytest.mark.parametrize("by", ["pattern", "column"])
def test_a_group_stays_on_one_side_and_new_members_join_it(tmp_path, by):
    def convert(files):
        rows = "".join(f"{name},{name[:3]},{name.split('/')[1].split('_')[0]}\n" for name in files)
        if by == "pattern":
            return tfprep.convert(write(source, files), out, **BY_PATIENT)
        write(source, files | {"labels.csv": f"file,label,patient\n{rows}"})
        return tfprep.convert(source, out, split=SPLIT, group="patient")

    source, out = tmp_path / "source", tmp_path / "out"
    assert list(convert(pngs(*SCANS)).manifest.splits["val"].class_counts.values()) == [4, 4]
    before = sides(out)
    assert sorted(map(sorted, before.values())) == [["train"]] * 8 + [["val"]] * 2
    assert convert(pngs(*SCANS, *(f"ill/p{n}_new.png" for n in range(10)))).warnings == ()
    assert sides(out) == before
    for path in source.glob("*/*"):  # Nothing but the group is left to go by.
        path.unlink()
    convert({name.replace("_", "_later"): picture(100 + n) for n, name in enumerate(SCANS[4:])})
    assert sides(out).items() <= before.items()


def test_a_group_that_an_earlier_run_divided_is_named_and_resplit_joins_it(tmp_path):
    source, out = write(tmp_path / "source", pngs(*SCANS)), tmp_path / "out"
    tfprep.convert(source, out, split=SPLIT)
    before, divided = splits_by_name(out), [name for name, own in sides(out).items() if len(own) > 1]
    [warning] = tfprep.convert(source, out, **BY_PATIENT).warnings
    assert divided
    assert all(f"'{name}' (train and val)" in warning for name in divided)
    assert (warning.code, "--resplit" in warning) == ("GROUPS_ACROSS_KEPT_SPLITS", True)
    assert splits_by_name(out) == before
    assert tfprep.convert(source, out, **BY_PATIENT, resplit=True).warnings == ()
    assert all(len(own) == 1 for own in sides(out).values())


def test_a_group_in_two_of_the_sources_own_splits_is_named(tmp_path):
    source = write(tmp_path / "source", pngs("train/p1_a.png", "train/p2_a.png", "val/p2_b.png", "val/x.png"))
    warnings = tfprep.convert(source, tmp_path / "out", group_pattern=r"p\d").warnings
    unmatched, divided = warnings
    assert codes(warnings) == ["PATHS_WITHOUT_GROUP", "GROUPS_ACROSS_SOURCE_SPLITS"]
    assert all(text in unmatched for text in ("1 path", "val/x.png"))
    assert all(text in divided for text in ("1 group", "'p2' (train and val)"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": SPLIT, "group_pattern": "nobody"}, "matches no path"),
        ({"split": SPLIT, "group_pattern": "(p"}, "no regular expression"),
        ({"split": SPLIT, "group_pattern": "png"}, "leaves val empty: it has only 1 group"),
        ({"group_pattern": "p"}, "Add --split"),
    ],
)
def test_groups_that_cannot_work_are_refused(tmp_path, options, message):
    with pytest.raises(tfprep.TfprepError, match=message):
        tfprep.convert(write(tmp_path / "source", pngs(*SCANS)), tmp_path / "out", **options)


def test_near_copies_stay_together(tmp_path):
    files = {"a/broken.png": b"no image"}
    for number in range(12):
        pixels = resize(noise(9, 12, 3, seed=number), (96, 128), "bicubic")
        files[f"a/{number}_.png"] = saved(pixels, "PNG")
        files[f"a/{number}_small.jpg"] = saved(resize(pixels, (70, 90), "bilinear"), "JPEG", quality=70)
        files[f"a/{number}_mirrored.jpg"] = saved(np.ascontiguousarray(pixels[:, ::-1]), "JPEG")
    tfprep.convert(
        write(tmp_path / "source", files), tmp_path / "out", split="a=0.5,b=0.5", group_similar=True
    )
    assert sorted(map(sorted, sides(tmp_path / "out").values())) == [["a"]] * 6 + [["b"]] * 6


@given(st.lists(st.integers(2, 30), min_size=3, max_size=60), st.integers(1, 40), st.integers(0, 9))
def test_groups_of_any_size_fill_every_split_near_its_share(sizes, classes, seed):
    leaders = np.repeat(np.cumsum(sizes) - sizes, sizes)
    strata = (leaders + np.random.default_rng(seed).integers(0, 1 + seed % 3, len(leaders))) % classes
    shares = [0.6, 0.2, 0.2]
    splits = divide(strata, leaders, np.full(len(leaders), UNKNOWN), shares, seed, grouped=True)
    counts = np.bincount(splits, minlength=3)
    assert (splits == splits[leaders]).all()
    assert counts.all()
    assert np.abs(counts - np.multiply(shares, len(leaders))).max() <= 2 * max(sizes) + 0.1 * len(leaders)
