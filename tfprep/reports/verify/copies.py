"""Records that show the same picture, as `verify --leaks` reports them."""

from typing import Any, NamedTuple

from tfprep.reports.scan import RecordPlace
from tfprep.schema.labels import Label


class PictureCopy(NamedTuple):
    place: RecordPlace
    filename: str
    labels: tuple[Label, ...]
    """The classes of the whole picture. Those of boxes are left out."""

    @property
    def file(self) -> str:
        return self.filename or str(self.place)

    def to_json(self) -> dict[str, Any]:
        return {"split": self.place.split, "file": self.file, "labels": [label.name for label in self.labels]}


class CopyPair(NamedTuple):
    a: PictureCopy
    b: PictureCopy

    def to_json(self) -> dict[str, Any]:
        return {"a": self.a.to_json(), "b": self.b.to_json()}
