"""Split names, and the splits that the names of folders and files give.

Convert's resolver and the reader of other people's records both go by these rules. If some folders or files
are named for splits, one with any other name becomes a split of that name, and is not trained on.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from functools import lru_cache

from tfprep.errors import DataError

DEFAULT_SPLIT = "train"

SPLIT_NAME = re.compile(r"\w[\w.+-]{0,63}")

_WORD = r"trainval|train(?:ing)?|val(?:id(?:ation)?)?|eval(?:uation)?|dev|test(?:ing)?|holdout"
SPLIT_CLUE = f"{_WORD}|t10k"
"""A pattern that occurs, ignoring case, in every name that gives a split."""

_SHORT_TRAIN = re.compile("(?:tr|Tr|TR)(?![a-z])")
FOLDER_CLUE = re.compile(f"(?i:{SPLIT_CLUE})|{_SHORT_TRAIN.pattern}")
"""Occurs in at least one of any folders that give splits."""

SPLIT_WORD_START = re.compile(_WORD)

_YEAR = r"(?:[-_ ]?(?:19|20)\d\d)?"
_SUFFIX = r"(?:set|data|split|images?|imgs?)"
_EXACT = re.compile(rf"({_WORD}){_YEAR}")
_JOINED = re.compile(rf"({_WORD}){_SUFFIX}?{_YEAR}")
_FOLDER = re.compile(
    rf"(?:(?:seg|split|images?|data|final|partial)[-_= ])?((?:{_WORD})\d?)(?:[-_ ]?{_SUFFIX})?{_YEAR}"
)
_TFX_FOLDER = re.compile(rf"Split-({SPLIT_NAME.pattern})")
_TRAIN_AND_VAL = re.compile(r"\btrain(?:ing)? (?:and )?val(?:id(?:ation)?)?\b(?!.*(?:test|split|partition))")
_SERIES = re.compile(r"(.+?)(?:\.\w+)??[-_]\d+-of-\d+.*")
_SHARD_NUMBER = re.compile(r"(?:[-_]\d+|\d{3,})+$")
_GENERIC = re.compile(
    r"all|data(?:set)?|images?|imgs?|jpegimages|photos?|shards?|part|labels?|annotations?|instances|metadata"
)
"""Names that say what a part holds, and not what it is for."""
_SPELLINGS = {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "evaluation": "eval",
    "testing": "test",
}
_SHORT_WORDS = {"tr": "train", "te": "test", "ts": "test", "va": "val", "vd": "val", "vl": "val"}
_SHORT_WORD = re.compile(rf"({'|'.join(_SHORT_WORDS)})(\d?)")


def is_split_word(name: str) -> bool:
    """Return whether a name is only a split's name, with or without a year."""
    return bool(_EXACT.fullmatch(name.lower()))


def same_split(one: str | None, other: str | None) -> bool:
    """Return whether two splits are spellings of one, as `val` and `valid` are."""
    if one is None or other is None:
        return False
    return _SPELLINGS.get(one, one) == _SPELLINGS.get(other, other)


def is_training(split: str) -> bool:
    """Return whether a split is one to train on, as `train`, `trainval` and `training` are."""
    return split.startswith(DEFAULT_SPLIT)


def is_held_out(split: str | None) -> bool:
    return split is not None and not is_training(split)


def is_named_holdout(split: str | None) -> bool:
    """Return whether a split is held out under a usual name, such as `val` or `test_public`."""
    return split is not None and is_held_out(split) and bool(SPLIT_WORD_START.match(split))


def needs_labels(split: str) -> bool:
    """Return whether a split is for training or validation, and so of no use without labels."""
    return is_training(split) or split.startswith(("val", "eval", "dev"))


def checked_split(name: str, where: str, error: type[Exception] = DataError) -> str:
    """Return a split's name in lower case, if it can be part of a file name."""
    name = unicodedata.normalize("NFKC", name).rstrip(".")  # As people type it.
    if not SPLIT_NAME.fullmatch(name):
        raise error(
            f"{where}: {name!r} cannot name a split, because shards are named after it. "
            "Use up to 64 letters, digits, `_`, `-` and `.`."
        )
    return name.lower()


def split_of_folder(path: str) -> str | None:
    """Return the split that a folder such as `Train`, `val2017` or `test_set` is named for."""
    name = _name(path)
    match = _FOLDER.fullmatch(name.lower()) or _TFX_FOLDER.fullmatch(name)
    return match[1].lower() if match else None


