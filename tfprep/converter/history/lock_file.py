"""`--lock FILE`: the class ids, each sample's split and any value range, as sorted lines that git can merge.

    class "cat" 0 number=17 samples=03b1c2a9f0e47d15,9f2c41d07be3a655
    group "patient"
    range 0:4095 bands=3,2,1
    sample "cat/001.jpg" train 9f2c41d07be3a655
    seed 0
    split train=0.8,val=0.2

A name is a JSON string. A sample's line ends with the digest of its bytes, and of its group if it has one.
A class's line ends with the evidence that detects a rename: its number in the source, and some samples.
"""

import json
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfprep.converter.history.decisions import Assignments, Decisions, KnownClasses
from tfprep.converter.history.digests import Keys, text_key
from tfprep.converter.options import format_fractions, parse_fractions
from tfprep.errors import DataError, UsageError
from tfprep.images.recipe import Recipe, parse_bands, parse_value_range
from tfprep.iterables import batched
from tfprep.schema.labels import Classes
from tfprep.storage.location import Location
from tfprep.text import LINE_END, printable

_VERSION = 2
_HEADER_START = "# tfprep lock "
_ADVICE = "Keep it in git. In a merge, keep the lines of both sides."
HEADER = f"{_HEADER_START}{_VERSION}: class ids and splits. {_ADVICE}"

_NAME = r'(?P<name>"(?:[^"\\]|\\.)*")'
_CLASS = re.compile(
    rf"class\s+{_NAME}\s+(?P<id>[0-9]{{1,8}})(?:\s+number=(?P<number>-?[0-9]{{1,30}}))?"
    r"(?:\s+samples=(?P<samples>[0-9a-f]{16}(?:,[0-9a-f]{16})*))?"
)
_SAMPLE = re.compile(
    rf"sample\s+{_NAME}\s+(?P<split>\S+)(?:\s+(?P<digest>[0-9a-f]{{16}})(?:\s+(?P<group>[0-9a-f]{{16}}))?)?"
)
_SETTING = re.compile(r"(?P<key>seed(?=\s+[0-9]{1,20}$)|split)\s+(?P<value>.+)")
_GROUPING = re.compile(rf"(?P<flag>group|group-pattern)\s+{_NAME}")
_RANGE = re.compile(r"range\s+(?P<values>\S+)(?:\s+bands=(?P<bands>\S+))?")
_SPLIT_LINES = ("group", "sample", "seed", "split")
_CONFLICT = ("<<<<<<<", "=======", ">>>>>>>", "|||||||")
_MOST_LISTED_SAMPLES = 16
_LINES_AT_ONCE = 10_000


class DividedSamples(NamedTuple):
    """What `--split` decided in this run."""

    names: Iterator[str]
    """The name of each sample in `present`."""
    present: Assignments
    absent: Assignments
    """The samples that are gone, and may come back."""


class LockFile:
    """Reads the file on construction. A file that does not exist yet counts as empty."""

    def __init__(self, file: Location) -> None:
        self.file = file
        self._entry = file.stat()
        if self._entry and self._entry.is_dir:
            raise UsageError(f"--lock {file} is a directory. Name a file, such as splits.lock.")
        text = file.read_bytes().decode("utf-8-sig", "surrogateescape") if self._entry else ""
        self._lines = [line.strip() for line in LINE_END.split(text)]
        self._line_end = "\r\n" if "\r\n" in text else "\n"
        self._parsed = _LockParser(str(file))
        if text.strip():
            self._parsed.read(self._lines)
        self.decisions = Decisions(str(file), self._parsed.classes(), self._parsed.assignments())
        self.recipe = self._parsed.recipe
        """The value range, and the bands that it was measured on. The lock holds no other step."""

    def update(self, classes: KnownClasses, divided: DividedSamples | None, recipe: Recipe | None) -> None:
        """Write what a run has decided. An unchanged file keeps its time, so that Make rebuilds nothing."""
        if not classes.listed:
            classes = self.decisions.classes
        lines = set(self._class_lines(classes))
        if recipe and recipe.value_range:
            lines.add(_range_line(recipe))
        if divided:
            lines.update(self._split_lines(divided))
        else:
            lines.update(line for line in self._lines if line.startswith(_SPLIT_LINES))
        comments = [line for line in self._lines if line[:1] == "#" and not line.startswith(_HEADER_START)]
        lines.update(comments)
        ordered = [HEADER, *sorted(lines)]
        if self.file.stat() != self._entry:
            raise DataError(f"{self.file} changed during the run. Run convert again.")
        if ordered == list(filter(None, self._lines)):
            return
        target = self.file.absolute()  # So that a link to it stays a link.
        with target.publish() as stream:
            for batch in batched(ordered, _LINES_AT_ONCE):
                text = self._line_end.join(batch) + self._line_end
                stream.write(text.encode(errors="surrogateescape"))
        target.parent.sync()

    def _class_lines(self, classes: KnownClasses) -> Iterator[str]:
        """Yield a line for each class. Lines change as seldom as possible, to avoid merge conflicts."""
        earlier = self.decisions.classes
        old_samples = dict(zip(earlier.listed.ids, earlier.members(), strict=True))
        is_still_labelled = np.isin(earlier.digests, classes.digests)
        still_labelled = set(earlier.digests[is_still_labelled].tolist())
        rows = zip(classes.listed.ids, classes.listed.names, classes.members(), strict=True)
        for class_id, name, members in rows:
            line = f"class {_quoted(name)} {class_id}"
            if name in classes.numbers:
                line += f" number={classes.numbers[name]}"
            listed = old_samples[class_id].tolist() if class_id in old_samples else []
            samples = _samples_to_list(listed, members, still_labelled)
            if samples:
                line += " samples=" + ",".join(f"{digest:016x}" for digest in samples)
            yield line

    def _split_lines(self, divided: DividedSamples) -> Iterator[str]:
        present = divided.present
        absent = divided.absent
        yield f"seed {present.seed}"
        yield f"split {format_fractions(present.shares)}"
        for flag, value in present.grouping.items():
            yield f"{flag.removeprefix('--')} {json.dumps(value, ensure_ascii=False)}"
        yield from _sample_lines(divided.names, present)
        yield from _sample_lines(self._names_of(absent.names.tolist()), absent)

    def _names_of(self, keys: list[int]) -> Iterator[str]:
        """Return the name that the file has for each key, or "" if it has none."""
        names = dict.fromkeys(keys, "")
        for name in self._parsed.names:
            key = text_key(name)
            if key in names:
                names[key] = name
        return (names[key] for key in keys)


