"""Samples of one patient, video or picture stay on one side."""

import re
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfprep
from tests.support.converted import pngs
from tests.support.diagnostics import codes, said
from tests.support.sources import write
from tests.support.weeks import SPLIT, picture, splits_by_name
from tfprep.converter.history.digests import UNKNOWN
from tfprep.converter.plan.stratify import divide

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
    def convert(files, **options):
        rows = "".join(f"{name},{name[:3]},{name.split('/')[1].split('_')[0]}\n" for name in files)
        if by == "pattern":
            return tfprep.convert(write(source, files), out, **BY_PATIENT, **options)
        write(source, files | {"labels.csv": f"file,label,patient\n{rows}"})
        return tfprep.convert(source, out, split=SPLIT, group="patient", **options)

    source, out = tmp_path / "source", tmp_path / "out"
    assert list(convert(pngs(*SCANS)).manifest.splits["val"].class_counts.values()) == [4, 4]
    before = sides(out)
    assert sorted(map(sorted, before.values())) == [["train"]] * 8 + [["val"]] * 2
    assert convert(pngs(*SCANS, *(f"ill/p{n}_new.png" for n in range(10)))).warnings == ()
    assert sides(out) == before
    for path in source.glob("*/*"):  # Of most patients, nothing but the group is left to go by.
        path.unlink()
    later = {name.replace("_", "_later"): picture(100 + n) for n, name in enumerate(SCANS[8:])}
    convert(pngs(*SCANS[:8]) | later, overwrite=True)
    assert sides(out).items() <= before.items()


def scans_with_table(folder, names=SCANS):
    rows = "".join(f"{name},{name[:3]},{name.split('/')[1].split('_')[0]}\n" for name in names)
    return write(folder, pngs(*names) | {"labels.csv": f"file,label,patient\n{rows}"})


@pytest.mark.parametrize("memory", ["out", "lock"])
@pytest.mark.parametrize(
    ("first", "second", "missing"),
    [
        ({"group": "patient"}, {}, "--group patient"),
        ({"group_pattern": r"/(p\d+)_"}, {}, r"--group-pattern '/(p\d+)_'"),
        ({"group": "patient", "group_pattern": r"p\d"}, {"group_pattern": r"p\d"}, "--group patient"),
    ],
)
def test_leaving_out_a_flag_that_grouped_stops_the_run(tmp_path, memory, first, second, missing):
    source, out = scans_with_table(tmp_path / "source"), tmp_path / "out"
    convert = partial(tfprep.convert, source, split=SPLIT, lock=tmp_path / "l" if memory == "lock" else None)
    convert(out if memory == "out" else tmp_path / "first", **first)
    scans_with_table(source, [*SCANS, *(f"ill/p{n}_new.png" for n in range(10))])
    with pytest.raises(tfprep.UsageError, match=re.escape(f"made with {missing}. ") + ".*--resplit"):
        convert(out, **second)
    convert(out, **first)
    assert all(len(own) == 1 for own in sides(out).values())
    convert(out, **second, resplit=True)
    convert(out, **second)


def test_one_flag_that_groups_may_replace_the_other(tmp_path):
    source, out = scans_with_table(tmp_path / "source"), tmp_path / "out"
    tfprep.convert(source, out, split=SPLIT, group="patient")
    assert tfprep.convert(source, out, **BY_PATIENT).warnings == ()


def test_the_lock_overrides_the_grouping_in_out(tmp_path):
    convert = partial(tfprep.convert, write(tmp_path / "source", pngs(*SCANS)), lock=tmp_path / "l")
    convert(tmp_path / "mine", **BY_PATIENT)
    convert(tmp_path / "theirs", split=SPLIT, resplit=True)
    assert codes(convert(tmp_path / "mine").warnings) == ["LOCK_MOVES_SAMPLES"]


def test_a_lock_of_version_1_shows_that_it_had_groups(tmp_path):
    source, lock = write(tmp_path / "source", pngs(*SCANS)), tmp_path / "l"
    tfprep.convert(source, tmp_path / "first", **BY_PATIENT, lock=lock)
    lines = [line for line in lock.read_text().splitlines() if not line.startswith(("#", "group"))]
    lock.write_text("\n".join(["# tfprep lock 1: class ids and splits.", *lines]))
    with pytest.raises(tfprep.UsageError, match="made with --group or --group-pattern"):
        tfprep.convert(source, tmp_path / "out", lock=lock)
    assert tfprep.convert(source, tmp_path / "out", **BY_PATIENT, lock=lock).added == {"train": 0, "val": 0}


def test_the_copies_that_names_show_need_no_flag_later(tmp_path):
    names = [f"{'ab'[n // 10]}/{n // 2}_jpg.rf.{n:032x}.png" for n in range(20)]
    source = write(tmp_path / "source", pngs(*names))
    tfprep.convert(source, tmp_path / "out", split=SPLIT, lock=tmp_path / "l")
    write(source, {"a/new.png": picture(100)})
    assert tfprep.convert(source, tmp_path / "out", split=SPLIT).warnings == ()
    assert tfprep.convert(source, tmp_path / "clean", lock=tmp_path / "l").warnings == ()


