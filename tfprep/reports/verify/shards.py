"""Checking each shard against its checksums, its index and its entry in the manifest."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.resolve import ShardFile
from tfprep.errors import DataError, counted
from tfprep.progress import Progress
from tfprep.records.index import read_index
from tfprep.records.reader import Block, Damage, NotRecordsError, Record, record_place, scan_blocks
from tfprep.reports.faults import MOST_FAULTS_IN_A_FILE, Fault, size_fault

if TYPE_CHECKING:
    from tfprep.reports.verify.examples import ExampleCheck


@dataclass
class ShardCheck:
    """Checks one shard's checksums, index and manifest entry, and keeps what it found."""

    shard: ShardFile
    examples: "ExampleCheck | None" = None
    records: int = 0
    """How many records are intact."""
    images: int = 0
    class_counts: Counter[str] = field(default_factory=Counter)
    size: int = 0
    faults: list[Fault] = field(default_factory=list)
    damaged: bool = False
    """Whether the shard or its index is not as it was written. A bad image alone is not damage."""
    _crc: int = 0
    _end: int = 0
    """The offset after the last intact record."""
    _unlisted_faults: int = 0
    _record_sizes: list[NDArray[np.int64]] = field(default_factory=list)

    def run(self, on_read: Callable[[int], None]) -> None:
        """Read the shard. `on_read` gets the size of each chunk, and may raise to stop the check."""
        file = self.shard.location

        def watch(chunk: bytes) -> None:
            self.size += len(chunk)
            if self.shard.crc32c:
                self._crc = google_crc32c.extend(self._crc, chunk)
            on_read(len(chunk))

        try:
            for block in scan_blocks(file, watch=watch):
                if isinstance(block, Damage):
                    self._add_damage(Fault.of_damage(file, block))
                else:
                    self._add_block(block)
        except NotRecordsError as error:
            self._add_damage(Fault(str(file), str(error), 0, 0))
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            self._add_damage(Fault.of_error(file, error))
        if not self.damaged:
            fault = self._manifest_fault() or self._index_fault()
            if fault:
                self._add_damage(fault)
        if self._unlisted_faults:
            self.faults.append(Fault.of(file, f"it has {counted(self._unlisted_faults, 'more fault')}"))

    def _add_block(self, block: Block) -> None:
        sizes = block.sizes()
        self.records += len(block)
        self._end = block.offset + int(sizes.sum())
        if self.shard.index:
            self._record_sizes.append(sizes)
        if self.examples is None:
            return
        faults: list[tuple[Record, str]] = []
        for records, findings in self.examples.run(block):
            self.images += findings.images * len(records)
            for name, count in findings.classes.items():
                self.class_counts[name] += count * len(records)
            faults += [(record, finding) for finding in findings.faults for record in records]
        for record, finding in sorted(faults, key=lambda fault: fault[0].number):
            place = record_place(record.number, record.offset, block.compression)
            self._add(Fault.of(self.shard.location, f"{place}: {finding}", record.number, record.offset))

    def _add_damage(self, fault: Fault) -> None:
        self.damaged = True
        self._add(fault)

    def _add(self, fault: Fault) -> None:
        if len(self.faults) < MOST_FAULTS_IN_A_FILE:
            self.faults.append(fault)
        else:
            self._unlisted_faults += 1

    def _manifest_fault(self) -> Fault | None:
        shard = self.shard
        file = shard.location
        if shard.records is not None and self.records < shard.records:
            finding = (
                f"{record_place(self.records, self._end)} is missing: the file ends after "
                f"{counted(self.records, 'record')}, and should have {shard.records:,}"
            )
            return Fault.of(file, finding, self.records, self._end)
        if shard.records is not None and self.records > shard.records:
            return Fault.of(
                file, f"it has {counted(self.records, 'record')}, and should have {shard.records:,}"
            )
        fault = size_fault(shard, self.size)
        if fault:
            return fault
        crc = f"{self._crc:08x}"
        if shard.crc32c and crc != shard.crc32c:
            finding = f"its CRC32C is {crc}, and the manifest says {shard.crc32c}: it was changed or replaced"
            return Fault.of(file, finding)
        return None

    def _index_fault(self) -> Fault | None:
        index = self.shard.index
        if index is None:
            return None
        actual = np.concatenate([np.empty(0, np.int64), *self._record_sizes])
        self._record_sizes.clear()
        try:
            offsets, sizes = read_index(index, records=self.records, size=self.size)
        except DataError as error:
            return Fault(str(index), str(error))
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            return Fault.of_error(index, error)
        wrong = sizes != actual
        if wrong.any():
            number = int(wrong.argmax())
            offset = int(offsets[number])
            return Fault.of(
                index, f"it has the wrong size for {record_place(number, offset)}", number, offset
            )
        return None


def run_checks(checks: Sequence[ShardCheck], threads: int, progress: Progress | None) -> None:
    """Run the checks side by side, and stop them all if one raises."""
    total = sum(_size(check.shard) for check in checks) if progress else None
    done = 0
    lock = threading.Lock()
    stop = threading.Event()

    def on_read(size: int) -> None:
        nonlocal done
        if stop.is_set():
            raise CancelledError
        with lock:
            done += size
            if progress:
                progress("verifying", done, total)

    readers = ThreadPoolExecutor(threads)
    try:
        futures = [readers.submit(check.run, on_read) for check in checks]
        for future in futures:
            future.result()
    finally:
        stop.set()
        readers.shutdown(cancel_futures=True)


def _size(shard: ShardFile) -> int:
    if shard.size:
        return shard.size
    entry = shard.location.stat()
    return entry.size if entry else 0
