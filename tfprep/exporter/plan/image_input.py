"""How an image reaches the model: where records hold it, and the recipe, size and layout that it gets."""

import math
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from tfprep.diagnostics import warn
from tfprep.diagnostics.export import InputRemark, InputWarning
from tfprep.errors import DataError, UsageError, counted
from tfprep.exporter.plan.options import InputOptions, RecipeOptions
from tfprep.images.recipe import Recipe, Size, require_padding
from tfprep.models.record_format import RecordFormat
from tfprep.models.signature import TensorSpec

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile


Layout: TypeAlias = Literal["NHWC", "NCHW", "NHW", "flat"]

_CHANNEL_COUNTS = (1, 3)


class _Demand(NamedTuple):
    """What a model's input fixes."""

    layout: Layout
    height: int | None
    width: int | None
    channels: int | None


@dataclass(frozen=True)
class ImageInput:
    name: str
    """The model's input that gets the image."""
    recipe: Recipe
    layout: Layout
    records: RecordFormat


def takes_images(spec: TensorSpec) -> bool:
    """Whether an input could be a batch of images at all."""
    shape = spec.shape
    is_unbatched = shape is not None and len(shape) == 3 and shape[2] == 3
    return (
        spec.dtype not in ("string", "bool") and (shape is None or 2 <= len(shape) <= 4) and not is_unbatched
    )


def plan_image(name: str, spec: TensorSpec, inputs: InputOptions, profile: "Profile | None") -> ImageInput:
    """Flags come before the model and its description, and those before the dataset.

    A clash of channels is refused.
    """
    takes = f"The model's input {name} is {spec}"
    options, described = inputs.recipe, inputs.described_recipe
    settled = [field.name for field in fields(Recipe)] if described else options.settled()
    try:
        converted = profile.recipe(settled) if profile else None
    except DataError as clash:
        raise DataError(f"{clash} Or give export those flags, as the model was trained.") from clash
    data, shape = (profile.data.name, profile.image_shape) if profile else (None, None)
    trained = described or converted
    recipe = options.over(trained or Recipe())
    if converted:  # A published model knows nothing of the files that it will be sent.
        recipe = replace(recipe, value_range=recipe.value_range or converted.value_range)
        recipe = replace(recipe, bands=recipe.bands or converted.bands)
    stored = recipe.size or (shape[:2] if shape else None)
    demand = _demand(takes, spec, stored)
    channels = options.channels or (trained and trained.channels) or demand.channels
    channels = channels or (shape[2] if shape else 3)
    if demand.channels not in (None, channels):
        source = "--channels gives" if options.channels else f"{inputs.described_by or data} has"
        raise DataError(
            f"{takes}, with {counted(demand.channels or 0, 'channel')}, and {source} {channels}. "
            "Use the dataset that the model was trained on, "
            f"or convert the images with --channels {demand.channels}."
        )
    size = _size(takes, demand, options, recipe.size)
    if size and options.max_side:
        raise DataError(f"{takes}, and --max-side gives images of many sizes. Leave it out.")
    require_padding(options.pad_value, recipe.fit)
    short_side = options.short_side
    # A model that is described for whole images still gets them whole, if its file has a fixed size.
    is_stretched = size and described and not described.size
    if not (short_side or options.fit or options.max_side or is_stretched):
        short_side = _stored_short_side(trained, size)
    if size and stored and size != stored and not (options.size or options.short_side or described):
        warn(InputRemark.RESIZED_FOR_MODEL, data=data, stored=_shown(stored), size=_shown(size))
    max_side = None if size else recipe.max_side
    recipe = replace(recipe, size=size, max_side=max_side, short_side=short_side, channels=channels)
    if recipe.fit != "pad":
        recipe = replace(recipe, pad_value=0)
    if options.short_side or not short_side:
        recipe = replace(recipe, squash=False, cut_rounds_down=False)
    records = RecordFormat.of(profile) if profile else RecordFormat()
    remaining = remaining_recipe(recipe, converted) if converted else None
    records = replace(records, key=inputs.image_key or records.key, recipe=remaining)
    if profile and profile.roles.serialized and records.key == profile.roles.image:
        warn(InputWarning.SERIALIZED_TENSORS, data=data)
    return ImageInput(name, recipe, demand.layout, records)


