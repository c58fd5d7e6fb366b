"""Parses Ultralytics' `data.yaml`, which names the classes, the splits and the keypoints."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from tfprep.dataset.splits import checked_split, is_split_word
from tfprep.errors import DataError
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.labels import PERSON, Skeleton
from tfprep.sources.objects import MAX_KEYPOINTS
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import tidied, trimmed
from tfprep.storage.files import File
from tfprep.text import is_natural_number

MAX_YAML_BYTES = 4 * 10**6
MAX_YAML_DEPTH = 32
MAX_CLASSES = 10**6

_NULLS = ("", "~", "null", "None")


class Pose(NamedTuple):
    """The keypoints that follow the box in each row."""

    points: int
    width: int
    """The numbers for each point: x and y, and with 3 a visibility."""


@dataclass(frozen=True)
class YoloConfig:
    """The contents of a dataset file. The defaults are for a dataset without one."""

    where: str = ""
    names: Mapping[int, str] | None = None
    class_count: int | None = None
    root: str = ""
    splits: Mapping[str, list[str]] = field(default_factory=dict)
    """The folders or list files of each split, as written."""
    pose: Pose | None = None
    flip_order: object = None
    """`flip_idx` as written. It is checked only if the keypoints are kept."""
    point_names: object = None
    """`kpt_names` as written. It is checked only if the keypoints are kept."""
    has_masks: bool = False
    """Whether it names a folder of semantic masks."""
    mask_ids: Mapping[int, int] = field(default_factory=dict)
    """Its `label_mapping`: the class id for each value in the masks that is not its own id."""

    @classmethod
    def read(cls, listing: Listing, file: File) -> Self:
        where = listing.where(file.path)
        text = listing.read_document(file, MAX_YAML_BYTES)
        stored = _load(text.rstrip("\x1a").replace("\xa0", " "), where)
        if not isinstance(stored, dict) or not stored.keys() & {"names", "nc", "train"}:
            raise DataError(f"{where}: it has no `names`. List the classes, as in `names: [cat, dog]`.")
        roots = _places(stored.get("path", ""), f"{where}: `path`")
        return cls(
            where=where,
            names=_names(stored["names"], where) if "names" in stored else None,
            class_count=_class_count(stored.get("nc"), where),
            root=roots[0] if roots else "",
            splits=_splits(stored, where),
            pose=_pose(stored.get("kpt_shape"), where),
            flip_order=stored.get("flip_idx"),
            point_names=stored.get("kpt_names"),
            has_masks=stored.get("masks_dir", "") not in _NULLS,
            mask_ids=_mask_ids(stored.get("label_mapping", ""), where),
        )

    def skeleton(self, count: int) -> Skeleton:
        """Return the keypoints' names and pairs. `flip_idx` gives the pairs, or else the names do."""
        names = self._point_names(count)
        if not isinstance(self.flip_order, list) or not self.flip_order:
            return Skeleton.of_names(names or list(map(str, range(count))))
        order = _whole_numbers(self.flip_order)
        is_permutation = sorted(order) == list(range(count))
        if not is_permutation or any(order[mirror] != index for index, mirror in enumerate(order)):
            raise DataError(
                f"{self.where}: `flip_idx` does not pair the {count} keypoints. For each, give the number "
                "from 0 of its mirror image, or its own."
            )
        if order == PERSON.mirrored and names in ((), PERSON.names):
            return PERSON
        pairs = tuple((index, mirror) for index, mirror in enumerate(order) if index < mirror)
        return Skeleton(names or tuple(map(str, range(count))), pairs=pairs)

    def _point_names(self, count: int) -> tuple[str, ...]:
        """Return the names that all classes give their points, or none if they differ."""
        if not self.point_names:
            return ()
        stored = self.point_names
        lists: list[Any] = list(stored.values()) if isinstance(stored, dict) else [stored]
        for names in lists:
            is_text_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
            if not is_text_list or len(names) != count:
                raise DataError(
                    f"{self.where}: `kpt_names` does not name the {count} keypoints of `kpt_shape`. "
                    "Correct one of them."
                )
        if any(names != lists[0] for names in lists):
            return ()
        return tuple(map(tidied, lists[0]))


