"""Object masks and keypoints, and that every kind of annotation stays on its spot of the image."""

import json

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import tfprep
from tests.support.converted import examples, manifest, report
from tests.support.masks import coco, ids_of, photo, png, rectangle
from tests.support.pictures import as_shot, exif, saved
from tests.support.sources import write


def keypoints(example):
    return [example[f"image/object/keypoint/{name}"] for name in ("y", "x", "visibility")]


@pytest.mark.filterwarnings("ignore:__array__")  # Of pycocotools itself.
def test_object_masks_are_those_of_pycocotools(shared, tmp_path):
    from pycocotools.coco import COCO

    [file] = (shared / "detection/coco-tiny").rglob("instances_val*.json")
    tfprep.convert(file, tmp_path / "out", keep_masks=True)
    judge = COCO(file)
    [split] = manifest(tmp_path / "out")["splits"]
    compared = 0
    for record in examples(tmp_path / "out", split):
        annotations = judge.imgToAnns[int(record["image/source_id"][0])]
        for stored, annotation in zip(record["image/object/mask"], annotations, strict=True):
            assert np.array_equal(ids_of(stored), judge.annToMask(annotation))
            compared += 1
    assert compared == 382


@pytest.mark.parametrize(
    ("name", "people", "labelled"),
    [("coco-tiny", [99, 127], [573, 468]), ("yolo-pose", [7, 14], [92, 116])],
)
def test_the_public_keypoints(shared, tmp_path, name, people, labelled):
    result = tfprep.convert(shared / "detection" / name, tmp_path / "out", keep_keypoints=True)
    splits = [examples(tmp_path / "out", split) for split in result.manifest.splits]
    counts = [[count for record in own for count in record["image/object/keypoint/num"]] for own in splits]
    assert (list(map(len, counts)), list(map(sum, counts))) == (people, labelled)
    assert len(result.manifest.keypoints.pairs) == 8


def test_a_keypoint_that_is_cropped_away_becomes_invisible(tmp_path):
    person = rectangle(0, 0, 20, 12, keypoints=[2, 6, 2, 16, 6, 1, 9, 9, 0])
    files = coco({"a.jpg": photo()}, [person, rectangle(8, 8, 12, 12)], keypoints=["tail", "nose", "ear"])
    tfprep.convert(write(tmp_path / "s", files), tmp_path / "out", keep_keypoints=True, size=24, fit="crop")
    [record] = examples(tmp_path / "out")
    assert keypoints(record) == [[0, 0.25, 0, 0, 0, 0], [0, 0.5, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0]]
    assert record["image/object/keypoint/num"] == [1, 0]
    assert record["image/object/keypoint/text"] == [b"tail", b"nose", b"ear"] * 2


def test_an_annotation_that_states_another_size_is_named(tmp_path):
    runs = {**rectangle(0, 0, 8, 8, image=2), "segmentation": {"size": [48, 64], "counts": [72, 3000]}}
    files = coco({"a.jpg": photo(), "b.jpg": photo(1)}, [rectangle(8, 6, 16, 12), runs], size=(48, 64))
    result = tfprep.convert(write(tmp_path / "s", files), tmp_path / "out", keep_masks=True)
    [record] = examples(tmp_path / "out")
    assert record["image/object/bbox/xmin"] + record["image/object/bbox/ymax"] == [0.25, 0.5]
    first, second = report(tmp_path / "out")
    assert "it says 64 wide and 48 high, and the image is 32 by 24" in first["reason"]
    assert (second["file"], second["action"]) == ("b.jpg", "rejected")
    assert result.findings.files["repaired"] == 1


def test_a_changed_outline_or_skeleton_is_converted_again(tmp_path):
    write(tmp_path / "s", {"a.jpg": photo()})

    def converted(corner, name):
        shape = rectangle(0, 0, 8, 8, keypoints=[1, 1, 2], segmentation=[[0, 0, 8, 0, corner, 8]])
        files = coco({"a.jpg": b""}, [shape], keypoints=[name])
        del files["a.jpg"]
        tfprep.convert(write(tmp_path / "s", files), tmp_path / "out", keep_masks=True, keep_keypoints=True)
        [record] = examples(tmp_path / "out")
        return ids_of(record["image/object/mask"][0])[6, 7], record["image/object/keypoint/text"]

    assert converted(0, "eye") == (0, [b"eye"])
    assert converted(8, "eye") == (1, [b"eye"])
    assert converted(8, "nose") == (1, [b"nose"])


