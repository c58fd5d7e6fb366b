"""Finds the names of YOLO's class ids: in `data.yaml`, or in the list that lies nearest to a label file."""

from collections.abc import Mapping
from typing import TypeAlias

from tfprep.errors import DataError, some_of
from tfprep.schema.labels import plain_name
from tfprep.sources.boxes.merging import distinct_ids
from tfprep.sources.class_names import parse_class_names
from tfprep.sources.formats.yolo_config import YoloConfig
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import text_lines
from tfprep.sources.unread import ignoring

_NAME_LISTS = r"(?:classes\.txt|\.names|\.labels)"

Names: TypeAlias = Mapping[int, str]


class YoloNames:
    """A dataset's lists of class names. If those in several folders differ, classes are joined by name."""

    def __init__(self, root: Listing, config: YoloConfig) -> None:
        self._root = root
        self._class_count = config.class_count
        self.files = [] if config.names else list(root.ending(_NAME_LISTS))
        self._lists: dict[str, Names] = {"`names`": config.names} if config.names else {}
        if config.names:
            _refuse_other_orders(root, config.names, config.where)
        for file in self.files:
            names = parse_class_names(root.read_text(file), root.where(file.path), may_repeat=True)
            self._lists[file.path] = dict(enumerate(names))
        for path, listed in self._lists.items():
            if config.class_count not in (None, len(listed)):
                raise DataError(
                    f"{config.where}: `nc` is {config.class_count}, but {path} has {len(listed)}. "
                    "Correct one of them."
                )
        self._first = next(iter(self._lists.values()), {})
        self._are_alike = all(names == self._first for names in self._lists.values())
        self.has_repeats = self._are_alike and len(set(self._first.values())) < len(self._first)
        """Whether ids share a name, as ImageNet's two cranes do. The labels are then the ids themselves."""

    def __bool__(self) -> bool:
        return bool(self._lists)

    def labels_in(self, folder: str) -> Names | None:
        """Return the label of each id in a folder's label files. None if nothing names them."""
        if self.has_repeats:
            return {number: str(number) for number in self._first}
        if self._are_alike:
            return self._first or None
        nearness = {path: _nearness(folder, path) for path in self._lists}
        nearest = max(nearness.values())
        first, *others = (path for path in nearness if nearness[path] == nearest)
        if any(self._lists[path] != self._lists[first] for path in others):
            raise DataError(
                f"{self._root}: {some_of([first, *others])} list different classes for the labels in "
                f"{folder or 'its top folder'}. Pass over the wrong ones with --ignore."
            )
        return self._lists[first]

    def classes(self) -> list[str]:
        if not self._lists:  # Declaring class 0 says where the numbers start, even if no box has it.
            return [str(number) for number in range(self._class_count or 1)]
        if self.has_repeats:
            return [self._first.get(number, str(number)) for number in range(max(self._first) + 1)]
        return list(dict.fromkeys(name for names in self._lists.values() for name in names.values()))

    def source_ids(self) -> Mapping[str, int]:
        pairs = ((name, number) for names in self._lists.values() for number, name in names.items())
        return distinct_ids(pairs)


def _refuse_other_orders(root: Listing, names: Names, where: str) -> None:
    """Refuse a folder's own list that gives the classes of `data.yaml` other ids. Either may be stale."""
    ids = {plain_name(name): number for number, name in names.items()}
    are_distinct = len(ids) == len(names)
    for file in root.ending(r"/classes\.txt"):
        listed = list(map(plain_name, text_lines(root.read_text(file))))
        listed_ids = [ids.get(name) for name in listed if name]
        if are_distinct and None not in listed_ids and listed_ids != list(range(len(listed_ids))):
            raise DataError(
                f"{where} and {root.where(file.path)} give the same classes different ids. If the first is "
                f"right for all the labels, give {ignoring([file.path])}. If not, remove its `names`, and "
                "put a classes.txt in each folder of labels."
            )


def _nearness(folder: str, path: str) -> tuple[int, int]:
    """Rank a list by the folders that it shares with the labels, and then by how few others it lies in."""
    list_folders = path.split("/")[:-1]
    shared = 0
    for label_folder, list_folder in zip(folder.split("/"), list_folders, strict=False):
        if label_folder != list_folder:
            break
        shared += 1
    return shared, shared - len(list_folders)
