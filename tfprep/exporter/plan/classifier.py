"""The classifier head: whether a model classifies, and how its scores become probabilities and names."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

from tfprep.diagnostics import warn
from tfprep.diagnostics.export import OutputWarning
from tfprep.errors import DataError, UsageError, counted
from tfprep.exporter.plan.options import Activation, OutputOptions
from tfprep.models.card import Card
from tfprep.models.signature import Ending, ModelDescription, is_float, listed, row_outputs, row_width
from tfprep.schema.labels import Classes

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile


AddedActivation: TypeAlias = Literal["softmax", "sigmoid", "none"]

DEFAULT_TOP_K = 5


@dataclass(frozen=True)
class Classifier:
    output: str
    width: int
    """The number of units in that output. One unit may stand for two classes."""
    classes: Classes
    """One for each column of the probabilities."""
    activation: AddedActivation
    top_k: int
    multi_label: bool

    @property
    def used_outputs(self) -> tuple[str, ...]:
        return (self.output,)

    def fill_card(self, card: Card) -> Card:
        return replace(
            card,
            task="classify",
            classes=self.classes.names,
            first_label=self.classes.first,
            activation=self.activation,
            multi_label=self.multi_label,
        )


def plan_classifier(
    model: ModelDescription, options: OutputOptions, profile: "Profile | None"
) -> Classifier | None:
    """Return None if the model is not a classifier."""
    known = options.image_classes(profile)
    output = _scores_output(model, options, has_names=bool(known))
    if output is None:
        return None
    spec = model.signature.outputs[output]
    width = row_width(replace(spec, shape=model.shape_of(output))) or len(known)
    if width == 0:
        raise UsageError(
            f"The model's output {output} is {spec}. Say how many classes it has with --classes."
        )
    classes = _column_classes(known, width, options.first_label or 0)
    if classes is None:
        cure = "Give the model's own with --classes"
        if width == len(known) + 1:
            cure = "Add --first-label 1 if the ids start at 1"
        raise DataError(
            f"The model's output {output} is {spec}, and {options.origin_of_classes(profile)} has "
            f"{counted(len(known), 'class', 'classes')}. "
            f"{cure}, or add --own-outputs if the model is no classifier."
        )

    multi_label = options.multi_label
    if profile and profile.multi_label:
        multi_label = True
    ending = options.ending_of(model, output)
    activation = _activation(options.activation, ending, independent=width == 1 or multi_label)
    if width == 1 and "softmax" in (activation, ending.kind):
        raise UsageError(
            f"The model's output {output} has one unit, whose softmax is always 1. Use a sigmoid."
        )
    manifest_has_labels = profile and profile.manifest and profile.roles.label
    if not manifest_has_labels and width > 1 and "sigmoid" in (activation, ending.kind):
        multi_label = True  # Nothing states how many labels an image has, and several sigmoids imply several.
    if len(classes) == 1:
        multi_label = True  # An image has the one class or lacks it.
    top_k = min(options.top_k or DEFAULT_TOP_K, len(classes))
    return Classifier(output, width, classes, activation, top_k, multi_label)


def _column_classes(known: Classes, width: int, first_number: int) -> Classes | None:
    """Return the class of each column of probabilities, or None if `known` does not fit `width` units.

    If no classes are known, the columns are numbered from `first_number`.
    """
    if not known:
        numbers = range(first_number, first_number + max(width, 2))
        return Classes(tuple(map(str, numbers)), first_number)
    if width == known.ids.stop and width > 1:
        # Training used the ids as they are, which leaves the first columns without a class.
        unused = [str(number) if number else "background" for number in range(known.first)]
        return Classes((*unused, *known.names))
    is_binary = width == 1 and len(known) == 2
    return known if is_binary or width == len(known) else None


def _scores_output(model: ModelDescription, options: OutputOptions, *, has_names: bool) -> str | None:
    floats = {name: spec for name, spec in model.signature.outputs.items() if is_float(spec.dtype)}
    rows = list(row_outputs(model.signature))
    if not has_names and not options.asks_for_classifier:
        # With nothing to go by, only a final softmax shows a classifier.
        if len(floats) != 1 or len(rows) != 1:
            return None
        [name] = rows
        if row_width(floats[name]) in (None, 1) or model.endings[name].kind != "softmax":
            return None
        return name
    if not rows:
        outputs = listed(model.signature.outputs)
        if options.asks_for_classifier:
            raise DataError(
                f"The model gives {outputs}, with no float [N, classes] among them. "
                "Give --task detect or --task segment if that is what it does. Otherwise drop "
                "--classes, --activation and --top-k, or choose another --output."
            )
        warn(OutputWarning.NO_CLASS_SCORES, outputs=outputs)
        return None
    if len(floats) > 1:
        raise UsageError(
            f"The model has several outputs: {listed(floats)}. Choose the class scores with --output, "
            "or keep them all with --own-outputs."
        )
    return rows[0]


def _activation(asked: Activation, ending: Ending, *, independent: bool) -> AddedActivation:
    """Return the activation to add. With `independent`, each class gets a probability of its own."""
    if ending.kind in ("softmax", "sigmoid"):
        if asked not in ("auto", "none", ending.kind):
            warn(OutputWarning.ALREADY_ACTIVATED, ending=ending.kind, asked=asked)
        return "none"
    if asked != "auto":
        return asked
    fitting: AddedActivation = "sigmoid" if independent else "softmax"
    if ending.kind != "logits":
        raise UsageError(
            f"The model ends in {ending.op}, which may give logits or probabilities. "
            f"Give --activation {fitting} for logits, or none for probabilities."
        )
    return fitting
