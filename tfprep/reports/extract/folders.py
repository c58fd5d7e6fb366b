"""The layouts that are folders alone: one for each class, or one of images and one of masks."""

from collections.abc import Sequence
from pathlib import Path

from tfprep.dataset.splits import split_of_folder, split_of_name
from tfprep.errors import DataError, some_of
from tfprep.reports.extract.files import safe_name
from tfprep.reports.extract.layout import FileLayout
from tfprep.reports.extract.samples import ExtractedSample
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.sources.opening.names import NO_CLASS


class ClassFolderLayout(FileLayout):
    format = "folder"

    def obstacle(self) -> str | None:
        if self.description.multi_label or self.description.targets:
            return "a folder can stand for one class only"
        names = self.description.class_names
        odd = [name for name in names if not _names_a_folder(name)]
        if odd or len({name.casefold() for name in names}) < len(names):
            return f"not every class can name a folder ({some_of(map(repr, odd or names), 3)})"
        return super().obstacle()

    def add(self, split: str, sample: ExtractedSample) -> None:
        names = [label.name for label in sample.labels]
        if len(names) > 1 or not all(map(_names_a_folder, names)):
            raise DataError(
                f"{sample.name}: no folder can stand for {some_of(map(repr, names))}. Add --format table."
            )
        self.files.write_image("/".join([safe_name(split), *names]), sample)

    def flags(self) -> Sequence[str]:
        return ["--format", "folder", "--schema", self.image_schema()]


class MaskFolderLayout(FileLayout):
    format = "folder"
    kinds = (SemanticMask.key,)

    def add(self, split: str, sample: ExtractedSample) -> None:
        folder = safe_name(split)
        name = self.files.write_image(f"{folder}/images", sample)
        if sample.mask:
            self.files.write(f"{folder}/masks/{Path(name).stem}.png", sample.mask)

    def flags(self) -> Sequence[str]:
        return ["--format", "masks", "--schema", "segmentation"]


def _names_a_folder(name: str) -> bool:
    """Tell whether convert would read a folder of this name as that very class."""
    if split_of_folder(name) or split_of_name(name) or NO_CLASS.fullmatch(name):
        return False
    return safe_name(name) == name
