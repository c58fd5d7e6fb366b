"""Finds Ultralytics' `data.yaml` and the folders that it names, for datasets of boxes and of masks."""

import os
import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tfprep.dataset.splits import split_of_folder
from tfprep.errors import DataError, some_of
from tfprep.sources.entries import DeclaredSplit
from tfprep.sources.formats.yolo_config import YoloConfig
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import ascii_head
from tfprep.storage.files import File
from tfprep.storage.locate import locate
from tfprep.storage.location import Location
from tfprep.storage.tree import child_path

_YAML = r"\.ya?ml"
_BELOW_IMAGES = re.compile(r"(?<=[/\\]images)[/\\].*")
_KEY = re.compile(rb"""(?m)(?:^|[\r{,\xbf\xfe\xff])[ \t]*["']?(names|nc|kpt_shape|train)["']?\s*:""")


@dataclass(frozen=True)
class YoloDataset:
    root: Listing
    """The source itself, or the folder that a lone dataset file describes."""
    config: YoloConfig
    files: list[File]
    """The dataset file, if there is one."""

    @classmethod
    def of(cls, listing: Listing, files: list[File]) -> Self:
        if len(files) > 1:
            raise DataError(
                f"{listing}: it has several dataset files ({some_of(file.path for file in files)}). "
                "Give one of them as the source."
            )
        config = YoloConfig.read(listing, files[0]) if files else YoloConfig()
        if listing.is_single_file:
            listing = replace(listing.around(_dataset_folder(listing, config)), is_user_named=True)
        return cls(listing, config, files)

    def declared_splits(self) -> list[DeclaredSplit]:
        config = self.config
        declared = []
        for split, paths in config.splits.items():
            base = self.files[0].folder
            resolved = [_resolve(self.root, base, posixpath.join(config.root, path), path) for path in paths]
            places = [place for place in resolved if place is not None]
            absent = [path for path, place in zip(paths, resolved, strict=True) if place is None]
            declared.append(DeclaredSplit(split, places, absent, some_of(paths), config.where))
        return declared


def dataset_files(listing: Listing) -> list[File]:
    """Return the dataset files that name classes, or else those that have `train` and another known key."""
    if listing.is_single_file:
        return list(listing.ending(_YAML))
    files = listing.shallow(_YAML, 1)
    with_names = []
    with_train = []
    for file in files:
        keys = set(_KEY.findall(ascii_head(file, 1 << 16)))
        if b"names" in keys:
            with_names.append(file)
        elif b"train" in keys and len(keys) > 1:
            with_train.append(file)
    return with_names or with_train


def _dataset_folder(listing: Listing, config: YoloConfig) -> Location:
    """Return the folder of the dataset that a lone YAML file describes."""
    folder = listing.location.parent
    base = folder.local_path
    if base is None:
        return folder
    places = [place for split in config.splits.values() for place in split]
    if any(os.path.exists(base / place.lstrip("./")) for place in places):  # Roboflow's `../train` is inside.
        return folder
    # Labels lie beside the folder `images`, so the dataset starts above that.
    paths = (base / config.root / place for place in places)
    real_paths = [os.path.realpath(path) for path in paths if os.path.exists(path)]
    tops = [os.path.dirname(_BELOW_IMAGES.sub("", path)) for path in real_paths]
    if not tops:
        return folder
    common = Path(os.path.commonpath(tops))
    # Paths that share next to nothing would mean listing the whole machine.
    return locate(common) if len(common.parts) > 2 else folder


def _resolve(root: Listing, base: str, path: str, written: str) -> str | File | None:
    """Return the folder or list file at a path. Its leading folders are dropped until it is found."""
    parts = [part for part in path.split("/") if part not in ("", ".", "..")]
    # The folder that names the split has to stay, or `test/images` would be found in any `images`.
    split_parts = [index for index, part in enumerate(parts) if split_of_folder(part)]
    last = split_parts[-1] if split_parts else max(len(parts) - 1, 0)
    for start in range(last + 1):
        for above in dict.fromkeys((base, "")):
            candidate = child_path(above, "/".join(parts[start:])).rstrip("/")
            if candidate in root.tree.folders:
                return candidate
            file = root.tree.find(candidate)
            if file:
                return file
    return base if written.strip("./") == "" else None
