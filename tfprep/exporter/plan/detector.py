"""The detector head: which outputs hold a model's boxes, and how they are written."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.diagnostics import warn
from tfprep.diagnostics.export import OutputWarning
from tfprep.errors import DataError, UsageError, counted
from tfprep.exporter.plan.options import OutputOptions
from tfprep.images.recipe import Recipe
from tfprep.models.card import Card
from tfprep.models.signature import Shape, Signature, compatible, is_float, listed
from tfprep.schema.labels import Classes

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

# The names in TensorFlow's Object Detection API, whose boxes are yxyx fractions and whose ids start at 1.
_API_BOXES, _API_SCORES, _API_CLASSES = "detection_boxes", "detection_scores", "detection_classes"
_COUNT_NAMES = ("num_detections", "valid_detections", "num_dets", "count")


@dataclass(frozen=True)
class Detector:
    """Answers with `boxes`, `scores`, `class_ids`, `classes` and `count`, in the model's own order of rows.

    Boxes are moved back to the request's image and clipped to it. A row beyond `count` has a box and a
    score of 0, the id -1 and an empty name. An id without a name is called by its digits, at least
    from 0 to 2047.
    """

    boxes: str
    """The model's output of [N, K, 4]."""
    scores: str
    """[N, K]."""
    class_ids: str | None
    """[N, K]; floats are rounded. Without it, every box has the first class."""
    count: str | None
    """[N] or [N, 1]. Without it, the count ends at the last row whose score is above 0."""
    box_format: BoxFormat
    box_units: BoxUnits
    """Fractions or pixels of the image that the model gets."""
    classes: Classes
    """It may be empty."""

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for name in (self.boxes, self.scores, self.class_ids, self.count) if name)

    def described_on(self, card: Card) -> Card:
        return replace(card, task="detect", classes=self.classes.names, first_label=self.classes.first)


def plan_detector(signature: Signature, options: OutputOptions, profile: "Profile | None") -> Detector:
    given, outputs = options.boxes, signature.outputs
    boxes = _output(signature, "--boxes", given.boxes or _API_BOXES, (None, None, 4))
    rows = (outputs[boxes].shape or (None, None))[:2]
    scores = _output(signature, "--scores", given.scores or _API_SCORES, rows)
    count = given.count or next((name for name in _COUNT_NAMES if name in outputs), None)
    count = count and _output(signature, "--count", count, (None,), (None, 1))

    stored = profile.classes if profile else Classes()
    names = stored.names if options.classes is None else options.classes
    class_ids = None
    others = outputs.keys() - {boxes, scores, count}
    if given.class_ids or _API_CLASSES in outputs or len(names) > 1 or others:
        class_ids = _output(signature, "--class-ids", given.class_ids or _API_CLASSES, rows)

    first = options.first_label
    if first is None:
        first = stored.first if stored else int(class_ids == _API_CLASSES)
        if names and not stored and class_ids not in (None, _API_CLASSES):
            classes = counted(len(names), "class", "classes")
            warn(OutputWarning.FIRST_ID_ASSUMED, classes=classes, output=class_ids)
    box_format, units = given.format or "yxyx", given.units or "fractions"
    if boxes != _API_BOXES and not (given.format and given.units):
        warn(OutputWarning.BOX_FORMAT_ASSUMED, output=boxes, box_format=box_format, units=units)
    return Detector(boxes, scores, class_ids, count, box_format, units, Classes(names, first))


def warn_of_moved_boxes(signature: Signature, recipe: Recipe) -> None:
    """Warn if outputs that are served as they are look like boxes, and the recipe crops or pads."""
    boxes = [
        name
        for name, spec in signature.outputs.items()
        if name == _API_BOXES or (is_float(spec.dtype) and spec.shape and spec.shape[2:] == (4,))
    ]
    cuts = recipe.crop_fraction < 1 or (recipe.size and (recipe.short_side or recipe.fit == "crop"))
    if not boxes or not (cuts or (recipe.size and recipe.fit == "pad")):
        return
    name = _API_BOXES if _API_BOXES in boxes else boxes[0]
    warn(OutputWarning.BOXES_NOT_MOVED_BACK, output=name, changed="cropped" if cuts else "padded")


def _output(signature: Signature, flag: str, name: str, *shapes: Shape) -> str:
    """Return the name of an output, once it is known to hold numbers in one of these shapes."""
    if name not in signature.outputs:
        raise UsageError(
            f"The model has no output {name}. Choose one with {flag}, from: {listed(signature.outputs)}."
        )
    spec = signature.outputs[name]
    if spec.dtype in ("string", "bool") or not any(compatible(spec.shape, shape) for shape in shapes):
        wanted = ", ".join(("N", "K", "4")[: len(shapes[0] or ())])
        raise DataError(
            f"The model's output {name} is {spec}, and {flag} needs numbers of [{wanted}], for N images and "
            "K boxes. Export a model that ends in its own choice of boxes, or choose another output."
        )
    return name
