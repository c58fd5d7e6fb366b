"""Parses YOLO's label files. A row is a class id and then a box, a box with keypoints, or an outline."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from tfprep.box_formats import MOST_FRACTION, are_pixels
from tfprep.errors import DataError
from tfprep.schema.annotations.keypoints import IN_SIGHT
from tfprep.schema.annotations.outlines import Outline
from tfprep.sources.annotation_values import AnnotationError, SkipCounter, coordinate
from tfprep.sources.formats.yolo_config import Pose, YoloConfig
from tfprep.sources.objects import Corners, ObjectsBuilder
from tfprep.sources.opening.text import ascii_head, text_lines
from tfprep.storage.files import File

_BOX_LINE = re.compile(
    rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*\d+(?:\.0+)?(?:[ \t]+-?[\d.,]+(?:[eE][-+]?\d+)?){4}"
)
_VISIBILITIES = {0, 1, 2}
_EDGE_SLACK = 0.01  # A model's boxes are clipped to the image, and then rounded.
_LEAST_SHARE_INSIDE = 0.75  # A model puts a few keypoints outside their box.


def looks_like_boxes(file: File) -> bool:
    """Return whether a file starts with a class id and four numbers."""
    return bool(_BOX_LINE.match(ascii_head(file)))


class RowParser:
    """Parses label files. The `sampled` files decide whatever `data.yaml` leaves open."""

    def __init__(
        self, config: YoloConfig, sampled: Iterable[str], skipped: SkipCounter, *, in_pixels: bool
    ) -> None:
        self.in_pixels = in_pixels
        self._class_count = config.class_count
        self._skipped = skipped
        rows = list(_parsable_rows(sampled))
        starts = [row[:4] for row in rows if len(row) >= 4]
        self.looks_like_pixels = are_pixels(np.reshape(starts, (-1, 4)))
        long_rows = [row for row in rows if len(row) > 5]
        self._has_declared_pose = config.pose is not None
        self.pose = config.pose or _inferred_pose(long_rows)
        """Set if all rows with keypoints have the same ones."""
        self._outlines_have_scores = not self.pose and _are_scored_outlines(long_rows)
        lengths = {len(row) - self._is_scored_outline(row) for row in long_rows}
        self.outlines_may_be_poses = not self.pose and len(lengths) == 1 and min(lengths) % 2 == 0
        """Whether the outlines all have one length, as boxes with keypoints of x and y would."""
        extras = {row[-1] for row in rows if len(row) == self._box_length() + 1}
        self._has_scores = _are_scores(extras)
        """Whether a last value is a confidence, rather than an angle or the number of a track."""

    def objects(self, text: str, names: Mapping[int, str] | None, where: str) -> ObjectsBuilder:
        """Return a file's objects. Raises `AnnotationError` for a bad row, `DataError` for an unknown id."""
        objects = ObjectsBuilder(in_pixels=self.in_pixels)
        for number, first, values in _rows(text):
            label = self._label(first, names, number, where)
            score = angle = keypoints = outline = derived = None
            if len(values) in (5, self._box_length() + 1):
                extra = values.pop()
                if self._has_scores and 0 <= extra <= 1:
                    score = extra
                else:
                    angle = extra
            elif self._is_scored_outline(values):
                score = values.pop()
            if self._is_outline(values):
                corners = _around_outline(values, number)
                derived = 1
                if self._skipped.wants_outline():
                    outline = Outline.of_polygons([values], relative=not self.in_pixels)
            else:
                x, y, width, height = values[:4]
                corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                keypoints = self._keypoints(values[4:], number)
            is_large = max(map(abs, corners)) > MOST_FRACTION
            if is_large != self.in_pixels and any(corners):
                raise self._units_error(number)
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

    def _units_error(self, number: int) -> AnnotationError:
        if self.in_pixels:
            return AnnotationError(f"line {number} is in fractions, and --box-units says pixels")
        return AnnotationError(f"line {number} is not in fractions of the image's size")

    def _is_scored_outline(self, values: Sequence[float]) -> bool:
        return self._outlines_have_scores and len(values) % 2 == 1 and 0 <= values[-1] <= 1

    def _box_length(self) -> int:
        """Return the number of values in a box, with the keypoints that `data.yaml` declares."""
        if self.pose and self._has_declared_pose:
            return 4 + self.pose.points * self.pose.width
        return 4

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
        label = names.get(int(first))
        if label is None:
            raise DataError(
                f"{where}: line {number} has the class id {first:g}, and the {len(names)} names are "
                "numbered from 0. Add the missing name, or correct the line."
            )
        return label

    def _is_outline(self, values: Sequence[float]) -> bool:
        if len(values) < 4:  # Too short for a box too. `_around_outline` reports that.
            return True
        is_box = len(values) == 4 or self._are_points(values[4:])
        return not (is_box or self._has_declared_pose or _is_plainly_pose(values))

    def _are_points(self, values: Sequence[float]) -> bool:
        return self.pose is not None and len(values) == self.pose.points * self.pose.width

    def _keypoints(self, values: Sequence[float], number: int) -> NDArray[np.float64] | None:
        """Return the keypoints in the values after a box, if there are any to keep."""
        pose = self.pose
        if pose and self._are_points(values):
            if not self._skipped.wants_keypoints():
                return None
            return _keypoint_rows(values, pose, number, in_pixels=self.in_pixels)
        count = len(values)
        if count and (self._has_declared_pose or self._skipped.wants_keypoints()):
            needs = "others differ"
            if pose:
                needs = f"a box with its keypoints has {4 + pose.points * pose.width}"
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


