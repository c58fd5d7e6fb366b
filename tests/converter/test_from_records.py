"""Records as a source: with image or class options they are converted anew."""

import numpy as np
import pytest

import tfprep
from tests.support.converted import arrays, examples, labels_by_name, manifest, raw, report
from tests.support.diagnostics import codes, said
from tests.support.masks import (
    MASK,
    bands,
    coco,
    ids_in_order,
    ids_of,
    pairs,
    photo,
    png,
    rectangle,
    stored_masks,
)
from tests.support.pictures import exif, noise, opened, saved
from tests.support.records import write_records
from tests.support.sources import write
from tests.support.weeks import photos
from tfprep.cli.conversion_view import show_conversion
from tfprep.images.compose import followed_by
from tfprep.images.recipe import Recipe

pytestmark = [pytest.mark.usefixtures("in_process"), pytest.mark.filterwarnings("ignore:__array__")]

CORNERS = [f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


def by_name(out):
    return {example["image/filename"][0].decode(): example for example in examples(out)}


def objects(folder):
    shapes = [
        rectangle(0, 0, 16, 12, keypoints=[2, 6, 2, 8, 6, 1]),
        rectangle(8, 8, 12, 12, category=2, iscrowd=1),
        rectangle(4, 4, 24, 20, category=2, image=2),
    ]
    return write(folder, coco({"a.jpg": photo(), "b.jpg": photo(1)}, shapes, keypoints=["tail", "nose"]))


def test_class_options_keep_the_images_the_order_of_the_classes_and_the_recipe(tmp_path, old, new):
    source = photos(tmp_path / "s", ant=2, bee=2, cat=2)
    tfprep.convert(
        source, old, size=4, fit="crop", channels=1, encoding="jpeg", classes=["cat", "bee", "ant"]
    )
    result = tfprep.convert(old, new, drop_classes=["bee"], rename_classes={"ant": "emmet"})
    assert (result.manifest.classes, result.warnings) == (("cat", "emmet"), ())
    assert manifest(new)["recipe"] == manifest(old)["recipe"]
    assert labels_by_name(new) == {"ant/0.png": [1], "ant/1.png": [1], "cat/4.png": [0], "cat/5.png": [0]}
    assert all(
        it["image/encoded"] == by_name(old)[name]["image/encoded"] for name, it in by_name(new).items()
    )


@pytest.mark.parametrize(
    "options",
    [{"size": 12, "fit": "crop"}, {"first_label": 3}, {"only_classes": ["dog"]}, {"keep_ids": True}],
)
def test_objects_come_out_as_from_the_original_files(tmp_path, old, new, options):
    source, shapes = objects(tmp_path / "s"), {"keep_masks": True, "keep_keypoints": True}
    tfprep.convert(source, old, **shapes)
    direct = tfprep.convert(source, tmp_path / "direct", **shapes, **options)
    result = tfprep.convert(old, new, **options)
    assert (result.manifest.class_list, result.manifest.recipe) == (
        direct.manifest.class_list,
        direct.manifest.recipe,
    )
    assert result.manifest.keypoints == direct.manifest.keypoints
    for name, wanted in by_name(tmp_path / "direct").items():
        assert by_name(new)[name] == {key: pytest.approx(values) for key, values in wanted.items()}


def test_masks_are_moved_and_their_classes_reshaped(tmp_path, old, new):
    files = {**pairs(a=bands(0, 1, 2, 255), b=bands(2, 0)), "classes.txt": "sky\nroad\ncar\n"}
    tfprep.convert(write(tmp_path / "s", files), old)
    assert tfprep.convert(old, new, size=8, drop_classes=["sky"]).manifest.classes == ("road", "car")
    masks = stored_masks(new)
    assert (masks["a"].shape, masks["a"][0].tolist()) == ((8, 8), [255, 255, 0, 0, 1, 1, 255, 255])
    assert ids_in_order(masks["b"]) == [1, 255]


@pytest.mark.parametrize(
    "options", [{}, {"shards": 3}, {"limit": 3}, {"split": "train=0.5,val=0.5"}, {"dry_run": True}], ids=str
)
def test_copied_masks_keep_their_counts_of_pixels(tmp_path, new, options):
    datasets = []
    for name, classes in ("x", ["sky", "road"]), ("y", ["sky", "road", "car"]):
        masks = {f"{name}{n}": bands(*[0] * n, len(classes) - 1, 255) for n in range(1, 5)}
        source = write(tmp_path / f"s{name}", {**pairs(**masks), "classes.txt": "\n".join(classes)})
        datasets.append(tfprep.convert(source, tmp_path / name, shards=2))
    splits = tfprep.convert(datasets, new, **options).manifest.splits
    tfprep.convert(datasets, new, **options | {"dry_run": False})
    for name, split in splits.items():
        ids = np.concatenate(list(stored_masks(new, name).values()))
        assert split.class_counts == {label: (ids == n).sum() for n, label in enumerate(classes)}


@pytest.mark.parametrize("options", [{}, {"size": 16}, {"classes": ["tree", "car", "road", "sky"]}], ids=str)
@pytest.mark.parametrize("given", ["sources", "datasets"])
@pytest.mark.parametrize("other", [("sky", "car"), ("sky", "car", "road"), ("car", "tree")], ids="-".join)
def test_masks_of_different_classes_are_joined_by_name(tmp_path, new, given, other, options):
    inputs = []
    for name, classes in ("x", ("sky", "road")), ("y", other):
        files = {**pairs(**{name: bands(*range(len(classes)))}), "classes.txt": "\n".join(classes)}
        source = write(tmp_path / f"s{name}", files)
        inputs.append(source if given == "sources" else tfprep.convert(source, tmp_path / name).out)
    classes = tfprep.convert(inputs, new, **options).manifest.classes
    assert list(classes) == options.get("classes", list(dict.fromkeys(["sky", "road", *other])))
    names = {stem: [classes[n] for n in ids_in_order(mask)] for stem, mask in stored_masks(new).items()}
    assert names == {"x": ["sky", "road"], "y": list(other)}
    assert tfprep.verify(new, images=True).ok


def test_only_the_datasets_whose_mask_ids_move_are_named(tmp_path, new):
    for name, classes in ("x", "sky\nroad"), ("y", "sky\nroad"), ("z", "road\nsky"):
        source = write(tmp_path / f"s{name}", {**pairs(**{name: bands(0, 1)}), "classes.txt": classes})
        tfprep.convert(source, tmp_path / name)
    warnings = tfprep.convert([tmp_path / name for name in "xyz"], new).warnings
    [warning] = [warning for warning in warnings if warning.code == "CLASS_IDS_MOVED"]
    assert f"the ids of {tmp_path / 'z'} have changed" in warning


def test_merging_masks_keeps_the_stored_images_and_the_recipe(tmp_path, new):
    inputs = []
    for name, classes in ("x", "sky\nroad"), ("y", "road\nsky"):
        source = write(tmp_path / f"s{name}", {**pairs(**{name: bands(0, 1)}), "classes.txt": classes})
        inputs.append(tfprep.convert(source, tmp_path / name, size=16, channels=1, quality=70))
    merged = tfprep.convert([result.out for result in inputs], new)
    assert merged.manifest.recipe == inputs[0].manifest.recipe
    before = [it["image/encoded"][0] for name in "xy" for it in examples(tmp_path / name)]
    assert sorted(it["image/encoded"][0] for it in examples(new)) == sorted(before)


@pytest.mark.parametrize("given", ["sources", "datasets"])
def test_masks_without_names_are_not_joined_to_lists_that_disagree(tmp_path, new, given):
    inputs = []
    for name, more in ("x", {"classes.txt": "sky\nroad"}), ("y", {"classes.txt": "road\nsky"}), ("z", {}):
        source = write(tmp_path / f"s{name}", {**pairs(**{name: bands(0, 1)}), **more})
        inputs.append(source if given == "sources" else tfprep.convert(source, tmp_path / name).out)
    with pytest.raises(tfprep.DataError, match=r"which one masks/z\.png follows|z has no names"):
        tfprep.convert(inputs, new)


def test_targets_and_kept_columns_come_along(tmp_path, old, new):
    files = {
        "a.jpg": photo(),
        "b.jpg": photo(1),
        "t.csv": "file,age,site,visit\na.jpg,1.5,x,3\nb.jpg,7,y,4\n",
    }
    table = write(tmp_path / "s", files) / "t.csv"
    tfprep.convert(table, old, targets=["age"], keep_columns=["site", "visit"])
    assert tfprep.convert(old, new, size=8).manifest.targets == ("age",)
    assert [by_name(new)["b.jpg"][key] for key in ("age", "site", "visit")] == [[7], [b"y"], [4]]
    [warning] = tfprep.convert(old, tmp_path / "raw", size=8, schema="raw").warnings
    assert (warning.code, warning.endswith(": image/filename.")) == ("FEATURES_LEFT_OUT", True)


def test_raw_records_stay_raw_or_become_files(tmp_path, old, new):
    raw(arrays(tmp_path / "a.npz", [0, 1, 2, 1]), old)
    pixels = sorted((it["image_raw"][0], it["label"][0]) for it in examples(old))
    tfprep.convert(old, new, classes=["x", "y", "z"])
    assert sorted((it["image_raw"][0], it["label"][0]) for it in examples(new)) == pixels
    tfprep.convert(old, new, schema="image")
    found = [(ids_of(it["image/encoded"][0]).tobytes(), it["image/class/label"][0]) for it in examples(new)]
    assert sorted(found) == pixels


def test_a_class_list_that_misses_a_name_is_refused(tmp_path, old, new):
    tfprep.convert(photos(tmp_path / "s", cat=1, dog=1), old)
    with pytest.raises(tfprep.DataError, match="'cat' is not in --classes"):
        tfprep.convert(old, new, classes=["dog", "cta"])


def test_groups_go_by_the_stored_file_names(tmp_path, old, new):
    tfprep.convert(photos(tmp_path / "s", a=3, b=3, c=3, d=3), old)
    tfprep.convert(old, new, split="train=0.5,val=0.5", group_pattern="^(.)/")
    train, val = ({name[0] for name in labels_by_name(new, split)} for split in ("train", "val"))
    assert sorted([*train, *val]) == list("abcd")


def test_public_records(shared, tmp_path):
    result = tfprep.convert(shared / "records/tfod-raccoon", tmp_path / "a", size=16, limit=3)
    assert (result.manifest.schema, result.manifest.classes, result.manifest.first_label) == (
        "detection",
        ("raccoon",),
        1,
    )
    result = tfprep.convert(shared / "records/tfds-mnist", tmp_path / "b", only_classes=["1", "7"], limit=4)
    assert result.manifest.classes == ("1", "7")
    with pytest.raises(tfprep.UsageError, match="no image was found"):
        tfprep.convert(shared / "records/tfx-penguin-gz", tmp_path / "c", size=8)


def test_deeplab_records_with_a_bad_one_and_features_of_their_own(old, new):
    sound = {
        "image/encoded": photo(),
        "image/filename": "a",
        MASK: png(bands(0, 3, 255)),
        "city": "Ulm",
        "tags": [1, 2],
    }
    write_records(old / "train.tfrecord", [sound, {**sound, MASK: png(bands(0, 1)[:5])}])
    result = tfprep.convert(old, new, size=(6, 9))
    [example] = examples(new)
    assert (ids_in_order(ids_of(example[MASK][0])), example["city"]) == ([0, 3, 255], [b"Ulm"])
    assert said(result.warnings, "FEATURES_LEFT_OUT").endswith(": tags.")
    assert [line["file"] for line in report(new)] == ["train.tfrecord#1"]


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_boxes_stay_on_the_pixels_of_an_image_with_an_exif_rotation(old, new, orientation):
    pixels = np.zeros((32, 32, 3), np.uint8)
    pixels[:8, :16] = 255
    example = {
        "image/encoded": saved(pixels, "JPEG", exif=exif(orientation)),
        **dict(zip(CORNERS, ([0.0], [0.0], [0.25], [0.5]), strict=True)),
        "image/object/class/label": [2],
        "image/object/class/text": ["lamp"],
    }
    write_records(old / "train.record", [example])
    assert tfprep.convert(old, new, size=16).manifest.class_list.name(2) == "lamp"
    [stored] = examples(new)
    top, left, bottom, right = (round(16 * stored[key][0]) for key in CORNERS)
    assert np.asarray(opened(stored["image/encoded"][0]))[top:bottom, left:right].mean() > 200


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        (Recipe(), Recipe((8, 8), "pad"), Recipe((8, 8), "pad")),
        (Recipe(max_side=64), Recipe((8, 8), "crop"), Recipe((8, 8), "crop")),
        (Recipe(max_side=16), Recipe(max_side=64), Recipe(max_side=16)),
        (Recipe((16, 16), "pad"), Recipe((8, 8)), Recipe((8, 8), "pad")),
        (Recipe((16, 16), short_side=20), Recipe((8, 8)), Recipe((8, 8), short_side=10)),
        (
            Recipe((16, 16), crop_fraction=0.5),
            Recipe((4, 8), crop_fraction=0.5),
            Recipe((4, 8), crop_fraction=0.25),
        ),
        (Recipe((16, 16), "pad", pad_value=9), Recipe(max_side=8), Recipe((8, 8), "pad", pad_value=9)),
        (Recipe((16, 16), "crop"), Recipe(crop_fraction=0.5), Recipe((8, 8), "crop", crop_fraction=0.5)),
        (Recipe(short_side=16), Recipe(max_side=20), Recipe(short_side=16, max_side=20)),
        (Recipe(short_side=16), Recipe(max_side=10), Recipe(short_side=10, max_side=10)),
        (Recipe(max_side=15), Recipe(crop_fraction=0.5), Recipe(max_side=8, crop_fraction=0.5)),
        (Recipe((16, 16), "pad"), Recipe(crop_fraction=0.5), None),
        (Recipe((16, 16), "crop"), Recipe((4, 8)), None),
        (Recipe((16, 16)), Recipe((4, 8), "crop"), None),
    ],
)
def test_two_recipes_as_one(first, second, both):
    assert followed_by(first, second) == both


