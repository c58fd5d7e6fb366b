"""A loop's position, and its saved state: plain data that loads only with the same data and options."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from xxhash import xxh3_128

from tfprep.batcher.options import ContentOptions
from tfprep.batcher.order.chunk import Position
from tfprep.batcher.order.epochs import ORDER_VERSION, RecordOrder
from tfprep.dataset.resolve import members_of
from tfprep.errors import DataError, UsageError


class Cursor(NamedTuple):
    """The place of the next batch, in the loop that began with `first_epoch`."""

    first_epoch: int
    position: Position

    @classmethod
    def at_start(cls, epoch: int) -> Self:
        return cls(epoch, Position(epoch))


@dataclass(frozen=True)
class StateFormat:
    """Writes and reads the states of one `Batches`. Paths play no part, so the data may move."""

    order: RecordOrder
    content: ContentOptions

    def state_of(self, cursor: Cursor) -> dict[str, Any]:
        return {
            "version": self.order.version,
            "first_epoch": cursor.first_epoch,
            **cursor.position._asdict(),
            "data": self._fingerprint(),
            "options": self._options(),
        }

    def cursor_of(self, state: Mapping[str, Any]) -> Cursor:
        """Return a state's cursor. Raises `DataError` if the data differs, else `UsageError` for a misfit."""
        cursor = _stored_cursor(state)
        profile = self.order.profile
        if state["data"] != self._fingerprint():
            raise DataError(
                f"{profile.data.name}: the state was saved from other data than this split "
                f"{profile.split!r}, or the dataset was replaced since. Read the same data, or start a "
                f"whole epoch with first_epoch={cursor.position.epoch}."
            )
        changes = "; ".join(self._changed_options(state["options"]))
        if changes:
            raise UsageError(
                f"The state was saved with other options: {changes}. Give the same ones, or start a whole "
                f"epoch with first_epoch={cursor.position.epoch}."
            )
        epochs = self.order.options.epochs
        records = self.order.records
        passed = cursor.position.epoch - cursor.first_epoch
        is_past_epochs = epochs and passed >= epochs
        is_past_records = records is not None and cursor.position.record > records
        if passed < 0 or is_past_epochs or is_past_records:
            raise _not_a_state("its position lies outside the loop")
        return cursor

    def _changed_options(self, saved: Mapping[str, Any]) -> Iterator[str]:
        for name, now in self._options().items():
            before = saved.get(name, "None")  # An older release may not have had the option.
            if before != now:
                yield f"{name} was {before}, and is {now}"

    def _fingerprint(self) -> str:
        """Hash the shards' checksums or, if no manifest lists them, their sizes and a sample of records."""
        shards = self.order.share.shards
        listing = [(shard.size, shard.file.records, shard.file.crc32c) for shard in shards]
        digest = xxh3_128(repr(listing).encode())
        if not all(shard.file.crc32c for shard in shards):
            for payload in self.order.profile.payloads:
                digest.update(payload)
        members = members_of(self.order.profile.shards)
        if members is not None:
            digest.update(members.tobytes())
        return digest.hexdigest()

    def _options(self) -> dict[str, str]:
        """Return every option that affects the batches, as text, which survives any way of storing it."""
        read = self.order.options
        options: dict[str, object] = {
            "batch_size": read.batch_size,
            "shuffle": read.shuffle,
            "seed": read.seed,
            "epochs": read.epochs,
            "drop_remainder": read.drop_remainder,
            "part": read.part,
            "equal_parts": read.parts_are_equal,
            "shuffle_parts": read.shuffle_parts,
            "balance": read.balance,
            "the share": "scattered" if self.order.is_scattered else None,
            "the shuffle buffer": f"used with capacity={read.capacity}" if self.order.uses_buffer else False,
            **vars(self.content),
        }
        if self.content.features:
            options["features"] = ", ".join(map(str, self.content.features))
        if self.content.transform:
            options["transform"] = "given"
        return {name: str(value) for name, value in options.items()}


def order_for(state: Mapping[str, Any], order: RecordOrder, *, takes_seed: bool) -> RecordOrder:
    """Return `order` in the state's version and, if `takes_seed`, with the state's seed."""
    _stored_cursor(state)
    if state["version"] != order.version:
        order = RecordOrder(order.profile.data, order.profile.split, order.options, state["version"])
    if not takes_seed:
        return order
    try:
        seed = int(state["options"]["seed"])
    except (KeyError, TypeError, ValueError):
        raise _not_a_state("its seed is missing or wrong") from None
    return order.with_seed(seed)


def _stored_cursor(state: Any) -> Cursor:
    if not isinstance(state, Mapping):
        raise _not_a_state(f"it is a {type(state).__name__}")
    kinds = {"version": int, "first_epoch": int, "epoch": int, "record": int, "data": str, "options": Mapping}
    if state.get("version", ORDER_VERSION) not in range(1, ORDER_VERSION + 1):
        raise _not_a_state(
            f"it has version {state['version']!r}, and this tfprep reads up to {ORDER_VERSION}"
        )
    for key, kind in kinds.items():
        if not isinstance(state.get(key), kind) or (kind is int and state[key] < 0):
            raise _not_a_state(f"{key!r} is missing or wrong")
    return Cursor(state["first_epoch"], Position(state["epoch"], state["record"]))


def _not_a_state(finding: str) -> UsageError:
    return UsageError(f"This is no state of tfprep.batches: {finding}. Give what state_dict() returned.")
