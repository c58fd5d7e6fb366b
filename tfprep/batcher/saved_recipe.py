"""What training gave a model, written beside it so that `export` gives it the same."""

from dataclasses import replace

from tfprep.batcher.assemble.assembler import BatchAssembler
from tfprep.batcher.assemble.recipe import reading_recipe
from tfprep.batcher.options import ContentOptions
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.errors import UsageError
from tfprep.images.geometry import Geometry, plan_geometry
from tfprep.images.recipe import Recipe, Size
from tfprep.models.card import RECIPE_NAME, Card, Task
from tfprep.storage.locate import locate
from tfprep.storage.location import PathArg


def save_recipe(
    folder: PathArg, profile: Profile, content: ContentOptions, assembler: BatchAssembler
) -> None:
    """Raises `UsageError` if no one recipe does what convert and then these options do."""
    place = locate(folder)
    if place.is_file():
        raise UsageError(f"{place} is a file. Give save_recipe the folder that holds the model.")
    card = Card(
        recipe=_whole_recipe(profile, content, assembler),
        normalization=content.normalization,
        classes=profile.classes.names,
        first_label=profile.classes.first,
        task=_task(profile),
        targets=profile.targets,
    )
    (place / RECIPE_NAME).write_bytes(card.to_bytes())


def _task(profile: Profile) -> Task | None:
    """Return the one task that a dataset serves. The roles in other people's records are only guesses."""
    if profile.manifest is None:
        return None
    served: dict[Task, object] = {
        "classify": profile.roles.label,
        "detect": profile.objects,
        "segment": profile.mask,
        "regress": profile.targets,
    }
    tasks = [task for task, is_served in served.items() if is_served]
    return tasks[0] if len(tasks) == 1 else None


def _whole_recipe(profile: Profile, content: ContentOptions, assembler: BatchAssembler) -> Recipe | None:
    """Return the recipe from an original image to the batch's, without the augmentation."""
    if len(assembler.images) != 1:
        return None
    [reader] = assembler.images.values()
    size = reader.recipe.size if reader.recipe else None
    content = replace(content, size=size, augment=None, filter=None)
    reading = reading_recipe(profile, content)
    recipe = profile.recipe(overridden=["channels", *_chosen_fields(content)]) or Recipe()
    if reading and reader.recipe:
        recipe = _followed_by(recipe, replace(reading, filter=reader.recipe.filter))
    return replace(recipe, channels=reader.channels or _stored_channels(profile))


def _chosen_fields(content: ContentOptions) -> list[str]:
    """Return the fields on which several datasets need not agree, since the options replace them."""
    return ["fit", "filter", "max_side"] if content.size and content.fit else []


def _stored_channels(profile: Profile) -> int:
    if profile.image_shape:
        channels = profile.image_shape[2]
    elif profile.roles.raw:
        channels = Sample(profile.payloads[0], profile).pixels().shape[2]
    else:  # A reader of files has no number of channels only where all that were sampled are grey.
        channels = 1
    return 3 if channels >= 3 else 1


def _followed_by(stored: Recipe, reading: Recipe) -> Recipe:
    """Return the one recipe that does what `stored` and then `reading` do."""
    if stored.size:
        cut = _cut_again(stored, stored.size, plan_geometry(reading, stored.size))
        return replace(cut, filter=reading.filter)
    fraction = stored.crop_fraction * reading.crop_fraction
    if reading.size or reading.short_side or reading.max_side:
        return replace(
            stored,
            size=reading.size,
            fit=reading.fit,
            pad_value=reading.pad_value,
            filter=reading.filter,
            short_side=reading.short_side,
            max_side=reading.max_side,
            crop_fraction=fraction,
        )
    # Nothing is resized again, so the crop shortens the sides that convert gave.
    return replace(
        stored,
        short_side=stored.short_side and round(stored.short_side * reading.crop_fraction),
        max_side=stored.max_side and round(stored.max_side * reading.crop_fraction),
        crop_fraction=fraction,
    )


def _cut_again(stored: Recipe, size: Size, geometry: Geometry) -> Recipe:
    """Return `stored`, which gives images of `size`, followed by `geometry`."""
    crop, paste, canvas = geometry.crop, geometry.paste, geometry.canvas
    scales = paste.height / crop.height, paste.width / crop.width
    shown = canvas[0] / scales[0], canvas[1] / scales[1]  # In stored pixels.
    share = min(1.0, shown[0] / size[0])
    is_padded = geometry.visible[2:] != canvas
    keeps_proportions = _are_close(scales[0] * shown[1], canvas[1])
    cuts_evenly = _are_close(share * size[1], shown[1])

    if stored.short_side and keeps_proportions and not is_padded:
        short_side = max(*canvas, round(stored.short_side * scales[0]))
        return replace(stored, size=canvas, short_side=short_side)
    if stored.short_side or is_padded or not cuts_evenly:
        can_follow = False
    elif stored.fit == "stretch":
        can_follow = True
    elif stored.fit == "crop":
        can_follow = keeps_proportions
    else:
        can_follow = keeps_proportions and share == 1
    if not can_follow:
        raise UsageError(
            f"The images are stored at {size[0]}x{size[1]}, and these batches fit them again to "
            f"{canvas[0]}x{canvas[1]}. No one recipe does both, so an export could not give the model the "
            "same pixels. Convert the images again with the size and the fit of the batches."
        )
    return replace(stored, size=canvas, crop_fraction=stored.crop_fraction * share)


def _are_close(one: float, other: float) -> bool:
    """Whether two lengths differ only by the rounding to whole pixels."""
    return abs(one - other) <= max(1.0, 0.01 * other)
