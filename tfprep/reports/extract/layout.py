"""What every layout of files has in common. Each has a folder for each split."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from tfprep.dataset.layout import LABELS
from tfprep.errors import some_of
from tfprep.reports.extract import ExtractFormat
from tfprep.reports.extract.columns import SideTables
from tfprep.reports.extract.files import FileTree, safe_name
from tfprep.reports.extract.samples import ExtractedSample, SampleDescription
from tfprep.schema.labels import Classes


class FileLayout(ABC):
    format: ClassVar[ExtractFormat]
    kinds: ClassVar[tuple[str, ...]] = ()
    """The keys of the annotations that the layout holds. The first is required."""
    first_label: ClassVar[int] = 0
    """The first class id that convert gives this layout by default."""

    def __init__(self, files: FileTree, description: SampleDescription) -> None:
        self.files = files
        self.description = description

    def refusal(self) -> str | None:
        """Return why this layout cannot hold the samples, or None if it can."""
        lost = sorted(self.description.annotations - set(self.kinds))
        if lost:
            return f"it has no place for {some_of(lost)}"
        if self.kinds and not self.description.annotations:
            return f"they have no {self.kinds[0]}"
        return None

    def kept_extras(self) -> Sequence[str]:
        """Return the names in `description.extras` that the layout holds."""
        return ()

    @abstractmethod
    def add(self, split: str, sample: ExtractedSample) -> None: ...

    def finish(self, classes: Classes) -> None:  # noqa: B027
        """Write the files that describe all the samples, and warn of what was lost."""

    def class_file(self, classes: Classes) -> str | None:
        """Return the name of the file for `--classes`, if there is one."""
        return LABELS if classes else None

    def sources(self, out: Path, splits: Sequence[str]) -> Sequence[str]:
        """Return the SOURCE arguments with which convert reads the files back."""
        return [f"{split}={out / safe_name(split)}" for split in splits]

    @abstractmethod
    def flags(self) -> Sequence[str]:
        """Return the flags that tell convert what the files hold, so that it infers nothing."""

    def image_schema(self) -> str:
        """Return the schema for samples without annotations."""
        return "raw" if self.description.is_raw else "image"


class AnnotationLayout(FileLayout):
    """A layout of boxes or masks. It keeps the samples' columns in tables beside them."""

    def __init__(self, files: FileTree, description: SampleDescription) -> None:
        super().__init__(files, description)
        self._side_tables = SideTables(description)

    def kept_extras(self) -> Sequence[str]:
        return self._side_tables.columns.names

    def write_image(self, folder: str, sample: ExtractedSample, below: str = "") -> str:
        """Write an image into a split's folder, or into the one `below` it. Return the name that it got."""
        name = self.files.write_image(posixpath.join(folder, below).rstrip("/"), sample)
        self._side_tables.add(folder, posixpath.join(below, name), sample)
        return name

    def finish(self, classes: Classes) -> None:
        self._side_tables.write(self.files)

    def flags(self) -> Sequence[str]:
        return self._side_tables.flags()
