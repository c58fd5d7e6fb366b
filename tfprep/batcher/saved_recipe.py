"""Saves the preprocessing used in training beside the model, so that `export` can repeat it."""

from dataclasses import replace

from tfprep.batcher.assemble.assembler import BatchAssembler
from tfprep.batcher.assemble.recipe import reading_recipe
from tfprep.batcher.options import ContentOptions
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.errors import UsageError
from tfprep.images.compose import followed_by
from tfprep.images.geometry import plan_geometry
from tfprep.images.recipe import Recipe
from tfprep.models.card import RECIPE_NAME, Card, ModelTask
from tfprep.storage.locate import locate
from tfprep.storage.location import PathArg


def save_recipe(
    folder: PathArg, profile: Profile, content: ContentOptions, assembler: BatchAssembler
) -> None:
    """Write the recipe file. Raises `UsageError` if convert's recipe and the options cannot be combined."""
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
        multi_label=profile.multi_label,
    )
    (place / RECIPE_NAME).write_bytes(card.to_bytes())


def _task(profile: Profile) -> ModelTask | None:
    """Return the one task that a dataset serves. The roles in other people's records are only guesses."""
    if profile.manifest is None:
        return None
    served: dict[ModelTask, object] = {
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
    else:  # The reader's `channels` is None only if every sampled file is grey.
        channels = 1
    return 3 if channels >= 3 else 1


def _followed_by(stored: Recipe, reading: Recipe) -> Recipe:
    whole = followed_by(stored, reading)
    if whole is None:
        assert stored.size, "any recipe can follow one that keeps the proportions"
        size = stored.size
        canvas = plan_geometry(reading, size).canvas
        raise UsageError(
            f"The images are stored at {size[0]}x{size[1]}, and these batches fit them again to "
            f"{canvas[0]}x{canvas[1]}. No one recipe does both, so an export could not give the model the "
            "same pixels. Convert the images again with the size and the fit of the batches."
        )
    return whole
