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


def masks_of(*values):
    """A mask of bands for each tuple of values, named 0, 1 and so on."""
    dtype = np.uint16 if max(np.max(each) for each in map(list, values)) > 255 else np.uint8
    return pairs(**{str(number): bands(*each, dtype=dtype) for number, each in enumerate(values)})


@pytest.mark.parametrize(
    ("values", "names", "classes"),
    [
        ((0, 128, 255), "", ["0", "128", "255"]),
        ((0, 38), "", ["0", "38"]),
        ((0, 17, 34, 51, 255), "", ["0", "17", "34", "51", "255"]),
        ((0, 20000, 65535), "", ["0", "20000", "65535"]),
        ((255, 128, 0), "sea\nshore\nland", ["land", "shore", "sea"]),
        ((0, 128, 255), "shore\nland", ["background", "shore", "land"]),
        ((0, 128, 255), "0: sea\n128: land\n255: ignore", ["sea", "land", None]),
        ((50, 100, 255), "50: sea\n100: land\n255: sea", ["sea", "land", "sea"]),
        ((0, 255), "crack", ["background", "crack"]),
        ((0, 255), "0 road\n1 crack\n255 void", ["road", None]),
        ((0, 1, 255), "0 road\n1 crack\n255 crack", ["road", "crack", "crack"]),
        ((0, 1, 2), "cat\ndog", ["background", "cat", "dog"]),
        ((1, 2, 3), "pet\nground\nedge", ["pet", "ground", "edge"]),
        ((0, 15, 255), "", ["0", "15", None]),
        ((0, 20, 255), "\n".join(["bg", *"abcdefghijklmnopqrst"]), ["bg", "t", None]),
        ((0, 300, 255), "", ["0", "300", None]),
        ((0, 2, 65535), "", ["0", "2", None]),
        ((254, 255, 256), "", ["254", "255", "256"]),
        ((BLACK, RED), "rose", ["background", "rose"]),
        ((BLACK, RED), "rose\nbackground", ["background", "rose"]),
        ((BLACK, BLUE, RED), "rose:200,0,0\nsea:0,0,200", ["background", "sea", "rose"]),
        ((BLACK, (128, 0, 0), (0, 128, 0)), "plane\nbike", ["background", "plane", "bike"]),
    ],
)
@pytest.mark.parametrize("given", [False, True], ids=["found", "as --classes"])
def test_each_value_gets_its_class(convert, values, names, classes, given):
    files = masks_of(values, values) | ({"class_names.txt": names} if names and not given else {})
    result, found = convert(files, classes=names.split("\n") if names and given else None)
    expected = list(dict.fromkeys(classes))
    assert [None if it == 255 else result.manifest.classes[it] for it in found["0"]] == expected
    assert not result.warnings


def test_named_grey_levels_leave_no_ids_unused(convert):
    files = masks_of((0, 128, 255))
    result, found = convert(files, classes=["0: sea", "128: land", "255: ignore"])
    assert (result.manifest.classes, found["0"]) == (("sea", "land"), [0, 1, 255])
    assert convert(files, classes=[f"c{number}" for number in range(129)])[1]["0"] == [0, 128, 255]


