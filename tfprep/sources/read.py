"""The one way in: each `[SPLIT=]SOURCE` is opened, detected, read, joined, divided and checked."""

from collections.abc import Sequence
from dataclasses import replace

from tfprep.dataset.splits import checked_split
from tfprep.errors import DataError, UsageError, some_of
from tfprep.sources.check import checked_parts, first_targets
from tfprep.sources.detect import detect, format_module, refuse_unused_flags
from tfprep.sources.entries import Contents, Entries
from tfprep.sources.foreign import naming_foreign_files
from tfprep.sources.ledger import Ledger
from tfprep.sources.merge import merge
from tfprep.sources.model import PixelRows, Source
from tfprep.sources.opening.inputs import Inputs, is_pattern
from tfprep.sources.opening.listing import Listing, open_listing
from tfprep.sources.options import FORMATS, SHARD_ENDINGS, Format, SourceOptions
from tfprep.sources.splits.arguments import with_argument_splits
from tfprep.storage.location import Location


def read_source(
    arguments: Sequence[tuple[str | None, Location]], options: SourceOptions, inputs: Inputs
) -> Source:
    """List the samples and read the labels of each (split or None, source). No image is decoded.

    Raises `DataError` for a source that is missing, empty, damaged or ambiguous.
    """
    if not arguments:
        raise UsageError("No source was given. Name a folder, an archive, a table or arrays.")
    splits, locations = [], []
    for split, argument in arguments:
        for location in _expand_glob(argument, inputs):
            splits.append(None if split is None else checked_split(split, f"{split}={location}", UsageError))
            locations.append(location)
    may_be_pattern = options.format is None or FORMATS[options.format].reads_patterns
    sources = []
    for split, location in zip(splits, locations, strict=True):
        listing = open_listing(location, options, inputs, may_be_pattern=may_be_pattern)
        sources.append(_read_listing(replace(listing, is_only_source=len(locations) == 1, split=split)))
    sources = with_argument_splits(sources, locations, splits)
    if any(part.id_list for source in sources for part in source.parts):
        from tfprep.sources.class_lists import with_listed_classes

        sources = with_listed_classes(sources)
    named = list(zip(locations, sources, strict=True))
    refuse_unused_flags(options, {str(location): source.format for location, source in named})
    merged = merge(named, options.stated_types())
    if len({part.split for part in merged.parts}) > 1 and not merged.numbered:
        from tfprep.sources.labels import with_one_spelling

        merged = with_one_spelling(merged)
    _require_wanted_shapes(merged, options, some_of(locations))
    return merged


def _require_wanted_shapes(source: Source, options: SourceOptions, where: str) -> None:
    """Raise `DataError` for a flag that asks for shapes which no object has."""
    nonempty = [objects for objects in source.all_objects() if len(objects)]
    if options.keep_keypoints and all(objects.keypoints is None for objects in nonempty):
        raise DataError(
            f"{where}: --keep-keypoints needs keypoints, and no object here has any. Leave it out, or give "
            "the annotations that have them, such as COCO's person_keypoints files."
        )
    needs_outlines = options.keep_masks or (options.wants_masks and nonempty)
    if needs_outlines and not any(objects.has_masks for objects in nonempty):
        flag = "--keep-masks" if options.keep_masks else "--schema segmentation"
        raise DataError(
            f"{where}: {flag} needs outlines, and no object here has one. "
            "Leave it out, or export the annotations with their outlines."
        )


def _expand_glob(location: Location, inputs: Inputs) -> Sequence[Location]:
    """Return the container files that a quoted glob matches, or else the location itself."""
    if not (location.name.endswith(SHARD_ENDINGS) and is_pattern(location)):
        return [location]
    inputs.fingerprint(location)
    if location.exists():
        return [location]
    return location.glob() or [location]