def split_of_path(folder: str) -> str | None:
    """Return the split of the innermost folder on a path that is named for one."""
    for name in reversed(folder.split("/")):
        split = split_of_folder(name)
        if split:
            return split
    return None


@lru_cache(maxsize=1024)  # Without their digits, most images of a source have the same few names.
def split_of_name(name: str) -> str | None:
    """Return the split in a file's name, such as `instances_val2017.json` or `trainLabels.csv`."""
    splits = {_split_of_word(word) for word in _words(name)} - {None}
    return splits.pop() if len(splits) == 1 else None


def joins_train_and_val(name: str) -> bool:
    """Return whether a name spells `trainval` as two words. A `train_val_split` divides them instead."""
    return bool(_TRAIN_AND_VAL.search(" ".join(_words(name))))


def split_of_file(path: str) -> str | None:
    """Return the split in a file's name, or else in the folders above it."""
    folder, _, name = path.rpartition("/")
    return split_of_name(name) or split_of_path(folder)


def splits_of_siblings(names: Collection[str], classes: Container[str] | None = None) -> dict[str, str]:
    """Return the splits of those sibling folders that are named for one.

    `cars_train` is a split only if a sibling such as `cars_test` exists. If `classes` is given, any other
    folder with a held-out split in its name is a split too. Among class folders, a class named `train` is not
    a split.
    """
    named: dict[str, str] = {}
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        split = split_of_folder(name)
        if split:
            named[name] = split
        else:
            split = split_of_name(name)
        if split:
            families[without_split(name)][name] = split
    for family in families.values():
        if len(set(family.values())) > 1:
            named |= family
    named |= _splits_by_short_words([name for name in names if name not in (classes or ())])
    if classes is None:
        return named
    for name in set(names).difference(named):
        split = split_of_name(name)
        if split and is_held_out(split) and name not in classes:
            named[name] = split if len(names) == 1 else _as_split_name(name)
    if any(name in classes for name in names if name not in named):
        return {name: split for name, split in named.items() if name not in classes}
    return named


def without_split(name: str) -> str:
    """Return the words of a split's folder other than the split: `cars` for `cars_train` or `cars_tr`."""
    split_of = _split_of_word if split_of_name(name) else _split_of_short_word
    return "_".join(word for word in _words(name) if not split_of(word))


def splits_of_folders(
    folders: Collection[str], classes: Container[str] | None = None
) -> dict[str, str | None]:
    """Return the split of each folder of samples, by its path. A folder in `classes` names no split."""

    def name_unless_class(path: str) -> str | None:
        name = _name(path)
        return None if classes is not None and name in classes else name

    return with_other_names(_named_folders(folders, classes), name_unless_class)


def splits_of_files(paths: Collection[str]) -> dict[str, str | None]:
    """Return the split of each file of samples, by its path.

    If a file's name and its folder give different splits, the held-out one wins.
    """
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        by_folder[path.rpartition("/")[0]].append(path)
    folder_splits = _named_folders(by_folder, None)
    splits: dict[str, str | None] = {}
    part_names: dict[str, str] = {}
    for folder, siblings in by_folder.items():
        series = _Series([_name(path) for path in siblings])
        for path in siblings:
            candidates = filter(None, (series.split(_name(path)), folder_splits[folder]))
            splits[path] = max(candidates, key=is_held_out, default=None)
            part_names[path] = series.part_name(_name(path))
    return with_other_names(splits, lambda part: part_names.get(part, _name(part)))


def with_other_names(
    splits: Mapping[str, str | None], name_of: Callable[[str], str | None]
) -> dict[str, str | None]:
    """Fill in the paths that have no split, if any other path has one.

    Such a path is named after its outermost folder (or the file itself) that holds no named split, as spelled
    by `name_of`. If no split is for training, a generic name such as `images` stays None, so that it can
    become train.
    """
    named = [path for path, split in splits.items() if split]
    if not named:
        return dict(splits)
    holding_splits = {part for path in named for part in parts_of(path)}
    has_train = any(split and is_training(split) for split in splits.values())

    def other_name(path: str) -> str | None:
        for part in parts_of(path):
            if part not in holding_splits:
                name = _as_split_name(name_of(part) or "") if part else ""
                if joins_train_and_val(name):
                    return "trainval"
                may_be_train = _GENERIC.fullmatch(name) and not has_train
                return name if name and not may_be_train else None
        return None

    return {path: split or other_name(path) for path, split in splits.items()}


