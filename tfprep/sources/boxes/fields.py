"""Finds a box's score and its angle by their names, with one rule for all formats."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from tfprep.box_formats import BoxFormat
from tfprep.errors import DataError
from tfprep.schema.objects import SCORE
from tfprep.sources.annotation_values import optional_angle, optional_score
from tfprep.sources.formats.shared.shapes import DrawnShape
from tfprep.sources.options import SourceOptions

# The patterns match names without case or punctuation. Any other word gives another meaning, as `iou` does
# in `iou_score`, and `camera` in `camera_angle`.
_BOX = "b?box(?:es)?|boundingbox|obj(?:ect)?|instance|det(?:ect(?:ion|ed|or)?)?s?|pred(?:ict(?:ion|ed)?)?s?"
_SCORED = f"{_BOX}|model|yolo|inference|class|cls|label|category|max|top1?|final"
_SCORE = "scores?|conf(?:idence)?s?|prob(?:a|s|ability|abilities)?|certainty|likelihood|objectness"
SCORE_NAMES = re.compile(f"(?:{_SCORED}){{0,3}}(?:{_SCORE}){{1,2}}(?:values?|val|level|pct|percent(?:age)?)?")

_TURNED = f"{_BOX}|obb|rbox|rotated|oriented"
_ANGLE = "angles?|ang|rot(?:ate|ations?)?|thetas?|deg(?:rees?)?|radians?"
# Alone, `orientation` is usually EXIF's, and `rad` a radius.
_BESIDE_ANGLE = "orientation|direction|heading|tilt|skew|rads?|in|of|c?cw|clockwise|value"
_ANGLE_WORDS = f"(?:{_TURNED}|{_ANGLE}|{_BESIDE_ANGLE}){{0,3}}"
ANGLE_NAMES = re.compile(
    f"{_ANGLE_WORDS}(?:{_ANGLE}){_ANGLE_WORDS}|(?:{_TURNED})orientation|(?:orientation|heading)(?:in)?rads?"
)


class _FieldKeys(NamedTuple):
    scores: tuple[str, ...]
    """By priority: `score`, and then the shortest."""
    angles: tuple[str, ...]


def score_and_angle(values: Mapping[str, Any]) -> tuple[float | None, float | None]:
    """Return the score and the angle among a box's values. Either may be None, and an angle of 0 is."""
    keys = _keys_among(tuple(values))
    score = angle = None
    for key in keys.scores:
        if score is None:
            score = optional_score(values[key])
    for key in keys.angles:
        angle = angle or optional_angle(values[key]) or None
    return score, angle


def is_score_name(key: str) -> bool:
    return bool(_keys_among((key,)).scores)


def named_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return only the values that are named as a score or an angle."""
    keys = _keys_among(tuple(values))
    return {key: values[key] for key in keys.scores + keys.angles}


def interpret_attributes(shapes: Iterable[DrawnShape], options: SourceOptions, where: str) -> None:
    """Rename each shape's score to `score`. Raises `DataError` for an upright box that has an angle."""
    for shape in shapes:
        if not shape.attributes:
            continue
        score, angle = score_and_angle(shape.attributes)
        if angle and shape.is_box and not options.box_format:
            raise angle_error(where, "xyxy")
        if score is not None:
            others = {key: value for key, value in shape.attributes.items() if not is_score_name(key)}
            shape.attributes = others | {SCORE: score}


def angle_error(where: str, form: BoxFormat) -> DataError:
    return DataError(
        f"{where}: a box has a fifth number, which may be an angle in any unit. Save turned boxes as four "
        f"corners. If the boxes are upright, give --box-format {form}."
    )


@lru_cache(maxsize=256)
def _keys_among(keys: tuple[str, ...]) -> _FieldKeys:
    """Sort out the keys of a box. The boxes of a source nearly all have the same ones."""
    # An XML tag has its namespace in braces before it.
    names = {key: re.sub(r"^\{.*\}|[\W_]", "", key.casefold()) for key in keys}
    scores = [key for key in keys if SCORE_NAMES.fullmatch(names[key])]
    scores.sort(key=lambda key: (names[key] != SCORE, len(key)))
    angles = [key for key in keys if ANGLE_NAMES.fullmatch(names[key])]
    return _FieldKeys(tuple(scores), tuple(angles))
