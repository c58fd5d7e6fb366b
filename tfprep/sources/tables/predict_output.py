"""Keeps the output of `tfprep predict` from being read as annotations."""

from tfprep.errors import DataError
from tfprep.sources.options import SourceOptions
from tfprep.sources.tables.sheet import Table

_JSON_KEYS = ({"file", "class_ids", "classes", "scores"}, {"file", "mask_bytes"})


def refuse_predict_output(table: Table, options: SourceOptions) -> None:
    """Raise `DataError` for predict's CSV or JSON, unless the options say what to take from it."""
    is_predict_json = any(keys <= set(table.names) for keys in _JSON_KEYS)
    if not (is_predict_json or _is_predict_csv(table)):
        return
    has_scored_class = {"class", "score"} <= set(table.names)
    if options.label_column or options.targets or (has_scored_class and options.min_score is not None):
        return
    keeping = "keep its sure classes, as in --min-score 0.5, " if has_scored_class else ""
    raise DataError(
        f"{table.sheet.where}: it holds a model's answers, as predict prints them. Write them as labels with "
        f"predict --save DIR, {keeping}or pass over this file with --ignore."
    )


def _is_predict_csv(table: Table) -> bool:
    """Return whether each row has a file, and then either a prediction or an error."""
    if len(table.names) < 3 or (table.names[0], table.names[-1]) != ("file", "error"):
        return False
    rows = [row for row in table.sample if row.cells != table.names]
    last = table.width - 1
    return not any(row.cell(last) and any(row.cells[1:last]) for row in rows)
