"""A recipe in words, as the summaries of records and of models give it."""

from collections.abc import Iterator

from tfprep.images.recipe import Recipe


def recipe_text(recipe: Recipe) -> str:
    steps = [*recipe.decoding_steps(), "grey" if recipe.channels == 1 else "RGB"]
    if recipe.crop_fraction < 1:
        steps.append(f"central {recipe.crop_fraction:g} of each side")
    steps += _resizing_steps(recipe)
    return ", ".join(steps)


def _resizing_steps(recipe: Recipe) -> Iterator[str]:
    if recipe.short_side:
        sides = "both sides" if recipe.squash else "short side"
        yield f"{sides} to {recipe.short_side}, {recipe.filter}"
        if recipe.size:
            yield f"central {recipe.size[0]}x{recipe.size[1]}"
        if recipe.max_side:
            yield f"at most {recipe.max_side} a side"
    elif recipe.size:
        grey = f" with {recipe.pad_value}" if recipe.fit == "pad" and recipe.pad_value else ""
        yield f"{recipe.fit} to {recipe.size[0]}x{recipe.size[1]}{grey}, {recipe.filter}"
    elif recipe.max_side:
        yield f"at most {recipe.max_side} a side, {recipe.filter}"
    else:
        yield "sizes kept"