def test_a_second_recipe_is_composed_or_refused(tmp_path, old, new):
    tfprep.convert(photos(tmp_path / "s", a=1, b=1), old, size=6, fit="crop")
    result = tfprep.convert(old, new, size=3, encoding="png")
    assert (result.manifest.recipe, result.warnings) == (Recipe((3, 3), "crop", encoding="png"), ())
    with pytest.raises(tfprep.DataError, match=r"no one recipe.*original images"):
        tfprep.convert(old, new, size=(2, 4))
    assert tfprep.inspect(new).manifest == result.manifest


def test_grey_records_do_not_become_colour(tmp_path, old, new):
    tfprep.convert(photos(tmp_path / "s", a=1, b=1), old, channels=1)
    with pytest.raises(tfprep.DataError, match="--channels 1"):
        tfprep.convert(old, new, channels=3)


def test_datasets_that_were_fitted_otherwise_are_not_resized_into_one(tmp_path, new):
    source = photos(tmp_path / "s", a=1, b=1)
    both = [tfprep.convert(source, tmp_path / fit, size=6, fit=fit) for fit in ("crop", "pad")]
    with pytest.raises(tfprep.DataError, match=r"--fit crop.*--fit pad"):
        tfprep.convert(both, new, size=3)


@pytest.mark.parametrize(("stated", "channels"), [((1, 1), 1), ((1, 3), 3), ((), 3)])
def test_records_that_state_one_channel_keep_it(old, new, stated, channels):
    files = [{"image/encoded": saved(noise(4, 4, seed=n), "PNG"), "label": n} for n in range(2)]
    for example, count in zip(files, stated, strict=False):
        example["image/channels"] = count
    write_records(old / "train.tfrecord", files)
    assert tfprep.convert(old, new, size=2).manifest.recipe.channels == channels


