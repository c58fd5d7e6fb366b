"""Small sources in every format, as {path: bytes}, and a plain view of what is read from them."""

import gzip
import io
import json
import pickle
import struct
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tests.support.drawn import CVAT_FILES, CVAT_IMAGES, LABELME_FILES, labelled_corners
from tfprep.diagnostics import collecting
from tfprep.records.framing import frame
from tfprep.sources.model import Source
from tfprep.sources.opening.inputs import Inputs
from tfprep.sources.options import SourceOptions
from tfprep.sources.read import read_source
from tfprep.storage.locate import locate

BOXES_ALONE = {"wants_masks": False, "wants_boxes": True}
"""The options of `--schema detection`."""
CLASSES_ALONE = {"wants_masks": False}
"""The options of `--schema image`."""


class Sample(NamedTuple):
    split: str | None
    name: str
    data: bytes
    labels: tuple = ()
    boxes: tuple | None = None


@dataclass(frozen=True)
class WarnedSource(Source):
    warnings: list = ()
    remarks: list = ()


def photo(name):
    """Distinct bytes that start as a JPEG does. Sources decode nothing."""
    return b"\xff\xd8\xff\xe0" + name.encode(errors="surrogateescape")


def photos(*paths):
    return {path: photo(path) for path in paths}


def pixels(*shape):
    return np.random.default_rng(len(shape) + shape[0]).integers(0, 256, shape, np.uint8)


def idx(array, code=0x08):
    array = np.asarray(array, None if code != 0x08 else np.uint8)
    return struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def npz(save=np.savez_compressed, **arrays):
    save(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def parquet(**columns):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(columns), stream := io.BytesIO())
    return stream.getvalue()


def embedded(*names):
    """Images as Hugging Face stores them in a column."""
    return [{"bytes": photo(name), "path": None} for name in names]


def voc_xml(filename, *objects):
    body = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{xmin}</xmin><ymin>{ymin}</ymin>"
        f"<xmax>{xmax}</xmax><ymax>{ymax}</ymax></bndbox></object>"
        for name, xmin, ymin, xmax, ymax in objects
    )
    return f"<annotation><filename>{filename}</filename>{body}</annotation>"


def coco_json(images, annotations, categories=None):
    """`images` maps ids to names, and an annotation is (image id, category id, bbox)."""
    return json.dumps(
        {
            "images": [{"id": key, "file_name": name} for key, name in images.items()],
            "annotations": [{"image_id": i, "category_id": c, "bbox": bbox} for i, c, bbox in annotations],
            "categories": categories or [{"id": 1, "name": "cat"}, {"id": 90, "name": "dog"}],
        }
    )


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for path, data in reversed(files.items()):
            archive.writestr(path, data)
    return stream.getvalue()


def tarred(files, compression=""):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=f"w:{compression}") as archive:
        for path, data in reversed(files.items()):
            member = tarfile.TarInfo(path)
            member.size = len(as_bytes(data))
            archive.addfile(member, io.BytesIO(as_bytes(data)))
    return stream.getvalue()


def write(root, files):
    root.mkdir(parents=True, exist_ok=True)
    for path, data in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(as_bytes(data))
    return root


def new_inputs(tmp_path, exclude=()):
    scratch = locate(tempfile.mkdtemp(dir=tmp_path, prefix=".scratch"))
    return Inputs(lambda: scratch, [locate(path) for path in exclude])


def read(tmp_path, *sources, inputs=None, **options):
    """Each source is a path, or (split, path)."""
    pairs = [source if isinstance(source, tuple) else (None, source) for source in sources]
    arguments = [(split, locate(path)) for split, path in pairs]
    with collecting() as said:
        source = read_source(arguments, SourceOptions(**options), inputs or new_inputs(tmp_path))
    warnings = [it for it in said if not it.is_remark]
    return WarnedSource(**vars(source), warnings=warnings, remarks=[it for it in said if it.is_remark])


def read_files(tmp_path, files, source="", **options):
    """Write the files into a folder, and read it or one of them."""
    return read(tmp_path, write(tmp_path / "data", files) / source, **options)


def samples(source):
    return [
        Sample(
            part.split,
            name,
            data,
            part.labels.sets[part.labels.codes[row]],
            None if part.objects is None else tuple(labelled_corners(part.objects[row], 6)),
        )
        for part in source.parts
        for row, (name, data) in enumerate(zip(part.items.names(), part.items.read(), strict=True))
    ]


