"""Other people's records whose files are undivided, and whose features name the splits."""

import gzip
import shlex

import pytest

import tfprep
from tests.support.records import image_file, write_records
from tfprep.batcher import read_records
from tfprep.dataset.resolve import open_data
from tfprep.parser import decode_example
from tfprep.reports.inspect.snippet import tf_data_snippet
from tfprep.sources.splits import in_place, stored

SPLITS = ["train"] * 12 + ["test", "val", "test"] * 3


def write(file, splits=SPLITS, feature="split"):
    image = image_file(8, 8)
    records = [
        {"image": image, "label": int(number % 4 == 0), "number": number, feature: split}
        for number, split in enumerate(splits)
    ]
    write_records(file, records)
    return file


def numbers_in(*splits):
    return [number for number, split in enumerate(SPLITS) if split in splits]


def numbers(batches):
    return [number for batch in batches for number in batch["number"].tolist()]


@pytest.fixture(params=["plain", "gzip"])
def file(request, tmp_path):
    file = write(tmp_path / "all.tfrecord")
    if request.param == "gzip":
        file.write_bytes(gzip.compress(file.read_bytes()))
    return file


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("asked", "splits"), [(None, ["train"]), ("test", ["test"]), ("val,test", ["val", "test"])]
)
def test_batches_hold_their_split_alone(file, asked, splits, shuffle):
    batches = tfprep.batches(file, split=asked, shuffle=shuffle, batch_size=5)
    assert sorted(numbers(batches)) == numbers_in(*splits)
    assert batches.records == len(numbers_in(*splits))


def test_convert_divides_them_alike(file, tmp_path):
    tfprep.convert(file, tmp_path / "out", keep_leaks=True)
    for split in set(SPLITS):
        assert sorted(read_records(tmp_path / "out", split=split)) == sorted(read_records(file, split=split))
        assert [decode_example(it)["number"][0] for it in read_records(file, split=split)] == numbers_in(
            split
        )


def test_shares_and_balance_stay_within_the_split(file):
    shares = [numbers(tfprep.batches(file, part=(index, 3), seed=0)) for index in range(3)]
    assert sorted(number for share in shares for number in share) == numbers_in("train")
    drawn = numbers(tfprep.batches(file, balance=1, seed=0))
    assert set(drawn) <= set(numbers_in("train"))
    assert sum(number % 4 == 0 for number in drawn) == 6


def test_a_position_resumes_in_its_own_split_only(file):
    options = {"batch_size": 2, "seed": 1}
    first = tfprep.batches(file, split="test", **options)
    head = numbers([next(first)])
    state = first.state_dict()
    first.close()
    resumed = tfprep.batches(file, split="test", **options)
    resumed.load_state_dict(state)
    assert head + numbers(resumed) == numbers(tfprep.batches(file, split="test", **options))
    with pytest.raises(tfprep.DataError, match="other data"):
        tfprep.batches(file, split="val", **options).load_state_dict(state)


@pytest.mark.parametrize("options", [{}, {"balance": 1}, {"balance": 1, "seed": 0}])
def test_samples_hold_their_split_alone(tmp_path, options):
    samples = tfprep.samples(write(tmp_path / "all.tfrecord"), split="test", **options)
    found = [int(sample["number"]) for sample in samples]
    assert len(found) == len(numbers_in("test"))
    assert set(found) <= set(numbers_in("test"))


def test_held_out_records_beyond_the_first_sample_are_found(tmp_path):
    file = write(tmp_path / "all.tfrecord", ["train"] * 1100 + ["test"] * 3, feature="subset")
    assert tfprep.batches(file).records == 1100


@pytest.mark.parametrize(
    ("name", "values", "feature"),
    [("train.tfrecord", ["train"] * 4, "split"), ("all.tfrecord", ["coco", "voc"] * 2, "dataset")],
)
def test_records_are_not_read_through_for_nothing(tmp_path, monkeypatch, name, values, feature):
    monkeypatch.setattr(stored, "_QUICKLY_READ_BYTES", 100)
    monkeypatch.delattr(in_place, "scan_records")
    assert tfprep.batches(write(tmp_path / name, values, feature)).records == 4