def remaining_recipe(recipe: Recipe, converted: Recipe) -> Recipe | None:
    """Return what is left of `recipe` for images that `converted` has cropped, so that none is cropped twice.

    Returns None if `recipe` itself will do, as it does where the images were only resized.
    """
    fraction = recipe.crop_fraction / converted.crop_fraction
    if converted.short_side and converted.size and recipe.short_side and recipe.size:
        # Both recipes cut out the centre, so the records lose only what the second cuts beyond the first.
        shares = (wanted / stored for wanted, stored in zip(recipe.size, converted.size, strict=True))
        fraction *= max(shares) * converted.short_side / recipe.short_side
        return replace(recipe, short_side=None, fit="crop", crop_fraction=min(1.0, fraction))
    return replace(recipe, crop_fraction=min(1.0, fraction)) if converted.crop_fraction < 1 else None


def _stored_short_side(converted: Recipe | None, size: Size | None) -> int | None:
    """Return the short side that shows a model of `size` what the dataset's records showed it."""
    if converted is None or converted.short_side is None or size is None:
        return converted.short_side if converted else None
    if converted.size in (None, size):
        return converted.short_side_for(size)
    # Training resized the central part that was stored, which is the same cut at another scale.
    return max(*size, round(converted.short_side * max(size) / max(converted.size or size)))


def _demand(takes: str, spec: TensorSpec, size: Size | None) -> _Demand:
    match spec.shape:
        case (_, values):
            return _flat_demand(takes, values, size)
        case (_, height, width):
            return _Demand("NHW", height, width, 1)
        case (_, first, second, last) if last in _CHANNEL_COUNTS:
            return _Demand("NHWC", first, second, last)
        case (_, first, second, last) if first in _CHANNEL_COUNTS:
            return _Demand("NCHW", second, last, first)
        case (_, None, height, width) if spec.channels_first or (width and width == height):
            return _Demand("NCHW", height, width, None)
        case (_, height, width, None):
            return _Demand("NHWC", height, width, None)
        case None:
            return _Demand("NCHW" if spec.channels_first else "NHWC", None, None, None)
    raise DataError(
        f"{takes}, and images have 1 or 3 channels. For other data, describe the input with --feature."
    )


def _flat_demand(takes: str, values: int | None, size: Size | None) -> _Demand:
    if values is None and size:
        return _Demand("flat", *size, None)
    sides = [math.isqrt((values or 0) // channels) for channels in _CHANNEL_COUNTS]
    for height, width in (*([size] if size else []), *zip(sides, sides, strict=True)):
        for channels in _CHANNEL_COUNTS:
            if height * width * channels == values:
                return _Demand("flat", height, width, channels)
    raise UsageError(
        f"{takes}, which is no grey or RGB {f'image of {_shown(size)}' if size else 'square'}. "
        "Give --size HEIGHTxWIDTH, or describe data that is no image with --feature."
    )


def _size(takes: str, demand: _Demand, options: RecipeOptions, wanted: Size | None) -> Size | None:
    fixed = demand.height, demand.width
    if options.size and any(
        side not in (None, given) for side, given in zip(fixed, options.size, strict=True)
    ):
        raise DataError(f"{takes}, and --size is {_shown(options.size)}. Leave out --size, or make it fit.")
    wanted_height, wanted_width = wanted or (None, None)
    height = demand.height or wanted_height
    width = demand.width or wanted_width
    if height and width:
        return height, width
    if any(fixed):
        raise UsageError(f"{takes}, with only one side fixed. Give --size HEIGHTxWIDTH.")
    return None


def _shown(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
