"""What files and sources of boxes must agree on: class ids, keypoints and image ids."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfprep.errors import DataError, some_of
from tfprep.schema.labels import Skeleton
from tfprep.sources.model import Indices, Part


def distinct_ids(pairs: Iterable[tuple[str, int]]) -> Mapping[str, int]:
    """Map class names to numbers. A name with two numbers, or a number with two names, is left out."""
    distinct = dict.fromkeys(pairs)
    uses = Counter(name_or_number for pair in distinct for name_or_number in pair)
    return {name: number for name, number in distinct if uses[name] == uses[number] == 1}


def agreed_skeleton(skeletons: Mapping[str, Skeleton | None]) -> Skeleton | None:
    """Return the one skeleton of some files or sources. Raise `DataError` if their keypoints differ."""
    distinct: dict[object, tuple[str, Skeleton]] = {}
    for where, skeleton in skeletons.items():
        if skeleton:
            distinct.setdefault((skeleton.names, skeleton.pairs), (where, skeleton))
    if len(distinct) > 1:
        places = sorted(where for where, _ in distinct.values())
        raise DataError(
            f"{some_of(places)} have different keypoints. "
            "Give them the same names in the same order, or convert them apart."
        )
    return next((skeleton for _, skeleton in distinct.values()), None)


def image_id(values: Sequence[bytes]) -> int | None:
    """Return a stored `image/source_id` as a number, if it is one."""
    return int(values[0]) if values and re.fullmatch(rb"0|-?[1-9][0-9]{0,17}", values[0]) else None


def id_shifts(parts: Sequence[Part], owner: Callable[[Part], Hashable]) -> list[int]:
    """Return what to add to each part's ids so that no two owners share one. Earlier owners keep theirs."""
    owned: dict[Hashable, list[Indices]] = {}
    for part in parts:
        if part.ids is not None and len(part):
            owned.setdefault(owner(part), []).append(part.ids)
    groups = {name: np.concatenate(ids) for name, ids in owned.items()}
    highest = max((int(ids.max()) for ids in groups.values()), default=0)
    taken = np.empty(0, np.int64)
    shifts = {}
    for name, ids in groups.items():
        if len(taken) and np.isin(ids, taken).any():
            shifts[name] = highest + 1 - int(ids.min())
            highest = int(ids.max()) + shifts[name]
        else:
            taken = np.concatenate([taken, ids])
    return [shifts.get(owner(part), 0) for part in parts]


def shifted(part: Part, shift: int) -> Part:
    return replace(part, ids=part.ids + shift) if shift and part.ids is not None else part
