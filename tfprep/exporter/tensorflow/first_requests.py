"""The first requests to an export: its warm-up, and the commands that serve it and try it."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.export import ServingWarning
from tfprep.errors import DataError
from tfprep.exporter.plan.export_plan import ExportPlan
from tfprep.exporter.plan.input_plan import InputPlan
from tfprep.images.encode import encode
from tfprep.models.card import EXTRA_DIR
from tfprep.models.record_format import RecordFormat
from tfprep.models.requests import all_feeds, feeds_by_signature
from tfprep.models.savedmodel.model import Model
from tfprep.models.savedmodel.rules import SignatureGraph
from tfprep.models.savedmodel.tensors import tensor_proto
from tfprep.models.savedmodel.warmup import WarmupRequest, encode_requests
from tfprep.models.signature import IMAGE_BYTES, PREDICT_BYTES, PREDICT_RAW, Signature, TensorSpec
from tfprep.parser import keys
from tfprep.parser.encode import FeatureValue, encode_example
from tfprep.storage.location import Location

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

_SYNTHETIC_SIZE = (224, 224)
_LONGEST_SYNTHETIC_SIDE = 4096

_READS_STRINGS = ("Decode", "Parse", "StringToNumber", "ReadFile")

REQUEST_NAME = "sample_request.json"

_PORT = 8501
_LONGEST_INLINE = 400
_IMAGE = "IMAGE"


def build_warmup(
    plan: ExportPlan, model: Model | None, signatures: Mapping[str, Signature], profile: "Profile | None"
) -> tuple[str, bytes] | None:
    """Return where the requests come from, and the warm-up file. Returns None if none is sure to pass.

    One failing request would keep a server from loading the export.
    """
    input_plan = plan.input_plan
    if profile and not (input_plan.image and profile.roles.serialized):  # The plan has warned of those.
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

    It holds one example, unless the batch size is fixed. With `--enable_batching`, a server refuses to load
    a model whose warm-up is larger than its `max_batch_size`.
    """
    image = input_plan.image
    recipe, records = (image.recipe, image.records) if image else (None, RecordFormat())
    batch = [examples[0]] * (input_plan.batch_size or 1)
    feeds = all_feeds(batch, list(input_plan.features.values()), recipe, records)
    requests = []
    for name, inputs in feeds_by_signature(feeds, signatures).items():
        tensors = {
            key: tensor_proto(inputs[key], spec.dtype) for key, spec in signatures[name].inputs.items()
        }
        requests.append(WarmupRequest(name, signatures[name].method, tensors))
    return encode_requests(requests)


def _synthetic_example(input_plan: InputPlan) -> bytes:
    """Make up an Example, with zeros for features and a grey ramp for the image."""
    features: dict[str, FeatureValue] = {}
    for spec in input_plan.features.values():
        filler = spec.filler()
        features[spec.name] = filler.tobytes() if spec.is_raw else filler.ravel()
    if input_plan.image:
        # At the recipe's own size, it spares export the import of a resizer.
        height, width = np.minimum(input_plan.image.recipe.size or _SYNTHETIC_SIZE, _LONGEST_SYNTHETIC_SIDE)
        ramp = np.arange(height).astype(np.uint8)[:, None, None]
        features[keys.ENCODED] = encode(np.tile(ramp, (1, width, 3)), "jpeg")
    return encode_example(features)


def _parses_strings(plan: ExportPlan, model: Model) -> bool:
    takes_text = any(spec.type == "bytes" for spec in plan.input_plan.features.values())
    return takes_text and any(
        op.startswith(_READS_STRINGS) for op in SignatureGraph(model, plan.signature).ops
    )


@dataclass(frozen=True)
class ShellCommands:
    """The commands that start TensorFlow Serving on a base, and send it a request."""

    base: Location
    signatures: Mapping[str, Signature]

    @property
    def files(self) -> dict[str, bytes]:
        """The request as a file of the version, if it is too long to show."""
        body = self._body()
        return {f"{EXTRA_DIR}/{REQUEST_NAME}": body.encode()} if len(body) > _LONGEST_INLINE else {}

    def warn_of_copy(self) -> None:
        """Say how to make the copy that the commands use, if the server cannot read the base itself."""
        if self._needs_copy:
            command = f"aws s3 sync {shlex.quote(str(self.base))} {self._model_name}"
            warn(ServingWarning.SERVED_FROM_A_COPY, command=command)

    def serve_command(self) -> str:
        path = f'"$PWD/{self._model_name}"' if self._needs_copy else shlex.quote(str(self.base.absolute()))
        flags = f"--rest_api_port={_PORT} --model_name={self._model_name}"
        return f"tensorflow_model_server {flags} --model_base_path={path}"

    def curl_command(self, version: Location) -> str:
        curl = f"curl http://localhost:{_PORT}/v1/models/{self._model_name}:predict -d"
        if self.files:
            file = version / EXTRA_DIR / REQUEST_NAME
            copy = f"{self._model_name}/{version.name}/{EXTRA_DIR}/{REQUEST_NAME}"
            source = shlex.quote(
                f"@{copy if self._needs_copy else file.absolute().local_path or REQUEST_NAME}"
            )
        else:
            source = shlex.quote(self._body())
        if PREDICT_BYTES not in self.signatures:
            return f"{curl} {source}"
        # A photo is too long for one argument of a program, so the shell itself writes it into the pipe.
        text = f'"$(cat {source.replace("@", "", 1)})"' if self.files else source
        count = self.signatures[PREDICT_BYTES].batch_size or 1
        images = ' "$B64"' * count
        return f"B64=$(base64 < image.jpg | tr -d '\\n'); printf {text}{images} | {curl} @-"

    @property
    def _needs_copy(self) -> bool:
        """TensorFlow Serving loads from disks and from `gs://`. It lost S3 in version 2.7."""
        return self.base.local_path is None and not str(self.base).startswith("gs://")

    @property
    def _model_name(self) -> str:
        return re.sub(r"[^A-Za-z0-9_-]+", "_", self.base.absolute().name).strip("_-") or "model"

    def _body(self) -> str:
        """Return the JSON of a request. With an image, it is a format for printf."""
        name = PREDICT_BYTES if PREDICT_BYTES in self.signatures else PREDICT_RAW
        signature = self.signatures[name]
        instance = {key: _blank(spec) for key, spec in signature.inputs.items()}
        if name == PREDICT_BYTES:
            instance[IMAGE_BYTES] = {"b64": _IMAGE}
        body = json.dumps({"signature_name": name, "instances": [instance] * (signature.batch_size or 1)})
        if name != PREDICT_BYTES:
            return body
        return body.replace("\\", "\\\\").replace("%", "%%").replace(f'"b64": "{_IMAGE}"', '"b64": "%s"')


def _blank(spec: TensorSpec) -> object:
    shape = [size or 1 for size in (spec.shape or ())[1:]]
    return np.zeros(shape, str if spec.dtype == "string" else spec.dtype).tolist()
