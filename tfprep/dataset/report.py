"""`report.jsonl`: every file that convert left out, changed or found twice."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tfprep.errors import counted, some_of
from tfprep.text import storable


class Note(NamedTuple):
    file: str
    action: Literal["rejected", "repaired", "duplicate"]
    reason: str
    """A short fixed phrase, which the summary counts by."""
    detail: str = ""
    """What is specific to this file. No field of a note holds an absolute path."""
    lost: int = 1
    """How many samples a rejection loses: 0 for a file that was no sample, such as an unlabelled image."""
    split: str = ""
    labels: tuple[str, ...] = ()
    """The source's split and classes for what is lost, where they are known."""

    @property
    def full_reason(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


def why_rejected(notes: Iterable[Note]) -> str:
    """Return a sentence with the commonest reasons for rejection and an example of each, or nothing."""
    rejections = sorted(note for note in notes if note.action == "rejected")
    examples = {note.reason: note for note in reversed(rejections)}
    reasons = []
    for reason, count in Counter(note.reason for note in rejections).most_common():
        example = f"{examples[reason].file} ({examples[reason].full_reason})"
        reasons.append(f"{counted(count, 'file')}, such as {example}" if count > 1 else example)
    return f"Rejected: {some_of(reasons, 3)}." if reasons else ""


def format_report(notes: Iterable[Note]) -> bytes:
    lines = (
        {"file": storable(note.file), "action": note.action, "reason": storable(note.full_reason)}
        for note in notes
    )
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()
