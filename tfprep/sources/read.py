"""Reads the `[SPLIT=]SOURCE...` arguments into one `Source`, each in the format that it is found to have."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Protocol, cast

from tfprep.dataset.report import Note
from tfprep.dataset.splits import checked_split, is_training, split_of_folder, split_of_name
from tfprep.errors import DataError, UsageError, some_of
from tfprep.records.identify import FOREIGN_FORMATS, PYTORCH, ForeignFormat, foreign_format
from tfprep.sources.boxes import with_objects, with_units, with_wanted_shapes
from tfprep.sources.formats.shared.path_labels import class_folders
from tfprep.sources.merge import merge
from tfprep.sources.model import PixelRows, Source
from tfprep.sources.opening.inputs import Inputs, is_pattern
from tfprep.sources.opening.listing import Listing, open_listing
from tfprep.sources.options import FORMATS, Format, SourceOptions
from tfprep.storage.location import Location

_HEAD_BYTES = 1 << 14
_MOST_OPENED = 32
_OF_LABELS = re.compile(r"label|anno|setid|split|list|meta|truth|\bgt|_gt|struct|class", re.IGNORECASE)

_Found = dict[ForeignFormat, list[str]]


def read_source(
    arguments: Sequence[tuple[str | None, Location]], options: SourceOptions, inputs: Inputs
) -> Source:
    """List the samples and read the labels of each (split or None, source). No image is decoded.

    Raises `DataError` for a source that is missing, empty, damaged or ambiguous.
    """
    if not arguments:
        raise UsageError("No source was given. Name a folder, an archive, a table or arrays.")
    named = [
        (None if split is None else checked_split(split, f"{split}={location}", UsageError), location)
        for split, given in arguments
        for location in _expanded(given, inputs)
    ]
    sources = []
    for split, location in named:
        source = _read_one(location, split, options, inputs, only=len(named) == 1)
        if split is not None:
            source = _as_split(source, split, location)
        elif len(named) > 1:
            source = _split_by_name(source, location)
        sources.append((location, source))
    _refuse_unused_flags(options, {str(location): source.format for location, source in sources})
    merged = with_wanted_shapes(merge(sources), options, some_of(place for place, _ in sources))
    return with_objects(merged).with_warnings(_level_warnings(merged, sources))


def _expanded(location: Location, inputs: Inputs) -> Sequence[Location]:
    """Return the tar, Parquet or Arrow files that a quoted glob matches, or else the location itself."""
    if not (location.name.endswith((".tar", ".parquet", ".arrow")) and is_pattern(location)):
        return [location]
    inputs.fingerprint(location)
    return [location] if location.exists() else location.glob() or [location]


def _level_warnings(merged: Source, sources: Sequence[tuple[Location, Source]]) -> Iterator[str]:
    """Warn where the folder may be one level off, which can look like a sound dataset."""
    if merged.format != "folder":
        return
    first = sources[0][0]
    if len(merged.classes) == 1:
        yield (
            f"{first}: there is only one class, {merged.classes[0]!r}. "
            "If its images are unlabelled, give that folder itself as the source."
        )
    elif {"images", "masks"} <= {name.lower() for name in merged.classes}:
        yield f"{first}: its folders of images and masks are taken as classes. To read masks, give --masks."
    elif not merged.classes and len(sources) > 1 and first.is_dir() and not merged.parts[0].split:
        yield (
            f"The images are unlabelled. If {first.name} is a class, give the folder above it as the source."
        )


def _read_one(
    location: Location, split: str | None, options: SourceOptions, inputs: Inputs, *, only: bool
) -> Source:
    if options.format in (None, "tfrecord") and is_pattern(location) and not location.exists():
        from tfprep.sources.formats.tfrecord import read_pattern

        return read_pattern(location, options, inputs)
    listing = replace(open_listing(location, options, inputs), only=only, split=split)
    source = with_units(_read_unless_foreign(listing, _read_listing), str(listing))
    left_out = [Note(path, "rejected", reason) for path, reason in listing.tree.left_out]
    return replace(
        source, notes=[*left_out, *source.notes], warnings=[*listing.text.warnings(), *source.warnings]
    )


def _as_split(source: Source, split: str, location: Location) -> Source:
    if len(own := dict.fromkeys(part.split or "train" for part in source.parts)) > 1:
        raise DataError(
            f"{split}={location}: this source has splits of its own ({some_of(own)}). "
            f"Leave out `{split}=`, or give the folder or file of one split."
        )
    return replace(source, parts=[replace(part, split=split) for part in source.parts])


def _split_by_name(source: Source, location: Location) -> Source:
    """Make a source the split that its name says, so that `data/train data/val` are not mixed."""
    split = split_of_folder(location.name) if location.is_dir() else split_of_name(location.name)
    if any(part.split for part in source.parts):
        return source
    if split is None and (loose := split_of_name(location.name)) and not is_training(loose):
        return source.with_warnings(
            [f"{location} is taken as train. To hold it out, give {loose}={location}."]
        )
    return source if split is None else _as_split(source, split, location)


class FormatModule(Protocol):
    """A format's module."""

    def recognise(self, listing: Listing) -> str | None:
        """Return the path of a file that shows the source to be of this format."""

    def read(self, listing: Listing) -> Source: ...


