"""Semantic masks keep their ids, and a mask that cannot is named."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

import tfprep
from tests.support.converted import dataset, manifest, report
from tests.support.diagnostics import said
from tests.support.masks import (
    SIZE,
    bands,
    coco,
    ids_in_order,
    ids_of,
    pairs,
    paletted,
    photo,
    png,
    rectangle,
    stored_masks,
)
from tests.support.pictures import as_shot, exif, noise, saved
from tests.support.sources import write
from tfprep.errors import DataError, UsageError

BLACK, RED, GREEN, BLUE, WHITE = (0, 0, 0), (200, 0, 0), (0, 200, 0), (0, 0, 200), (255, 255, 255)


@pytest.fixture
def convert(tmp_path):
    """Convert some files. Gives the result, and the ids along the top of each stored mask."""

    def run(files, **options):
        out = tmp_path / "out"
        result = tfprep.convert(write(tmp_path / "source", files), out, workers=1, **options)
        masks = stored_masks(out, next(iter(result.manifest.splits)))
        return result, {name: ids_in_order(mask) for name, mask in masks.items()}

    return run


def disc(inside):
    rows, columns = np.indices(SIZE)
    return np.where((rows - 12) ** 2 + (columns - 16) ** 2 < 40, inside, 0).astype(np.uint8)


def blurred(mask):
    return np.asarray(Image.fromarray(mask).filter(ImageFilter.GaussianBlur(1)))


def test_ids_are_exact_in_every_kind_of_file(convert, tmp_path):
    ids, speckled = bands(0, 3, 7, 255), noise(*SIZE) % 8
    colours = [(number, 255 - number, 9) for number in range(256)]
    files = pairs(
        grey=ids,
        palette=paletted(ids, colours),
        gif=paletted(ids, colours, "GIF"),
        deep=ids.astype(np.uint16),
        rgb=np.dstack([ids] * 3),
        opaque=np.dstack([ids] * 3 + [np.full(SIZE, 255, np.uint8)]),
        tiff=saved(ids.astype(np.int32), "TIFF"),
        speckled=speckled,
    )
    result, found = convert(files)
    assert (stored_masks(tmp_path / "out")["speckled"] == speckled).all()
    assert all(found[name] == [0, 3, 7, 255] for name in found.keys() - {"speckled"})
    assert len(found) == 8
    assert result.manifest.splits["train"].class_counts["3"] == 7 * 8 * 24 + (speckled == 3).sum()
    assert not report(tmp_path / "out")


def test_ids_above_255_are_stored_in_16_bits(convert):
    result, found = convert(pairs(a=bands(0, 255, 256, 40000, dtype=np.uint16), b=bands(1)))
    assert found == {"a": [0, 255, 256, 40000], "b": [1]}
    assert len(result.manifest.classes) == 40001


def test_black_and_white_are_0_and_1_whatever_holds_them(convert):
    white = bands(0, 255)
    files = pairs(
        grey=white,
        bit=white > 0,
        rgb=bands(BLACK, WHITE),
        swapped=paletted(bands(1, 0), [WHITE, BLACK]),
        alpha=np.dstack([np.zeros((*SIZE, 3), np.uint8), white]),
    )
    result, found = convert(files, classes=["road", "crack"])
    assert list(found.values()) == [[0, 1]] * 5
    assert result.manifest.splits["train"].class_counts == {"road": 5 * 384, "crack": 5 * 384}


def test_255_is_ignore_in_every_mask_if_any_has_other_ids(convert):
    result, found = convert(pairs(a=bands(0, 255), b=bands(0, 1, 2, 255)))
    assert found == {"a": [0, 255], "b": [0, 1, 2, 255]}
    assert result.manifest.classes == ("0", "1", "2")
    assert "images/b.jpg" in said(result.warnings, "WHITE_AS_IGNORE")


@pytest.mark.parametrize(
    ("names", "code", "fact"),
    [("crack", "MASK_IDS_BEYOND_NAMES", "0 to 0"), ("a\nb\nc", "WHITE_AS_SECOND_CLASS", "'b'")],
)
def test_a_list_of_names_that_does_not_fit_the_masks_gets_a_warning(convert, names, code, fact):
    result, _ = convert(pairs(a=bands(0, 255)) | {"classes.txt": names})
    assert fact in said(result.warnings, code)


def test_grey_levels_become_classes_once_they_are_named(convert):
    files = pairs(a=bands(255, 128, 0))
    result, found = convert(files)
    assert found == {"a": [255, 128, 0]}
    assert "0, 128, 255" in said(result.warnings, "GREY_LEVELS_AS_IDS")
    result, found = convert(files, classes=["sea", "shore", "land"])
    assert found == {"a": [2, 1, 0]}
    assert "128 is shore" in said(result.remarks, "GREY_LEVELS_NAMED")


def test_colours_have_one_stated_order_for_the_whole_dataset(convert, tmp_path):
    files = pairs(a=bands(RED, BLACK), b=bands(GREEN, BLUE, RED), c=bands(0))
    result, found = convert(files)
    assert found == {"a": [3, 0], "b": [2, 1, 3], "c": [0]}
    assert result.manifest.classes == ("#000000", "#0000c8", "#00c800", "#c80000")
    assert "#0000c8 is 1" in said(result.warnings, "COLOURS_NUMBERED")
    assert convert(files, classes=list(reversed(result.manifest.classes)))[1]["b"] == [1, 2, 0]
    with pytest.raises(DataError, match=r"2 classes, and the masks have 4 colours.*labelmap\.txt"):
        convert(files, classes=["a", "b"])


@pytest.mark.parametrize("given", [False, True], ids=["found", "as --classes"])
def test_a_label_map_gives_colours_their_ids(convert, tmp_path, given):
    text = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nrose:200,0,0::\nleaf:0,200,0::\n"
    files = pairs(a=bands(GREEN, RED, BLACK), b=bands(BLUE, RED)) | {
        "map.txt" if given else "labelmap.txt": text
    }
    result, found = convert(files, classes=tmp_path / "source/map.txt" if given else None)
    assert found == {"a": [2, 1, 0]}
    assert result.manifest.classes == ("background", "rose", "leaf")
    assert "masks/b.png: 0,0,200" in report(tmp_path / "out")[0]["reason"]


def test_the_colours_of_voc_get_its_ids(convert):
    assert convert(pairs(a=bands(BLACK, (192, 128, 128), (224, 224, 192))))[1] == {"a": [0, 15, 255]}


def test_palettes_that_an_optimizer_renumbered_count_by_colour(convert):
    files = pairs(a=paletted(bands(0, 1), [BLACK, RED]), b=paletted(bands(0, 1), [BLACK, GREEN]))
    assert convert(files)[1] == {"a": [0, 2], "b": [0, 1]}


def test_each_faulty_mask_is_named_and_changes_no_other(convert, tmp_path):
    files = pairs(
        good=bands(0, 9),
        fine=bands(9, 4),
        small=bands(0, 9)[:10],
        jpeg=saved(disc(9), "JPEG"),
        white_jpeg=saved(disc(255), "JPEG"),
        once_jpeg=ids_of(saved(np.pad(disc(200)[:, :20], ((0, 0), (0, 12))), "JPEG", quality=95)),
        soft=blurred(disc(9)),
        coloured=bands(RED, GREEN),
        cut=png(bands(0, 9))[:50],
    )
    result, found = convert(files | {"images/alone.jpg": photo(99)}, on_bad="skip")
    assert found == {"good": [0, 9], "fine": [9, 4]}
    assert len(result.manifest.classes) == 10
    assert {line["file"][7:-4]: line["reason"].partition(":")[0] for line in report(tmp_path / "out")} == {
        "alone": "image without a mask",
        "small": "mask of another size",
        "jpeg": "mask is a JPEG, or lossy like one",
        "white_jpeg": "mask is a JPEG, or lossy like one",
        "once_jpeg": "mask is blurred",
        "soft": "mask is blurred",
        "coloured": "mask has a colour of no class",
        "cut": "mask cannot be read",
    }
    with pytest.raises(DataError, match="--on-bad skip"):
        convert(files, on_bad="fail")


def test_inexact_masks_of_black_and_white_are_sharpened_and_named(convert, tmp_path):
    three_levels = saved(bands(0, 128, 255), "JPEG")
    result, _ = convert(pairs(jpeg=saved(disc(255), "JPEG"), soft=blurred(disc(255)), three=three_levels))
    masks = stored_masks(tmp_path / "out")
    assert (masks["jpeg"] == disc(1)).all()
    assert (masks["soft"] != disc(1)).sum() < 10
    assert [line["action"] for line in report(tmp_path / "out")] == ["repaired", "repaired", "rejected"]
    assert "2 images" in said(result.remarks, "MASKS_SHARPENED")
    assert "images/three.jpg" in said(result.warnings, "MASKS_UNUSABLE")


def test_one_grey_edge_does_not_turn_white_into_ignore(convert):
    edged = bands(0, 255)
    edged[:, 16] = 128
    result, found = convert(pairs(a=bands(0, 255), b=edged))
    assert found == {"a": [0, 1], "b": [0, 1]}
    assert result.findings.reasons["repaired"] == {"inexact mask made black and white": 1}


def test_a_source_with_no_usable_mask_says_why(convert):
    with pytest.raises(DataError, match=r"train split would be empty.*JPEG.*masks/a\.png"):
        convert(pairs(a=saved(disc(3), "JPEG")))


def test_masks_follow_the_exif_rotation(convert, tmp_path):
    upright = noise(*SIZE) % 4
    files = {}
    for tag in range(2, 9):
        masks = {"upright": png(upright), "tagged": saved(as_shot(upright, tag), "PNG", exif=exif(tag))}
        masks |= {"stored": png(as_shot(upright, tag))} if tag >= 5 else {}
        for name, mask in masks.items():
            files[f"images/{name}{tag}.jpg"] = saved(as_shot(noise(*SIZE, 3), tag), "JPEG", exif=exif(tag))
            files[f"masks/{name}{tag}.png"] = mask
    result, found = convert(files)
    assert len(found) == 18
    assert all((mask == upright).all() for mask in stored_masks(tmp_path / "out").values())
    assert result.findings.reasons["repaired"]["mask taken as drawn on the upright image"] == 3
    assert "3 images" in said(result.warnings, "MASKS_ASSUMED_UPRIGHT")


def test_a_split_is_stratified_by_the_classes_in_the_masks(tmp_path):
    files = pairs(**{f"n{number}": bands(0, 2 if number < 4 else 1) for number in range(16)})
    result = tfprep.convert(write(tmp_path / "s", files), tmp_path / "out", split="train=0.75,val=0.25")
    assert result.manifest.splits["val"].class_counts == {"0": 4 * 384, "1": 3 * 384, "2": 384}


def test_classes_are_renamed_and_a_dropped_one_is_ignored(convert):
    files = pairs(a=bands(0, 1, 2, 3), b=bands(2)) | {"class_names.txt": "sky\ncar\ntree\nbus\n"}
    result, found = convert(files, rename_classes={"bus": "car"}, drop_classes=["tree"])
    assert result.manifest.classes == ("sky", "car")
    assert found == {"a": [0, 1, 255], "b": [255]}
    assert result.manifest.splits["train"].class_counts == {"sky": 192, "car": 384}


def test_a_changed_mask_is_converted_again(convert, tmp_path):
    steps = []
    convert(
        pairs(a=bands(0, 1), b=bands(1, 0)), depfile=tmp_path / "d", progress=lambda *it: steps.append(it)
    )
    assert ("reading masks", 2, 2) in steps
    assert "masks/b.png" in (tmp_path / "d").read_text()
    assert convert({}, depfile=tmp_path / "d")[0].up_to_date
    result, found = convert({"masks/b.png": png(bands(0, 1, 1))}, depfile=tmp_path / "d")
    assert not result.up_to_date
    assert found["b"] == [0, 1]


def test_outlines_are_drawn_on_a_background(convert, tmp_path):
    bare = {**rectangle(24, 0, 28, 9), "segmentation": []}
    files = coco(
        {"a.jpg": photo(), "b.jpg": photo(1)}, [rectangle(4, 0, 16, 9), rectangle(8, 0, 20, 9, 2), bare]
    )
    result, found = convert(files, schema="segmentation")
    assert found == {"a": [0, 1, 2, 255], "b": [0]}
    assert result.manifest.classes == ("background", "cat", "dog")
    assert result.manifest.splits["train"].class_counts == {"background": 1356, "cat": 36, "dog": 108}
    first = dataset(tmp_path / "out")
    (tmp_path / "labels.txt").write_bytes(first["labels.txt"])
    convert({}, schema="segmentation", classes=tmp_path / "labels.txt")
    assert dataset(tmp_path / "out") == first
    assert convert({}, schema="segmentation", drop_classes=["cat"])[1]["a"] == [0, 255, 2]
    shutil.rmtree(tmp_path / "out")
    assert convert({}, schema="segmentation", drop_classes=["cat"])[1]["a"] == [0, 255, 1]


def test_class_0_of_a_numbered_source_is_not_the_background(convert):
    files = {"images/a.jpg": photo(), "labels/a.txt": "0 .5 0 1 0 1 1 .5 1\n"}
    result, found = convert(files, schema="segmentation", classes=["__ignore__", "_background_", "cat"])
    assert [result.manifest.classes[number] for number in found["a"]] == ["background", "cat"]


def test_no_drawn_class_gets_the_id_255(convert):
    names = [f"c{number:03}" for number in range(1, 258)]
    shapes = [rectangle(8 * place, 0, 8 * place + 8, 9, 254 + place) for place in range(3)]
    result, found = convert(coco({"a.jpg": photo()}, shapes, names), schema="segmentation")
    assert [result.manifest.classes[number] for number in found["a"]] == [
        "c254",
        "c255",
        "c256",
        "background",
    ]
    assert 255 not in found["a"]


def test_a_schema_that_does_not_fit_the_source_is_refused(tmp_path):
    source = write(tmp_path / "s", {"cat/a.jpg": photo()})
    with pytest.raises(UsageError, match=r"needs masks or outlines.*--masks"):
        tfprep.convert(source, tmp_path / "out", schema="segmentation")
    masks = write(tmp_path / "m", {"a.png": png(bands(0, 1))})
    with pytest.raises(UsageError, match="no place for masks"):
        tfprep.convert(source, tmp_path / "out", schema="raw", masks=masks)


def test_cityscapes_in_miniature(convert):
    files = {}
    for seed, stem in enumerate(["train/ulm/ulm_000001_000019", "val/bonn/bonn_000002_000019"]):
        polygons = {"imgHeight": 24, "imgWidth": 32, "objects": [{"label": "car", "polygon": [[0, 0]] * 3}]}
        files |= {
            f"leftImg8bit/{stem}_leftImg8bit.png": png(noise(*SIZE, 3, seed=seed)),
            f"gtFine/{stem}_gtFine_labelIds.png": png(bands(7, 26)),
            f"gtFine/{stem}_gtFine_color.png": png(bands(RED, BLUE)),
            f"gtFine/{stem}_gtFine_instanceIds.png": png(bands(7, 26001, dtype=np.uint16)),
            f"gtFine/{stem}_gtFine_polygons.json": json.dumps(polygons),
        }
    result, found = convert(files, on_bad="fail")
    assert list(result.manifest.splits) == ["train", "val"]
    assert found == {"ulm_000001_000019_leftImg8bit": [7, 26]}


@pytest.mark.parametrize("given", [False, True])
def test_the_folders_of_the_masks_give_the_splits(tmp_path, given):
    files = {"images/a.jpg": photo(), "masks/train/a.png": png(bands(0, 1))}
    files |= {"images/b.png": png(noise(*SIZE, 3)), "masks/test/b.png": png(bands(1, 0))}
    root, out = write(tmp_path / "source", files), tmp_path / "out"
    source, masks = (root / "images", root / "masks") if given else (root, None)
    tfprep.convert(source, out, masks=masks, workers=1)
    assert [list(stored_masks(out, split)) for split in ("train", "test")] == [["a"], ["b"]]


def test_ade20k_in_miniature(convert):
    table = "Idx\tRatio\tTrain\tVal\tName\n1\t0.15\t116\t11\twall\n2\t0.1\t60\t6\tbuilding, edifice\n"
    files = {"objectInfo150.txt": table, "sceneCategories.txt": "ADE_train_1 street\n"}
    files |= {
        "images/training/ADE_train_1.jpg": photo(),
        "annotations/training/ADE_train_1.png": png(bands(2, 0)),
    }
    result, found = convert(files, schema="segmentation")
    assert result.manifest.classes == ("0", "wall", "building, edifice")
    assert found == {"ADE_train_1": [2, 0]}


def test_the_public_sets(shared, tmp_path):
    voc, membrane = shared / "segmentation/voc-palette", shared / "segmentation/membrane"
    tfprep.convert(voc, tmp_path / "voc")
    masks = stored_masks(tmp_path / "voc")
    assert all(
        (masks[file.stem] == ids_of(file.read_bytes())).all() for file in voc.glob("SegmentationClass/*")
    )
    assert np.unique(np.hstack([it.ravel() for it in masks.values()])).tolist() == [
        0,
        5,
        6,
        7,
        9,
        15,
        18,
        255,
    ]
    assert len(manifest(tmp_path / "voc")["classes"]) == 21
    tfprep.convert(membrane, tmp_path / "membrane")
    masks = stored_masks(tmp_path / "membrane")
    assert len(masks) == 10
    assert all(
        (masks[file.stem] * 255 == ids_of(file.read_bytes())).all() for file in membrane.glob("label/*")
    )
