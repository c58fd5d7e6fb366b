"""COCO detection JSON, in the official layout and in Roboflow's.

coco/annotations/instances_train2017.json    export/train/_annotations.coco.json
coco/train2017/000000005802.jpg              export/train/1.jpg
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfprep.dataset.report import Note
from tfprep.dataset.splits import split_of_file
from tfprep.errors import DataError, counted, some_of
from tfprep.schema.labels import Skeleton
from tfprep.sources.boxes import agreed_skeleton, distinct_ids
from tfprep.sources.formats.coco_objects import CocoObject, packed
from tfprep.sources.formats.shared.annotations import (
    NO_IMAGE,
    Annotated,
    AnnotationError,
    Omissions,
    annotated_part,
    stated_size,
)
from tfprep.sources.formats.shared.documents import parse_json
from tfprep.sources.formats.shared.matching import ImageLists, ListedEntry
from tfprep.sources.model import Part, Source
from tfprep.sources.opening.catalogue import Catalogue
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import UTF_8, ascii_head, tidied
from tfprep.sources.stated_box import Box
from tfprep.storage.files import File

_MOST_FILES = 100
_LOOK_BYTES = 1 << 16
_SIGN = re.compile(rb'"(?:images|annotations|categories)"\s*:\s*\[\s*(?:\]|\{)')
_FIELD = re.compile(rb'"(?:file_name|coco_url|category_id|supercategory|name)"')
_RESULTS = re.compile(rb'[^\[{"]*\[\s*\{(?=.*?"image_id")(?=.*?"category_id")', re.DOTALL)
_OTHER_TASK = re.compile(r"captions_|person_keypoints_|panoptic_|stuff_|image_info_|densepose_")
_KEYPOINTS = re.compile(r"key_?points", re.IGNORECASE)

MAX_JSON_BYTES = 2 * 10**9
"""The official training set's file has 470 MB."""

_POINT_BYTES = 3 * 8


def recognise(listing: Listing) -> str | None:
    if listing.alone and not listing.location.name.lower().endswith(".json"):
        return None
    datasets, results = _annotation_files(listing)
    return next((file.path for file in datasets or (results if listing.alone else ())), None)


def read(listing: Listing) -> Source:
    files, unread = (list(listing.tree.files), []) if listing.alone else _chosen_files(listing)
    lists, omissions = ImageLists(listing), Omissions(listing.options)
    documents = [_read_file(listing, file, lists, omissions) for file in files]
    parts = [_part(entries, lists.catalogue) for entries in lists.usable()]
    categories = [(name, key) for document in documents for key, name in document.classes.items()]
    classes = list(dict.fromkeys(name for name, _ in categories))
    warnings = [
        *omissions.warnings(str(listing)),
        *_unread_warnings(listing, unread),
        *_category_warnings(listing, documents, classes),
        *(warning for pair in zip(documents, parts, strict=True) for warning in _corner_warnings(*pair)),
    ]
    return Source(
        "coco",
        parts,
        classes,
        skeleton=agreed_skeleton({it.where: it.skeleton for it in documents}),
        source_ids=distinct_ids((name, int(key)) for name, key in categories if _is_number(key)),
        notes=lists.notes,
        warnings=warnings,
    )


def _annotation_files(listing: Listing) -> tuple[list[File], list[File]]:
    """Return the files that describe a dataset, and those that hold a model's results."""
    files = sorted(listing.shallow(r"\.json", 2), key=lambda file: file.path.count("/"))[:_MOST_FILES]
    datasets, results = [], []
    for file in files:
        head = ascii_head(file, _LOOK_BYTES)
        if _RESULTS.match(head):
            results.append(file)
        elif _SIGN.search(head) and _FIELD.search(head):
            datasets.append(file)
    return datasets, results


def _chosen_files(listing: Listing) -> tuple[list[File], list[File]]:
    """Return one file for each split, and the COCO files that are passed over."""
    found, results = _annotation_files(listing)
    if not found:
        raise listing.lacks(
            "no COCO annotation file is here",
            "Give the JSON file as the source, and its images with --images.",
        )
    posed = [file for file in found if listing.options.keep_keypoints and _KEYPOINTS.search(file.name)]
    files = posed or [file for file in found if not _OTHER_TASK.match(file.name)] or found
    splits = [split_of_file(file.path) for file in files]
    if len(files) > 1 and (None in splits or len(set(splits)) < len(splits)):
        each = {split: file for split, file in zip(splits[::-1], files[::-1], strict=True) if split}
        example = " ".join(f"{split}={listing.where(file.path)}" for split, file in sorted(each.items()))
        raise DataError(
            f"{listing}: it has several annotation files ({some_of(file.path for file in files)}), and "
            "not one for each split. Give the right ones as sources, as in "
            f"{example or listing.where(files[0].path)}."
        )
    return files, [file for file in (*found, *results) if file not in files]


