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
from tfprep.models.signature import TensorSpec, compatible

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile


ImageLayout: TypeAlias = Literal["NHWC", "NCHW", "NHW", "flat"]

_CHANNEL_COUNTS = (1, 3)


class _InputShape(NamedTuple):
    """The layout of a model's image input, and the sizes that it fixes."""

    layout: ImageLayout
    height: int | None
    width: int | None
    channels: int | None


@dataclass(frozen=True)
class ImageInput:
    name: str
    """The model's input that gets the image."""
    recipe: Recipe
    layout: ImageLayout
    records: RecordFormat


def takes_images(spec: TensorSpec) -> bool:
    """Whether an input could be a batch of images at all."""
    if spec.dtype in ("string", "bool"):
        return False
    if spec.shape is None:
        return True
    is_unbatched = len(spec.shape) == 3 and spec.shape[2] == 3
    return 2 <= len(spec.shape) <= 4 and not is_unbatched


def plan_image(name: str, spec: TensorSpec, inputs: InputOptions, profile: "Profile | None") -> ImageInput:
    """Plan the image's recipe and layout. Raises `DataError` if its channels or size do not fit the model.

    Flags override the model and its config, which override the dataset.
    """
    finding = f"The model's input {name} is {spec}"
    options = inputs.recipe
    described = inputs.described_recipe
    dataset_name = profile.data.name if profile else None
    stored_shape = profile.image_shape if profile else None
    converted = _dataset_recipe(profile, inputs) if profile else None
    trained = described or converted
    recipe = options.applied_to(trained or Recipe())
    if converted:  # A published model's config knows nothing of the files that it will be sent.
        recipe = replace(recipe, value_range=recipe.value_range or converted.value_range)
        recipe = replace(recipe, bands=recipe.bands or converted.bands)
    stored_size = recipe.size
    if stored_size is None and stored_shape:
        stored_size = stored_shape[:2]
    fixed = _input_shape(finding, spec, stored_size)

    channels = _channels(options, trained, fixed, stored_shape)
    if fixed.channels is not None and fixed.channels != channels:
        origin = inputs.described_by or dataset_name
        source = "--channels gives" if options.channels else f"{origin} has"
        raise DataError(
            f"{finding}, with {counted(fixed.channels, 'channel')}, and {source} {channels}. "
            "Use the dataset that the model was trained on, "
            f"or convert the images with --channels {fixed.channels}."
        )

    size = _size(finding, fixed, options, recipe.size)
    require_padding(options.pad_value, recipe.fit)
    is_size_intended = options.size or options.short_side or described
    if size and stored_size and size != stored_size and not is_size_intended:
        warn(InputRemark.RESIZED_FOR_MODEL, data=dataset_name, stored=_shown(stored_size), size=_shown(size))
    recipe = _with_size(replace(recipe, channels=channels), size, inputs, trained)

    records = RecordFormat.of(profile) if profile else RecordFormat()
    remaining = _remaining_recipe(recipe, converted) if converted else None
    records = replace(records, key=inputs.image_key or records.key, recipe=remaining)
    if profile and profile.roles.serialized and records.key == profile.roles.image:
        warn(InputWarning.SERIALIZED_TENSORS, data=dataset_name)
    return ImageInput(name, recipe, fixed.layout, records)


def _dataset_recipe(profile: "Profile", inputs: InputOptions) -> Recipe | None:
    """Return convert's recipe. Several datasets may differ only in fields that flags or a config override."""
    overridden = inputs.recipe.overridden()
    if inputs.described_recipe:
        overridden = [field.name for field in fields(Recipe)]
    try:
        return profile.recipe(overridden)
    except DataError as clash:
        raise DataError(f"{clash} Or give export those flags, as the model was trained.") from clash


def _channels(
    options: RecipeOptions, trained: Recipe | None, fixed: _InputShape, stored_shape: tuple[int, ...] | None
) -> int:
    if options.channels:
        return options.channels
    if trained:
        return trained.channels
    if fixed.channels:
        return fixed.channels
    return stored_shape[2] if stored_shape else 3


