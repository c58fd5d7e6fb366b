"""Well-known datasets in miniature, laid out as they are published, and the commands in docs/sources.md."""

import re
from pathlib import Path

import pytest

import tfprep
from tests.support.converted import examples, pngs
from tests.support.diagnostics import said
from tests.support.sources import photo, photos, read, read_files, reasons, samples, voc_xml, write, zipped
from tfprep.errors import DataError


def found(source):
    """Each sample's split and labels, by its file's own name."""
    return {it.name.rpartition("/")[2]: (it.split, *it.labels) for it in samples(source)}


def converted(tmp_path, files, source="", **options):
    """What `found` gives, but from the records of a whole conversion, with real images for the stand-ins."""
    files = files | pngs(*(path for path, data in files.items() if data == photo(path)))
    data = tfprep.convert(write(tmp_path / "real", files) / source, tmp_path / "out", workers=1, **options)
    return {
        it["image/filename"][0].decode().rpartition("/")[2]: (
            split,
            *(data.manifest.classes[label] for label in it.get("image/class/label", ()) if label >= 0),
        )
        for split in data.manifest.splits
        for it in examples(tmp_path / "out", split)
    }


def test_food_101(tmp_path):
    files = photos(
        *(f"images/{name}.jpg" for name in ("apple_pie/11", "apple_pie/12", "waffles/21", "waffles/22"))
    )
    files |= {
        "meta/train.txt": "apple_pie/11\nwaffles/21\n",
        "meta/test.txt": "apple_pie/12\nwaffles/22\n",
        "meta/train.json": '{"apple_pie": ["apple_pie/11"], "waffles": ["waffles/21"]}',
        "meta/classes.txt": "apple_pie\nwaffles\n",
        "meta/labels.txt": "Apple pie\nWaffles\n",
        "README.txt": "Food-101\n",
    }
    expected = {
        "11.jpg": ("train", "apple_pie"),
        "21.jpg": ("train", "waffles"),
        "12.jpg": ("test", "apple_pie"),
        "22.jpg": ("test", "waffles"),
    }
    source, root = read_files(tmp_path, files), tmp_path / "data"
    assert (found(source), source.warnings) == (expected, [])
    assert converted(tmp_path, files) == expected
    with pytest.raises(DataError, match=re.escape(f"Give {root} as the source")):
        read(tmp_path, root / "images")
    assert {it.split for it in read(tmp_path, ("train", root / "images")).parts} == {"train"}
    assert found(read(tmp_path, root / "meta/train.txt", root / "meta/test.txt")) == expected
    write(tmp_path, {"food.zip": zipped({f"food-101/{path}": data for path, data in files.items()})})
    assert found(read(tmp_path, tmp_path / "food.zip")) == expected


def test_oxford_pets(tmp_path):
    rows = [
        "Abyssinian_1 1 1 1",
        "great_pyrenees_1 16 2 10",
        "Abyssinian_2 1 1 1",
        "great_pyrenees_2 16 2 10",
    ]
    names = [row.split()[0] for row in rows]
    files = photos(*(f"images/{it}.jpg" for it in names), *(f"annotations/trimaps/{it}.png" for it in names))
    files |= {
        "images/Abyssinian_1.mat": "x",
        "annotations/list.txt": "\n".join(["#Image CLASS-ID SPECIES BREED ID", "#ID: 1:37 Class ids", *rows]),
        "annotations/trainval.txt": "\n".join(rows[:2]),
        "annotations/test.txt": "\n".join(rows[2:]),
        "annotations/xmls/Abyssinian_1.xml": voc_xml("Abyssinian_1.jpg", ("cat", 1, 2, 3, 4)),
    }
    with pytest.raises(DataError, match=r"could be table .* or voc .*--format"):
        read_files(tmp_path, files)
    with pytest.raises(DataError, match="--label-column 2"):
        read_files(tmp_path, files, format="table")
    splits = dict(zip((f"{name}.jpg" for name in names), ["trainval"] * 2 + ["test"] * 2, strict=True))
    for options, labels in [
        ({"label_column": "2"}, ["1", "16"]),
        ({"label_pattern": r"([^/]+)_\d+\.jpg"}, ["Abyssinian", "great_pyrenees"]),
    ]:
        expected = {
            name: (split, label) for (name, split), label in zip(splits.items(), labels * 2, strict=True)
        }
        assert found(read_files(tmp_path, files, **options)) == expected
    assert converted(tmp_path, files, **options) == expected
    assert {
        name: it[0]
        for name, it in found(read_files(tmp_path, files, format="voc", keep_unannotated=True)).items()
    } == splits


