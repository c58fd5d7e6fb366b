"""Nothing in a source is lost, or taken for something else, without an error."""

import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image, ImageDraw
from typer.testing import CliRunner

from tests.support.pictures import saved
from tests.support.sources import parquet, tarred, voc_xml, write
from tfprep.cli.app import app

BOX = "0 0.5 0.5 0.2 0.2\n"
LARGE = 256, 192


def scene(number, size=(64, 48)):
    """Smooth colours with a grain, as a photo has. The same number gives the same picture at any size."""
    random = np.random.default_rng(number)
    coarse = Image.fromarray(random.integers(20, 236, (4, 5, 3), np.uint8))
    smooth = np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))
    return (smooth.clip(4, 250) + random.integers(0, 4, smooth.shape)).astype(np.uint8)


def pictures(pattern, count=4, first=0, size=(64, 48)):
    kind = "PNG" if pattern.endswith(".png") else "JPEG"
    return {pattern.format(at): saved(scene(first + at, size), kind) for at in range(count)}


def masks(pattern, *values, count=4):
    def bands(at):
        row = np.roll(np.repeat(np.uint8(values), 64)[:: len(values)], 3 * at)
        return saved(np.tile(row, (48, 1)), "PNG")

    return {pattern.format(at): bands(at) for at in range(count)}


def drawings(pattern, first):
    def strokes(number):
        canvas = Image.new("L", (64, 48), 255)
        ImageDraw.Draw(canvas).line(np.random.default_rng(number).integers(0, 48, 12).tolist(), 0, 2)
        return saved(np.asarray(canvas), "PNG")

    return {pattern.format(at): strokes(first + at) for at in range(6)}


def depth_maps(pattern, dtype=np.uint8):
    def slopes(number):
        coarse = Image.fromarray(np.random.default_rng(number).uniform(0.2, 0.8, (3, 4)).astype(np.float32))
        smooth = np.asarray(coarse.resize(LARGE, Image.Resampling.BICUBIC))
        return saved((smooth * np.iinfo(dtype).max).astype(dtype), "PNG")

    return {pattern.format(at): slopes(at) for at in range(4)}


