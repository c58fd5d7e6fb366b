"""The layouts that extract writes. Each has a folder for each split."""

import csv
import io
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.dataset.splits import split_of_folder
from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ExtractWarning
from tfprep.errors import DataError, UsageError, some_of
from tfprep.reports.extract import ExtractFormat
from tfprep.reports.extract.files import (
    ExtractedSample,
    FileTree,
    coco_object,
    safe_name,
    yolo_numbers,
)
from tfprep.reports.scan import RecordPlace
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.keypoints import Keypoints
from tfprep.schema.annotations.masks import IGNORE, ObjectMasks, SemanticMask
from tfprep.schema.labels import PERSON, Classes, Skeleton
from tfprep.sources.objects import UNNAMED_CLASS
from tfprep.text import spreadsheet_cell


class FileLayout(ABC):
    format: ClassVar[ExtractFormat]
    kinds: ClassVar[tuple[str, ...]] = ()
    """The keys of the annotations that it holds. Records must have the first."""
    first_label: ClassVar[int] = 0
    """The first id when convert reads it."""

    def __init__(self, files: FileTree, profiles: Sequence[Profile]) -> None:
        self.files = files
        self.profiles = profiles
        self.present = {key for profile in profiles for key in profile.annotation_keys}
        self.others: dict[str, None] = {}
        """What only some layouts hold: the features without a role, targets, and the objects' fields."""
        for profile in profiles:
            names = sorted([*profile.other_features, *profile.targets, *profile.field_features])
            self.others.update(dict.fromkeys(names))

    def obstacle(self) -> str | None:
        """Say why this layout cannot hold the records, if it cannot."""
        if lost := sorted(self.present - set(self.kinds)):
            return f"it has no place for {some_of(lost)}"
        return f"the records have no {self.kinds[0]}" if self.kinds and not self.present else None

    @abstractmethod
    def add(self, place: RecordPlace, sample: ExtractedSample) -> None: ...

    def finish(self, classes: Classes) -> None:  # noqa: B027
        """Write the files that describe all the samples."""

    def kept_features(self) -> Sequence[str]:
        """Name those of `others` that the layout holds."""
        return ()

    def sources(self, out: Path, splits: Sequence[str]) -> Sequence[str]:
        """Return the SOURCE arguments that read it back. Convert knows only the usual splits by name."""
        if all(split_of_folder(split) == split for split in splits):
            return [str(out)]
        return [f"{split}={out / safe_name(split)}" for split in splits]

    def flags(self) -> Sequence[str]:
        """Return the flags that read all of it back."""
        flags = {ObjectMasks.key: "--keep-masks", Keypoints.key: "--keep-keypoints"}
        return [flag for key, flag in flags.items() if key in self.present]

    def warn_of_losses(self) -> None:
        if lost := [name for name in self.others if name not in self.kept_features()]:
            warn(ExtractWarning.FEATURES_NOT_EXTRACTED, format=self.format, names=some_of(lost))


class _ClassFolders(FileLayout):
    format = "folder"

    def obstacle(self) -> str | None:
        if any(profile.multi_label or profile.targets for profile in self.profiles):
            return "a folder can stand for one class only"
        names = dict.fromkeys(name for profile in self.profiles for name in _known_names(profile))
        odd = [name for name in names if not _names_a_folder(name)]
        if odd or len({name.casefold() for name in names}) < len(names):
            return f"not every class can name a folder ({some_of(map(repr, odd or names), 3)})"
        return super().obstacle()

    def add(self, place: RecordPlace, sample: ExtractedSample) -> None:
        names = [label.name for label in sample.labels]
        if len(names) > 1 or not all(map(_names_a_folder, names)):
            raise DataError(
                f"{place}: no folder can stand for {some_of(map(repr, names))}. Add --format table."
            )
        self.files.write_image("/".join([safe_name(place.split), *names]), sample, str(place))


class _MaskFolders(FileLayout):
    format = "folder"
    kinds = (SemanticMask.key,)

    def __init__(self, files: FileTree, profiles: Sequence[Profile]) -> None:
        super().__init__(files, profiles)
        self._ids: set[int] = set()

    def add(self, place: RecordPlace, sample: ExtractedSample) -> None:
        split = safe_name(place.split)
        name = self.files.write_image(f"{split}/images", sample, str(place))
        if sample.mask:
            self.files.write(f"{split}/masks/{Path(name).stem}.png", sample.mask.png)
            self._ids.update(sample.mask.ids)

    def warn_of_losses(self) -> None:
        super().warn_of_losses()
        if self._ids - {0} == {IGNORE}:
            warn(ExtractWarning.MASKS_OF_ONLY_IGNORE)


