"""The schema of records that came without one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfprep.arguments import checked_arguments
from tfprep.diagnostics import Diagnostic, collecting
from tfprep.magic import is_image_file
from tfprep.parser.decode import decode_example, read_message, stored_list
from tfprep.parser.role_finding import find_roles
from tfprep.parser.roles import Converting, Roles, is_per_object
from tfprep.parser.spec import FeatureSpec, Kind, Values
from tfprep.protos.example import Feature

# Roles are judged by the values of the first few records, and everything else by all.
_KEPT_RECORDS = 32
_KEPT_BYTES = 8 << 20


@dataclass(frozen=True)
class FeatureSummary:
    """What the surveyed records hold under one name."""

    name: str
    kinds: Mapping[Kind, int]
    """How many lists there are of each kind, the commonest first. Sound records have one kind."""
    records: int
    """How many have the feature."""
    lengths: tuple[int, int]
    """The fewest and the most values in a record, or in a step."""
    steps: tuple[int, int] | None
    """The fewest and the most steps of a feature list. None for any other feature."""
    is_image: bool
    """Whether, in most records, its first value is a JPEG, PNG, GIF, BMP or WebP file."""
    spec: FeatureSpec
    """Parses it as it is stored. The length is fixed only where every record agrees on it."""
    array: FeatureSpec | None = None
    """Parses its bytes as the numbers that they hold: a serialized tensor, or pixels that are not uint8."""

    @property
    def kind(self) -> Kind:
        return self.spec.kind

    @property
    def is_single(self) -> bool:
        """Whether no record has more than one value."""
        return self.steps is None and self.lengths[1] <= 1


@dataclass(frozen=True)
class Schema:
    """What some records hold."""

    records: int
    """How many were surveyed."""
    features: Mapping[str, FeatureSummary]
    """In order of name."""
    roles: Roles
    warnings: tuple[Diagnostic, ...] = ()
    """What was passed over in finding the roles."""

    @property
    def specs(self) -> tuple[FeatureSpec, ...]:
        """A spec for each feature, for `parse_batch`."""
        return tuple(feature.spec for feature in self.features.values())


@checked_arguments
def infer_schema(payloads: Iterable[bytes]) -> Schema:
    """Return the schema of all these Examples or SequenceExamples. Raises `DataError` for other bytes."""
    survey = Survey()
    for payload in payloads:
        survey.add(payload)
    return survey.schema()


class Survey:
    """Gathers a schema record by record, in bounded memory."""

    def __init__(self) -> None:
        self._records = 0
        self._features: dict[str, _Tally] = defaultdict(_Tally)
        self._lists: dict[str, _Tally] = defaultdict(_Tally)
        self._kept: list[dict[str, Values]] = []
        self._kept_bytes = 0

    def add(self, payload: bytes, times: int = 1) -> None:
        """Count a record `times` times. Raises `DataError` unless it is an Example or a SequenceExample."""
        message = read_message(payload)
        self._records += times
        features = message.context.feature
        lists = message.feature_lists.feature_list
        for name in features:
            kind, values = stored_list(features[name])
            if kind:
                self._features[name].add_feature(kind, values, times)
        for name in lists:
            self._lists[name].add_steps(lists[name].feature, times)
        if len(self._kept) < _KEPT_RECORDS and self._kept_bytes < _KEPT_BYTES:
            self._kept.append(decode_example(payload))
            self._kept_bytes += len(payload)

    def schema(self, converting: Converting | None = None) -> Schema:
        """Return what was found."""
        tallies = sorted({**self._lists, **self._features}.items())
        features = {name: tally.summary(name, self._records) for name, tally in tallies if tally.kinds}
        specs = {name: feature.spec for name, feature in features.items() if feature.steps is None}
        images = [name for name, feature in features.items() if feature.is_image]
        with collecting() as warnings:
            roles, arrays = find_roles(specs, images, self._kept, converting)
        features |= {name: replace(features[name], array=spec) for name, spec in arrays.items()}
        return Schema(self._records, features, roles, tuple(warnings))


@dataclass
class _Tally:
    records: int = 0
    nonempty: int = 0
    images: int = 0
    kinds: Counter[Kind] = field(default_factory=Counter)
    lengths: set[int] = field(default_factory=set)
    steps: set[int] = field(default_factory=set)

    def add_feature(self, kind: Kind, values: Sequence[Any], times: int) -> None:
        self.records += times
        self.kinds[kind] += times
        self.lengths.add(len(values))
        self.nonempty += times * bool(values)
        if kind == "bytes" and values:
            self.images += times * is_image_file(values[0])

    def add_steps(self, steps: Sequence[Feature], times: int) -> None:
        self.records += times
        self.steps.add(len(steps))
        self.nonempty += times * bool(steps)
        for step, (kind, values) in enumerate(map(stored_list, steps)):
            self.lengths.add(len(values))
            if step == 0 and kind == "bytes" and values:
                self.images += times * is_image_file(values[0])
            if kind:
                self.kinds[kind] += times

    def summary(self, name: str, surveyed: int) -> FeatureSummary:
        kinds = dict(self.kinds.most_common())
        fewest = min(self.lengths)
        most = max(self.lengths)
        may_be_fixed = bool(self.steps) or (self.records == surveyed and not is_per_object(name))
        shape: tuple[int | None, ...] = (None,)
        if may_be_fixed and 0 < fewest == most:
            shape = () if most == 1 else (most,)
        return FeatureSummary(
            name=name,
            kinds=kinds,
            records=self.records,
            lengths=(fewest, most),
            steps=(min(self.steps), max(self.steps)) if self.steps else None,
            is_image=2 * self.images > self.nonempty,
            spec=FeatureSpec(name, next(iter(kinds)), shape, sequence=bool(self.steps)),
        )
