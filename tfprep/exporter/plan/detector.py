"""The detector head: which outputs hold a model's boxes, and how they are written."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, get_args

from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.errors import DataError, UsageError
from tfprep.exporter.plan.box_heads import BOX_FORMS, BoxHead, plan_box_head
from tfprep.exporter.plan.options import BoxOptions, OutputOptions
from tfprep.models.card import Card
from tfprep.models.signature import ModelDescription, Shape, Signature, compatible, is_float, listed
from tfprep.schema.labels import Classes
from tfprep.scoring.matching import is_placeholder

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

# The names in TensorFlow's Object Detection API, whose boxes are yxyx fractions and whose ids start at 1.
_API_BOXES, _API_SCORES, _API_CLASSES = "detection_boxes", "detection_scores", "detection_classes"
_BOX_NAMES = (_API_BOXES, "boxes", "bboxes")
_SCORE_NAMES = (_API_SCORES, "scores", "confidence")
_ID_NAMES = (_API_CLASSES, "labels", "classes", "class_ids")
_COUNT_NAMES = ("num_detections", "valid_detections", "num_dets", "count")
_FARTHEST_UNCLIPPED = 4  # In image sizes. A model's boxes may reach well beyond its image.


@dataclass(frozen=True)
class BoxOutputs:
    """The outputs of a model that selects its final boxes itself. The export keeps their order."""

    boxes: str
    """[N, K, 4]."""
    scores: str
    """[N, K]."""
    class_ids: str | None
    """[N, K]; floats are rounded. Without it, every box has the first class."""
    count: str | None
    """[N] or [N, 1]. Without it, the boxes end at the last row whose score is above 0."""

    @property
    def used_outputs(self) -> tuple[str, ...]:
        return tuple(name for name in (self.boxes, self.scores, self.class_ids, self.count) if name)


@dataclass(frozen=True)
class Detector:
    """Answers with `boxes`, `scores`, `class_ids`, `classes` and `count`.

    Boxes are moved back to the request's image and clipped to it. A row beyond `count` has a box and a
    score of 0, the id -1 and an empty name. An id without a name gets its digits as one. That holds for
    ids from 0 to 2047 in every format.
    """

    source: BoxOutputs | BoxHead
    rows: tuple[int | None, ...]
    """The answers' N and K, where they are fixed."""
    box_format: BoxFormat
    box_units: BoxUnits
    """Fractions or pixels of the image that the model gets."""
    classes: Classes
    """Empty if no names are known."""

    @property
    def used_outputs(self) -> tuple[str, ...]:
        return self.source.used_outputs

    def fill_card(self, card: Card) -> Card:
        return replace(card, task="detect", classes=self.classes.names, first_label=self.classes.first)


def looks_like_detector(signature: Signature, profile: "Profile | None") -> bool:
    """Whether an output has the shape of boxes, or could hold them for a dataset that has boxes."""
    has_boxes = bool(profile and profile.manifest and profile.objects)
    for name, spec in signature.outputs.items():
        shape = spec.shape or ()
        has_rows = is_float(spec.dtype) and len(shape) == 3
        may_be_boxes = has_rows and (has_boxes or shape[2] == 4)
        if name == _API_BOXES or may_be_boxes:
            return True
    return False


def plan_detector(model: ModelDescription, options: OutputOptions, profile: "Profile | None") -> Detector:
    given = options.boxes
    outputs = model.signature.outputs
    if given.head:
        head, classes = plan_box_head(given.head, model, options, profile)
        box_format, units = BOX_FORMS[given.head]
        rows = outputs[head.boxes].batch_size, None
        box_format = given.format or box_format
        units = given.units or units
        return Detector(head, rows, box_format, units, classes)
    if given.min_score is not None or given.iou is not None:
        raise UsageError("--min-score and --iou are for a head, and the model has none. Add --head.")
    return _plan_final_boxes(model, options, profile)


