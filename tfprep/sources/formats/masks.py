"""Semantic masks: a file of class ids or colours for each image.

data/images/train/a.jpg     VOC2012/JPEGImages/a.jpg                    export/train/a.jpg
data/masks/train/a.png      VOC2012/SegmentationClass/a.png             export/train/a_mask.png
data/class_names.txt        VOC2012/ImageSets/Segmentation/train.txt

The samples have no labels yet: convert reads the masks to find their classes.
"""

from dataclasses import replace

import numpy as np

from tfprep.errors import DataError
from tfprep.sources.entries import Contents, Entries, Evidence, Rank, Sidecars
from tfprep.sources.items import ListedImages
from tfprep.sources.masks.by_name import layout_by_names, layout_given
from tfprep.sources.masks.find import find_masks, masks_matching, refuse_rivals, several_sets
from tfprep.sources.matching import SidecarFinder, match_sidecars
from tfprep.sources.model import Indices, Labels
from tfprep.sources.opening.inputs import is_pattern
from tfprep.sources.opening.listing import Listing
from tfprep.storage.locate import locate

_CITYSCAPES_DRAWINGS = r"_polygons\.json"


def recognise(listing: Listing) -> Evidence | None:
    options = listing.options
    if options.masks is not None:
        return Evidence(str(options.masks), Rank.ASKED)
    if options.wants_masks is False:
        return None
    if listing.is_single_file:
        from tfprep.sources.formats.masks_yaml import describes_masks

        return Evidence(listing.location.name, Rank.ASKED) if describes_masks(listing) else None
    masks = find_masks(listing).masks
    if masks is None:
        return None
    return Evidence(masks.files.paths[0], Rank.ASKED if options.wants_masks else Rank.PAIRS)


def read(listing: Listing) -> Contents:
    # Every folder of images is shown to `recognise`, which needs none of this.
    from tfprep.sources.formats.masks_yaml import dataset_of, names_of
    from tfprep.sources.mask_lists import find_mask_lists

    dataset = dataset_of(listing)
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
    lists, list_files = find_mask_lists(mask_listing, masks.homes)
    if not lists and mask_listing is not listing:
        lists, list_files = find_mask_lists(listing, ())
    configured = names_of(dataset.config)
    if configured and dataset.config.mask_ids:
        lists = {"": configured}
    elif configured and all(names.is_plain for names in lists.values()):
        lists = {"": configured} | lists
    return Contents(
        [entries],
        used=[masks.files, *dataset.files, *list_files],
        ignored=[listing.tree.files.take(all_masks), listing.ending(_CITYSCAPES_DRAWINGS)],
        images=images,
        noun="mask",
        advice=(
            "A mask is named as its image is, such as a.png or a_mask.png for a.jpg. "
            "Give the folder of the images as the source, and theirs as --masks."
        ),
        declared_splits=declared if any(split.places for split in declared) else (),
        mask_lists=lists,
    )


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
