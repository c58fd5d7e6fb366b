"""The warm-up requests that a server replays before it takes traffic."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.export import ServingWarning
from tfprep.errors import DataError
from tfprep.exporter.plan.export_plan import ExportPlan
from tfprep.exporter.plan.input_plan import InputPlan
from tfprep.images.encode import encode
from tfprep.models.record_format import RecordFormat
from tfprep.models.requests import all_feeds, feeds_by_signature
from tfprep.models.savedmodel.model import Model
from tfprep.models.savedmodel.rules import SignatureGraph
from tfprep.models.savedmodel.tensors import tensor_proto
from tfprep.models.savedmodel.warmup import WarmupRequest, encode_requests
from tfprep.models.signature import Signature
from tfprep.parser import keys
from tfprep.parser.encode import FeatureValue, encode_example

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

_SYNTHETIC_SIZE = (224, 224)
_LONGEST_SYNTHETIC_SIDE = 4096

_READS_STRINGS = ("Decode", "Parse", "StringToNumber", "ReadFile")


def build_warmup(
    plan: ExportPlan, model: Model | None, signatures: Mapping[str, Signature], profile: "Profile | None"
) -> tuple[str, bytes] | None:
    """Return the requests' origin and the warm-up file, or None if no request is sure to succeed.

    One failing request would keep a server from loading the export.
    """
    input_plan = plan.input_plan
    # The export cannot read images that are serialized tensors. The plan has warned of that.
    if profile and not (input_plan.image and profile.roles.serialized):
        try:
            return "records", _requests(input_plan, profile.payloads, signatures)
        except DataError as error:
            warn(ServingWarning.RECORDS_GIVE_NO_WARMUP, data=profile.data.name, error=error)
    if model and _parses_strings(plan, model):
        warn(ServingWarning.NO_SYNTHETIC_WARMUP)
        return None
    return "synthetic", _requests(input_plan, [_synthetic_example(input_plan)], signatures)


def _requests(input_plan: InputPlan, examples: Sequence[bytes], signatures: Mapping[str, Signature]) -> bytes:
    """Encode one request for each signature.

    Each holds one example, unless the batch size is fixed. With `--enable_batching`, a server refuses to load
    a model whose warm-up is larger than its `max_batch_size`.
    """
    image = input_plan.image
    recipe = image.recipe if image else None
    records = image.records if image else RecordFormat()
    batch = [examples[0]] * (input_plan.batch_size or 1)
    feeds = all_feeds(batch, list(input_plan.features.values()), recipe, records)
    requests = []
    for name, inputs in feeds_by_signature(feeds, signatures).items():
        signature = signatures[name]
        tensors = {key: tensor_proto(inputs[key], spec.dtype) for key, spec in signature.inputs.items()}
        requests.append(WarmupRequest(name, signature.method, tensors))
    return encode_requests(requests)


def _synthetic_example(input_plan: InputPlan) -> bytes:
    """Make up an Example, with zeros for features and a grey ramp for the image."""
    features: dict[str, FeatureValue] = {}
    for spec in input_plan.features.values():
        filler = spec.filler()
        features[spec.name] = filler.tobytes() if spec.is_raw else filler.ravel()
    if input_plan.image:
        # An image of the recipe's size needs no resizing, which saves importing a resizer.
        height, width = np.minimum(input_plan.image.recipe.size or _SYNTHETIC_SIZE, _LONGEST_SYNTHETIC_SIDE)
        ramp = np.arange(height).astype(np.uint8)[:, None, None]
        features[keys.ENCODED] = encode(np.tile(ramp, (1, width, 3)), "jpeg")
    return encode_example(features)


def _parses_strings(plan: ExportPlan, model: Model) -> bool:
    takes_text = any(spec.type == "bytes" for spec in plan.input_plan.features.values())
    if not takes_text:
        return False
    return any(op.startswith(_READS_STRINGS) for op in SignatureGraph(model, plan.signature).ops)
