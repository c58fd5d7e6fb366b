"""Adding up what the records of some data hold."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tfprep.dataset.profile import Profile
from tfprep.dataset.resolve import Data, ShardFile, listed_records
from tfprep.dataset.sample import Sample
from tfprep.dataset.sampling import SURVEY, sample_records
from tfprep.errors import DataError
from tfprep.iterables import batched
from tfprep.parser.decode import decode_sequence_example
from tfprep.parser.infer import Survey
from tfprep.progress import Progress
from tfprep.records.reader import Damage, Record, scan_blocks
from tfprep.reports.faults import MOST_FAULTS_IN_A_FILE, Fault, size_fault
from tfprep.reports.scan import profiles_by_dataset
from tfprep.reports.values import brief
from tfprep.schema.labels import Label

# A pass over all records surveys the first ones, and then one in every stride.
_SURVEYED_FIRST = 2000
_SURVEY_STRIDE = 53  # A prime keeps out of step with records that alternate.
_MOST_CLASSES = 100_000  # More distinct labels than this are measurements or ids, and would fill memory.
_MOST_SIZES = 20
_SKIMMED_BYTES = 2 << 20  # How much is surveyed at a time.


@dataclass(frozen=True)
class SplitSummary:
    records: int
    shards: int
    bytes: int
    class_counts: Mapping[str, int]


@dataclass(frozen=True)
class ImageSummary:
    """The images of the surveyed records. Each count is ordered from the commonest."""

    formats: Mapping[str, int]
    sizes: Mapping[tuple[int, int], int]

    def extent(self, axis: int) -> tuple[int, int]:
        """Return the least and the greatest height (axis 0) or width (axis 1)."""
        sides = [size[axis] for size in self.sizes]
        return min(sides), max(sides)

    def to_json(self) -> dict[str, Any]:
        commonest = list(self.sizes.items())[:_MOST_SIZES]
        return {
            "formats": dict(self.formats),
            "sizes": {f"{height}x{width}": count for (height, width), count in commonest},
            "distinct_sizes": len(self.sizes),
            "height": list(self.extent(0)),
            "width": list(self.extent(1)),
        }


@dataclass
class TargetSummary:
    """The values of one target in the surveyed records."""

    count: int = 0
    min: float = math.inf
    max: float = -math.inf
    mean: float = 0
    _squares: float = 0
    """The sum of the squared distances from the mean, updated by Welford's method."""

    @property
    def std(self) -> float:
        return math.sqrt(self._squares / self.count)

    def add(self, value: float, times: int) -> None:
        step = value - self.mean
        self.count += times
        self.mean += step * times / self.count
        self._squares += times * step * (value - self.mean)
        self.min = min(self.min, value)
        self.max = max(self.max, value)

    def to_json(self) -> dict[str, Any]:
        return {"count": self.count, "min": self.min, "max": self.max, "mean": self.mean, "std": self.std}


@dataclass(frozen=True)
class ShownRecord:
    file: str
    record: int
    features: Mapping[str, Any]
    """Shortened values. A payload that is not an Example is shown under the name `<payload>`."""