def _read_listing(listing: Listing) -> Source:
    """Read a source in the format that the options name, or else the one that it is found to have."""
    name = listing.options.format or _detect(listing)
    if listing.only:  # Before reading, whose errors would hide this one.
        _refuse_unused_flags(listing.options, {str(listing): name})
    source = _with_listed_splits(listing, _module(name).read(listing))
    may_have_masks = (
        name in ("table", "coco", "yolo") and listing.options.wants_masks is None and not listing.alone
    )
    if may_have_masks and _module("masks").recognise(listing):
        warning = f"{listing}: its masks are not read. --schema segmentation reads them."
        return source.with_warnings([warning])
    return source


def _with_listed_splits(listing: Listing, source: Source) -> Source:
    """Divide a source by the lists beside its images, and warn of signs of splits that are not followed."""
    if any(isinstance(part.items, PixelRows) for part in source.parts):
        return source  # No list names the rows of an array, and the readers of lists are slow to import.
    from tfprep.sources.formats.shared.lost_splits import lost_split_warnings
    from tfprep.sources.formats.shared.split_lists import SplitLists, are_listed_images

    own = [part.split for part in source.parts]
    takes_lists = not any(own) or (source.format == "table" and not listing.alone)
    # The reader of class folders has applied them already.
    if takes_lists and source.format != "folder" and are_listed_images(listing, source):
        source = SplitLists(listing, own).apply(source)
    if listing.split or not listing.only:  # The arguments give the splits.
        return source
    return source.with_warnings(lost_split_warnings(listing, source))


def _refuse_unused_flags(options: SourceOptions, formats: Mapping[str, str]) -> None:
    """Refuse a flag that no source's format takes. Every source must take those that add a column."""
    for flag in options.flags():
        takers = [name for name, row in FORMATS.items() if flag in row.flags]
        others = [source for source, name in formats.items() if name not in takers]
        if len(others) == len(formats) or (others and flag in ("--keep-column", "--target", "--group")):
            raise UsageError(
                f"{others[0]} is read as `{formats[others[0]]}`, and {flag} is for these formats: "
                f"{', '.join(takers)}. Leave it out, or give --format."
            )


def _detect(listing: Listing) -> Format:
    options = listing.options
    if (options.wants_masks or options.masks) and _module("masks").recognise(listing):
        return "masks"
    # A tar beside another dataset is mostly its download, and looking inside would unpack it.
    others = [name for name in FORMATS if name != "webdataset"]
    found = _recognised(listing, others) or _recognised(listing, ["webdataset"])
    if len(found) > 1 and "table" in found and not listing.alone:
        from tfprep.sources.formats.table.finding import only_assign_splits

        if only_assign_splits(listing):
            del found["table"]
    fitting = {
        name: path for name, path in found.items() if set(FORMATS[name].flags) >= options.flags().keys()
    }
    if not fitting and list(options.flags()) == ["--label-pattern"]:
        return "folder"
    if len(found := fitting or found) > 1:
        choices = " or ".join(f"{name} ({path})" for name, path in found.items())
        choices += " or folder (its class folders)" if class_folders(listing) else ""
        raise DataError(
            f"{listing}: this could be {choices}. Choose one with --format, "
            "or give a folder further down if this one is too high."
        )
    # Masks outweigh a mere list, such as ADE20K's of its scenes.
    is_open = all(name == "table" and path.lower().endswith(".txt") for name, path in found.items())
    is_plain = is_open and options.flags().keys() <= {"--keep-masks"} and options.wants_masks is None
    if is_plain and _module("masks").recognise(listing):
        return "masks"
    # With a flag for tables, the table's own error says more than a complaint about the flag would.
    wants_table = listing.only and options.flags() and _has_clue(listing, "table")
    return next(iter(found), "table" if wants_table else "folder")


