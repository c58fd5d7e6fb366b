"""Semantic masks: a file of class ids or colours for each image.

data/images/train/a.jpg     VOC2012/JPEGImages/a.jpg                    export/train/a.jpg
data/masks/train/a.png      VOC2012/SegmentationClass/a.png             export/train/a_mask.png
data/class_names.txt        VOC2012/ImageSets/Segmentation/train.txt

The samples have no labels yet: convert reads the masks to find their classes.
"""

from dataclasses import replace

import numpy as np

from tfprep.errors import DataError
from tfprep.sources.class_names import find_mask_names
from tfprep.sources.entries import Contents, Entries, Evidence, Rank, Sidecars
from tfprep.sources.items import ListedImages
from tfprep.sources.masks.by_name import layout_by_names, layout_given
from tfprep.sources.masks.find import find_masks, masks_matching, refuse_rivals, several_sets
from tfprep.sources.matching import SidecarFinder, match_sidecars
from tfprep.sources.model import Indices, Labels
from tfprep.sources.opening.inputs import is_pattern
from tfprep.sources.opening.listing import Listing
from tfprep.storage.locate import locate


def recognise(listing: Listing) -> Evidence | None:
    options = listing.options
    if options.masks is not None:
        return Evidence(str(options.masks), Rank.ASKED)
    masks = None if options.wants_masks is False else find_masks(listing).masks
    if masks is None:
        return None
    return Evidence(masks.files.paths[0], Rank.ASKED if options.wants_masks else Rank.PAIRS)


def read(listing: Listing) -> Contents:
    holder, masks, others = _chosen_masks(listing)
    # The other masks are no images, and must not be matched as such.
    images = replace(listing, masks=np.union1d(others, listing.tree.indices(masks.files)))
    if not (listing.only or holder is listing):  # The images of the rest may be in another source.
        masks = masks.take(np.unique(match_sidecars(masks, SidecarFinder(masks, holder, images)).entries))
    entries = Entries(images=masks, labels=Labels.absent(len(masks.files)), masks=ListedImages(masks.files))
    names, names_file = find_mask_names(listing) or find_mask_names(holder) or (None, None)
    return Contents(
        [entries],
        used=[masks.files, *filter(None, [names_file])],
        ignored=[
            listing.tree.files.take(others),
            listing.ending(r"_polygons\.json"),
        ],  # Cityscapes' drawings.
        images=images,
        noun="mask",
        advice=(
            "A mask is named as its image is, such as a.png or a_mask.png for a.jpg. "
            "Give the folder of the images as the source, and theirs as --masks."
        ),
        mask_names=names,
    )


def _chosen_masks(listing: Listing) -> tuple[Listing, Sidecars, Indices]:
    """Return the listing that holds the masks, the masks, and all the source's files that are masks."""
    found = find_masks(listing)
    given = None if listing.options.masks is None else locate(listing.options.masks)
    if given is None or given.absolute() == listing.location.absolute():
        if found.choices:
            raise several_sets(listing, found.choices)
        masks = found.masks or layout_by_names(listing).masks
        refuse_rivals(listing, listing, masks)
        return listing, masks, found.files
    if is_pattern(given) and not given.exists():
        matches = np.flatnonzero(listing.matching([str(listing.options.masks)]) & listing.is_image)
        if not len(matches):
            raise DataError(
                f"{listing}: --masks {given} matches none of its images' paths. Check the pattern."
            )
        return listing, masks_matching(listing, matches), found.files
    holder = listing.open_flag("--masks", given)
    holder.use_folders()
    layout = layout_given(listing, holder, found.files)
    masks = replace(layout.masks, suffixes=found.masks.suffixes if found.masks else ())
    refuse_rivals(listing, holder, masks)
    return holder, masks, layout.others
