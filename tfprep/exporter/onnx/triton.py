"""What `--triton` adds to an ONNX export: the configuration, the backend's model, and commands to try it."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from urllib.parse import quote

from tfprep.errors import DataError, UsageError, some_of
from tfprep.models.signature import IMAGE_BYTES, IMAGES, MASK_BYTES, Signature, TensorSpec
from tfprep.storage.location import Location

CONFIG_FILE = "config.pbtxt"
FEWEST_VERSIONS = 2
"""Any change in the base makes Triton reload the version that it serves, and it hangs if that vanishes."""
BACKEND_FILE = "model.py"

_BEGIN = (
    "# tfprep export rewrites the lines from here to its closing comment. Add your own settings below that."
)
_END = "# The lines of tfprep export end here."
_GENERATED = re.compile(f"{re.escape(_BEGIN)}.*?{re.escape(_END)}".encode(), re.DOTALL)
_DEFAULTS = "instance_group [{ kind: KIND_CPU }]"
_PORT = 8000


@dataclass(frozen=True)
class TritonModel:
    base: Location
    signature: Signature
    """The signature of `model.onnx`."""
    has_mask: bool

    def __post_init__(self) -> None:
        others = [name for name in self.signature.inputs if name != IMAGES]
        if others:
            raise UsageError(
                f"--triton serves image files alone, and the model also takes {some_of(others)}. "
                "Hold other inputs with --constant, or leave out --triton."
            )
        if self.signature.batch_size:
            raise UsageError(
                "--triton runs each size of image by itself, so --batch-size cannot apply. Drop it."
            )

    @property
    def version_files(self) -> dict[str, bytes]:
        # Python would write its cache into the version, and a polling server would take that for a change.
        # A file of that name prevents it.
        return {
            BACKEND_FILE: files("tfprep.models.onnx").joinpath("triton_backend.py").read_bytes(),
            "__pycache__": b"",
        }

    @property
    def base_files(self) -> dict[str, bytes]:
        """The configuration, with the user's settings kept. Empty if the file needs no change."""
        generated = self._configuration().encode()
        file = self.base / CONFIG_FILE
        if not file.is_file():
            return {CONFIG_FILE: generated + f"\n{_DEFAULTS}\n".encode()}
        old = file.read_bytes()
        if not _GENERATED.search(old):
            raise DataError(
                f"{file} was not written by tfprep, and --triton would replace it. Move it away and export "
                "again; then add your settings to the end of the new one."
            )
        new = _GENERATED.sub(lambda _: generated, old, count=1)
        return {} if new == old else {CONFIG_FILE: new}

    def serve_command(self) -> str:
        """Triton loads every directory in a repository, so a base among other folders gets a new one."""
        base = self.base.absolute()
        poll = "--model-control-mode=poll"
        server = f"tritonserver --model-repository={shlex.quote(str(base.parent))}"
        if self._is_in_a_repository():
            return f"{server} {poll}"
        if base.local_path is None:  # An object store has no links, and a named model is never polled.
            return f"{server} --model-control-mode=explicit --load-model={shlex.quote(base.name)}"
        link = f'MODELS=$(mktemp -d) && ln -s {shlex.quote(str(base))} "$MODELS/{self._name}"'
        return f'{link} && tritonserver --model-repository="$MODELS" {poll}'

    def curl_command(self, version: Location) -> str:
        # A photo is too long for one argument of a program, so the shell itself writes it into the pipe.
        body = (
            f'{{"inputs": [{{"name": "{IMAGE_BYTES}", "datatype": "BYTES", "shape": [1], "data": ["%s"]}}]}}'
        )
        curl = f"curl http://localhost:{_PORT}/v2/models/{self._name}/infer -d @-"
        return f"""B64=$(base64 < image.jpg | tr -d '\\n'); printf '{body}' "$B64" | {curl}"""

    @property
    def _name(self) -> str:
        """The model's name in URLs. A local base is linked under a plain one."""
        name = self.base.absolute().name
        if self.base.local_path is None:
            return quote(name, safe="")
        return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_.-") or "model"

    def _is_in_a_repository(self) -> bool:
        """Whether the base has a plain name, and every directory beside it is a Triton model too."""
        base = self.base.absolute()
        if base.name != self._name:
            return False
        children = base.parent.children() if base.parent.is_dir() else []
        neighbours = [child.path for child in children if child.is_dir and child.path != base.name]
        return all((base.parent / name / CONFIG_FILE).is_file() for name in neighbours)

    def _configuration(self) -> str:
        """It states no name and no fixed sizes, so it stays valid if the base moves or the classes change."""
        files = TensorSpec("", "string", (None,))
        outputs: Mapping[str, TensorSpec] = {MASK_BYTES: files} if self.has_mask else self.signature.outputs
        lines = ['backend: "python"', "max_batch_size: 0", f"input [{_tensor(IMAGE_BYTES, files)}]"]
        lines += [f"output [{_tensor(name, spec)}]" for name, spec in outputs.items()]
        return "\n".join([_BEGIN, *lines, _END])


def is_served_by_triton(base: Location) -> bool:
    """Whether the base has tfprep's configuration, which needs the backend's model in every version."""
    file = base / CONFIG_FILE
    return file.is_file() and _GENERATED.search(file.read_bytes()) is not None


def _tensor(name: str, spec: TensorSpec) -> str:
    if not spec.shape or spec.dtype == "bfloat16":
        raise UsageError(
            f"Triton cannot serve the output {name}, which is {spec}. Choose others with --output."
        )
    escaped = "".join(map(_escaped, name.encode()))
    kind = spec.dtype.upper().replace("FLOAT", "FP")
    return f'{{ name: "{escaped}", data_type: TYPE_{kind}, dims: {[-1] * len(spec.shape)} }}'


def _escaped(byte: int) -> str:
    """Write an unusual byte as an octal escape, so that any name is a valid string in a .pbtxt."""
    return chr(byte) if re.match(rb"[\w ./:-]", bytes([byte])) else f"\\{byte:03o}"
