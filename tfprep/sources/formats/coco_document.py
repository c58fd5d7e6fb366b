"""Reads one COCO file: its images, its categories with their keypoints, and each image's objects."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tfprep.dataset.report import Note
from tfprep.diagnostics.sources import ShapeRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import Objects
from tfprep.sources.annotation_values import AnnotationError, SkipCounter, stated_size
from tfprep.sources.entries import BoxForm, Entries, EntriesBuilder, EntryFault, ImageNames
from tfprep.sources.formats.coco_objects import CocoAnnotation, pack_annotation
from tfprep.sources.formats.shared.documents import parse_json
from tfprep.sources.objects import REGION_LABELS, Corners, ObjectLists, ObjectsBuilder
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import tidied
from tfprep.sources.tables.split_column import SplitFields
from tfprep.storage.files import File
from tfprep.storage.strings import Strings

MAX_JSON_BYTES = 2 * 10**9
"""The limit on a file's size. The official training set's file has 470 MB."""


class CocoDocument:
    """One parsed file, with its ids held as text. Raises `DataError` unless it has object instances."""

    def __init__(self, listing: Listing, file: File, skipped: SkipCounter) -> None:
        self.where = listing.where(file.path)
        self._listing = listing
        self._file = file
        self._skipped = skipped
        self._objects = ObjectsBuilder()
        self._outlined: list[tuple[Corners, Corners]] = []
        stored = self._parse()
        self._image_names = self._names_by_id(stored, "images", "file_name", fallback="coco_url")
        self._images = {_id(item["id"]): item for item in stored["images"]}
        self._category_names = self._names_by_id(stored, "categories", "name")
        annotations = self._list(stored, "annotations", CocoAnnotation) if "annotations" in stored else []
        self._annotations: dict[str, list[CocoAnnotation]] = defaultdict(list)
        for annotation in annotations:
            self._annotations[_id(annotation.image)].append(annotation)

        categories = {_id(item["id"]): item for item in stored["categories"]}
        projects = _project_ids(categories) - {_id(annotation.category) for annotation in annotations}
        self.classes = {key: name for key, name in self._category_names.items() if key not in projects}
        self.projects = [self._category_names[key] for key in sorted(projects)]
        self._keypoint_indices: dict[str, list[int]] = {}
        """For each category, the indices of its keypoints in the skeleton."""
        self.skeleton = self._skeleton(categories, annotations) if skipped.keeps_keypoints else None

    def entries(self, split: str | None) -> Entries:
        """Return an entry for each image."""
        builder = EntriesBuilder()
        fields = SplitFields()
        chosen: list[CocoAnnotation] = []
        counts = []
        for key, image in self._images.items():
            origin = f"{self.where}: image {key}"
            fault = None
            annotations = []
            try:
                annotations = self._annotations_of(key)
            except (AnnotationError, DataError) as error:
                fault = EntryFault.of(error, self._file.path)
            names = {self._category_names[_id(annotation.category)] for annotation in annotations}
            if self._listing.options.wants_masks:
                names.difference_update(REGION_LABELS)
            size = stated_size(image.get("height"), image.get("width"))
            builder.add(origin, tuple(sorted(names)), size=size, fault=fault)
            fields.add(image)
            chosen += annotations
            counts.append(len(annotations))
        images = ImageNames(Strings.of(self._image_names.values()), self._listing.near(self._file))
        has_number_ids = all(map(is_number_id, self._images))
        return replace(
            builder.build(images),
            objects=ObjectLists.of_counts(self._labelled_objects(chosen), np.array(counts, np.int64)),
            ids=np.array(list(map(int, self._images)), np.int64) if has_number_ids else None,
            box_form=BoxForm("xywh", rivals=("xyxy",), outlined=self._outlined),
            file=self._file.path,
            split=split,
            splits=fields.splits(self.where),
        )

    def unlisted_notes(self) -> list[Note]:
        """Return a rejection for each image that has annotations but is not listed in `images`."""
        notes = []
        for key in sorted(self._annotations.keys() - self._images.keys()):
            boxes = counted(len(self._annotations[key]), "box", "boxes")
            lost = f"{boxes} of image {key}, which is not listed"
            notes.append(Note(self._file.path, "rejected", "annotation without an image", lost))
        return notes

    def _parse(self) -> Any:
        text = self._listing.read_document(self._file, MAX_JSON_BYTES)
        hook = partial(pack_annotation, objects=self._objects, skipped=self._skipped, outlined=self._outlined)
        try:
            stored = parse_json(text, hook)
        except AnnotationError as error:
            raise DataError(f"{self.where}: {error}. Export or fetch it again.") from error
        if isinstance(stored, list) and stored and isinstance(stored[0], CocoAnnotation):
            raise DataError(
                f"{self.where}: these are COCO results, which name no image files and no classes. Put them "
                "as `annotations` into a copy of the file that they were scored against, and give that."
            )
        return stored

    def _annotations_of(self, image: str) -> list[CocoAnnotation]:
        """Return an image's annotations that have an object. Raise `AnnotationError` if one is malformed."""
        annotations = self._annotations.get(image, [])
        for annotation in annotations:
            category = _id(annotation.category)
            if category not in self._category_names:
                raise DataError(
                    f"{self.where}: an annotation of image {image} has the category {annotation.category}, "
                    f"which is not in `categories` ({some_of(self._category_names)}). "
                    "Add it, or give a file of object instances."
                )
            if annotation.fault:
                raise AnnotationError(annotation.fault)
            if annotation.points and annotation.points != len(self._keypoint_indices[category]):
                expected = len(self._keypoint_indices[category])
                raise AnnotationError(
                    f"an object has {annotation.points} keypoints, and its category has {expected}"
                )
        return [annotation for annotation in annotations if annotation.row is not None]

    def _labelled_objects(self, annotations: Sequence[CocoAnnotation]) -> Objects:
        """Return these annotations' objects, labelled, and with their keypoints in the skeleton's order."""
        rows = np.array([annotation.row for annotation in annotations], np.int64)
        objects = self._objects.build().take(rows)
        categories = [_id(annotation.category) for annotation in annotations]
        objects = replace(objects, labels=np.array([self._category_names[key] for key in categories], object))
        if objects.keypoints is None or self.skeleton is None:
            return objects
        keypoints = np.zeros((len(objects), len(self.skeleton.names), 3))
        for row, (annotation, category) in enumerate(zip(annotations, categories, strict=True)):
            if annotation.points:
                indices = self._keypoint_indices[category]
                keypoints[row, indices] = objects.keypoints[row, : annotation.points]
        return replace(objects, keypoints=keypoints)

    def _skeleton(
        self, categories: Mapping[str, Mapping[str, Any]], annotations: Sequence[CocoAnnotation]
    ) -> Skeleton | None:
        """Return one skeleton for all categories, joining their keypoints by name."""
        counts = {
            _id(annotation.category): annotation.points for annotation in annotations if annotation.points
        }
        names: dict[str, int] = {}
        edges: dict[tuple[int, int], None] = {}
        for key, category in categories.items():
            point_names = _keypoint_names(category, counts.get(key, 0))
            indices = [names.setdefault(name, len(names)) for name in point_names]
            self._keypoint_indices[key] = indices
            for start, end in self._edges(category.get("skeleton"), len(indices)):
                edges[indices[start], indices[end]] = None
        return Skeleton.of_names(list(names), edges) if names else None

    def _edges(self, stored: object, count: int) -> list[tuple[int, int]]:
        """Return a skeleton's links, counted from 0. The file counts from 1, unless it has a 0."""
        links = stored if isinstance(stored, list) else []
        pairs = [link for link in links if isinstance(link, list) and list(map(type, link)) == [int, int]]
        first = 0 if any(0 in pair for pair in pairs) else 1
        edges = [(start - first, end - first) for start, end in pairs]
        edges = [edge for edge in edges if min(edge) >= 0 and max(edge) < count]
        self._skipped.add(ShapeRemark.LINKS_SKIPPED, "link", len(links) - len(edges))
        return edges

    def _names_by_id(
        self, stored: object, key: str, field: str, fallback: str | None = None
    ) -> Mapping[str, str]:
        """Return the name of each item in the list `key`: its `field`, or else its `fallback`."""
        names: dict[str, str] = {}
        for index, item in enumerate(self._list(stored, key, dict)):
            name = item.get(field, item.get(fallback))
            text = tidied(str(name)) if isinstance(name, str | int) else ""
            if "id" not in item or not text:
                raise DataError(f"{self.where}: item {index} of `{key}` lacks its `id` or `{field}`. Add it.")
            if names.setdefault(_id(item["id"]), sys.intern(text)) != text:
                raise DataError(
                    f"{self.where}: the id {item['id']} is both {names[_id(item['id'])]!r} and {text!r} in "
                    f"`{key}`. Give each its own."
                )
        return names

    def _list(self, stored: object, key: str, kind: type) -> list[Any]:
        items = stored.get(key) if isinstance(stored, dict) else None
        if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
            raise DataError(
                f"{self.where}: `{key}` is missing or malformed, so this is not a COCO file of object "
                "instances. Give one with `images`, `categories`, and `annotations` that each have an "
                "`image_id`."
            )
        return items


def is_number_id(key: str) -> bool:
    """Return whether an id fits an int64."""
    return key.isascii() and key.isdigit() and len(key) < 19


def _keypoint_names(category: Mapping[str, Any], count: int) -> list[str]:
    """Return a category's keypoint names, or numbers if they are unusable. `count` is for an empty list."""
    listed = category.get("keypoints")
    names = [tidied(str(name)) for name in listed] if isinstance(listed, list) else []
    if names and "" not in names and len(set(names)) == len(names):
        return names
    return [str(number) for number in range(len(names) or count)]


def _project_ids(categories: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """Return the ids of Roboflow's project categories, which are only the parents of the classes."""
    parents = {str(category.get("supercategory")) for category in categories.values()}
    tops = {key: category for key, category in categories.items() if category.get("supercategory") == "none"}
    return {key for key, category in tops.items() if category["name"] in parents}


def _id(value: object) -> str:
    """Return one spelling for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
