"""Parses YOLO's two kinds of file.

`data.yaml` names the classes, the splits and the keypoints. In a label file, a row is a class id and then a
box, a box with keypoints, or an outline.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.box_formats import MOST_FRACTION
from tfprep.dataset.splits import checked_split, is_split_word
from tfprep.errors import DataError
from tfprep.schema.annotations.keypoints import IN_SIGHT
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.annotations.outlines import Outline
from tfprep.schema.labels import PERSON, Skeleton
from tfprep.sources.annotation_values import AnnotationError, SkipCounter, coordinate
from tfprep.sources.objects import MAX_KEYPOINTS, Corners, ObjectsBuilder
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import ascii_head, text_lines, tidied, trimmed
from tfprep.storage.files import File

MAX_YAML_BYTES = 4 * 10**6
MAX_YAML_DEPTH = 32
MAX_CLASSES = 10**6

_BOX_LINE = re.compile(
    rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*\d+(?:\.0+)?(?:[ \t]+-?[\d.,]+(?:[eE][-+]?\d+)?){4}"
)
_VISIBILITIES = {0, 1, 2}
_NULLS = ("", "~", "null", "None")


class Pose(NamedTuple):
    """The keypoints that follow the box in each row."""

    points: int
    width: int
    """The numbers for each point: x and y, and with 3 a visibility."""


@dataclass(frozen=True)
class YoloConfig:
    """What a dataset file says. The default stands for a dataset that has none."""

    where: str = ""
    names: Mapping[int, str] | None = None
    class_count: int | None = None
    root: str = ""
    splits: Mapping[str, list[str]] = field(default_factory=dict)
    """The folders or list files of each split, as written."""
    pose: Pose | None = None
    flip_order: object = None
    point_names: object = None
    """These two are as written, and are checked only if the keypoints are kept."""
    has_masks: bool = False
    """Whether it names a folder of semantic masks."""
    mask_ids: Mapping[int, int] = field(default_factory=dict)
    """Its `label_mapping`: the class id for each value in the masks that is not its own id."""

    @classmethod
    def read(cls, listing: Listing, file: File) -> Self:
        where = listing.where(file.path)
        stored = _load(listing.read_document(file, MAX_YAML_BYTES).rstrip("\x1a").replace("\xa0", " "), where)
        if not isinstance(stored, dict) or not stored.keys() & {"names", "nc", "train"}:
            raise DataError(f"{where}: it has no `names`. List the classes, as in `names: [cat, dog]`.")
        return cls(
            where,
            _names(stored["names"], where) if "names" in stored else None,
            _class_count(stored.get("nc"), where),
            "".join(_places(stored.get("path", ""), f"{where}: `path`")[:1]),
            _splits(stored, where),
            _pose(stored["kpt_shape"], where) if stored.get("kpt_shape") else None,
            stored.get("flip_idx"),
            stored.get("kpt_names"),
            stored.get("masks_dir", "") not in _NULLS,
            _mask_ids(stored.get("label_mapping", ""), where),
        )

    def skeleton(self, count: int) -> Skeleton:
        """Return the keypoints' names and pairs. `flip_idx` gives the pairs, or else the names do."""
        names = self._point_names(count)
        if not isinstance(self.flip_order, list) or not self.flip_order:
            return Skeleton.of_names(names or list(map(str, range(count))))
        order = _whole_numbers(self.flip_order)
        if sorted(order) != list(range(count)) or any(order[other] != at for at, other in enumerate(order)):
            raise DataError(
                f"{self.where}: `flip_idx` does not pair the {count} keypoints. For each, give the number "
                "from 0 of its mirror image, or its own."
            )
        if order == PERSON.mirrored and names in ((), PERSON.names):
            return PERSON
        pairs = tuple((at, other) for at, other in enumerate(order) if at < other)
        return Skeleton(names or tuple(map(str, range(count))), pairs=pairs)

    def _point_names(self, count: int) -> tuple[str, ...]:
        """Return the names that all classes give their points, or none if they differ."""
        if not self.point_names:
            return ()
        stored = self.point_names
        lists: list[Any] = list(stored.values()) if isinstance(stored, dict) else [stored]
        for names in lists:
            if not (
                isinstance(names, list)
                and len(names) == count
                and all(isinstance(name, str) for name in names)
            ):
                raise DataError(
                    f"{self.where}: `kpt_names` does not name the {count} keypoints of `kpt_shape`. "
                    "Correct one of them."
                )
        return tuple(map(tidied, lists[0])) if all(names == lists[0] for names in lists) else ()


def _load(text: str, where: str) -> object:
    import yaml

    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH:
                raise DataError(
                    f"{where}: it nests deeper than the limit of {MAX_YAML_DEPTH}. Check the file."
                )
            if tag := getattr(event, "tag", None):
                raise DataError(
                    f"{where}: it has the YAML tag {tag}, and tags are not expanded. Write plain values."
                )
        # This loader makes only text, lists and mappings, so the classes `no` and `007` keep their names.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = (
            f"line {mark.line + 1}: {getattr(error, 'problem', '')}"
            if mark
            else str(error).partition("\n")[0]
        )
        raise DataError(f"{where}: not valid YAML ({cause}). Correct the file.") from error


