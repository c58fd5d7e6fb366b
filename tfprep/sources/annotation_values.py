"""Reads the numbers, flags and sizes in annotations of any format, and counts what is skipped."""

import math
import re
import unicodedata
from collections import Counter

from tfprep.diagnostics import Code, warn
from tfprep.diagnostics.sources import ShapeRemark
from tfprep.errors import counted, some_of
from tfprep.images.recipe import Size
from tfprep.parser.spec import LARGEST_FLOAT32
from tfprep.sources.options import SourceOptions

NO_SIZE = (0, 0)

_UNSET = ("", "0", "false", "no", "none", "__undefined__", "unspecified")
_DEGREES = re.compile(r"(?:°|deg(?:rees?)?)\s*$", re.IGNORECASE)
_LONGEST_SIDE = 2**31 - 1


class AnnotationError(ValueError):
    """An annotation is malformed. Its image is rejected, so that its objects are not taken for background."""


class SkipCounter:
    """Counts what is skipped or assumed in a source's annotations, and reports each kind once."""

    def __init__(self, options: SourceOptions, *, is_for_shapes: bool = False) -> None:
        """A format that `is_for_shapes` keeps outlines and keypoints, unless a schema asks for less."""
        keeps_all = is_for_shapes and not options.has_schema
        self.asks_for_outlines = options.keep_masks or bool(options.wants_masks)
        self.keeps_outlines = keeps_all or self.asks_for_outlines
        self.keeps_keypoints = keeps_all or options.keep_keypoints
        self.outlines = 0
        """How many objects have an outline that says more than their box."""
        self._attributes: set[str] = set()
        self._counts: Counter[tuple[Code, str]] = Counter()

    def add(self, code: Code, noun: str, count: int = 1) -> None:
        """Count cases of a code whose fields are `where` and `count`."""
        self._counts[code, noun] += count

    def add_attribute(self, name: str, value: object) -> None:
        """Note an attribute that objects have no field for, unless it has a tool's default value."""
        if str(value).strip().lower() not in _UNSET:
            self._attributes.add(name)

    def wants_outline(self) -> bool:
        """Return whether to keep an object's outline. One that is skipped is counted."""
        self.outlines += 1
        if not self.keeps_outlines:
            self.add(ShapeRemark.OUTLINES_SKIPPED, "object")
        return self.keeps_outlines

    def wants_keypoints(self) -> bool:
        """Return whether to keep an object's keypoints. Skipped ones are counted."""
        if not self.keeps_keypoints:
            self.add(ShapeRemark.KEYPOINTS_SKIPPED, "object")
        return self.keeps_keypoints

    def warn(self, where: object) -> None:
        for (code, noun), count in self._counts.items():
            if count:
                warn(code, where=where, count=counted(count, noun))
        if self._attributes:
            warn(ShapeRemark.ATTRIBUTES_SKIPPED, where=where, names=some_of(sorted(self._attributes)))


def coordinate(value: object, name: str) -> float:
    """Parse a number, or text with a decimal point or comma.

    Raises `AnnotationError` for anything else, and for a number that does not fit float32.
    """
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= LARGEST_FLOAT32:  # Also true for NaN.
        shown = "missing" if value in (None, "") else repr(value)[:40]
        raise AnnotationError(f"{name} is {shown}, not a number")
    return number


def optional_number(value: object) -> float | None:
    """Return the number in a value that may be left out, or None."""
    if value in (None, "") or isinstance(value, bool):
        return None
    try:
        return coordinate(value, "it")
    except AnnotationError:
        return None


def optional_score(value: object) -> float | None:
    """Return a score as it is written, so 87.5 for `87.5%`, or None if there is no number."""
    if isinstance(value, str):
        value = unicodedata.normalize("NFKC", value).strip().removesuffix("%")
    return optional_number(value)


def optional_angle(value: object) -> float | None:
    """Return an angle such as 30 or `30°`, or None if there is no number."""
    return optional_number(_DEGREES.sub("", value) if isinstance(value, str) else value)


def is_set(value: object) -> bool:
    """Return whether a flag is on, however a tool spells that."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def stated_size(height: object, width: object) -> Size:
    """Return the size that an annotation gives its image. Tools that do not know it write 0 or nothing."""
    try:
        size = round(coordinate(height, "height")), round(coordinate(width, "width"))
    except AnnotationError:
        return NO_SIZE
    return size if all(0 < side <= _LONGEST_SIDE for side in size) else NO_SIZE
