"""What Ultralytics' dataset file says of a source of semantic masks."""

import re

from tfprep.images.mask_files import LARGEST_ID
from tfprep.schema.annotations.masks import IGNORE, ignore_as_none
from tfprep.sources.formats.yolo_config import YoloConfig
from tfprep.sources.formats.yolo_dataset import YoloDataset, dataset_files
from tfprep.sources.masks.find import find_masks
from tfprep.sources.model import MaskNames
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import ascii_head

_TOP_KEY = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?(?:names|label_mapping)\s*:")


def dataset_of(listing: Listing) -> YoloDataset:
    """Return Ultralytics' dataset file, if any. A YAML file whose `names` is only nested is not one."""
    files = dataset_files(listing)
    if not listing.is_single_file:
        files = [file for file in files if _TOP_KEY.search(ascii_head(file, 1 << 16))]
    return YoloDataset.of(listing, files) if files else YoloDataset(listing, YoloConfig(), [])


def describes_masks(listing: Listing) -> bool:
    """Return whether a single file is Ultralytics' dataset file for semantic masks."""
    dataset = dataset_of(listing)
    if dataset.config.has_masks:
        return True
    if not dataset.files:
        return False
    has_label_files = len(dataset.root.ending(r"labels/[^\0]*\.txt")) > 0
    return not has_label_files and find_masks(dataset.root).masks is not None


def names_of(config: YoloConfig) -> MaskNames | None:
    """Return what a dataset file says of its masks. A value that `label_mapping` lacks is its own id."""
    named = config.names or {}
    mapped = [number for number in config.mask_ids.values() if number != IGNORE]
    if not (named or config.mask_ids):
        return None
    count = min(max(named or mapped, default=0), LARGEST_ID) + 1
    names = tuple(named.get(number, str(number)) for number in range(count))
    if not config.mask_ids:
        return MaskNames(names, {}, config.where, states_ids=True)
    identity = {number: number for number in range(count)}
    return MaskNames(names, {}, config.where, ignore_as_none(identity | dict(config.mask_ids)))