def test_tiny_imagenet(tmp_path):
    files = photos("train/n01/images/n01_0.JPEG", "train/n02/images/n02_0.JPEG", "test/images/test_0.JPEG")
    files |= photos("val/images/val_0.JPEG", "val/images/val_1.JPEG") | {
        "train/n01/n01_boxes.txt": "n01_0.JPEG\t0\t10\t63\t58\n",
        "val/val_annotations.txt": "val_0.JPEG\tn02\t0\t32\t44\t62\nval_1.JPEG\tn01\t52\t55\t57\t59\n",
        "wnids.txt": "n02\nn01\n",
        "words.txt": "n01\tgoldfish, Carassius auratus\nn02\tbullfrog\n",
    }
    source = read_files(tmp_path, files)
    assert converted(tmp_path, files) == {
        "n01_0.JPEG": ("train", "n01"),
        "n02_0.JPEG": ("train", "n02"),
        "val_0.JPEG": ("val", "n02"),
        "val_1.JPEG": ("val", "n01"),
        "test_0.JPEG": ("test",),
    }
    assert not source.warnings


def test_imagenet_from_kaggle(tmp_path):
    names = "train/n01/n01_5", "train/n01/n01_6", "train/n02/n02_7", "val/v_1", "val/v_2", "test/t_1"
    files = photos(*(f"ILSVRC/Data/CLS-LOC/{name}.JPEG" for name in names)) | {
        "ILSVRC/Annotations/CLS-LOC/val/v_1.xml": voc_xml("v_1", ("n02", 1, 2, 3, 4)),
        "ILSVRC/ImageSets/CLS-LOC/train_cls.txt": "n01/n01_5 1\nn01/n01_6 2\nn02/n02_7 3\n",
        "ILSVRC/ImageSets/CLS-LOC/val.txt": "v_1 1\nv_2 2\n",
        "LOC_train_solution.csv": "ImageId,PredictionString\nn01_5,n01 1 2 3 4\n",
        "LOC_val_solution.csv": "ImageId,PredictionString\nv_1,n02 1 2 3 4 n02 5 6 7 8 \nv_2,n01 1 2 3 4 \n",
        "LOC_sample_submission.csv": "ImageId,PredictionString\nt_1,n01 1 2 3 4\n",
        "LOC_synset_mapping.txt": "n01 tench, Tinca tinca\nn02 goldfish\n",
    }
    with pytest.raises(DataError, match=r"or folder \(its class folders\). Choose one with --format"):
        read_files(tmp_path, files)
    with pytest.raises(DataError, match="give --format folder"):
        read_files(tmp_path, files, format="table")
    assert converted(tmp_path, files, format="folder") == {
        "n01_5.JPEG": ("train", "n01"),
        "n01_6.JPEG": ("train", "n01"),
        "n02_7.JPEG": ("train", "n02"),
        "v_1.JPEG": ("val", "n02"),
        "v_2.JPEG": ("val", "n01"),
        "t_1.JPEG": ("test",),
    }
    [warning] = read_files(tmp_path, files, "ILSVRC/Data/CLS-LOC").warnings
    assert (warning.code, ": val " in warning) == ("SPLIT_WITHOUT_CLASSES", True)


def test_cub_200(tmp_path):
    names = "001.Albatross/a_1.jpg", "001.Albatross/a_2.jpg", "002.Auklet/b_1.jpg"
    files = photos(*(f"images/{name}" for name in names)) | {
        "images.txt": "".join(f"{number} {name}\n" for number, name in enumerate(names, 1)),
        "train_test_split.txt": "1 0\n2 1\n3 1\n",
        "image_class_labels.txt": "1 1\n2 1\n3 2\n",
        "classes.txt": "1 001.Albatross\n2 002.Auklet\n",
        "bounding_boxes.txt": "1 60.0 27.0 325.0 304.0\n",
    }
    source = read_files(tmp_path, files)
    assert converted(tmp_path, files) == {
        "a_1.jpg": ("test", "001.Albatross"),
        "a_2.jpg": ("train", "001.Albatross"),
        "b_1.jpg": ("train", "002.Auklet"),
    }
    assert "1 as train, 0 as test" in said(source.remarks, "SPLIT_CODES")


CELEBA = {
    "Anno/list_attr_celeba.txt": "3\n5_o_Clock_Shadow Male Smiling \n"
    "000001.jpg -1  1  1\n000002.jpg -1 -1  1\n000003.jpg  1  1 -1\n",
    "Anno/identity_CelebA.txt": "000001.jpg 2880\n000002.jpg 2937\n000003.jpg 8692\n",
    "Anno/list_bbox_celeba.txt": "3\nimage_id x_1 y_1 width height\n000001.jpg    95  71 226 313\n"
    "000002.jpg    72  94 221 306\n000003.jpg   216  59  91 126\n",
    "Eval/list_eval_partition.txt": "000001.jpg 0\n000002.jpg 1\n000003.jpg 2\n",
}
CELEBA_ON_KAGGLE = {
    "list_attr_celeba.csv": "image_id,5_o_Clock_Shadow,Male,Smiling\n"
    "000001.jpg,-1,1,1\n000002.jpg,-1,-1,1\n000003.jpg,1,1,-1\n",
    "list_bbox_celeba.csv": "image_id,x_1,y_1,width,height\n000001.jpg,95,71,226,313\n",
    "list_eval_partition.csv": "image_id,partition\n000001.jpg,0\n000002.jpg,1\n000003.jpg,2\n",
}


