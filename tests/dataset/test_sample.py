"""Every command reads a record through `Sample`, so all pair its lists in one way."""

import json

import numpy as np
import pytest

import tfprep
from tests.support.annotated import OBJECT, png, posed
from tests.support.records import image_file, write_records
from tfprep.batcher.options import ContentOptions, ReadOptions
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import open_data
from tfprep.dataset.sample import Sample
from tfprep.parser import keys
from tfprep.reports.preview.describe import Preview
from tfprep.schema.labels import NO_CLASS, Label

TWO_BOXES = [0.0, 0.0, 0.5, 0.5, 0.25, 0.5, 1.0, 1.0]
TFDS = {
    "image": image_file(8, 8),
    "image/id": 5,
    "objects/bbox": TWO_BOXES,
    "objects/label": [3, 4],
    "objects/is_crowd": [0, 1],
    "objects/area": [16, 20],
}


def stored(tmp_path, *records):
    write_records(tmp_path / "train.tfrecord", records)
    return tmp_path / "train.tfrecord"


def first_sample(data):
    profile = profile_of(open_data(data))
    return Sample(profile.payloads[0], profile), profile


def test_a_record_decodes_to_its_objects_and_the_features_without_a_role(tmp_path):
    record = posed(**{keys.BOX_DIFFICULT: 1, keys.FORMAT: "png", keys.SOURCE_ID: "7", "camera": "left"})
    sample, profile = first_sample(stored(tmp_path, record))
    objects = sample.objects()
    assert (objects.boxes.tolist(), objects.labels.tolist()) == ([[0, 0.5, 0.5, 1]], [Label(1, "kite")])
    assert objects.stated_fields(0) == {"difficult": 1}
    assert np.array_equal(objects.masks[0](), OBJECT)
    assert objects.keypoints.tolist() == [[[0.25, 0.625, 2], [0.375, 0.875, 1]]]
    assert sample.features(profile.other_features) == {"camera": [b"left"]}


def test_each_mask_is_decoded_only_when_it_is_asked_for(tmp_path):
    corners = dict.fromkeys(keys.BOX_CORNERS, (0.5, 0.5))
    record = {keys.ENCODED: image_file(*OBJECT.shape), **corners, keys.OBJECT_MASK: [png(OBJECT), b"damaged"]}
    sound, damaged = first_sample(stored(tmp_path, record))[0].objects().masks
    assert np.array_equal(sound(), OBJECT)
    with pytest.raises(tfprep.DataError, match="bad mask"):
        damaged()


@pytest.mark.parametrize(
    ("label", "expected"),
    [({}, [NO_CLASS] * 2), ({"label": 6}, [Label(6, "6")] * 2), ({"label": [6, 7]}, [(6, "6"), (7, "7")])],
)
def test_boxes_without_classes_take_those_of_their_record(tmp_path, label, expected):
    sample, _ = first_sample(stored(tmp_path, {"image": image_file(), "bbox": TWO_BOXES, **label}))
    assert sample.objects().labels.tolist() == expected


@pytest.mark.parametrize(
    "read",
    [
        lambda data, _: list(tfprep.batches(data, pad=True)),
        lambda data, _: list(Preview(data, None, ReadOptions(), ContentOptions()).views(1, lambda: 9)),
        lambda data, out: tfprep.extract(data, out),
        lambda data, _: tfprep.diff(data, data),
    ],
    ids=["batches", "preview", "extract", "diff"],
)
@pytest.mark.parametrize("feature", [keys.BOX_LABEL, keys.OBJECT_MASK])
def test_no_command_guesses_how_unequal_lists_pair_up(tmp_path, read, feature):
    data = stored(tmp_path, posed(), posed(**{feature: [posed()[feature]] * 2}))
    with pytest.raises(tfprep.DataError, match=f"record 1.* 1 box, but 2 values in '{feature}'"):
        read(data, tmp_path / "out")


def test_the_labels_of_an_image_are_not_taken_for_those_of_its_boxes(tmp_path):
    record = {"image": image_file(), "bobjects/bbox": TWO_BOXES, "objects/label": [1, 2, 3]}
    [batch] = tfprep.batches(stored(tmp_path, record), pad=True)
    assert batch.keys() == {"image", "boxes", "objects/label"}


def test_the_fields_of_tfds_are_those_of_its_objects(tmp_path):
    tfprep.extract(stored(tmp_path, TFDS), tmp_path / "out")
    document = json.loads((tmp_path / "out/train/_annotations.coco.json").read_text())
    assert [(it["iscrowd"], it["area"]) for it in document["annotations"]] == [(0, 16), (1, 20)]


def test_a_kept_column_may_be_named_like_a_feature_of_another_schema(tmp_path):
    (tmp_path / "a.png").write_bytes(image_file())
    (tmp_path / "t.csv").write_text("file,label,pixels\na.png,cat,many\n")
    data = tfprep.convert(tmp_path / "t.csv", tmp_path / "data", keep_columns=["pixels"], workers=1)
    tfprep.extract(data, tmp_path / "out")
    assert (tmp_path / "out/labels.csv").read_text().splitlines()[1].endswith("cat,many")
