"""A record as the files and objects that it came from, and a directory that none of its names can escape."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.errors import DataError
from tfprep.images.colour import without_alpha
from tfprep.images.encode import encode
from tfprep.images.id_maps import encode_ids
from tfprep.images.recipe import Size
from tfprep.parser import keys
from tfprep.parser.spec import Kind
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.keypoints import Keypoints
from tfprep.schema.annotations.kind import Annotation
from tfprep.schema.annotations.masks import MaskSummaries, ObjectMasks, SemanticMask, pixel_counts
from tfprep.schema.labels import Label
from tfprep.sources.opening.names import without_image_ending
from tfprep.sources.opening.text import composed
from tfprep.storage.tree import is_clutter

_ENDINGS = {"jpeg": (".jpg", ".jpeg"), "tiff": (".tif", ".tiff"), "jpeg 2000": (".jp2",), "netpbm": (".pnm",)}
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_LONGEST_NAME_BYTES = 200
# Convert makes these again from the image.
_DERIVED = (keys.FORMAT, keys.SHA256, keys.SOURCE_ID, keys.RAW_PIXELS, "image/colorspace")

# COCO has no field for these. CVAT writes and reads them as `attributes`.
_ATTRIBUTES = {keys.BOX_DIFFICULT: "difficult", keys.BOX_TRUNCATED: "truncated"}
COCO_FEATURES = (keys.BOX_AREA, keys.BOX_IS_CROWD, *_ATTRIBUTES)
"""The features without a role that `coco_object` keeps."""

_MOST_DECIMALS = 17


class ExtractedMask(NamedTuple):
    png: bytes
    ids: Sequence[int]
    """Those that occur in it."""


class ExtractedSample(NamedTuple):
    name: str
    """The record's own file name, which may be empty or anything else."""
    image: bytes
    format: str
    size: Size
    labels: Sequence[Label]
    mask: ExtractedMask | None
    """The semantic mask."""
    annotations: Mapping[str, Annotation]
    """Those of the objects. Each one's mask is its run lengths, since many samples wait in memory."""
    columns: Mapping[str, Sequence[Any]]
    """The values of `other_features`, and of the image's id."""


def other_features(profile: Profile) -> dict[str, Kind]:
    """Return the features that play no role, with their types. Targets are among them."""
    roles = profile.roles
    used = {roles.image, roles.height, roles.width, roles.channels, roles.filename, *_DERIVED}
    used |= {roles.label, roles.label_text, roles.box_labels, roles.box_texts}
    used.update(name for kind in profile.annotations for name in kind.features)
    return {name: feature.kind for name, feature in profile.schema.features.items() if name not in used}


def extracted_sample(sample: Sample, profile: Profile) -> ExtractedSample:
    if (image := sample.image) is None or (info := sample.image_info()) is None:
        raise DataError(f"it has no image in {profile.roles.image!r}")
    if profile.roles.raw:
        image, info = encode(without_alpha(sample.pixels()), "png"), info._replace(format="png")
    size = info.height, info.width
    features: dict[str, Kind] = {**other_features(profile), keys.SOURCE_ID: "bytes"}
    columns = {name: sample.values(name, kind) for name, kind in features.items()}
    annotations = sample.annotations(size, MaskSummaries.among(profile.annotations, _run_lengths))
    ids = annotations.pop(SemanticMask.key, None)
    mask = None if ids is None else ExtractedMask(encode_ids(ids), list(pixel_counts(ids)))
    return ExtractedSample(
        sample.filename, image, info.format, size, sample.labels(), mask, annotations, columns
    )


def _run_lengths(mask: Annotation) -> Annotation:
    """Return COCO's run lengths: column by column, starting with a run of zeros."""
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=np.uint8(0), append=np.uint8(2)))
    return np.diff(edges, prepend=0).astype(np.uint32)


def safe_name(text: str) -> str:
    """Return one name that every file system takes, and that convert does not pass over."""
    name = _UNSAFE.sub("_", composed(text)).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore").strip(" .")
    return f"_{name}" if not name or _DEVICE.match(name) or is_clutter(name) else name


