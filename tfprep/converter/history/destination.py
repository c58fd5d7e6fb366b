"""The state of OUT before a run: which files are there, which tfprep wrote, and which may be replaced."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, Self

import google_crc32c
from xxhash import xxh3_128_hexdigest

from tfprep.converter.history.receipts import Receipt
from tfprep.dataset import layout
from tfprep.dataset.manifest import Manifest, NewerFormatError
from tfprep.dataset.sidecars import dataset_files
from tfprep.diagnostics import Diagnostic, warn
from tfprep.diagnostics.convert import ShardWarning
from tfprep.errors import DataError, TfprepError, some_of
from tfprep.storage.local import UNPUBLISHED_NAME
from tfprep.storage.location import Entry, Location, for_each
from tfprep.storage.lock import LockHeldError, hold_lock

_READ_BYTES = 1 << 20


@dataclass(frozen=True)
class PublishState:
    """`.tfprep/state.json` says which files in OUT are ours, and what they were made from.

    Losing it loses only time, because the manifest also names our files.
    """

    stamps: Mapping[str, int | None] = field(default_factory=dict)
    """Every file that we wrote or were about to, with its stamp when it was published."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """Each published shard's key."""
    request: str = ""
    """A digest of the command that made the dataset. Empty during a commit."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The fingerprint of each input of the dataset."""
    manifest: str = ""
    """A digest of the manifest. Its stamp is of no use, because every run touches it for Make."""
    findings: Mapping[str, Any] = field(default_factory=dict)
    """The findings that an up-to-date run reports again."""
    diagnostics: Sequence[Diagnostic] = ()
    """The warnings and remarks that an up-to-date run reports again."""

    def write(self, file: Location) -> None:
        stored = asdict(self)
        stored["diagnostics"] = [
            (diagnostic, diagnostic.code, diagnostic.is_remark) for diagnostic in self.diagnostics
        ]
        file.write_bytes(json.dumps(stored).encode())
        file.parent.sync()

    @classmethod
    def read(cls, file: Location) -> Self:
        """Return an empty state if the file is absent or unusable."""
        try:
            state = cls(**json.loads(file.read_bytes()))
            state = replace(state, diagnostics=[Diagnostic(*row) for row in state.diagnostics])
            return state if state._is_valid() else cls()
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return cls()

    def _is_valid(self) -> bool:
        mappings = self.stamps, self.keys, self.inputs, self.findings
        if not all(isinstance(mapping, dict) for mapping in mappings):
            return False
        return all(map(_stays_inside, self.stamps))


def _stays_inside(name: str) -> bool:
    return layout.is_plain_name(name.removeprefix(f"{layout.INDEX_DIR}/"))