def _with_size(recipe: Recipe, size: Size | None, inputs: InputOptions, trained: Recipe | None) -> Recipe:
    """Return the recipe at its final size, without the settings that no longer apply."""
    options = inputs.recipe
    described = inputs.described_recipe
    # If the config resizes whole images and the model fixes a size, whole images are stretched to that size.
    is_stretched = size and described and not described.size
    short_side = options.short_side
    if trained and not (short_side or options.fit or options.max_side or is_stretched):
        short_side = _trained_short_side(trained, size)
    max_side = None if size else recipe.max_side
    recipe = replace(recipe, size=size, max_side=max_side, short_side=short_side)
    if recipe.fit != "pad":
        recipe = replace(recipe, pad_value=0)
    if options.short_side or not short_side:
        recipe = replace(recipe, squash=False, cut_rounds_down=False)
    return recipe


def _remaining_recipe(recipe: Recipe, converted: Recipe) -> Recipe | None:
    """Return what is left of `recipe` for images that `converted` has cropped, so that none is cropped twice.

    Returns None if `recipe` applies unchanged, as it does to images that were only resized.
    """
    fraction = recipe.crop_fraction / converted.crop_fraction
    if converted.short_side and converted.size and recipe.short_side and recipe.size:
        # Both recipes cut out the centre, so the records lose only what the second cuts beyond the first.
        shares = (wanted / stored for wanted, stored in zip(recipe.size, converted.size, strict=True))
        fraction *= max(shares) * converted.short_side / recipe.short_side
        return replace(recipe, short_side=None, fit="crop", crop_fraction=min(1.0, fraction))
    return replace(recipe, crop_fraction=min(1.0, fraction)) if converted.crop_fraction < 1 else None


def _trained_short_side(trained: Recipe, size: Size | None) -> int | None:
    """Return the short side at which a crop of `size` covers the same part of an image as in training."""
    if trained.short_side is None or size is None:
        return trained.short_side
    if trained.size is None or trained.size == size:
        return trained.short_side_for(size)
    # Training resized the stored centre crop, which is the same crop at another scale.
    scaled = round(trained.short_side * max(size) / max(trained.size))
    return max(*size, scaled)


def _input_shape(finding: str, spec: TensorSpec, size: Size | None) -> _InputShape:
    match spec.shape:
        case (_, length):
            return _flat_shape(finding, length, size)
        case (_, height, width):
            return _InputShape("NHW", height, width, 1)
        case (_, height, width, channels) if channels in _CHANNEL_COUNTS:
            return _InputShape("NHWC", height, width, channels)
        case (_, channels, height, width) if channels in _CHANNEL_COUNTS:
            return _InputShape("NCHW", height, width, channels)
        case (_, None, height, width) if spec.channels_first or (width and width == height):
            return _InputShape("NCHW", height, width, None)
        case (_, height, width, None):
            return _InputShape("NHWC", height, width, None)
        case None:
            return _InputShape("NCHW" if spec.channels_first else "NHWC", None, None, None)
    raise DataError(
        f"{finding}, and images have 1 or 3 channels. For other data, describe the input with --feature."
    )


def _flat_shape(finding: str, length: int | None, size: Size | None) -> _InputShape:
    """Return the image that flattens to `length` values: one of `size`, or else a square."""
    if length is None and size:
        return _InputShape("flat", *size, None)
    candidates = [size] if size else []
    for channels in _CHANNEL_COUNTS:
        side = math.isqrt((length or 0) // channels)
        candidates.append((side, side))
    for height, width in candidates:
        for channels in _CHANNEL_COUNTS:
            if height * width * channels == length:
                return _InputShape("flat", height, width, channels)
    expected = f"image of {_shown(size)}" if size else "square"
    raise UsageError(
        f"{finding}, which is no grey or RGB {expected}. "
        "Give --size HEIGHTxWIDTH, or describe data that is no image with --feature."
    )


def _size(finding: str, fixed: _InputShape, options: RecipeOptions, wanted: Size | None) -> Size | None:
    """Return the sides that the model fixes, with any open side from `wanted`."""
    if options.size and not compatible((fixed.height, fixed.width), options.size):
        raise DataError(f"{finding}, and --size is {_shown(options.size)}. Leave out --size, or make it fit.")
    wanted_height, wanted_width = wanted or (None, None)
    height = fixed.height or wanted_height
    width = fixed.width or wanted_width
    if height and width:
        if options.max_side:
            raise DataError(f"{finding}, and --max-side gives images of many sizes. Leave it out.")
        return height, width
    if fixed.height or fixed.width:
        raise UsageError(f"{finding}, with only one side fixed. Give --size HEIGHTxWIDTH.")
    return None


def _shown(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