def labels(source):
    """Each sample's labels, joined, by its name."""
    return {sample.name: "+".join(sample.labels) for sample in samples(source)}


def splits(source):
    return {sample.name: sample.split for sample in samples(source)}


def reasons(source):
    assert all(note.action == "rejected" for note in source.notes)
    return {note.file: note.reason for note in source.notes}


class Fixture(NamedTuple):
    format: str
    files: dict
    samples: list


def _photo_sample(split, name, labels=(), boxes=None):
    return Sample(split, name, photo(name), labels, boxes)


def _rows(split, name, images, labels):
    return [
        Sample(split, f"{name}#{n}", images[n].tobytes(), (str(label),)) for n, label in enumerate(labels)
    ]


def _classified(format, **more):
    expected = [
        _photo_sample("train", "train/cat/1.jpg", ("cat",)),
        _photo_sample("train", "train/dög/1.jpg", ("dög",)),
        _photo_sample("val", "val/dög/pups/2.jpg", ("dög",)),
    ]
    return Fixture(format, {**photos(*(sample.name for sample in expected)), **more}, expected)


def _detected(format, names, box, files):
    expected = [
        _photo_sample("train", names[0], ("cat",), (("cat", *box),)),
        _photo_sample("train", names[1], (), ()),
        _photo_sample("val", names[2], ("dog",), (("dog", *box),) * 2),
    ]
    return Fixture(format, {**photos(*names), **files}, expected)


def cifar_planes(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1).copy()


_GREY, _COLOUR = pixels(3, 4, 5), pixels(3, 32, 32, 3)
_PLANES = cifar_planes(_COLOUR)
_BESIDE = ["train/a.jpg", "train/b.jpg", "val/c.jpg"]
_BOX = 1, 2, 4, 6

