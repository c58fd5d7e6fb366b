"""The command that extract prints gives the same samples back, on datasets drawn from awkward parts."""

import csv
import io
import json
import random
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

import tfprep
from tests.support.converted import examples, manifest
from tests.support.masks import MASK, bands, coco, ids_of, photo, png, rectangle
from tests.support.records import write_records
from tests.support.sources import write
from tfprep.cli.app import app

CLASSES = [
    *("cat", "Cat", "dog", "unknown", "images", "masks", "train", "cars_test", "background", "_background_"),
    *(
        "0",
        "1",
        "7",
        "007",
        "-1",
        "2.5",
        "3.0",
        "NA",
        "true",
        "a|b",
        "cat;dog",
        "3 17",
        "a, b",
        '["x"]',
        "=1+1",
        "né",
        "a/b",
    ),
    *("1 apple", "# of legs", "road:1,2,3", "a caption that goes on for some words", "object", "ignore"),
]
COLUMNS = [
    "label",
    "class",
    "Label",
    "file",
    "filename",
    "id",
    "set",
    "x",
    "y",
    "w",
    "h",
    "bbox",
    "mask",
    "age",
]
CELLS = [[0, 1], [1.5, -2.25], ["a,b", "=x", "", "-y"], ["1.jpg", "2.jpg"]]
STEMS = [
    "1",
    "01",
    "1_mask",
    "1_gt",
    "2",
    "2_seg",
    "train_3",
    "test_4",
    "val",
    "cat.5",
    "a b",
    "A",
    "a",
    "labels",
]
SPLITS = ["train", "val", "valid", "test", "dev", "fit", "calib", "trainval", "2024", "images", "names"]
IDS_OF_MASKS = [(0, 1, 2), (0, 255), (255,), (0,), (0, 1, 255), (0, 30, 60), (1, 2), (0, 300)]
OF_THE_FILE = {"image/filename", "image/source_id"}
NOT_IN_YOLO = {"image/object/area", "image/object/is_crowd"}


class Trial:
    """Draws the parts of one dataset. Its source has plain names, which flags then make awkward."""

    def __init__(self, seed, folder):
        self.random = random.Random(seed)
        self.folder = folder
        self.splits = self.some(SPLITS, 1, 3)
        if {"val", "valid"} <= set(self.splits):
            self.splits.remove("val")
        self.classes = self.some(CLASSES, 1, 4)
        self._photos = 0

    def some(self, choices, least, most):
        return self.random.sample(choices, self.random.randint(least, min(most, len(choices))))

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def images(self):
        """Each is in a folder of its own, where no name means anything to convert."""
        found = {}
        for stem in self.some(STEMS[:5] if self.maybe() else STEMS, 2, 5):
            self._photos += 1
            blocks = np.random.default_rng(self._photos).integers(0, 2, (3, 4), np.uint8) * 255
            is_like_a_mask = "_" in stem and self.maybe()
            image = (
                png(blocks.repeat(8, 0).repeat(8, 1)) if is_like_a_mask else photo(self._photos % 6)
            )  # Some are copies.
            found[f"d{self._photos}/{stem}.{'png' if is_like_a_mask else 'jpg'}"] = image
        return found

    def columns(self):
        """The values that each of some columns may have, and the names of the targets among them."""
        names = self.some(COLUMNS, 0, 3) if self.maybe() else []
        names = list({name.lower(): name for name in names}.values())
        targets = [name for name in names if self.maybe(0.3)]
        return {
            name: [2.5, 0, 1] if name in targets else self.random.choice(CELLS) for name in names
        }, targets

    def cells(self, values):
        return [self.random.choice(choices) for choices in values.values()]

    def convert(self, files_of_split, name, **options):
        sources = {
            split: write(self.folder / f"s{at}", files_of_split()) / name
            for at, split in enumerate(self.splits)
        }
        options |= {"first_label": self.random.choice([None, None, 0, 1]), "keep_leaks": True, "workers": 1}
        if "classes" not in options:
            options["classes"] = self.classes
        tfprep.convert(sources, self.folder / "data", channels=self.random.choice([1, 3]), **options)


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def labelled_images(trial):
    most = trial.random.choice([0, 1, 1, 1, 2])
    least = 0 if trial.maybe(0.3) else min(1, most)
    values, targets = trial.columns()
    columns = list(values)
    if len(trial.classes) > 2 and trial.maybe():
        trial.classes.append(trial.classes[0])

    def files():
        images = trial.images()
        rows = [["picture", "kind", *columns]]
        for name in images:
            ids = trial.some(range(len(trial.classes)), least, most)
            rows.append([name, " ".join(map(str, ids)), *trial.cells(values)])
        return images | {"t.csv": as_csv(rows)}

    options = {"image_column": "picture", "label_column": "kind", "targets": targets}
    options["keep_columns"] = [name for name in columns if name not in targets]
    if most > 1 or trial.maybe(0.2):
        options["label_separator"] = " "
    schema = "raw" if "label" not in columns and trial.maybe(0.3) else "image"
    trial.convert(files, "t.csv", schema=schema, **options)
    return trial.random.choice([None, "table"])


