"""The warnings and remarks of reading a source."""

from tfprep.diagnostics import Code, Remark


class TextWarning(Code):
    NAMES_WITH_SPACES = "{where}: its names are taken with the spaces around them, as in a labels.txt."


class SplitWarning(Code):
    LISTED_TWICE = "{where}: {files} give two splits to {count}, such as {example}. They stay out of train."


class LabelWarning(Code):
    PATTERN_MISSES = "{where}: --label-pattern finds no label for {count}, such as {example}."
    ROWS_DIFFER = (
        "{where}: for {count}, several rows differ in their kept columns or targets. Each is a record."
    )
    BLANK_GROUPS = "{where}: --group is blank for {count}, so each is a group alone."


class ColumnWarning(Code):
    NO_LABEL_COLUMN = (
        "{where} has no column of labels, so its images are unlabelled. To name one, use --label-column."
    )
    KEPT_AS_TEXT = "--keep-column {name} is stored as text, because {example!r} is not a plain number."


class FolderWarning(Code):
    EMPTY_CLASS = "{where}: this class folder is empty."
    ONE_CLASS = (
        "{where}: there is only one class, {name!r}. If its images are unlabelled, give that folder itself "
        "as the source."
    )
    SPLIT_WITHOUT_CLASSES = (
        "{where}: {splits} has no class folders, so it is unlabelled. If a table labels it, give the folder "
        "that holds both as the source."
    )
    CLASSES_IN_NAMES = (
        "{where}: its images have no class folders. If their names give classes ({names}), "
        "add --label-pattern '{pattern}'."
    )


class FormatWarning(Code):
    IDX_WITHOUT_LABELS = "{where} has no file of labels beside it, so its images are unlabelled."
    ARRAY_WITHOUT_LABELS = (
        "{where}: no array of labels goes with {name}, so its images are unlabelled. "
        "To name one, use --label-column."
    )


class RecordWarning(Code):
    CLASS_IDS_MOVED = (
        "The classes were matched by name, so the ids of {names} have changed. labels.txt has the new order."
    )
    FEATURES_LEFT_OUT = "These features have no place in the new {schema} records, and are left out: {names}."


