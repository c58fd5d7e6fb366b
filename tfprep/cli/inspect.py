"""`tfprep inspect`."""

import typer

from tfprep.cli import output
from tfprep.cli.manual import JSON, OUTPUT_PANEL, QUIET, SHOW_VERSION, argument, option, switch
from tfprep.diagnostics import collecting
from tfprep.errors import UsageError

EXAMPLE = "tfprep inspect 'downloads/*.tfrecord'"

_RECORDS = "Records"


def command(
    paths: list[str] = argument(
        "PATH...", "A dataset; TFRecord files, directories or quoted globs; or a model."
    ),
    split: str | None = option(_RECORDS, "NAME", "Describe this split alone."),
    samples: int = option(_RECORDS, "N", "How many records to show.", 2),
    full: bool = switch(
        _RECORDS, "--full", "Take features and image sizes from every record, not from some thousands."
    ),
    stats: bool = switch(
        _RECORDS,
        "--stats",
        "Measure each channel's mean and deviation, and class weights, on train or --split.",
    ),
    snippet: bool = switch(OUTPUT_PANEL, "--snippet", "Print tf.data code that reads the records."),
    as_json: bool = JSON,
    quiet: bool = QUIET,
    version: bool = SHOW_VERSION,
) -> None:
    if snippet and stats:
        raise UsageError("--snippet prints only code, with no room for --stats. Run them one at a time.")
    if snippet:
        _show_snippet(paths, split, as_json)
        return
    from tfprep.reports.api import inspect
    from tfprep.reports.inspect.records import RecordInspection

    with output.progress("records", quiet=quiet) as progress:
        found = inspect(paths, split=split, samples=samples, full=full, stats=stats, progress=progress)
    with output.until_the_pipe_closes():  # A fault exits 1 all the same.
        if as_json:
            output.json_result(found.to_json())
        elif isinstance(found, RecordInspection):
            from tfprep.cli.record_views import show_records

            show_records(found)
        else:
            from tfprep.cli.model_views import show_inspection

            show_inspection(found)
    output.warn(found.warnings)
    if isinstance(found, RecordInspection) and found.faults:
        output.error(
            f"{found.faults[0]} Only intact records are described. `tfprep verify` lists every fault."
        )
        raise typer.Exit(1)


def _show_snippet(paths: list[str], split: str | None, as_json: bool) -> None:
    from tfprep.dataset.resolve import locate_all, open_data
    from tfprep.reports.api import model_among
    from tfprep.reports.inspect.snippet import tf_data_snippet

    model = model_among(locate_all(paths))
    if model:
        raise UsageError(f"--snippet is for records, and {model} is a model. Leave it out.")
    with collecting() as warnings:
        code = tf_data_snippet(open_data(paths), split)
    output.warn(warnings)
    if as_json:
        output.json_result({"snippet": code})
    else:
        output.result(code)
