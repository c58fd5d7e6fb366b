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
from tfprep.exporter.plan.options import InputOptions, feature_dtype, parse_value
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
        """The constants of one row whose input has a batch dimension. Each example gets that row."""
        return [
            name
            for name, value in self.constants.items()
            if (self.inputs[name].shape or ())[:1] == (None,) and len(value) == 1
        ]


def pass_through(options: InputOptions) -> Signature:
    """Return the signature that stands for no model: its outputs are its inputs."""
    specs = {
        spec.name: TensorSpec(spec.name, feature_dtype(spec), None)
        for spec in options.features
        if spec.type != "image"
    }
    if options.wants_image:
        specs[IMAGES] = TensorSpec(IMAGES, "uint8", None)
    if options.normalization:
        specs = {name: replace(s, dtype="float32") if s.dtype == "uint8" else s for name, s in specs.items()}
    return Signature("predict", specs, specs)


def plan_model_inputs(
    signature: Signature, chosen_input: str | None, options: InputOptions, profile: "Profile | None"
) -> InputPlan:
    constants = {
        name: _checked_constant(name, value, signature.inputs) for name, value in options.constants.items()
    }
    fed = {name: spec for name, spec in signature.inputs.items() if name not in constants}
    if scalars := [name for name, spec in fed.items() if spec.shape == ()]:
        raise UsageError(
            f"The model's input {scalars[0]} is one value, with no batch. Hold it with --constant "
            f"{scalars[0]}=VALUE, or save the model with a batch dimension."
        )
    if not fed:
        raise UsageError("--constant holds every input of the model. Leave one for requests to feed.")
    plan = InputPlan(signature.inputs, _batch_size(fed, options.batch_size), constants=constants)
    given = {spec.name: spec for spec in options.features if spec.type != "image"}
    # Records without images have features that are named as the inputs, or else --feature says so.
    may_have_images = profile is None or profile.roles.image
    if options.image_key or (options.wants_image and may_have_images):
        name = _image_input(fed, given, chosen_input)
        plan = replace(plan, image=plan_image(name, fed.pop(name), options, profile))
    elif len(given) == 1 and not given.keys() <= fed.keys() and (chosen_input or len(fed) == 1):
        given = {chosen_input or next(iter(fed)): next(iter(given.values()))}
    plan = replace(plan, features=_features(fed, given, beside_image=plan.image is not None))
    plan = replace(plan, normalized=_normalized(plan, options.normalization))
    plan = replace(plan, normalized=_in_channel_order(plan, options.channel_order))
    for name, feature in plan.features.items():
        needed_reshape(name, (plan.batch_size, *feature.shape), plan.inputs[name])
    return plan


def needed_reshape(name: str, shape: Shape, spec: TensorSpec) -> list[int] | None:
    """Return the sizes that make a batch of this shape fit an input, or None if it fits as it is.

    Raises `DataError` if no reshaping would do.
    """
    if shape is None or spec.shape is None or compatible(shape, spec.shape):
        return None
    have = [size or -1 for size in shape[1:]]
    want = [size or -1 for size in spec.shape[1:]]
    has_as_many = -1 not in have + want and math.prod(have) == math.prod(want)
    if has_as_many and compatible(shape[:1], spec.shape[:1]):
        return [-1, *want]
    given = TensorSpec(name, spec.dtype, shape)
    raise DataError(
        f"The model's input {name} is {spec}, and its feature is {given}. Give it a fitting shape."
    )


def _batch_size(inputs: Mapping[str, TensorSpec], asked: int | None) -> int | None:
    fixed = {spec.batch_size for spec in inputs.values()} - {None}
    if len(fixed) > 1 or (fixed and asked and asked not in fixed):
        raise DataError(
            f"The model takes {listed(inputs)}, which does not fit "
            f"{f'--batch-size {asked}' if asked else 'one batch'}. "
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
    """An input that no spec describes is a feature of its own name, type and shape."""
    if strays := [name for name in given if name not in inputs]:
        raise UsageError(f"--feature names {some_of(strays)}, and the model's inputs are: {listed(inputs)}.")
    if beside_image and (taken := inputs.keys() & {IMAGES, IMAGE_BYTES}):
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
    kind = "bytes" if spec.dtype == "string" else "float32" if spec.dtype == "bfloat16" else spec.dtype
    shape = (spec.shape or ())[1:]
    return FeatureSpec(name, kind, shape if None not in shape[1:] else (None,))


def _normalized(plan: InputPlan, asked: Normalization | None) -> dict[str, Normalization]:
    """Return the inputs that get pixels as floats: the image, uint8 features, or a lone feature if asked."""
    channels: dict[str, int | None]
    if plan.image:
        channels = {plan.image.name: plan.image.recipe.channels}
    else:
        is_lone = asked is not None and len(plan.features) == 1
        pixels = {name: spec for name, spec in plan.features.items() if is_lone or spec.type == "uint8"}
        channels = {name: spec.shape[-1] if spec.shape else None for name, spec in pixels.items()}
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
    """Return the normalizations with the image in this order. An input of integers gets one for BGR."""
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
    """Return the value to hold an input at. Raises `UsageError` unless it fits the input's type and shape.

    A value with too few axes is repeated to fill the input. An axis of unknown size then has size 1.
    """
    if name not in inputs:
        raise UsageError(f"--constant names {name!r}, and the model's inputs are: {listed(inputs)}.")
    spec = inputs[name]
    value = parse_value(given, spec.dtype)
    kinds = "SU" if spec.dtype == "string" else "biuf" if is_float(spec.dtype) else "biu"
    with suppress(ValueError, TypeError, OverflowError, FloatingPointError), np.errstate(over="raise"):
        if np.array(value).dtype.kind in kinds:
            array = np.array(value, object if spec.dtype == "string" else spec.dtype)
            if spec.shape is None or compatible(array.shape, spec.shape):
                return array
            sizes = (1,) * (len(spec.shape) - array.ndim) + array.shape
            return np.broadcast_to(array, [want or has for want, has in zip(spec.shape, sizes, strict=True)])
    raise UsageError(f"--constant {name} is {given!r}, and the input is {spec}. Give a value that fits.")
