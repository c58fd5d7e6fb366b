"""Gathers some of a source's boxes with the sizes of their images, to judge how they are written."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.images.recipe import Size
from tfprep.schema.objects import Objects
from tfprep.sources.annotation_values import NO_SIZE
from tfprep.sources.entries import Entries
from tfprep.sources.model import Items
from tfprep.sources.objects import DERIVED

_ANY_SIZE = 10**9, 10**9
_MOST_IMAGES = 64
_MOST_BYTES = 32 << 20
_MOST_BOXES_PER_IMAGE = 50


class BoxEvidence(NamedTuple):
    boxes: NDArray[np.float64]
    """[n, 4], as the format read them."""
    areas: NDArray[np.float64]
    sizes: NDArray[np.float64]
    """[n, 3, 2]: each box's image as its annotation states it, upright, and as stored. Zeros are unknown."""
    is_written: NDArray[np.bool_]
    """Marks the boxes whose four numbers are written in the source, rather than computed from a shape."""
    in_pixels: bool

    def where(self, kept: NDArray[np.bool_]) -> "BoxEvidence":
        return BoxEvidence(
            self.boxes[kept], self.areas[kept], self.sizes[kept], self.is_written[kept], self.in_pixels
        )

    @property
    def stated_sizes(self) -> NDArray[np.float64]:
        return self.sizes[:, :1]

    @property
    def real_sizes(self) -> NDArray[np.float64]:
        return self.sizes[:, 1:]


def gather_evidence(batches: Sequence[Entries], *, in_pixels: bool) -> BoxEvidence:
    """Return the boxes of a few images from each batch. Only those in pixels need their images read."""
    boxes = [np.zeros((0, 4))]
    areas = [np.zeros(0)]
    sizes = [np.zeros((0, 3, 2))]
    written = [np.zeros(0, np.bool_)]
    for entries in batches:
        assert entries.objects is not None
        rows = _spread(entries, max(1, _MOST_IMAGES // len(batches)), _MOST_BYTES // len(batches))
        real = _real_sizes(entries.items.take(rows)) if in_pixels else [((1, 1), (1, 1))] * len(rows)
        for row, (upright, stored) in zip(rows.tolist(), real, strict=True):
            stated = entries.drawn_sizes[row] if in_pixels and entries.drawn_sizes is not None else NO_SIZE
            objects = entries.objects[row].take(slice(_MOST_BOXES_PER_IMAGE))
            if not any(upright):
                upright = stored = stated if any(stated) else _ANY_SIZE
            boxes.append(objects.boxes)
            areas.append(objects.fields.get("area", np.zeros(len(objects))))
            written.append(are_written(objects))
            sizes.append(np.tile([stated, upright, stored], (len(objects), 1, 1)))
    evidence = BoxEvidence(
        np.concatenate(boxes),
        np.concatenate(areas),
        np.concatenate(sizes),
        np.concatenate(written),
        in_pixels,
    )
    return evidence.where(np.any(evidence.boxes, axis=1))  # Four zeros only say that an image has no box.


def are_written(objects: Objects) -> NDArray[np.bool_]:
    return np.isnan(objects.fields.get(DERIVED, np.full(len(objects), np.nan)))


def _spread(entries: Entries, count: int, most_bytes: int) -> NDArray[np.int64]:
    """Return the rows of about `count` entries that have boxes, picked evenly. Large images give fewer."""
    assert entries.objects is not None
    with_boxes = np.flatnonzero(entries.objects.counts)
    if not len(with_boxes):
        return with_boxes
    mean_bytes = max(1, int(entries.items.sizes.mean()))
    affordable = max(most_bytes // mean_bytes, count // 8, 1)
    step = math.ceil(len(with_boxes) / min(count, affordable))
    return with_boxes[::step]


def _real_sizes(items: Items) -> Iterator[tuple[Size, Size]]:
    """Yield each image's size, upright and as stored. One that cannot be read has zeros."""
    from tfprep.images.formats import open_image
    from tfprep.images.orientation import turned_size
    from tfprep.images.picture import BadImageError

    for data in items.read():
        try:
            image = open_image(data if isinstance(data, bytes) else b"")
        except BadImageError:
            yield NO_SIZE, NO_SIZE
        else:
            yield image.size, turned_size(image.size, image.orientation)