def _names(stored: object, where: str) -> dict[int, str]:
    items = (
        stored.items() if isinstance(stored, dict) else enumerate(stored) if isinstance(stored, list) else ()
    )
    names = {}
    for key, name in items:
        if not (str(key).isdecimal() and len(str(key)) < 10 and isinstance(name, str) and trimmed(name)):
            raise DataError(
                f"{where}: entry {key} of `names` is not a class id with a name. Write it as `0: cat`."
            )
        names[int(key)] = tidied(name)
    if not names:
        raise DataError(f"{where}: `names` lists no classes. Write it as `names: [cat, dog]`.")
    return names


def _splits(stored: Mapping[str, object], where: str) -> dict[str, list[str]]:
    """Return the places of each split. `extract` gives `splits` where Ultralytics' keys cannot name them."""
    named = stored.get("splits")
    if not isinstance(named, dict) or not all(isinstance(place, str) for place in named.values()):
        named = {key.lower(): value for key, value in stored.items() if is_split_word(key)}
    splits = {split: _places(value, f"{where}: `{split}`") for split, value in named.items()}
    return {checked_split(split, where): places for split, places in splits.items() if places}


def _mask_ids(stored: object, where: str) -> dict[int, int]:
    if stored in _NULLS:
        return {}
    fault = DataError(
        f"{where}: `label_mapping` does not give class ids for the masks' values. "
        "Write its lines as `7: 0` or `0: ignore_label`."
    )
    if not isinstance(stored, dict):
        raise fault
    ids = {}
    for value, number in stored.items():
        if value.startswith("-"):  # Cityscapes lists -1, which no mask holds.
            continue
        pair = _whole_numbers([value, str(IGNORE) if number in ("ignore_label", *_NULLS) else number])
        if not pair or pair[1] > IGNORE:
            raise fault
        ids[pair[0]] = pair[1]
    return ids


def _places(stored: object, where: str) -> list[str]:
    places: list[Any] = stored if isinstance(stored, list) else [stored]
    if not all(isinstance(place, str) for place in places):
        raise DataError(f"{where} is not a path or a list of paths. Correct it.")
    return [place.replace("\\", "/") for place in places if place not in _NULLS]


def _whole_numbers(stored: object) -> list[int]:
    """Return a list's numbers, or nothing if it holds anything else."""
    texts = stored if isinstance(stored, list) else []
    sound = all(isinstance(text, str) and text.isdecimal() and len(text) < 19 for text in texts)
    return list(map(int, texts)) if sound else []


def _class_count(stored: object, where: str) -> int | None:
    if (count := next(iter(_whole_numbers([stored])), None)) and count > MAX_CLASSES:
        raise DataError(f"{where}: `nc` is {count}, and the limit is {MAX_CLASSES:,}. Check the file.")
    return count


def _pose(stored: object, where: str) -> Pose:
    shape = _whole_numbers(stored)
    if len(shape) != 2 or not 0 < shape[0] <= MAX_KEYPOINTS or shape[1] not in (2, 3):
        raise DataError(
            f"{where}: `kpt_shape` is not the number of keypoints (up to {MAX_KEYPOINTS:,}) and then 2 or 3. "
            "Write it as `kpt_shape: [17, 3]`."
        )
    return Pose(*shape)


def looks_like_boxes(file: File) -> bool:
    return bool(_BOX_LINE.match(ascii_head(file)))


