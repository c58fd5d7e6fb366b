"""`tfprep verify`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from tfprep.cli import gates, output
from tfprep.cli.manual import JSON, OUTPUT_PANEL, QUIET, SHOW_VERSION, argument, option, switch
from tfprep.errors import counted
from tfprep.text import byte_size, printable

if TYPE_CHECKING:
    from tfprep.reports.verify.records import RecordVerification

EXAMPLE = "tfprep verify build/data --images"

_CHECKS = "What to check"
_MOST_FAULTS_SHOWN = 30


def command(
    paths: list[str] = argument(
        "PATH...", "A dataset; TFRecord files, directories or quoted globs; or a model."
    ),
    images: bool = switch(_CHECKS, "--images", "Decode every record too, and hold it to the manifest."),
    leaks: bool = switch(_CHECKS, "--leaks", "Look for the same picture in two splits."),
    split: str | None = option(
        _CHECKS, "NAME", "The one split to check. A model runs on val, else test, else the only one."
    ),
    data: list[str] | None = option(
        _CHECKS, "DATA", "Run the model on these records, and score it. Repeats."
    ),
    min_accuracy: float | None = gates.MIN_ACCURACY,
    min_f1: float | None = gates.MIN_F1,
    min_map: float | None = gates.MIN_MAP,
    min_miou: float | None = gates.MIN_MIOU,
    max_mae: float | None = gates.MAX_MAE,
    match_ids: bool = gates.MATCH_IDS,
    out: str | None = option(
        OUTPUT_PANEL, "FILE", "Draw the leaks, or a model's mistakes, in this .html or .png file."
    ),
    rows: str | None = option(
        OUTPUT_PANEL, "FILE", "Write each record's label, answer and loss as JSON Lines, worst first."
    ),
    as_json: bool = JSON,
    quiet: bool = QUIET,
    version: bool = SHOW_VERSION,
) -> None:
    options = dict(locals())
    for name in "paths", "data", "as_json", "quiet", "version":
        del options[name]

    from tfprep.reports.api import verify
    from tfprep.reports.verify.records import RecordVerification

    with output.progress("records", quiet=quiet, in_bytes=["verifying", "weights"]) as progress:
        found = verify(paths, data=data or None, **options, progress=progress)
    with output.until_the_pipe_closes():  # A fault exits 1 all the same.
        output.warn(found.warnings)
        for fault in found.faults[:_MOST_FAULTS_SHOWN]:
            output.error(str(fault))
        unshown = len(found.faults) - _MOST_FAULTS_SHOWN
        if unshown > 0:
            output.note(f"And {counted(unshown, 'more fault')}, which --json lists.")
        if isinstance(found, RecordVerification) and found.advice:
            output.note(found.advice)

        if as_json:
            output.json_result(found.to_json())
        elif isinstance(found, RecordVerification):
            for line in _leak_lines(found):
                output.result(printable(line))
            output.result(_verdict(found))
        else:
            from tfprep.cli.model_views import show_verification

            show_verification(found)
    if not found.ok:
        raise typer.Exit(1)


def _leak_lines(found: "RecordVerification") -> Iterator[str]:
    pairs = found.leaks or ()
    for one, other in pairs[:_MOST_FAULTS_SHOWN]:
        yield f"{one.place.split}: {one.file}  =  {other.place.split}: {other.file}"
    unshown = len(pairs) - _MOST_FAULTS_SHOWN
    if unshown > 0:
        yield f"and {counted(unshown, 'more leak')}, which --json lists"


def _verdict(found: "RecordVerification") -> str:
    records = counted(found.records, "record" if found.ok else "intact record")
    read = f"{records} in {counted(found.shards, 'shard')} ({byte_size(found.bytes)})"
    if found.leaks:
        return f"failed: {counted(len(found.leaks), 'leak')}; {read}"
    if found.leaks is not None:
        read += ", no leaks"
    if not found.ok:
        return f"failed: {counted(len(found.faults), 'fault')}" + (f"; {read}" if found.shards else "")
    return f"ok: {read}" + (f", {counted(found.images, 'image')} decoded" if found.images else "")
