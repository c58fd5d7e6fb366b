import csv
import json
import shlex
import tracemalloc

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import tfprep
from tests.support.converted import arrays, pngs, raw
from tests.support.diagnostics import codes
from tests.support.masks import coco, photo, rectangle
from tests.support.pictures import noise, saved
from tests.support.records import image_file, write_records
from tests.support.remote_runs import read_files, write_files
from tests.support.sources import write
from tfprep.dataset.sampling import SAMPLE
from tfprep.parser.spec import object_column
from tfprep.reports.extract.polygons import polygon_of
from tfprep.reports.extract.samples import ExtractedSample, SampleDescription
from tfprep.reports.extract.writer import write_samples
from tfprep.schema.labels import Classes, Label
from tfprep.schema.objects import Objects
from tfprep.sources.figures import extent, outline_of_mask


def again(cli, data, folder, **options):
    """Extract, run the printed command, and return both results."""
    extraction = tfprep.extract(data, folder / "files", **options)
    cli(*shlex.split(extraction.convert_command)[1:], "--workers", 1, cwd=folder)
    return extraction, folder / "OUT"


def samples(data):
    found = []
    for split in tfprep.inspect(data).splits:
        for batch in tfprep.batches(data, split=split, batch_size=1):
            kept = ("image", "label", "boxes", "box_labels", "mask", "masks", "keypoints", "target")
            found.append((split, {key: batch[key][0] for key in kept if key in batch}))
    return sorted(found, key=lambda it: (it[0], it[1]["image"].tobytes()))


def assert_same_samples(one, other):
    for (split, sample), (other_split, other_sample) in zip(samples(one), samples(other), strict=True):
        assert (split, sample.keys()) == (other_split, other_sample.keys())
        for key, value in sample.items():
            np.testing.assert_allclose(value, other_sample[key], atol=1e-6, err_msg=key)


@pytest.mark.parametrize("format", [None, "table"])
def test_classes_come_back_with_their_ids_splits_and_bytes(cli, tmp_path, format):
    files = pngs("train/cat/1.png", "train/dog/1.png", "val/cat/2.png")
    write_files(tmp_path / "source", files)
    data = tfprep.convert(tmp_path / "source", tmp_path / "data", classes=["dog", "owl", "cat"], workers=1)
    extraction, out = again(cli, data, tmp_path, format=format)
    assert_same_samples(data, out)
    assert set(files.values()) < set(read_files(tmp_path / "files").values())
    assert (extraction.format, extraction.splits) == (format or "folder", {"train": 2, "val": 1})


def test_raw_pixels_in_splits_of_any_name(cli, tmp_path):
    data = raw(arrays(tmp_path / "a.npz", [0, 1, 10, 2] * 2), tmp_path / "data", split="fit=0.5,calib=0.5")
    assert_same_samples(data, again(cli, data, tmp_path)[1])


@pytest.mark.parametrize(
    ("source", "options", "format"),
    [
        ("detection/yolo-seg", {"schema": "detection"}, "yolo"),
        ("detection/yolo-seg", {}, None),
        ("detection/yolo-pose", {"keep_keypoints": True}, "coco"),
        ("detection/yolo-pose", {"keep_keypoints": True}, "yolo"),
        ("segmentation/voc-palette", {}, None),
        ("tables/banana", {}, None),
    ],
)
def test_annotations_come_back(cli, shared, tmp_path, source, options, format):
    data = tfprep.convert(shared / source, tmp_path / "data", max_side=64, workers=1, **options)
    assert_same_samples(data, again(cli, data, tmp_path, format=format)[1])


def test_masks_come_back_from_yolo_outlines(cli, shared, tmp_path):
    data = tfprep.convert(shared / "detection/yolo-seg", tmp_path / "data", workers=1)
    assert_same_samples(data, again(cli, data, tmp_path, format="yolo")[1])


def test_pycocotools_reads_other_peoples_boxes(shared, tmp_path):
    tfprep.extract(shared / "records/tfod-raccoon", tmp_path)
    loaded = COCO(tmp_path / "test/_annotations.coco.json")
    with open(shared / "records/tfod-raccoon/test_labels.csv") as table:
        stated = sorted((it["filename"], int(it["xmin"]), int(it["ymax"])) for it in csv.DictReader(table))
    boxes = ((loaded.imgs[it["image_id"]]["file_name"], *it["bbox"]) for it in loaded.anns.values())
    assert sorted((name, round(x), round(y + height)) for name, x, y, _, height in boxes) == stated