class _Series:
    """The names of the files in one folder, such as `pets-train-00000-of-00002.tfrecord`."""

    def __init__(self, names: Collection[str]) -> None:
        self._stems = set(map(_stem, names))
        trains = (stem for stem in self._stems if re.fullmatch("(?:.*[-_])?train", stem))
        self._prefixes = sorted((stem.removesuffix("train") for stem in trains), key=len, reverse=True)

    def part_name(self, name: str) -> str:
        """Return a file's name without its number, its extension, and the prefix of train's files."""
        return _stem(name).removeprefix(self._prefix(name))

    def split(self, name: str) -> str | None:
        part = self.part_name(name)
        last = part.rpartition("-")[2]
        is_numbered = _SERIES.fullmatch(name)
        if is_numbered and is_split_word(last):
            return split_of_name(last)
        start = len(self._prefix(name))
        split = split_of_name(re.sub(r"(?<!t1)(?<!t)\d+", " ", name[start:]))
        # `train_extra` is more of train, but `test_hard` beside `test` is a split of its own.
        has_namesake = f"{self._prefix(name)}{split}" in self._stems
        if is_numbered and is_held_out(split) and has_namesake:
            return _as_split_name(part)
        return split

    def _prefix(self, name: str) -> str:
        return next((prefix for prefix in self._prefixes if _stem(name).startswith(prefix)), "")


def _named_folders(folders: Collection[str], classes: Container[str] | None) -> dict[str, str | None]:
    """Return, for each folder, the split of the innermost folder on its path that is named for one."""
    children: dict[str, set[str]] = defaultdict(set)
    for folder in folders:
        for part in parts_of(folder):
            parent, _, name = part.rpartition("/")
            children[parent].add(name)
    named = {parent: splits_of_siblings(names, classes) for parent, names in children.items()}
    splits: dict[str, str | None] = dict.fromkeys(folders)
    for folder in folders:
        for part in parts_of(folder):
            parent, _, name = part.rpartition("/")
            splits[folder] = named[parent].get(name, splits[folder])
    return splits


def _splits_by_short_words(names: Collection[str]) -> dict[str, str]:
    """Return the splits of folders that differ only in a short word, as `imagesTr` and `imagesTs` do.

    Such words are also codes of languages and countries. So they must come with another word, include both
    train and test, and have no sibling with some other code in their place.
    """
    if not any(map(_SHORT_TRAIN.search, names)):
        return {}
    families: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        words = _words(name)
        for place, word in enumerate(words if len(words) > 1 else []):
            families[(*words[:place], "*", *words[place + 1 :])][name] = word
    splits: dict[str, str] = {}
    for family in families.values():
        named = {
            name: _split_of_short_word(word) or _split_of_word(word) or "" for name, word in family.items()
        }
        has_test = any(split.startswith("test") for split in named.values())
        if "tr" in family.values() and has_test and all(named.values()):
            splits |= named
    return splits


def parts_of(path: str) -> Iterator[str]:
    """Yield `a`, `a/b` and `a/b/c` for `a/b/c`."""
    names = path.split("/") if path else []
    for depth in range(1, len(names) + 1):
        yield "/".join(names[:depth])


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _stem(name: str) -> str:
    """Return a file's name in lower case, without its number and its extension."""
    series = _SERIES.fullmatch(name)
    if series:
        return series[1].lower()
    return _SHARD_NUMBER.sub("", name.lower().partition(".")[0])


def _words(name: str) -> list[str]:
    """Cut a name at its punctuation and its capitals."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    # As in `course_evaluation_forms`, this word is no split in the middle of a name.
    spaced = re.sub(r"(?<=[a-z][-_ ])evaluation(?=[-_ ][a-z])", "", spaced)
    return re.findall(r"[^\W_]+", spaced)


def _split_of_word(word: str) -> str | None:
    match = _JOINED.fullmatch("test" if word == "t10k" else word)
    return match[1] if match else None


def _split_of_short_word(word: str) -> str | None:
    match = _SHORT_WORD.fullmatch(word)
    return _SHORT_WORDS[match[1]] + match[2] if match else None


def _as_split_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", name.lower()).strip("_.+-")[:64]
