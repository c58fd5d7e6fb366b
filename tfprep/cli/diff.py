"""`tfprep diff`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tfprep.cli import output
from tfprep.cli.manual import JSON, QUIET, SHOW_VERSION, argument
from tfprep.errors import counted, some_of
from tfprep.text import printable

if TYPE_CHECKING:
    from tfprep.reports.diff.api import DatasetDiff

EXAMPLE = "tfprep diff last-week/data build/data"

_LISTS = ("added", "removed", "changed", "relabelled", "moved", "renamed")
_MOST_SHOWN = 10


def command(
    old: str = argument("OLD", "A dataset, or any TFRecords."),
    new: str = argument("NEW", "The one to compare it with."),
    as_json: bool = JSON,
    quiet: bool = QUIET,
    version: bool = SHOW_VERSION,
) -> None:
    from tfprep.reports.diff.api import diff

    with output.progress("records", quiet=quiet) as progress:
        found = diff(old, new, progress=progress)
    output.warn(found.warnings)
    if as_json:
        output.json_result(found.to_json())
    else:
        for line in _lines(found):
            output.result(printable(line))


def _lines(found: "DatasetDiff") -> Iterator[str]:
    lists = {name: getattr(found, name) for name in _LISTS if getattr(found, name)}
    for name, changes in lists.items():
        yield f"{name}: {len(changes):,}"
        yield from (f"  {change['split']}  {_sample(change, name)}" for change in changes[:_MOST_SHOWN])
        if len(changes) > _MOST_SHOWN:
            yield f"  and {len(changes) - _MOST_SHOWN:,} more, which --json lists"
    if found.classes:
        yield f"class ids: {len(found.classes):,}"
        yield from (f"  {change['name']}{_sides(change)}" for change in found.classes)
    differs = lists or found.classes
    yield f"unchanged: {found.unchanged:,}" if differs else f"the same: {counted(found.unchanged, 'sample')}"


def _sample(change: dict[str, Any], kind: str) -> str:
    return f"{change['old']} -> {change['new']}" if kind == "renamed" else change["file"] + _sides(change)


def _sides(change: dict[str, Any]) -> str:
    if "old" not in change:
        return ""
    if change["old"] == change["new"]:
        return f"  (other {some_of(change['features'])})"
    return f"  ({_value_text(change['old'])} -> {_value_text(change['new'])})"


def _value_text(value: object) -> str:
    if value in ("", None, []):
        return "none"
    return some_of(value) if isinstance(value, list) else str(value)
