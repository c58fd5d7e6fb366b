"""A Hugging Face dataset card: the configurations, splits and features in the YAML of README.md."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from tfprep.dataset.splits import checked_split
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, some_of
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import ascii_head, tidied
from tfprep.sources.tables.sheet import LABEL_NAMES, plain
from tfprep.storage.files import File
from tfprep.text import is_natural_number

DEFAULT_CONFIGURATION = "default"

_FRONT_MATTER = re.compile(r"\s*---[ \t]*[\r\n]+(.*?)[\r\n]---", re.DOTALL)
_WRAPPERS = "feature", "dtype", "list", "sequence", "large_list", "struct", "class_label"
_DEEPEST = 8


def declared_images(features: Mapping[str, Any]) -> list[str]:
    return [
        name for name, kind in features.items() if isinstance(kind, dict) and kind.get("_type") == "Image"
    ]


def declared_names(features: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """Return the class names of each column that is a `ClassLabel`, a list of them, or objects with one."""
    by_column = {column: _names(feature, _DEEPEST) for column, feature in features.items()}
    return {column: names for column, names in by_column.items() if names}


def _names(feature: object, depth: int) -> tuple[str, ...]:
    """Find a feature's class names. Each release of `datasets`, and the card, wraps them in its own way."""
    if isinstance(feature, list):  # A list of one feature, or the card's fields of a struct.
        feature = _by_name(feature) or {"feature": next(iter(feature), None)}
    if not (depth and isinstance(feature, dict)):
        return ()
    names = feature.get("names")
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return tuple(tidied(name) or str(number) for number, name in enumerate(names))
    keys = list(_WRAPPERS)
    for pattern in LABEL_NAMES:
        keys += [key for key in feature if pattern.fullmatch(plain(key))]
    for key in keys:
        inner_names = _names(feature.get(key), depth - 1)
        if inner_names:
            return inner_names
    return ()


def _by_name(fields: object) -> dict[str, Any]:
    return {mapping["name"]: mapping for mapping in _mappings(fields) if isinstance(mapping.get("name"), str)}


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _mappings(value: object) -> list[dict[str, Any]]:
    return [item for item in _listed(value) if isinstance(item, dict)]


class DataFiles(NamedTuple):
    """The files that a card assigns to one split of one configuration."""

    configuration: str
    split: str | None
    pattern: str
    """A glob for paths in the source."""

    def matches(self, path: str) -> bool:
        return bool(_glob(self.pattern).fullmatch(path))

    @property
    def folder(self) -> str:
        """The folder in which the pattern starts."""
        return re.split(r"[*?[]", self.pattern)[0].rpartition("/")[0]


@dataclass(frozen=True)
class DatasetCard:
    """The YAML at the top of a README.md. A missing card is an empty one."""

    where: str = ""
    stored: Mapping[str, Any] = field(default_factory=dict)
    file: File | None = None
    """Set if the card is inside the source. A card outside gives splits and names, but excludes no file."""
    below: str = ""
    """For a card outside the source, the path from the card's folder to the source's files."""

    @classmethod
    def find(cls, listing: Listing) -> Self:
        """Read the card at the top of the source, or above it if that is a `data` folder or a file."""
        readmes = [] if listing.is_single_file else listing.shallow(r"(?:^|(?<=[/\0]))readme\.md", 0)
        if readmes:
            file = readmes[0]
            return cls(listing.where(file.path), _front_matter(listing, file), file)
        folder = listing.location.parent if listing.is_single_file else listing.location
        below = "data" if folder.name == "data" else ""
        place = (folder.parent if below else folder) / "README.md"
        is_data_folder = below and not listing.tree.is_archive
        if listing.is_pattern or not (listing.is_single_file or is_data_folder):
            return cls()
        outside = listing.inputs.file(place)
        return cls(str(place), _front_matter(listing, outside), below=below) if outside else cls()

    def class_names(self, column: str, configuration: str) -> tuple[str, ...]:
        """Return a column's class names: those of this configuration, or those that all agree on."""
        infos = _mappings(self.stored.get("dataset_info"))
        infos = [info for info in infos if info.get("config_name") == configuration] or infos
        lists = {declared_names(_by_name(info.get("features"))).get(column, ()) for info in infos}
        return lists.pop() if len(lists) == 1 else ()

    def split_sizes(self, configuration: str) -> dict[str, int]:
        """Return the number of examples that the card gives each split of a configuration."""
        infos = _mappings(self.stored.get("dataset_info"))
        if len(infos) > 1:
            infos = [info for info in infos if info.get("config_name") == configuration]
        splits = [split for info in infos for split in _mappings(info.get("splits"))]
        stated = {str(split.get("name")).lower(): str(split.get("num_examples")) for split in splits}
        return {name: int(size) for name, size in stated.items() if is_natural_number(size)}

    def data_files(self, listing: Listing) -> list[DataFiles]:
        """Return the rules of the configuration to read: the default, or the only one that has files here.

        Raises `DataError` if several have files here, and none is the default.
        """
        rules = list(self.all_data_files())
        paths = listing.tree.files.paths
        present = dict.fromkeys(rule.configuration for rule in rules if any(map(rule.matches, paths)))
        chosen = DEFAULT_CONFIGURATION if DEFAULT_CONFIGURATION in present else next(iter(present), None)
        chosen_rules = [rule for rule in rules if rule.configuration == chosen]
        if len(present) > 1 and chosen != DEFAULT_CONFIGURATION:
            if self.file is None:
                return []
            raise several_configurations(listing, present, [rule.folder for rule in chosen_rules])
        return chosen_rules

    def all_data_files(self) -> Iterator[DataFiles]:
        for config in _mappings(self.stored.get("configs")):
            is_default = str(config.get("default")).lower() == "true"
            name = DEFAULT_CONFIGURATION if is_default else str(config.get("config_name"))
            for entry in _listed(config.get("data_files", "**")):
                if isinstance(entry, dict):
                    split = checked_split(str(entry.get("split")), self.where)
                    patterns = _listed(entry.get("path"))
                else:
                    split = None
                    patterns = [entry]
                for pattern in patterns:
                    yield DataFiles(name, split, self._in_source(config.get("data_dir", ""), pattern))

    def _in_source(self, data_dir: object, pattern: object) -> str:
        folder = self.file.folder if self.file else ""
        path = posixpath.normpath(posixpath.join(folder, str(data_dir), str(pattern)))
        return path.removeprefix(f"{self.below}/") if self.below else path


