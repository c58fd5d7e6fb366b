"""The warnings of planning and writing a dataset."""

from tfprep.diagnostics import Code


class PlanWarning(Code):
    NEGATIVE_LABELS_AS_NAMES = "The label {label} cannot be an id, so the labels are taken as names."
    MINUS_ONE_AS_NO_LABEL = (
        "The label -1 is taken as no label. If it is a class, list all the labels in --classes."
    )
    RECIPES_DO_NOT_COMPOSE = (
        "The images of {names} were already resized, cropped or made grey, and no one recipe does both "
        "steps. The manifest has only the second, so export would prepare images otherwise than training "
        "saw them. Convert the original images instead."
    )
