"""What verify and inspect find wrong with files and datasets."""

from dataclasses import dataclass
from typing import Any, Self

from tfprep.dataset.combining import recipe_conflict
from tfprep.dataset.resolve import Data, ShardFile
from tfprep.diagnostics import warn
from tfprep.diagnostics.records import DatasetWarning
from tfprep.errors import some_of
from tfprep.records.reader import Damage
from tfprep.storage.location import Location

MOST_FAULTS_IN_A_FILE = 100


@dataclass(frozen=True)
class Fault:
    file: str
    message: str
    """The whole sentence, which names the file, and the record and byte where they are known."""
    record: int | None = None
    offset: int | None = None

    def __str__(self) -> str:
        return self.message

    @classmethod
    def of(cls, file: Location, finding: str, record: int | None = None, offset: int | None = None) -> Self:
        return cls(str(file), f"{file}: {finding}.", record, offset)

    @classmethod
    def of_damage(cls, file: Location, damage: Damage) -> Self:
        return cls.of(file, str(damage), damage.number, damage.offset)

    @classmethod
    def of_missing(cls, file: Location) -> Self:
        return cls.of(file, "the file is missing")

    @classmethod
    def of_error(cls, file: Location, error: OSError) -> Self:
        if isinstance(error, FileNotFoundError):
            return cls.of_missing(file)
        return cls.of(file, f"cannot be read ({error.strerror or error})")

    def to_json(self) -> dict[str, Any]:
        return {"file": self.file, "record": self.record, "offset": self.offset, "message": self.message}


class Verification:
    """What `tfprep.verify` returns, for records or for a model."""

    faults: tuple[object, ...]

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        """Return `ok`, so that `assert tfprep.verify(...)` can fail."""
        return self.ok


def size_fault(shard: ShardFile, size: int) -> Fault | None:
    """Return a fault if a manifest gives the shard another size."""
    if shard.size in (None, size):
        return None
    return Fault.of(shard.location, f"it has {size:,} bytes, and the manifest says {shard.size:,}")


def warn_of_disagreements(data: Data) -> None:
    """Warn if the datasets differ in schema or recipe. `open_data` has warned of their classes."""
    manifests = data.manifests_of(shard for shards in data.splits.values() for shard in shards)
    schemas = {manifest.schema: name for name, manifest in manifests.items() if manifest}
    if len(schemas) > 1:
        examples = some_of(f"{name} has {schema}" for schema, name in schemas.items())
        warn(DatasetWarning.DATASET_SCHEMAS_DIFFER, found=examples)
    conflict = recipe_conflict(manifests)
    if conflict:
        warn(DatasetWarning.DATASET_RECIPES_DIFFER, found=conflict)
