"""The warnings of `batches` and `samples`, which batch-preview gives too."""

from tfprep.diagnostics import Code


class OrderWarning(Code):
    SPLIT_IS_EMPTY = "Split {split!r} has 0 records, which make no batch."
    SHARE_IS_EMPTY = "This share of {split!r} has 0 records, which make no batch. Use fewer workers."
    NO_WHOLE_BATCH = (
        "{what} has {count}, which make no batch of {size:,}, and --drop-remainder drops a smaller one. "
        "Leave that out, or give a smaller --batch-size."
    )
