"""The lock files, divided datasets and saved positions of tfprep 0.1.0. Never regenerate `release_0_1/`.

Commit 3fdd933 wrote all of it:

    out/, *.lock     two runs of convert. Before the second, pictures 0, 1 and 8 were removed, 10 was edited,
                     and the class `ant` arrived. The paths in each `state.json` were moved to /data.
    sources/         the sources after that: 0, 1 and 8 are back, 2 is renamed, 5 relabelled and 7 edited
    splits.json      what that release then made of `sources/`, given only the lock file, or only OUT
    gzipped/         shards without a manifest or an index
    positions.json   states saved after one batch, each with the batches that followed

A picture's first pixel holds its number.
"""

import json
import shutil
import zlib
from pathlib import Path

import pytest

import tfprep

STORED = Path(__file__).parent / "release_0_1"
SPLITS = json.loads((STORED / "splits.json").read_bytes())
POSITIONS = json.loads((STORED / "positions.json").read_bytes())
SOURCES = {
    "photos": ("photos", {"group_pattern": "visit[0-9]+", "shards": 2}),
    "arrays": ("arrays.npz", {"schema": "raw"}),
    "boxes": ("instances.json", {"images": STORED / "sources/photos"}),
}


def convert(name, out, **more):
    """Return the split and the class id of each picture, by its number."""
    source, options = SOURCES[name]
    tfprep.convert(STORED / "sources" / source, out, split="train=0.6,val=0.4", workers=1, **options, **more)
    found = {}
    for split in "train", "val":
        for sample in tfprep.samples(out, split=split):
            label = sample["box_labels"][0] if name == "boxes" else sample["label"]
            found[str(sample["image"][0, 0, 0])] = f"{split} {label}"
    return found


def updated(name):
    """The splits that the release took from OUT, with the ids that OUT has. It kept those only by a lock."""
    from_out, from_lock = SPLITS[name]["out"], SPLITS[name]["lock"]
    return {number: f"{from_out[number].split()[0]} {from_lock[number].split()[1]}" for number in from_out}


@pytest.mark.parametrize("name", SOURCES)
def test_a_lock_file_gives_the_same_splits_and_ids(tmp_path, name):
    lock = shutil.copy(STORED / f"{name}.lock", tmp_path)
    assert convert(name, tmp_path / "out", lock=lock) == SPLITS[name]["lock"]


@pytest.mark.parametrize("name", SOURCES)
def test_a_divided_dataset_keeps_its_splits_when_it_is_updated(tmp_path, name):
    out = shutil.copytree(STORED / "out" / name, tmp_path / "out")
    assert convert(name, out) == updated(name)
    assert tfprep.verify(out, images=True).ok
    assert convert(name, tmp_path / "afresh") != updated(name)


@pytest.mark.parametrize("name", SOURCES)
def test_without_its_working_state_the_records_keep_the_splits(tmp_path, name):
    out = shutil.copytree(STORED / "out" / name, tmp_path / "out", ignore=shutil.ignore_patterns(".tfprep"))
    found = convert(name, out)
    forgotten = {"0", "1", "8"}
    if name == "arrays":
        forgotten.add("7")  # A raw record has no name by which to know an edited picture.
    for number in updated(name).keys() - forgotten:
        assert found[number] == updated(name)[number], number


@pytest.mark.parametrize("left", ["lock", "out"])
def test_a_class_that_was_renamed_since_keeps_its_id(tmp_path, left):
    source = shutil.copytree(STORED / "sources/photos", tmp_path / "photos")
    (source / "dog").rename(source / "beagle")
    lock = shutil.copy(STORED / "photos.lock", tmp_path) if left == "lock" else None
    if left == "out":
        shutil.copytree(STORED / "out/photos", tmp_path / "out")
    _, options = SOURCES["photos"]
    result = tfprep.convert(
        source, tmp_path / "out", split="train=0.6,val=0.4", lock=lock, workers=1, **options
    )
    assert result.manifest.classes == ("cat", "beagle", "ant")


@pytest.mark.parametrize("name", POSITIONS)
def test_a_saved_position_gives_the_same_remaining_batches(name):
    saved = POSITIONS[name]
    with tfprep.batches(STORED / saved["data"], **saved["options"]) as batches:
        batches.load_state_dict(saved["state"])
        for batch, checksums in zip(batches, saved["remaining"], strict=True):
            assert {key: zlib.crc32(ascii(batch[key].tolist()).encode()) for key in checksums} == checksums


def test_a_stored_dataset_merges_with_a_new_one(tmp_path):
    old = STORED / "out/photos"
    source = shutil.copytree(STORED / "sources/photos/cat", tmp_path / "source/cat").parent
    new = tfprep.convert(source, tmp_path / "new", encoding="keep-jpeg", workers=1)
    merged = tfprep.convert([old, new], tmp_path / "merged", workers=1)
    assert merged.manifest.records == tfprep.inspect(old).records + new.manifest.records
    assert tfprep.verify(merged, images=True).ok