def without_other_configurations(listing: Listing) -> Listing:
    """Return a source without the files that its card gives only to configurations that are not read."""
    card = DatasetCard() if listing.is_single_file else DatasetCard.find(listing)
    if not card.file:
        return listing
    chosen = card.data_files(listing)
    others = [rule for rule in card.all_data_files() if rule not in chosen]
    if not (chosen and others):
        return listing

    def is_other(path: str) -> bool:
        is_read = path.lower().endswith("readme.md") or any(rule.matches(path) for rule in chosen)
        return not is_read and any(rule.matches(path) for rule in others)

    paths = listing.tree.files.paths
    dropped = np.fromiter(map(is_other, paths), np.bool_, len(paths))
    if dropped.any():
        unread = some_of(paths.take(np.flatnonzero(dropped)), 3)
        warn(SourceRemark.OTHER_CONFIGURATIONS, where=listing, name=chosen[0].configuration, paths=unread)
    return replace(listing, tree=listing.tree.without(dropped))


def several_configurations(listing: Listing, names: Iterable[str], folders: Iterable[str]) -> DataError:
    """Return the error for a source with no default configuration. `folders` are those of the first."""
    return DataError(
        f"{listing}: it has several configurations ({some_of(names)}). Give the folder or the files "
        f"of one, such as {listing.where(posixpath.commonpath(list(folders)))}, or of each that you want."
    )


@cache
def _glob(pattern: str) -> re.Pattern[str]:
    """Compile a glob, in which only `**` crosses folders."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = re.findall(r"\*\*/?|\[[\w. -]+\]|.", pattern, re.DOTALL)
    # Every piece of several characters is a wildcard or a set in brackets.
    literals = [re.escape(piece) if len(piece) == 1 else piece for piece in pieces]
    regex = "".join(wildcards.get(piece, literal) for piece, literal in zip(pieces, literals, strict=True))
    try:
        return re.compile(regex)
    except re.error:  # A range such as [9-0] matches nothing.
        return re.compile(re.escape(pattern))


def _front_matter(listing: Listing, file: File) -> dict[str, Any]:
    if b"---" not in ascii_head(file, 64):
        return {}
    import yaml

    match = _FRONT_MATTER.match(listing.read_document(file))
    if not (match and re.search(r"(?m)^(?:dataset_info|configs)\s*:", match[1])):
        return {}
    try:
        # This loader makes only text, lists and mappings, so the classes `no` and `007` keep their names.
        stored = yaml.load(match[1].replace("\xa0", " "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        detail = " ".join(str(error).split())[:200]
        raise DataError(
            f"{listing.where(file.path)}: the YAML at its top, which names the classes and splits, is not "
            f"valid ({detail}). Correct it, or remove the file."
        ) from error
    return stored if isinstance(stored, dict) else {}
