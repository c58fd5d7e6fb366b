"""Counts the pixels of each class in records that are copied, since copying decodes no mask."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.dataset.manifest import Split
from tfprep.dataset.sample import mask_classes
from tfprep.errors import DataError
from tfprep.images.id_maps import read_ids
from tfprep.images.prepare import Rejected
from tfprep.parser import keys
from tfprep.parser.decode import read_message, stored_list
from tfprep.schema.labels import Classes, Label
from tfprep.sources.model import Items, Part
from tfprep.sources.record_items import origin_of


def count_copied_pixels(samples: Selection, classes: Classes, survey: SampleSurvey) -> Counter[str]:
    """Return the pixels of each class in these records. A manifest has those of a split that is all there."""
    counts: Counter[str] = Counter()
    parts = samples.parts
    owners = samples.gather([np.full(len(part), number) for number, part in enumerate(parts)])
    is_counted = np.zeros(len(samples), np.bool_)
    for split, part_numbers in _parts_by_split(parts):
        is_in_split = np.isin(owners, part_numbers)
        if split.class_counts and np.count_nonzero(is_in_split) == split.records:
            counts.update(split.class_counts)
            is_counted |= is_in_split
    for pixels in survey.measure(samples[~is_counted], "reading masks", partial(_count_pixels, classes)):
        if not isinstance(pixels, Rejected):
            for label, count in pixels.items():
                counts[label.name] += count
    return counts


def _parts_by_split(parts: Sequence[Part]) -> Iterator[tuple[Split, list[int]]]:
    """Yield each split of the datasets that the parts come from, with the positions of its parts."""
    manifests = {}
    positions = defaultdict(list)
    for position, origin in enumerate(map(origin_of, parts)):
        manifests[origin.name] = origin.manifest
        positions[origin.name, origin.shard.location.name].append(position)
    for name, manifest in manifests.items():
        assert manifest, "only a manifest says that records have masks"
        for split in manifest.splits.values():
            yield split, [position for shard in split.shards for position in positions[name, shard.file]]


def _count_pixels(classes: Classes, items: Items, payload: bytes) -> dict[Label, int]:
    """Return the pixels of each class in a record's mask. A record without a sound one has none."""
    try:
        _, files = stored_list(read_message(payload).context.feature.get(keys.MASK))
        return mask_classes(read_ids(files[0]), classes) if len(files) else {}
    except DataError:
        return {}