def drawn_objects(trial):
    format = trial.random.choice(["coco", "yolo"])
    kept = trial.random.choice([{}, {"keep_masks": True}, {"keep_keypoints": True}])
    side = trial.random.choice([2, 12])

    values, targets = trial.columns()
    if values:
        columns = [name for name in values if name not in targets]
        kept |= {"image_column": "picture", "targets": targets, "keep_columns": columns}
    stated = trial.some(["area", "iscrowd"], 0, 2)

    def annotation(image):
        left, top = trial.random.randint(0, 12), trial.random.randint(0, 9)
        right, bottom = left + trial.random.uniform(1, side), top + trial.random.uniform(1, side)
        found = rectangle(left, top, right, bottom, trial.random.randint(1, len(trial.classes)), image)
        found["segmentation"] = [[left, top, right, top, left, bottom]]
        found["keypoints"] = [left + 0.5, top + 0.5, 2, 0, 0, 0]
        if trial.maybe(0.2):
            found["area"] = 0
        if format == "coco":
            found |= {"iscrowd": int(trial.maybe(0.2)), "attributes": {"difficult": trial.maybe()}}
        return {key: value for key, value in found.items() if key in stated or key not in ("area", "iscrowd")}

    def files():
        images = trial.images()
        owners = [1, *trial.some(range(1, len(images) + 1), 0, 3)]
        rows = [["picture", *values], *([name, *trial.cells(values)] for name in images)]
        annotated = coco(images, list(map(annotation, owners)), trial.classes, keypoints=["head", "tail"])
        return annotated | {"t.csv": as_csv(rows)}

    trial.convert(files, "annotations.json", schema="detection", box_units="pixels", **kept)
    return format


def semantic_masks(trial):
    """These start as other people's records, which can hold masks that no folder would give."""
    ids = trial.random.choice(IDS_OF_MASKS)
    count = max([0, *(number for number in ids if number != 255)]) + trial.random.randint(1, 2)
    names = [*trial.classes, *(f"c{number}" for number in range(count))][:count]
    if count > 255:
        names[255] = trial.random.choice(["255", "ignore"])
    values, _ = trial.columns()
    values = {f"meta/{name}": choices for name, choices in values.items()}
    for split in trial.splits:
        records = []
        for name, image in trial.images().items():
            mask = bands(*trial.random.choices(ids, k=3), dtype=np.min_scalar_type(max(ids)))
            cells = dict(zip(values, map(str, trial.cells(values)), strict=True))
            records.append({"image/encoded": image, "image/filename": name, MASK: png(mask), **cells})
        write_records(trial.folder / f"{split}.tfrecord", records)
    sources = {split: trial.folder / f"{split}.tfrecord" for split in trial.splits}
    tfprep.convert(
        sources, trial.folder / "data", classes=names, schema="segmentation", keep_leaks=True, workers=1
    )


def stored(out, split, ignored):
    """Each record's features, with masks as their pixels, in an order that depends on no name."""
    records = []
    for example in examples(out, split):
        for name in {MASK, "image/object/mask"} & example.keys():
            example[name] = [ids_of(file).tolist() for file in example[name]]
        records.append({name: repr(values) for name, values in example.items() if name not in ignored})
    return sorted(records, key=lambda record: sorted(record.items()))


def assert_comes_back(folder, format):
    command = tfprep.extract(folder / "data", folder / "files", format=format).convert_command
    words = [str(folder / word) if word == "OUT" else word for word in shlex.split(command)[1:]]
    result = CliRunner().invoke(app, [*words, "--workers", "1"], catch_exceptions=False)
    assert result.exit_code == 0, result.output

    before, after = manifest(folder / "data"), manifest(folder / "OUT")
    for key in "schema", "classes", "first_label", "multi_label", "targets", "keypoints":
        assert after.get(key) == before.get(key), key
    assert after["splits"].keys() == before["splits"].keys()
    ignored = OF_THE_FILE | (NOT_IN_YOLO if format == "yolo" else set())
    for split in before["splits"]:
        assert stored(folder / "OUT", split, ignored) == stored(folder / "data", split, ignored)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("draw", [labelled_images, drawn_objects, semantic_masks])