def _load(text: str, where: str) -> object:
    """Return the parsed YAML. Raises `DataError` if it is malformed, nests too deeply or has tags."""
    import yaml

    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH:
                raise DataError(
                    f"{where}: it nests deeper than the limit of {MAX_YAML_DEPTH}. Check the file."
                )
            tag = getattr(event, "tag", None)
            if tag:
                raise DataError(
                    f"{where}: it has the YAML tag {tag}, and tags are not expanded. Write plain values."
                )
        # This loader makes only text, lists and mappings, so the classes `no` and `007` keep their names.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        if mark:
            cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}"
        else:
            cause = str(error).partition("\n")[0]
        raise DataError(f"{where}: not valid YAML ({cause}). Correct the file.") from error


def _names(stored: object, where: str) -> dict[int, str]:
    if isinstance(stored, list):
        stored = dict(enumerate(stored))
    if not isinstance(stored, dict) or not stored:
        raise DataError(f"{where}: `names` lists no classes. Write it as `names: [cat, dog]`.")
    names = {}
    for key, name in stored.items():
        if not (str(key).isdecimal() and len(str(key)) < 10 and isinstance(name, str) and trimmed(name)):
            raise DataError(
                f"{where}: entry {key} of `names` is not a class id with a name. Write it as `0: cat`."
            )
        names[int(key)] = tidied(name)
    return names


def _splits(stored: Mapping[str, object], where: str) -> dict[str, list[str]]:
    """Return each split's folders and lists. `extract` writes `splits` for names that Ultralytics lacks."""
    named = stored.get("splits")
    if not isinstance(named, dict) or not all(isinstance(place, str) for place in named.values()):
        named = {key.lower(): value for key, value in stored.items() if is_split_word(key)}
    splits = {split: _places(value, f"{where}: `{split}`") for split, value in named.items()}
    return {checked_split(split, where): places for split, places in splits.items() if places}


def _mask_ids(stored: object, where: str) -> dict[int, int]:
    if stored in _NULLS:
        return {}
    fault = DataError(
        f"{where}: `label_mapping` does not give class ids for the masks' values. "
        "Write its lines as `7: 0` or `0: ignore_label`."
    )
    if not isinstance(stored, dict):
        raise fault
    ids = {}
    for value, number in stored.items():
        if value.startswith("-"):  # Cityscapes lists -1, which no mask holds.
            continue
        class_id = str(IGNORE) if number in ("ignore_label", *_NULLS) else number
        pair = _whole_numbers([value, class_id])
        if not pair or pair[1] > IGNORE:
            raise fault
        ids[pair[0]] = pair[1]
    return ids


def _places(stored: object, where: str) -> list[str]:
    places: list[Any] = stored if isinstance(stored, list) else [stored]
    if not all(isinstance(place, str) for place in places):
        raise DataError(f"{where} is not a path or a list of paths. Correct it.")
    return [place.replace("\\", "/") for place in places if place not in _NULLS]


def _whole_numbers(stored: object) -> list[int]:
    """Return a list's numbers, or nothing if it holds anything else."""
    texts = stored if isinstance(stored, list) else []
    are_numbers = all(isinstance(text, str) and is_natural_number(text) for text in texts)
    return list(map(int, texts)) if are_numbers else []


def _class_count(stored: object, where: str) -> int | None:
    numbers = _whole_numbers([stored])
    if not numbers:
        return None
    [count] = numbers
    if count > MAX_CLASSES:
        raise DataError(f"{where}: `nc` is {count}, and the limit is {MAX_CLASSES:,}. Check the file.")
    return count


def _pose(stored: object, where: str) -> Pose | None:
    if not stored:
        return None
    shape = _whole_numbers(stored)
    if len(shape) != 2 or not 0 < shape[0] <= MAX_KEYPOINTS or shape[1] not in (2, 3):
        raise DataError(
            f"{where}: `kpt_shape` is not the number of keypoints (up to {MAX_KEYPOINTS:,}) and then 2 or 3. "
            "Write it as `kpt_shape: [17, 3]`."
        )
    return Pose(*shape)