@pytest.mark.parametrize(
    ("usual", "stray", "names"),
    [
        (bands(0, 255), bands(0, 1), ""),
        (bands(0, 255), bands(0, 1, 255), "road\ncrack"),
        (bands(0, 255), bands(0, 128, 255), ""),
        (bands(0, 1), bands(0, 255), ""),
        (bands(0, 255), bands(BLACK, RED), ""),
        (saved(disc(255), "JPEG"), bands(0, 1), ""),
        (bands(0, 128, 255), bands(0, 1, 2), ""),
        (bands(0, 128, 255), bands(0, 127, 255), "sea\nshore\nland"),
        (bands(0, 1, 2), bands(0, 128, 255), ""),
        (bands(0, 1, 2), bands(0, 7), "cat\ndog"),
        (paletted(bands(0, 1, 2), [BLACK, RED, BLUE]), bands(BLACK, GREEN), ""),
        (paletted(bands(0, 1, 2), [BLACK, RED, BLUE]), paletted(bands(0, 1), [GREEN, BLACK]), ""),
    ],
    ids=range(12),
)
def test_a_stray_mask_is_named_and_changes_no_other(convert, tmp_path, usual, stray, names):
    files = pairs(a=usual, b=usual, c=usual, stray=stray) | ({"classes.txt": names} if names else {})
    alone, expected = convert({path: file for path, file in files.items() if "stray" not in path})
    result, found = convert(files)
    assert (found, result.manifest.classes) == (expected, alone.manifest.classes)
    assert "images/stray.jpg" in said(result.warnings, "MASKS_UNUSABLE")


@pytest.mark.parametrize(("usual", "rare", "ids"), [((0, 1), (0, 4), [0, 4]), ((0, 100), (0, 200), [0, 2])])
def test_a_class_that_one_mask_has_is_no_stray(convert, usual, rare, ids):
    assert convert(masks_of(rare, usual, usual, usual))[1]["0"] == ids


@pytest.mark.parametrize(
    ("masks", "names"),
    [
        ([(0, 255)] * 2, "sky\nroad\ncrack"),
        ([(0, 255)] * 2, "crack\nbackground"),
        ([(0, 255), (0, 1)] * 2, ""),
        ([(0, 255)] * 4 + [(0, 254, 255)] * 2, ""),
        ([(0, 26, 255)] * 2, ""),
        ([(0, 29, 76, 88, 255)] * 2, ""),
        ([(0, 85, 170, 255)] * 2, "sea\nland"),
        ([(BLACK, RED, BLUE)] * 2, "background\nroof\nwater"),
    ],
)
def test_unclear_masks_are_refused_with_a_form_that_settles_them(convert, masks, names):
    files = masks_of(*masks) | ({"class_names.txt": names} if names else {})
    with pytest.raises(DataError, match="Fill in") as refusal:
        convert(files)
    form = [line.replace("NAME", f"c{at}") for at, line in enumerate(str(refusal.value).split("\n")[1:])]
    result, found = convert(files, classes=form)
    ordered = sorted({value for mask in masks for value in mask})
    assert [result.manifest.classes[it] for it in found["0"]] == [f"c{ordered.index(it)}" for it in masks[0]]


@pytest.mark.parametrize(
    ("masks", "cure"),
    [([(0, 1, 4)] * 2, ["sky", "a", "road", "b", "c"]), ([(0, 2), *[(0, 1)] * 8], ["sky", "road", "c"])],
)
def test_ids_without_a_name_are_refused(convert, masks, cure):
    files = masks_of(*masks) | {"classes.txt": "sky\nroad"}
    with pytest.raises(DataError, match=r"classes\.txt names 2 classes.*images/0\.jpg.*--classes"):
        convert(files)
    result, found = convert(files, classes=cure)
    assert (list(result.manifest.classes), found["0"]) == (cure, list(masks[0]))


def test_colours_have_one_stated_order_for_the_whole_dataset(convert, tmp_path):
    files = pairs(a=bands(RED, BLACK), b=bands(GREEN, BLUE, RED), c=bands(0))
    result, found = convert(files)
    assert found == {"a": [3, 0], "b": [2, 1, 3], "c": [0]}
    assert result.manifest.classes == ("#000000", "#0000c8", "#00c800", "#c80000")
    assert "labelmap.txt" in said(result.remarks, "CLASSES_NAMED_BY_COLOUR")
    assert convert(files, classes=list(reversed(result.manifest.classes)))[1]["b"] == [1, 2, 0]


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
    assert "3 images" in said(result.remarks, "MASKS_TAKEN_AS_UPRIGHT")


