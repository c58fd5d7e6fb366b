"""No picture is on two sides, whether `--split` or the source divides."""

import shutil
from collections import defaultdict

import numpy as np
import pytest

import tfprep
from tests.support.converted import arrays, dataset, raw, report
from tests.support.diagnostics import codes, said
from tests.support.pictures import noise, saved
from tests.support.sources import parquet, write
from tests.support.weeks import SPLIT, photos, picture, splits_by_name
from tfprep.converter.plan import comparing
from tfprep.images.resize import resize

pytestmark = pytest.mark.usefixtures("in_process")

HALVES = "a=0.5,b=0.5"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def scene(number, size=(96, 128)):
    return resize(noise(9, 12, 3, seed=number), size, "bicubic")


def originals(numbers):
    return {f"{number}_.png": saved(scene(number), "PNG") for number in numbers}


def copies(numbers):
    files = {}
    for number in numbers:
        files[f"{number}_small.jpg"] = saved(scene(number, (70, 90)), "JPEG", quality=70)
        files[f"{number}_mirrored.jpg"] = saved(np.ascontiguousarray(scene(number)[:, ::-1]), "JPEG")
    return files


def sides(out):
    """The splits of each picture's files."""
    found = defaultdict(set)
    for name, split in splits_by_name(out).items():
        found[name.partition("_")[0]].add(split)
    return found


def count_apart(out):
    return sum(len(splits) > 1 for splits in sides(out).values())


def counts(result):
    return {name: split.records for name, split in result.manifest.splits.items()}


@pytest.mark.parametrize("as_records", [False, True])
def test_near_copies_stay_together(tmp_path, out, as_records):
    source = write(tmp_path / "source", originals(range(12)) | copies(range(12)) | {"x.png": b"no image"})
    if as_records:
        source = tfprep.convert(source, tmp_path / "records").out
    assert tfprep.convert(source, out, split=HALVES).warnings == ()
    assert sorted(map(sorted, sides(out).values())) == [["a"]] * 6 + [["b"]] * 6


def test_copies_that_roboflow_names_stay_together(tmp_path, out):
    files = {f"{number // 3}_jpg.rf.{number * 7919:032x}.png": picture(number) for number in range(36)}
    tfprep.convert(write(tmp_path / "source", files), out, split=HALVES)
    assert sorted(map(sorted, sides(out).values())) == [["a"]] * 6 + [["b"]] * 6


def test_a_later_copy_joins_its_original_and_only_new_files_are_looked_at(tmp_path, out, monkeypatch):
    source = write(tmp_path / "source", originals(range(12)))
    tfprep.convert(source, out, split=HALVES)
    before, seen, fingerprint = sides(out), [], comparing.fingerprint_files

    def watched(files, *arguments, **options):
        seen.extend(files)
        return fingerprint(files, *arguments, **options)

    monkeypatch.setattr(comparing, "fingerprint_files", watched)
    tfprep.convert(write(source, copies(range(12))), out, split=HALVES)
    assert sides(out) == before
    assert sorted(seen) == sorted(copies(range(12)).values())


def test_pictures_that_are_all_saved_again_under_other_names_keep_their_splits(tmp_path, out):
    source = write(tmp_path / "source", originals(range(12)))
    tfprep.convert(source, out, split=HALVES)
    before = sides(out)
    shutil.rmtree(source)
    write(source, {f"{number}_.jpg": saved(scene(number), "JPEG") for number in range(15)})
    assert tfprep.convert(source, out, split=HALVES).kept == {"a": 6, "b": 6}
    assert before.items() < sides(out).items()


def test_copies_that_an_earlier_run_divided_keep_their_splits_until_resplit(tmp_path, out):
    source = write(tmp_path / "source", originals(range(12)) | copies(range(12)))
    tfprep.convert(source, out, split=HALVES, group_similar=False)
    before = splits_by_name(out)
    assert count_apart(out)
    assert codes(tfprep.convert(source, out, split=HALVES).warnings) == ["COPIES_ACROSS_KEPT_SPLITS"]
    assert splits_by_name(out) == before
    assert tfprep.convert(source, out, split=HALVES, resplit=True).warnings == ()
    assert not count_apart(out)


@pytest.mark.parametrize("options", [{}, {"size": 16}, {"size": 16, "schema": "raw"}], ids=str)
def test_looking_for_copies_changes_no_byte_where_there_are_none(tmp_path, out, options):
    files = originals(range(6)) | {f"{number}.jpg": saved(scene(number), "JPEG") for number in range(6, 12)}
    source = write(tmp_path / "source", files)
    tfprep.convert(source, out, split=HALVES, **options)
    tfprep.convert(source, tmp_path / "plain", split=HALVES, group_similar=False, **options)
    assert dataset(out) == dataset(tmp_path / "plain")