def _samples_to_list(listed: list[int], members: Keys, still_labelled: Container[int]) -> list[int]:
    """Return the digests for a class's line.

    While enough of the `listed` samples are still members, they stay, except those that now have another
    class. Otherwise new ones are chosen.
    """
    member_set = set(members.tolist())
    fresh = sorted(member_set)[:_MOST_LISTED_SAMPLES]
    if 2 * len(member_set.intersection(listed)) < len(fresh):
        return fresh
    return [digest for digest in listed if digest in member_set or digest not in still_labelled]


def _range_line(recipe: Recipe) -> str:
    line = f"range {recipe.value_range}"
    if recipe.bands:
        line += " bands=" + ",".join(map(str, recipe.bands))
    return line


def _sample_lines(names: Iterator[str], rows: Assignments) -> Iterator[str]:
    splits = list(rows.shares)
    for name, digest, group, split in zip(names, rows.digests, rows.groups, rows.splits, strict=True):
        if name or digest:
            line = f"sample {_quoted(name)} {splits[split]} {digest:016x}"
            yield f"{line} {group:016x}" if group else line


def _quoted(name: str) -> str:
    return json.dumps(printable(name), ensure_ascii=False)


@dataclass
class _LockParser:
    where: str
    names: list[str] = field(default_factory=list)
    """The names of the samples."""
    recipe: Recipe | None = None
    _samples: dict[tuple[str, int], tuple[str, int, int]] = field(default_factory=dict)
    """Maps a sample's name and digest to its split, group and line number."""
    _classes: dict[int, str] = field(default_factory=dict)
    _numbers: dict[str, int] = field(default_factory=dict)
    _members: set[tuple[int, int]] = field(default_factory=set)
    """The digest and the class id of each sample that a class's line lists."""
    _settings: dict[str, str] = field(default_factory=dict)
    _grouping: dict[str, str] = field(default_factory=dict)
    _is_first_version: bool = False

    def read(self, lines: list[str]) -> None:
        versions = {line.partition(":")[0] for line in lines if line.startswith(_HEADER_START)}
        if not versions:
            raise UsageError(
                f"--lock would replace {self.where}, which is no lock file of tfprep's. "
                "Name a new file, such as splits.lock."
            )
        known_versions = {f"{_HEADER_START}{version}" for version in range(1, _VERSION + 1)}
        if not versions <= known_versions:
            raise DataError(f"{self.where} was written by a later tfprep. Upgrade tfprep.")
        self._is_first_version = versions == {f"{_HEADER_START}1"}
        for line_number, line in enumerate(lines, 1):
            if line and not line.startswith("#"):
                try:
                    self._read_line(line, line_number)
                except json.JSONDecodeError:
                    raise self._error(line_number, "has a name that is no JSON string. Correct it.") from None
        self.names = [name for name, _ in self._samples]

    def _read_line(self, line: str, line_number: int) -> None:
        if match := _SAMPLE.fullmatch(line):
            name = json.loads(match["name"])
            digest = int(match["digest"] or "0", 16)
            group = int(match["group"] or "0", 16)
            stated = match["split"], group, line_number
            first_split, _, first_line = self._samples.setdefault((name, digest), stated)
            if name and first_split != match["split"]:
                conflict = f"gives {name!r} another split than line {first_line}. Delete one of them."
                raise self._error(line_number, conflict)
        elif match := _CLASS.fullmatch(line):
            self._read_class(match, line_number)
        elif match := _GROUPING.fullmatch(line):
            self._grouping[f"--{match['flag']}"] = json.loads(match["name"])
        elif match := _RANGE.fullmatch(line):
            self._read_range(match, line_number)
        elif match := _SETTING.fullmatch(line):
            self._read_setting(match, line_number)
        elif line.startswith(_CONFLICT):
            raise self._error(
                line_number, "marks a merge conflict. Delete the marks, and keep both sides' lines."
            )
        else:
            raise self._error(line_number, f"cannot be read: {line[:80]!r}. Correct it, or restore the file.")

    def _read_class(self, match: re.Match[str], line_number: int) -> None:
        name = printable(json.loads(match["name"]))
        class_id = int(match["id"])
        other = self._classes.setdefault(class_id, name)
        if other != name:
            advice = "Give one of them the next free id."
            raise self._error(
                line_number, f"gives the id {class_id} to {name!r}, and {other!r} has it. {advice}"
            )
        if match["number"]:
            self._numbers[name] = int(match["number"])
        if match["samples"]:
            self._members.update((int(digest, 16), class_id) for digest in match["samples"].split(","))

    def _read_range(self, match: re.Match[str], line_number: int) -> None:
        try:
            recipe = Recipe(value_range=parse_value_range(match["values"]), bands=parse_bands(match["bands"]))
        except UsageError:
            raise self._error(line_number, "is not like `range 0:4095`. Correct it, or delete it.") from None
        if self.recipe not in (None, recipe):
            raise self._error(line_number, "is a second `range` line. Keep one of them.")
        self.recipe = recipe

    def _read_setting(self, match: re.Match[str], line_number: int) -> None:
        key, value = match.group("key", "value")
        first_value = self._settings.setdefault(key, value)
        if first_value != value:
            raise self._error(line_number, f"is a second `{key}` line. Keep one side's whole file.")

    def classes(self) -> KnownClasses:
        """Return the classes. An id whose line was deleted stays vacant, so that the others keep theirs."""
        ids = range(min(self._classes, default=0), max(self._classes, default=-1) + 1)
        if len(ids) > 2 * len(self._classes) + 1000:
            raise DataError(
                f"{self.where}: its class ids leap to {ids[-1]}. Correct them, or restore the file."
            )
        names = tuple(self._classes.get(class_id, str(class_id)) for class_id in ids)
        listed = Classes(names, ids.start)
        members = self._members or self._members_by_folder()
        digests = np.array([digest for digest, _ in members], np.uint64)
        places = np.array([class_id - ids.start for _, class_id in members], np.int64)
        return KnownClasses(listed, self._numbers, digests, places)

    def _members_by_folder(self) -> set[tuple[int, int]]:
        """Infer each class's samples from the folders in their names. Version 1 does not list them."""
        ids = {name: class_id for class_id, name in self._classes.items()}
        members = set()
        for name, digest in self._samples:
            folders = [folder for folder in name.split("/")[:-1] if folder in ids]
            if folders and digest:
                members.add((digest, ids[folders[0]]))
        return members

    def assignments(self) -> Assignments | None:
        if not self._samples:
            return None
        try:
            shares = parse_fractions(self._settings["split"])
            seed = int(self._settings["seed"])
        except (KeyError, UsageError):
            raise DataError(f"{self.where}: its `split` or `seed` line is lost. Restore the file.") from None
        places = {name: place for place, name in enumerate(shares)}
        for split, _, line_number in self._samples.values():
            if split not in places:
                raise self._error(line_number, f"names the split {split!r}. Use one of: {', '.join(places)}.")
        names = np.fromiter(map(text_key, self.names), np.uint64)
        digests = np.fromiter((digest for _, digest in self._samples), np.uint64)
        groups = np.fromiter((group for _, group, _ in self._samples.values()), np.uint64)
        splits = np.fromiter((places[split] for split, _, _ in self._samples.values()), np.int64)
        rows = Assignments(shares, seed, names, digests, groups, splits, self._grouping)
        return rows.with_inferred_grouping() if self._is_first_version else rows

    def _error(self, line_number: int, text: str) -> DataError:
        return DataError(f"{self.where}: line {line_number} {text}")
