"""Joins entries to their images, and reports entries without an image and images without an entry."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.report import Note
from tfprep.dataset.splits import is_split_word, same_split, split_of_path
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError
from tfprep.sources.entries import BAD_ANNOTATION, Contents, Entries, EntryFault, ImageNames, Sidecars
from tfprep.sources.items import ListedImages
from tfprep.sources.ledger import Ledger
from tfprep.sources.matching import Matches, SidecarFinder, match_names, match_sidecars
from tfprep.sources.model import Indices, Items, Labels
from tfprep.sources.objects import ObjectLists
from tfprep.sources.opening.catalogue import reported_name
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, is_image_name
from tfprep.storage.strings import Strings

_Attached: TypeAlias = tuple[Entries, list[Note]]
"""The entries that found their images, and the rejections of those that did not."""


def join(listing: Listing, contents: Contents, ledger: Ledger) -> list[Entries]:
    """Return the entries that have an image, plus blank entries for the unannotated images that are kept.

    Raises `DataError` for an ambiguous name, and if a whole file or split has none of its images here.
    """
    with_images = [entries for entries in contents.entries if isinstance(entries.images, Items)]
    with_names = [entries for entries in contents.entries if not isinstance(entries.images, Items)]
    for entries in with_images:
        if isinstance(entries.images, ListedImages):
            ledger.store(entries.images.files)
    if not with_names:
        return with_images
    return [*_Join(listing, contents, ledger).run(with_names, with_images), *with_images]


def without_annotation(noun: str) -> str:
    """Return the reason to reject an image that has no entry."""
    article = "an" if noun[0] in "aeiou" else "a"
    return f"image without {article} {noun}"


class _Join:
    def __init__(self, listing: Listing, contents: Contents, ledger: Ledger) -> None:
        self._listing = listing
        self._images = contents.images or listing
        self._paths = self._images.tree.files.paths
        self._contents = contents
        self._ledger = ledger

    def run(self, with_names: Sequence[Entries], with_images: Sequence[Entries]) -> list[Entries]:
        all_matches = list(map(self._match, with_names))
        best_fits = np.full(len(self._paths), -1, np.int64)
        for matches in all_matches:
            np.maximum.at(best_fits, matches.images, matches.fits)
        is_annotated = best_fits >= 0
        pairs = zip(with_names, all_matches, strict=True)
        attached = [self._attach(entries, matches, best_fits) for entries, matches in pairs]
        joined = [entries for entries, _ in attached]
        absent = self._splits_not_downloaded([*joined, *with_images], attached, is_annotated)
        for entries, (matched, notes) in zip(with_names, attached, strict=True):
            lost = [note for note in notes if note.split not in absent]
            needs_images = entries.file or not with_images
            is_not_downloaded = notes and not lost
            if not len(matched) and needs_images and not is_not_downloaded:
                raise self._no_images_error(entries, notes)
            self._ledger.notes += lost
        kept = self._keep_unannotated(annotated=np.flatnonzero(is_annotated))
        if isinstance(with_names[0].images, Sidecars):
            return [self._in_order_of_images(joined[0], kept)]
        return [*filter(len, joined), *self._unannotated(kept, like=joined)]

    def _match(self, entries: Entries) -> Matches:
        if isinstance(entries.images, Sidecars):
            finder = SidecarFinder(entries.images, self._listing, self._images)
            return match_sidecars(entries.images, finder)
        assert isinstance(entries.images, ImageNames)
        return match_names(entries, entries.images, self._images, self._listing.where(entries.file))

    def _attach(self, entries: Entries, matches: Matches, best_fits: Indices) -> _Attached:
        """Return the entries that fit an image best, with their images, and rejections of the rest."""
        is_best = matches.fits == best_fits[matches.images]
        rows, images = matches.entries[is_best], matches.images[is_best]
        is_lost = np.ones(len(entries), np.bool_)
        is_lost[rows] = False
        taken_images = dict(zip(matches.entries[~is_best].tolist(), matches.images[~is_best], strict=True))
        lost_rows = np.flatnonzero(is_lost).tolist()
        notes = [self._rejection(entries, row, taken_images.get(row)) for row in lost_rows]
        joined = entries.take(rows)
        if isinstance(joined.images, Sidecars):
            joined = replace(joined, annotation_paths=joined.images.files.paths)
            joined = self._one_sidecar_each(joined, images)
            images = np.unique(images)
        return replace(joined, images=self._listed(images), indices=images), notes

    def _one_sidecar_each(self, entries: Entries, images: Indices) -> Entries:
        """Return one sidecar for each image, in image order. An image with tied sidecars gets a fault."""
        _, firsts, counts = np.unique(images, return_index=True, return_counts=True)
        entries = entries.take(firsts)
        fault = EntryFault(f"image with several {self._contents.noun}s")
        contested = dict.fromkeys(np.flatnonzero(counts > 1).tolist(), fault)
        return replace(entries, faults={**entries.faults, **contested})

    def _rejection(self, entries: Entries, row: int, taken_image: int | None) -> Note:
        """Return the note for an entry without an image. `taken_image` fits, but went to another entry."""
        noun = self._contents.noun
        reason = f"{noun} without an image"
        taken = "" if taken_image is None else f"{self._paths[taken_image]} has another {noun}"
        if isinstance(entries.images, ImageNames):
            name = entries.images.names[row]
            place = "; ".join(filter(None, [entries.place(row), taken]))
            fault = EntryFault(reason, place, is_loss=bool(name))
            note = entries.rejection(row, reported_name(name) or entries.file, fault)
            return note if is_image_name(name) else note._replace(labels=())  # It may be a row of totals.
        assert isinstance(entries.images, Sidecars)
        path = entries.images.files.paths[row]
        if taken:
            fault = EntryFault(reason, taken, is_loss=False)
        elif row in entries.faults:
            fault = EntryFault(BAD_ANNOTATION, entries.faults[row].detail.removeprefix(f"{path}: "))
        else:
            names = entries.images.names
            fault = EntryFault(reason, reported_name(names[row] if names else ""))
        return entries.rejection(row, path, fault)

    def _no_images_error(self, entries: Entries, notes: Sequence[Note]) -> DataError:
        contents = self._contents
        if entries.file:
            example = f", such as {notes[0].file!r}," if notes else ""
            finding = f"none of the images that it names{example} is in {self._images}"
            return DataError(f"{self._listing.where(entries.file)}: {finding}. {contents.advice}")
        if notes:
            cause = f"{notes[-1].file}: {notes[-1].full_reason}"
        else:
            cause = f"it holds {self._listing.holdings()}"
        return DataError(f"{self._listing}: no {contents.noun} here can be used ({cause}). {contents.advice}")

    def _splits_not_downloaded(
        self, joined: Sequence[Entries], attached: Sequence[_Attached], is_annotated: NDArray[np.bool_]
    ) -> set[str]:
        """Return the splits that have annotations but no image here at all.

        Raises `DataError` if spare images could belong to such a split, since its names must then be wrong.
        """
        examples: dict[str, Note] = {}
        for _, notes in attached:
            for note in notes:
                # A cell in a row of totals or in a footnote is not a split.
                if note.split and (is_split_word(note.split) or is_image_name(note.file)):
                    examples[note.split] = note
        if not examples:
            return set()
        present = {split for entries in joined for split in self._splits_of(entries)}
        absent = [split for split in examples if not any(same_split(split, other) for other in present)]
        if not (absent and present):
            return set()
        is_spare = self._images.is_image & ~is_annotated & ~self._ledger.accounted(self._images)
        spare_splits = {split_of_path(folder_of(path)) for path in self._paths.take(np.flatnonzero(is_spare))}
        for split in absent:
            note = examples[split]
            if None in spare_splits or any(same_split(spare, split) for spare in spare_splits):
                noun = self._contents.noun
                raise DataError(
                    f"{self._listing}: no {noun} of the {split} split has its image in {self._images} "
                    f"({note.file}: {note.full_reason}), so that split would be empty. "
                    f"Add the images, or remove the {noun}s."
                )
            warn(SourceRemark.SPLIT_NOT_DOWNLOADED, where=self._listing, split=split)
        return set(absent)

    def _splits_of(self, entries: Entries) -> set[str | None]:
        """Return the splits that joined entries state, or that their images' folders are named for."""
        if not len(entries):
            return set()
        splits = {entries.split}
        if entries.splits is not None:
            splits.update(entries.splits)
        paths = [*(entries.annotation_paths or ()), *entries.items.names()]
        folders = set(map(folder_of, paths))
        return splits | set(map(split_of_path, folders))

    def _keep_unannotated(self, annotated: Indices) -> Indices:
        """Return the images without an entry that the format keeps, and reject the others."""
        tree = self._images.tree
        folders = list(tree.folders)
        annotated_folders = self._images.folders_of(annotated)
        others = np.flatnonzero(self._images.is_image & ~self._ledger.accounted(self._images))
        folder_indices = tree.folder_indices(others)
        is_near = np.zeros(len(folders), np.bool_)
        is_kept = np.zeros(len(folders), np.bool_)
        for index in np.unique(folder_indices):
            folder = folders[index]
            # A folder that the user did not name may hold much besides the source.
            is_near[index] = self._images.is_user_named or _lies_near(folder, annotated_folders)
            is_kept[index] = is_near[index] and self._contents.keeps_unannotated(folder, annotated_folders)
        rejected = others[(is_near & ~is_kept)[folder_indices]]
        self._ledger.reject(tree.files.take(rejected), without_annotation(self._contents.noun))
        return others[is_kept[folder_indices]]

    def _unannotated(self, images: Indices, like: Sequence[Entries]) -> Iterator[Entries]:
        """Yield entries for unannotated images: with no objects if `like` has objects, else unlabelled."""
        if not len(images):
            return
        blank = Entries(
            images=self._listed(images),
            labels=Labels.absent(len(images)),
            indices=images,
            is_unannotated=np.ones(len(images), np.bool_),
        )
        if any(entries.objects is not None for entries in like):
            yield replace(blank, objects=ObjectLists.empty(len(images)))
        else:
            splits = [split_of_path(folder_of(path)) for path in self._paths.take(images)]
            yield replace(blank, splits=np.array(splits, object))

    def _in_order_of_images(self, entries: Entries, unannotated: Indices) -> Entries:
        """Add blank entries for the images without a sidecar, and sort all entries by image."""
        assert entries.indices is not None
        if not len(unannotated):
            return entries
        images = np.concatenate([entries.indices, unannotated])
        order = np.argsort(images)
        rows = np.minimum(order, len(entries))
        merged = _with_blank(entries).take(rows)
        is_unannotated = rows == len(entries)
        return replace(
            merged, images=self._listed(images[order]), indices=images[order], is_unannotated=is_unannotated
        )

    def _listed(self, images: Indices) -> ListedImages:
        files = self._images.tree.files.take(images)
        self._ledger.store(files)
        return ListedImages(files)


def _lies_near(folder: str, annotated: set[str]) -> bool:
    """Return whether a folder lies in the same top folder as some annotated image."""
    top = folder.partition("/")[0]
    if not top:
        return folder in annotated
    return any(other.partition("/")[0] == top for other in annotated)


def _with_blank(entries: Entries) -> Entries:
    """Return the entries of sidecars, with a blank one appended."""
    labels = entries.labels
    codes = np.append(labels.codes, np.int32(len(labels.sets)))
    paths = Strings.of([*(entries.annotation_paths or ()), ""])
    objects = sizes = splits = None
    if entries.objects is not None:
        objects = ObjectLists.of_counts(entries.objects.all, np.append(entries.objects.counts, 0))
    if entries.drawn_sizes is not None:
        sizes = np.vstack([entries.drawn_sizes, np.zeros((1, 2), np.int32)])
    if entries.splits is not None:
        splits = np.append(entries.splits, [None])
    return Entries(
        images=ImageNames(paths),
        labels=Labels([*labels.sets, ()], [*labels.origins, ""], codes),
        objects=objects,
        drawn_sizes=sizes,
        splits=splits,
        faults=entries.faults,
        box_form=entries.box_form,
        annotation_paths=paths,
    )
