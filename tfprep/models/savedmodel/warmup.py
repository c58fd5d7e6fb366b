"""`assets.extra/tf_serving_warmup_requests`: requests that a server replays before it takes traffic."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from tfprep.errors import DataError
from tfprep.models.card import EXTRA_DIR
from tfprep.models.savedmodel.tensors import tensor_proto
from tfprep.protos.graph import TensorProto
from tfprep.protos.serving import ExampleList, ExamplesLog, PredictionLog
from tfprep.records.framing import frame, starts_with_header
from tfprep.storage.location import Location

WARMUP_NAME = "tf_serving_warmup_requests"
MOST_REQUESTS = 1000


@dataclass(frozen=True)
class WarmupRequest:
    signature: str
    method: str
    inputs: Mapping[str, TensorProto]
    """For classify and regress: `inputs`, the serialized Examples."""


def encode_requests(requests: Iterable[WarmupRequest]) -> bytes:
    return b"".join(frame(_log(request).SerializeToString(deterministic=True)) for request in requests)


def read_requests(model: Location) -> Iterator[WarmupRequest | None]:
    """Yield the warm-up requests of a SavedModel directory, with None for one of an unsupported method.

    Raises `DataError` if a server could not read it.
    """
    from tfprep.records.reader import read_records  # Export only writes.

    file = model / EXTRA_DIR / WARMUP_NAME
    entry = file.stat()
    if entry is None or entry.size == 0:
        return
    cure = "A server would refuse the model. Export it again, or remove the file."
    with file.open() as stream:
        if not starts_with_header(stream.read(12)):
            raise DataError(f"{file}: not an uncompressed TFRecord file. {cure}")
    for record in read_records(file):
        try:
            log = PredictionLog.FromString(record.payload)
        except DecodeError:
            log = PredictionLog()
        if log.WhichOneof("log_type") is None:
            raise DataError(f"{file}: record {record.number} is not a PredictionLog. {cure}")
        yield _request(log)


def _log(request: WarmupRequest) -> PredictionLog:
    log = PredictionLog()
    if request.method == "predict":
        log.predict_log.request.model_spec.signature_name = request.signature
        for name, tensor in request.inputs.items():
            log.predict_log.request.inputs[name].CopyFrom(tensor)
    else:
        examples_log = log.classify_log if request.method == "classify" else log.regress_log
        examples_log.request.model_spec.signature_name = request.signature
        examples = ExampleList(examples=request.inputs["inputs"].string_val)
        examples_log.request.input.example_list.CopyFrom(examples)
    return log


def _request(log: PredictionLog) -> WarmupRequest | None:
    if log.HasField("predict_log"):
        request = log.predict_log.request
        return WarmupRequest(request.model_spec.signature_name, "predict", dict(request.inputs))
    if log.HasField("classify_log"):
        return _examples_request("classify", log.classify_log)
    return _examples_request("regress", log.regress_log) if log.HasField("regress_log") else None


def _examples_request(method: str, log: ExamplesLog) -> WarmupRequest:
    examples = tensor_proto(list(log.request.input.example_list.examples), "string")
    return WarmupRequest(log.request.model_spec.signature_name, method, {"inputs": examples})
