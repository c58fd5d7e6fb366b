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
"""The most boxes that the `yolo` head keeps for one image."""

BOX_FORMS: dict[HeadName, tuple[BoxFormat, BoxUnits]] = {
    "yolo": ("cxcywh", "pixels"),
    "packed": ("xyxy", "pixels"),
    "detr": ("cxcywh", "fractions"),
    "rt-detr": ("cxcywh", "fractions"),
}
_EXPECTED_OUTPUTS = {
    "yolo": "one output of [N, 4 + classes, anchors]",
    "packed": "one output of [N, K, 6], or one of [N, K, 5] and the ids in [N, K]",
    "detr": "logits of [N, queries, classes + 1] and boxes of [N, queries, 4]",
    "rt-detr": "logits of [N, queries, classes] and boxes of [N, queries, 4]",
}


@dataclass(frozen=True)
class BoxHead:
    """Keeps the boxes that score at least `min_score`, best first.

    - `yolo` gives each anchor its best class, and suppresses a box that overlaps a better one of the same
      class by more than `iou`.
    - `packed` reads rows of a box, a score and an id.
    - `detr` gives each query its best class after a softmax. The last class means "no object".
    - `rt-detr` keeps the best (query, class) pairs after a sigmoid, as many as there are queries.
    """

    name: HeadName
    boxes: str
    second_output: str | None
    """The output that holds the logits, or the ids if `packed` rows lack them."""
    first_id: int
    """The offset that is added to the model's class ids."""
    min_score: float
    iou: float

    @property
    def used_outputs(self) -> tuple[str, ...]:
        return (self.boxes, self.second_output) if self.second_output else (self.boxes,)


def plan_box_head(
    name: HeadName, model: ModelDescription, options: OutputOptions, profile: "Profile | None"
) -> tuple[BoxHead, Classes]:
    given = options.boxes
    if given.iou is not None and name != "yolo":
        raise UsageError(f"--iou is for the head yolo, and {name} suppresses nothing. Drop it.")
    boxes, second_output = _find_outputs(name, model, options)
    known = options.known_classes(profile)
    columns = _class_count(name, model, second_output or boxes)
    first = options.first_label or 0
    classes = Classes(known.names, first)
    if columns is None:
        _refuse_doubtful_first_id(name, options)
        first_id = 0
    elif not known or columns == len(known):
        first_id = first
    elif columns == known.ids.stop:  # Training used the ids as they are, and the first columns are unused.
        classes = known
        first_id = 0
    else:
        raise DataError(
            f"The model gives {listed(model.signature.outputs)}, which the head {name} reads as "
            f"{counted(columns, 'class', 'classes')}, and {options.origin_of_classes(profile)} has "
            f"{len(known):,}. Give the model's own with --classes, or another --head."
        )
    min_score = DEFAULT_MIN_SCORE if given.min_score is None else given.min_score
    iou = DEFAULT_IOU if given.iou is None else given.iou
    return BoxHead(name, boxes, second_output, first_id, min_score, iou), classes


def _refuse_doubtful_first_id(head: HeadName, options: OutputOptions) -> None:
    """A head's ids count from 0, unless the model learned the ids of its training batches as they were."""
    trained = options.described_classes.first
    if trained and options.first_label is None:
        raise UsageError(
            f"The ids of the head {head} count from 0, and those in {options.described_by} from {trained}. "
            f"Give --first-label {trained} if the model answers with those ids, or else --first-label 0."
        )


def _find_outputs(head: HeadName, model: ModelDescription, options: OutputOptions) -> tuple[str, str | None]:
    """Return the output that holds the boxes, and the head's second output if it needs one."""
    given = options.boxes
    outputs = model.signature.outputs
    shapes = {name: model.shape_of(name) or () for name in outputs}
    floats = [name for name, spec in outputs.items() if is_float(spec.dtype)]
    tables = [name for name in floats if len(shapes[name]) == 3]

    def choose(candidates: list[str], asked: str | None, usual: str) -> str:
        """Return the candidate that a flag asks for, else the one with the usual name, else the only one."""
        preferred = asked or usual
        if preferred in candidates:
            return preferred
        if asked or len(candidates) != 1:
            raise DataError(
                f"The head {head} needs {_EXPECTED_OUTPUTS[head]}, and the model gives {listed(outputs)}. "
                "Give another --head, choose among the outputs with --boxes, --scores and --class-ids, "
                "or add --own-outputs."
            )
        return candidates[0]

    if head == "yolo":
        candidates = [name for name in tables if _could_be_anchors(shapes[name])]
        return choose(candidates, given.boxes, "output0"), None
    if head == "packed":
        candidates = [name for name in tables if shapes[name][2] in (5, 6)]
        boxes = choose(candidates, given.boxes, "dets")
        if shapes[boxes][2] == 6:
            return boxes, None
        candidates = [name for name, shape in shapes.items() if len(shape) == 2]
        return boxes, choose(candidates, given.class_ids, "labels")
    candidates = [name for name in tables if shapes[name][2] in (4, None)]
    boxes = choose(candidates, given.boxes, "pred_boxes")
    candidates = [name for name in tables if name != boxes]
    return boxes, choose(candidates, given.scores, "logits")


def _could_be_anchors(shape: tuple[int | None, ...]) -> bool:
    """Whether a shape could be [N, 4 + classes, anchors]. Packed and YOLOv5 outputs have far more rows."""
    _, rows, anchors = shape
    if rows is None or anchors is None:
        return True
    return 4 < rows < 10 * anchors


def _class_count(head: HeadName, model: ModelDescription, scores_output: str) -> int | None:
    """Return how many classes the model scores, or None if the output's shape does not tell."""
    if head == "packed":
        return None
    axis, other_columns = {"yolo": (1, 4), "detr": (2, 1), "rt-detr": (2, 0)}[head]
    shape = model.shape_of(scores_output) or ()
    size = shape[axis]
    return None if size is None else size - other_columns
