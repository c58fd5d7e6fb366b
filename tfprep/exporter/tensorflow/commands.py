"""The shell commands that serve an export with TensorFlow Serving, and send it a first request."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.export import ServingWarning
from tfprep.models.card import EXTRA_DIR
from tfprep.models.signature import IMAGE_BYTES, PREDICT_BYTES, PREDICT_RAW, Signature, TensorSpec
from tfprep.storage.location import Location

REQUEST_NAME = "sample_request.json"

_PORT = 8501
_LONGEST_INLINE = 400
_IMAGE = "IMAGE"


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
        request_file = self._request_file(version)
        if PREDICT_BYTES not in self.signatures:
            data = f"@{request_file}" if request_file else self._body()
            return f"{curl} {shlex.quote(data)}"
        # A photo is too long for one argument of a program, so the shell itself writes it into the pipe.
        template = f'"$(cat {shlex.quote(request_file)})"' if request_file else shlex.quote(self._body())
        count = self.signatures[PREDICT_BYTES].batch_size or 1
        images = ' "$B64"' * count
        return f"B64=$(base64 < image.jpg | tr -d '\\n'); printf {template}{images} | {curl} @-"

    def _request_file(self, version: Location) -> str | None:
        """Return the path from which the curl command reads the request, or None if it is inline."""
        if not self.files:
            return None
        if self._needs_copy:
            return f"{self._model_name}/{version.name}/{EXTRA_DIR}/{REQUEST_NAME}"
        file = version / EXTRA_DIR / REQUEST_NAME
        return str(file.absolute().local_path or REQUEST_NAME)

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
    example_shape = (spec.shape or ())[1:]
    shape = [size or 1 for size in example_shape]
    return np.zeros(shape, str if spec.dtype == "string" else spec.dtype).tolist()
