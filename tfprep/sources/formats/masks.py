"""Semantic masks: a file of class ids or colours for each image.

data/images/train/a.jpg     VOC2012/JPEGImages/a.jpg                    export/train/a.jpg
data/masks/train/a.png      VOC2012/SegmentationClass/a.png             export/train/a_mask.png
data/class_names.txt        VOC2012/ImageSets/Segmentation/train.txt

The samples have no labels yet: convert reads the masks to find their classes.
"""

import re
from dataclasses import replace

import numpy as np

from tfprep.errors import DataError
from tfprep.images.mask_files import LARGEST_ID
from tfprep.schema.annotations.masks import IGNORE, ignore_as_none
from tfprep.sources.class_names import find_mask_names
from tfprep.sources.entries import Contents, Entries, Evidence, Rank, Sidecars
from tfprep.sources.formats.yolo_config import YoloConfig
from tfprep.sources.formats.yolo_dataset import YoloDataset, dataset_files
from tfprep.sources.items import ListedImages
from tfprep.sources.masks.by_name import layout_by_names, layout_given
from tfprep.sources.masks.find import find_masks, masks_matching, refuse_rivals, several_sets
from tfprep.sources.matching import SidecarFinder, match_sidecars
from tfprep.sources.model import Indices, Labels, MaskNames
from tfprep.sources.opening.inputs import is_pattern
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import ascii_head
from tfprep.storage.locate import locate

_CITYSCAPES_DRAWINGS = r"_polygons\.json"
_TOP_KEY = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?(?:names|label_mapping)\s*:")


def recognise(listing: Listing) -> Evidence | None:
    options = listing.options
    if options.masks is not None:
        return Evidence(str(options.masks), Rank.ASKED)
    if options.wants_masks is False:
        return None
    if listing.is_single_file:
        return Evidence(listing.location.name, Rank.ASKED) if _describes_masks(listing) else None
    masks = find_masks(listing).masks
    if masks is None:
        return None
    return Evidence(masks.files.paths[0], Rank.ASKED if options.wants_masks else Rank.PAIRS)


def read(listing: Listing) -> Contents:
    dataset = _dataset(listing)
    listing = dataset.root
    declared = dataset.declared_splits()
    mask_listing, masks, all_masks = _chosen_masks(listing)
    # No mask, chosen or not, may be matched as an image.
    images = replace(listing, masks=np.union1d(all_masks, listing.tree.indices(masks.files)))
    # The images of the rest may be in another source.
    if not (listing.is_only_source or mask_listing is listing):
        matches = match_sidecars(masks, SidecarFinder(masks, mask_listing, images))
        masks = masks.take(np.unique(matches.entries))
    entries = Entries(images=masks, labels=Labels.absent(len(masks.files)), masks=ListedImages(masks.files))
    names, names_file = find_mask_names(listing) or find_mask_names(mask_listing) or (None, None)
    if dataset.config.mask_ids or not names:
        names = _names_of(dataset.config)
    return Contents(
        [entries],
        used=[masks.files, *dataset.files, *filter(None, [names_file])],
        ignored=[listing.tree.files.take(all_masks), listing.ending(_CITYSCAPES_DRAWINGS)],
        images=images,
        noun="mask",
        advice=(
            "A mask is named as its image is, such as a.png or a_mask.png for a.jpg. "
            "Give the folder of the images as the source, and theirs as --masks."
        ),
        declared_splits=declared if any(split.places for split in declared) else (),
        mask_names=names,
    )


def _dataset(listing: Listing) -> YoloDataset:
    """Return Ultralytics' dataset file, if any. A YAML file whose `names` is only nested is not one."""
    files = dataset_files(listing)
    if not listing.is_single_file:
        files = [file for file in files if _TOP_KEY.search(ascii_head(file, 1 << 16))]
    return YoloDataset.of(listing, files) if files else YoloDataset(listing, YoloConfig(), [])


def _describes_masks(listing: Listing) -> bool:
    """Return whether a single file is Ultralytics' dataset file for semantic masks."""
    dataset = _dataset(listing)
    if dataset.config.has_masks:
        return True
    if not dataset.files:
        return False
    has_label_files = len(dataset.root.ending(r"labels/[^\0]*\.txt")) > 0
    return not has_label_files and find_masks(dataset.root).masks is not None


def _names_of(config: YoloConfig) -> MaskNames | None:
    """Return what a dataset file says of its masks. A value that `label_mapping` lacks is its own id."""
    named = config.names or {}
    mapped = [number for number in config.mask_ids.values() if number != IGNORE]
    if not (named or config.mask_ids):
        return None
    count = min(max(named or mapped, default=0), LARGEST_ID) + 1
    names = tuple(named.get(number, str(number)) for number in range(count))
    if not config.mask_ids:
        return MaskNames(names, {}, config.where)
    identity = {number: number for number in range(count)}
    return MaskNames(names, {}, config.where, ignore_as_none(identity | dict(config.mask_ids)))


def _chosen_masks(listing: Listing) -> tuple[Listing, Sidecars, Indices]:
    """Return the listing that holds the masks, the masks, and all the source's files that are masks."""
    detected = find_masks(listing)
    given = None if listing.options.masks is None else locate(listing.options.masks)
    if given is None or given.absolute() == listing.location.absolute():
        if detected.choices:
            raise several_sets(listing, detected.choices)
        masks = detected.masks or layout_by_names(listing).masks
        refuse_rivals(listing, listing, masks)
        return listing, masks, detected.files
    if is_pattern(given) and not given.exists():
        matches = np.flatnonzero(listing.matching([str(listing.options.masks)]) & listing.is_image)
        if not len(matches):
            raise DataError(
                f"{listing}: --masks {given} matches none of its images' paths. Check the pattern."
            )
        return listing, masks_matching(listing, matches), detected.files
    mask_listing = listing.open_flag("--masks", given)
    mask_listing.use_folders()
    layout = layout_given(listing, mask_listing, detected.files)
    masks = replace(layout.masks, suffixes=detected.masks.suffixes if detected.masks else ())
    refuse_rivals(listing, mask_listing, masks)
    return mask_listing, masks, layout.others