def test_a_group_that_an_earlier_run_divided_stops_the_run_and_resplit_joins_it(tmp_path):
    source, out = write(tmp_path / "source", pngs(*SCANS)), tmp_path / "out"
    tfprep.convert(source, out, split=SPLIT)
    before, divided = splits_by_name(out), [name for name, own in sides(out).items() if len(own) > 1]
    with pytest.raises(tfprep.DataError, match="--resplit") as refusal:
        tfprep.convert(source, out, **BY_PATIENT)
    assert divided
    assert all(f"'{name}' (train and val)" in str(refusal.value) for name in divided)
    assert codes(tfprep.convert(source, out, **BY_PATIENT, keep_leaks=True).remarks) == [
        "GROUPS_ACROSS_SPLITS"
    ]
    assert splits_by_name(out) == before
    assert tfprep.convert(source, out, **BY_PATIENT, resplit=True).warnings == ()
    assert all(len(own) == 1 for own in sides(out).values())


def test_a_group_in_two_of_the_sources_own_splits_needs_keep_leaks(tmp_path):
    source = write(tmp_path / "source", pngs("train/p1_a.png", "train/p2_a.png", "val/p2_b.png", "val/x.png"))
    with pytest.raises(tfprep.DataError, match=r"1 group.*'p2' \(train and val\).*--keep-leaks"):
        tfprep.convert(source, tmp_path / "out", group_pattern=r"p\d")
    result = tfprep.convert(source, tmp_path / "out", group_pattern=r"p\d", keep_leaks=True)
    assert result.manifest.records == 4
    assert "val/x.png" in said(result.warnings, "PATHS_WITHOUT_GROUP")


def test_a_pattern_that_misses_a_path_cannot_pass_the_sources_own_splits(tmp_path):
    names = [*(f"train/p{number}_a.png" for number in range(8)), "train/p_9_a.png", "val/p9_b.png"]
    source = write(tmp_path / "source", pngs(*names))
    with pytest.raises(tfprep.UsageError, match=r"misses 1 of 10 paths, such as train/p_9_a"):
        tfprep.convert(source, tmp_path / "out", group_pattern=r"p\d")
    assert tfprep.convert(source, tmp_path / "out", group_pattern=r"p\d|$").manifest.records == 10


@pytest.mark.parametrize(
    ("others", "advice"),
    [
        (["Patient3_z.png"], r"\(\?i\)"),
        (["patient_3_z.png"], "Correct it"),
        ([f"web{number}.png" for number in range(6)], "Correct it"),
    ],
)
def test_a_pattern_that_misses_paths_stops_until_it_allows_them(tmp_path, others, advice):
    names = [f"patient{patient}_{scan}.png" for patient in range(6) for scan in "ab"]
    source = write(tmp_path / "source", {name: picture(at) for at, name in enumerate([*names, *others])})
    options = {"split": "train=0.5,val=0.5", "workers": 1}
    with pytest.raises(tfprep.UsageError, match=rf"{others[0]}\. .*{advice}.*\|\$$"):
        tfprep.convert(source, tmp_path / "out", group_pattern=r"patient(\d+)", **options)
    result = tfprep.convert(source, tmp_path / "out", group_pattern=r"(?i)patient(\d+)|$", **options)
    assert "PATHS_WITHOUT_GROUP" not in codes(result.warnings)
    splits = splits_by_name(tmp_path / "out")
    assert all(splits[f"patient{patient}_a.png"] == splits[f"patient{patient}_b.png"] for patient in range(6))


def test_files_that_are_numbered_anew_follow_their_groups(tmp_path):
    def convert(scans):
        pictures = [(patient, 100 * patient + scan) for patient in range(10) for scan in range(scans)]
        files = {f"{place}.png": picture(number) for place, (_, number) in enumerate(pictures)}
        rows = "".join(f"{place}.png,ill,p{patient}\n" for place, (patient, _) in enumerate(pictures))
        source = write(tmp_path / "source", files | {"labels.csv": f"file,label,patient\n{rows}"})
        tfprep.convert(source, tmp_path / "out", split=SPLIT, group="patient")
        return {(int(name[:-4]) // scans, split) for name, split in splits_by_name(tmp_path / "out").items()}

    assert convert(3) == convert(4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": SPLIT, "group_pattern": "nobody"}, "misses 40 of 40 paths"),
        ({"split": SPLIT, "group_pattern": "p[0-3]"}, "misses 24 of 40 paths"),
        ({"split": SPLIT, "group_pattern": "(p"}, "no regular expression"),
        ({"split": SPLIT, "group_pattern": "png"}, "leaves val empty: it has only 1 group"),
        ({"group_pattern": "p"}, "Add --split"),
    ],
)
def test_groups_that_cannot_work_are_refused(tmp_path, options, message):
    with pytest.raises(tfprep.TfprepError, match=message):
        tfprep.convert(write(tmp_path / "source", pngs(*SCANS)), tmp_path / "out", **options)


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
