"""The segmenter head: which output holds a model's map of classes, and how its values become ids."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

from tfprep.errors import DataError, UsageError, counted
from tfprep.exporter.plan.image_input import ImageInput
from tfprep.exporter.plan.options import Activation, OutputOptions
from tfprep.images.recipe import Size
from tfprep.models.card import Card
from tfprep.models.signature import Ending, ModelDescription, Signature, TensorSpec, is_float, listed
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.labels import BACKGROUND, Classes

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

MapLayout: TypeAlias = Literal["NHWC", "NCHW", "NHW"]
MapContent: TypeAlias = Literal["scores", "ids", "probability", "logit"]
"""What a map holds. `scores` has a channel for each class. The largest wins, or in a tie the first.

The others have one channel. `ids` are rounded. A `probability` above 0.5 or a `logit` above 0 gives the id 1,
and any other value gives 0.
"""


@dataclass(frozen=True)
class Segmenter:
    """Answers with a map of ids at the size of the request's own upright image.

    A pixel that was cropped away, or whose id does not fit in a byte, gets `IGNORE`.

    The model's map covers the whole image that the model gets. If it has another size, `ids` are taken from
    the nearest pixel, and other values are first resized bilinearly, with half-pixel centres.
    """

    output: str
    layout: MapLayout
    content: MapContent
    first_id: int
    """The id of the first channel of `scores`. It is 0 for any other content."""
    classes: Classes
    """Empty if no names are known."""

    @property
    def used_outputs(self) -> tuple[str, ...]:
        return (self.output,)

    def fill_card(self, card: Card) -> Card:
        return replace(card, task="segment", classes=self.classes.names, first_label=self.classes.first)


def map_outputs(signature: Signature) -> dict[str, TensorSpec]:
    """Return the outputs that could hold a value for each pixel."""
    return {name: spec for name, spec in signature.outputs.items() if _may_be_map(spec)}


def plan_segmenter(
    model: ModelDescription, image: ImageInput, options: OutputOptions, profile: "Profile | None"
) -> Segmenter:
    maps = map_outputs(model.signature)
    if len(maps) > 1:
        raise UsageError(f"The model has several maps: {listed(maps)}. Choose the mask with --output.")
    if not maps:
        raise DataError(
            f"The model gives {listed(model.signature.outputs)}, with no [N, H, W] or [N, H, W, classes] "
            "among them. Choose another --output, or drop --task segment."
        )
    [(output, spec)] = maps.items()
    finding = f"The model's output {output} is {spec}"
    classes = options.image_classes(profile)
    layout, channels = _layout(finding, spec, image, classes)
    first_id = 0
    if channels == 1:
        ending = options.ending_of(model, output)
        content = _one_channel_content(finding, spec, ending, options.activation, classes)
        if content != "ids" and classes.ids == range(1):  # A lone name is that of what the model looks for.
            classes = Classes((BACKGROUND, *classes.names))
    else:
        content = "scores"
        if channels in (None, len(classes)):
            first_id = classes.first
        if classes and channels not in (None, len(classes), classes.ids.stop):
            source = options.origin_of_classes(profile)
            raise DataError(
                f"{finding}, with {channels} channels, and {source} has "
                f"{counted(len(classes), 'class', 'classes')}. Give the model's own with --classes, "
                "or add --own-outputs to serve the output as it is."
            )
    if max(classes.ids.stop, first_id + (channels or 0)) > IGNORE + 1:
        raise DataError(
            f"{finding}, and a mask holds no id above {IGNORE}. Add --own-outputs to serve it as it is."
        )
    return Segmenter(output, layout, content, first_id, classes)


def _layout(
    finding: str, spec: TensorSpec, image: ImageInput, classes: Classes
) -> tuple[MapLayout, int | None]:
    """Return a map's layout and number of channels. If its shape fits both layouts, it has the input's."""
    if spec.shape is None and not is_float(spec.dtype):
        return "NHW", 1
    _, *sizes = spec.shape or (None,) * 4
    candidates: dict[MapLayout, tuple[list[int | None], int | None]]
    if len(sizes) == 2:
        candidates = {"NHW": (sizes, 1)}
    else:
        candidates = {"NHWC": (sizes[:2], sizes[2]), "NCHW": (sizes[1:], sizes[0])}
    fitting = [layout for layout, (sides, _) in candidates.items() if _could_cover(sides, image.recipe.size)]
    if not fitting:
        raise DataError(
            f"{finding}, which has another shape than the image that it gets. Choose another --output, "
            "or add --own-outputs to serve it as it is."
        )

    def likelihood(layout: MapLayout) -> tuple[bool, ...]:
        sides, channels = candidates[layout]
        fits_classes = channels in (1, len(classes), classes.ids.stop)
        fixes_channels_only = channels is not None and None in sides
        matches_input = (layout == "NCHW") == (image.layout == "NCHW")
        return fits_classes, fixes_channels_only, matches_input

    layout = max(fitting, key=likelihood)
    _, channels = candidates[layout]
    return layout, channels


def _could_cover(sides: list[int | None], size: Size | None) -> bool:
    """Whether a map has the image's proportions, allowing for strides that round each side."""
    height, width = sides
    if not (size and height and width):
        return True
    return abs(height * size[1] - width * size[0]) <= sum(size)


def _one_channel_content(
    finding: str, spec: TensorSpec, ending: Ending, asked: Activation, classes: Classes
) -> MapContent:
    if not is_float(spec.dtype) or ending.op == "ArgMax":
        return "ids"
    if ending.kind == "softmax" or asked == "softmax":
        raise UsageError(f"{finding}, with one channel, whose softmax is always 1. Use a sigmoid.")
    if classes.ids.stop > 2:
        if asked == "none" or (ending.kind == "unknown" and asked == "auto"):
            return "ids"
        raise DataError(
            f"{finding}, whose one score tells two classes apart, and the ids go up to {classes.ids[-1]}. "
            "Give the model's own two with --classes."
        )
    if ending.kind == "sigmoid":
        return "probability"
    if asked == "none":
        return "probability" if classes else "ids"
    if ending.kind == "logits" or asked == "sigmoid":
        return "logit"
    raise UsageError(
        f"The model ends in {ending.op}, which may give logits or probabilities. "
        "Give --activation sigmoid for logits, or none for probabilities or ids."
    )


def _may_be_map(spec: TensorSpec) -> bool:
    if spec.dtype == "string":
        return False
    if spec.shape is None:
        return True
    long_axes = sum(size != 1 for size in spec.shape[1:])
    return len(spec.shape) in (3, 4) and long_axes > 1
