"""Each image finds its mask, however the folders and files are named."""

import pytest

from tests.support.sources import read, read_files, voc_xml, write, zipped
from tfprep.errors import DataError
from tfprep.sources.mask_names import parse_mask_names


def files(*paths):
    return dict.fromkeys(paths, b"unread")


def paired(source):
    return {
        image: (part.split, mask)
        for part in source.parts
        for image, mask in zip(part.items.names(), part.masks.names(), strict=True)
    }


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("image/{}.png", "label/{}.png", None),
        ("imgs/{}.jpg", "masks/{}_mask.png", None),
        ("Images/{}.JPG", "Ground Truth/{}.jpg.png", None),
        ("PNGImages/{}.png", "GT/{}-seg.PNG", None),
        ("images/img_{}.tif", "masks/mask_{}.tif", None),
        ("PNGImages/{}.png", "PedMasks/{}_mask.png", None),
        ("Task1-2_Test_Input/{}.jpg", "Task1_Test_GroundTruth/{}_segmentation.png", "test"),
        ("{}.jpg", "masks/{}.png", None),
        ("segmentation/images/{}.jpg", "segmentation/masks/{}.png", None),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", None),
        ("JPEGImages/{}.jpg", "SegmentationClassPNG/{}.png", None),
        ("val/images/{}.jpg", "val/masks/{}.png", "val"),
        ("img_dir/val/{}.jpg", "ann_dir/val/{}.png", "val"),
        ("train_images/{}.jpg", "train_masks/{}.png", "train"),
        ("train/{}.jpg", "train_masks/{}_mask.gif", "train"),
        ("test/{}.png", "testannot/{}.png", "test"),
        ("val/{}.png", "val_labels/{}_L.png", "val"),
        ("valid/{}.jpg", "valid/{}_mask.png", "valid"),
        ("train/{}_sat.jpg", "train/{}_mask.png", "train"),
        ("images/validation/ADE_val_{}.jpg", "annotations/validation/ADE_val_{}.png", "validation"),
        ("leftImg8bit/val/ulm/ulm_{}_leftImg8bit.png", "gtFine/val/ulm/ulm_{}_gtFine_labelIds.png", "val"),
    ],
)
def test_the_usual_layouts_are_detected(tmp_path, image, mask, split):
    names = "1", "10", "2"
    source = read_files(tmp_path, files(*map(image.format, names), *map(mask.format, names)))
    assert paired(source) == {image.format(name): (split, mask.format(name)) for name in names}
    assert not source.notes


@pytest.mark.parametrize(
    "paths",
    [
        "mask/1.jpg no_mask/1.jpg",
        "with_mask/1.jpg plain_images/1.jpg",
        "with_mask/1.jpg without_mask/1.jpg",
        "photo/1.jpg label/1.jpg cup/1.jpg pen/1.jpg",
        "images/a.jpg masks/b.jpg",
        "worn/1.jpg worn/1_mask.jpg worn/2.jpg bare/3.jpg",
    ],
)
def test_classes_with_such_names_stay_classes(tmp_path, paths):
    assert read_files(tmp_path, files(*paths.split())).format == "folder"


def test_whatever_has_no_partner_is_named(tmp_path):
    paths = "images/a.jpg images/b.jpg images/c.jpg masks/a.png masks/c_mask.png masks/c_gt.png masks/d.png"
    source = read_files(tmp_path, files(*paths.split()))
    assert list(paired(source)) == ["images/a.jpg"]
    assert {note.file: note.reason for note in source.notes} == {
        "images/b.jpg": "image without a mask",
        "images/c.jpg": "image with several masks",
        "masks/d.png": "mask without an image",
    }


def test_a_mask_is_never_taken_from_another_split(tmp_path):
    images = write(tmp_path / "i", files("train/1.jpg", "train/2.jpg", "val/1.jpg"))
    masks = write(tmp_path / "m", files("train/2.png", "val/1.png"))
    expected = {"train/2.jpg": ("train", "train/2.png"), "val/1.jpg": ("val", "val/1.png")}
    assert paired(read(tmp_path, images, masks=masks)) == expected


