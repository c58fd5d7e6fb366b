"""Ultralytics' layout: `images` and `labels` in the folder of each split, and `data.yaml`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfprep.dataset.splits import is_training, same_split
from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ExtractWarning
from tfprep.errors import counted
from tfprep.images.recipe import Size
from tfprep.reports.extract.boxes import BoxLayout, fewest_decimals, object_labels
from tfprep.reports.extract.files import FileTree, safe_name
from tfprep.reports.extract.polygons import polygon_of
from tfprep.reports.extract.samples import ClassIds, ExtractedSample, SampleDescription
from tfprep.schema.annotations.keypoints import Keypoints
from tfprep.schema.annotations.masks import ObjectMasks
from tfprep.schema.labels import PERSON, Classes, Label
from tfprep.schema.objects import Objects
from tfprep.sources.objects import UNNAMED_CLASS
from tfprep.sources.opening.names import IMAGE_WORD

_CROWD = "is_crowd"
_DATASET_FILE = "data.yaml"


class YoloLayout(BoxLayout):
    format = "yolo"

    def __init__(self, files: FileTree, description: SampleDescription) -> None:
        super().__init__(files, description)
        self._rows: dict[str, list[tuple[Label, str]]] = {}
        self._folders: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._crowds = 0

    def refusal(self) -> str | None:
        if {ObjectMasks.key, Keypoints.key} <= self.description.annotations:
            return "a row has an outline or keypoints, and not both"
        return super().refusal()

    def kept_extras(self) -> Sequence[str]:
        """Count the area as kept, since the shape gives it, and crowds too, which get their own warning."""
        fields = [name for name in self.description.object_fields if name in ("area", _CROWD)]
        return [*super().kept_extras(), *fields]

    def add(self, split: str, sample: ExtractedSample) -> None:
        folder = safe_name(split)
        if re.fullmatch(IMAGE_WORD, folder):  # Readers swap that word in an image's path for `labels`.
            folder = f"_{folder}"
        self._folders[split] = f"{folder}/images"
        self._counts[split] += 1
        name = self.write_image(folder, sample, below="images")
        rows = []
        for row, label in enumerate(object_labels(sample)):
            if sample.objects.stated_fields(row).get(_CROWD):
                self._crowds += 1
            else:
                rows.append((label, _coordinates(sample.objects, row, sample.size)))
        self._rows[f"{folder}/labels/{Path(name).stem}.txt"] = rows

    def finish(self, classes: Classes) -> None:
        import yaml

        super().finish(classes)
        classes = classes or Classes((UNNAMED_CLASS,))
        names = classes.names
        ids = ClassIds(classes)
        for path, rows in self._rows.items():
            lines = [f"{ids.of(label) - classes.first} {row}\n" for label, row in rows]
            self.files.write(path, "".join(lines).encode())
        config = self._split_keys() | {"names": dict(enumerate(names))} | self._pose_keys(len(names))
        self.files.write(_DATASET_FILE, yaml.safe_dump(config, allow_unicode=True, sort_keys=False).encode())
        if self._crowds:
            warn(ExtractWarning.YOLO_LOSES_CROWDS, count=counted(self._crowds, "box", "boxes"))

    def sources(self, out: Path, splits: Sequence[str]) -> Sequence[str]:
        return [str(out / _DATASET_FILE)]

    def _split_keys(self) -> dict[str, Any]:
        """Return the `train` and `val` that Ultralytics needs, and the splits' real names for convert."""
        splits = [split for split, _ in self._counts.most_common()]  # The largest wins a tie below.
        if not splits:
            return {}
        train = min(splits, key=lambda split: (split != "train", not is_training(split)))
        others = [split for split in splits if split != train and not is_training(split)]
        val = min(others, key=_validation_rank, default=train)
        if val == train or same_split(val, "test"):
            warn(ExtractWarning.YOLO_LACKS_VAL, split=val)
        keys: dict[str, Any] = {"train": self._folders[train], "val": self._folders[val]}
        if "test" in splits:
            keys["test"] = self._folders["test"]
        if keys != self._folders:
            keys["splits"] = self._folders
        return keys

    def _pose_keys(self, class_count: int) -> dict[str, Any]:
        skeleton = self.description.skeleton
        if skeleton is None:
            return {}
        if skeleton.edges and skeleton.names != PERSON.names:
            warn(ExtractWarning.YOLO_LOSES_LINKS)
        return {
            "kpt_shape": [len(skeleton.names), 3],
            "flip_idx": skeleton.mirrored,
            "kpt_names": {number: list(skeleton.names) for number in range(class_count)},
        }


def _validation_rank(split: str) -> tuple[bool, ...]:
    """Return a sort key that puts `val` first, then its synonyms, and test splits last."""
    return split != "val", not same_split(split, "val"), same_split(split, "test")


def _coordinates(objects: Objects, row: int, size: Size) -> str:
    """Return what follows the class id in a line of a label file."""
    corners = objects.boxes[row].tolist()
    top, left, bottom, right = corners
    if objects.masks is not None:
        height, width = size
        polygon = polygon_of(objects.masks[row], (left * width, top * height, right * width, bottom * height))
        return _as_text((polygon / (width, height)).astype(np.float32).ravel())
    box = fewest_decimals(
        [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top],
        lambda x, y, w, h: [y - h / 2, x - w / 2, y + h / 2, x + w / 2],
        corners,
    )
    points = () if objects.keypoints is None else objects.keypoints[row][:, [1, 0, 2]]
    return _as_text([*box, *np.ravel(points)])


def _as_text(numbers: Iterable[Any]) -> str:
    return " ".join(np.format_float_positional(number, trim="-") for number in numbers)
