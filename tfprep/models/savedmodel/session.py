"""Running a SavedModel's signatures in a TensorFlow session, as a server does."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tfprep.errors import import_extra
from tfprep.models.find import local_folder
from tfprep.models.savedmodel.model import SERVE_TAG, Model
from tfprep.models.savedmodel.warmup import WarmupRequest, read_requests
from tfprep.models.signature import DEFAULT, IMAGES, PREDICT_RAW, RunError, Signature, Tensors


@dataclass(frozen=True)
class _TensorFlowSession:
    signatures: Mapping[str, Signature]
    _tf: Any
    _session: Any

    def run(self, name: str, inputs: Tensors) -> Tensors:
        feeds = {spec.tensor: inputs[key] for key, spec in self.signatures[name].inputs.items()}
        return self._fetch(name, feeds)

    def run_floats(self, images: NDArray[Any], floats: NDArray[Any]) -> Tensors:
        fed = self.signatures[PREDICT_RAW].inputs[IMAGES].tensor
        cast = _first_float_cast(self._session.graph.get_tensor_by_name(fed))
        return self._fetch(PREDICT_RAW, {fed: images, cast.name: floats})

    def _fetch(self, name: str, feeds: Tensors) -> Tensors:
        fetches = {key: spec.tensor for key, spec in self.signatures[name].outputs.items()}
        try:
            return dict(self._session.run(fetches, feeds))
        except (self._tf.errors.OpError, ValueError) as error:
            raise RunError(f"{name} fails: {_reason(error)}") from error

    def replay(self, request: WarmupRequest) -> None:
        proto_class = type(self._tf.make_tensor_proto(0))
        inputs = {
            key: self._tf.make_ndarray(proto_class.FromString(value.SerializeToString()))
            for key, value in request.inputs.items()
        }
        try:
            self.run(request.signature or DEFAULT, inputs)
        except RunError as error:
            raise RunError(
                f"A server would refuse the model, since the warm-up request for {error}"
            ) from error


@contextmanager
def open_session(model: Model) -> Iterator[_TensorFlowSession]:
    """Load the model and replay its warm-up. Raises `RunError` where a server would refuse it."""
    tf = import_extra("tensorflow", "tensorflow", "Running a model")
    with ExitStack() as stack:
        files = (entry.path for entry in model.location.walk() if not entry.is_dir)
        path = stack.enter_context(local_folder(model.location, files))
        graph = tf.Graph()
        session = stack.enter_context(tf.compat.v1.Session(graph=graph))
        logger = tf.get_logger()
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel("ERROR")  # The loader that is closest to a server's announces that it is deprecated.
        try:
            tf.compat.v1.saved_model.load(session, [SERVE_TAG], os.fspath(path))
        except (tf.errors.OpError, ValueError, KeyError, RuntimeError, OSError) as error:
            raise RunError(f"TensorFlow cannot load the model: {_reason(error)}") from error
        loaded = _TensorFlowSession(model.signatures, tf, session)
        for request in read_requests(model.location):
            if request is not None:
                loaded.replay(request)
        yield loaded


def _first_float_cast(pixels: Any) -> Any:
    """Return the first tensor in which the pixels are cast to floats. Raises `RunError` if there is none."""
    pending = deque([pixels])
    seen = {pixels.name}
    while pending:
        for op in pending.popleft().consumers():
            for output in op.outputs:
                if op.type == "Cast" and output.dtype.is_floating:
                    return output
                if output.dtype == pixels.dtype and output.name not in seen:
                    seen.add(output.name)
                    pending.append(output)
    raise RunError("The export does not turn its pixels into floats.")


def _reason(error: BaseException) -> str:
    """Return the kernel's message. The first error of the chain has it without Python's stack traces."""
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    message = str(getattr(error, "message", error))
    for line in message.strip().splitlines():
        if "root error(s)" not in line:
            return line.strip()[:400]
    return ""
