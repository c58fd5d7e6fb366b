"""Finds whether a source's masks were drawn on the upright photos, or on their pixels as stored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.images.formats import open_image
from tfprep.images.orientation import UPRIGHT, turned_size
from tfprep.images.picture import BadImageError
from tfprep.images.recipe import Size
from tfprep.progress import Progress
from tfprep.runners.runner import Runner
from tfprep.sources.model import Items

_MOST_PHOTOS_READ = 500


class _Header(NamedTuple):
    size: Size
    orientation: int

    @property
    def stored_size(self) -> Size:
        return turned_size(self.size, self.orientation)


def are_drawn_as_stored(
    photos: Selection, masks: Selection, runner: Runner, progress: Progress | None
) -> bool:
    """Return whether the masks ignore the photos' EXIF rotation.

    Only photos whose rotation changes their shape are evidence, since a mask fits those in one way only.
    """

    def headers(files: Selection) -> Sequence[object]:
        return SampleSurvey(files, None, runner, progress).measure(files, "checking rotations", _header)

    rows = np.arange(0, len(photos), len(photos) // _MOST_PHOTOS_READ + 1)
    turned = {}
    for row, photo in zip(rows.tolist(), headers(photos[rows]), strict=True):
        if isinstance(photo, _Header) and photo.stored_size != photo.size:
            turned[row] = photo
    mask_headers = headers(masks[np.array(list(turned), np.int64)])
    as_stored = upright = 0
    for photo, mask in zip(turned.values(), mask_headers, strict=True):
        if isinstance(mask, _Header) and mask.orientation == UPRIGHT:
            as_stored += mask.size == photo.stored_size
            upright += mask.size == photo.size
    return as_stored > 0 and upright == 0


def _header(items: Items, data: bytes) -> _Header | None:
    try:
        file = open_image(data)
    except BadImageError:
        return None
    return _Header(file.size, file.orientation)
