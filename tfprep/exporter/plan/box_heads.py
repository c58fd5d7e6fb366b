"""The heads that choose a detector's boxes from its raw outputs: `yolo`, `packed`, `detr` and `rt-detr`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.errors import DataError, UsageError, counted
from tfprep.exporter.plan.options import HeadName, OutputOptions
from tfprep.models.signature import ModelDescription, is_float, listed
from tfprep.schema.labels import Classes

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

DEFAULT_MIN_SCORE = 0.001
DEFAULT_IOU = 0.7
MOST_BOXES = 300
"""What `yolo` keeps of an image."""

BOX_FORMS: dict[HeadName, tuple[BoxFormat, BoxUnits]] = {
    "yolo": ("cxcywh", "pixels"),
    "packed": ("xyxy", "pixels"),
    "detr": ("cxcywh", "fractions"),
    "rt-detr": ("cxcywh", "fractions"),
}
_SHAPES = {
    "yolo": "one output of [N, 4 + classes, anchors]",
    "packed": "one output of [N, K, 6], or one of [N, K, 5] and the ids in [N, K]",
    "detr": "logits of [N, queries, classes + 1] and boxes of [N, queries, 4]",
    "rt-detr": "logits of [N, queries, classes] and boxes of [N, queries, 4]",
}


@dataclass(frozen=True)
class BoxHead:
    """Gives the boxes that reach `min_score`, from the best.

    `yolo` gives each anchor its best class, and suppresses a box that a better one of its class overlaps by
    more than `iou`. `packed` rows hold a box, a score and an id. `detr` gives each query its best class after
    a softmax, in which the last is "no object". `rt-detr` keeps the best pairs of a query and a class after
    a sigmoid, as many as there are queries.
    """

    name: HeadName
    boxes: str
    beside: str | None
    """The output of the logits, or of the ids of `packed` rows that have none."""
    first_id: int
    """It is added to the model's own ids."""
    min_score: float
    iou: float

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.boxes, self.beside) if self.beside else (self.boxes,)


def plan_box_head(
    name: HeadName, model: ModelDescription, options: OutputOptions, profile: "Profile | None"
) -> tuple[BoxHead, Classes]:
    given = options.boxes
    if given.iou is not None and name != "yolo":
        raise UsageError(f"--iou is for the head yolo, and {name} suppresses nothing. Drop it.")
    boxes, beside = _outputs(name, model, options)
    known = options.known_classes(profile)
    columns = _class_columns(name, model, boxes, beside)
    first = options.first_label or 0
    if columns is None:
        classes, first_id = Classes(known.names, first), 0
    elif not known or columns == len(known):
        classes, first_id = Classes(known.names, first), first
    elif columns == known.ids.stop:  # Training used the ids as they are, and the first columns are unused.
        classes, first_id = known, 0
    else:
        raise DataError(
            f"The model gives {listed(model.signature.outputs)}, which the head {name} reads as "
            f"{counted(columns, 'class', 'classes')}, and {options.origin_of_classes(profile)} has "
            f"{len(known):,}. Give the model's own with --classes, or another --head."
        )
    min_score = DEFAULT_MIN_SCORE if given.min_score is None else given.min_score
    iou = DEFAULT_IOU if given.iou is None else given.iou
    return BoxHead(name, boxes, beside, first_id, min_score, iou), classes


def _outputs(name: HeadName, model: ModelDescription, options: OutputOptions) -> tuple[str, str | None]:
    """Return the output that holds the boxes, and the one beside it. Flags and names settle a doubt."""
    given = options.boxes
    shapes = {output: model.shape_of(output) or () for output in model.signature.outputs}
    floats = [output for output, spec in model.signature.outputs.items() if is_float(spec.dtype)]
    tables = [output for output in floats if len(shapes[output]) == 3]

    def only(fitting: list[str], asked: str | None, usual: str) -> str:
        if asked or usual in fitting:
            fitting = [output for output in fitting if output == (asked or usual)]
        if len(fitting) != 1:
            raise DataError(
                f"The head {name} needs {_SHAPES[name]}, and the model gives "
                f"{listed(model.signature.outputs)}. Give another --head, choose among the outputs with "
                "--boxes, --scores and --class-ids, or add --own-outputs."
            )
        return fitting[0]

    if name == "yolo":
        return only(
            [table for table in tables if _could_be_anchors(shapes[table])], given.boxes, "output0"
        ), None
    if name == "packed":
        boxes = only([table for table in tables if shapes[table][2] in (5, 6)], given.boxes, "dets")
        if shapes[boxes][2] == 6:
            return boxes, None
        return boxes, only([it for it, shape in shapes.items() if len(shape) == 2], given.class_ids, "labels")
    boxes = only([table for table in tables if shapes[table][2] in (4, None)], given.boxes, "pred_boxes")
    return boxes, only([table for table in tables if table != boxes], given.scores, "logits")


def _could_be_anchors(shape: tuple[int | None, ...]) -> bool:
    """Packed rows and YOLOv5's have the anchors first, so they are far taller than wide."""
    _, rows, anchors = shape
    if rows is None or anchors is None:
        return True
    return 4 < rows < 10 * anchors


def _class_columns(name: HeadName, model: ModelDescription, boxes: str, beside: str | None) -> int | None:
    """Return how many classes the model scores, if its shapes tell."""
    if name == "packed":
        return None
    axis, others = {"yolo": (1, 4), "detr": (2, 1), "rt-detr": (2, 0)}[name]
    size = (model.shape_of(beside or boxes) or ())[axis]
    return None if size is None else size - others