class _LabelTable(FileLayout):
    format = "table"

    def __init__(self, files: FileTree, profiles: Sequence[Profile]) -> None:
        super().__init__(files, profiles)
        self._labelled = any(profile.has_labels for profile in profiles)
        self._rows: list[list[str]] = []

    def kept_features(self) -> Sequence[str]:
        features = [profile.schema.features for profile in self.profiles]
        singles = (name for name in self.others if all(it[name].is_single for it in features if name in it))
        return [name for name in singles if name.lower() not in ("file", "split", "label")]

    def add(self, place: RecordPlace, sample: ExtractedSample) -> None:
        split, names = safe_name(place.split), [label.name for label in sample.labels]
        file = f"{split}/{self.files.write_image(split, sample, str(place))}"
        is_list = len(names) > 1 or any(name.startswith("[") for name in names)
        label = json.dumps(names, ensure_ascii=False) if is_list else "".join(names)
        cells = (_cell(sample.columns.get(name, ())) for name in self.kept_features())
        self._rows.append([file, place.split, *[label] * self._labelled, *cells])

    def finish(self, classes: Classes) -> None:
        header = ["file", "split", *["label"] * self._labelled, *self.kept_features()]
        csv.writer(text := io.StringIO()).writerows(
            map(spreadsheet_cell, row) for row in [header, *sorted(self._rows)]
        )
        self.files.write("labels.csv", text.getvalue().encode("utf-8-sig"))  # Excel needs the mark.

    def sources(self, out: Path, splits: Sequence[str]) -> Sequence[str]:
        return [str(out / "labels.csv")]

    def flags(self) -> Sequence[str]:
        kept = self.kept_features()
        # The order of the targets is that of a batch's columns, so the flags must repeat it.
        targets = [name for name in self.profiles[0].targets if name in kept]
        flags = [("--target", name) for name in targets]
        flags += [("--keep-column", name) for name in kept if name not in targets]
        return [word for flag in flags for word in flag]


class _CocoJson(FileLayout):
    format = "coco"
    kinds = (Boxes.key, ObjectMasks.key, Keypoints.key)
    first_label = 1

    def __init__(self, files: FileTree, profiles: Sequence[Profile]) -> None:
        super().__init__(files, profiles)
        self._images: defaultdict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        self._objects: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._highest_id = 0

    def kept_features(self) -> Sequence[str]:
        return [name for profile in self.profiles for name in profile.field_features]

    def add(self, place: RecordPlace, sample: ExtractedSample) -> None:
        split, (height, width) = safe_name(place.split), sample.size
        stated = sample.source_id
        is_usable = stated.isdigit() and len(stated) < 19 and int(stated) not in self._images[split]
        number = int(stated) if is_usable else self._highest_id + 1
        self._highest_id = max(self._highest_id, number)
        name = self.files.write_image(split, sample, str(place))
        self._images[split][number] = {"id": number, "file_name": name, "height": height, "width": width}
        for row, label in enumerate(_object_names(place, sample)):
            described = {"id": len(self._objects[split]) + 1, "image_id": number, "category_id": label}
            self._objects[split].append(described | coco_object(sample.objects, row, sample.size))

    def finish(self, classes: Classes) -> None:
        manifest, skeleton = self.profiles[0].manifest, self.profiles[0].skeleton
        ids = {name: label.id for name, label in (classes or Classes((UNNAMED_CLASS,), 1)).by_name().items()}
        if manifest and manifest.source_ids.keys() == ids.keys():
            ids = dict(manifest.source_ids)
        points = skeleton and {
            "keypoints": skeleton.names,
            "skeleton": (np.array(skeleton.edges) + 1).tolist(),
        }
        categories = [{"id": number, "name": name, **(points or {})} for name, number in ids.items()]
        for split, images in self._images.items():
            objects = [it | {"category_id": _id_of(it["category_id"], ids)} for it in self._objects[split]]
            document = {
                "info": {},
                "categories": categories,
                "images": [*images.values()],
                "annotations": objects,
            }
            text = json.dumps(document, default=np.ndarray.tolist)
            self.files.write(f"{split}/_annotations.coco.json", text.encode())

    def warn_of_losses(self) -> None:
        super().warn_of_losses()
        skeleton = self.profiles[0].skeleton
        if skeleton and skeleton.mirrored != Skeleton.of_names(skeleton.names).mirrored:
            warn(ExtractWarning.COCO_LOSES_PAIRS)


