"""Where each input of a model comes from: the image, a feature, or a constant."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tfprep.diagnostics import warn
from tfprep.diagnostics.export import InputWarning
from tfprep.errors import DataError, UsageError, some_of
from tfprep.exporter.plan.image_input import ImageInput, plan_image, takes_images
from tfprep.exporter.plan.option_values import feature_dtype, parse_value
from tfprep.exporter.plan.options import InputOptions
from tfprep.images.normalize import CHOICES, ChannelOrder, Normalization
from tfprep.models.signature import (
    IMAGE_BYTES,
    IMAGES,
    Shape,
    Signature,
    TensorSpec,
    compatible,
    is_float,
    listed,
)
from tfprep.parser.spec import FeatureSpec

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile


@dataclass(frozen=True)
class InputPlan:
    """Each mapping is keyed by the names of the model's inputs."""

    inputs: Mapping[str, TensorSpec]
    batch_size: int | None
    image: ImageInput | None = None
    features: Mapping[str, FeatureSpec] = field(default_factory=dict)
    constants: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    normalized: Mapping[str, Normalization] = field(default_factory=dict)

    @property
    def repeated(self) -> list[str]:
        """The constants that have one row, for an input that takes any batch. Each example gets that row."""
        names = []
        for name, value in self.constants.items():
            shape = self.inputs[name].shape
            if shape and shape[0] is None and len(value) == 1:
                names.append(name)
        return names


def pass_through(options: InputOptions) -> Signature:
    """Return the signature of an export without a model, whose outputs are its inputs."""
    dtypes = {spec.name: feature_dtype(spec) for spec in options.features if spec.type != "image"}
    if options.wants_image:
        dtypes[IMAGES] = "uint8"
    specs = {}
    for name, dtype in dtypes.items():
        is_normalized = options.normalization and dtype == "uint8"
        specs[name] = TensorSpec(name, "float32" if is_normalized else dtype, None)
    return Signature("predict", specs, specs)


def plan_model_inputs(
    signature: Signature, chosen_input: str | None, options: InputOptions, profile: "Profile | None"
) -> InputPlan:
    constants = {
        name: _checked_constant(name, value, signature.inputs) for name, value in options.constants.items()
    }
    fed = {name: spec for name, spec in signature.inputs.items() if name not in constants}
    scalars = [name for name, spec in fed.items() if spec.shape == ()]
    if scalars:
        raise UsageError(
            f"The model's input {scalars[0]} is one value, with no batch. Hold it with --constant "
            f"{scalars[0]}=VALUE, or save the model with a batch dimension."
        )
    if not fed:
        raise UsageError("--constant holds every input of the model. Leave one for requests to feed.")
    plan = InputPlan(signature.inputs, _batch_size(fed, options.batch_size), constants=constants)
    given = {spec.name: spec for spec in options.features if spec.type != "image"}
    # If the records hold no images, each input is the feature of the same name, or the one --feature gives.
    may_have_images = profile is None or profile.roles.image
    if options.image_key or (options.wants_image and may_have_images):
        name = _image_input(fed, given, chosen_input)
        plan = replace(plan, image=plan_image(name, fed.pop(name), options, profile))
    else:
        given = _match_lone_feature(given, fed, chosen_input)
    plan = replace(plan, features=_features(fed, given, beside_image=plan.image is not None))
    plan = replace(plan, normalized=_normalized(plan, options.normalization))
    plan = replace(plan, normalized=_in_channel_order(plan, options.channel_order))
    for name, feature in plan.features.items():
        needed_reshape(name, (plan.batch_size, *feature.shape), plan.inputs[name])  # It raises for a misfit.
    return plan


def _match_lone_feature(
    features: dict[str, FeatureSpec], inputs: Mapping[str, TensorSpec], chosen_input: str | None
) -> dict[str, FeatureSpec]:
    """Give a lone feature that is named after no input to the chosen input, or to the only one."""
    if len(features) != 1 or features.keys() <= inputs.keys():
        return features
    [feature] = features.values()
    if chosen_input:
        return {chosen_input: feature}
    if len(inputs) == 1:
        return dict.fromkeys(inputs, feature)
    return features


def needed_reshape(name: str, shape: Shape, spec: TensorSpec) -> list[int] | None:
    """Return the sizes that make a batch of this shape fit an input, or None if it fits as it is.

    Raises `DataError` if no reshaping would do.
    """
    if shape is None or spec.shape is None or compatible(shape, spec.shape):
        return None
    given_sizes = [size or -1 for size in shape[1:]]
    wanted_sizes = [size or -1 for size in spec.shape[1:]]
    are_known = -1 not in given_sizes + wanted_sizes
    if (
        are_known
        and math.prod(given_sizes) == math.prod(wanted_sizes)
        and compatible(shape[:1], spec.shape[:1])
    ):
        return [-1, *wanted_sizes]
    given = TensorSpec(name, spec.dtype, shape)
    raise DataError(
        f"The model's input {name} is {spec}, and its feature is {given}. Give it a fitting shape."
    )


def _batch_size(inputs: Mapping[str, TensorSpec], asked: int | None) -> int | None:
    fixed = {spec.batch_size for spec in inputs.values()} - {None}
    contradicts_flag = fixed and asked and asked not in fixed
    if len(fixed) > 1 or contradicts_flag:
        batch = f"--batch-size {asked}" if asked else "one batch"
        raise DataError(
            f"The model takes {listed(inputs)}, which does not fit {batch}. "
            "Save the model with a batch dimension of None."
        )
    if fixed and not asked:
        [asked] = fixed
        warn(InputWarning.FIXED_BATCH_SIZE, size=asked)
    return asked


