"""Any ONNX file: its inputs and outputs, its weights, and what export noted in it."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message

from tfprep.errors import DataError, import_extra
from tfprep.magic import LFS_POINTER
from tfprep.models.card import Card
from tfprep.models.find import ONNX_FILE, local_folder, temporary_copy
from tfprep.models.onnx.names import CARD_KEY
from tfprep.models.signature import Signature, TensorSpec
from tfprep.storage.location import Location
from tfprep.text import byte_size

onnx = import_extra("onnx", "onnx", "Reading an ONNX model")

LARGEST_FILE = 2**31 - 1
STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class OnnxModel:
    file: Location
    proto: Any
    """The ModelProto, without the weights that other files hold."""

    @property
    def location(self) -> Location:
        """The version's directory, or the file if it has a name of its own."""
        return self.file.parent if self.file.name == ONNX_FILE else self.file

    @property
    def signature(self) -> Signature:
        return signature_of(self.proto.graph)

    @property
    def opset(self) -> int:
        versions = [opset.version for opset in self.proto.opset_import if opset.domain in STANDARD_DOMAINS]
        return max(versions, default=0)

    @property
    def metadata(self) -> Mapping[str, str]:
        return {entry.key: entry.value for entry in self.proto.metadata_props}

    def read_card(self) -> Card | None:
        """Return None if tfprep did not export the model. Raises `DataError` for a damaged card."""
        text = self.metadata.get(CARD_KEY)
        if text is None:
            return None
        beside = Card.read(self.location) if self.file.name == ONNX_FILE else None
        card = Card.parse(text.encode(), str(self.file))
        if beside not in (None, card):
            raise DataError(f"{self.file}: the card beside it describes another model. Export it again.")
        return card

    def weight_files(self) -> dict[str, Location]:
        """Return the other files that hold weights, by the names that the model has for them.

        Raises `DataError` if one is missing, cut short, or outside the model's directory.
        """
        ends: dict[str, int] = {}
        for tensor in filter(is_external, tensors_of(self.proto.graph)):
            name, offset, length = self.external_range(tensor)
            ends[name] = max(ends.get(name, 0), offset + length)
        files = {name: self.weight_file(name) for name in ends}
        for name, file in files.items():
            entry = file.stat()
            if entry is None or entry.is_dir:
                raise DataError(
                    f"{self.file} keeps its weights in {name}, which is not beside it. Copy both files."
                )
            if entry.size < ends[name]:
                raise DataError(
                    f"{file} has {entry.size:,} of the {ends[name]:,} bytes of weights that "
                    f"{self.file.name} needs. Copy or export it again."
                )
        return files

    def local_weights(self) -> AbstractContextManager[Path]:
        """Return a context for a local directory with the weight files. Remote ones are downloaded."""
        folder = self.file.parent.absolute()
        files = self.weight_files()
        store = self.file.absolute().parent
        # Hugging Face's cache links both files into one store. onnxruntime follows no link out of a folder.
        if store != folder and all(file.absolute().parent == store for file in files.values()):
            return temporary_copy(folder, files)
        return local_folder(store, files)

    def weight_file(self, name: str) -> Location:
        parts = [part for part in re.split(r"[/\\]", name) if part != "."]
        if not parts or {"", ".."} & set(parts) or ":" in parts[0]:
            raise DataError(
                f"{self.file} keeps weights in {name!r}, outside its own directory, where no runtime looks. "
                "Save it again with its weights beside it."
            )
        return self.file.parent / "/".join(parts)

    def external_range(self, tensor: Any) -> tuple[str, int, int]:
        """Return the file, the offset and the length of a tensor that another file holds."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        offset = entries.get("offset", "0")
        length = entries.get("length", str(byte_count(tensor)))
        if not (offset.isdecimal() and length.isdecimal()):
            raise DataError(f"{self.file}: the place of the weights {tensor.name} is damaged. Save it again.")
        return entries.get("location", ""), int(offset), int(length)


def read_onnx(file: Location) -> OnnxModel:
    """Read the graph, and leave any other files of weights where they are."""
    entry = file.stat()
    if entry is None or entry.is_dir:
        raise DataError(f"{file}: no such file. Check the path of the model.")
    if entry.size > LARGEST_FILE:
        raise DataError(
            f"{file} has {byte_size(entry.size)}, and an ONNX file holds at most 2 GiB. "
            "Save the model with its weights as external data."
        )
    data = file.read_bytes()
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError:
        proto = None
    if proto is None or not proto.graph.output or not proto.opset_import or _has_broken_text(proto):
        if re.match(LFS_POINTER, data[:512]):
            raise DataError(f"{file} is a Git LFS pointer, and not the model. Run git lfs pull.")
        raise DataError(
            f"{file} is not an ONNX model, or it is damaged or cut short. Copy or export it again."
        )
    return OnnxModel(file, proto)


def _has_broken_text(message: Any) -> bool:
    """Whether a name is not UTF-8. Protobuf lets that pass, and gives such a field as bytes."""
    for field in message.DESCRIPTOR.fields:
        if field.type == field.TYPE_STRING and field.name != "doc_string":
            texts = getattr(message, field.name)
            if isinstance(texts, str | bytes):
                texts = [texts]
            if any(isinstance(text, bytes) for text in texts):
                return True
        elif field.type == field.TYPE_MESSAGE:
            parts = getattr(message, field.name)
            if isinstance(parts, Message):
                parts = [parts] if message.HasField(field.name) else []
            if any(map(_has_broken_text, parts)):
                return True
    return False


def signature_of(graph: Any) -> Signature:
    weights = {tensor.name for tensor in graph.initializer}  # Old files list them among the inputs.
    inputs = {value.name: describe_value(value) for value in graph.input if value.name not in weights}
    return Signature("predict", inputs, {value.name: describe_value(value) for value in graph.output})


def describe_value(value: Any) -> TensorSpec:
    """Describe a ValueInfoProto. A sequence or a map gets no tensor name."""
    kind = value.type.tensor_type
    if not kind.elem_type:
        return TensorSpec("", "unknown", None)
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in kind.shape.dim)
    return TensorSpec(value.name, dtype_name(kind.elem_type), shape if kind.HasField("shape") else None)


def dtype_name(number: int) -> str:
    """Return the name of one of ONNX's types, spelled as in NumPy and in a SavedModel's signatures."""
    if number not in onnx.TensorProto.DataType.values():
        return "unknown"
    name = onnx.TensorProto.DataType.Name(number)
    return {"FLOAT": "float32", "DOUBLE": "float64"}.get(name, str(name).lower())


def byte_count(tensor: Any) -> int:
    """Return the size of a tensor's values, wherever they are. It is 0 for a type that packs its bits."""
    name = dtype_name(tensor.data_type)
    bits = re.search("[0-9]+", name)
    item_size = int(bits[0]) // 8 if bits else int(name == "bool")
    return int(math.prod(tensor.dims)) * item_size


def is_external(tensor: Any) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def subgraphs_of(node: Any) -> Iterator[Any]:
    """Yield the branches of an If, or the body of a loop."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nodes_of(graph: Any) -> Iterator[Any]:
    """Yield every node, with those of the subgraphs."""
    for node in graph.node:
        yield node
        for subgraph in subgraphs_of(node):
            yield from nodes_of(subgraph)


def tensors_of(graph: Any) -> Iterator[Any]:
    """Yield every weight and constant, with those of the subgraphs."""
    yield from graph.initializer
    for node in nodes_of(graph):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for subgraph in subgraphs_of(node):
            yield from subgraph.initializer