def grainy(pattern, first=0, channels=slice(None)):
    def photo(number):
        grain = np.random.default_rng(number).integers(0, 20, (*LARGE[::-1], 1), np.uint8)
        return saved((scene(number, LARGE) // 2 + grain)[..., channels], "PNG")

    return {pattern.format(at): photo(first + at) for at in range(4)}


def each(pattern, content, count=4):
    return dict.fromkeys(map(pattern.format, range(count)), content)


def rows(header, line):
    return header + "\n" + "".join(line.format(at) + "\n" for at in range(4))


def shard(**columns):
    return parquet(image=[{"bytes": it, "path": None} for it in pictures("{}.jpg", 2).values()], **columns)


def arrays(tmp_path, **named):
    np.savez(tmp_path / "arrays.npz", **named)
    return (tmp_path / "arrays.npz").read_bytes()


CLASSES = pictures("cat/{}.jpg") | pictures("dog/{}.jpg", first=10)
YOLO = pictures("images/train/{}.jpg") | each("labels/train/{}.txt", BOX)


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Run the command beside the folder `s`. Return its result, or the text of its error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        done = CliRunner().invoke(app, ["convert", *arguments, "out", "--json"], catch_exceptions=False)
        return " ".join(done.stderr.split()) if done.exit_code else json.loads(done.stdout)

    return run


def summary(result):
    assert isinstance(result, dict), result
    return result["schema"], result["records"]


@pytest.mark.parametrize(
    "files",
    [
        pictures("{}.jpg") | masks("{}.png", 0, 255),
        pictures("{}.jpg") | masks("{}_drawn.png", 0, 1, 2),
        pictures("Training_Images/{}.jpg") | masks("Ground_Truth/{}.png", 0, 255),
        pictures("A/{}.png") | masks("B/{}.png", 0, 3, 7),
        pictures("{}.jpg") | masks("outlines/{}_lesion.png", 0, 255),
        pictures("left/city/{}.jpg") | masks("drawn/city/{}.png", 0, 1),
        pictures("images/{}.jpg") | masks("masks/{:03}.png", 0, 255),
        pictures("case{}/image.png") | masks("case{}/mask.png", 0, 255),
        pictures("eye{}.jpg") | masks("eye{}_1stHO.png", 0, 255),
        pictures("imagesTr/c{}_0000.png") | masks("labelsTr/c{}.png", 0, 1, 2),
        pictures("scans/{}_scan.jpg") | masks("drawn/{}_lesion.png", 0, 1),
        pictures("{}_scan.jpg") | masks("{}_lesion.png", 0, 1),
        pictures("rgb_anon/film{0}/f{0}_rgb_anon.png") | masks("gt/film{0}/f{0}_gt_labelIds.png", 7, 8),
    ],
    ids=lambda files: list(files)[-1],
)
def test_masks_are_known_by_their_content(tmp_path, convert, files):
    write(tmp_path / "s", files)
    assert summary(convert("s")) == ("segmentation", 4)


@pytest.mark.parametrize("count", [2, 4, 9, 22, 30])
def test_each_part_may_number_its_photos_and_masks_alike(tmp_path, convert, count):
    for part in range(3):
        photos = pictures("pics/{:02}.jpg", count, first=100 * part)
        write(tmp_path / f"s/tile{part}", photos | masks("areas/{:02}.png", 0, 1, count=count))
    assert summary(convert("s")) == ("segmentation", 3 * count)


@pytest.mark.parametrize(
    "files",
    [
        CLASSES,
        drawings("cat/{}.png", 0) | drawings("dog/{}.png", 10),
        pictures("with_mask/{}.jpg") | pictures("without_mask/{}.jpg", first=10),
        pictures("mask/{}.png") | pictures("helmet/{}.png", first=10),
        drawings("alpha/{}.png", 0) | drawings("beta/{}.png", 10),
        pictures("photo/p{}.jpg") | drawings("sketch/s{}.png", 0),
        pictures("ant/a{}.jpg", 9) | pictures("bee/b{}.jpg", 9, first=10) | pictures("bee/a{}.jpg", 2),
        pictures("cat/cat.{}.jpg") | pictures("dog/dog.{}.jpg", first=10),
        drawings("cat/{}_cat.png", 0) | drawings("dog/{}_dog.png", 10),
        pictures("photo/{}_shot.jpg") | drawings("sketch/{}_sketch.png", 0),
        CLASSES | pictures("cat/web_{}.png", first=20),
        CLASSES | drawings("cat/sketch_{}.png", 0),
        grainy("colour/{}.png") | grainy("grey/{}.png", first=10, channels=0),
        pictures("cat/{}.jpg") | pictures("dog/0_{}.jpg", first=10) | pictures("dog/1_{}.jpg", first=20),
    ],
    ids=lambda files: list(files)[-1],
)
def test_numbered_files_in_each_folder_are_classes(tmp_path, convert, files):
    write(tmp_path / "s", files)
    result = convert("s")
    assert (summary(result), len(result["classes"])) == (("image", len(files)), 2)


def test_paperwork_and_code_pass_without_a_word(tmp_path, convert):
    names = "README.md", "LICENSE", "download.sh", "notes.txt", "train.py", "cat/0.xmp", "SHA256SUMS.txt"
    names += ("cat/0.jpg:Zone.Identifier",)
    others = dict.fromkeys(names, "About cat/0.jpg") | {"notes.txt": "Taken in May."}
    write(tmp_path / "s", CLASSES | others | {"sample_submission.csv": rows("id,label", "cat/{}.jpg,0")})
    result = convert("s")
    assert (summary(result), result["warnings"], result["rejected"]) == (("image", 8), [], 0)


@pytest.mark.parametrize("pattern", ["dog", "dog/", "s/dog", "./dog/*", "d*"])
def test_ignore_takes_a_path_as_people_type_it(tmp_path, convert, pattern):
    write(tmp_path / "s", CLASSES | pictures("eel/{}.jpg", first=20))
    assert convert("s", "--ignore", pattern)["classes"] == ["cat", "eel"]


def test_an_image_that_nobody_annotated_is_no_background(tmp_path, convert):
    write(tmp_path / "s", pictures("{}.jpg", 12) | {"0.xml": voc_xml("0.jpg", ("cat", 1, 2, 30, 40))})
    result = convert("s")
    assert (summary(result), result["rejected"]) == (("detection", 1), 11)
    assert summary(convert("s", "--keep-unannotated")) == ("detection", 12)


def test_an_unlabelled_split_is_not_counted_as_background(tmp_path, convert):
    table = rows("file,xmin,ymin,xmax,ymax,label", "train/{}.jpg,1,2,30,40,cat")
    images = pictures("train/{}.jpg", 6) | pictures("test/t{}.jpg", first=10)
    write(tmp_path / "s", images | {"train.csv": table})
    result = convert("s")
    assert summary(result) == ("detection", 10)
    assert any("kept 2 images" in remark for remark in result["remarks"])


def test_a_split_that_was_not_downloaded_is_ordinary(tmp_path, convert):
    table = rows("file,label", "train/{}.jpg,cat")
    write(
        tmp_path / "s",
        pictures("train/{}.jpg") | {"train.csv": table, "val.csv": table.replace("train/", "val/v")},
    )
    result = convert("s")
    assert (list(result["splits"]), result["rejected"]) == (["train"], 0)
    assert any("`val`" in remark for remark in result["remarks"])


REFUSALS = {
    "two sets of masks": (
        pictures("image_2/{}.png") | masks("semantic/{}.png", 0, 7) | masks("instance/{}.png", 0, 1, 2),
        [("segmentation", 4)],
    ),
    "two sets in each split": (
        {
            path: data
            for first, split in enumerate(["train", "val"])
            for path, data in (
                pictures(f"{split}/photos/{{}}.jpg", first=9 * first)
                | masks(f"{split}/parts/{{}}.png", 0, 7)
                | masks(f"{split}/wholes/{{}}.png", 0, 1)
            ).items()
        },
        [("segmentation", 8)],
    ),
    "Cityscapes' two kinds of ids": (
        pictures("leftImg8bit/train/ulm/ulm_{}_leftImg8bit.png")
        | masks("gtFine/train/ulm/ulm_{}_gtFine_labelIds.png", 7, 8)
        | masks("gtFine/train/ulm/ulm_{}_gtFine_labelTrainIds.png", 0, 1),
        [("segmentation", 4)],
    ),
    "a folder of masks for each class": (
        pictures("images/{}.jpg") | masks("masks/cup/{}.png", 0, 255) | masks("masks/disc/{}.png", 255, 0),
        [("segmentation", 4)],
    ),
    "the masks of two observers": (
        pictures("{}.jpg") | masks("{}_1stHO.png", 0, 255) | masks("{}_2ndHO.png", 255, 0),
        [("segmentation", 4)],
    ),
    "masks under other names": (
        pictures("images/c{}.png") | masks("labels/scan{}.png", 0, 1, 2),
        [("image", 8)],
    ),
    "masks that only their numbers tie to photos": (
        pictures("scans/scan_{}.jpg") | masks("drawn/lesion_{}.png", 0, 1),
        [("image", 4), ("image", 8)],
    ),
    "masks beside photos that start with another word": (
        pictures("scan_{}.jpg") | masks("lesion_{}.png", 0, 1),
        [("image", 8)],
    ),
    "such masks as JPEGs": (
        pictures("scan_{}.jpg") | each("lesion_{}.jpg", saved(np.tri(48, 64, dtype=np.uint8) * 255, "JPEG")),
        [("image", 8)],
    ),
    "such masks in class folders, for few of many photos": (
        pictures("benign/scan_{}.jpg", 400) | masks("benign/lesion_{}.png", 0, 1, count=90) | CLASSES,
        [("image", 498)],
    ),
    "a file for each channel, and one mask": (
        pictures("imagesTr/c{}_0000.png")
        | pictures("imagesTr/c{}_0001.png", first=10)
        | masks("labelsTr/c{}.png", 0, 1, 2),
        [("image", 12)],
    ),
    "masks that add a word, a folder each": (
        pictures("case{0}/photo{0}/c{0}.jpg") | masks("case{0}/outline{0}/c{0}_lesion.png", 0, 255),
        [("image", 8)],
    ),
    "depth maps": (
        pictures("rgb/{}.jpg") | {f"depth/{at}.png": saved(scene(9 + at)[..., 0], "PNG") for at in range(4)},
        [("image", 8)],
    ),
    "a copy of the classes among them": (
        CLASSES | {f"all/{path}": data for path, data in CLASSES.items()},
        [("image", 8)],
    ),
    "classes under their initials": (
        {f"{path[0]}/{path}": data for path, data in CLASSES.items()},
        [("image", 8)] * 2,
    ),
    "splits in each class": (
        pictures("cat/train/{}.jpg")
        | pictures("cat/test/{}.jpg", first=10)
        | pictures("dog/train/{}.jpg", first=20)
        | pictures("dog/test/{}.jpg", first=30),
        [("image", 16)],
    ),
    "versions of one picture": (
        pictures("HR/{}.png", size=(128, 96)) | pictures("LR/{}.png"),
        [("image", 4), ("image", 8)],
    ),
    "versions that add a scale to the name": (
        pictures("HR/000{}.png", size=(128, 96)) | pictures("LR/000{}x2.png"),
        [("image", 4), ("image", 8)],
    ),
    "several versions of each picture": (
        pictures("sharp/{}.png") | pictures("blurred/{}_1.jpg") | pictures("blurred/{}_2_0.8.jpg"),
        [("image", 8), ("image", 12)],
    ),
    "several versions, in the later folder": (
        pictures("clear/{}.png") | pictures("hazy/{}_1.jpg") | pictures("hazy/{}_2.jpg"),
        [("image", 4), ("image", 12)],
    ),
    "depth maps of one size, under any name": (
        grainy("camera/{}.png") | depth_maps("range/{}.png"),
        [("image", 4), ("image", 8)],
    ),
    "such maps in 16 bits": (
        grainy("rgb/{}.png") | depth_maps("lidar/{}.png", np.uint16),
        [("image", 4), ("image", 8)],
    ),
    "such maps beside their photos": (grainy("rgb_{}.png") | depth_maps("z_{}.png"), [("image", 8)]),
    "versions that each end with a word": (
        pictures("clean/{}_CLEAN.png") | pictures("noisy/{}_NOISY.jpg"),
        [("image", 4), ("image", 8)],
    ),
    "versions that each start with a word": (
        pictures("sharp/sharp_{}.png") | pictures("soft/soft_{:03}.jpg"),
        [("image", 4), ("image", 8)],
    ),
    "masks beside a table": (
        pictures("images/{}.jpg") | masks("areas/{}.png", 0, 1) | {"t.csv": rows("file,label", "{}.jpg,cat")},
        [("segmentation", 4), ("image", 4)],
    ),
    "KITTI": (pictures("image_2/{}.png") | each("label_2/{}.txt", "Car 0 0 -1.5 5 7 30 20"), [("image", 4)]),
    "captions": (CLASSES | each("cat/{}.txt", "a cat") | each("dog/{}.txt", "a dog"), [("image", 8)] * 2),
    "JSON of no known format": (
        pictures("{}.jpg") | {"it's [1].json": json.dumps({f"{at}.jpg": "cat" for at in range(4)})},
        [("image", 4)],
    ),
    "WIDER FACE": (
        pictures("WIDER_train/images/Parade/t{}.jpg")
        | {"split/wider_face_train_bbx_gt.txt": rows("", "Parade/t{}.jpg\n1\n5 5 20 20 0 0 0 0 0 0 ")},
        [("image", 4)],
    ),
    "run lengths": (
        pictures("{}.jpg") | {"train.csv": rows("ImageId,ClassId,EncodedPixels", "{}.jpg,1,1 5 41 5")},
        [("image", 4)],
    ),
    "labels in the wrong folder": (
        YOLO | pictures("images/val/v{}.jpg", first=9) | each("labels/valid/v{}.txt", BOX),
        [("detection", 8)],
    ),
    "a train split without masks": (
        pictures("train/good/{}.png", first=9)
        | pictures("test/crack/{}.png")
        | masks("ground_truth/crack/{}_mask.png", 0, 255),
        [("segmentation", 4)],
    ),
    "most images are in folders without rows": (
        pictures("may/{}.jpg")
        | pictures("later/june/a{}.jpg", first=10)
        | pictures("later/july/b{}.jpg", first=20)
        | {"t.csv": rows("file,label", "may/{}.jpg,cat")},
        [("image", 4)],
    ),
    "splits in a pickle": (CLASSES | {"splits.pkl": b"\x80\x04."}, [("image", 8)]),
    "two of eight shards": (
        {f"data/train-0000{at}-of-00008.parquet": shard(label=[0, 1]) for at in (0, 3)},
        [("image", 4)],
    ),
    "a column of masks": (
        {
            "a.parquet": shard(
                label=[0, 1], mask=[{"bytes": it, "path": None} for it in masks("{}", 0, 1, count=2).values()]
            )
        },
        [("segmentation", 2), ("image", 2)],
    ),
    "members that are masks": (
        {"a.tar": tarred(pictures("{}.jpg") | each("{}.cls", "1") | masks("{}.mask.png", 0, 1))},
        [("segmentation", 4), ("image", 4)],
    ),
    "most files are bad": (CLASSES | each("cat/x{}.jpg", b"", 20), [("image", 8)]),
    "the same folders in each folder": (
        {
            f"{time}/{path}": data
            for time in ("day", "night")
            for path, data in pictures("cat/{}" + time + ".jpg").items()
        }
        | pictures("day/dog/a{}.jpg")
        | pictures("night/dog/b{}.jpg"),
        [("image", 16)] * 2,
    ),
    "a column that may hold splits": (
        pictures("{}.jpg") | {"t.csv": rows("file,label,data_split", "{0}.jpg,cat,part{0}")},
        [("image", 4)],
    ),
    "four labels in each cell": (
        pictures("{}.jpg") | {"t.csv": rows("file,stuff", "{0}.jpg,{0} 9 2{0} 31")},
        [("image", 4)] * 2,
    ),
    "one level too high": ({f"pets/{path}": data for path, data in CLASSES.items()}, [("image", 8)]),
}


def advice_in(message):
    """Yield the arguments of each command that a message suggests."""
    if source := re.search(r"(?:Try|give|such as) ('[^']+'|s/[\w/]+)(?: as the source|,)", message):
        yield shlex.split(source[1])
    flag = r"--(?:ignore|masks|schema|format|on-bad|label-column|label-pattern|keep-column)"
    value = r"""(?:'[^']*'|"[^"]*"|[\w/-]|\.(?=\w))+"""
    for flags in re.findall(rf"(?:{flag} {value} ?)+", message):
        yield ["s", *shlex.split(flags)]


@pytest.mark.parametrize("name", REFUSALS)
def test_the_advice_of_each_refusal_works(tmp_path, convert, name):
    files, outcomes = REFUSALS[name]
    write(tmp_path / "s", files)
    message = convert("s")
    assert isinstance(message, str)
    assert not (tmp_path / "out/manifest.json").exists()
    assert [summary(convert(*advice, "--overwrite")) for advice in advice_in(message)] == outcomes, message


def test_the_advice_names_the_photos_and_not_their_depth_maps(tmp_path, convert):
    write(tmp_path / "s", grainy("rgb/{}.png") | depth_maps("lidar/{}.png"))
    assert next(advice_in(convert("s"))) == ["s/rgb"]


def test_an_array_with_a_row_for_each_image_is_not_lost(tmp_path, convert):
    named = {"x": np.zeros((3, 8, 8), np.uint8), "y": [0, 1, 0], "boxes": np.ones((3, 4)), "mean": np.ones(8)}
    write(tmp_path / "s", {"a.npz": arrays(tmp_path, **named)})
    assert "--ignore a.npz/boxes." in convert("s")
    assert summary(convert("s", "--ignore", "boxes")) == ("image", 3)
