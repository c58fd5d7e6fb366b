"""Verifying TFRecord files and datasets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tfprep.dataset import layout
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.resolve import Data, open_data
from tfprep.diagnostics import Diagnostic, collecting, repeat, warn
from tfprep.diagnostics.reports import VerifyWarning
from tfprep.errors import DataError, some_of
from tfprep.progress import Progress
from tfprep.records.reader import DAMAGE_ADVICE
from tfprep.reports.faults import Fault, Verification, warn_of_disagreements
from tfprep.reports.verify.shards import ShardCheck, run_checks
from tfprep.runners.cores import usable_cores
from tfprep.storage.location import Location

if TYPE_CHECKING:
    from tfprep.reports.verify.copies import CopyPair

_MOST_THREADS = 8


@dataclass(frozen=True)
class RecordVerification(Verification):
    faults: tuple[Fault, ...]
    shards: int = 0
    records: int = 0
    """How many records are intact."""
    bytes: int = 0
    images: int | None = None
    """How many images were checked, if that was asked for."""
    advice: str | None = None
    """What to do about the faults, where their messages do not say."""
    warnings: tuple[Diagnostic, ...] = ()
    leaks: "tuple[CopyPair, ...] | None" = None
    """Copies in two splits, if they were looked for. `a` is the one in `train`, if either is."""
    conflicts: "tuple[CopyPair, ...] | None" = None
    """Copies with different labels, in any splits."""

    def to_json(self) -> dict[str, Any]:
        result = {
            "kind": "records",
            "ok": self.ok,
            "shards": self.shards,
            "records": self.records,
            "bytes": self.bytes,
            "images": self.images,
            "faults": [fault.to_json() for fault in self.faults],
            "warnings": list(map(str, self.warnings)),
        }
        for key, pairs in (("leaks", self.leaks), ("conflicts", self.conflicts)):
            if pairs is not None:
                result[key] = [pair.to_json() for pair in pairs]
        return result


def verify_records(
    places: Sequence[Location], *, split: str | None, images: bool, progress: Progress | None
) -> RecordVerification:
    """Read all of the data, and return every fault. Only a wrong argument or failing storage is raised."""
    with collecting() as warnings:
        try:
            data = open_data(places)
        except DataError as error:
            if not all(place.exists() for place in places):
                raise
            return RecordVerification((Fault(some_of(places), str(error)),))
        result = _verify(data, split, images, progress)
    return replace(result, warnings=tuple(warnings))


def _verify(data: Data, split: str | None, images: bool, progress: Progress | None) -> RecordVerification:
    if split is not None and split not in data.splits:  # Its files are then checked whole.
        from tfprep.sources.splits.stored import in_stated_splits

        data = in_stated_splits(data)
    splits = data.splits if split is None else dict([data.select(split)])
    warn_of_disagreements(data)
    threads = min(usable_cores(), _MOST_THREADS)
    checks: list[ShardCheck] = []
    decoded: list[tuple[str, list[ShardCheck]]] = []  # One for each split of each dataset.
    with ThreadPoolExecutor(threads) as decoders:
        for name, shards in splits.items():
            if not images:
                checks += map(ShardCheck, shards)
                continue
            # Checksums alone need neither protobuf nor codecs.
            from tfprep.reports.scan import profiles_by_dataset
            from tfprep.reports.verify.examples import ExampleCheck

            for profile in profiles_by_dataset(data, name):
                examples = ExampleCheck.of(profile, decoders)
                dataset_checks = [ShardCheck(shard, examples) for shard in profile.shards]
                checks += dataset_checks
                repeat(profile.warnings)
                if examples:
                    decoded.append((name, dataset_checks))
                else:
                    warn(VerifyWarning.NO_IMAGES_TO_DECODE, split=name)
        run_checks(checks, threads, progress)

    faults = [fault for check in checks for fault in check.faults]
    for name, dataset_checks in decoded:
        faults += _wrong_class_counts(name, dataset_checks)
    faults += map(Fault.of_missing, data.missing)
    faults += _extra_shards(data)
    for check in filter(_is_unexpectedly_empty, checks):
        warn(VerifyWarning.SHARD_IS_EMPTY, shard=check.shard.location)
    _note_damage(checks)
    images_checked = sum(check.images for check in checks) if images else None
    return RecordVerification(
        faults=tuple(faults),
        shards=len(checks),
        records=sum(check.records for check in checks),
        bytes=sum(check.size for check in checks),
        images=images_checked,
        advice=_advice(checks),
    )


def _wrong_class_counts(split: str, checks: Sequence[ShardCheck]) -> Iterator[Fault]:
    """Yield a fault if one dataset's split was read whole and sound, and its manifest has other counts."""
    shard = checks[0].shard
    if not shard.manifest or any(check.faults for check in checks):
        return
    stated = shard.manifest.splits[split]
    schema = shard.manifest.record_schema
    # Other people's records are copied without counting their classes.
    if len(checks) < len(stated.shards) or not (schema or stated.class_counts):
        return
    actual: Counter[str] = sum((check.class_counts for check in checks), Counter())
    listed = Counter(stated.class_counts)
    unit = "pixels" if schema and schema.roles.mask else "times"
    wrong = [
        f"{name!r} {actual[name]:,} {unit}, not {listed[name]:,}"
        for name in listed | actual
        if actual[name] != listed[name]
    ]
    if wrong:
        yield Fault.of(
            shard.location.parent / layout.MANIFEST,
            f"its class_counts for split {split} are not the records', which have {some_of(wrong, 3)}",
        )


def _extra_shards(data: Data) -> list[Fault]:
    extras = []
    for root in data.datasets:
        manifest = data.manifest or Manifest.read(root / layout.MANIFEST)
        listed = {shard.file for split in manifest.splits.values() for shard in split.shards}
        files = (entry.path for entry in root.children() if not entry.is_dir)
        extras += [root / name for name in files if name not in listed and layout.looks_like_shard(name)]
    return [
        Fault.of(extra, "the manifest does not list it, yet patterns will match it. Remove it")
        for extra in extras
    ]


def _is_unexpectedly_empty(check: ShardCheck) -> bool:
    return not check.records and not check.faults and check.shard.records is None


def _advice(checks: Sequence[ShardCheck]) -> str | None:
    if any(check.damaged and check.shard.crc32c for check in checks):
        return "Run the same convert command again to rebuild what is damaged."
    if any(check.damaged and check.records for check in checks):
        return DAMAGE_ADVICE
    return None


def _note_damage(checks: Sequence[ShardCheck]) -> None:
    """Tell the next convert which shards to rebuild. Its up-to-date check does not read them."""
    datasets: dict[Location, dict[str, bool]] = {}
    for check in checks:
        if check.shard.crc32c:
            datasets.setdefault(check.shard.location.parent, {})[check.shard.location.name] = check.damaged
    for root, is_damaged in datasets.items():
        note = root / layout.DAMAGED
        with suppress(OSError):  # The dataset may be read-only.
            before = set(note.read_bytes().decode(errors="replace").splitlines()) if note.exists() else set()
            names = (before - is_damaged.keys()) | {name for name in is_damaged if is_damaged[name]}
            if names != before:
                note.write_bytes("".join(f"{name}\n" for name in sorted(names)).encode())