def test_the_printed_command_gives_the_same_samples(tmp_path, draw, seed):
    format = draw(Trial(seed, tmp_path))
    assert_comes_back(tmp_path, format)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("file,label\n0.jpg,2.5\n1.jpg,1", {"targets": ["label"]}),
        ("file,label,class\n0.jpg,a,x\n1.jpg,b,y", {"label_column": "label", "keep_columns": ["class"]}),
        ("file,label,x\n0.jpg,a,\n1.jpg,b,", {"keep_columns": ["x"], "column_types": ["x=float32"]}),
        ("file,label,x\n0.jpg,a,1\n1.jpg,b,2", {"keep_columns": ["x"], "column_types": ["x=bytes"]}),
        ("file,label,x\n0.jpg,a,1.5\n1.jpg,b,", {"keep_columns": ["x"], "column_types": ["x=bytes"]}),
        ("file,label\n0.jpg,unknown\n1.jpg,unknown", {}),
        ("file,label\n0.jpg,a\n1.jpg,b", {"label_separator": "+"}),
        ("file,label\n0.jpg,0\n1.jpg,1", {"classes": ["1", "0", "a|b"], "keep_ids": True}),
    ],
)
def test_labels_that_a_reader_would_guess_at(tmp_path, table, options):
    source = write(tmp_path / "source", {"0.jpg": photo(0), "1.jpg": photo(1), "t.csv": table})
    data = tfprep.convert(source / "t.csv", tmp_path / "data", workers=1, **options)
    assert data.manifest.multi_label == ("label_separator" in options)
    assert_comes_back(tmp_path, None)


def yolo_dataset(folder, row="1 0.5 0.5 0.25 0.5"):
    files = {"images/a.jpg": photo(), "labels/a.txt": row, "classes.txt": "cat\ndog"}
    return tfprep.convert(write(folder / "source", files), folder / "data", workers=1)


def test_boxes_gain_no_area_or_crowd_by_way_of_coco(tmp_path):
    yolo_dataset(tmp_path)
    assert_comes_back(tmp_path, None)
    [annotation] = json.loads((tmp_path / "files/train/_annotations.coco.json").read_text())["annotations"]
    assert (annotation["area"], annotation["iscrowd"]) == (96, 0)


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_kept_column_of_earlier_splits_does_not_divide_the_files(tmp_path, format):
    images = {f"{number}.jpg": photo(number) for number in range(4)}
    rows = "".join(f"{name},cat,1,2,9,9,train\n" for name in images)
    source = write(tmp_path / "source", images | {"t.csv": "file,label,xmin,ymin,xmax,ymax,split\n" + rows})
    tfprep.convert(source, tmp_path / "data", keep_columns=["split"], split="train=0.5,val=0.5", workers=1)
    assert_comes_back(tmp_path, format)


def test_a_speck_in_the_corner_is_not_taken_for_fractions(tmp_path):
    yolo_dataset(tmp_path, "1 0.02 0.02 0.03 0.03")
    assert_comes_back(tmp_path, "coco")


def test_a_crowd_that_is_marked_after_extracting_is_kept(tmp_path):
    tfprep.extract(yolo_dataset(tmp_path), tmp_path / "files")
    file = tmp_path / "files/train/_annotations.coco.json"
    file.write_text(file.read_text().replace('"iscrowd": 0', '"iscrowd": 1'))
    tfprep.convert(file, tmp_path / "again", workers=1)
    [example] = examples(tmp_path / "again")
    assert example["image/object/is_crowd"] == [1]


@pytest.mark.parametrize("format", ["coco", "yolo", "folder"])
def test_images_that_look_like_the_masks_of_others(tmp_path, format):
    images = {"d/1.jpg": photo(), "e/1_mask.png": png(bands(0, 255)), "f/1_gt.png": png(bands(255, 0))}
    files = coco(images, [rectangle(1, 1, 9, 9, image=number) for number in (1, 2, 3)], ["_background_"])
    options = {"schema": "segmentation"} if format == "folder" else {"keep_masks": True}
    source = {"calib": write(tmp_path / "source", files) / "annotations.json"}
    assert (
        tfprep.convert(source, tmp_path / "data", workers=1, **options).manifest.splits["calib"].records == 3
    )
    assert_comes_back(tmp_path, format)


@pytest.mark.parametrize(("cells", "kind"), [(("", "1.5"), "float32"), (("7", "seven"), "bytes")])
def test_a_column_keeps_its_type_where_one_split_would_suggest_another(tmp_path, cells, kind):
    table = "file,split,label,x\n0.jpg,train,a,{}\n1.jpg,val,a,{}".format(*cells)
    source = write(tmp_path / "source", {"0.jpg": photo(0), "1.jpg": photo(1), "t.csv": table})
    tfprep.convert(source, tmp_path / "data", keep_columns=["x"], workers=1)
    command = tfprep.extract(tmp_path / "data", tmp_path / "files", split="train").convert_command
    assert f"--column-type x={kind}" in command


@pytest.mark.parametrize(
    ("stated", "error"),
    [
        ("x=int64", "holds '1e40'"),
        ("x=float32", "holds '1e40'"),
        ("x=text", "NAME=TYPE"),
        ("y=bytes", "NAME=TYPE"),
    ],
)
def test_a_type_that_does_not_fit_its_column(tmp_path, stated, error):
    source = write(tmp_path / "source", {"0.jpg": photo(0), "t.csv": "file,label,x\n0.jpg,a,1e40"})
    with pytest.raises(tfprep.TfprepError, match=error):
        tfprep.convert(source, tmp_path / "data", keep_columns=["x"], column_types=[stated])