@pytest.mark.parametrize(("first", "train"), [("restval", 5), ("", 1105)])
def test_first_records_of_no_usual_split_hide_nothing(tmp_path, first, train):
    file = write(tmp_path / "all.tfrecord", [first] * 1100 + ["train"] * 5 + ["test"] * 3)
    assert tfprep.batches(file).records == train


def test_a_feature_that_only_the_last_shard_has(tmp_path):
    write(tmp_path / "d-19.tfrecord", ["test"] * 2)
    for number in range(19):
        write_records(tmp_path / f"d-{number:02}.tfrecord", [{"image": image_file(8, 8), "label": 0}] * 2)
    assert tfprep.batches(tmp_path).records == 38
    manifest = tfprep.convert(tmp_path, tmp_path / "out", keep_leaks=True).manifest
    assert {name: split.records for name, split in manifest.splits.items()} == {"train": 38, "test": 2}


def test_a_flag_gives_the_split(tmp_path):
    file = write(tmp_path / "all.tfrecord", [1, 1, 0, 1], "is_train")
    assert numbers(tfprep.batches(file, split="test")) == [2]
    assert tfprep.convert(file, tmp_path / "out", keep_leaks=True).manifest.splits["test"].records == 1


def test_extract_keeps_the_splits_and_its_command_gives_them_back(cli, file, tmp_path):
    extraction = tfprep.extract(file, tmp_path / "files")
    counts = {split: SPLITS.count(split) for split in SPLITS}
    assert {split: len(list((tmp_path / "files" / split).iterdir())) for split in counts} == counts
    words = shlex.split(extraction.convert_command)[1:]
    assert cli(*[tmp_path / "back" if word == "OUT" else word for word in words]).returncode == 0
    assert {split: tfprep.batches(tmp_path / "back", split=split).records for split in counts} == counts


def test_no_snippet_reads_the_held_out_records(file):
    with pytest.raises(tfprep.DataError, match="to_tf_dataset"):
        tf_data_snippet(open_data(file), None)


def test_a_class_called_train_is_no_split(tmp_path):
    file = write(tmp_path / "all.tfrecord", ["train", "test", "bus"] * 2, feature="label_name")
    assert tfprep.batches(file).records == 6


def named(paths, **features):
    """Records with these file names. Each other feature is a function of the record's number."""
    return [
        {"image": image_file(8, 8 + number), "filename": path}
        | {name: value(number) for name, value in features.items()}
        for number, path in enumerate(paths)
    ]


NUMBERED = [f"{number}.jpg" for number in range(12)]
SIDES = ["train"] * 9 + ["test"] * 3
VEHICLES = ["bus", "train", "car"] * 4
STATEMENTS = {
    "names": (
        named(f"{side}_{name}" for side, name in zip(SIDES, NUMBERED, strict=True)),
        {"train": 9, "test": 3},
    ),
    "folders": (
        named(f"{side}\\{name}" for side, name in zip(SIDES, NUMBERED, strict=True)),
        {"train": 9, "test": 3},
    ),
    "numbers": (named(NUMBERED, split=lambda number: number % 3), {"0": 4, "1": 4, "2": 4}),
    "codes": (named(NUMBERED, partition=lambda number: number % 3), {"train": 4, "val": 4, "test": 4}),
    "text flag": (named(NUMBERED, is_test=lambda number: str(number > 9)), {"train": 10, "test": 2}),
    "last record": (
        [*named(NUMBERED * 9), *named(["z.jpg"], split=lambda _: "test")],
        {"train": 108, "test": 1},
    ),
    "float flag": (named(NUMBERED, is_train=lambda number: float(number < 9)), {"train": 9, "test": 3}),
    "sound, not held out": (named(NUMBERED, is_valid=lambda number: int(number != 3)), {"train": 12}),
    "a shard's number": (named(NUMBERED, partition_id=lambda number: number % 2), {"train": 12}),
    "class folders, one-hot": (
        named(
            [f"{kind}/v{number % 2}/{number}.jpg" for number, kind in enumerate(VEHICLES)],
            label=lambda number: [int(number % 3 == place) for place in range(3)],
        ),
        {"train": 12},
    ),
    "class folders": (
        named(
            [f"{kind}/{name}" for kind, name in zip(VEHICLES, NUMBERED, strict=True)],
            label=lambda number: number % 3,
        ),
        {"train": 12},
    ),
    "class folders in splits": (
        named(map("/".join, zip(SIDES, VEHICLES, NUMBERED, strict=True)), label=lambda number: number % 3),
        {"train": 9, "test": 3},
    ),
}


