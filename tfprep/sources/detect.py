"""Finds a source's format. Each format gives its evidence, and the strongest is followed."""

from collections.abc import Mapping
from importlib import import_module
from typing import Protocol, cast

from tfprep.errors import DataError, UsageError
from tfprep.sources.entries import Contents, Evidence, Rank
from tfprep.sources.opening.listing import Listing
from tfprep.sources.options import COLUMN_FLAGS, FORMATS, Format, SourceOptions


class FormatModule(Protocol):
    """What each module in `formats/` provides."""

    def recognise(self, listing: Listing) -> Evidence | None: ...

    def read(self, listing: Listing) -> Contents: ...


def format_module(name: Format) -> FormatModule:
    return cast(FormatModule, import_module(f"tfprep.sources.formats.{FORMATS[name].module}"))


def detect(listing: Listing) -> Format:
    """Return the format with the strongest evidence. Formats that accept the given flags are preferred."""
    evidence = evidence_in(listing, of_containers=False)
    if _all_weak(evidence):
        evidence |= evidence_in(listing, of_containers=True)
    ranks = {name: evidence[name].rank for name in evidence}
    flags = listing.options.flags().keys()
    fitting = [name for name in ranks if ranks[name] != Rank.FLAGS and flags <= set(FORMATS[name].flags)]
    candidates = fitting or list(ranks)
    strongest = max(ranks[name] for name in candidates)
    tied = {strongest, Rank.LIST} if strongest == Rank.CONTENT else {strongest}
    chosen = [name for name in candidates if ranks[name] in tied]
    if listing.options.targets and "table" in chosen:  # The numbers to predict are the task, and not boxes.
        chosen = [name for name in chosen if not FORMATS[name].takes_side_tables]
    if len(chosen) > 1:
        raise _ambiguity(listing, chosen, evidence)
    return chosen[0]


def evidence_in(listing: Listing, *, of_containers: bool) -> dict[Format, Evidence]:
    """Return the evidence for each format that the source could be."""
    by_format: dict[Format, Evidence] = {}
    # Formats of plain images come last, since whether they are tried depends on the others' evidence.
    for name, row in sorted(FORMATS.items(), key=lambda item: item[1].clue is None):
        if row.opens_archives != of_containers:
            continue
        if listing.is_pattern and not row.reads_patterns:
            continue
        if row.clue is None:
            has_clue = listing.is_single_file or _all_weak(by_format) or bool(listing.is_image.any())
        else:
            has_clue = listing.is_single_file or listing.is_pattern or len(listing.ending(row.clue)) > 0
        evidence = format_module(name).recognise(listing) if has_clue else None
        if evidence:
            by_format[name] = evidence
    return by_format


def _all_weak(by_format: Mapping[Format, Evidence]) -> bool:
    return all(evidence.rank < Rank.CONTENT for evidence in by_format.values())


def refuse_unused_flags(options: SourceOptions, formats: Mapping[str, str]) -> None:
    """Raise `UsageError` for a flag that no source's format accepts.

    `formats` maps each source to its format. A flag that adds a column must be accepted by all of them.
    """
    for flag in options.flags():
        accepting = [name for name, row in FORMATS.items() if flag in row.flags]
        others = [source for source, name in formats.items() if name not in accepting]
        if len(others) == len(formats) or (others and flag in COLUMN_FLAGS):
            raise UsageError(
                f"{others[0]} is read as `{formats[others[0]]}`, and {flag} is for these formats: "
                f"{', '.join(accepting)}. Leave it out, or give --format."
            )


def _ambiguity(listing: Listing, chosen: list[Format], evidence: Mapping[Format, Evidence]) -> DataError:
    fallbacks = [name for name in evidence if evidence[name].rank == Rank.FALLBACK and listing.class_folders]
    choices = " or ".join(f"{name} ({evidence[name].path})" for name in [*chosen, *fallbacks])
    return DataError(
        f"{listing}: this could be {choices}. Choose one with --format, "
        "or give a folder further down if this one is too high."
    )
