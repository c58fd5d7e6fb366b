"""Labels for every format: takes them from paths, splits joined ones, and tells ids from names."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfprep.dataset.splits import is_held_out
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import LabelWarning, SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.schema.labels import plain_name
from tfprep.sources.entries import Contents, Entries
from tfprep.sources.joined_classes import JoinedClasses
from tfprep.sources.model import Labels, Part, Source
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import NOT_A_CLASS_FOLDER, folder_of, name_of
from tfprep.sources.opening.text import composed, tidied, trimmed
from tfprep.sources.tables.cells import is_missing, number_of, whole_number
from tfprep.sources.tables.label_column import MANY_ROWS, are_captions
from tfprep.sources.tables.sheet import is_number

_LEAST_TAGS = 3
_LEAST_COMBINATIONS = 3


def label_by_paths(listing: Listing, contents: Contents, batches: list[Entries]) -> list[Entries]:
    """Label entries by `--label-pattern`, or by their class folders where the format asks for that."""
    images = contents.images or listing
    pattern = listing.options.label_pattern
    if not contents.labelled_by_paths:
        return batches
    labelled = []
    for entries in batches:
        paths = entries.items.names()
        if pattern:
            labels = [_pattern_label(pattern, path) for path in paths]
        else:
            labels = [_folder_label(path, images.class_folders) for path in paths]
        origins = map(images.where, paths)
        labelled.append(replace(entries, labels=Labels.collect(zip(labels, origins, strict=True))))
    if pattern:
        _check_pattern(listing, labelled)
    return labelled


def with_class_ids(source: Source, listing: Listing) -> Source:
    """Split cells that hold several labels, and take the labels as ids if all are whole numbers."""
    options = listing.options
    if not (options.label_separator or options.label_pattern or source.all_objects()):
        source = _split_joined_labels(source, listing)
    labels = _labels_in(source)
    ids = {}
    words = []
    for label in labels:
        number = whole_number(label)
        if number:
            ids[label] = number
        else:
            words.append(label)
    # A word such as NA means that a sample has no label, but every object needs one.
    allows_words = not source.all_objects() and all(map(is_missing, words))
    if ids and (not words or allows_words):
        spellings = {label: (ids[label],) if label in ids else () for label in labels}
        return replace(_respelled(source, spellings), numbered=True)
    if 0 < len(words) < len(labels) / 2:
        warn(SourceRemark.NUMBERS_AS_NAMES, where=listing, words=some_of(map(repr, words), 3))
    if not options.label_column:
        _refuse_fractions(listing, labels, source)
    return replace(source, numbered=bool(source.classes) and not words)


def with_one_spelling(source: Source) -> Source:
    """Merge class names that differ only in case or spacing, as train spells them, if no split has both."""
    splits: dict[str, set[str | None]] = defaultdict(set)
    for part in sorted(source.parts, key=lambda part: is_held_out(part.split)):
        for label in sorted(part.labels.names()):
            splits[label].add(part.split)
    alike = defaultdict(list)
    for label in splits:
        alike[plain_name(label)].append(label)
    names: dict[str, str] = {}
    for labels in alike.values():
        uses = [split for label in labels for split in splits[label]]
        if len(uses) == len(set(uses)):
            names |= dict.fromkeys(labels[1:], labels[0])
    if not names or any(part.origin for part in source.parts):
        return source
    warn(SourceRemark.SPELLINGS_JOINED, names=some_of(f"{old!r} is {new!r}" for old, new in names.items()))
    classes = list(dict.fromkeys(names.get(name, name) for name in source.classes))
    spellings = {label: (names.get(label, label),) for label in splits}
    return replace(_respelled(source, spellings), classes=classes)


def renumbered(source: Source, joined: JoinedClasses) -> Source:
    """Replace each id of a source by the one that its class has among the joined classes."""
    new_ids = joined.new_labels(source.classes)
    parts = [renumbered_part(part, new_ids) for part in source.parts]
    return replace(source, parts=parts, classes=joined.names)


def renumbered_part(part: Part, new_ids: Mapping[str, str]) -> Part:
    return _respelled_part(part, {label: (new_ids.get(label, label),) for label in part.labels.names()})


def _labels_in(source: Source) -> list[str]:
    sets = (names for part in source.parts for names in part.labels.sets)
    labels = (label for names in sets for label in names)
    return list(dict.fromkeys(labels))


def _respelled(source: Source, spellings: Mapping[str, Sequence[str]]) -> Source:
    return replace(source, parts=[_respelled_part(part, spellings) for part in source.parts])


def _respelled_part(part: Part, spellings: Mapping[str, Sequence[str]]) -> Part:
    """Replace each label by its `spellings`: any number of labels, but exactly one for an object."""
    sets = []
    for names in part.labels.sets:
        sets.append(tuple(sorted({new for old in names for new in spellings[old]})))
    objects = part.objects
    if objects:
        objects = objects.renamed({old: new[0] for old, new in spellings.items()})
    return replace(part, labels=replace(part.labels, sets=sets), objects=objects)


def _refuse_fractions(listing: Listing, labels: Sequence[str], source: Source) -> None:
    """Refuse soft labels, and fractions that start too far down a table for its sample to show them."""
    fractions = [label for label in labels if is_number(label) and not number_of(label).is_integer()]
    has_lists = any(len(names) > 1 for part in source.parts for names in part.labels.sets)
    all_are_numbers = all(map(is_number, labels)) and not listing.options.label_pattern
    if not (fractions and all_are_numbers):
        return
    if has_lists:
        raise DataError(
            f"{listing}: the labels are lists of fractions, such as {fractions[0]}. Write each image's class "
            "in their place. Or give each number a column, and name those with --target."
        )
    if len(fractions) < len(labels):
        raise DataError(
            f"{listing}: some labels are fractions, such as {fractions[0]}. Name their column with --target "
            "if they are numbers to predict, or with --label-column if they are classes."
        )


def refuse_captions(source: Source, listing: Listing) -> None:
    """Refuse labels that are a sentence of its own for nearly every image, unless a flag names them."""
    labels = _labels_in(source)
    if listing.options.label_column or source.all_objects() or len(labels) < MANY_ROWS:
        return
    if are_captions(labels, sum(map(len, source.parts))):
        raise DataError(
            f"{listing}: the labels look like captions, such as {labels[0][:40]!r}. To store captions, put "
            "them in a table, and give --keep-column. If they are classes, name them with --label-column."
        )


def _pattern_label(pattern: str, path: str) -> tuple[str, ...]:
    """Return the pattern's first group as the label, or no label if the path does not match."""
    match = re.search(composed(pattern), composed(path))
    label = tidied(match[1] or "") if match else ""
    return (label,) if label else ()