def test_tensorflow_datasets_declares_its_grey(shared, new):
    result = tfprep.convert(shared / "records/tfds-mnist", new, only_classes=["7"], limit=2)
    assert result.manifest.image_shape == (28, 28, 1)


@pytest.mark.parametrize(("converted", "options"), [(True, {}), (True, {"size": 8}), (False, {})])
def test_merged_detection_data_repeats_no_source_id(tmp_path, new, converted, options):
    sources = [objects(tmp_path / name) for name in "ab"]
    if converted:
        sources = [tfprep.convert(source, tmp_path / f"{source.name}-old").out for source in sources]
    result = tfprep.convert(sources, new, **options)
    assert sorted(example["image/source_id"][0] for example in examples(new)) == [b"1", b"2", b"3", b"4"]
    assert codes(result.diagnostics).count("IMAGE_IDS_MOVED") == 1


def test_copied_labels_are_not_called_missing(old, new, capsys):
    write_records(old / "train.tfrecord", [{"image": png(noise(4, 4, 3)), "label": 1}])
    show_conversion(tfprep.convert(old, new), quiet=False, log_placement=False)
    summary = capsys.readouterr().err
    assert "1 record" in summary
    assert "no labels" not in summary


@pytest.mark.parametrize(
    ("options", "ids"),
    [({}, [1, 3]), ({"keep_ids": True}, [0, 2]), ({"classes": ["crane", "ant", "crane"]}, [1, 3])],
)
def test_yolo_ids_that_share_a_name_stay_apart(tmp_path, new, options, ids):
    files = {
        "images/a.jpg": photo(),
        "labels/a.txt": "0 .5 .5 .2 .2\n2 .5 .5 .4 .4\n",
        "data.yaml": "names: [crane, ant, crane]\n",
    }
    assert tfprep.convert(write(tmp_path / "s", files), new, **options).manifest.classes == (
        "crane",
        "ant",
        "crane",
    )
    assert examples(new)[0]["image/object/class/label"] == ids
