"""Gives the entries of other people's records what the resolver goes by: splits, paths and labels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tfprep.dataset.splits import DEFAULT_SPLIT, splits_of_files
from tfprep.sources.entries import Entries
from tfprep.sources.model import Labels
from tfprep.sources.splits.record_features import fields_of
from tfprep.sources.tables.split_column import SplitFields
from tfprep.storage.strings import Strings


class RecordStatements:
    """Collects what each record states, a shard at a time."""

    def __init__(self) -> None:
        self._have_paths = False
        self._fields = SplitFields()
        self._names: list[str] = []
        self._paths: list[Strings] = []
        self._labels: list[Labels] = []

    def add_shard(self, name: str, payloads: Iterable[bytes | OSError]) -> int:
        """Read the next shard, whose file has this name. Return its number of records."""
        self._names.append(name)
        paths = []
        labels = []
        for fields in map(fields_of, payloads):
            self._fields.add(fields.values)
            paths.append(fields.path)
            labels.append(fields.labels)
        self._have_paths |= any(paths)
        self._paths.append(Strings.of(paths))
        self._labels.append(Labels.collect((names, "") for names in labels))
        return len(paths)

    def applied_to(self, shards: Sequence[Entries], where: str) -> list[Entries]:
        """Return each shard's entries with its statements. Raises `DataError` if two features name splits."""
        splits = self._fields.splits(where)
        stated = []
        start = 0
        file_splits = splits_of_files(self._names)
        for entries, name, paths, labels in zip(shards, self._names, self._paths, self._labels, strict=True):
            if file_splits[name] == DEFAULT_SPLIT:  # Then a record that no list has is still train's.
                entries = replace(entries, split=DEFAULT_SPLIT)
            if splits is not None:
                entries = replace(entries, splits=splits[start : start + len(entries)])
            if self._have_paths:
                entries = replace(entries, paths=paths, stored_labels=labels)
            stated.append(entries)
            start += len(entries)
        return stated
