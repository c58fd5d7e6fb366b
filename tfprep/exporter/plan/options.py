"""The options of export, in one self-checking group for each step that reads them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.errors import UsageError, require_at_least, require_choice, require_share, require_within, some_of
from tfprep.images.normalize import ChannelOrder, Normalization
from tfprep.images.recipe import Filter, Fit, Recipe, Size
from tfprep.models.card import ModelTask
from tfprep.models.signature import Ending, EndingKind, ModelDescription
from tfprep.parser.spec import FeatureSpec
from tfprep.schema.labels import Classes

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

Activation: TypeAlias = Literal["auto", "softmax", "sigmoid", "none"]
HeadName: TypeAlias = Literal["yolo", "packed", "detr", "rt-detr"]

_LARGEST_FIRST_LABEL = 1_000_000_000
_LARGEST_BATCH = 65_536  # The warm-up holds a whole batch of this size.


@dataclass(frozen=True)
class RecipeOptions:
    """The parts of a recipe that the user gave. The rest comes from the dataset and the model."""

    size: Size | None = None
    fit: Fit | None = None
    filter: Filter | None = None
    crop_fraction: float | None = None
    channels: int | None = None
    short_side: int | None = None
    max_side: int | None = None
    pad_value: int | None = None

    def __post_init__(self) -> None:
        self.applied_to(Recipe())  # A `Recipe` checks its values.

    def given(self) -> list[str]:
        """Return the names of the fields that are set."""
        return [part.name for part in fields(self) if getattr(self, part.name) is not None]

    def overridden(self) -> list[str]:
        """Return the fields of a dataset's recipe that these options set, or make irrelevant."""
        replaced = []
        if self.size or self.short_side:
            replaced += ["max_side"]
        if self.max_side:
            replaced += ["size", "short_side"]
        if self.short_side or self.max_side:
            replaced += ["fit", "pad_value"]
        elif self.fit:
            replaced += ["short_side"]
        return self.given() + replaced

    def applied_to(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with these options set. Its short side is left out until the size is known."""
        kept = replace(recipe, short_side=None)
        # Beside a short side, `max_side` only caps the longer side, and stays. Alone, it sets the size.
        adds_short_side = self.short_side and not recipe.short_side
        if self.size or adds_short_side:
            kept = replace(kept, max_side=None)
        if self.short_side or self.max_side:
            kept = replace(kept, fit="stretch")
        outgrows_short_side = self.short_side and recipe.size and max(recipe.size) > self.short_side
        if self.max_side or outgrows_short_side:
            kept = replace(kept, size=None)
        given_values = {name: getattr(self, name) for name in self.given()}
        return replace(kept, **given_values)


@dataclass(frozen=True)
class InputOptions:
    features: tuple[FeatureSpec, ...] = ()
    constants: Mapping[str, object] = field(default_factory=dict)
    recipe: RecipeOptions = field(default_factory=RecipeOptions)
    normalization: Normalization | None = None
    batch_size: int | None = None
    channel_order: ChannelOrder | None = None
    allow_random: bool = False
    trusts_normalization: bool = False
    """Whether the normalization is known to be training's, even if the model then rescales once more."""
    described_recipe: Recipe | None = None
    """The recipe from the model's config. It overrides the dataset's."""
    described_by: str | None = None
    """The config file that gave `described_recipe`."""
    normalized_by: str | None = None
    """The config file that gave the normalization, if no flag did."""

    def __post_init__(self) -> None:
        check_batch_size(self.batch_size)
        require_choice("--channel-order", self.channel_order or "rgb", get_args(ChannelOrder))
        if sum(spec.type == "image" for spec in self.features) > 1:
            raise UsageError(
                "--feature names several images. An export decodes one; read the others as bytes."
            )
        given = self.recipe.given()
        if given and not self.wants_image:
            flag = "--" + given[0].replace("_", "-")
            raise UsageError(f"{flag} is for images, and no --feature is one. Drop it, or add NAME=image.")

    @property
    def image_key(self) -> str | None:
        return next((spec.name for spec in self.features if spec.type == "image"), None)

    @property
    def wants_image(self) -> bool:
        return not self.features or self.image_key is not None


@dataclass(frozen=True)
class BoxOptions:
    """The names of a detector's outputs, how it writes a box, and the head that chooses among them."""

    boxes: str | None = None
    scores: str | None = None
    class_ids: str | None = None
    count: str | None = None
    format: BoxFormat | None = None
    units: BoxUnits | None = None
    head: HeadName | None = None
    min_score: float | None = None
    iou: float | None = None

    def __post_init__(self) -> None:
        require_choice("--box-format", self.format or "yxyx", get_args(BoxFormat))
        require_choice("--box-units", self.units or "pixels", get_args(BoxUnits))
        require_choice("--head", self.head or "yolo", get_args(HeadName))
        require_share("--min-score", self.min_score)
        require_share("--iou", self.iou)

    @property
    def chooses_outputs(self) -> bool:
        return bool(self.head or self.boxes)

    def with_described_head(self, described: "BoxOptions") -> "BoxOptions":
        """Return these options with the head from a config, unless they choose another head or outputs."""
        if self.chooses_outputs and self.head != described.head:
            return self
        box_format = self.format or described.format
        units = self.units or described.units
        return replace(self, head=described.head, format=box_format, units=units)


@dataclass(frozen=True)
class OutputOptions:
    classes: tuple[str, ...] | None = None
    first_label: int | None = None
    activation: Activation = "auto"
    top_k: int | None = None
    own_outputs: bool = False
    task: ModelTask | None = None
    boxes: BoxOptions = field(default_factory=BoxOptions)
    targets: tuple[str, ...] = ()
    outputs_in_order: bool = False
    """Whether `--output` named the outputs, so that their order is the user's."""
    described_classes: Classes = field(default_factory=Classes)
    """The classes from the model's config. They override the dataset's."""
    described_by: str | None = None
    """The config file that gave `described_classes`."""
    task_by: str | None = None
    """The config file that gave the task, if no flag did."""
    multi_label: bool = False
    described_ending: EndingKind = "unknown"
    """The kind of scores according to the config, for a model whose last op does not show it."""

    def __post_init__(self) -> None:
        require_choice("--activation", self.activation, get_args(Activation))
        require_choice("--task", self.task or "classify", get_args(ModelTask))
        require_at_least("--top-k", self.top_k, 1)
        require_within("--first-label", self.first_label, 0, _LARGEST_FIRST_LABEL)
        if len(set(self.targets)) < len(self.targets) or "" in self.targets:
            raise UsageError(f"--target names {some_of(map(repr, self.targets))}. Give each its own name.")
        if self.own_outputs and (self.asks_for_classifier or self.asked_task):
            raise UsageError(
                "--own-outputs leaves no use for --task, --classes, --activation, --top-k, --target or the "
                "flags for boxes. Drop one side."
            )
        self._check_flags_fit_the_task()

    def _check_flags_fit_the_task(self) -> None:
        flag_tasks: dict[str, tuple[bool, tuple[ModelTask, ...]]] = {
            "--boxes, --head and the flags that go with them are": (self.boxes != BoxOptions(), ("detect",)),
            "--target is": (bool(self.targets), ("regress",)),
            "--top-k is": (self.top_k is not None, ("classify",)),
            "--activation is": (self.activation in ("softmax", "sigmoid"), ("classify", "segment")),
            "--classes is": (self.classes is not None, ("classify", "detect", "segment")),
        }
        for subject, (is_given, tasks) in flag_tasks.items():
            if is_given and self.asked_task not in (None, *tasks):
                raise UsageError(f"{subject} of no use to --task {self.asked_task}. Drop one of them.")

    @property
    def asked_task(self) -> ModelTask | None:
        """The task that `--task` names, or that the flags for boxes or targets imply."""
        if self.task:
            return self.task
        if self.boxes != BoxOptions():
            return "detect"
        return "regress" if self.targets else None

    def known_classes(self, profile: "Profile | None") -> Classes:
        """Return the classes from the flags, else from the model's config, else from the dataset."""
        names = self.classes or self._stored_classes(profile).names
        first = self.known_first_label(profile) or 0
        return Classes(names, first)

    def image_classes(self, profile: "Profile | None") -> Classes:
        """Return `known_classes` for a model without boxes, ignoring the classes of a dataset's boxes."""
        if profile and profile.manifest:
            schema = profile.manifest.record_schema
            if schema and schema.has_boxes:
                return self.known_classes(None)
        return self.known_classes(profile)

    def known_first_label(self, profile: "Profile | None") -> int | None:
        """Return the first class's id, if it is stated. A stored id applies only to the stored names."""
        stored = self._stored_classes(profile)
        if self.first_label is None and stored and self.classes in (None, stored.names):
            return stored.first
        return self.first_label

    def _stored_classes(self, profile: "Profile | None") -> Classes:
        if self.described_classes:
            return self.described_classes
        return profile.classes if profile else Classes()

    def origin_of_classes(self, profile: "Profile | None") -> str:
        if self.classes is not None:
            return "--classes"
        if self.described_by:
            return self.described_by
        return profile.data.name if profile else "--classes"

    def ending_of(self, model: ModelDescription, output: str) -> Ending:
        """Return how an output ends. The config decides if neither the graph nor `--activation` does."""
        ending = model.endings[output]
        if ending.kind == "unknown" and self.activation == "auto":
            return ending._replace(kind=self.described_ending)
        return ending

    @property
    def asks_for_classifier(self) -> bool:
        has_flags = self.classes is not None or self.top_k is not None
        return has_flags or self.task == "classify" or self.activation in ("softmax", "sigmoid")


def check_batch_size(size: int | None) -> None:
    require_within("--batch-size", size, 1, _LARGEST_BATCH)
