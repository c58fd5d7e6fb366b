"""Data types, shapes, constants and signatures, between Python values and messages."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.models.signature import Shape, Signature, TensorSpec
from tfprep.protos.graph import Dimension, TensorProto, TensorShapeProto
from tfprep.protos.saved_model import SignatureDef, TensorInfo

METHOD_PREFIX = "tensorflow/serving/"

DTYPE_NUMBERS = {
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 5,
    "int8": 6,
    "string": 7,
    "complex64": 8,
    "int64": 9,
    "bool": 10,
    "bfloat16": 14,
    "uint16": 17,
    "complex128": 18,
    "float16": 19,
    "resource": 20,
    "variant": 21,
    "uint32": 22,
    "uint64": 23,
}
_DTYPE_NAMES = {number: name for name, number in DTYPE_NUMBERS.items()}
_REFERENCE_OFFSET = 100  # TF1 numbers a reference to a type 100 above the type.


def dtype_name(number: int) -> str:
    return _DTYPE_NAMES.get(number % _REFERENCE_OFFSET, f"type {number}")


def read_shape(shape: TensorShapeProto) -> Shape:
    if shape.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def shape_proto(shape: Shape) -> TensorShapeProto:
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(dim=[Dimension(size=-1 if size is None else size) for size in shape])


def tensor_proto(value: object, dtype: str) -> TensorProto:
    """Return a constant from a number, bytes, text, or nested lists or an array of them."""
    array: NDArray[Any] = np.array(value, object if dtype == "string" else np.dtype(dtype).newbyteorder("<"))
    tensor = TensorProto(dtype=DTYPE_NUMBERS[dtype], tensor_shape=shape_proto(array.shape))
    if dtype == "string":
        tensor.string_val.extend(item.encode() if isinstance(item, str) else item for item in array.flat)
    else:
        tensor.tensor_content = array.tobytes()
    return tensor


def read_floats(tensor: TensorProto) -> NDArray[np.float64] | None:
    """Return the values of a constant in one row, or None if it holds no plain numbers."""
    dtype = dtype_name(tensor.dtype)
    if dtype not in ("float16", "float32", "float64", "int32", "int64"):
        return None
    values: Any = [*tensor.float_val, *tensor.double_val, *tensor.int_val, *tensor.int64_val]
    if tensor.tensor_content:
        values = np.frombuffer(tensor.tensor_content, np.dtype(dtype).newbyteorder("<"))
    elif tensor.half_val:
        values = np.array(tensor.half_val).astype(np.uint16).view(np.float16)
    # TensorFlow leaves out the values of a constant that is all zeros.
    return np.array(values, np.float64) if len(values) else np.zeros(1)


def read_signature(definition: SignatureDef) -> Signature:
    def specs(infos: Mapping[str, TensorInfo]) -> dict[str, TensorSpec]:
        return {
            name: TensorSpec(info.name, dtype_name(info.dtype), read_shape(info.tensor_shape))
            for name, info in sorted(infos.items())
        }

    method = definition.method_name.removeprefix(METHOD_PREFIX)
    return Signature(method, specs(definition.inputs), specs(definition.outputs))