def _plan_final_boxes(model: ModelDescription, options: OutputOptions, profile: "Profile | None") -> Detector:
    """Plan the detector of a model that needs no head."""
    given = options.boxes
    signature = model.signature
    outputs = signature.outputs
    boxes = given.boxes or _usual_name(signature, _BOX_NAMES)
    _require_output(signature, "--boxes", boxes, (None, None, 4))
    rows = (outputs[boxes].shape or (None, None))[:2]
    scores = given.scores or _usual_name(signature, _SCORE_NAMES)
    _require_output(signature, "--scores", scores, rows)
    count = None
    if given.count or outputs.keys() & _COUNT_NAMES:
        count = given.count or _usual_name(signature, _COUNT_NAMES)
        _require_output(signature, "--count", count, (None,), (None, 1))

    names = options.known_classes(profile).names
    class_ids = None
    if given.class_ids or len(names) > 1 or outputs.keys() - {boxes, scores, count}:
        class_ids = given.class_ids or _usual_name(signature, _ID_NAMES)
        _require_output(signature, "--class-ids", class_ids, rows)
    box_format, units = _box_form(model, boxes, given)
    first = options.known_first_label(profile)
    if first is None:
        first = _first_id(class_ids, names)
    source = BoxOutputs(boxes, scores, class_ids, count)
    return Detector(source, rows, box_format, units, Classes(names, first))


def _usual_name(signature: Signature, names: tuple[str, ...]) -> str:
    """Return the first of `names` that is an output. If none is, return the first, for an error to show."""
    for name in names:
        if name in signature.outputs:
            return name
    return names[0]


def _box_form(model: ModelDescription, boxes: str, given: BoxOptions) -> tuple[BoxFormat, BoxUnits]:
    if given.format and given.units:
        return given.format, given.units
    if boxes != _API_BOXES:
        flags = []
        if not given.format:
            flags.append(f"--box-format {'|'.join(get_args(BoxFormat))}")
        if not given.units:
            flags.append(f"--box-units {'|'.join(get_args(BoxUnits))}")
        raise UsageError(
            f"Nothing says how the model writes the boxes in {boxes}. Give {' and '.join(flags)}, "
            "or add --own-outputs to serve them as they are."
        )
    largest = model.seen[boxes].largest if boxes in model.seen else 0
    if given.units is None and largest > _FARTHEST_UNCLIPPED:
        raise UsageError(
            f"The model's {boxes} reach {largest:.4g}, so they are not the fractions that this name stands "
            "for. Give --box-units pixels, and its --box-format."
        )
    return given.format or "yxyx", given.units or "fractions"


def _first_id(class_ids: str | None, names: tuple[str, ...]) -> int:
    """Return the id of the first name, where neither the options nor the dataset state it."""
    starts_with_placeholder = bool(names) and is_placeholder(names[0])
    if class_ids == _API_CLASSES and not starts_with_placeholder:
        return 1
    if class_ids is None or not names:
        return 0
    raise UsageError(
        f"Nothing says which id in {class_ids} is the first class, {names[0]!r}. "
        "Give --first-label 0 or --first-label 1, as the model counts."
    )


def _require_output(signature: Signature, flag: str, name: str, *shapes: Shape) -> None:
    """Raise unless the model has this output, and it holds numbers in one of these shapes."""
    if name not in signature.outputs:
        raise UsageError(
            f"The model has no output {name}. Choose one with {flag}, from: {listed(signature.outputs)}. "
            "Or give --head for raw outputs, or --own-outputs to serve them as they are."
        )
    spec = signature.outputs[name]
    has_shape = any(compatible(spec.shape, shape) for shape in shapes)
    if spec.dtype in ("string", "bool") or not has_shape:
        wanted = ", ".join(("N", "K", "4")[: len(shapes[0] or ())])
        raise DataError(
            f"The model's output {name} is {spec}, and {flag} needs numbers of [{wanted}], for N images and "
            "K boxes. Choose another output, or give --head if the model has not chosen its boxes yet."
        )
