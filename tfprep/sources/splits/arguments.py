"""The splits that the arguments give: `SPLIT=SOURCE`, or the sources' own names."""

from collections.abc import Sequence
from dataclasses import replace

from tfprep.dataset.splits import (
    DEFAULT_SPLIT,
    is_training,
    split_of_folder,
    split_of_name,
    splits_of_files,
    splits_of_folders,
)
from tfprep.errors import DataError, some_of
from tfprep.sources.model import Source
from tfprep.storage.location import Location


def with_argument_splits(
    sources: Sequence[Source], places: Sequence[Location], given: Sequence[str | None]
) -> list[Source]:
    """Put each source in the split that is `given` for it.

    If there are several, one without splits goes by its name, so that `data/train data/val` are not mixed.
    """
    by_name = _splits_by_name(sources, places, given) if len(sources) > 1 else {}
    divided = []
    for source, place, split in zip(sources, places, given, strict=True):
        if split is None and not _splits_in(source):
            split = by_name.get(place.name)
        divided.append(source if split is None else _as_split(source, split, place))
    return divided


def _splits_by_name(
    sources: Sequence[Source], places: Sequence[Location], given: Sequence[str | None]
) -> dict[str, str | None]:
    """Return the split that each source's name gives. Sources with several splits are left out."""
    triples = zip(sources, places, given, strict=True)
    undivided = [place for source, place, split in triples if split is None and len(_splits_in(source)) < 2]
    names = [place.name for place in undivided]
    are_folders = all(place.is_dir() for place in undivided)
    splits = splits_of_folders(names) if are_folders else splits_of_files(names)
    if any(split and is_training(split) for split in splits.values()):
        return splits
    # In `convert photos val`, the source that is not named for a split is the one to train on.
    return {name: split for name, split in splits.items() if _is_named_for_split(name, split)}


def _is_named_for_split(name: str, split: str | None) -> bool:
    return bool(split_of_name(split or "") or split_of_folder(name))


def _splits_in(source: Source) -> set[str]:
    return {part.split for part in source.parts if part.split}


def _as_split(source: Source, split: str, place: Location) -> Source:
    splits = dict.fromkeys(part.split or DEFAULT_SPLIT for part in source.parts)
    if len(splits) > 1:
        raise DataError(
            f"{split}={place}: this source has splits of its own ({some_of(splits)}). "
            f"Leave out `{split}=`, or give the folder or file of one split."
        )
    parts = [replace(part, split=split) for part in source.parts]
    return replace(source, parts=parts, notes=[note._replace(split=split) for note in source.notes])
