"""`tfprep predict`, which prints each row as CSV or as JSON."""

import csv
import io
import json
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import count
from typing import TYPE_CHECKING, Any

from tfprep.cli import output
from tfprep.cli.manual import JSON, OUTPUT_PANEL, QUIET, SHOW_VERSION, argument, option
from tfprep.dataset.losses import OnBad
from tfprep.errors import counted
from tfprep.reports.extract import ExtractFormat
from tfprep.text import for_json, printable, spreadsheet_cell

if TYPE_CHECKING:
    from tfprep.reports.predict.api import PredictRun
    from tfprep.reports.predict.rows import PredictionRow

EXAMPLE = "tfprep predict build/serving new-photos/ --out answers.html > answers.csv"

_COLUMNS = {
    "classify": ("class", "class_id", "score"),
    "detect": ("count", "classes", "scores", "boxes"),
    "segment": ("pixels",),
}
_SEVERAL_LABELS = ("labels", "label_scores")


def command(
    export: str = argument("EXPORT", "A version, or a base for its newest version."),
    paths: list[str] = argument("PATH...", "Images, folders, archives or records."),
    split: str | None = option("Input", "NAME", "Of a dataset, this split alone."),
    out: str | None = option(OUTPUT_PANEL, "FILE", "Draw the answers in this .html or .png file."),
    on_bad: OnBad = option(
        "Input", "ACTION", "auto fails if over 5% of the images are bad; skip has no limit; fail.", "auto"
    ),
    save: str | None = option(
        OUTPUT_PANEL, "DIR", "Write the images with their answers, for convert to read."
    ),
    format: ExtractFormat | None = option(
        OUTPUT_PANEL,
        "NAME",
        "The layout of --save: folder, table, coco or yolo. Default: the simplest that fits.",
    ),
    min_score: float | None = option(
        OUTPUT_PANEL, "F", "Leave out the boxes that score less, and with --save the classes too."
    ),
    as_json: bool = JSON,
    quiet: bool = QUIET,
    version: bool = SHOW_VERSION,
) -> None:
    from tfprep.reports.predict.api import PredictOptions, PredictRun

    run = PredictRun(export, paths, PredictOptions(split, out, on_bad, save, format, min_score))
    numbers = count()

    def show(row: "PredictionRow") -> None:
        # The files are wanted even if stdout's reader has gone.
        with output.until_the_pipe_closes() if out or save else nullcontext():
            if as_json:
                output.json_result(for_json(row))
            else:
                _show_csv(row, run, with_header=not next(numbers))

    with output.progress("images", quiet=quiet, in_bytes=["unpacking"]) as progress:
        warnings, saved = run.answer_all(show, progress)
    if saved and not quiet:
        output.note(f"Saved {counted(sum(saved.splits.values()), 'image')} in the {saved.format} layout.")
        output.note(f"Correct the answers, and then: {saved.convert_command}")
    output.warn(warnings)


def _show_csv(row: "PredictionRow", run: "PredictRun", *, with_header: bool) -> None:
    answer = _SEVERAL_LABELS if run.card.multi_label else _COLUMNS.get(run.card.task or "", run.outputs)
    columns = ["file", *answer, "error"]
    if with_header:
        output.result(_csv_line(columns))
    cells = row if "error" in row else _summarised(row, run)
    output.result(_csv_line([cells.get(column, "") for column in columns]))


def _summarised(row: "PredictionRow", run: "PredictRun") -> "PredictionRow":
    """Add the columns that stand for outputs too large for a cell."""
    if run.card.task == "classify":
        return row | {"class": row["classes"][0], "class_id": row["class_ids"][0], "score": row["scores"][0]}
    if run.card.task == "segment":
        from tfprep.dataset.sample import mask_classes
        from tfprep.images.id_maps import read_ids

        counts = mask_classes(read_ids(row["mask_bytes"]), run.card.class_list)
        return row | {"pixels": {label.name: count for label, count in counts.items()}}
    return row


def _csv_line(values: Sequence[Any]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, int | float):
            return str(value)
        text = value if isinstance(value, str) else json.dumps(for_json(value), ensure_ascii=False)
        return spreadsheet_cell(printable(text))

    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(map(cell, values))
    return line.getvalue()
