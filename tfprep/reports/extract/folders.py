"""The folder layouts: a folder for each class, or a folder of images beside one of masks."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfprep.dataset.splits import split_of_folder, split_of_name
from tfprep.errors import DataError, some_of
from tfprep.images.id_maps import encode_ids, read_ids
from tfprep.reports.extract.files import FileTree, safe_name
from tfprep.reports.extract.layout import AnnotationLayout, FileLayout
from tfprep.reports.extract.samples import ExtractedSample, SampleDescription
from tfprep.schema.annotations.masks import IGNORE, SemanticMask, is_ignore_placeholder
from tfprep.schema.labels import Classes
from tfprep.sources.opening.names import NOT_A_CLASS_FOLDER

_ID_LIST = "class_dict.csv"


class ClassFolderLayout(FileLayout):
    format = "folder"

    def refusal(self) -> str | None:
        if self.description.multi_label or self.description.targets:
            return "a folder can stand for one class only"
        names = self.description.class_names
        unusable = [name for name in names if not _can_name_folder(name)]
        share_a_folder = len({name.casefold() for name in names}) < len(names)
        if unusable or share_a_folder:
            return f"not every class can name a folder ({some_of(map(repr, unusable or names), 3)})"
        return super().refusal()

    def add(self, split: str, sample: ExtractedSample) -> None:
        names = [label.name for label in sample.labels]
        if len(names) > 1 or not all(map(_can_name_folder, names)):
            raise DataError(
                f"{sample.name}: no folder can stand for {some_of(map(repr, names))}. Add --format table."
            )
        self.files.write_image("/".join([safe_name(split), *names]), sample)

    def flags(self) -> Sequence[str]:
        return ["--format", "folder", "--schema", self.image_schema()]


class MaskFolderLayout(AnnotationLayout):
    format = "folder"
    kinds = (SemanticMask.key,)

    def __init__(self, files: FileTree, description: SampleDescription) -> None:
        super().__init__(files, description)
        self._highest_id = 0

    def add(self, split: str, sample: ExtractedSample) -> None:
        folder = safe_name(split)
        name = self.write_image(folder, sample, below="images")
        if sample.mask:
            self.files.write(f"{folder}/masks/{Path(name).stem}.png", self._zero_based(sample.mask))

    def finish(self, classes: Classes) -> None:
        """List every id, so that convert takes none for a grey level. 255 is listed as ignored."""
        super().finish(classes)
        names = dict(enumerate(classes.names or map(str, range(self._highest_id + 1))))
        if not is_ignore_placeholder(names):
            names[IGNORE] = "ignore"
        text = io.StringIO()
        csv.writer(text).writerows([("id", "name"), *names.items()])
        self.files.write(_ID_LIST, text.getvalue().encode())

    def class_file(self, classes: Classes) -> str:
        return _ID_LIST

    def flags(self) -> Sequence[str]:
        return ["--format", "masks", "--schema", "segmentation", *super().flags()]

    def _zero_based(self, mask: bytes) -> bytes:
        """Return a mask whose first class is 0, as convert reads it. Without names, note its highest id."""
        classes = self.description.classes
        if classes and not classes.first:
            return mask
        ids = read_ids(mask)
        is_class = ids != IGNORE
        self._highest_id = max(self._highest_id, int(ids.max(initial=0, where=is_class)))
        return encode_ids(np.where(is_class, ids - classes.first, ids)) if classes.first else mask


def _can_name_folder(name: str) -> bool:
    """Return whether convert would read a folder of this name as a class of the same name."""
    if split_of_folder(name) or split_of_name(name) or NOT_A_CLASS_FOLDER.fullmatch(name):
        return False
    return safe_name(name) == name
