"""`tfprep.inspect` and `tfprep.verify`, which each take either records or a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tfprep.arguments import checked_arguments
from tfprep.dataset.resolve import DataArg, locate_all, open_data
from tfprep.diagnostics import collecting
from tfprep.errors import UsageError, require_at_least
from tfprep.models.find import find_onnx, is_model
from tfprep.progress import Progress
from tfprep.reports.verify.records import RecordVerification, verify_records
from tfprep.scoring.metrics import ScoringOptions, gates_of
from tfprep.storage.locate import locate
from tfprep.storage.location import Location, PathArg

if TYPE_CHECKING:
    from tfprep.reports.inspect.model import ModelInspection
    from tfprep.reports.inspect.records import RecordInspection
    from tfprep.reports.verify.model import ModelVerification


@checked_arguments
def inspect(
    path: DataArg,
    *,
    split: str | None = None,
    samples: int = 2,
    full: bool = False,
    stats: bool = False,
    progress: Progress | None = None,
) -> "RecordInspection | ModelInspection":
    """Describe a dataset, any TFRecord files, a SavedModel or an ONNX model.

    The options are for records: `split` describes one split alone, and `samples` is how many records to
    show. Counts are always exact. Features and image sizes come from some thousands of records, or with
    `full` from all of them. `stats` decodes every image of `split`, by default train, for each channel's
    mean and deviation and the class weights.
    """
    require_at_least("--samples", samples, 0)
    places = locate_all(path)
    model = model_among(places)
    if model:
        from tfprep.reports.inspect.model import inspect_model

        if stats:
            raise UsageError(f"--stats is for records, and {model} is a model. Leave it out.")
        with collecting() as warnings:
            model_inspection = inspect_model(model)
        return replace(model_inspection, warnings=tuple(warnings))
    from tfprep.reports.inspect.records import inspect_records

    with collecting() as warnings:
        inspection = inspect_records(
            open_data(places), split=split, samples=samples, full=full, stats=stats, progress=progress
        )
    return replace(inspection, warnings=tuple(warnings))


@checked_arguments
def verify(
    path: DataArg,
    *,
    images: bool = False,
    leaks: bool = False,
    data: "DataArg | None" = None,
    split: str | None = None,
    min_accuracy: float | None = None,
    min_f1: float | None = None,
    min_map: float | None = None,
    min_miou: float | None = None,
    max_mae: float | None = None,
    match_ids: bool = False,
    out: "PathArg | None" = None,
    rows: "PathArg | None" = None,
    progress: Progress | None = None,
) -> "RecordVerification | ModelVerification":
    """Check a dataset, any TFRecord files or a model. A fault is returned, not raised: see `ok`.

    For records, every checksum is checked, and against a manifest also counts, sizes, indexes, and missing
    or extra shards. `images` also decodes each record and checks it against its manifest.
    `split` checks one split alone. `leaks` looks for the same picture in two splits, and `out` draws them.
    A model is run on a split of `data`. It must pass the gates, or without any do better than one fixed
    answer. `out` draws its mistakes, and `rows` is a file for a line of JSON about each record.
    """
    scoring = ScoringOptions(split, gates_of(min_accuracy, min_f1, min_map, min_miou, max_mae), match_ids)
    out_file = None if out is None else locate(out)
    places = locate_all(path)
    model = model_among(places)
    if model:
        from tfprep.reports.verify.model import verify_model

        if images or leaks:
            flag = "--images" if images else "--leaks"
            raise UsageError(f"{flag} is for records, and {model} is a model. Run it on some with --data.")
        rows_file = None if rows is None else locate(rows)
        return verify_model(
            model, data=data, scoring=scoring, out=out_file, rows=rows_file, progress=progress
        )
    model_flags = {"--data": data is not None, "--match-ids": match_ids, "--rows": rows is not None}
    model_flags |= {metric.flag: True for metric in scoring.gates}
    for flag, is_given in model_flags.items():
        if is_given:
            raise UsageError(
                f"{flag} is for a SavedModel or an ONNX model, and there is none at "
                f"{places[0]}. Give the directory that export printed."
            )
    if out is not None and not leaks:
        raise UsageError("--out shows leaks, or a model's mistakes. Add --leaks.")
    if not leaks:
        return verify_records(places, split=split, images=images, progress=progress)
    if split is not None:
        raise UsageError("--leaks compares the splits with each other. Leave out --split.")
    from tfprep.reports.drawing.file import DrawingFile
    from tfprep.reports.verify.leaks import verify_leaks

    drawing = DrawingFile(out_file) if out_file else None
    checked = verify_records(places, split=None, images=images, progress=progress)
    return verify_leaks(places, checked, drawing, progress) if checked.ok else checked


def model_among(places: Sequence[Location]) -> Location | None:
    """Return the model among the paths, or None if they are records. A model must be the only path."""
    for place in places:
        if is_model(place) or find_onnx(place):
            if len(places) > 1:
                raise UsageError(
                    f"{place} is a model, and other paths are given too. Give one model by itself."
                )
            return place
    return None
