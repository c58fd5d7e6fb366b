"""The warnings and remarks of planning and writing a dataset.

An up-to-date run repeats all of them but those of `ChangeWarning` and `ChangeRemark`.
"""

from tfprep.diagnostics import Code, Diagnostic, Remark

_MERGE = "If they are one, merge them with --rename-class OLD=NEW."
_DO_NOT_SCORE = "Do not score an earlier model on the new splits."
_SMALL_SPLIT = "The {split} split has {actual:.0%} of the samples, not {asked:.0%}: "


class ClassWarning(Code):
    IDS_SHARE_A_NAME = "Several ids share a name: {names}. Such a label gets the first of them."
    CLASSES_DIFFER_BY_CASE = (
        "The classes {names} differ only by case or spacing, and get different ids. " + _MERGE
    )
    CLASSES_LOOK_ALIKE = "{names} look alike, and are taken as {count} classes. " + _MERGE
    MORE_CLASSES_LOOK_ALIKE = "The names in {count} of classes look alike too."
    NUMBERS_SORTED_AS_TEXT = (
        "The class names are numbers but sort as text ({names}), as in Keras, so they are not the ids. "
        "Give --classes to choose the order, or --keep-ids to make them the ids."
    )
    TRAIN_LACKS_CLASSES = (
        "The train split has no sample of: {classes}. Another split has some, and a model cannot learn "
        "them. Check the labels, or leave them out with --drop-class."
    )


class ClassRemark(Remark):
    MINUS_ONE_AS_NO_LABEL = (
        "The label -1 is taken as no label. If it is a class, list all the labels in --classes."
    )
    NEGATIVE_LABELS_AS_NAMES = "The label {label} cannot be an id, so the labels are taken as names."
    IDS_SHIFTED = (
        "The source's labels count from {start}, and the ids from {first}: each id is its label {change}."
    )
    EARLIER_IDS_KEPT = (
        "The classes keep the ids that {where} has for them, in another order than the source's."
    )
    SPLIT_LACKS_CLASSES = "The {split} split has no sample of: {classes}."
    SPLIT_HAS_NO_LABELS = "The {split} split has no labels."
    CLASSES_UNUSED = "No split has a sample of: {classes}."


class LegendWarning(Code):
    MASKS_UNUSABLE = "Left out {count} ({files}): {reason}."


class LegendRemark(Remark):
    PALETTES_DISAGREE = "The masks' palettes disagree, so their colours count, and not their indexes."
    GREY_LEVELS = "The masks' grey levels are classes, from dark to light: {order}."
    BACKGROUND_ADDED = "{origin} lacks the background, so that is class 0, and {name!r} is class 1."
    CLASSES_NAMED_BY_COLOUR = (
        "The classes are named by their colours. A labelmap.txt in the source can name them, "
        "with lines such as road:128,64,128."
    )
    ID_255_AS_IGNORE = 'The masks have ids above 255, and 255 itself is "ignore" all the same.'
    VOC_COLOURS = "The masks' colours are Pascal VOC's, and get its ids."
    MASKS_SHARPENED = "The masks of {count} ({files}) are JPEGs or blurred. Each pixel became black or white."
    MASKS_TAKEN_AS_UPRIGHT = (
        "The masks of {count} with an EXIF rotation fit either way ({files}), and go with the upright image."
    )
    ID_255_SKIPPED = 'In a mask 255 is "ignore", so the classes from there on move up by one.'


class DivisionWarning(Code):
    """About `--split` and groups."""

    PATHS_WITHOUT_GROUP = "--group-pattern does not match {count}, such as {example}, and cannot check them."
    COPIES_ACROSS_KEPT_SPLITS = (
        "Copies of {count} lie in more than one split, such as {one} and {other}. "
        "Samples keep the splits that they had: --resplit divides them afresh."
    )
    SPLIT_SMALL_AS_KEPT = _SMALL_SPLIT + "samples keep their splits. --resplit divides them afresh."
    SPLIT_SMALL_FOR_GROUPS = _SMALL_SPLIT + "each group stays together."
    SPLIT_SMALL_FOR_COPIES = (
        _SMALL_SPLIT
        + "copies of a picture stay together, and the only sample of a class goes to the largest split."
    )


class DivisionRemark(Remark):
    LOOK_ALIKES = (
        "{count} look too much alike to stay on one side, so only the closest do. "
        "--group and --group-pattern say which belong together."
    )
    GROUPS_ACROSS_SPLITS = "{count} in more than one split: {groups}."


class EncodeWarning(Code):
    MASKS_OF_OTHER_SIZE = (
        "Left out {count} with a mask of another size ({files}). Resize those masks by nearest neighbour."
    )
    RAW_SIZES_DIFFER = "The images differ in size, so they cannot be batched as stored. Consider --size."


class EncodeRemark(Remark):
    VALUES_SCALED = "Values of more than 8 bits are scaled to 0-255 by --value-range {value_range}."


class ShardWarning(Code):
    OTHER_SHARDS_REMAIN = "{out} still holds shards that tfprep did not write: {files}."


class ShardRemark(Remark):
    FEWER_SHARDS = "The {split} split gets {count}, not {asked}: one for each sample."
    SPLIT_NAME_NOT_FOR_TFDS = (
        "TensorFlow Datasets cannot load a split named {split!r}. If you use it, choose a name of letters, "
        "digits, _ and - other than 'all'."
    )
    PNGS_AMONG_JPEGS = (
        "The dataset has {pngs} among {jpegs}. A reader that expects only JPEG, such as Model Garden's "
        "classifier, stops there. --encoding keep-jpeg stores all as JPEG, and leaves sound JPEGs as they "
        "are."
    )


class ChangeWarning(Code):
    """What differs from the last run. Only the run that finds the change gives these."""

    CLASS_IDS_CHANGED = (
        "Class ids changed since the last run: {moves}. A model that was trained before has the old ids."
    )
    LOCK_MOVES_SAMPLES = "{lock} moves {count} of {out} to another split. " + _DO_NOT_SCORE
    SOURCE_MOVES_SAMPLES = "The source now holds out {count} of {out}. " + _DO_NOT_SCORE
    DIVIDED_OTHERWISE_BEFORE = (
        "{out} was divided as {shares} with seed {seed}, so its samples do not keep their splits. "
        + _DO_NOT_SCORE
    )
    UNDIVIDED_BEFORE = (
        "{out} had an undivided {split} split, so its samples do not keep their splits. " + _DO_NOT_SCORE
    )


class ChangeRemark(Remark):
    CLASSES_RENAMED = "Classes were renamed, and keep their ids: {renames}."


def is_of_change(diagnostic: Diagnostic) -> bool:
    return diagnostic.code in ChangeWarning.__members__ or diagnostic.code in ChangeRemark.__members__