def test_too_few_pictures_to_divide_without_a_leak_stop_the_run(tmp_path, out):
    source = write(tmp_path / "source", originals([0]) | copies([0]))
    with pytest.raises(tfprep.DataError, match="--no-group-similar"):
        tfprep.convert(source, out, split=HALVES)
    assert sorted(counts(tfprep.convert(source, out, split=HALVES, group_similar=False)).values()) == [1, 2]


def frames(number, count):
    pixels = scene(number).astype(np.int16)
    shaken = (pixels + noise(*pixels.shape, seed=frame) // 64 for frame in range(count))
    files = (saved(frame.clip(0, 255).astype(np.uint8), "JPEG") for frame in shaken)
    return {f"{number}_{frame}.jpg": file for frame, file in enumerate(files)}


def test_many_copies_stay_together_where_one_split_has_room_for_them(tmp_path, out):
    source = write(tmp_path / "source", frames(0, 14) | originals(range(1, 7)))
    assert counts(tfprep.convert(source, out, split=SPLIT)) == {"train": 16, "val": 4}
    assert not count_apart(out)


def test_a_class_whose_pictures_all_look_alike_is_still_divided(tmp_path, out):
    result = tfprep.convert(write(tmp_path / "source", frames(0, 20)), out, split=SPLIT)
    assert (counts(result), result.warnings) == ({"train": 16, "val": 4}, ())
    assert "LOOK_ALIKES" in codes(result.remarks)


def as_folders(folder, train, test):
    files = {f"train/a/{number}.png": picture(number) for number in train}
    return write(folder, files | {f"test/a/copy-{number}.png": picture(number) for number in test})


def as_parquet(folder, train, test):
    def table(numbers):
        return parquet(image=list(map(picture, numbers)), label=["a"] * len(numbers))

    return write(folder, {"train.parquet": table(train), "test.parquet": table(test)})


def as_records(folder, train, test):
    return tfprep.convert(as_folders(folder / "photos", train, test), folder / "data", keep_leaks=True).out


@pytest.mark.parametrize("as_source", [as_folders, as_parquet, as_records])
def test_a_training_image_that_is_held_out_too_is_left_out_and_reported(tmp_path, out, as_source):
    source = as_source(tmp_path / "source", range(20), range(12, 24))
    assert counts(tfprep.convert(source, out)) == {"train": 12, "test": 12}
    assert [line["action"] for line in report(out)] == ["duplicate"] * 8
    assert counts(tfprep.convert(source, out, keep_leaks=True)) == {"train": 20, "test": 12}


def test_rows_of_arrays_that_are_held_out_too_are_left_out(tmp_path, out):
    rows = noise(10, 4, 4)
    source = arrays(tmp_path / "a.npz", [0] * 8, x_train=rows[:8], x_test=rows[6:], y_test=np.zeros(4, int))
    assert counts(raw(source, out)) == {"train": 6, "test": 4}


def test_a_train_split_that_is_all_held_out_names_keep_leaks(tmp_path, out):
    with pytest.raises(tfprep.DataError, match="--keep-leaks"):
        tfprep.convert(as_folders(tmp_path / "source", range(4), range(4)), out)


def test_keep_leaks_follows_lists_that_share_an_image(tmp_path, out):
    lists = {"train.txt": "cat/0.png\ncat/1.png\ncat/2.png\n", "val.txt": "cat/2.png\ncat/3.png\n"}
    source = write(photos(tmp_path / "source", cat=4), lists)
    assert counts(tfprep.convert(source, out)) == {"train": 2, "val": 2}
    assert counts(tfprep.convert(source, out, keep_leaks=True)) == {"train": 3, "val": 2}


def own_splits(folder, **numbers):
    shutil.rmtree(folder, ignore_errors=True)
    files = {f"{split}/{'ab'[n % 2]}/{n}.png": picture(n) for split in numbers for n in numbers[split]}
    return write(folder, files)


@pytest.mark.parametrize("memory_is_lost", [False, True])
def test_a_source_that_holds_out_earlier_training_samples_gets_one_warning(tmp_path, out, memory_is_lost):
    tfprep.convert(own_splits(tmp_path / "source", train=range(8), val=range(8, 12)), out)
    if memory_is_lost:
        shutil.rmtree(out / ".tfprep")
    source = own_splits(tmp_path / "source", train=range(3, 12), val=range(3))
    assert "3 training samples" in said(tfprep.convert(source, out).warnings, "SOURCE_MOVES_SAMPLES")
    assert tfprep.convert(source, out).warnings == ()


@pytest.mark.parametrize(
    "splits",
    [
        {"train": range(10), "val": range(10, 16)},
        {"train": range(8), "val": range(8, 10), "test": range(10, 12)},
        {"train": range(8), "val": range(2, 12)},
    ],
    ids=["into train", "between held-out splits", "still in train"],
)
def test_other_changes_to_the_sources_splits_get_no_warning(tmp_path, out, splits):
    tfprep.convert(own_splits(tmp_path / "source", train=range(8), val=range(8, 12)), out)
    assert tfprep.convert(own_splits(tmp_path / "source", **splits), out, keep_leaks=True).warnings == ()
