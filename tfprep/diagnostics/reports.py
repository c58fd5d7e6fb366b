"""The warnings of batch-preview, inspect, verify, predict, diff and extract."""

from tfprep.diagnostics import Code, Remark

_RESHUFFLE = "A shuffle buffer will not mix them well. Run `tfprep convert` on them to shuffle across shards."
_LISTS_THEM = "`tfprep verify --images` lists them."


class DrawingWarning(Code):
    NO_FONT = (
        "No font on this machine has {letters}, so the sheet spells them in Latin letters. "
        "Install the Noto fonts, or use --out FILE.html."
    )
    BATCHES_NOT_DRAWN = "Only the first {drawn} batches are drawn, and {left_out:,} not."


class PreviewWarning(Code):
    STORED_IN_CLASS_ORDER = "The records of {split} are stored in class order. " + _RESHUFFLE
    STARTS_WITH_ONE_CLASS = (
        "The first {count:,} records of {split} are all of class {name}, so they may be stored in class "
        "order. " + _RESHUFFLE
    )


class InspectWarning(Code):
    NO_RECORDS = "There are no records."
    NOT_EXAMPLES = "Found {count} that cannot be parsed as an Example."
    BAD_STORED_IMAGES = "Found {count} without a readable image. " + _LISTS_THEM
    BAD_STORED_MASKS = "The masks of {count} are bad, and are not counted. " + _LISTS_THEM
    FEATURE_OF_SEVERAL_TYPES = "Feature {name!r} has more than one type: {kinds}."
    MODEL_FAILS_VERIFY = "This model would fail `tfprep verify`: {fault}"


class VerifyWarning(Code):
    NO_IMAGES_TO_DECODE = "No images were found in split {split}, so none were decoded."
    SHARD_IS_EMPTY = "{shard} holds no records."
    NO_SPLITS_TO_COMPARE = "{data} has only the split {split}, so nothing can leak between splits."
    COPIES_LABELLED_DIFFERENTLY = "Copies have different labels in {count}: {examples}."


class ScoreWarning(Code):
    EXPORT_HAS_NO_TASK = (
        "The export keeps the model's own outputs, so it is not scored. Export it with --task {task}."
    )
    STORED_WITH_OTHER_FIT = (
        "The records were stored with --fit {stored}, and the export would {served} the originals, "
        "so it may score differently on those. Score it on records that were converted without --size."
    )
    EXPORT_LACKS_CLASSES = "The export lacks {count} of {data} ({names}), so it can never get them right."
    IDS_BEYOND_THE_EXPORT = (
        "The records have the label {labels}, but the export's ids run from {first} to {last}. "
        "If they count from another id, export with --first-label."
    )
    PIXELS_CROPPED_AWAY = "The recipe crops away {share:.0%} of the pixels, which count as wrong."
    TARGETS_UNSCORED = "The records have no {names}, so that goes unscored."
    NOTHING_SCORED = "Nothing was scored in {split}. That needs {needs}."
    GATE_PASSES_CHANCE = "{comparison} Set a stricter gate."


class ScoreRemark(Remark):
    SIGNATURES_UNTRIED = "The data can be sent only as Examples, so the other signatures go untried: {reason}"


class PredictWarning(Code):
    FILES_NOT_PREDICTED = (
        "{place}: passed over {count} beside the images ({names}). "
        "To have records or an archive read, give their own path."
    )
    IMAGES_UNANSWERED = "{count} got no answer: {names}. Each row says why."


class DiffWarning(Code):
    FEATURES_NOT_COMPARED = "Only {data} has {names}, so that is not compared."
    STORED_DIFFERENTLY = (
        "The datasets differ in schema or recipe, so the same picture may be stored as another image."
    )
    TARGETS_REORDERED = "The targets come in another order: {old}, and now {new}."


class ExtractWarning(Code):
    FEATURES_NOT_EXTRACTED = "The {format} layout leaves out these features: {names}."
    COCO_LOSES_PAIRS = (
        "COCO has no place for the left and right pairs, and the points' names do not tell them. "
        "--format yolo keeps them."
    )
    YOLO_LOSES_LINKS = "YOLO has no place for the links between keypoints. --format coco keeps them."
    YOLO_LOSES_CROWDS = (
        "YOLO has no mark for a crowd, so this leaves out {count} with that mark. --format coco keeps them."
    )
    YOLO_LACKS_VAL = (
        "There is no split to validate on, so `val` in data.yaml is {split}. Make one with `convert --split`."
    )