class _CocoDocument:
    """Raises `DataError` for a file that is not one of object instances. Ids are held as text."""

    def __init__(self, listing: Listing, file: File, omissions: Omissions) -> None:
        self.where, self._omissions = listing.where(file.path), omissions
        try:
            stored = parse_json(
                listing.read_text(file, MAX_JSON_BYTES, UTF_8), partial(packed, omissions=omissions)
            )
        except AnnotationError as error:
            raise DataError(f"{self.where}: {error}. Export or fetch it again.") from error
        if isinstance(stored, list) and stored and isinstance(stored[0], CocoObject):
            raise DataError(
                f"{self.where}: these are COCO results, which name no image files and no classes. Put them "
                "as `annotations` into a copy of the file that they were scored against, and give that."
            )
        self.images = self._by_id(stored, "images", ("file_name", "coco_url"))
        self._sizes = {
            _id(it["id"]): stated_size(it.get("height"), it.get("width")) for it in stored["images"]
        }
        if len({str(it["split"]) for it in stored["images"] if "split" in it}) > 1:
            advice = "Write a file for each split, such as train.json and test.json."
            omissions.add(f"the `split` of {{}} is not read. {advice}", "image", len(self.images))
        self._names = self._by_id(stored, "categories", ("name",))
        self.objects: dict[str, list[CocoObject]] = defaultdict(list)
        """By image. `take` removes them, so that a large file's boxes are not held twice."""
        for item in self._list(stored, "annotations", CocoObject) if "annotations" in stored else ():
            self.objects[_id(item.image)].append(item)
        categories = {_id(item["id"]): item for item in stored["categories"]}
        parents = {
            it.get("supercategory") for it in categories.values() if isinstance(it.get("supercategory"), str)
        }
        # Roboflow lists the project itself as the parent of all classes.
        projects = {
            key
            for key, it in categories.items()
            if it.get("supercategory") == "none" and it["name"] in parents
        } - {_id(item.category) for own in self.objects.values() for item in own}
        self.classes = {key: name for key, name in self._names.items() if key not in projects}
        self.projects = [self._names[key] for key in sorted(projects)]
        self._places: dict[str, list[int]] = {}
        self.skeleton = self._skeleton(categories) if omissions.keeps_keypoints else None

    def take(self, image: str) -> Annotated:
        """Return an image's annotation, once. Raise `AnnotationError` if it is malformed."""
        boxes = tuple(self._boxes(image))
        return Annotated(boxes, self._sizes[image], f"{self.where}: image {image}")

    def _boxes(self, image: str) -> Iterator[Box]:
        for _, category, box in self.objects.pop(image, ()):
            if (label := self._names.get(key := _id(category))) is None:
                raise DataError(
                    f"{self.where}: an annotation of image {image} has the category {category}, which is "
                    f"not in `categories` ({some_of(self._names)}). "
                    "Add it, or give a file of object instances."
                )
            if isinstance(box, str):
                raise AnnotationError(box)
            if box:
                yield box._replace(label=label, keypoints=box.keypoints and self._placed(box.keypoints, key))

    def _placed(self, keypoints: bytes, category: str) -> bytes:
        """Put a category's keypoints in their places among those of all categories."""
        assert self.skeleton, "some object has keypoints"
        points, places = np.frombuffer(keypoints).reshape(-1, 3), self._places[category]
        if len(points) != len(places):
            raise AnnotationError(
                f"an object has {len(points)} keypoints, and its category has {len(places)}"
            )
        placed = np.zeros((len(self.skeleton.names), 3))
        placed[places] = points
        return placed.tobytes()

    def _skeleton(self, categories: Mapping[str, Mapping[str, Any]]) -> Skeleton | None:
        """Join the categories' keypoints by name. Those that a category does not name are numbered."""
        counts = {
            _id(item.category): len(item.box.keypoints) // _POINT_BYTES
            for own in self.objects.values()
            for item in own
            if isinstance(item.box, Box) and item.box.keypoints
        }
        names: dict[str, int] = {}
        edges: dict[tuple[int, int], None] = {}
        for key, category in categories.items():
            listed = category.get("keypoints")
            own = [tidied(str(name)) for name in listed] if isinstance(listed, list) else []
            if not own or "" in own or len(set(own)) < len(own):
                own = [str(number) for number in range(len(own) or counts.get(key, 0))]
            places = self._places[key] = [names.setdefault(name, len(names)) for name in own]
            edges |= {
                (places[a], places[b]): None for a, b in self._edges(category.get("skeleton"), len(own))
            }
        return Skeleton.of_names(list(names), edges) if names else None

    def _edges(self, stored: object, count: int) -> list[tuple[int, int]]:
        """Return a skeleton's links, counted from 0. The file counts from 1, unless it has a 0."""
        links = stored if isinstance(stored, list) else []
        pairs = [it for it in links if isinstance(it, list) and list(map(type, it)) == [int, int]]
        first = 0 if any(0 in pair for pair in pairs) else 1
        edges = [(a - first, b - first) for a, b in pairs if first <= min(a, b) and max(a, b) < count + first]
        self._omissions.add(
            "`skeleton` loses {} without two keypoints to join.", "link", len(links) - len(edges)
        )
        return edges

    def _by_id(self, stored: object, key: str, fields: tuple[str, ...]) -> Mapping[str, str]:
        """Map each item's id to the first of `fields` that the item has."""
        names: dict[str, str] = {}
        for place, item in enumerate(self._list(stored, key, dict)):
            name = next((item[field] for field in fields if field in item), None)
            if "id" not in item or not isinstance(name, str | int) or not (text := tidied(str(name))):
                raise DataError(
                    f"{self.where}: item {place} of `{key}` lacks its `id` or `{fields[0]}`. Add it."
                )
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


