"""Running a SavedModel's signatures in a TensorFlow session, as a server does."""

import os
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
        return self._fetch(
            name, {spec.tensor: inputs[key] for key, spec in self.signatures[name].inputs.items()}
        )

    def run_floats(self, images: NDArray[Any], floats: NDArray[Any]) -> Tensors:
        fed = self.signatures[PREDICT_RAW].inputs[IMAGES].tensor
        tensors = [self._session.graph.get_tensor_by_name(fed)]
        for tensor in tensors:  # It grows, along all that the pixels pass through while they are bytes.
            for made in (output for op in tensor.consumers() for output in op.outputs):
                if made.op.type == "Cast" and made.dtype.is_floating:
                    return self._fetch(PREDICT_RAW, {fed: images, made.name: floats})
                if made.dtype == tensor.dtype and made.name not in [tensor.name for tensor in tensors]:
                    tensors.append(made)
        raise RunError("The export does not turn its pixels into floats.")

    def _fetch(self, name: str, feeds: Tensors) -> Tensors:
        fetches = {key: spec.tensor for key, spec in self.signatures[name].outputs.items()}
        try:
            return dict(self._session.run(fetches, feeds))
        except (self._tf.errors.OpError, ValueError) as error:
            raise RunError(f"{name} fails: {_reason(error)}") from error

    def replay(self, request: WarmupRequest) -> None:
        tensor = type(self._tf.make_tensor_proto(0))
        inputs = {
            key: self._tf.make_ndarray(tensor.FromString(value.SerializeToString()))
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
        for request in filter(None, read_requests(model.location)):
            loaded.replay(request)
        yield loaded


def _reason(error: BaseException) -> str:
    """The first error of the chain is the kernel's own words, without Python's stack traces."""
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    lines = str(getattr(error, "message", error)).strip().splitlines()
    return next((line.strip() for line in lines if "root error(s)" not in line), "")[:400]