def test_no_name_escapes_or_replaces_and_labels_stay_text(cli, tmp_path):
    names = [
        "../../up.png",
        "/etc/up.png",
        "UP.png",
        "c:\\up.jpg",
        "",
        "..",
        "nul",
        "x" * 999,
        "=1+1",
        ".a\0",
    ]
    labels = ["=cmd()", "../out", "@x", "a,b", "[z"] * 2
    write_records(
        tmp_path / "data/a.tfrecord",
        [
            {"image": image_file(colour=(row, 0, 0)), "filename": name, "label": row % 5, "label_text": label}
            for row, (name, label) in enumerate(zip(names, labels, strict=True))
        ],
    )
    _, out = again(cli, tmp_path / "data", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["OUT", "data", "files"]
    with open(tmp_path / "files/labels.csv", encoding="utf-8-sig") as table:
        assert not [cell for row in csv.reader(table) for cell in row if cell.startswith(("=", "@"))]
    assert_same_samples(tmp_path / "data", out)
    assert tfprep.batches(out).classes == tuple(labels[:5])


def test_nothing_is_replaced_and_a_failure_leaves_nothing(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"image": image_file()}] * 3 + [{"image": b"none"}])
    with pytest.raises(tfprep.DataError, match=r"already holds a\.tfrecord"):
        tfprep.extract(tmp_path / "a.tfrecord", tmp_path)
    with pytest.raises(tfprep.DataError, match="record 3"):
        tfprep.extract(tmp_path / "a.tfrecord", tmp_path / "files")
    with pytest.raises(tfprep.UsageError, match=r"no boxes\. Use --format folder"):
        tfprep.extract(tmp_path / "a.tfrecord", tmp_path / "files", format="coco")
    assert not (tmp_path / "files").exists()


def objects_file(folder, size, annotations):
    objects = [{"image_id": 1, "category_id": 1} | it for it in annotations]
    return write(folder, coco({"a.jpg": photo(size=size)}, objects, names=["moth"], size=size))


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_corners_come_back_to_the_last_bit(cli, tmp_path, format):
    drawn = np.random.default_rng(0).uniform(1, 160, (200, 4)).round(2)
    drawn[::4, :2] = 0
    source = objects_file(tmp_path / "source", (333, 500), [{"bbox": it} for it in drawn.tolist()])
    data = tfprep.convert(source, tmp_path / "data", workers=1)
    _, out = again(cli, data, tmp_path, format=format)
    np.testing.assert_array_equal(samples(out)[0][1]["boxes"], samples(data)[0][1]["boxes"])
    if format == "coco":
        written = COCO(tmp_path / "files/train/_annotations.coco.json").anns.values()
        assert [it["bbox"] for it in written] == drawn.tolist()


def test_an_area_is_the_masks_and_one_mask_is_in_memory_at_a_time(tmp_path):
    triangle = {"bbox": [0, 0, 300, 200], "segmentation": [[0, 0, 300, 0, 0, 200]]}
    source = objects_file(tmp_path / "source", (500, 500), [triangle] * 40)
    data = tfprep.convert(source, tmp_path / "data", keep_masks=True, workers=1)
    tfprep.extract(data, tmp_path / "warm")
    tracemalloc.start()
    try:
        tfprep.extract(data, tmp_path / "files")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    loaded = COCO(tmp_path / "files/train/_annotations.coco.json")
    assert loaded.anns[1]["area"] == loaded.annToMask(loaded.anns[1]).sum() == 30_000
    assert peak < 40 * 500 * 500 / 2


def test_difficult_and_truncated_are_kept(cli, tmp_path):
    corners = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox>"
    objects = "".join(
        f"<object><name>moth</name><difficult>{hard}</difficult><truncated>{cut}</truncated>{corners}</object>"
        for hard, cut in [(1, 0), (0, 1), (0, 0)]
    )
    xml = f"<annotation><filename>a.png</filename>{objects}</annotation>"
    write_files(tmp_path / "source", pngs("a.png") | {"a.xml": xml.encode()})
    extraction, out = again(cli, tfprep.convert(tmp_path / "source", tmp_path / "data", workers=1), tmp_path)
    assert not extraction.warnings
    written = COCO(tmp_path / "files/train/_annotations.coco.json").anns
    assert written[1]["attributes"] == {"difficult": True, "truncated": False}
    batch = next(tfprep.batches(out))
    assert batch["image/object/difficult"][0].tolist() == [1, 0, 0]
    assert batch["image/object/truncated"][0].tolist() == [0, 1, 0]


def test_pairs_that_coco_cannot_hold_are_named(tmp_path):
    files = {
        "images/a.jpg": photo(),
        "labels/a.txt": "0 .5 .5 .5 .5 .4 .4 2 .6 .6 2",
        "data.yaml": "train: images\nnames: [moth]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]",
    }
    data = tfprep.convert(
        write(tmp_path / "source", files), tmp_path / "data", keep_keypoints=True, workers=1
    )
    assert codes(tfprep.extract(data, tmp_path / "coco").warnings) == ["COCO_LOSES_PAIRS"]
    assert codes(tfprep.extract(data, tmp_path / "yolo", format="yolo").warnings) == ["YOLO_LACKS_VAL"]
    back = tfprep.convert(tmp_path / "yolo", tmp_path / "back", keep_keypoints=True, workers=1)
    assert back.manifest.keypoints.pairs == ((0, 1),)