def count(batches):
    return sum(len(batch["image"]) for batch in batches)


@pytest.mark.filterwarnings("error")
def test_a_flag_is_followed_without_a_warning(tmp_path):
    assert tfprep.batches(write(tmp_path / "all.tfrecord", [1, 1, 0, 1], "is_train")).records == 3


def counts_by_every_reader(source, out):
    converted = tfprep.convert(source, out, keep_leaks=True).manifest.splits
    inspected = tfprep.inspect(source).splits
    batched = {name: count(tfprep.batches(source, split=name, size=8)) for name in inspected}
    assert batched == {name: split.records for name, split in inspected.items()}
    return {name: split.records for name, split in converted.items()}, batched


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", STATEMENTS)
def test_convert_and_the_readers_go_by_one_resolver(tmp_path, kind, compress):
    records, expected = STATEMENTS[kind]
    file = tmp_path / "all.tfrecord"
    write_records(file, records)
    file.write_bytes(compress(file.read_bytes()))
    assert counts_by_every_reader(file, tmp_path / "out") == (expected, expected)


def write_listed(folder, feature="filename", side=8):
    """Two shards, with lists that name 8 records for train and 2 for test."""
    folder.mkdir()
    records = [{"image": image_file(side, 8 + number), feature: name} for number, name in enumerate(NUMBERED)]
    write_records(folder / "d-0.tfrecord", records[:6])
    write_records(folder / "d-1.tfrecord", records[6:])
    (folder / "train.txt").write_text("\n".join(NUMBERED[:8]))
    (folder / "test.txt").write_text("\n".join(NUMBERED[10:]))
    return folder


@pytest.mark.parametrize("feature", ["filename", "image_id"])
@pytest.mark.parametrize("given", ["", "*.tfrecord"])
def test_lists_beside_the_records_are_followed(tmp_path, given, feature):
    source = write_listed(tmp_path / "old", feature) / given
    converted, batched = counts_by_every_reader(source, tmp_path / "out")
    assert converted == {"train": 8, "test": 2}
    assert batched == converted | {"unlisted": 2}


def test_a_table_of_any_name_beside_the_records_is_followed(tmp_path):
    (tmp_path / "old").mkdir()
    write_records(tmp_path / "old/all.tfrecord", named(NUMBERED))
    rows = "".join(f"{name},{side}\n" for name, side in zip(NUMBERED, SIDES, strict=True))
    (tmp_path / "old/index.csv").write_text(f"filename,split\n{rows}")
    expected = {"train": 9, "test": 3}
    assert counts_by_every_reader(tmp_path / "old", tmp_path / "out") == (expected, expected)


def test_files_that_are_named_one_by_one_ignore_no_lists(tmp_path):
    files = sorted(write_listed(tmp_path / "old").glob("*.tfrecord"))
    assert tfprep.batches(files).records == 8
    with pytest.raises(tfprep.DataError, match=r"Give \S+old as the source"):
        tfprep.convert(files, tmp_path / "out")