class Totals:
    """Adds up what the splits hold. Classes are counted by name, as each record's own dataset names them."""

    def __init__(
        self, data: Data, samples: int = 0, full: bool = False, progress: Progress | None = None
    ) -> None:
        self.survey = Survey()
        self.samples: list[ShownRecord] = []
        self.faults: list[Fault] = []
        self.compressions: set[str] = set()
        self.file_sizes: dict[ShardFile, int] = {}
        self.record_bytes: tuple[int, int] | None = None
        """The shortest and the longest payload so far."""
        self.profiles: list[Profile] = []
        self.targets: dict[str, TargetSummary] = {}
        self.unparsable_payloads = 0
        self.bad_masks = 0
        self.bad_images = 0
        self._data = data
        self._wanted_samples = samples
        self._full = full
        self._progress = progress
        self._labels: dict[str, Label] = {}
        self._formats: Counter[str] = Counter()
        self._image_sizes: Counter[tuple[int, int]] = Counter()

    def add_split(self, name: str) -> SplitSummary:
        shards = self._data.splits[name]
        sizes = self._file_sizes(shards)
        self.file_sizes |= sizes
        records = 0
        counts: Counter[str] = Counter()
        for profile in profiles_by_dataset(self._data, name):
            self._labels = profile.classes.by_name() | self._labels
            self.profiles.append(profile)
            is_whole = profile.shards[0].location.parent in self._data.datasets
            if profile.manifest and is_whole and not self._full and not self.faults:
                self.compressions.add(profile.manifest.compression)
                self.skim(profile)
                records += profile.manifest.splits[name].records
                counts.update(profile.manifest.splits[name].class_counts)
            else:
                present = [shard for shard in profile.shards if shard in sizes]
                records += self._read(present, profile, counts)
        class_counts = self.in_id_order(counts) if len(counts) <= _MOST_CLASSES else {}
        return SplitSummary(records, len(shards), sum(sizes.values()), class_counts)

    def in_id_order(self, counts: Mapping[str, int]) -> dict[str, int]:
        names = sorted(counts, key=lambda name: self._labels.get(name, Label(None, name)).order())
        return {name: counts[name] for name in names}

    def images(self) -> ImageSummary | None:
        if not self._formats:
            return None
        return ImageSummary(dict(self._formats.most_common()), dict(self._image_sizes.most_common()))

    def skim(self, profile: Profile) -> None:
        """Survey some thousands of records, without counting records or classes."""
        sampled = sample_records(profile.shards, SURVEY)
        for batch in batched(sampled, max(1, _SKIMMED_BYTES // profile.record_bytes)):
            intact = []
            for shard, record in batch:
                if isinstance(record, Damage):
                    self._add_damage(shard, record)
                else:
                    intact.append((shard, record))
            self._survey(self._add_records(intact), profile)

    def _file_sizes(self, shards: Sequence[ShardFile]) -> dict[ShardFile, int]:
        """Return the size of each shard that exists. A missing shard or a wrong size adds a fault."""
        sizes = {}
        for shard in shards:
            entry = shard.location.stat()
            if entry is None:
                self.faults.append(Fault.of_missing(shard.location))
                continue
            sizes[shard] = entry.size
            fault = size_fault(shard, entry.size)
            if fault:
                self.faults.append(fault)
        return sizes

    def _read(self, shards: Sequence[ShardFile], profile: Profile, counts: Counter[str]) -> int:
        """Read every record, add its classes to `counts`, and return how many records there were."""
        records = 0
        listed = listed_records(shards)
        has_classes = profile.has_labels or profile.counts_pixels
        for shard in shards:
            for block in scan_blocks(shard.location):
                if isinstance(block, Damage):
                    for damage in shard.in_split([block]):
                        self._add_damage(shard, damage)
                    continue
                self.compressions.add(block.compression)
                payloads = self._add_records([(shard, record) for record in shard.in_split(block.records())])
                numbered = enumerate(payloads, records)
                self._survey([payload for number, payload in numbered if self._is_surveyed(number)], profile)
                if has_classes and len(counts) <= _MOST_CLASSES:
                    self._count_classes(payloads, profile, counts)
                records += len(payloads)
                if self._progress:
                    self._progress(f"reading {profile.split}", records, listed)
        return records

    def _add_damage(self, shard: ShardFile, damage: Damage) -> None:
        if len(self.faults) < MOST_FAULTS_IN_A_FILE:
            self.faults.append(Fault.of_damage(shard.location, damage))

    def _add_records(self, records: Sequence[tuple[ShardFile, Record]]) -> list[bytes]:
        """Note the sizes of the records, show some if more are wanted, and return their payloads."""
        payloads = [record.payload for _, record in records]
        lengths = [*map(len, payloads), *(self.record_bytes or ())]
        if lengths:
            self.record_bytes = min(lengths), max(lengths)
        for shard, record in records[: self._wanted_samples - len(self.samples)]:
            features = _brief_features(record.payload)
            self.samples.append(ShownRecord(str(shard.location), record.number, features))
        return payloads

    def _is_surveyed(self, number: int) -> bool:
        return self._full or number < _SURVEYED_FIRST or number % _SURVEY_STRIDE == 0

    def _survey(self, payloads: Sequence[bytes], profile: Profile) -> None:
        for rows in profile.rows_alike(payloads):
            payload, times = payloads[rows[0]], len(rows)
            try:
                self.survey.add(payload, times)
            except DataError:
                self.unparsable_payloads += times
                continue
            if profile.has_image:
                self._survey_sample(Sample(payload, profile), times)

    def _survey_sample(self, sample: Sample, times: int) -> None:
        image = sample.image_info()
        if image:
            self._formats[image.format] += times
            self._image_sizes[image.height, image.width] += times
        else:
            self.bad_images += times
        with suppress(DataError):
            for name, value in sample.targets().items():
                self.targets.setdefault(name, TargetSummary()).add(value, times)

    def _count_classes(self, payloads: Sequence[bytes], profile: Profile, counts: Counter[str]) -> None:
        for rows in profile.rows_alike(payloads):
            try:
                record_counts = Sample(payloads[rows[0]], profile).class_counts()
            except DataError:
                if profile.counts_pixels:
                    self.bad_masks += len(rows)
                continue
            for label, count in record_counts.items():
                counts[label.name] += count * len(rows)
                self._labels.setdefault(label.name, label)


def _brief_features(payload: bytes) -> dict[str, Any]:
    def unwrapped(values: Any) -> Any:
        return values[0] if len(values) == 1 else values

    try:
        context, lists = decode_sequence_example(payload)
    except DataError:
        return {"<payload>": brief(payload)}
    features = {name: brief(unwrapped(values)) for name, values in context.items()}
    for name, steps in lists.items():
        features[name] = brief([unwrapped(step) for step in steps])
    return features
