"""Finds a source's format. Each format gives its evidence, and the strongest is followed."""

from collections.abc import Mapping
from importlib import import_module
from typing import Protocol, cast

from tfprep.errors import DataError, UsageError
from tfprep.sources.entries import Contents, Evidence, Rank
from tfprep.sources.opening.listing import Listing
from tfprep.sources.options import COLUMN_FLAGS, FORMATS, Format, SourceOptions


class FormatModule(Protocol):
    """A format's module."""

    def recognise(self, listing: Listing) -> Evidence | None: ...

    def read(self, listing: Listing) -> Contents: ...


def format_module(name: Format) -> FormatModule:
    return cast(FormatModule, import_module(f"tfprep.sources.formats.{FORMATS[name].module}"))


def detect(listing: Listing) -> Format:
    """Return the format with the strongest evidence, of those that take the flags if any do."""
    found = evidence_in(listing, of_containers=False)
    if all(evidence.rank < Rank.CONTENT for evidence in found.values()):
        found |= evidence_in(listing, of_containers=True)
    flags = listing.options.flags().keys()
    fitting = [name for name in found if found[name].rank != Rank.FLAGS and flags <= set(FORMATS[name].flags)]
    candidates = fitting or list(found)
    strongest = max(found[name].rank for name in candidates)
    tied = {strongest, Rank.LIST} if strongest == Rank.CONTENT else {strongest}
    chosen = [name for name in candidates if found[name].rank in tied]
    if len(chosen) > 1:
        raise _ambiguity(listing, chosen, found)
    return chosen[0]


def evidence_in(listing: Listing, *, of_containers: bool) -> dict[Format, Evidence]:
    """Return the evidence for each format that the source could be."""
    found: dict[Format, Evidence] = {}
    for name, row in sorted(FORMATS.items(), key=lambda item: item[1].clue is None):
        if row.opens_archives != of_containers or (listing.is_pattern and not row.reads_patterns):
            continue
        if row.clue is None:
            is_open = listing.alone or all(it.rank < Rank.CONTENT for it in found.values())
            has_clue = is_open or bool(listing.is_image.any())
        else:
            has_clue = listing.alone or listing.is_pattern or len(listing.ending(row.clue)) > 0
        if has_clue and (evidence := format_module(name).recognise(listing)):
            found[name] = evidence
    return found


def refuse_unused_flags(options: SourceOptions, formats: Mapping[str, str]) -> None:
    """Refuse a flag that no source's format takes. Every source must take those that add a column."""
    for flag in options.flags():
        takers = [name for name, row in FORMATS.items() if flag in row.flags]
        others = [source for source, name in formats.items() if name not in takers]
        if len(others) == len(formats) or (others and flag in COLUMN_FLAGS):
            raise UsageError(
                f"{others[0]} is read as `{formats[others[0]]}`, and {flag} is for these formats: "
                f"{', '.join(takers)}. Leave it out, or give --format."
            )


def _ambiguity(listing: Listing, chosen: list[Format], found: Mapping[Format, Evidence]) -> DataError:
    fallbacks = [name for name in found if found[name].rank == Rank.FALLBACK and listing.class_folders]
    choices = " or ".join(f"{name} ({found[name].path})" for name in [*chosen, *fallbacks])
    return DataError(
        f"{listing}: this could be {choices}. Choose one with --format, "
        "or give a folder further down if this one is too high."
    )
