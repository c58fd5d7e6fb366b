"""Finds the one value range of a dataset: from the flag, the lock file, the dataset in OUT, or the images.

Most sources have no image of more than 8 bits, and are not read to find that out. Encoding stops at the first
such image that it meets without a range, and only then are the files measured. Arrays are scaled before the
plan is made, so the files beside those that need a range are measured at once.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from xxhash import xxh3_128

from tfprep.converter.history.receipts import Receipt
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.planner import ConvertPlan
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.dataset.manifest import Manifest
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import EncodeRemark
from tfprep.errors import DataError, UsageError
from tfprep.images.picture import BLANK, FROM_TIFF, NO_SUCH_BANDS
from tfprep.images.prepare import measure_file
from tfprep.images.recipe import Bands, Recipe, ValueRange, parse_value_range
from tfprep.images.values import Extent
from tfprep.sources.items import NumberRows
from tfprep.sources.model import ImageFiles, Items, Source

_LEAST_SPAN = 1 / 128  # Of the range, which is two grey levels.
_MOST_OVERSHOOT = 0.05  # Of the range. New images nearly always pass a range that was fitted to the old ones.


def earlier_range(locked: Recipe | None, old: Manifest | None, options: ConvertOptions) -> ValueRange | None:
    """Return the range from the lock file, else from OUT. Skip one that was measured on other bands."""
    in_out = old.recipe if old else None
    for recipe in locked, in_out:
        if recipe and recipe.bands == options.recipe.bands:
            return recipe.value_range
    return None


def with_scaled_arrays(
    source: Source,
    options: ConvertOptions,
    old_range: ValueRange | None,
    new_survey: Callable[[Selection], SampleSurvey],
) -> tuple[Source, ValueRange | None]:
    """Return the source with its arrays scaled to 8 bits, and the range if it is known without the files."""
    stated = options.recipe.value_range
    bands = options.recipe.bands
    known = stated or old_range
    arrays = [part.items for part in source.parts if isinstance(part.items, NumberRows)]
    if not any(bands or rows.needs_converting for rows in arrays):
        return source, known
    from tfprep.sources.array_pixels import with_array_pixels

    samples = Selection.whole(source.parts)
    measure_files = partial(_file_extents, new_survey(samples), _files(samples), bands, options.max_pixels)
    source, value_range, extent = with_array_pixels(
        source, bands, known, is_stated=bool(stated), measure_files=measure_files
    )
    if extent and old_range and not stated:
        _require_fit(extent, old_range)
    return source, value_range


def with_known_range(plan: ConvertPlan, value_range: ValueRange | None, *, is_inherited: bool) -> ConvertPlan:
    """Give the plan this range, or else the one that an interrupted run measured on the same files."""
    if plan.settings.schema is None:
        return plan
    if value_range is None:
        return _with_range(plan, _measured_before(plan))
    if is_inherited:
        _require_fit(_extent(plan, _new_files(plan)), value_range)
    return _with_range(plan, value_range)


def with_measured_range(plan: ConvertPlan) -> ConvertPlan:
    """Measure all the source's files, so that a trial with `--limit` finds the range of the whole."""
    value_range = _extent(plan, _files(plan.survey.samples)).value_range()
    if plan.history.drafts.is_writable:
        key = _files_key(plan, str(value_range))
        plan.history.drafts.value_range.write_bytes(f"{key} {value_range}".encode())
    return _with_range(plan, value_range)


def report_decoding(plan: ConvertPlan, receipts: Iterable[Receipt]) -> None:
    """Tell the user the range, and refuse a `--bands` that had no effect."""
    recipe = plan.settings.recipe
    if recipe.value_range:
        warn(EncodeRemark.VALUES_SCALED, value_range=str(recipe.value_range))
    if not recipe.bands or any(isinstance(part.items, NumberRows) for part in plan.survey.samples.parts):
        return
    reasons = {note.reason for receipt in receipts for note in receipt.stats.notes}
    if reasons.isdisjoint([FROM_TIFF, NO_SUCH_BANDS, BLANK]):
        raise UsageError("--bands is for TIFFs and arrays, and this source has neither. Leave it out.")


def _with_range(plan: ConvertPlan, value_range: ValueRange | None) -> ConvertPlan:
    settings = plan.settings
    manifest = plan.manifest
    recipe = replace(settings.recipe, value_range=value_range)
    if manifest.recipe is settings.recipe:  # Records that are converted anew keep their originals' range.
        manifest = replace(manifest, recipe=recipe)
    return replace(plan, settings=replace(settings, recipe=recipe), manifest=manifest)


def _files(samples: Selection) -> Selection:
    is_file = [np.full(len(part), isinstance(part.items, ImageFiles)) for part in samples.parts]
    return samples[samples.gather(is_file)]


def _new_files(plan: ConvertPlan) -> Selection:
    """Return the files that will be stored, and that OUT does not hold yet."""
    order = np.sort(np.concatenate([split.samples.order for split in plan.splits.values()]))
    files = _files(plan.survey.samples[order])
    stored = plan.history.out.stored
    if stored is None:
        return files
    return files[~np.isin(plan.survey.digests(files, "finding changes"), stored.digests)]


def _extent(plan: ConvertPlan, files: Selection) -> Extent:
    settings = plan.settings
    return Extent.joined(_file_extents(plan.survey, files, settings.recipe.bands, settings.max_pixels))


def _file_extents(
    survey: SampleSurvey, files: Selection, bands: Bands | None, max_pixels: int
) -> list[Extent]:
    """Return the extent of each file that has more than 8 bits."""
    extents = survey.measure(files, "measuring values", partial(_file_extent, bands, max_pixels))
    return [extent for extent in extents if isinstance(extent, Extent)]


def _file_extent(bands: Bands | None, max_pixels: int, items: Items, data: bytes) -> Extent | None:
    return measure_file(data, bands, max_pixels)


def _measured_before(plan: ConvertPlan) -> ValueRange | None:
    file = plan.history.drafts.value_range
    if not file.exists():
        return None
    key, _, text = file.read_bytes().decode(errors="replace").partition(" ")
    return parse_value_range(text) if key == _files_key(plan, text) else None


def _files_key(plan: ConvertPlan, value_range: str) -> str:
    """Return a digest of a range and of all that it was measured on."""
    state = xxh3_128(ascii((value_range, plan.settings.recipe.bands, plan.settings.max_pixels)).encode())
    for part in plan.survey.samples.parts:
        state.update(part.items.identity())
    return state.hexdigest()


def _require_fit(extent: Extent, kept: ValueRange) -> None:
    """Raise `DataError` if the dataset's range would clip new values, or leave them almost blank."""
    low, high = extent.span
    if extent.has_floats and 0 < high - low < _LEAST_SPAN * (kept.high - kept.low):
        raise DataError(
            f"New images have values from {low:g} to {high:g}, and would be almost blank in the dataset's "
            f"range of {kept}. Save them on the scale of the others, or give --value-range {kept} to store "
            "them so."
        )
    margin = _MOST_OVERSHOOT * (kept.high - kept.low)
    if not extent.ends or (low >= kept.low - margin and high <= kept.high + margin):
        return
    both = extent._replace(ends=(min(low, kept.low), max(high, kept.high)))
    wider = str(both.value_range())
    raise DataError(
        f"New images have values from {low:g} to {high:g}, beyond the dataset's range of {kept}. To scale "
        f"all anew, give --value-range {wider}, and train and export again. To clip them, give "
        f"--value-range {kept}."
    )
