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


class EncodeWarning(Code):
    ANNOTATIONS_OF_OTHER_SIZE = (
        "The annotations of {count} state another size than the image has ({files}). Their coordinates are "
        "taken as they stand. If the images were resized after they were annotated, convert the originals."
    )
    MASKS_OF_OTHER_SIZE = (
        "Left out {count} with a mask of another size ({files}). Resize those masks by nearest neighbour."
    )
    MASKS_ASSUMED_UPRIGHT = (
        "The masks of {count} with an EXIF rotation fit either way ({files}), and are taken as drawn on the "
        "upright image. If batch-preview shows otherwise, give each mask the EXIF tag of its image."
    )