def test_masks_that_fit_either_way_were_drawn_as_the_others_were(convert, tmp_path):
    upright = noise(*SIZE) % 4
    files = {}
    for name, tag in ("mirror", 2), ("half", 3), ("quarter", 6), ("tagged", 3):
        files[f"images/{name}.jpg"] = saved(as_shot(noise(*SIZE, 3), tag), "JPEG", exif=exif(tag))
        files[f"masks/{name}.png"] = png(as_shot(upright, tag))
    files["masks/tagged.png"] = saved(as_shot(upright, 3), "PNG", exif=exif(3))
    assert len(convert(files)[1]) == 4
    assert all((mask == upright).all() for mask in stored_masks(tmp_path / "out").values())


@pytest.mark.parametrize(
    ("values", "said_of_them", "classes"),
    [
        ((0, 1, 255), "names: [sky, road]", ["sky", "road", None]),
        ((0, 1), "names: {0: crack}", ["background", "crack"]),
        ((0, 255), "names: [crack]\nlabel_mapping: {255: 1}", ["background", "crack"]),
        ((0, 255), "names: [sky, road]\nlabel_mapping: {255: 0, 0: 1}", ["road", "sky"]),
        (
            (0, 7, 1),
            "names: [sky, road]\nlabel_mapping: {-1: 0, 0: ignore_label, 7: 0}",
            [None, "sky", "road"],
        ),
        ((0, 128, 255), "names: [sky, road]\nlabel_mapping: {128: 1}", ["sky", "road", None]),
        ((9, 5, 2), "nc: 2\nlabel_mapping: {9: 1, 5: 0, 2: }", ["1", "0", None]),
    ],
)
@pytest.mark.parametrize("name", ["", "data.yaml"], ids=["folder", "file"])
def test_the_dataset_file_of_ultralytics_counts(tmp_path, values, said_of_them, classes, name):
    files = {"data.yaml": f"train: images/one\nval: images/two\n{said_of_them}"}
    for seed, folder in enumerate(["one", "two"]):
        files |= {f"images/{folder}/a.jpg": photo(seed), f"masks/{folder}/a.png": png(bands(*values))}
    result = tfprep.convert(write(tmp_path / "source", files) / name, tmp_path / "out", workers=1)
    ids = ids_in_order(stored_masks(tmp_path / "out", "val")["a"])
    assert [None if it == 255 else result.manifest.classes[it] for it in ids] == classes
    assert not result.warnings


@pytest.mark.parametrize("text", ["model:\n  names: [a, b]", "names: ['0', '1']\ntrain: ../elsewhere/train"])
def test_yaml_that_does_not_speak_of_these_folders_stops_nothing(convert, text):
    result, found = convert(pairs(a=bands(0, 1)) | {"config.yaml": text})
    assert (result.manifest.classes, found) == (("0", "1"), {"a": [0, 1]})


@pytest.mark.parametrize("mapping", ["[1, 2]", "{7: road}", "{7: 300}", "{7: [1]}"])
def test_a_faulty_label_mapping_is_refused(convert, mapping):
    with pytest.raises(DataError, match=r"data\.yaml: `label_mapping`"):
        convert(pairs(a=bands(0, 7)) | {"data.yaml": f"names: [sky, road]\nlabel_mapping: {mapping}"})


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


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ({}, ("Background", "ant", "ring")),
        ({"keep_ids": True}, ("Background", "ant", "2", "ring")),
        ({"classes": ["ring", "Background", "ant"]}, ("Background", "ring", "ant")),
    ],
)
def test_a_label_called_background_is_the_background(convert, options, classes):
    shapes = [rectangle(0, 0, 24, 9, 3), rectangle(8, 0, 16, 9, 2)]
    files = coco({"a.jpg": photo()}, shapes, ["ant", "Background", "ring"])
    result, found = convert(files, schema="segmentation", **options)
    assert result.manifest.classes == classes
    assert found == {"a": [classes.index("ring"), 0]}
    assert result.manifest.splits["train"].class_counts["Background"] == 24 * 32 - 16 * 9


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
