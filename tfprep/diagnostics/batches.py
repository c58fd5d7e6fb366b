"""The warnings of `batches` and `samples`, which batch-preview gives too."""

from tfprep.diagnostics import Code

_UNMOVED = "--augment moves the image, but {names} will come as stored and no longer match it. "


class OrderWarning(Code):
    SPLIT_IS_EMPTY = "Split {split!r} has 0 records, which make no batch."
    SHARE_IS_EMPTY = "This share of {split!r} has 0 records, which make no batch. Use fewer workers."
    NO_WHOLE_BATCH = (
        "{what} has {count}, which make no batch of {size:,}, and --drop-remainder drops a smaller one. "
        "Leave that out, or give a smaller --batch-size."
    )
    SHARE_HAS_FEW_CLASSES = (
        "This share of {split!r} seems to hold only {held:,} of the {classes:,} classes, and it is the same "
        "in every epoch. To train, give every worker shuffle_parts=True and the same seed."
    )
    WORKERS_REPEAT_RECORDS = (
        "tfprep.batches runs in {workers} DataLoader workers with no `part` of their own, so they repeat "
        "each other's records. Call it in each with part=(worker.id, worker.num_workers), or use "
        "tfprep.samples, or num_workers=0: it has threads of its own."
    )


class ContentWarning(Code):
    FEATURE_NOT_SEEN = "None of the first records has a feature {name!r}. They have {found}."
    CROPPED_ALREADY = (
        "--crop-fraction is {asked:g}, but {data} holds only the central {kept:g} of each side, so that is "
        "what the batches show. Convert the images again to see more."
    )
    FLIP_WITHOUT_PAIRS = (
        "{data} does not say which keypoints are left and right of each other, so a flip cannot swap them. "
        "If the objects have two sides, leave out the flip, or convert again from a source that has "
        "`flip_idx`, or names such as left_eye and right_eye."
    )
    NAMED_ANNOTATIONS_UNMOVED = _UNMOVED + "Leave out `features` to move them too."
    COORDINATES_UNMOVED = _UNMOVED + "Use `transform` in its place to move them too."
