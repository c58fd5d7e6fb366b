"""What every layout of files has in common. Each has a folder for each split."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from tfprep.dataset.layout import LABELS
from tfprep.errors import some_of
from tfprep.reports.extract import ExtractFormat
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
