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


Added: TypeAlias = Literal["softmax", "sigmoid", "none"]

DEFAULT_TOP_K = 5


@dataclass(frozen=True)
class Classifier:
    output: str
    width: int
    """The number of units in that output. One unit may stand for two classes."""
    classes: Classes
    """One for each column of the probabilities."""
    activation: Added
    top_k: int
    multi_label: bool

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.output,)

    def described_on(self, card: Card) -> Card:
        names, first = self.classes.names, self.classes.first
        return replace(
            card,
            task="classify",
            classes=names,
            first_label=first,
            activation=self.activation,
            multi_label=self.multi_label,
        )


def plan_classifier(
    model: ModelDescription, options: OutputOptions, profile: "Profile | None"
) -> Classifier | None:
    """Return None for a model that is no classifier."""
    known = options.classes_over(profile)
    names, first_label = known.names, known.first
    output = _scores_output(model, options, bool(names))
    if output is None:
        return None
    spec, ending = model.signature.outputs[output], options.ending_of(model, output)
    width = row_width(replace(spec, shape=model.shape_of(output))) or len(names)
    if width == 0:
        raise UsageError(
            f"The model's output {output} is {spec}. Say how many classes it has with --classes."
        )
    if not names:
        first_label = options.first_label or 0
        names = tuple(str(first_label + column) for column in range(max(width, 2)))
    elif width == first_label + len(names) and width > 1:
        # Training used the ids as they are, which leaves the first columns without a class.
        names, first_label = (*(str(unused or "background") for unused in range(first_label)), *names), 0
    elif width != len(names) and (width, len(names)) != (1, 2):
        source = options.origin_of_classes(profile)
        cure = (
            "Add --first-label 1 if the ids start at 1"
            if width == len(names) + 1
            else "Give the model's own with --classes"
        )
        raise DataError(
            f"The model's output {output} is {spec}, and {source} has "
            f"{counted(len(names), 'class', 'classes')}. "
            f"{cure}, or add --own-outputs if the model is no classifier."
        )
    independent = width == 1 or options.multi_label or bool(profile and profile.multi_label)
    activation = _activation(options.activation, ending, independent)
    if width == 1 and "softmax" in (activation, ending.kind):
        raise UsageError(
            f"The model's output {output} has one unit, whose softmax is always 1. Use a sigmoid."
        )
    top_k = min(options.top_k or DEFAULT_TOP_K, len(names))
    if profile and profile.manifest and profile.roles.label:
        multi_label = profile.multi_label or options.multi_label
    else:
        multi_label = options.multi_label or (width > 1 and "sigmoid" in (activation, ending.kind))
    return Classifier(output, width, Classes(names, first_label), activation, top_k, multi_label)


def _scores_output(model: ModelDescription, options: OutputOptions, has_names: bool) -> str | None:
    floats = {name: spec for name, spec in model.signature.outputs.items() if is_float(spec.dtype)}
    rows = list(row_outputs(model.signature))
    if not has_names and not options.asks_for_classifier:
        # With nothing to go by, only a final softmax shows a classifier.
        is_plain = len(floats) == len(rows) == 1 and (row_width(floats[rows[0]]) or 0) > 1
        return rows[0] if is_plain and model.endings[rows[0]].kind == "softmax" else None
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


def _activation(asked: Activation, ending: Ending, independent: bool) -> Added:
    """`independent` classes each get a probability of their own."""
    if ending.kind in ("softmax", "sigmoid"):
        if asked not in ("auto", "none", ending.kind):
            warn(OutputWarning.ALREADY_ACTIVATED, ending=ending.kind, asked=asked)
        return "none"
    if asked != "auto":
        return asked
    fitting: Added = "sigmoid" if independent else "softmax"
    if ending.kind != "logits":
        raise UsageError(
            f"The model ends in {ending.op}, which may give logits or probabilities. "
            f"Give --activation {fitting} for logits, or none for probabilities."
        )
    return fitting
