"""Semantic masks: a file of class ids or colours for each image.

data/images/train/a.jpg     VOC2012/JPEGImages/a.jpg                    export/train/a.jpg
data/masks/train/a.png      VOC2012/SegmentationClass/a.png             export/train/a_mask.png
data/class_names.txt        VOC2012/ImageSets/Segmentation/train.txt

The samples have no labels yet: convert reads the masks to find their classes.
"""

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import FormatWarning
from tfprep.errors import DataError, some_of
from tfprep.sources.class_names import find_mask_names
from tfprep.sources.entries import Contents, Entries, Evidence, Rank, Sidecars
from tfprep.sources.formats.mask_layouts import MaskLayout, layout_given, layout_within
from tfprep.sources.items import ListedImages
from tfprep.sources.matching import Matches, SidecarFinder, match_sidecars
from tfprep.sources.model import Labels
from tfprep.sources.opening.listing import Listing
from tfprep.storage.locate import locate


def recognise(listing: Listing) -> Evidence | None:
    options = listing.options
    if options.masks is not None:
        return Evidence(str(options.masks), Rank.ASKED)
    if options.wants_masks is False or listing.alone:
        return None
    layout = layout_within(listing)
    if not len(layout.masks.files):
        return None
    matches = _matches(listing, listing, layout.masks)
    if not len(matches.images):
        return None
    path = listing.tree.files.paths[matches.images[0]]
    if options.wants_masks:
        return Evidence(path, Rank.ASKED)
    return Evidence(path, Rank.PAIRS, FormatWarning.MASKS_UNREAD) if _is_convincing(layout, matches) else None


def read(listing: Listing) -> Contents:
    holder, given = listing, listing.options.masks
    if given is not None and locate(given).absolute() != listing.location.absolute():
        holder = listing.open_flag("--masks", locate(given))
        holder.use_folders()
    layout = layout_within(listing) if holder is listing else layout_given(listing, holder)
    if layout.rivals:
        raise DataError(
            f"{listing}: {some_of(layout.rivals)} all hold files of the same names. Give the folder of the "
            "images as the source, and that of the masks as --masks."
        )
    if layout.unread_folders:
        warn(FormatWarning.OTHER_MASKS_UNREAD, where=listing, folders=some_of(layout.unread_folders))
    masks = layout.masks
    if not (listing.only or holder is listing):  # The others' images may be in another source.
        masks = masks.take(np.unique(_matches(listing, holder, masks).entries))
    entries = Entries(images=masks, labels=Labels.absent(len(masks.files)), masks=ListedImages(masks.files))
    names, names_file = find_mask_names(listing) or find_mask_names(holder) or (None, None)
    return Contents(
        [entries],
        used=[masks.files, *filter(None, [names_file])],
        ignored=[layout.ignored],
        images=listing,
        noun="mask",
        advice=(
            "A mask is named as its image is, such as a.png or a_mask.png for a.jpg. "
            "Give the folder of the images as the source, and theirs as --masks."
        ),
        mask_names=names,
    )


def _matches(listing: Listing, holder: Listing, masks: Sidecars) -> Matches:
    return match_sidecars(masks, SidecarFinder(masks, holder, listing))


def _is_convincing(layout: MaskLayout, matches: Matches) -> bool:
    """Return whether the source is one of masks, rather than of classes that happen to have such names."""
    paired = np.unique(matches.images)
    lone_masks = len(layout.masks.files) - len(np.unique(matches.entries))
    unrelated = np.setdiff1d(layout.unrelated, paired)
    return 2 * len(paired) >= lone_masks and len(paired) > len(unrelated)