@pytest.mark.parametrize("tables", [CELEBA, CELEBA_ON_KAGGLE])
def test_celeba(tmp_path, tables):
    files = photos(*(f"Img/img_align_celeba/00000{number}.jpg" for number in "123")) | tables
    with pytest.raises(DataError, match="several tables") as refusal:
        read_files(tmp_path, files)
    advised = Path(re.search(r"as in (\S+)\.$", str(refusal.value))[1]).relative_to(tmp_path / "data")
    assert converted(tmp_path, files, advised) == {
        "000001.jpg": ("train", "Male", "Smiling"),
        "000002.jpg": ("val", "Smiling"),
        "000003.jpg": ("test", "5_o_Clock_Shadow", "Male"),
    }
    one = found(read_files(tmp_path, files, label_column="Smiling"))
    assert list(one.values()) == [("train", "1"), ("val", "1"), ("test", "-1")]


def test_gtsrb(tmp_path):
    header = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2"
    names = "Training/Images/00000/00000_00000", "Training/Images/00016/00001_00000", "Test/Images/00000"
    files = photos(*(f"GTSRB/Final_{name}.ppm" for name in names)) | {
        "GTSRB/Final_Training/Images/00000/GT-00000.csv": f"{header};ClassId\n"
        "00000_00000.ppm;9;9;0;0;8;8;0\n",
        "GTSRB/Final_Test/Images/GT-final_test.test.csv": f"{header}\n00000.ppm;16;16;0;0;8;8\n",
        "GT-final_test.csv": f"{header};ClassId\n00000.ppm;16;16;0;0;8;8;16\n",
    }
    assert converted(tmp_path, files) == {
        "00000_00000.ppm": ("training", "00000"),
        "00001_00000.ppm": ("training", "00016"),
        "00000.ppm": ("test", "00016"),
    }


def test_gtsrb_from_kaggle(tmp_path):
    header = "Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path\n"
    files = photos("Train/0/a.png", "Train/10/b.png", "Test/c.png", "Meta/0.png") | {
        "Train.csv": header + "9,9,1,1,8,8,0,Train/0/a.png\n9,9,1,1,8,8,10,Train/10/b.png\n",
        "Test.csv": header + "9,9,1,1,8,8,10,Test/c.png\n",
        "Meta.csv": "Path,ClassId,ShapeId,ColorId,SignId\nMeta/0.png,0,1,0,3.29\n",
    }
    source = read_files(tmp_path, files)
    assert found(source) == {"a.png": ("train", "0"), "b.png": ("train", "10"), "c.png": ("test", "10")}
    assert (source.warnings, list(reasons(source))) == ([], ["Meta/0.png"])


@pytest.mark.parametrize("given", ["", "fer2013.csv"])
def test_fer2013(tmp_path, given):
    usages = "Training", "PublicTest", "PrivateTest"
    rows = [f"{at + 3},{' '.join(map(str, range(at, at + 36)))},{usage}\n" for at, usage in enumerate(usages)]
    source = read_files(
        tmp_path, {"fer2013.csv": "emotion,pixels,Usage\n" + "".join(rows), "README": "x"}, given
    )
    assert [(it.split, it.labels, it.data) for it in samples(source)] == [
        (usage.lower(), (str(at + 3),), bytes(range(at, at + 36))) for at, usage in enumerate(usages)
    ]
    assert (source.parts[0].items.shape, source.numbered, source.warnings) == ((6, 6, 1), True, [])
    data = tfprep.convert(tmp_path / "data" / given, tmp_path / "out", workers=1)
    [batch] = tfprep.batches(data, split="privatetest")
    assert (batch["image"].ravel().tolist(), batch["label"].tolist()) == (list(range(2, 38)), [5])


def test_dogs_vs_cats(tmp_path):
    names = "cat.0.jpg", "cat.1.jpg", "dog.0.jpg", "dog.1.jpg"
    files = photos(*(f"train/{name}" for name in names), "test1/1.jpg") | {
        "sampleSubmission.csv": "id,label\n1,0"
    }
    [warning] = read_files(tmp_path, files).warnings
    for pattern in re.search("--label-pattern '(.*)'", warning)[1], r"(cat|dog)\.":
        expected = {name: ("train", name[:3]) for name in names} | {"1.jpg": ("test1",)}
        assert found(read_files(tmp_path, files, label_pattern=pattern)) == expected
    assert converted(tmp_path, files, label_pattern=pattern) == expected