def test_targets_are_floats_that_the_manifest_lists(tmp_path):
    files = {"a.jpg": photo(), "b.jpg": photo(1), "ages.csv": "file,age\na.jpg,31\nb.jpg,4.5\n"}
    tfprep.convert(write(tmp_path / "s", files), tmp_path / "out", targets=["age"], shuffle=False)
    assert [record["age"] for record in examples(tmp_path / "out")] == [[31.0], [4.5]]
    stored = manifest(tmp_path / "out")
    assert (stored["targets"], stored["extra_features"], stored["classes"]) == (
        ["age"],
        {"age": "float32"},
        [],
    )


sizes = st.tuples(st.integers(40, 90), st.integers(40, 90))
recipes = st.one_of(
    st.fixed_dictionaries({"size": sizes, "fit": st.sampled_from(["stretch", "crop", "pad"])}),
    st.fixed_dictionaries({"short_side": st.integers(90, 100), "size": sizes}),
    st.fixed_dictionaries({"size": sizes, "crop_fraction": st.floats(0.8, 1)}),
)


def spot(size, top, left):
    """A square of ten pixels, as 0 and 1."""
    marked = np.zeros(size, np.uint8)
    marked[top : top + 10, left : left + 10] = 1
    return marked


def edges(marked):
    rows, columns = np.nonzero(marked)
    return [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]


@settings(max_examples=6)
@given(
    corner=st.tuples(st.integers(22, 32), st.integers(30, 40)),
    stored=st.one_of(recipes, st.fixed_dictionaries({"max_side": st.integers(50, 90)})),
    read=recipes,
    augment=st.sets(st.sampled_from(["flip", "vflip", "shift=2"])),
)
@example(corner=(22, 30), stored={}, read={"size": (64, 80)}, augment=set())
def test_one_spot_is_found_in_every_kind_after_any_recipe(tmp_path_factory, corner, stored, read, augment):
    # A crop fraction above the stored one is an error.
    assume(read.get("crop_fraction", 0) <= stored.get("crop_fraction", 1))
    folder, upright = tmp_path_factory.mktemp("spot"), spot((64, 80), *corner)
    objects, masks, shapes, drawn_sizes = {}, {}, [], []
    # The last four are annotated as they are stored, and the others as they are seen.
    for number, tag in enumerate([1, 3, 6, 5, 6, 7, 8], 1):
        shot = as_shot(upright, tag) if tag > 1 else upright
        drawn = shot if number > 3 else upright
        objects[f"{number}.png"] = masks[f"images/{number}.png"] = saved(shot * 255, "PNG", exif=exif(tag))
        masks[f"masks/{number}.png"] = png(drawn)
        top, left, bottom, right = map(int, edges(drawn))
        shapes.append(rectangle(left, top, right, bottom, image=number, keypoints=[left + 5, top + 5, 2]))
        drawn_sizes.append(dict(zip(("height", "width"), drawn.shape, strict=True)))
    annotations = json.loads(coco(objects, shapes, keypoints=["centre"])["annotations.json"])
    annotations["images"] = [
        image | size for image, size in zip(annotations["images"], drawn_sizes, strict=True)
    ]
    write(folder / "coco", objects | {"annotations.json": json.dumps(annotations)})
    write(folder / "masks", masks)

    def batch(source, name, **options):
        out = tfprep.convert(folder / source, folder / f"out-{name}", workers=1, **stored, **options)
        [found] = tfprep.batches(out, batch_size=7, seed=0, augment=sorted(augment), **read)
        assert len(found["image"]) == 7
        return found

    def bright(image):
        return pytest.approx(edges(image[..., 0] > 127), abs=2.5)

    for found in batch("masks", "files"), batch("coco", "drawn", schema="segmentation"):
        for image, mask in zip(found["image"], found["mask"], strict=True):
            assert edges(mask == 1) == bright(image)
    found = batch("coco", "objects", keep_masks=True, keep_keypoints=True)
    for row, image in enumerate(found["image"]):
        box, (*point, visibility) = found["boxes"][row][0], found["keypoints"][row][0][0]
        assert edges(found["masks"][row][0]) == bright(image)
        assert (box * (image.shape[:2] * 2)).tolist() == bright(image)
        assert visibility == 2
        assert image[(*(np.array(point) * image.shape[:2]).astype(int), 0)] > 200