def test_links_that_yolo_cannot_hold_are_named(tmp_path):
    files = coco(
        {"a.jpg": photo()}, [rectangle(1, 1, 9, 9, keypoints=[2, 2, 2] * 2)], keypoints=["head", "tail"]
    )
    document = json.loads(files["annotations.json"])
    document["categories"][0]["skeleton"] = [[1, 2]]
    source = write(tmp_path / "source", files | {"annotations.json": json.dumps(document)})
    data = tfprep.convert(source, tmp_path / "data", keep_keypoints=True, workers=1)
    assert "YOLO_LOSES_LINKS" in codes(tfprep.extract(data, tmp_path / "yolo", format="yolo").warnings)
    assert not tfprep.extract(data, tmp_path / "coco").warnings


@pytest.mark.parametrize("seed", range(40))
def test_a_traced_polygon_covers_the_mask_and_reaches_the_box(seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(1, 12, 2).tolist()
    mask = (random.random((height, width)) < random.choice([0, 0.2, 0.6, 1])).astype(np.uint8)
    polygon = polygon_of(outline_of_mask(mask), (0, 0, width, height))
    drawn = coco_mask.decode(coco_mask.frPyObjects([polygon.ravel().tolist()], height, width))
    np.testing.assert_array_equal(drawn[..., 0], mask)
    assert extent([polygon]) == (0, 0, width, height)


def test_samples_of_any_origin_are_written_with_their_scores(tmp_path):
    moth = Label(0, "moth")
    objects = Objects(
        np.float32([[0.25, 0.25, 0.5, 0.75]]), object_column([moth]), {"score": np.array([0.5])}
    )
    sample = ExtractedSample("new/a.jpg", photo(), "jpeg", (24, 32), [moth], objects=objects)
    description = SampleDescription(
        Classes(("moth",)), has_labels=True, annotations=frozenset({"boxes"}), object_fields=["score"]
    )
    assert write_samples([("train", sample)], description, tmp_path).splits == {"train": 1}
    [written] = COCO(tmp_path / "train/_annotations.coco.json").anns.values()
    assert (written["bbox"], written["score"]) == ([8, 6, 16, 6], 0.5)


def test_boxes_stay_on_an_image_whose_exif_tag_records_ignore(cli, tmp_path):
    upside_down = Image.Exif()
    upside_down[ExifTags.Base.Orientation] = 3
    corners = {"ymin": [0.0], "xmin": [0.0], "ymax": [0.25], "xmax": [0.5]}
    record = {f"image/object/bbox/{name}": value for name, value in corners.items()}
    record |= {
        "image/encoded": saved(noise(16, 16, 3), "JPEG", exif=upside_down),
        "image/object/class/label": [1],
    }
    write_records(tmp_path / "data/train.tfrecord", [record])
    assert_same_samples(tmp_path / "data", again(cli, tmp_path / "data", tmp_path)[1])


def test_a_feature_that_is_a_list_only_in_a_late_record_is_not_cut_short(cli, tmp_path):
    record = {"image/encoded": image_file(8, 8), "tags": [1], "year": [2020]}
    write_records(tmp_path / "train.tfrecord", [record] * SAMPLE.records + [record | {"tags": [1, 2]}])
    extraction, out = again(cli, tmp_path / "train.tfrecord", tmp_path)
    assert codes(extraction.warnings) == ["FEATURES_NOT_EXTRACTED"]
    assert "tags" in extraction.warnings[0]
    assert tfprep.inspect(out).manifest.extra_features == {"year": "int64"}


def test_binary_features_are_left_out_and_texts_beside_them_are_kept(cli, tmp_path):
    record = {"image/encoded": image_file(8, 8), "early": b"a", "late": b"b", "note": b"c"}
    records = [record | {"early": b"\x01"}, record, record | {"late": b"\x02"}]
    write_records(tmp_path / "train.tfrecord", records)
    extraction, out = again(cli, tmp_path / "train.tfrecord", tmp_path)
    assert codes(extraction.warnings) == ["FEATURES_NOT_EXTRACTED"]
    assert list(tfprep.inspect(out).manifest.extra_features) == ["note"]


def test_targets_come_back_in_their_order(cli, tmp_path):
    write_files(tmp_path / "source", pngs("a.png") | {"t.csv": b"file,width,age\na.png,1.5,20\n"})
    data = tfprep.convert(tmp_path / "source", tmp_path / "data", targets=["width", "age"], workers=1)
    _, out = again(cli, data, tmp_path)
    assert_same_samples(data, out)
    swapped = tfprep.convert(tmp_path / "source", tmp_path / "swapped", targets=["age", "width"], workers=1)
    found = tfprep.diff(data, swapped)
    assert codes(found.warnings) == ["TARGETS_REORDERED"]
    assert list(map(type, found.to_json()["warnings"])) == [str]


@pytest.mark.parametrize("seed", range(60))
def test_run_lengths_are_those_of_pycocotools(seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(1, 8, 2).tolist()
    mask = (random.random((height, width)) < random.choice([0, 0.1, 0.6, 1])).astype(np.uint8)
    counts = np.frombuffer(outline_of_mask(mask).runs, np.uint32).tolist()
    ours = coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    assert ours == coco_mask.encode(np.asfortranarray(mask))