def _parsable_rows(texts: Iterable[str]) -> Iterator[list[float]]:
    for text in texts:
        with suppress(AnnotationError):
            yield from (values for _, _, values in _rows(text))


def _are_scores(values: set[float]) -> bool:
    """Return whether the rows' last values are confidences. Zeros, alone or with ones, are flags."""
    are_fractions = all(0 <= value <= 1 for value in values)
    return are_fractions and values not in ({0}, {0, 1})


def _are_scored_outlines(rows: Sequence[Sequence[float]]) -> bool:
    """Return whether most rows are pairs of x and y, and then a score. A few such rows are only damaged."""
    odd_rows = [row for row in rows if len(row) % 2 and not _is_plainly_pose(row)]
    if 2 * len(odd_rows) <= len(rows) or _are_predicted_poses(odd_rows):
        return False
    return _are_scores({row[-1] for row in odd_rows})


def _are_predicted_poses(rows: Sequence[Sequence[float]]) -> bool:
    """Return whether rows read well as a box, and then x, y and a confidence for each keypoint in it."""
    if len(set(map(len, rows))) != 1 or len(rows[0]) % 3 != 1:
        return False
    table = np.array(rows)
    centres = table[:, np.newaxis, :2]
    half_sizes = table[:, np.newaxis, 2:4] / 2
    points = table[:, 4:].reshape(len(rows), -1, 3)
    if points[..., 2].max() > 1 or (centres - half_sizes).min() < -_EDGE_SLACK:
        return False
    is_inside = (abs(points[..., :2] - centres) <= half_sizes).all(axis=2)
    is_hidden = ~points[..., :2].any(axis=2)
    return bool((is_inside | is_hidden).mean() > _LEAST_SHARE_INSIDE)


def _ends_in_points(values: Sequence[float]) -> bool:
    """Return whether the values after a box could be triples of x, y and visibility."""
    return len(values) > 4 and len(values) % 3 == 1 and set(values[6::3]) <= _VISIBILITIES


def _is_plainly_pose(values: Sequence[float]) -> bool:
    """Return whether a row is a box with keypoints and cannot be an outline."""
    return _ends_in_points(values) and bool(len(values) % 2 or IN_SIGHT in values[6::3])


def _inferred_pose(rows: Sequence[Sequence[float]]) -> Pose | None:
    """Return the pose of rows that have one length, end in visibilities, and cannot all be outlines."""
    if len(set(map(len, rows))) != 1 or not all(map(_ends_in_points, rows)):
        return None
    if not any(map(_is_plainly_pose, rows)):
        return None
    return Pose((len(rows[0]) - 4) // 3, 3)


def _keypoint_rows(
    values: Sequence[float], pose: Pose, number: int, *, in_pixels: bool
) -> NDArray[np.float64]:
    """Return y, x and visibility for each keypoint on line `number`."""
    stated = np.reshape(values, pose)
    # Without a visibility, a point that is not labelled is written as negative, or as 0 0.
    is_labelled = (stated[:, :2] >= 0).all(axis=1) & stated[:, :2].any(axis=1)
    visibility = stated[:, 2] if pose.width == 3 else np.where(is_labelled, IN_SIGHT, 0)
    if not set(visibility.tolist()) <= _VISIBILITIES:
        raise AnnotationError(f"a keypoint's visibility on line {number} is not 0, 1 or 2")
    points = np.column_stack([stated[:, 1], stated[:, 0], visibility])
    points[visibility == 0] = 0
    if not in_pixels and abs(points[:, :2]).max() > MOST_FRACTION:
        raise AnnotationError(f"the keypoints on line {number} are not in fractions of the image's size")
    return points