class Destination:
    """Reads OUT once and remembers it. Enter `claimed` first, so that no other run changes it."""

    def __init__(self, root: Location) -> None:
        self.root = root
        self.work = root / layout.STATE_DIR
        self.state_file = self.work / "state.json"
        self.memory_file = self.work / "memory"
        self.next_memory_file = self.work / "memory.next"
        self.fingerprint_file = self.work / "fingerprints"
        self.drafts = self.work / "drafts"
        self.scratch = self.work / "scratch"
        self._staging = self.work / "staging"
        self._receipts = self.work / "receipts"

    def staged_file(self, key: str) -> Location:
        return self._staging / key

    def receipt_file(self, key: str) -> Location:
        return self._receipts / key

    @contextmanager
    def claimed(self) -> Iterator[Callable[[], None]]:
        """Keep other runs out. A run that fails with nothing to resume leaves no directory behind.

        Yields a function that raises if the claim has been lost.
        """
        new_folders = list(takewhile(lambda folder: not folder.exists(), _upwards(self.work)))
        with ExitStack() as stack:
            try:
                confirm = stack.enter_context(hold_lock(self.work / "lock"))
            except LockHeldError:
                raise TfprepError(
                    f"{self.root}: another tfprep convert is writing here. Wait, or choose another OUT."
                ) from None
            self._clear_leftovers()
            try:
                yield confirm
            except BaseException as error:
                with suppress(OSError):
                    confirm()  # If the claim is lost, the files belong to another run and must stay.
                    self._clear_leftovers()
                    is_interrupted = not isinstance(error, Exception)
                    if new_folders and not self._has_work(is_interrupted=is_interrupted):
                        self.work.remove_tree()
                        for folder in new_folders:
                            folder.remove()
                raise

    @cached_property
    def state(self) -> PublishState:
        return PublishState.read(self.state_file)

    @cached_property
    def manifest_bytes(self) -> bytes | None:
        return (self.root / layout.MANIFEST).read_bytes() if layout.MANIFEST in self.present else None

    @cached_property
    def old_manifest(self) -> Manifest | None:
        """The manifest, if there is one that this tfprep can read."""
        with suppress(DataError):
            return self.read_manifest()
        return None

    @cached_property
    def present(self) -> dict[str, Entry]:
        return self.list_files()

    @cached_property
    def owned(self) -> set[str]:
        """The files that tfprep wrote. It may remove no others."""
        names = set(self.state.stamps)
        manifest = self.old_manifest
        if manifest and all(layout.looks_like_shard(shard.file) for shard in manifest.shards):
            names.update(dataset_files(manifest))
        return names

    def list_files(self) -> dict[str, Entry]:
        """Return the files that are in OUT and its index directory now."""
        files = {entry.path: entry for entry in self.root.children() if not entry.is_dir}
        indexes = (self.root / layout.INDEX_DIR).children()
        return files | {f"{layout.INDEX_DIR}/{entry.path}": entry for entry in indexes}

    def read_manifest(self) -> Manifest | None:
        if self.manifest_bytes is None:
            return None
        return Manifest.from_bytes(self.manifest_bytes, str(self.root / layout.MANIFEST))

    def is_as_published(self) -> bool:
        """Whether the dataset is whole, and untouched since its commit."""
        return (
            self.manifest_bytes is not None
            and xxh3_128_hexdigest(self.manifest_bytes) == self.state.manifest
            and self._damaged == set()
            and all(self._is_untouched(name) for name in self.state.stamps if name != layout.MANIFEST)
        )

    def check_replaceable(self, planned: Manifest, *, overwrite: bool) -> None:
        """Raise if publishing would lose a split or touch others' files. With `overwrite`, only warn."""
        files = dataset_files(planned)
        foreign = sorted(set(self.present) - self.owned)
        strays = [name for name in foreign if layout.looks_like_shard(name)]
        if overwrite:
            left = [name for name in strays if name not in files]
            if left:
                warn(ShardWarning.OTHER_SHARDS_REMAIN, out=self.root, files=some_of(left))
            return
        advice = "Choose another OUT, or add --overwrite."
        try:
            old = self.read_manifest()
        except NewerFormatError:
            raise
        except DataError:
            old = None
        if strays:
            raise DataError(
                f"{self.root} holds shards that tfprep did not write: {some_of(strays)}. {advice}"
            )
        in_the_way = sorted(set(foreign) & set(files))
        if in_the_way:
            raise DataError(f"{self.root} holds {some_of(in_the_way)}, which tfprep did not write. {advice}")
        old_splits = old.splits if old else {}
        dropped = [name for name in old_splits if name not in planned.splits]
        if dropped:
            raise DataError(
                f"{self.root} holds a dataset with the split {some_of(dropped)}, which this run would drop. "
                "Give its --split again, or convert all splits together, as in train=A val=B. "
                "Otherwise choose another OUT, or add --overwrite."
            )

    def finished(self, file: str, key: str, codec_key: str) -> Receipt | None:
        """Return this shard's receipt, if a run with the same codecs left it whole, staged or in place."""
        if key not in self._receipt_keys:
            return None
        receipt = Receipt.read(self.receipt_file(key))
        if receipt is None or receipt.codec_key != codec_key:
            return None
        if key in self.staged:
            return receipt if self.staged[key].size == receipt.size else None
        if file not in self.present or self.present[file].size != receipt.size:
            return None
        is_damaged = file in (self._damaged or ())
        if self.state.keys.get(file) == key and self._is_untouched(file) and not is_damaged:
            return receipt
        return receipt if _crc32c(self.root / file) == receipt.crc32c else None

    def published(self, codec_key: str) -> list[tuple[Location, Receipt]]:
        """Return the location and receipt of each shard of the last commit that is `finished`."""
        keys = self.state.keys
        receipts = for_each(self.root, keys, lambda file: self.finished(file, keys[file], codec_key))
        shards = []
        for (file, key), receipt in zip(keys.items(), receipts, strict=True):
            if receipt:
                location = self.staged_file(key) if key in self.staged else self.root / file
                shards.append((location, receipt))
        return shards

    def forget_all_but(self, keys: Collection[str]) -> None:
        """Remove the staged shards and receipts of other plans."""
        for folder in self._staging, self._receipts:
            for entry in folder.children():
                if entry.path not in keys:
                    (folder / entry.path).remove()

    @cached_property
    def staged(self) -> dict[str, Entry]:
        """The shards that earlier runs finished but did not publish, by key."""
        return {entry.path: entry for entry in self._staging.children()}

    @cached_property
    def _receipt_keys(self) -> set[str]:
        return {entry.path for entry in self._receipts.children()}

    @cached_property
    def _damaged(self) -> set[str] | None:
        """The shards that verify marked. None if the list is gone: Make needs it, so a commit must run."""
        try:
            return set((self.root / layout.DAMAGED).read_bytes().decode(errors="replace").splitlines())
        except FileNotFoundError:
            return None

    def _has_work(self, *, is_interrupted: bool) -> bool:
        has_drafts = is_interrupted and self.drafts.children()
        return bool(has_drafts or self._staging.children() or self.state_file.exists())

    def _is_untouched(self, name: str) -> bool:
        return name in self.present and self.present[name].stamp == self.state.stamps.get(name)

    def _clear_leftovers(self) -> None:
        self.scratch.remove_tree()
        working = self.work, self._staging, self._receipts, self.drafts
        for folder in self.root, self.root / layout.INDEX_DIR, *working:
            for entry in folder.children():
                if UNPUBLISHED_NAME.fullmatch(entry.path):
                    (folder / entry.path).remove()


def _upwards(folder: Location) -> Iterator[Location]:
    """Yield a directory and, if it is local, its parents. An object store has no directories to remove."""
    yield folder
    while folder.local_path is not None:
        folder = folder.parent
        yield folder


def _crc32c(file: Location) -> str:
    crc = 0
    with file.open() as stream:
        while data := stream.read(_READ_BYTES):
            crc = google_crc32c.extend(crc, data)
    return f"{crc:08x}"
