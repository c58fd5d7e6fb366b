"""The settings that all shards of a plan share, and what they imply for the work."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.selection import Selection
from tfprep.images.geometry import plan_geometry
from tfprep.images.recipe import Recipe
from tfprep.schema.labels import Label, Skeleton
from tfprep.schema.table import RecordSchema
from tfprep.sources.model import Items, Part, PixelRows

# For guessing shard sizes from a listing. Measured on ImageNet photos at the default quality.
_JPEG_BYTES_PER_VALUE = 0.15
_PNG_BYTES_PER_VALUE = 0.6


class MaskSettings(NamedTuple):
    """Says how semantic masks are made."""

    wide: bool = False
    background: Label | None = None
    """The class of the pixels outside all outlines. None where masks come from files."""


@dataclass(frozen=True)
class EncodeSettings:
    schema: RecordSchema | None
    """None where existing records are copied."""
    recipe: Recipe
    max_pixels: int
    labelled: bool
    multi_label: bool
    extra_features: Mapping[str, str]
    compression: str
    mask: MaskSettings | None = None
    object_masks: bool = False
    skeleton: Skeleton | None = None
    drawn_as_stored: bool = False
    """Whether annotations that fit both the upright and the stored image refer to the stored one.

    Annotations that are read from records do.
    """

    @property
    def raw(self) -> bool:
        return bool(self.schema and self.schema.roles.raw)

    @property
    def has_boxes(self) -> bool:
        return bool(self.schema and self.schema.has_boxes)

    @property
    def has_mask(self) -> bool:
        return self.mask is not None

    @cached_property
    def is_annotated(self) -> bool:
        return self.has_boxes or self.has_mask

    @property
    def single_label(self) -> bool:
        """Whether a record holds exactly one class, so that unlabelled samples cannot join labelled ones."""
        return bool(self.schema and self.schema.roles.label) and not self.multi_label

    def moves_in_blocks(self, part: Part) -> bool:
        """Whether the part's pixels go into records as they are, with nothing to do for each sample."""
        items = part.items
        return (
            isinstance(items, PixelRows)
            and self.raw
            and not (self.multi_label or part.extras)
            and items.shape[2] == self.recipe.channels
            and plan_geometry(self.recipe, items.shape[:2]).is_identity
        )

    def needs_codecs(self, samples: Selection) -> bool:
        return self.schema is not None and not all(map(self.moves_in_blocks, samples.parts))

    def estimated_sizes(self, samples: Selection) -> NDArray[np.int64]:
        """Return roughly how large each sample's record will be, without reading any."""
        return samples.gather([self._estimated_sizes(part.items) for part in samples.parts])

    def _estimated_sizes(self, items: Items) -> NDArray[np.int64]:
        if self.schema is None:
            return items.sizes + 16
        recipe = self.recipe
        is_array = isinstance(items, PixelRows)
        if self.raw:
            density = 1.0
        elif recipe.encoding == "png" or (recipe.encoding == "auto" and is_array):
            density = _PNG_BYTES_PER_VALUE
        else:
            density = _JPEG_BYTES_PER_VALUE
        values = items.sizes / (1 if is_array else _JPEG_BYTES_PER_VALUE)
        if recipe.size:
            values = np.full(len(items), recipe.size[0] * recipe.size[1] * recipe.channels)
        elif recipe.max_side:
            values = np.minimum(values, recipe.max_side**2 * 3 / 4 * recipe.channels)
        return (values * density).astype(np.int64) + self.schema.feature_bytes
