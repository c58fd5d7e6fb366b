"""What to make of one feature: its type, its shape, and its default."""

import math
import operator
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import UsageError, some_of

Kind: TypeAlias = Literal["bytes", "int64", "float32"]
"""The three kinds of list that an Example can hold."""

Values: TypeAlias = NDArray[Any]
"""One feature's list: int64, float32, or objects that are bytes."""

LARGEST_FLOAT32 = 3.4e38

_USUAL_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("bytes", "image", "uint8"), "bytes"),
    **dict.fromkeys(("int64", "int32", "int16", "int8", "uint16", "uint32", "bool"), "int64"),
    **dict.fromkeys(("float32", "float64", "float16"), "float32"),
}
_SPEC = re.compile(
    r"(?P<name>.+)=(?P<type>\w+)(@(?P<stored>\w+))?(:(?P<shape>(var|[0-9]{1,10})(x[0-9]{1,10})*))?", re.S
)
_MOST_VALUES = 2**31  # A message cannot be larger than 2 GB.
MOST_AXES = 16


@dataclass(frozen=True)
class FeatureSpec:
    """How to parse one feature. `FeatureSpec.parse` reads the text form, `NAME=TYPE[@STORED][:SHAPE]`."""

    name: str
    type: str
    """`bytes`, `image` (an image file, to be decoded) or the name of a NumPy number type."""
    shape: tuple[int | None, ...] = ()
    """The shape of one record's value. The first size may be None, for any length."""
    _: KW_ONLY
    default: Any = None
    """Replaces a missing fixed-length feature, and pads a variable-length one."""
    stored: Kind | Literal["tensor"] | None = None
    """The kind of list in the records, where it is not the usual one for the type.

    `tensor` is one bytes value from `tf.io.serialize_tensor`. With shape (None,), tensors keep their shapes.
    """
    sequence: bool = False
    """Whether this is a feature list of a SequenceExample. Type and shape are then those of each step."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise UsageError(f"A feature's name is {self.name!r}. Give text.")
        if not isinstance(self.type, str) or self.type not in _USUAL_KINDS:
            raise self._refusal(f"{self.type!r} is not a type. Use one of: {', '.join(_USUAL_KINDS)}")
        self._check_stored()
        self._check_shape()
        if self.default is not None:
            self._check_default()

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _SPEC.fullmatch(text)
        if not match:
            raise UsageError(
                f"--feature is {text!r}. Give NAME=TYPE or NAME=TYPE:SHAPE, such as label=int64, "
                "boxes=float32:var, image_raw=uint8:28x28 or image/encoded=image."
            )
        sizes = match["shape"].split("x") if match["shape"] else []
        shape = tuple(None if size == "var" else int(size) for size in sizes)
        stored: Any = match["stored"]
        return cls(match["name"], match["type"], shape, stored=stored)

    def __str__(self) -> str:
        stored = f"@{self.stored}" if self.stored else ""
        shape = "x".join("var" if size is None else str(size) for size in self.shape)
        return f"{self.name}={self.type}{stored}{':' if shape else ''}{shape}"

    @property
    def kind(self) -> Kind:
        """The kind of list that the records must hold."""
        if self.stored == "tensor":
            return "bytes"
        return self.stored or _USUAL_KINDS[self.type]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The parsed array's dtype: `object` for bytes, and for an image until it is decoded."""
        return np.dtype(object if self.type in ("bytes", "image") else self.type)

    @property
    def is_raw(self) -> bool:
        """Whether one bytes value holds the numbers, little-endian, as for `tf.io.decode_raw`."""
        return self.kind == "bytes" and self.type not in ("bytes", "image") and self.stored != "tensor"

    @property
    def is_variable(self) -> bool:
        return None in self.shape

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The shape without its variable axis."""
        return tuple(size for size in self.shape if size is not None)

    @property
    def size(self) -> int:
        """The number of values in `fixed_shape`."""
        return math.prod(self.fixed_shape)

    def filler(self) -> NDArray[Any]:
        """Return the default, or else zeros or empty bytes, in `fixed_shape`."""
        if self.dtype != object:
            values = np.array(0 if self.default is None else self.default, self.dtype)
        else:
            values = np.array(b"" if self.default is None else self.default, object)
            values.flat[:] = [item.encode() if isinstance(item, str) else item for item in values.flat]
        if values.size == self.size:
            return values.reshape(self.fixed_shape)
        return np.broadcast_to(values, self.fixed_shape)

    def _check_stored(self) -> None:
        usual = _USUAL_KINDS[self.type]
        if self.stored == usual:
            object.__setattr__(self, "stored", None)
        if self.stored is None:
            return
        if self.stored not in (*get_args(Kind), "tensor"):
            raise self._refusal(
                f"records hold bytes, int64, float32 or a serialized tensor, not {self.stored!r}"
            )
        if self.dtype == object or self.stored == "float32":
            raise self._refusal(
                f"stored {self.stored} values cannot be read as {self.type}. Leave out @{self.stored}"
            )

    def _check_shape(self) -> None:
        try:
            shape = tuple(None if size is None else operator.index(size) for size in self.shape)
        except TypeError:
            raise self._refusal(f"the shape is {self.shape!r}. Give a tuple, such as (28, 28)") from None
        object.__setattr__(self, "shape", shape)
        if None in shape[1:] or min(self.fixed_shape, default=1) < 1:
            raise self._refusal("each size must be at least 1, and only the first may vary")
        if self.size > _MOST_VALUES or len(shape) > MOST_AXES:
            raise self._refusal("the shape is larger than any record. Check its sizes")
        if self.type == "image" and (shape or self.sequence):
            raise self._refusal("an image is one file a record, and takes no shape. Resize it with --size")

    def _check_default(self) -> None:
        try:
            fits = self._default_fits()
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            raise self._refusal(
                f"the default {self.default!r} is not {self.type} of shape {self.fixed_shape}"
            )

    def _default_fits(self) -> bool:
        filler = self.filler()  # It raises for a default of the wrong shape.
        if self.dtype == object:
            return all(isinstance(item, bytes) for item in filler.flat)
        given = np.asarray(self.default)
        if given.dtype.kind not in "biuf":
            return False
        return self.dtype.kind == "f" or bool(np.all(given.astype(self.dtype) == given))

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(f"--feature {self.name}: {reason}.")


SpecsArg: TypeAlias = str | FeatureSpec | Iterable[str | FeatureSpec]


def parse_specs(features: SpecsArg) -> tuple[FeatureSpec, ...]:
    """Return the specs, parsing those given as text. Raises `UsageError` if a feature is named twice."""
    given = [features] if isinstance(features, str) or not isinstance(features, Iterable) else features
    specs = tuple(spec if isinstance(spec, FeatureSpec) else FeatureSpec.parse(str(spec)) for spec in given)
    counts = Counter(spec.name for spec in specs)
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated:
        raise UsageError(f"--feature names {some_of(repeated)} more than once. Give each feature one SPEC.")
    return specs


def object_column(items: Iterable[object]) -> NDArray[Any]:
    """Return one Python object a row, such as arrays of different lengths. `np.array` takes them apart."""
    return np.fromiter(items, object)