def _recognised(listing: Listing, names: Sequence[Format]) -> dict[Format, str]:
    """Return those of these formats that the source could be, each with a file that shows it."""
    return {
        name: evidence
        for name in names
        if _has_clue(listing, name) and (evidence := _module(name).recognise(listing))
    }


def _has_clue(listing: Listing, name: Format) -> bool:
    clue = FORMATS[name].clue
    return clue is not None and (listing.alone or len(listing.ending(clue)) > 0)


def _module(name: Format) -> FormatModule:
    return cast(FormatModule, import_module(f"tfprep.sources.formats.{FORMATS[name].module}"))


def _read_unless_foreign(listing: Listing, read: Callable[[Listing], Source]) -> Source:
    """Read a source with `read`. Raise `DataError` if its images or labels are in a foreign format.

    A foreign file beside a labelled dataset stops nothing. If labels may be in it, there is a warning.
    """
    if listing.tree.is_archive and listing.tree.find("data.pkl") and listing.tree.find("version"):
        raise _refusal(listing, {PYTORCH: [""]})  # It is a zip file, and so has been opened.
    found = _foreign_files(listing)
    if listing.alone and found:
        raise _refusal(listing, {known: [""] for known in found})
    try:
        source = read(listing)
    except DataError as error:
        has_images = listing.is_image.any()
        causes = {known: paths for known, paths in found.items() if known.holds == "labels" or not has_images}
        if not causes:
            raise
        raise DataError(f"{error}\n{_refusal(listing, causes)}") from error
    return _checked(listing, source, found) if source.format in ("folder", "webdataset") else source


def _foreign_files(listing: Listing) -> _Found:
    """Return the paths of the files in each foreign format. Of many with one ending, a few are opened."""
    found: _Found = {}
    groups = [listing.tree.files] if listing.alone else [listing.ending(it.ending) for it in FOREIGN_FORMATS]
    for files in groups:
        for file in files.spread(_MOST_OPENED):
            with suppress(OSError, DataError):  # A reader that needs this file will say what is wrong.
                if known := foreign_format(listing.head(file, _HEAD_BYTES)):
                    found.setdefault(known, []).append(file.path)
    return found


def _checked(listing: Listing, source: Source, found: _Found) -> Source:
    """Refuse to go by folders that give no classes, where a foreign file has the labels."""
    labels = {label for part in source.parts for labels in part.labels.sets for label in labels}
    # Folders such as `cars_train` and `cars_test` pass for classes.
    has_classes = len(labels) > 1 and sum(bool(split_of_name(label)) for label in labels) < 2
    is_chosen = listing.options.format or listing.options.label_pattern
    warnings = []
    for known, paths in found.items():
        named = [path for path in paths if known.holds == "labels" or _OF_LABELS.search(path)]
        if known.holds == "model" or (has_classes and not named):
            continue
        if named and not (has_classes or is_chosen):
            refusal = _refusal(listing, {known: named})
            raise DataError(f"{refusal} To convert the images without it, give --format folder.")
        warnings.append(
            f"{listing}: any labels or splits in {some_of(named or paths, 3)} are left out, since "
            f"{known.kind} is not read. {known.route}"
        )
    return replace(source, warnings=[*warnings, *source.warnings])


def _refusal(listing: Listing, found: _Found) -> DataError:
    known, paths = next(iter(found.items()))
    return DataError(
        f"{listing.where(paths[0])}: this is {known.kind}, which convert does not read. {known.route}"
    )
