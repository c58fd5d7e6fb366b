"""Recognises files of the wrong kind by their first bytes, and says what to do with each."""

import codecs
import re
from typing import Literal, NamedTuple

from tfprep.magic import LFS_POINTER, WEB_PAGE, image_format

_OTHER_PLACE = "Give the TFRecord files, or their directory."
_CONVERT = "Run `tfprep convert` to make records of it."
_UNPACK = "Unpack it first."
_RECOMPRESS = "Decompress it first: TFRecords are plain, gzip or zlib."

_AS_ARRAYS = "as NumPy arrays, with numpy.savez('set.npz', x_train=images, y_train=labels)"


class ForeignFormat(NamedTuple):
    """A format that tfprep recognises and does not read."""

    signature: bytes
    ending: str
    """A pattern for how such a file's name ends. In a folder, only those files are opened."""
    holds: Literal["data", "labels", "model"]
    kind: str
    route: str


LABEL_STUDIO = ForeignFormat(
    rb'(?:\xef\xbb\xbf)?\s*\[\s*\{(?:(?=.*"(?:annotations|completions)"\s*:\s*\[)'
    rb'(?=.*"(?:completed_by|from_name)")|(?=.*"annotation_id")(?=.*"(?:annotator|lead_time)"))',
    r"\.json",
    "labels",
    "a Label Studio export",
    "Export the project again: as COCO or YOLO for boxes, and convert that; or as CSV for classes, and "
    "convert that with --images FOLDER --label-column choice.",
)
PYTORCH = ForeignFormat(
    # A zip file of a pickle or of TorchScript, the older bare pickle, and safetensors.
    rb"PK\x03\x04.{26}[^/\x00]*/(?:data\.pkl|data/0FB)"
    rb'|\x80.(?:\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46|.{4}\x00{4}\{"',
    r"\.(?:pt|pth|pth\.tar|ckpt|safetensors)|pytorch_model\.bin",
    "model",
    "a PyTorch weights file",
    "Load a model's weights with its own code, write an ONNX file with torch.onnx.export, and give that to "
    f"`tfprep export --model`. Save tensors of images {_AS_ARRAYS}, for `tfprep convert`.",
)
FOREIGN_FORMATS = (
    LABEL_STUDIO,
    PYTORCH,
    ForeignFormat(
        rb"....TFL3",
        r"\.(?:tflite|lite)",
        "model",
        "a TFLite model",
        "Give `tfprep export --model` the SavedModel or Keras file that it was converted from.",
    ),
    ForeignFormat(
        rb"MATLAB \d\.\d MAT-file",
        r"\.mat",
        "data",
        "a MATLAB file",
        "Load it with scipy.io.loadmat (h5py for version 7.3). Write its labels as a CSV file with the "
        f"columns filename, label and split, or save its images {_AS_ARRAYS}. Run `tfprep convert` on that.",
    ),
    ForeignFormat(
        rb"\x89HDF\r\n",
        r"\.(?:h5|hdf5?|he5)",
        "data",
        "an HDF5 file",
        f"Load a dataset with h5py, save it {_AS_ARRAYS}, and run `tfprep convert` on that. "
        "Give a Keras model to `tfprep export --model`.",
    ),
    ForeignFormat(
        rb"(?:.{12}|.{16})\xde\xc0\xef\xbe",
        r"\.l?mdb",
        "data",
        "an LMDB database",
        "Its values are in a layout of its writer's own. Read them with the lmdb package, write each image "
        "to a folder named for its class, and run `tfprep convert` on those folders.",
    ),
)

_KINDS = (
    *((known.signature, known.kind, known.route) for known in FOREIGN_FORMATS),
    (LFS_POINTER, "a Git LFS pointer", "Run `git lfs pull` to fetch the file itself."),
    (rb"/annex/objects/", "a git-annex pointer", "Run `git annex get` to fetch the file itself."),
    (WEB_PAGE, "a web page", "The download probably failed. Fetch the file again."),
    (rb"\x00\x00\x08[\x01\x03]\x00..[^\x00]", "an IDX array", _CONVERT),
    (rb"\x93NUMPY", "a NumPy array", _CONVERT),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", f"{_UNPACK} If it holds images, run `tfprep convert` on it."),
    (rb"\x1f\x8b\x08", "gzip data", "It is compressed twice. Decompress it once."),
    (rb"\x28\xb5\x2f\xfd", "Zstandard data", _RECOMPRESS),
    (rb"BZh[1-9]1AY", "bzip2 data", _RECOMPRESS),
    (rb"\xfd7zXZ", "xz data", _RECOMPRESS),
    (rb"PAR1", "a Parquet table", _CONVERT),
    (rb"ARROW1|\xff{4}...\x00[\x04-\x20]\x00{3}", "an Arrow table", _CONVERT),
    (rb"\x83\xaf\x70\xd1", "an ArrayRecord or Riegeli file", "Ask its writer for the `tfrecord` format."),
)


def identify(head: bytes) -> tuple[str, str] | None:
    """Return what the file that starts with `head` seems to be, and what to try. None if unknown."""
    # A damaged record length may spell a short signature. Zeros follow it, which they do in no image.
    image = image_format(head)
    if image and any(head[3:8]):
        return f"a {image} image", "Run `tfprep convert` on its folder to make records."
    for pattern, kind, advice in _KINDS:
        if re.match(pattern, head, re.DOTALL):
            return kind, advice
    return ("a text file", _OTHER_PLACE) if _is_text(head) else None


def foreign_format(head: bytes) -> ForeignFormat | None:
    """Return the format of the file that starts with `head`, if it is one that tfprep only recognises."""
    for known in FOREIGN_FORMATS:
        if re.match(known.signature, head, re.DOTALL):
            return known
    return None


def _is_text(head: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    # Every record's header holds zero bytes, but a file cut to four bytes may have lost them.
    return len(head) > 4 and not re.search("[\x00-\x08\x0e-\x1a]", text)