class _YoloFiles(FileLayout):
    format = "yolo"
    kinds = (Boxes.key, Keypoints.key)
    first_label = 1

    def __init__(self, files: FileTree, profiles: Sequence[Profile]) -> None:
        super().__init__(files, profiles)
        self._rows: dict[str, list[tuple[str, str]]] = {}

    def add(self, place: RecordPlace, sample: ExtractedSample) -> None:
        split = safe_name(place.split)
        name = self.files.write_image(f"{split}/images", sample, str(place))
        self._rows[f"{split}/labels/{Path(name).stem}.txt"] = [
            (label, yolo_numbers(sample.objects, row))
            for row, label in enumerate(_object_names(place, sample))
        ]

    def finish(self, classes: Classes) -> None:
        import yaml

        names = classes.names or (UNNAMED_CLASS,)
        ids = {name: number for number, name in enumerate(names)}
        for path, rows in self._rows.items():
            self.files.write(path, "".join(f"{_id_of(label, ids)} {row}\n" for label, row in rows).encode())
        config: dict[str, Any] = {it.split: f"{safe_name(it.split)}/images" for it in self.profiles}
        config["names"] = dict(enumerate(names))
        if skeleton := self.profiles[0].skeleton:
            config |= {"kpt_shape": [len(skeleton.names), 3], "flip_idx": skeleton.mirrored}
            config["kpt_names"] = {number: list(skeleton.names) for number in ids.values()}
        self.files.write("data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False).encode())

    def warn_of_losses(self) -> None:
        super().warn_of_losses()
        skeleton = self.profiles[0].skeleton
        if skeleton and skeleton.edges and skeleton.names != PERSON.names:
            warn(ExtractWarning.YOLO_LOSES_LINKS)


_LAYOUTS: tuple[type[FileLayout], ...] = (_ClassFolders, _MaskFolders, _LabelTable, _CocoJson, _YoloFiles)


def choose_layout(format: ExtractFormat | None, files: FileTree, profiles: Sequence[Profile]) -> FileLayout:
    """Return a layout of this format, or by default the first of those that lose the least."""
    layouts = [kind(files, profiles) for kind in _LAYOUTS]
    fitting = [layout for layout in layouts if not layout.obstacle()]
    if chosen := [layout for layout in fitting if format in (None, layout.format)]:
        return max(chosen, key=lambda layout: len(layout.others.keys() & layout.kept_features()))
    obstacle = next(layout.obstacle() for layout in layouts if layout.format == (format or "coco"))
    advice = f"Use --format {fitting[0].format}." if fitting else "Read them with tfprep.batches."
    raise UsageError(f"--format {format or 'coco'} cannot hold these records: {obstacle}. {advice}")


def _known_names(profile: Profile) -> Sequence[str]:
    return profile.classes.names or [
        it.name for each in profile.payloads for it in Sample(each, profile).labels()
    ]


def _names_a_folder(name: str) -> bool:
    """Tell whether convert would read a folder of this name as that very class."""
    return safe_name(name) == name and not split_of_folder(name)


def _cell(values: Sequence[Any]) -> str:
    if not values:
        return ""
    if isinstance(value := values[0], bytes):
        return value.decode(errors="backslashreplace")
    return "" if value != value else str(np.float32(value) if isinstance(value, float) else value)


def _object_names(place: RecordPlace, sample: ExtractedSample) -> Sequence[str]:
    if sample.labels and not len(sample.objects):
        raise DataError(
            f"{place}: it has a class but no box, so its class would be lost. Read it with tfprep.batches."
        )
    return [label.name or UNNAMED_CLASS for label in sample.objects.labels]


def _id_of(name: str, ids: dict[str, Any]) -> int:
    if name not in ids:
        raise DataError(
            f"A box has the class {name!r}, which the data does not list. See `tfprep verify --images`."
        )
    return int(ids[name])
