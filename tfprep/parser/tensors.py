"""Arrays that `tf.io.serialize_tensor` made into one bytes value."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.parser.spec import MOST_AXES

# By their numbers in TensorFlow's DataType.
_TYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    9: "int64",
    10: "bool",
    17: "uint16",
    19: "float16",
    22: "uint32",
}
_DTYPE_TAG, _SHAPE_TAG = b"\x08", b"\x12"


def read_tensor(data: bytes) -> NDArray[Any] | None:
    """Return the read-only array that `tf.io.parse_tensor` gives. None unless it is a tensor of numbers."""
    if data[:1] != _DTYPE_TAG or data[2:3] != _SHAPE_TAG or data[1] not in _TYPES:
        return None
    from google.protobuf.message import DecodeError  # Late, since few records hold tensors.

    from tfprep.protos.graph import TensorProto

    try:
        tensor = TensorProto.FromString(data)
    except DecodeError:
        return None
    dtype = np.dtype(_TYPES[data[1]]).newbyteorder("<")
    content = tensor.tensor_content
    shape = [axis.size for axis in tensor.tensor_shape.dim]
    if len(shape) > MOST_AXES or min(shape, default=0) < 0:
        return None
    if not content:
        listed = [*tensor.float_val, *tensor.int_val, *tensor.int64_val]
        content = np.array(listed).astype(dtype).tobytes()
    if len(content) != math.prod(shape) * dtype.itemsize:
        return None
    if math.prod(filter(None, shape)) >= 2**31:  # Even an empty tensor may claim axes too long for NumPy.
        return None
    return np.frombuffer(content, dtype).reshape(shape)