class FileTree:
    """Writes new files below a directory, and never over one."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._stems: dict[str, int] = {}

    def write(self, path: str, content: bytes) -> None:
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
        with open(self._root / path, "xb") as file:
            file.write(content)

    def write_image(self, folder: str, sample: ExtractedSample, fallback: str) -> str:
        """Write an image under the last part of its name, and return the name that it got.

        No two images in a folder get the same stem, in any case, since masks and label files go by the stem.
        """
        name = re.split(r"[/\\]", sample.name)[-1] or fallback
        stem = wanted = safe_name(without_image_ending(name))
        while (key := f"{folder}/{stem}".casefold()) in self._stems:
            self._stems[first := f"{folder}/{wanted}".casefold()] += 1
            stem = f"{wanted}-{self._stems[first]}"
        self._stems[key] = 1
        endings = _ENDINGS.get(sample.format, (f".{sample.format}",))
        ending = name[name.rindex(".") :] if name.lower().endswith(endings) else endings[0]
        self.write(f"{folder}/{stem}{ending}", sample.image)
        return stem + ending


def coco_object(sample: ExtractedSample, row: int) -> dict[str, Any]:
    """Return an annotation without its ids. A mask's run lengths stay an array, which takes less memory."""
    own = {name: values[row] for name in COCO_FEATURES if row < len(values := sample.columns.get(name, ()))}
    height, width = sample.size
    top, left, bottom, right = corners = sample.annotations[Boxes.key][row].tolist()
    bbox = _shortest(
        [left * width, top * height, (right - left) * width, (bottom - top) * height],
        lambda x, y, w, h: [y / height, x / width, (y + h) / height, (x + w) / width],
        corners,
    )
    described: dict[str, Any] = {"bbox": bbox, "iscrowd": own.get(keys.BOX_IS_CROWD, 0)}
    mask_area = 0
    if ObjectMasks.key in sample.annotations:
        runs = sample.annotations[ObjectMasks.key][row]
        described["segmentation"] = {"size": sample.size, "counts": runs}
        mask_area = int(runs[1::2].sum())
    described["area"] = own.get(keys.BOX_AREA) or mask_area or bbox[2] * bbox[3]
    if Keypoints.key in sample.annotations:
        points = sample.annotations[Keypoints.key][row].tolist()
        described["keypoints"] = [
            number
            for y, x, visibility in points
            for number in (_in_pixels(x, width), _in_pixels(y, height), int(visibility))
        ]
        described["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
    if attributes := {name: bool(own[feature]) for feature, name in _ATTRIBUTES.items() if feature in own}:
        described["attributes"] = attributes
    return described


def yolo_numbers(sample: ExtractedSample, row: int) -> str:
    """Return what follows the class id in a line of a label file."""
    top, left, bottom, right = corners = sample.annotations[Boxes.key][row].tolist()
    box = _shortest(
        [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top],
        lambda x, y, w, h: [y - h / 2, x - w / 2, y + h / 2, x + w / 2],
        corners,
    )
    points = (
        sample.annotations[Keypoints.key][row][:, [1, 0, 2]] if Keypoints.key in sample.annotations else ()
    )
    return " ".join(np.format_float_positional(number, trim="-") for number in (*box, *np.ravel(points)))


def _in_pixels(fraction: float, side: int) -> float:
    return _shortest([fraction * side], lambda pixels: [pixels / side], [fraction])[0]


def _shortest(numbers: list[float], read: Callable[..., list[float]], stored: Sequence[float]) -> list[float]:
    """Round numbers to the fewest decimals from which `read` gives the `stored` float32 values again.

    So a corner that was drawn at pixel 48 is written as 48, and converting it again changes no bit.
    """
    for decimals in range(_MOST_DECIMALS):
        rounded = [round(number, decimals) for number in numbers]
        if np.array(read(*rounded), np.float32).tolist() == stored:
            return rounded
    return numbers
