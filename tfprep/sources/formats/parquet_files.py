"""Reads a Parquet or Arrow file a few rows at a time: its cells as a sheet, its images into scratch."""

import io
import json
import os
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from tfprep.dataset.splits import split_of_file
from tfprep.errors import DataError, StorageError, import_extra
from tfprep.magic import image_format
from tfprep.records.identify import identify
from tfprep.sources.formats.shared.containers import cell_text
from tfprep.sources.items import SlicedItems
from tfprep.sources.model import ImageFiles
from tfprep.sources.opening.catalogue import AmbiguousImageError, NameContext
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import is_image_name
from tfprep.sources.splits.card import declared_images, declared_names
from tfprep.sources.tables.boxes import PLACE_KEY
from tfprep.sources.tables.sheet import SAMPLE_ROWS, Row, Sheet, Table, cleaned
from tfprep.storage.files import CHUNK_BYTES, File, Span
from tfprep.storage.locate import locate

_IMAGES_AT_ONCE = 16
_ROWS_AT_ONCE = 1024
_BOX_FIELD = re.compile(rf"\b(?:{PLACE_KEY.pattern}):")
_FILLED_LIST = re.compile(r"\[(?:-?\d|\{)")
_PARQUET = b"PAR1"
_ARROW_FILE = b"ARROW1"
_ARROW_STREAM = b"\xff\xff\xff\xff"