def _folder_label(path: str, classes: Collection[str]) -> tuple[str, ...]:
    """Return the name of the innermost class folder that an image lies in, if there is one."""
    while path := folder_of(path):
        if path in classes and not NOT_A_CLASS_FOLDER.fullmatch(name_of(path)):
            return (composed(name_of(path)),)
    return ()


def _check_pattern(listing: Listing, batches: Sequence[Entries]) -> None:
    missed: list[str] = []
    for entries in batches:
        is_blank = np.array([not names for names in entries.labels.sets], np.bool_)
        blank_rows = np.flatnonzero(is_blank[entries.labels.codes])
        missed += entries.items.take(blank_rows).names()
    if not missed:
        return
    count = counted(len(missed), "image")
    if listing.is_only_source and len(missed) == sum(map(len, batches)):
        raise DataError(
            f"{listing}: --label-pattern finds no label for {count}, such as {missed[0]}. "
            "It is searched for in that path: correct it."
        )
    warn(LabelWarning.PATTERN_MISSES, where=listing, count=count, example=missed[0])


def _split_joined_labels(source: Source, listing: Listing) -> Source:
    """Split labels such as `cat|dog` and `3 17`. Raise `DataError` if `cat dog` may be one class or two."""
    labels = _labels_in(source)
    known = set(labels)
    for separator in "|;, ":
        pieces = {label: list(filter(None, map(trimmed, label.split(separator)))) for label in labels}
        joined = [label for label in labels if len(pieces[label]) > 1]
        all_known = [label for label in joined if known.issuperset(pieces[label])]
        are_ids = all(piece.isdecimal() for label in labels for piece in pieces[label])
        any_known = any(not known.isdisjoint(pieces[label]) for label in joined)
        is_separator = are_ids or separator == "|" or (separator == ";" and any_known)
        if joined and is_separator:
            warn(SourceRemark.LABELS_CUT, where=listing, label=joined[0], separator=separator)
            return _respelled(source, pieces)
        if listing.options.label_column or not joined:
            continue
        if 4 * len(all_known) >= len(joined) or _combine_freely([pieces[label] for label in joined]):
            example = (all_known or joined)[0]
            raise DataError(
                f"{listing}: the label {example!r} may be several. If so, give --label-separator "
                f"{separator!r}. If it is one class, name its column with --label-column."
            )
    return source


def _combine_freely(labels: Sequence[Sequence[str]]) -> bool:
    """Return whether the words of these distinct labels behave as tags, rather than as parts of names.

    A word that names share keeps its distance from their start or their end, as `Ford` and `blight` do.
    A tag keeps neither, since the tags on both sides of it come and go.
    """
    uses: Counter[str] = Counter()
    from_start = defaultdict(set)
    from_end = defaultdict(set)
    for words in labels:
        uses.update(words)
        for place, word in enumerate(words):
            from_start[word].add(place)
            from_end[word].add(len(words) - place)
    moving = [word for word in uses if len(from_start[word]) > 1 and len(from_end[word]) > 1]
    tag_uses = [uses[word] for word in moving if uses[word] >= _LEAST_COMBINATIONS]
    return len(tag_uses) >= _LEAST_TAGS and 2 * sum(tag_uses) > uses.total()
