"""COCO's layout: the images of each split beside their `_annotations.coco.json`."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ExtractWarning
from tfprep.images.recipe import Size
from tfprep.reports.extract.boxes import BoxLayout, fewest_decimals, object_labels
from tfprep.reports.extract.files import FileTree, safe_name
from tfprep.reports.extract.samples import ExtractedSample, SampleDescription, number_of_class
from tfprep.schema.labels import Classes, Skeleton
from tfprep.schema.objects import OBJECT_FIELDS, SCORE, Objects
from tfprep.sources.formats.coco_objects import FILLED_IN
from tfprep.sources.objects import UNNAMED_CLASS
from tfprep.text import is_natural_number

_FLAG_FIELDS = {field.name for field in OBJECT_FIELDS if field.kind == "int64"}


class CocoLayout(BoxLayout):
    format = "coco"

    def __init__(self, files: FileTree, description: SampleDescription) -> None:
        super().__init__(files, description)
        self._images: defaultdict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        self._annotations: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._highest_id = 0

    def refusal(self) -> str | None:
        names = self.description.class_names
        if len(set(names)) < len(names):
            return "two classes have one name"
        return super().refusal()

    def kept_extras(self) -> Sequence[str]:
        return [*super().kept_extras(), *self.description.object_fields]

    def flags(self) -> Sequence[str]:
        return [*super().flags(), "--box-units", "pixels"]

    def add(self, split: str, sample: ExtractedSample) -> None:
        folder = safe_name(split)
        number = self._image_id(folder, sample.source_id)
        name = self.write_image(folder, sample)
        height, width = sample.size
        self._images[folder][number] = {"id": number, "file_name": name, "height": height, "width": width}
        annotations = self._annotations[folder]
        for row, label in enumerate(object_labels(sample)):
            # The class's name stands in for its id until `finish` knows all the classes.
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": label.name}
            annotations.append(ids | self._annotation(sample.objects, row, sample.size))

    def finish(self, classes: Classes) -> None:
        super().finish(classes)
        ids = self._category_ids(classes)
        categories = [{"id": number, "name": name, **self._skeleton_keys()} for name, number in ids.items()]
        for folder, images in self._images.items():
            annotations = self._annotations[folder]
            for annotation in annotations:
                annotation["category_id"] = number_of_class(annotation["category_id"], ids)
            document = {
                "info": {},
                "categories": categories,
                "images": list(images.values()),
                "annotations": annotations,
            }
            text = json.dumps(document, default=np.ndarray.tolist)
            self.files.write(f"{folder}/_annotations.coco.json", text.encode())
        skeleton = self.description.skeleton
        if skeleton and skeleton.mirrored != Skeleton.of_names(skeleton.names).mirrored:
            warn(ExtractWarning.COCO_LOSES_PAIRS)

    def _image_id(self, folder: str, stated: bytes) -> int:
        """Return the id that the image had in its source, if that is a free number, and else a new one."""
        number = self._highest_id + 1
        if is_natural_number(stated) and int(stated) not in self._images[folder]:
            number = int(stated)
        self._highest_id = max(self._highest_id, number)
        return number

    def _category_ids(self, classes: Classes) -> Mapping[str, int]:
        if not classes:
            return {UNNAMED_CLASS: 1}
        if self.description.source_ids.keys() == set(classes.names):
            return self.description.source_ids
        return dict(zip(classes.names, classes.ids, strict=True))

    def _skeleton_keys(self) -> dict[str, Any]:
        skeleton = self.description.skeleton
        if skeleton is None:
            return {}
        links = [[one + 1, other + 1] for one, other in skeleton.edges]
        return {"keypoints": skeleton.names, "skeleton": links}

    def _annotation(self, objects: Objects, row: int, size: Size) -> dict[str, Any]:
        """Describe an object, without its ids. Run lengths stay an array, which takes less memory."""
        stated = objects.stated_fields(row)
        fields = {name: stated[name] for name in self.description.object_fields if name in stated}
        bbox = _bbox(objects.boxes[row].tolist(), size)
        is_crowd = fields.pop("is_crowd", None)
        area = fields.pop("area", None)
        annotation: dict[str, Any] = {"bbox": bbox, "iscrowd": int(bool(is_crowd))}
        mask_area = 0
        if objects.masks is not None:
            runs = np.frombuffer(objects.masks[row].runs, np.uint32)
            annotation["segmentation"] = {"size": size, "counts": runs}
            mask_area = int(runs[1::2].sum())
        annotation["area"] = area or mask_area or bbox[2] * bbox[3]
        in_sample = {"area": area, "iscrowd": is_crowd}
        filled_in = {key: value for key, value in in_sample.items() if value != annotation[key]}
        if filled_in:
            annotation[FILLED_IN] = filled_in
        if objects.keypoints is not None:
            annotation |= _keypoints(objects.keypoints[row].tolist(), size)
        if SCORE in fields:
            annotation["score"] = fields.pop(SCORE)
        if fields:  # COCO has no keys for the other fields, so they go where CVAT keeps them.
            flags = {name: bool(value) for name, value in fields.items() if name in _FLAG_FIELDS}
            annotation["attributes"] = fields | flags
        return annotation


def _bbox(corners: Sequence[float], size: Size) -> list[float]:
    height, width = size
    top, left, bottom, right = corners
    return fewest_decimals(
        [left * width, top * height, (right - left) * width, (bottom - top) * height],
        lambda x, y, w, h: [y / height, x / width, (y + h) / height, (x + w) / width],
        corners,
    )


def _keypoints(points: Sequence[Sequence[float]], size: Size) -> dict[str, Any]:
    height, width = size
    numbers = []
    for y, x, visibility in points:
        numbers += [_in_pixels(x, width), _in_pixels(y, height), int(visibility)]
    labelled = sum(visibility > 0 for _, _, visibility in points)
    return {"keypoints": numbers, "num_keypoints": labelled}


def _in_pixels(fraction: float, side: int) -> float:
    return fewest_decimals([fraction * side], lambda pixels: [pixels / side], [fraction])[0]