class ArrowSheet(Sheet):
    """A Parquet or Arrow file. An image's cell holds its path, if any, and `images` gives its bytes."""

    keys: list[str]

    def __init__(self, listing: Listing, file: File) -> None:
        super().__init__(file, listing.where(file.path))
        self._arrow = import_extra("pyarrow", "parquet", f"Reading {self.where}")
        self._parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {self.where}")
        self._head = listing.head(file, 512)
        if not self._head.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM)):
            kind, advice = identify(self._head) or ("damaged" if file.size else "empty", "")
            advice = advice if "pointer" in kind else "Fetch it again."
            raise DataError(
                f"{self.where}: this is no Parquet or Arrow file. It seems to be {kind}. {advice}"
            )
        self._span = listing.inputs.unpacker.span(file, self.where, remote=True)
        with self._reader() as reader:
            self._schema = reader.schema_arrow if self._is_parquet else reader.schema
            self.keys = list(self._schema.names)
        if len(set(self.keys)) < len(self.keys):
            raise DataError(f"{self.where}: several columns have one name. Rename all but one.")
        self._features: Any = {}
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            self._features = dict(json.loads(self._schema.metadata[b"huggingface"])["info"]["features"])
        self.class_names = declared_names(self._features)
        """The names of the ids in each column that has some."""
        self.binary = [field.name for field in self._schema if self._holds_bytes(field.type)]
        """The columns of bytes, bare or in a struct."""

    @cached_property
    def image_columns(self) -> list[str]:
        """Return the columns that are declared as images, or whose first values are images."""
        declared = declared_images(self._features)
        return [name for name in self.binary if name in declared or self._starts_with_images(name)]

    def table(self) -> Table:
        """Return the file as a table. If its first rows have no boxes, later ones that do join the sample."""
        table = Table.find(self, None, is_image_name)
        for column in self._box_columns():
            if not any(map(_FILLED_LIST.search, table.values(column))):
                filled = (row for row in self.rows() if _FILLED_LIST.search(row.cell(column)))
                return replace(table, sample=[*table.sample, *islice(filled, SAMPLE_ROWS)])
        return table

    def rows(self) -> Iterator[Row]:
        plain = [name for name in self.keys if name not in self.binary]
        paths = [f"{name}.path" for name in self.binary if "path" in self._fields(self._type(name))]
        number = 0
        for batch in self._batches([*plain, *paths], _ROWS_AT_ONCE):
            with self._reporting_damage():
                columns = [self._cells(batch, name) for name in self.keys]
            for cells in zip(*columns, strict=True):
                number += 1
                yield Row(number, cleaned(cells))

    def images(self, column: str) -> Iterator[bytes | str | None]:
        """Yield each row's image: its bytes, or else its path."""
        for batch in self._batches([column], _IMAGES_AT_ONCE):
            with self._reporting_damage():
                values = batch.column(column).to_pylist()
            for value in values:
                if isinstance(value, dict):
                    yield value.get("bytes") or value.get("path") or None
                else:
                    yield value or None

    def _box_columns(self) -> list[int]:
        """Return the list columns that are named for boxes, or have a field that is."""
        types = (f"{field.name}: {field.type}" for field in self._schema)
        return [column for column, text in enumerate(types) if "list<" in text and _BOX_FIELD.search(text)]

    def _cells(self, batch: Any, name: str) -> list[str]:
        if name in self.binary:
            if "path" not in self._fields(self._type(name)):
                return [""] * batch.num_rows
            return list(map(cell_text, batch.column(name).field("path").to_pylist()))
        values = batch.column(name).to_pylist()
        names = self.class_names.get(name)
        if names:
            values = [None if value == -1 else value for value in values]  # The Hub's mark for no label.
            if name.lower() == "split":
                values = list(map(dict(enumerate(names)).get, values))
        return list(map(cell_text, values))

    def _starts_with_images(self, column: str) -> bool:
        for value in filter(None, islice(self.images(column), _IMAGES_AT_ONCE)):
            is_image = is_image_name(value) if isinstance(value, str) else image_format(value)
            if is_image:
                return True
        return False

    def _type(self, name: str) -> Any:
        return self._schema.field(name).type

    def _fields(self, kind: Any) -> list[str]:
        return [field.name for field in kind] if self._arrow.types.is_struct(kind) else []

    def _holds_bytes(self, kind: Any) -> bool:
        return "bytes" in self._fields(kind) or str(kind) in ("binary", "large_binary", "binary_view")

    @property
    def _is_parquet(self) -> bool:
        return self._head.startswith(_PARQUET)

    def _batches(self, columns: Sequence[str], size: int) -> Iterator[Any]:
        """Yield batches of at most `size` rows, with at least these columns."""
        with self._reader() as reader:
            if self._is_parquet:
                yield from reader.iter_batches(size, columns=columns, use_threads=False)
                return
            is_file = self._head.startswith(_ARROW_FILE)
            batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            for batch in batches:
                batch.validate(full=True)  # Arrow trusts the offsets in a file, and would crash on bad ones.
                yield from (batch.slice(start, size) for start in range(0, batch.num_rows, size))

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        with self._span.location.open() as stream, self._reporting_damage():
            window = _FileWindow(stream, self._span)
            ipc = self._arrow.ipc
            if self._is_parquet:
                # With a buffer, a row group is read page by page rather than whole.
                yield self._parquet.ParquetFile(
                    window, buffer_size=CHUNK_BYTES, pre_buffer=False, page_checksum_verification=True
                )
            else:
                opener = ipc.open_file if self._head.startswith(_ARROW_FILE) else ipc.open_stream
                yield opener(window, options=ipc.IpcReadOptions(use_threads=False))

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        """Turn Arrow's errors about the data into `DataError`."""
        try:
            yield
        except (self._arrow.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
            if isinstance(error, StorageError | MemoryError) or getattr(error, "errno", None):
                raise  # The machine failed, not the data.
            cause = str(error).strip().partition("\n")[0][:200]
            raise DataError(f"{self.where}: it is cut short or damaged ({cause}). Fetch it again.") from error


class _FileWindow(io.RawIOBase):
    """A span of an open file, as a file of its own."""

    def __init__(self, stream: BinaryIO, span: Span) -> None:
        self._stream = stream
        self._span = span
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._span.size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        left = max(0, self._span.size - self._position)
        self._stream.seek(self._span.offset + self._position)
        data = self._stream.read(left if size < 0 else min(size, left))
        self._position += len(data)
        return data


class PackedImages(SlicedItems, ImageFiles):
    """The images of one column, which lie end to end in a scratch file. The stamp is a digest of them all."""

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.places[:, 2]

    def read(self) -> Iterator[bytes]:
        return self.read_stored()


class ImagePacker:
    """Packs the image columns of a source. A row that has only a path is filled from that file."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self.files: list[File] = []
        """The image files that were read."""

    def pack(self, sheet: ArrowSheet, column: str) -> PackedImages:
        """Return an item for each row. One without an image has the size 0."""
        lengths = array("q")
        digest = xxhash.xxh3_128()

        def chunks() -> Iterator[bytes]:
            for value in sheet.images(column):
                data = self._read_file(sheet, value) if isinstance(value, str) else (value or b"")
                lengths.append(len(data))
                digest.update(data)
                yield data

        data = self._listing.inputs.unpacker.write(chunks(), sheet.where)
        sizes = np.array(lengths, np.int64)
        places = np.column_stack([np.arange(len(sizes)), np.cumsum(sizes) - sizes, sizes])
        return PackedImages(sheet.file.path, digest.intdigest(), data, places)

    def _read_file(self, sheet: ArrowSheet, path: str) -> bytes:
        """Return the image that a row names, or no bytes if it is missing. A URL is never fetched."""
        listing = self._listing
        is_exact = os.path.isabs(path) and is_image_name(path) and listing.options.images is None
        if is_exact and listing.location.local_path and os.path.isfile(path):
            file = listing.inputs.file(locate(path))
        else:
            try:
                context = NameContext(listing.near(sheet.file), split_of_file(sheet.file.path))
                match = listing.images.catalogue.find(path, context)
            except AmbiguousImageError as error:
                raise DataError(f"{sheet.where}: {error}") from error
            file = listing.images.tree.files[match.file] if match else None
        if not (file and file.size):
            return b""
        listing.inputs.unpacker.admit(file)
        self.files.append(file)
        return file.head(file.size)