def _image_input(
    inputs: Mapping[str, TensorSpec], features: Mapping[str, FeatureSpec], asked: str | None
) -> str:
    candidates = {asked} if asked else inputs.keys() - features.keys()
    open_inputs = {name: spec for name, spec in inputs.items() if name in candidates}
    if len(open_inputs) != 1:
        raise UsageError(
            f"The model has these inputs: {listed(inputs)}. Choose the one for the image with --input; "
            "the others become features. Or describe each with --feature, or hold it with --constant."
        )
    [(name, spec)] = open_inputs.items()
    if not takes_images(spec):
        raise UsageError(
            f"The model's input {name} is {spec}, which is no batch of images. Save an image model with a "
            f"batch dimension, or describe other data with --feature {_spec_for(name, spec)}."
        )
    return name


def _features(
    inputs: Mapping[str, TensorSpec], given: Mapping[str, FeatureSpec], *, beside_image: bool
) -> dict[str, FeatureSpec]:
    """Return the feature for each input. Without a `--feature`, it has the input's name, type and shape."""
    unknown = [name for name in given if name not in inputs]
    if unknown:
        raise UsageError(f"--feature names {some_of(unknown)}, and the model's inputs are: {listed(inputs)}.")
    taken = inputs.keys() & {IMAGES, IMAGE_BYTES}
    if beside_image and taken:
        raise UsageError(
            f"The input {taken.pop()} has the name of the image's own input. Rename it in the model."
        )
    features = {name: given.get(name) or _spec_for(name, spec) for name, spec in inputs.items()}
    for name, feature in features.items():
        if (feature_dtype(feature) == "string") != (inputs[name].dtype == "string"):
            wanted = _spec_for(name, inputs[name])
            raise DataError(
                f"The model's input {name} is {inputs[name]}, and not {feature}. Try --feature {wanted}."
            )
    return features


def _spec_for(name: str, spec: TensorSpec) -> FeatureSpec:
    kind = {"string": "bytes", "bfloat16": "float32"}.get(spec.dtype, spec.dtype)
    shape = (spec.shape or ())[1:]
    return FeatureSpec(name, kind, shape if None not in shape[1:] else (None,))


def _normalized(plan: InputPlan, asked: Normalization | None) -> dict[str, Normalization]:
    """Return the inputs that get pixels as floats: the image, uint8 features, or a lone feature if asked."""
    channels: dict[str, int | None] = {}
    if plan.image:
        channels[plan.image.name] = plan.image.recipe.channels
    else:
        is_lone = asked is not None and len(plan.features) == 1
        for name, feature in plan.features.items():
            if is_lone or feature.type == "uint8":
                channels[name] = feature.shape[-1] if feature.shape else None
    floats = [name for name in channels if is_float(plan.inputs[name].dtype)]
    if asked is None:
        if floats:
            raise UsageError(
                f"The model's input {floats[0]} is {plan.inputs[floats[0]]}, "
                f"so say how training scaled the pixels, with --normalize {CHOICES}. "
                "If the input is no image, describe it with --feature."
            )
        return {}
    if not floats and asked != Normalization():
        raise UsageError(
            f"The model takes {listed(plan.inputs)}, with no float pixels to normalize. Drop the option."
        )
    for name in floats:
        asked.check_channels(channels[name])
    return dict.fromkeys(floats, asked)


def _in_channel_order(plan: InputPlan, order: ChannelOrder | None) -> Mapping[str, Normalization]:
    """Return the normalizations with the image's channel order set.

    An integer input has no normalization, so for BGR it gets one that only swaps the channels.
    """
    if order is None:
        return plan.normalized
    if plan.image is None:
        raise UsageError("--channel-order is for images, and no input is one. Drop it, or add NAME=image.")
    name = plan.image.name
    if order == "rgb" and name not in plan.normalized:
        return plan.normalized
    normalization = plan.normalized.get(name, Normalization()).in_order(order)
    normalization.check_channels(plan.image.recipe.channels)
    return {**plan.normalized, name: normalization}


def _checked_constant(name: str, given: object, inputs: Mapping[str, TensorSpec]) -> NDArray[Any]:
    """Return the array for a `--constant`. Raises `UsageError` unless it fits the input's type and shape.

    A value with too few axes is repeated to fill the input. An axis of unknown size then has size 1.
    """
    if name not in inputs:
        raise UsageError(f"--constant names {name!r}, and the model's inputs are: {listed(inputs)}.")
    spec = inputs[name]
    value = parse_value(given, spec.dtype)
    with suppress(ValueError, TypeError, OverflowError, FloatingPointError), np.errstate(over="raise"):
        if np.array(value).dtype.kind in _accepted_kinds(spec.dtype):
            array = np.array(value, object if spec.dtype == "string" else spec.dtype)
            if spec.shape is None or compatible(array.shape, spec.shape):
                return array
            sizes = (1,) * (len(spec.shape) - array.ndim) + array.shape
            shape = [fixed or size for fixed, size in zip(spec.shape, sizes, strict=True)]
            return np.broadcast_to(array, shape)
    raise UsageError(f"--constant {name} is {given!r}, and the input is {spec}. Give a value that fits.")


def _accepted_kinds(dtype: str) -> str:
    """Return NumPy's codes for the kinds of value that an input of this type can take."""
    if dtype == "string":
        return "SU"
    return "biuf" if is_float(dtype) else "biu"
