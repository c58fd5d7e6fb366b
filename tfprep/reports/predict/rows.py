"""An answer as a row of plain Python values."""

from typing import Any, TypeAlias

import numpy as np

from tfprep.models.card import Card
from tfprep.models.exports import Answer

PredictionRow: TypeAlias = dict[str, Any]
"""`file`, and the export's outputs as lists, numbers and text. For a bad image, `file` and `error`."""

_RESERVED_KEYS = ("file", "error")


def answer_row(file: str, answer: Answer, card: Card) -> PredictionRow:
    row: PredictionRow = {"file": file}
    for name, value in answer.outputs.items():
        row[row_key(name)] = _python_value(name, value)
    if card.multi_label:
        labels = answer.confident_labels()
        scores = np.array(list(map(answer.probability, labels)), np.float32)
        row["labels"] = [label.name for label in labels]
        row["label_scores"] = _python_value("label_scores", scores)
    return row


def error_row(file: str, error: str | None) -> PredictionRow:
    return {"file": file, "error": error}


def row_key(output: str) -> str:
    """Return an output's key in a row. As in a batch, `_` is added to a name that is taken."""
    return f"{output}_" if output.rstrip("_") in _RESERVED_KEYS else output


def _python_value(name: str, value: Any) -> Any:
    """Return lists and numbers for arrays, and text for bytes unless the output's name ends in `_bytes`."""
    if isinstance(value, bytes):
        return value if name.endswith("_bytes") else value.decode(errors="backslashreplace")
    if isinstance(value, np.ndarray) and value.dtype == object:
        if value.ndim == 0:
            return _python_value(name, value.item())
        return [_python_value(name, item) for item in value]
    array = np.asarray(value)
    if array.dtype == np.float32:  # Through text, so that 0.9 is not 0.8999999761.
        array = array.astype(str).astype(np.float64)
    return array.tolist()
