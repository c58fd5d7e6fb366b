"""A record as the files and objects that it came from, and a directory that none of its names can escape."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.errors import DataError
from tfprep.images.id_maps import encode_ids
from tfprep.images.recipe import Size
from tfprep.schema.annotations.masks import pixel_counts
from tfprep.schema.labels import Label
from tfprep.schema.objects import OBJECT_FIELDS, Objects
from tfprep.sources.opening.names import without_image_ending
from tfprep.sources.opening.text import composed
from tfprep.sources.record_items import with_outlines
from tfprep.storage.tree import is_clutter

_ENDINGS = {"jpeg": (".jpg", ".jpeg"), "tiff": (".tif", ".tiff"), "jpeg 2000": (".jp2",), "netpbm": (".pnm",)}
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_LONGEST_NAME_BYTES = 200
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
    objects: Objects
    """Their masks are outlines, since many samples wait in memory."""
    source_id: bytes
    columns: Mapping[str, Sequence[Any]]
    """The values of its targets, and of the features that play no role."""


def extracted_sample(sample: Sample, profile: Profile) -> ExtractedSample:
    image, info = sample.image_file(), sample.image_info()
    if info is None:
        raise DataError("it has no readable image")
    ids, objects = sample.mask(), sample.objects()
    sample.require_labels(objects)
    return ExtractedSample(
        name=sample.filename,
        image=image,
        format="png" if profile.roles.raw else info.format,
        size=(info.height, info.width),
        labels=sample.labels(),
        mask=None if ids is None else ExtractedMask(encode_ids(ids), list(pixel_counts(ids))),
        objects=with_outlines(objects),
        source_id=sample.source_id,
        columns=sample.features([*profile.other_features, *profile.targets]),
    )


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


def coco_object(objects: Objects, row: int, size: Size) -> dict[str, Any]:
    """Return an annotation without its ids. A mask's run lengths stay an array, which takes less memory."""
    fields = objects.stated_fields(row)
    height, width = size
    top, left, bottom, right = corners = objects.boxes[row].tolist()
    bbox = _shortest(
        [left * width, top * height, (right - left) * width, (bottom - top) * height],
        lambda x, y, w, h: [y / height, x / width, (y + h) / height, (x + w) / width],
        corners,
    )
    described: dict[str, Any] = {"bbox": bbox, "iscrowd": int(bool(fields.pop("is_crowd", 0)))}
    mask_area = 0
    if objects.masks is not None:
        runs = np.frombuffer(objects.masks[row].runs, np.uint32)
        described["segmentation"] = {"size": size, "counts": runs}
        mask_area = int(runs[1::2].sum())
    described["area"] = fields.pop("area", 0) or mask_area or bbox[2] * bbox[3]
    if objects.keypoints is not None:
        points = objects.keypoints[row].tolist()
        described["keypoints"] = [
            number
            for y, x, visibility in points
            for number in (_in_pixels(x, width), _in_pixels(y, height), int(visibility))
        ]
        described["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
    if fields:  # COCO has no place of its own for the others. CVAT writes and reads them so.
        flags = {field.name for field in OBJECT_FIELDS if field.kind == "int64"}
        described["attributes"] = {name: bool(it) if name in flags else it for name, it in fields.items()}
    return described


def yolo_numbers(objects: Objects, row: int) -> str:
    """Return what follows the class id in a line of a label file."""
    top, left, bottom, right = corners = objects.boxes[row].tolist()
    box = _shortest(
        [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top],
        lambda x, y, w, h: [y - h / 2, x - w / 2, y + h / 2, x + w / 2],
        corners,
    )
    points = () if objects.keypoints is None else objects.keypoints[row][:, [1, 0, 2]]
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