def test_two_folders_of_masks_need_the_flag(tmp_path):
    root = write(tmp_path / "drive", files("images/21.tif", "1st_manual/21_manual1.gif", "mask/21_mask.gif"))
    with pytest.raises(DataError, match=r"1st_manual, .*mask\).* --masks"):
        read(tmp_path, root)
    assert paired(read(tmp_path, root, masks=root / "1st_manual")) == {
        "images/21.tif": (None, "21_manual1.gif")
    }


def test_masks_may_be_given_inside_the_source_or_as_an_archive(tmp_path):
    root = write(tmp_path / "pets", files("images/Pug_1.jpg", "annotations/trimaps/Pug_1.png"))
    (tmp_path / "m.zip").write_bytes(zipped(files("trimaps/Pug_1.png")))
    for masks in root / "annotations/trimaps", tmp_path / "m.zip":
        assert paired(read(tmp_path, root, masks=masks)) == {"images/Pug_1.jpg": (None, "Pug_1.png")}
    with pytest.raises(DataError, match="no mask here can be used"):
        read(tmp_path, root, masks=write(tmp_path / "other", files("Beagle_1.png")))


def test_voc_gives_boxes_unless_masks_are_asked_for(tmp_path):
    voc = files(*(f"JPEGImages/{name}.jpg" for name in "abc"), "SegmentationObject/a.png")
    voc |= files("SegmentationClass/a.png", "SegmentationClass/b.png")
    voc |= {f"Annotations/{name}.xml": voc_xml(f"{name}.jpg", ("cat", 1, 1, 3, 3)) for name in "abc"}
    lists = {"Main/train": "a\nb\nc", "Segmentation/train": "b", "Segmentation/val": "a\r\n"}
    root = write(tmp_path / "voc", voc | {f"ImageSets/{name}.txt": text for name, text in lists.items()})
    assert read(tmp_path, root).format == "voc"
    assert paired(read(tmp_path, root, wants_masks=True)) == {
        "JPEGImages/b.jpg": ("train", "SegmentationClass/b.png"),
        "JPEGImages/a.jpg": ("val", "SegmentationClass/a.png"),
    }


@pytest.mark.parametrize(
    ("text", "colours"),
    [
        ("sky\n\ntraffic light", {}),
        ("__ignore__\nsky\ntraffic light", {}),
        ("Pixel Value, Class\n1, traffic light\n0, sky", {}),
        ("# label:color_rgb:parts:actions\nsky:0,0,9::\ntraffic light:1,2,3::", {(0, 0, 9): 0, (1, 2, 3): 1}),
        ("name,r,g,b\nsky, 0, 0, 9\ntraffic light,1,2,3", {(0, 0, 9): 0, (1, 2, 3): 1}),
        ('"b";"g";"r";"Name";\n9;0;0.0;"sky";\n;;;\n3;2;1;traffic light;', {(0, 0, 9): 0, (1, 2, 3): 1}),
        ("id,name,r,g,b\n1,traffic light,1,2,3\n0,sky,0,0,9", {(0, 0, 9): 0, (1, 2, 3): 1}),
        ("0 sky\n255 traffic light", {}),
        ("0 0 9\tsky\n1 2 3\t\ttraffic light", {(0, 0, 9): 0, (1, 2, 3): 1}),
    ],
)
def test_lists_of_classes(text, colours):
    found = parse_mask_names(text.split("\n"), "list")
    assert (found.names, found.colours) == (("sky", "traffic light"), colours)


@pytest.mark.parametrize("second", ["dog", "dog:1,2,300", "dog:0,0,0"])
def test_a_faulty_line_of_a_label_map_is_named(second):
    with pytest.raises(DataError, match=f"labelmap.txt: '{second}'"):
        parse_mask_names(["cat:0,0,0", second], "labelmap.txt")


@pytest.mark.parametrize("line", ["road:128;64;128::", "road:128,64.0,128::", '"road:128","64","128::"'])
def test_a_label_map_that_a_spreadsheet_saved_is_no_list_of_names(line):
    with pytest.raises(DataError, match="not a class with its colour"):
        parse_mask_names([line], "labelmap.txt")
