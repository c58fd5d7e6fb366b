"""`assets.extra/tfprep.json`: what export built into a model, for inspect, verify and clients to read."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self, TypeAlias, get_args

from tfprep.errors import DataError
from tfprep.images.normalize import Normalization, Normalize
from tfprep.images.recipe import Recipe
from tfprep.schema.labels import Classes
from tfprep.storage.location import Location

EXTRA_DIR = "assets.extra"
CARD_NAME = "tfprep.json"
RECIPE_NAME = "tfprep-recipe.json"
"""A card that is saved beside a trained model, and records how training prepared its inputs."""
FORMAT_VERSION = 3
"""This release writes this version, and reads every version up to it."""

ModelTask: TypeAlias = Literal["classify", "detect", "segment", "regress"]


@dataclass(frozen=True)
class Card:
    model: str | None = None
    """The name of the model that was exported. None for preprocessing alone."""
    recipe: Recipe | None = None
    """None where the input is no image."""
    cropped_records: bool = False
    """Whether Examples are taken to have been cropped already, unlike files."""
    normalize: str | None = None
    """The arithmetic between pixels and the model, written out."""
    features: tuple[str, ...] = ()
    """The SPEC of each input but the image."""
    classes: tuple[str, ...] = ()
    """In id order: a classifier has one for each column of `probabilities`. With no model, the dataset's."""
    first_label: int = 0
    """The id of the first class."""
    activation: str | None = None
    """What export added after a classifier. None for any other model."""
    task: ModelTask | None = None
    """None where the model keeps its own outputs."""
    targets: tuple[str, ...] = ()
    """A regressor's outputs."""
    normalization: Normalization | None = None
    """The numbers behind `normalize`."""
    record_recipe: Recipe | None = None
    """What is left to do to `cropped_records`, in place of `recipe`."""
    multi_label: bool = False
    """Whether a classifier gives each class a probability of its own, so that an image may have several."""
    random: bool = False
    """Whether the model draws random numbers, which the user allowed."""

    @property
    def class_list(self) -> Classes:
        return Classes(self.classes, self.first_label)

    def to_json(self) -> dict[str, Any]:
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}

    def to_bytes(self) -> bytes:
        stored = {"format_version": FORMAT_VERSION, **self.to_json()}
        return (json.dumps(stored, indent=2) + "\n").encode()

    @classmethod
    def read(cls, model: Location) -> Self | None:
        """Read the card in a version's directory. Returns None if tfprep did not export the model."""
        file = model / EXTRA_DIR / CARD_NAME
        if not file.is_file():
            return None
        return cls.parse(file.read_bytes(), str(file))

    @classmethod
    def parse(cls, data: bytes, where: str) -> Self:
        """Raises `DataError` if the card is damaged, or from a newer tfprep."""
        try:
            stored = json.loads(data)
            if stored["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{where}: this export has format version {stored['format_version']}, and this tfprep "
                    f"reads up to {FORMAT_VERSION}. Upgrade tfprep."
                )
            return cls._from_json(stored)
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
            raise DataError(f"{where}: damaged ({error!r}). Export the model again.") from error

    @classmethod
    def _from_json(cls, stored: dict[str, Any]) -> Self:
        def text(key: str) -> str | None:
            return None if stored[key] is None else str(stored[key])

        def recipe(key: str) -> Recipe | None:
            return Recipe.from_json(stored[key]) if stored.get(key) else None

        # The first release wrote no task, and had only classifiers.
        task = stored.get("task", "classify" if stored["activation"] else None)
        if task not in (None, *get_args(ModelTask)):
            raise ValueError(f"the task is {task!r}")
        return cls(
            model=text("model"),
            recipe=recipe("recipe"),
            cropped_records=bool(stored["cropped_records"]),
            normalize=text("normalize"),
            features=tuple(map(str, stored["features"])),
            classes=tuple(map(str, stored["classes"])),
            first_label=int(stored["first_label"]),
            activation=text("activation"),
            task=task,
            targets=tuple(map(str, stored.get("targets", ()))),
            normalization=_normalization(stored),
            record_recipe=recipe("record_recipe"),
            multi_label=bool(stored.get("multi_label")),
            random=bool(stored.get("random")),
        )


def _plain(value: object) -> object:
    if isinstance(value, Recipe):
        return value.to_json()
    if isinstance(value, Normalization):
        return {name: _plain(part) for name, part in asdict(value).items()}
    return list(value) if isinstance(value, tuple) else value


def _normalization(stored: dict[str, Any]) -> Normalization | None:
    """Return the normalization. The first release stored only its text, which can identify a preset."""
    numbers = stored.get("normalization")
    if numbers:
        mean = tuple(map(float, numbers["mean"]))
        std = tuple(map(float, numbers["std"]))
        return Normalization(float(numbers["divisor"]), mean, std, bool(numbers["bgr"]))
    for name in get_args(Normalize):
        preset = Normalization.from_options(name, None, None)
        if str(preset) == stored["normalize"]:
            return preset
    return None