class SourceRemark(Remark):
    IGNORED = "{where}: --ignore passes over {count}."
    CAPTIONS_UNREAD = (
        "{where}: the images have no labels. To store their captions, give --keep-column {column}."
    )
    NO_LABELS_FOUND = (
        "{where}: no labels were found, so images are unlabelled. If they are in {columns}, name it with "
        "--label-column."
    )
    NO_SCORES = "{where}: no annotation has a score, so --min-score leaves out none."
    NUMBERS_AS_NAMES = (
        "{where}: most labels are whole numbers, but not {words}, so all are taken as names, not ids."
    )
    LIST_OF_OTHER_LABELS = "{where} is taken to name the usual labels, not those that --label-column chose."
    LABELS_CUT = "{where}: a cell such as {label!r} is several labels, with {separator!r} between them."
    FRACTIONS_AS_TARGET = "{where}: {name} holds fractions, so it is a number to predict."
    SPELLINGS_JOINED = "The splits spell some classes differently: {names}."
    FOLDER_OVERRULED = "{where}: file names give its split. If the folder's is right, give {split}={where}."
    HEADLESS_PIXELS = (
        "{where} has no header, so column {column} is taken as the label and the others as pixels. "
        "To choose another, give its number to --label-column."
    )
    PIXEL_ORDER = (
        "{where}: each row is taken as a {side}x{side} image, with {order}. "
        "If batch-preview shows otherwise, save the images as a NumPy array and convert that."
    )
    SPLIT_CODES = "{where}: the splits are codes, read {meanings}."
    SPLIT_NOT_DOWNLOADED = "{where}: none of the images of `{split}` is here, so that split is left out."
    SPLIT_NOT_ANNOTATED = "{where}: the images of `{split}` have no {noun}s, so that split is left out."
    SAME_IMAGES = "{where}: `{split}` has the same images as `{other}`, so it is left out."
    UNLISTED_IN_TRAIN = "{where}: put {count} in train, since no split's list has them."
    OTHER_CONFIGURATIONS = (
        "{where}: only the configuration {name} is read, and not {paths}. "
        "To read other files, give them as the source."
    )
    FILES_OUTSIDE_THE_CARD = (
        "{where}: its card does not list {paths}. To read such a file, give it as a source."
    )
    LABELS_FROM_FOLDERS = "{where}: no column holds labels, so each image has that of its folder."
    BACKGROUNDS_KEPT = "{where}: kept {count} with no {noun}, as showing no objects."
    COCO_FILES_UNREAD = "{where}: files of other tasks or of results are not read ({names})."
    COCO_KEYPOINTS_UNREAD = (
        "{where}: files of other tasks or of results are not read ({names}). "
        "--keep-keypoints reads those with keypoints instead."
    )
    COCO_PARENT_SKIPPED = (
        "{where}: the category {names} is only the parent of the others, and has no box, so it is left out. "
        "To give it an id, list it in --classes."
    )
    COCO_IDS_MERGED = "{where}: ids with one name are one class, which merges {count}."
    VOC_OBJECT_MASKS_UNREAD = (
        "{where}: SegmentationObject is not read. --keep-masks keeps each object's mask."
    )
    YOLO_WITHOUT_NAMES = "{where}: no data.yaml or classes.txt names the classes. --classes gives them names."
    YOLO_NAMES_REPEAT = (
        "{where}: some ids share a name. They stay apart, and the classes keep the source's order."
    )
    YOLO_ROWS_AS_OUTLINES = (
        "{where}: the long rows are taken as outlines or turned boxes. If each is a box with keypoints, add "
        "their number and 2 to data.yaml, as in `kpt_shape: [17, 2]`."
    )
    YOLO_WITHOUT_FLIPS = (
        "{where}: no `flip_idx` in data.yaml pairs left and right, so a flip swaps no keypoints."
    )
    LOOSE_IMAGES_UNREAD = "{where}: {count} left out. To read those, give --format folder."
    FILE_WITHOUT_MASKS = "{where} has no masks, so it is left out."
    DOWNLOADS_FAILED = "{where}: img2dataset could not fetch {count}, so they are not here."
    EMNIST_TURNED = "{where}: EMNIST's images are stored transposed, and are turned upright."
    CIFAR_WITHOUT_NAMES = "{where}: the file of class names is missing, so numbers name the classes."
    IMAGE_IDS_MOVED = (
        "The sources give some images the same image/source_id, so those of the later sources have moved up. "
        "They no longer match the ids in their annotation files."
    )


class ShapeRemark(Remark):
    BOXES_WITHOUT_CLASSES = (
        "{where}: nothing gives the class of each box, so all are 'object'. "
        "If a column does, name it with --label-column."
    )
    BOX_FORM = "{where}: its boxes are read as {form}. --box-format chooses another form."
    BOXES_AS_FRACTIONS = "{where}: its boxes are fractions of each image's size."
    BOXES_AS_PIXELS = "The boxes of some records are in pixels."
    STATED_SIZES_FOLLOWED = (
        "{where}: the images were resized after they were annotated, and the boxes follow."
    )
    OUTLINES_SKIPPED = (
        "{where}: only the box is stored of {count} with an outline. --keep-masks keeps the shape."
    )
    KEYPOINTS_SKIPPED = "{where}: the keypoints of {count} are left out. --keep-keypoints keeps them."
    ATTRIBUTES_SKIPPED = "{where}: these attributes of objects are not stored: {names}."
    IGNORE_AS_DIFFICULT = "{where}: `ignore` is stored as `difficult`, for {count}."
    AREAS_SKIPPED = "{where}: an `area` that is no number is left out, for {count}."
    LINKS_SKIPPED = "{where}: `skeleton` loses {count} without two keypoints to join."
    PARTS_SKIPPED = "{where}: <part> is not read, which leaves out {count} of objects."
    LINES_WIDENED = "{where}: a line counts as an object 10 pixels wide, for {count}."
    REGIONS_SKIPPED = (
        "{where}: skipped {count} labelled `__ignore__` or `_background_`. --schema segmentation draws them."
    )
    POINTS_SKIPPED = "{where}: points are left out, in {count}. --keep-keypoints keeps them."
    POINTS_BOXED = "{where}: points that lie in no shape get a box around them, for {count}."
    TAGS_SKIPPED = "{where}: the tags of {count} are left out. --label-column tags reads those instead."
