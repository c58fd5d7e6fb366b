"""`tfprep.extract`."""

import shlex
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from tfprep.arguments import checked_arguments
from tfprep.dataset import layout
from tfprep.dataset.profile import Profile, profile_of
from tfprep.dataset.resolve import Data, DataArg, open_data
from tfprep.diagnostics import collecting
from tfprep.errors import DataError, UsageError, require_choice, some_of
from tfprep.progress import Progress
from tfprep.reports.extract import ExtractFormat
from tfprep.reports.extract.files import FileTree, extracted_sample
from tfprep.reports.extract.layouts import FileLayout, choose_layout
from tfprep.reports.scan import scan_samples
from tfprep.schema.labels import Classes, Label
from tfprep.storage.locate import locate
from tfprep.storage.location import PathArg

_UNFINISHED = ".unfinished"
_MOST_UNNAMED_IDS = 100_000


@dataclass(frozen=True)
class Extraction:
    """What `extract` wrote. As a path, it is the directory."""

    out: str
    format: ExtractFormat
    splits: Mapping[str, int]
    """The number of images in each."""
    convert_command: str
    """The command that converts the files again, to the same classes, ids and columns."""
    warnings: tuple[str, ...] = ()

    def __fspath__(self) -> str:
        return self.out

    def to_json(self) -> dict[str, Any]:
        return {
            "out": self.out,
            "format": self.format,
            "records": sum(self.splits.values()),
            "splits": dict(self.splits),
            "convert_command": self.convert_command,
            "warnings": list(map(str, self.warnings)),
        }


@checked_arguments
def extract(
    data: DataArg,
    out: PathArg,
    *,
    format: ExtractFormat | None = None,
    split: str | None = None,
    progress: Progress | None = None,
) -> Extraction:
    """Write the images of a dataset, or of any TFRecords, to the new directory `out` with their annotations.

    Image files keep their stored bytes, and raw pixels become PNG. `format` is by default the simplest one
    that holds all that the records have. A run that fails leaves no file behind.
    """
    if format is not None:
        require_choice("--format", format, get_args(ExtractFormat))
    with collecting() as warnings:
        extraction = _extract(open_data(data), out, format, split, progress)
    return replace(extraction, warnings=tuple(warnings))


def _extract(
    found: Data, out: PathArg, format: ExtractFormat | None, split: str | None, progress: Progress | None
) -> Extraction:
    found.require_same_classes()
    splits = list(found.splits) if split is None else [found.select(split)[0]]
    profiles = [profile_of(found, name) for name in splits]
    for profile in profiles:
        profile.require_examples()
        if not profile.has_image:
            raise DataError(
                f"{found.name}: the records of {profile.split} hold no image. See `tfprep inspect`."
            )
    counts: Counter[str] = Counter()
    seen: set[Label] = set()
    with _new_directory(out) as root:
        writer = choose_layout(format, FileTree(root), profiles)
        for place, sample in scan_samples(found, extracted_sample, "extracting", progress, splits):
            writer.add(place, sample)
            counts[place.split] += 1
            seen.update(sample.labels)
        classes = found.classes or _classes_of(seen)
        writer.finish(classes)
        flags = [*writer.flags(), *_class_flags(writer, classes, seen, Path(out)), *_image_flags(profiles[0])]
    command = shlex.join(["tfprep", "convert", *writer.sources(Path(out), splits), "OUT", *flags])
    writer.warn_of_losses()
    return Extraction(str(out), writer.format, dict(counts), command)


@contextmanager
def _new_directory(out: PathArg) -> Iterator[Path]:
    """Give a hidden folder, whose contents move up into `out` when the block ends well."""
    if (root := locate(out).local_path) is None:
        raise UsageError(f"{out}: extract writes to this machine only. Give a local directory.")
    if root.is_file() or (root.is_dir() and (held := {it.name for it in root.iterdir()} - {_UNFINISHED})):
        found = "this is a file" if root.is_file() else f"it already holds {some_of(sorted(held), 3)}"
        raise DataError(f"{root}: {found}, and extract replaces nothing. Name a new directory.")
    made, staging = not root.exists(), root / _UNFINISHED
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        yield staging
        for child in list(staging.iterdir()):
            child.rename(root / child.name)
        made = False
    finally:
        shutil.rmtree(root if made else staging, ignore_errors=True)


def _classes_of(labels: set[Label]) -> Classes:
    """Return the classes of records that came with no list of them."""
    names = {label.id: label.name for label in labels if label.id is not None}
    if len(set(names.values())) < len(labels) or not all(0 <= it < _MOST_UNNAMED_IDS for it in names):
        return Classes(tuple(sorted({label.name for label in labels})))
    first = min(1, *names) if names else 0
    return Classes(tuple(names.get(it, str(it)) for it in range(first, max(names, default=-1) + 1)), first)


def _class_flags(writer: FileLayout, classes: Classes, seen: set[Label], out: Path) -> Sequence[str]:
    """Return the flags that keep the class ids, and write the list of classes if convert needs it."""
    flags = ["--first-label", str(classes.first)] if classes and classes.first != writer.first_label else []
    if list(classes.names) == sorted({label.name for label in seen}):
        return flags
    writer.files.write(layout.LABELS, "".join(f"{name}\n" for name in classes.names).encode())
    return ["--classes", str(out / layout.LABELS), *flags]


def _image_flags(profile: Profile) -> Sequence[str]:
    recipe = profile.manifest.recipe if profile.manifest else None
    is_grey = recipe.channels == 1 if recipe else (profile.image_shape or (0, 0, 3))[2] == 1
    return [*(["--schema", "raw"] if profile.roles.raw else []), *(["--channels", "1"] if is_grey else [])]
