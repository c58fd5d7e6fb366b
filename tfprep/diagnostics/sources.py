"""The warnings and remarks of reading a source."""

from tfprep.diagnostics import Code, Remark


class TextWarning(Code):
    NAMES_WITH_SPACES = "{where}: its names are taken with the spaces around them, as in a labels.txt."


class SplitWarning(Code):
    LISTED_TWICE = "{where}: {files} give {count}, such as {example}, two splits. Each is kept out of train."
    SPLIT_CODES = (
        "{where}: the splits are codes, read {meanings}. If that is wrong, write their names instead."
    )
    TABLES_BESIDE_UNUSED = (
        "{where}: the splits that {paths} assign are not used. Give those as the sources to keep them apart."
    )
    SPLIT_FILE_UNREAD = (
        "{where}: {paths} may assign splits, and is not read. To hold images out, list each split's images "
        "in a train.txt, val.txt or test.txt at the top of the source."
    )
    FOLDER_OVERRULED = "{where}: file names give its split. If the folder's is right, give {split}={where}."


class LabelWarning(Code):
    NUMBERS_AS_NAMES = (
        "{where}: most labels are whole numbers, but not {words}, so all are taken as names, not ids."
    )
    JOINED_LABELS = (
        "{where}: {label!r} is taken as one class. If it is several, give --label-separator {separator!r}."
    )
    PATTERN_MISSES = "{where}: --label-pattern finds no label for {count}, such as {example}."
    ROWS_DIFFER = (
        "{where}: for {count}, several rows differ in their kept columns or targets. Each is a record."
    )
    BLANK_GROUPS = "{where}: --group is blank for {count}, so each is a group alone."


class ColumnWarning(Code):
    NO_LABEL_COLUMN = (
        "{where} has no column of labels, so its images are unlabelled. To name one, use --label-column."
    )
    NUMBERS_AS_CLASSES = (
        "{where}: each value of {name} is taken as a class, such as {example!r}. "
        "To predict it as a number, give --target {name!r}."
    )
    CAPTIONS_AS_CLASSES = (
        "{where}: each value of {name} is taken as a class, such as {example!r}. "
        "To store captions instead, give --keep-column {name!r}."
    )
    KEPT_AS_TEXT = "--keep-column {name} is stored as text, because {example!r} is not a plain number."
    BOXES_WITHOUT_CLASSES = (
        "{where}: nothing gives the class of each box, so all are 'object'. "
        "If a column does, name it with --label-column."
    )
    X_AS_CORNER = (
        "{where}: {columns} are taken as a box's top left corner and its size. "
        "For a centre, call them cx and cy; xmin and ymin say that this is right."
    )
    HEADLESS_CORNERS = (
        "{where} has no header, so columns {columns} are taken as xmin, ymin, xmax and ymax. "
        "If they are not, add a first row that names the columns."
    )
    BBOX_AS_CORNERS = (
        "{where}: each box in {columns} is taken as xmin, ymin, xmax and ymax, since as x, y, width and "
        "height many would leave their image. If that is wrong, rename its key to xywh."
    )
    BBOX_AS_COCO = (
        "{where}: each box in {columns} is taken as x, y, width and height, as in COCO. "
        "If it is two corners, rename its key to xyxy; xywh says that this is right."
    )
    SPLIT_COLUMN_UNREAD = (
        "{where}: {columns} is not taken as the split. If it is, call it `split`, and fill it with train, "
        "val and test."
    )
    HEADLESS_PIXELS = (
        "{where} has no header, so column {column} is taken as the label and the others as pixels. "
        "To choose another, give its number to --label-column."
    )
    PIXEL_ORDER = (
        "{where}: each row is taken as a {side}x{side} image, with {order}. "
        "If batch-preview shows otherwise, save the images as a NumPy array and convert that."
    )


class ShapeWarning(Code):
    BOXES_AS_FRACTIONS = "{where}: no corner is above 1, so boxes are taken as fractions of the image's size."
    MIXED_UNITS = (
        "{where}: boxes are taken as pixels, but those of {count}, such as {example}, look like fractions of "
        "the image's size. Write all in one unit, or give each kind as a source."
    )
    SCORES_AS_CERTAIN = "{where}: scores below 1, as a model predicts them, are taken as certain in {count}."


class FolderWarning(Code):
    EMPTY_CLASS = "{where}: this class folder is empty."
    ONE_CLASS = (
        "{where}: there is only one class, {name!r}. If its images are unlabelled, give that folder itself "
        "as the source."
    )
    MOSTLY_OUTSIDE_FOLDERS = (
        "{where}: most images lie outside its folders ({names}), so all are taken as unlabelled."
    )
    CLASSES_OF_FOLDERS = (
        "{where}: the classes are {names}, though each holds only folders. If those are the classes, give a "
        "source one level down."
    )
    SPLIT_WITHOUT_CLASSES = (
        "{where}: {splits} has no class folders, so it is unlabelled. If a table labels it, give the folder "
        "that holds both as the source."
    )
    CLASSES_IN_NAMES = (
        "{where}: its images have no class folders. If their names give classes ({names}), "
        "add --label-pattern '{pattern}'."
    )
    SOURCES_MAY_BE_CLASSES = (
        "The images are unlabelled. If {name} is a class, give the folder above it as the source."
    )


class FormatWarning(Code):
    PIXELS_SCALED = "{where}: {type} values from 0 to {top} are scaled to 0-255."
    IDX_WITHOUT_LABELS = "{where} has no file of labels beside it, so its images are unlabelled."
    ARRAY_WITHOUT_LABELS = (
        "{where}: no array of labels goes with {name}, so its images are unlabelled. "
        "To name one, use --label-column."
    )
    COCO_MAY_BE_CORNERS = (
        "{where}: each `bbox` is read as x, y, width and height, and {count:,} of {total:,} pass the image's "
        "edge. If they are two corners instead, correct the file."
    )
    NO_LABELS_FOUND = (
        "{where}: no labels were found, so images are unlabelled. If they are in {columns}, name it with "
        "--label-column."
    )


class RecordWarning(Code):
    CLASS_IDS_MOVED = (
        "The classes were matched by name, so the ids of {names} have changed. labels.txt has the new order."
    )
    BOXES_AS_PIXELS = (
        "In some records the corners of the boxes are well above 1, so they are taken as pixels."
    )
    FEATURES_LEFT_OUT = "These features have no place in the new {schema} records, and are left out: {names}."


class SourceRemark(Remark):
    IGNORED = "{where}: --ignore passes over {count}."
    CAPTIONS_UNREAD = (
        "{where}: the images have no labels. To store their captions, give --keep-column {column}."
    )
    SPLIT_NOT_DOWNLOADED = "{where}: none of the images of `{split}` is here, so that split is left out."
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
    OUTLINES_SKIPPED = (
        "{where}: only the box is stored of {count} with an outline. --keep-masks keeps the shape."
    )
    KEYPOINTS_SKIPPED = "{where}: the keypoints of {count} are left out. --keep-keypoints keeps them."
    ATTRIBUTES_SKIPPED = "{where}: these attributes of objects are not stored: {names}."
    ZERO_SCORES_SKIPPED = "{where}: skipped {count} with a score of 0."
    LAST_VALUES_SKIPPED = "{where}: the last value of {count} is not part of a box, and is left out."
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
