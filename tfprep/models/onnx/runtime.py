"""Running any ONNX model in onnxruntime."""

import os
import re
from pathlib import Path
from typing import Any

from tfprep.errors import import_extra
from tfprep.models.signature import RunError, Tensors

_ONLY_FATAL = 4
# The error's code, and the C++ function in which it arose.
_PREAMBLE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ (?:[^()]*\(.*?\)(?: const)? )?"
)


class Runtime:
    """One loaded model. onnxruntime's errors share no base class, and all become `RunError`."""

    def __init__(self, proto: Any, weights_folder: Path | None = None, *, optimize: bool = True) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        onnxruntime = import_extra("onnxruntime", "onnx", "Running an ONNX model")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ONLY_FATAL  # It would print each error as well as raise it.
        # Threads that spin between runs would take the cores from the decoding of the next images.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if weights_folder:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, os.fspath(weights_folder))
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(
                proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise RunError(f"onnxruntime cannot load the model: {_reason(error)}") from error
        self.inputs = [value.name for value in self._session.get_inputs()]
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Tensors) -> Tensors:
        try:
            return dict(zip(self._names, self._session.run(None, dict(inputs)), strict=True))
        except Exception as error:
            raise RunError(f"the model fails: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    """Return the innermost message, since each loop around a failing node adds its own."""
    innermost = str(error).rpartition("Non-zero status code returned while running ")[2]
    return " ".join(_PREAMBLE.sub("", innermost).split())[:400].rstrip(".") + "."