def _read_file(listing: Listing, file: File, lists: ImageLists, omissions: Omissions) -> _CocoDocument:
    document = _CocoDocument(listing, file, omissions)
    above = split_of_file(f"{listing.location.parent.name}/") if listing.alone else None
    split = split_of_file(file.path) or above
    lists.begin(file)
    for key, name in document.images.items():
        lists.add(file, key, name, split, partial(document.take, key))
    for key in sorted(document.objects.keys() - document.images.keys()):
        lost = f"{counted(len(document.objects[key]), 'box', 'boxes')} of image {key}, which is not listed"
        lists.notes.append(Note(file.path, "rejected", NO_IMAGE, lost))
    return document


def _is_number(key: str) -> bool:
    return key.isascii() and key.isdigit() and len(key) < 19


def _part(entries: Sequence[ListedEntry], catalogue: Catalogue) -> Part:
    numbered = all(_is_number(entry.id) for entry in entries)
    return annotated_part(
        entries[0].split,
        catalogue.take([entry.match.file for entry in entries]),
        [entry.annotated for entry in entries if entry.annotated],
        np.array([int(entry.id) for entry in entries], np.int64) if numbered else None,
    )


def _unread_warnings(listing: Listing, unread: Sequence[File]) -> Iterator[str]:
    if unread:
        is_posed = not listing.options.keep_keypoints and any(_KEYPOINTS.search(it.name) for it in unread)
        flag = " --keep-keypoints reads those with keypoints instead." if is_posed else ""
        names = some_of(file.name for file in unread)
        yield f"{listing}: files of other tasks or of results are not read ({names}).{flag}"


def _category_warnings(
    listing: Listing, documents: Sequence[_CocoDocument], classes: Sequence[str]
) -> Iterator[str]:
    if projects := sorted({name for it in documents for name in it.projects}.difference(classes)):
        yield (
            f"{listing}: the category {some_of(map(repr, projects))} is only the parent of the others, and "
            "has no box, so it is left out. To give it an id, list it in --classes."
        )
    for it in documents:
        if repeats := len(it.classes) - len(set(it.classes.values())):
            yield f"{it.where}: ids with one name are one class, which merges {counted(repeats, 'id')}."


def _corner_warnings(document: _CocoDocument, part: Part) -> Iterator[str]:
    """Warn if the boxes pass the edge as COCO reads them, and would all fit if they were two corners."""
    if part.drawn_sizes is None:
        return
    passing = total = 0
    for boxes, (height, width) in zip(part.boxes or (), part.drawn_sizes.tolist(), strict=True):
        for _, x, y, right, bottom, *_ in boxes:
            if not (x < right - x <= width and y < bottom - y <= height):
                return
            passing, total = passing + (right > width + 1 or bottom > height + 1), total + 1
    if passing > total / 4:
        yield (
            f"{document.where}: each `bbox` is read as x, y, width and height, and {passing:,} of {total:,} "
            "pass the image's edge. If they are two corners instead, correct the file."
        )


def _id(value: object) -> str:
    """Return one spelling for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
