"""Decides the form of the boxes in other people's records, where one list has all four numbers of each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tfprep.box_formats import BoxFormat, are_pixels
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample, read_sampled
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import ShapeRemark
from tfprep.errors import UsageError
from tfprep.images.recipe import Size
from tfprep.sources.boxes.evidence import BoxEvidence
from tfprep.sources.boxes.form import decide_form
from tfprep.sources.entries import BoxForm

# TensorFlow Datasets stores fractions as yxyx. For pixels, records have no convention.
_IN_FRACTIONS = BoxForm("yxyx", rivals=("xyxy", "xywh", "cxcywh"))
_IN_PIXELS = _IN_FRACTIONS._replace(is_unstated=True, has_convention=False)


def with_box_format(profiles: Sequence[Profile], asked: BoxFormat | None) -> list[Profile]:
    """Return the profiles with the form that was `asked` for, or that the splits of each dataset show.

    Raises `DataError` if the form is in doubt, and `UsageError` if one is asked for and no boxes need it.
    """
    by_dataset: dict[str, dict[str, Profile]] = {}
    for profile in filter(_has_one_list, profiles):
        by_dataset.setdefault(profile.data.name, {})[profile.split] = profile
    if asked and not by_dataset:
        raise UsageError(
            "--box-format is for a feature that has all four numbers of each box, and these records have "
            "none. Leave it out."
        )
    forms = {name: asked or _evident_form(list(splits.values())) for name, splits in by_dataset.items()}
    decided = []
    for profile in profiles:
        if _has_one_list(profile):
            profile = profile.with_roles(replace(profile.roles, box_format=forms[profile.data.name]))
        decided.append(profile)
    return decided


def _has_one_list(profile: Profile) -> bool:
    return len(profile.roles.boxes) == 1


def _evident_form(profiles: Sequence[Profile]) -> BoxFormat:
    evidence = _evidence(profiles)
    form = _IN_PIXELS if evidence.in_pixels else _IN_FRACTIONS
    where = f"{profiles[0].data.name}: `{profiles[0].roles.boxes[0]}`"
    chosen = decide_form(form, evidence, where)
    if evidence.in_pixels or chosen != form.assumed:
        warn(ShapeRemark.BOX_FORM, where=where, form=chosen)
    return chosen


def _numbers_and_size(name: str, sample: Sample) -> tuple[Sequence[float], Size]:
    return sample.features([name])[name], sample.size()


def _evidence(profiles: Sequence[Profile]) -> BoxEvidence:
    """Return the numbers of the sampled boxes, with the sizes of their images."""
    box_lists = [np.zeros((0, 4))]
    size_lists = [np.zeros((0, 3, 2))]
    for profile in profiles:
        for numbers, size in read_sampled(profile, partial(_numbers_and_size, profile.roles.boxes[0])):
            if len(numbers) % 4 == 0:
                box_lists.append(np.reshape(numbers, (-1, 4)))
                size_lists.append(np.tile(size, (len(numbers) // 4, 3, 1)))
    boxes = np.concatenate(box_lists)
    sizes = np.concatenate(size_lists)
    in_pixels = are_pixels(boxes)
    evidence = BoxEvidence(
        boxes,
        areas=np.zeros(len(boxes)),
        sizes=sizes if in_pixels else np.ones_like(sizes),
        is_written=np.ones(len(boxes), np.bool_),
        in_pixels=in_pixels,
    )
    return evidence.where(boxes.max(axis=1) > 0)  # The others are padding.