class RowParser:
    """Makes boxes of rows. What `data.yaml` leaves open is decided from the `sampled` label files."""

    def __init__(
        self,
        config: YoloConfig,
        sampled: Iterable[str],
        skipped: SkipCounter,
    ) -> None:
        self._class_count = config.class_count
        self._skipped = skipped
        rows = list(_sound_rows(sampled))
        long = [row for row in rows if len(row) > 5]
        lengths = set(map(len, long))
        self._is_declared = config.pose is not None
        self.pose = config.pose
        """Set if all rows with keypoints have the same ones."""
        if not self.pose and len(lengths) == 1 and all(map(_ends_in_points, long)):
            is_plain = len(long[0]) % 2 or any(IN_SIGHT in row[6::3] for row in long)
            self.pose = Pose((len(long[0]) - 4) // 3, 3) if is_plain else None
        self.is_unsure = not self.pose and len(lengths) == 1 and len(long[0]) % 2 == 0
        """Whether the outlines all have one length, as boxes with keypoints of x and y would."""
        extras = {row[-1] for row in rows if len(row) == self._box_length() + 1}
        self._has_scores = all(0 <= extra <= 1 for extra in extras) and extras not in ({0}, {0, 1})
        """Whether a last value is a confidence, rather than an angle or the number of a track."""

    def objects(self, text: str, names: Mapping[int, str] | None, where: str) -> ObjectsBuilder:
        """Raise `AnnotationError` for a malformed row, and `DataError` for an id that no class has."""
        objects = ObjectsBuilder(in_pixels=False)
        for number, first, values in _rows(text):
            label = self._label(first, names, number, where)
            extra = values.pop() if len(values) in (5, self._box_length() + 1) else None
            is_score = self._has_scores and 0 <= (extra or 0) <= 1
            score, angle = (extra, None) if is_score else (None, extra)
            keypoints = outline = derived = None
            if self._is_outline(values):
                corners, derived = _around_outline(values, number), 1
                outline = (
                    Outline.of_polygons([values], relative=True) if self._skipped.wants_outline() else None
                )
            else:
                x, y, width, height = values[:4]
                corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                keypoints = self._keypoints(values[4:], number)
            if max(map(abs, corners)) > MOST_FRACTION:
                raise AnnotationError(f"line {number} is not in fractions of the image's size")
            objects.add(
                label,
                corners,
                outline=outline,
                keypoints=keypoints,
                score=score,
                angle=angle,
                derived=derived,
            )
        return objects

    def _box_length(self) -> int:
        return 4 + (self.pose.points * self.pose.width if self.pose and self._is_declared else 0)

    def _label(self, first: float, names: Mapping[int, str] | None, number: int, where: str) -> str:
        if first < 0 or not first.is_integer():
            raise AnnotationError(f"line {number} starts with {first:g}, which is no class id")
        if names is None:
            if self._class_count is None or first < self._class_count:
                return str(int(first))
            raise DataError(
                f"{where}: line {number} has the class id {first:g}, and the {self._class_count} classes of "
                "`nc` are numbered from 0. Correct `nc`, or the line."
            )
        if (label := names.get(int(first))) is None:
            raise DataError(
                f"{where}: line {number} has the class id {first:g}, and the {len(names)} names are "
                "numbered from 0. Add the missing name, or correct the line."
            )
        return label

    def _is_outline(self, values: Sequence[float]) -> bool:
        if len(values) < 4:  # It is no box either, and reading it as an outline says so.
            return True
        is_box = len(values) == 4 or self._are_points(values[4:])
        return not (is_box or self._is_declared or _is_plainly_pose(values))

    def _are_points(self, values: Sequence[float]) -> bool:
        return self.pose is not None and len(values) == self.pose.points * self.pose.width

    def _keypoints(self, values: Sequence[float], number: int) -> NDArray[np.float64] | None:
        """Return the keypoints in the values after a box, if there are any to keep."""
        pose = self.pose
        if pose and self._are_points(values):
            return _keypoints(values, pose, number) if self._skipped.wants_keypoints() else None
        count = len(values)
        if count and (self._is_declared or self._skipped.wants_keypoints()):
            needs = (
                f"a box with its keypoints has {4 + pose.points * pose.width}" if pose else "others differ"
            )
            raise AnnotationError(f"line {number} has {4 + count} values after the class, and {needs}")
        return None


def _around_outline(values: Sequence[float], number: int) -> Corners:
    if len(values) < 6 or len(values) % 2:
        raise AnnotationError(
            f"line {number} has {len(values)} values after the class, which is no box or outline"
        )
    xs, ys = values[::2], values[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def _rows(text: str) -> Iterator[tuple[int, float, list[float]]]:
    """Yield each row's line number, its first value and its other values."""
    for number, line in enumerate(text_lines(text), 1):
        if line and not line.startswith("#"):
            name = f"a value on line {number}"
            first, *values = [coordinate(word, name) for word in line.split()]
            yield number, first, values


def _sound_rows(texts: Iterable[str]) -> Iterator[list[float]]:
    for text in texts:
        with suppress(AnnotationError):
            yield from (values for _, _, values in _rows(text))


def _ends_in_points(values: Sequence[float]) -> bool:
    return len(values) > 4 and len(values) % 3 == 1 and set(values[6::3]) <= _VISIBILITIES


def _is_plainly_pose(values: Sequence[float]) -> bool:
    """Return whether a row is a box with keypoints and cannot be an outline."""
    return _ends_in_points(values) and bool(len(values) % 2 or IN_SIGHT in values[6::3])


def _keypoints(values: Sequence[float], pose: Pose, number: int) -> NDArray[np.float64]:
    stated = np.reshape(values, pose)
    # Without a visibility, a point that is not labelled is written as negative, or as 0 0.
    is_labelled = (stated[:, :2] >= 0).all(axis=1) & stated[:, :2].any(axis=1)
    visibility = stated[:, 2] if pose.width == 3 else np.where(is_labelled, IN_SIGHT, 0)
    if not set(visibility.tolist()) <= _VISIBILITIES:
        raise AnnotationError(f"a keypoint's visibility on line {number} is not 0, 1 or 2")
    points = np.column_stack([stated[:, 1], stated[:, 0], visibility])
    points[visibility == 0] = 0
    if abs(points[:, :2]).max() > MOST_FRACTION:
        raise AnnotationError(f"the keypoints on line {number} are not in fractions of the image's size")
    return points
