"""Describing any SavedModel, frozen graph or ONNX model, without TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import InspectWarning
from tfprep.errors import DataError
from tfprep.models.card import EXTRA_DIR, Card
from tfprep.models.find import ASSETS_DIR, VARIABLES_DIR, find_onnx
from tfprep.models.savedmodel.model import read_model
from tfprep.models.savedmodel.nodes import placements
from tfprep.models.savedmodel.rules import file_faults
from tfprep.models.signature import DEFAULT, Signature
from tfprep.storage.location import Location


@dataclass(frozen=True)
class ModelInspection:
    path: str
    signatures: Mapping[str, Signature]
    variable_bytes: int
    extra_assets: tuple[str, ...]
    card: Card | None
    """Only tfprep's exports have one."""
    warnings: tuple[str, ...] = ()
    frozen: bool = False
    tags: tuple[str, ...] = ()
    tensorflow_version: str = ""
    devices: Mapping[str, int] = field(default_factory=dict)
    """The number of nodes that are pinned to each device."""
    assets: tuple[str, ...] = ()
    opset: int | None = None
    """Only an ONNX model has one."""
    producer: str = ""
    """The program that wrote an ONNX model, with its version."""

    @property
    def format(self) -> str:
        if self.opset is not None:
            return "ONNX"
        return "frozen graph" if self.frozen else "SavedModel"

    def to_json(self) -> dict[str, Any]:
        signatures = {name: signature.to_json() for name, signature in self.signatures.items()}
        card = self.card or Card()
        return {
            "kind": "model",
            "path": self.path,
            "format": self.format,
            "opset": self.opset,
            "producer": self.producer or None,
            "frozen": self.frozen,
            "tags": list(self.tags),
            "tensorflow_version": self.tensorflow_version or None,
            "signatures": signatures,
            "devices": dict(self.devices),
            "variable_bytes": self.variable_bytes,
            "assets": list(self.assets),
            "extra_assets": list(self.extra_assets),
            **card.to_json(),
            "warnings": list(map(str, self.warnings)),
        }


def inspect_model(location: Location) -> ModelInspection:
    """Describe a model, or the newest complete version in a base directory."""
    onnx_file = find_onnx(location)
    if onnx_file:
        return _inspect_onnx(onnx_file)
    model = read_model(location)
    for fault in file_faults(model):
        warn(InspectWarning.MODEL_FAILS_VERIFY, fault=fault)
    card = None
    try:
        card = model.read_card()
    except DataError as error:
        warn(InspectWarning.MODEL_FAILS_VERIFY, fault=error)

    def files_in(folder: str) -> dict[str, int]:
        return {} if model.frozen else _file_sizes(model.location / folder)

    return ModelInspection(
        path=str(model.location),
        frozen=model.frozen,
        tags=tuple(model.meta.meta_info_def.tags),
        tensorflow_version=model.meta.meta_info_def.tensorflow_version,
        signatures=model.signatures,
        devices=placements(model.meta.graph_def),
        variable_bytes=sum(files_in(VARIABLES_DIR).values()),
        assets=tuple(files_in(ASSETS_DIR)),
        extra_assets=tuple(files_in(EXTRA_DIR)),
        card=card,
    )


def _inspect_onnx(file: Location) -> ModelInspection:
    from tfprep.models.onnx.model import byte_count, read_onnx, tensors_of

    model = read_onnx(file)
    card = None
    try:
        card = model.read_card()
        model.weight_files()  # Only for the error that it raises.
    except DataError as error:
        warn(InspectWarning.MODEL_FAILS_VERIFY, fault=error)
    return ModelInspection(
        path=str(model.location),
        signatures={DEFAULT: model.signature},
        variable_bytes=sum(map(byte_count, tensors_of(model.proto.graph))),
        extra_assets=tuple(_file_sizes(model.location / EXTRA_DIR)) if model.location != file else (),
        card=card,
        opset=model.opset,
        producer=f"{model.proto.producer_name} {model.proto.producer_version}".strip(),
    )


def _file_sizes(folder: Location) -> dict[str, int]:
    entries = sorted(folder.walk()) if folder.is_dir() else ()
    return {entry.path: entry.size for entry in entries if not entry.is_dir}