def _read_listing(listing: Listing) -> Source:
    if len(listing.ending(r"\.md")):
        from tfprep.sources.splits.card import without_other_configurations

        listing = without_other_configurations(listing)
    with naming_foreign_files(listing):
        name = listing.options.format or detect(listing)
        if listing.is_only_source:  # Before reading, whose errors would hide this one.
            refuse_unused_flags(listing.options, {str(listing): name})
        listing = _with_masks_set_aside(listing, name)
        contents = format_module(name).read(listing)
        ledger = _new_ledger(listing, contents)
        entries = _join_and_split(name, listing, contents, ledger)
        source = _source_of(name, listing, contents, entries, ledger)
        source = _with_class_lists(name, listing, contents, entries, source, ledger)
    if not (listing.is_single_file or ledger.accounted(listing).all()):
        from tfprep.sources.leftovers import refuse_leftovers

        refuse_leftovers(listing, contents, entries, ledger)
    if ledger.notes:
        from tfprep.sources.splits.left_out import check_left_out

        check_left_out(listing, contents, entries, ledger)
    ledger.watch_folders()
    return source


def _with_masks_set_aside(listing: Listing, name: Format) -> Listing:
    """Mark the masks so that no other format reads them as photos. `--format folder` turns this off."""
    if name == "masks" or listing.options.format == "folder" or not listing.is_image.any():
        return listing
    from tfprep.sources.masks.find import find_masks, without_annotated

    masks = without_annotated(listing, find_masks(listing).files)
    return replace(listing, masks=masks) if len(masks) else listing


def _with_class_lists(
    name: Format,
    listing: Listing,
    contents: Contents,
    batches: Sequence[Entries],
    source: Source,
    ledger: Ledger,
) -> Source:
    """Give each part the list that names the classes in its masks, or its bare class ids."""
    if source.has_masks:
        from tfprep.sources.mask_lists import with_mask_lists

        return with_mask_lists(listing, source, contents.mask_lists, ledger)
    has_bare_ids = source.numbered and not source.names_its_ids
    if not (has_bare_ids and "--label-column" in FORMATS[name].flags):
        return source
    from tfprep.sources.id_lists import with_id_lists

    return with_id_lists(listing, source, batches, ledger)


def _new_ledger(listing: Listing, contents: Contents) -> Ledger:
    ledger = Ledger(listing, contents.images or listing)
    ledger.notes += contents.notes
    for files in contents.used:
        ledger.store(files)
    for files in contents.ignored:
        ledger.ignore(files)
    return ledger


def _source_of(
    name: Format, listing: Listing, contents: Contents, entries: Sequence[Entries], ledger: Ledger
) -> Source:
    parts = checked_parts(listing, contents, entries, ledger)
    source = Source(
        name,
        parts,
        contents.classes,
        bool(contents.numbered),
        targets=first_targets(entries),
        skeleton=contents.skeleton,
        source_ids=contents.source_ids,
        notes=ledger.notes,
    )
    if contents.numbered:
        return source
    from tfprep.sources.labels import refuse_captions, with_class_ids

    if "--label-column" in FORMATS[name].flags and not contents.classes:
        refuse_captions(source, listing)
    return with_class_ids(source, listing) if contents.numbered is None else source


def _is_undivided_array(entries: Entries) -> bool:
    return isinstance(entries.images, PixelRows) and entries.splits is None and not entries.row_lists


def _join_and_split(name: Format, listing: Listing, contents: Contents, ledger: Ledger) -> Sequence[Entries]:
    if all(map(_is_undivided_array, contents.entries)):  # These convert in less time than the imports take.
        return contents.entries
    from tfprep.sources.join import join
    from tfprep.sources.labels import label_by_paths
    from tfprep.sources.splits.resolve import divide

    entries = join(listing, contents, ledger)
    entries = label_by_paths(listing, contents, entries)
    if not (listing.options.adds_columns and FORMATS[name].takes_side_tables):
        return divide(listing, contents, entries, ledger)
    from tfprep.sources.side_tables import divide_with_side_columns

    return divide_with_side_columns(listing, contents, entries, ledger)
