"""The file of `verify --data --rows`: a line of JSON for each record, from the worst."""

import json
import math

from tfprep.scoring.evaluation import Evaluation, RecordVerdict
from tfprep.storage.location import Location
from tfprep.text import for_json


def write_rows(file: Location, evaluation: Evaluation) -> None:
    """Replace the file all at once."""
    with file.publish(durable=False) as stream:
        for number, name, verdict in sorted(evaluation.verdicts, key=_badness, reverse=True):
            row = {
                "file": name or f"{evaluation.split}#{number}",
                "record": number,
                "label": verdict.label,
                "answer": verdict.answer,
                "loss": verdict.loss,
            }
            stream.write(json.dumps(for_json(row)).encode() + b"\n")


def _badness(record: RecordVerdict) -> float:
    """Return the loss as a sort key: NaN is the worst, and a record with no label the least bad."""
    loss = record.verdict.loss
    if loss is None:
        return -math.inf
    return math.inf if math.isnan(loss) else loss