def test_lists_that_come_later_are_noticed(tmp_path):
    (tmp_path / "old").mkdir()
    file = tmp_path / "old/all.tfrecord"
    write_records(file, named(NUMBERED))

    def convert():
        return tfprep.convert(file, tmp_path / "out", keep_leaks=True, overwrite=True)

    convert()
    (tmp_path / "old/notes.txt").write_text("unrelated")
    assert convert().up_to_date
    (tmp_path / "old/test.txt").write_text(NUMBERED[0])
    assert convert().manifest.splits["test"].records == 1


def test_each_folder_has_its_own_lists(tmp_path):
    sources = [write_listed(tmp_path / "a"), write_listed(tmp_path / "b", side=9)]
    converted, batched = counts_by_every_reader(sources, tmp_path / "out")
    assert converted == {"train": 16, "test": 4}
    assert batched == converted | {"unlisted": 4}


def test_lists_above_a_folder_stop_its_readers_too(tmp_path):
    folder = write_listed(tmp_path / "old")
    for name in "train.txt", "test.txt":
        (folder / name).rename(tmp_path / name)
    with pytest.raises(tfprep.DataError, match="lie outside it"):
        tfprep.batches(folder)
    assert tfprep.batches(tmp_path).records == 8


@pytest.mark.parametrize("given", ["records", "records/part.tfrecord"])
def test_a_table_that_trains_on_all_stops_nothing(tmp_path, given):
    (tmp_path / "records").mkdir()
    write_records(tmp_path / "records/part.tfrecord", named(NUMBERED))
    for folder in tmp_path, (tmp_path / given).parent:
        (folder / "train.csv").write_text("filename,target\n" + "".join(f"{name},1\n" for name in NUMBERED))
    assert counts_by_every_reader(tmp_path / given, tmp_path / "out") == ({"train": 12}, {"train": 12})


@pytest.mark.parametrize("given", ["", "train.record", "train*.record"])
def test_a_training_file_keeps_the_images_that_its_table_omits(tmp_path, given):
    (tmp_path / "old").mkdir()
    write_records(tmp_path / "old/train.record", named(NUMBERED))
    rows = "".join(f"{name},cat\n" for name in NUMBERED[:9])
    (tmp_path / "old/train_labels.csv").write_text(f"filename,class\n{rows}")
    assert counts_by_every_reader(tmp_path / "old" / given, tmp_path / "out") == (
        {"train": 12},
        {"train": 12},
    )


def test_a_training_file_with_file_names_can_be_divided(tmp_path):
    write_records(tmp_path / "train.record", named(NUMBERED))
    options = {"split": "train=0.75,val=0.25", "group_similar": False}
    assert (
        tfprep.convert(tmp_path / "train.record", tmp_path / "out", **options).manifest.splits["val"].records
        == 3
    )


def test_records_held_out_in_the_middle_of_a_training_file(tmp_path):
    file = write(tmp_path / "train.tfrecord", ["train"] * 100 + ["val"] * 50 + ["train"] * 50)
    assert tfprep.batches(file).records == 150
    assert tfprep.verify(file, split="val").ok


def test_inspect_counts_a_shared_file_once(file):
    inspection = tfprep.inspect(file)
    assert (inspection.records, inspection.shards, inspection.bytes) == (21, 1, file.stat().st_size)
    assert inspection.splits["val"].class_counts == {"0": 2, "1": 1}


def test_inspect_shows_the_features_that_leave_the_splits_in_doubt(tmp_path):
    file = tmp_path / "all.tfrecord"
    write_records(file, named(NUMBERED, subset=SIDES.__getitem__, usage=SIDES[::-1].__getitem__))
    with pytest.raises(tfprep.DataError, match="subset, usage all name splits"):
        tfprep.batches(file)
    assert {"subset", "usage"} <= tfprep.inspect(file).features.keys()


def test_damage_stops_batches_and_is_one_fault_of_inspect(tmp_path):
    file = write(tmp_path / "all.tfrecord")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    assert len(tfprep.inspect(file).faults) == 1
    with pytest.raises(tfprep.DataError, match="checksum"):
        list(tfprep.batches(file))


def test_leaks_are_found_between_stated_splits(file):
    assert tfprep.verify(file, leaks=True).leaks