FIXTURES = {
    "folder": _classified("folder"),
    "csv": _classified(
        "table",
        **{"labels.csv": "file,label,split\ncat/1,cat,train\ndög\\1.jpg,dög,TRAIN\n/old/2.jpg,dög,val\n"},
    ),
    "jsonl-per-split": _classified(
        "table",
        **{
            "train/metadata.jsonl": '{"file_name": "cat/1.jpg", "label": "cat"}\n'
            '{"label": ["dög"], "file_name": "dög/1.jpg"}',
            "val/metadata.jsonl": '{"file_name": "2.jpg", "label": "dög"}\n',
        },
    ),
    "idx": Fixture(
        "idx",
        {
            "t10k-images-idx3-ubyte.gz": gzip.compress(idx(_GREY)),
            "t10k-labels-idx1-ubyte.gz": gzip.compress(idx([7, 2, 1])),
            "train-images.idx3-ubyte": idx(_GREY[:2]),
            "train-labels.idx1-ubyte": idx([5, 0]),
        },
        _rows("test", "t10k-images-idx3-ubyte.gz", _GREY, [7, 2, 1])
        + _rows("train", "train-images.idx3-ubyte", _GREY, [5, 0]),
    ),
    "cifar-binary": Fixture(
        "cifar",
        {
            "data_batch_1.bin": np.column_stack([np.uint8([1, 0, 1]), _PLANES]).tobytes(),
            "test_batch.bin": b"\0" + _PLANES[0].tobytes(),
            "batches.meta.txt": "plane\ncar\n\n",
        },
        _rows("train", "data_batch_1.bin", _COLOUR, [1, 0, 1])
        + _rows("test", "test_batch.bin", _COLOUR, [0]),
    ),
    "cifar-python": Fixture(
        "cifar",
        {
            "train": pickle.dumps({b"data": _PLANES, b"fine_labels": [2, 0, 1], b"coarse_labels": [0, 0, 0]}),
            "meta": pickle.dumps({b"fine_label_names": [b"x", b"b", b"a"]}),
        },
        _rows("train", "train", _COLOUR, [2, 0, 1]),
    ),
    "npz": Fixture(
        "numpy",
        {"set.npz": npz(x_train=_GREY, y_train=[3, 1, 2], x_test=_GREY[:1], y_test=[0])},
        _rows("test", "set.npz/x_test", _GREY, [0]) + _rows("train", "set.npz/x_train", _GREY, [3, 1, 2]),
    ),
    "npy": Fixture(
        "numpy",
        {"val_images.npy": npy(_COLOUR), "val_labels.npy": npy([[1], [0], [1]])},
        _rows("val", "val_images.npy", _COLOUR, [1, 0, 1]),
    ),
    "coco": _detected(
        "coco",
        ["train2017/a.jpg", "train2017/b.jpg", "val2017/a.jpg"],
        _BOX,
        {
            "annotations/instances_train2017.json": coco_json(
                {5: "a.jpg", 6: "b.jpg"}, [(5, 1, [1, 2, 3, 4])]
            ),
            "annotations/instances_val2017.json": coco_json({5: "a.jpg"}, [(5, 90, [1, 2, 3, 4])] * 2),
            "annotations/captions_val2017.json": coco_json({5: "a.jpg"}, []),
        },
    ),
    "voc": _detected(
        "voc",
        ["JPEGImages/a.jpg", "JPEGImages/b.jpg", "JPEGImages/c.png"],
        _BOX,
        {
            "Annotations/a.xml": voc_xml("b.jpg", ("cat", *_BOX)),
            "Annotations/b.xml": voc_xml("b.jpg"),
            "Annotations/c.xml": voc_xml("c.jpg", *[("dog", *_BOX)] * 2),
            "ImageSets/Main/train.txt": "a\nb\n",
            "ImageSets/Main/trainval.txt": "a\nb\nc\n",
            "ImageSets/Main/cat_train.txt": "a 1\nb -1\n",
            "ImageSets/Main/val.txt": "c\n",
        },
    ),
    "yolo": _detected(
        "yolo",
        ["train/images/a.jpg", "train/images/b.jpg", "valid/images/c.jpg"],
        (0.4, 0.3, 0.6, 0.7),
        {
            "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [dog, cat]\n",
            "train/labels/a.txt": "1 0.5 0.5 0.2 0.4",
            "valid/labels/c.txt": "0 0.5 0.5 0.2 0.4\n0 0.4 0.3 0.6 0.3 0.5 0.7\n",
        },
    ),
    "box-csv": _detected(
        "table",
        _BESIDE,
        _BOX,
        {
            "train/_annotations.csv": "filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,4,6\nb.jpg,,,,,\n",
            "val/_annotations.csv": "filename,width,class,xmin,ymin,xmax,ymax\n"
            + "c.jpg,9,dog,1,2,4,6\n" * 2,
        },
    ),
    "list": _classified(
        "table", **{"train.txt": "cat/1.jpg cat\ndög/1.jpg dög\n", "val.txt": "dög/pups/2.jpg dög\n"}
    ),
    "labelme": _detected("labelme", _BESIDE, _BOX, LABELME_FILES),
    "cvat": _detected("cvat", CVAT_IMAGES, _BOX, CVAT_FILES),
    "masks": Fixture(
        "masks",
        photos("images/a.jpg", "images/b.jpg", "masks/a.png", "masks/b.png"),
        [_photo_sample(None, "images/a.jpg"), _photo_sample(None, "images/b.jpg")],
    ),
    "parquet": Fixture(
        "parquet",
        {
            "train-00000-of-00001.parquet": parquet(image=embedded("a", "b"), label=["cat", "dög"]),
            "val-00000-of-00001.parquet": parquet(image=embedded("c"), label=["dög"]),
        },
        [
            Sample("train", "train-00000-of-00001.parquet#0", photo("a"), ("cat",)),
            Sample("train", "train-00000-of-00001.parquet#1", photo("b"), ("dög",)),
            Sample("val", "val-00000-of-00001.parquet#0", photo("c"), ("dög",)),
        ],
    ),
    "webdataset": Fixture(
        "webdataset",
        {
            "train-0.tar": tarred({**photos("a.jpg", "b.png"), "a.cls": "1", "b.cls": "0"}),
            "val-0.tar.gz": tarred({"a.jpg": photo("c"), "a.cls": "1\n"}, "gz"),
        },
        [
            Sample("train", "train-0.tar/a.jpg", photo("a.jpg"), ("1",)),
            Sample("train", "train-0.tar/b.png", photo("b.png"), ("0",)),
            Sample("val", "val-0.tar.gz/a.jpg", photo("c"), ("1",)),
        ],
    ),
    "tfrecord": Fixture(
        "tfrecord",
        {
            "Split-eval/a.tfrecord.gz": gzip.compress(frame(b"one")),
            "train.record": frame(b"two") + frame(b""),
        },
        [
            Sample("eval", "Split-eval/a.tfrecord.gz#0", b"one"),
            Sample("train", "train.record#0", b"two"),
            Sample("train", "train.record#1", b""),
        ],
    ),
}
