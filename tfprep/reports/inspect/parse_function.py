"""The body of the snippet's `parse` function, which turns a record into what a model takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfprep.dataset.profile import Profile
from tfprep.parser.infer import FeatureSummary
from tfprep.parser.parse import parse_example
from tfprep.parser.spec import FeatureSpec


@dataclass(frozen=True)
class ParseFunction:
    features: Sequence[FeatureSummary]
    """The features that it reads."""
    lines: Sequence[str]
    """The lines that turn the parsed `example` into the result."""
    padded: bool
    """Whether a batch needs padding."""
    ragged: bool = False
    """Whether the images differ in size. Padding would move them away from their annotations."""

    @property
    def body(self) -> list[str]:
        return [*_parse_call(self.features), *self.lines]

    @property
    def batch_method(self) -> str:
        if self.ragged:
            return "ragged_batch"
        return "padded_batch" if self.padded else "batch"


def plain_parser(profile: Profile, surveyed: Mapping[str, FeatureSummary]) -> ParseFunction:
    """Return a function that gives a dict of the features. Those of mixed types are left out."""
    features = [feature for feature in surveyed.values() if len(feature.kinds) == 1]
    scalars = {feature.name for feature in features if not (feature.spec.shape or feature.steps)}
    padded = any(feature.steps or feature.spec.is_variable for feature in features)
    lines = []
    for feature in profile.schema.features.values():
        if feature.array and feature.name in scalars:
            lines += _array_lines(feature.array, profile.payloads[0])
            padded |= feature.array.is_variable
    return ParseFunction(features, [*lines, "return example"], padded)


def _array_lines(spec: FeatureSpec, payload: bytes) -> list[str]:
    """Return the lines that decode an array stored as bytes. `payload` shows a tensor's number of axes."""
    value = f"example[{spec.name!r}]"
    if spec.stored != "tensor":
        return [
            f"{value} = tf.io.decode_raw({value}, tf.{spec.type})",
            f"{value} = tf.reshape({value}, {[side or -1 for side in spec.shape]})",
        ]
    shape = list(spec.shape)
    if spec.is_variable:
        shape = [None] * parse_example(payload, spec)[spec.name].ndim
    return [
        f"{value} = tf.io.parse_tensor({value}, tf.{spec.type})",
        f"{value} = tf.ensure_shape({value}, {shape})",
    ]


def _parse_call(features: Sequence[FeatureSummary]) -> list[str]:
    lines = ["example = tf.io.parse_single_example(record, FEATURES)"]
    if any(feature.steps for feature in features):
        lines = [
            "context, lists = tf.io.parse_single_sequence_example(record, FEATURES, FEATURE_LISTS)",
            "example = {**context, **lists}",
        ]
    if any(feature.spec.is_variable for feature in features):
        lines += [
            "for name, value in example.items():",
            "    if isinstance(value, tf.SparseTensor):",
            "        example[name] = tf.sparse.to_dense(value)",
        ]
    return lines
