"""The interface to a tensor in any target's graph. The shared steps are written against it alone."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, Self, TypeAlias, TypeVar

from tfprep.models.signature import Shape, is_float
from tfprep.schema.labels import Classes

Constant: TypeAlias = float | bytes | Sequence[float] | Sequence[bytes]


class GraphValue(ABC):
    """A tensor with Python's operators. A constant operand takes its type, and shapes broadcast as in NumPy.

    Ops go by TensorFlow's names, which another target translates.
    """

    dtype: str
    shape: Shape
    """What is known of the shape without shape inference."""

    @property
    def batch_size(self) -> int | None:
        """The size of the first axis, if `shape` fixes it."""
        return self.shape[0] if self.shape else None

    @abstractmethod
    def assume_shape(self, shape: Shape) -> Self:
        """Return the same value with a shape that is known to hold. Nothing checks it."""

    @abstractmethod
    def constant(self, value: object, dtype: str) -> Self:
        """Add a constant to this value's graph."""

    @abstractmethod
    def cast(self, dtype: str) -> Self: ...

    @abstractmethod
    def unary(self, op: Literal["Round", "Sigmoid", "Softmax"]) -> Self:
        """Run an op that keeps the shape. A softmax runs along the last axis."""

    @abstractmethod
    def combine(self, op: str, other: Self | Constant, dtype: str | None = None) -> Self:
        """Run an elementwise op on this value and another."""

    @abstractmethod
    def where(self, condition: Self, otherwise: Self | Constant) -> Self:
        """Return this value where the condition holds, and `otherwise` elsewhere."""

    @abstractmethod
    def reduce(self, op: Literal["Sum", "Min", "Max"], *axes: int) -> Self:
        """Reduce along these axes, which are dropped."""

    @abstractmethod
    def argmax(self, axis: int) -> Self:
        """Return the int64 index of the largest value along an axis. In a tie, the first wins."""

    @abstractmethod
    def top_k(self, k: Self | int) -> tuple[Self, Self]:
        """Return each row's largest values in falling order, and their columns."""

    @abstractmethod
    def length(self, axis: int = 0) -> Self:
        """Return the size of an axis, in the type that the target has for sizes."""

    @abstractmethod
    def arange(self) -> Self:
        """Return `range(n)`, where this value is the single number n."""

    @abstractmethod
    def take(self, indices: Self | int | Sequence[int], axis: int = 0) -> Self:
        """Index along one axis. A single index drops the axis."""

    @abstractmethod
    def reshape(self, *sizes: Self | int) -> Self: ...

    @abstractmethod
    def transpose(self, *axes: int) -> Self: ...

    @abstractmethod
    def unsqueeze(self, axis: int) -> Self:
        """Add an axis of size 1."""

    @abstractmethod
    def concat(self, *others: Self, axis: int = 0) -> Self: ...

    @abstractmethod
    def pad(self, before: Sequence[int], after: Sequence[int], filler: int = 0) -> Self:
        """Pad each axis with `filler`, by the amounts in `before` and `after`."""

    @abstractmethod
    def resize_bilinear(self, size: Self) -> Self:
        """Resize float images in the target's own layout, with half-pixel centres and no antialiasing."""

    @abstractmethod
    def class_names(self, classes: Classes) -> Self:
        """Return the name of each of these ids, or else its digits. A negative id gets an empty name."""

    def __add__(self, other: Self | Constant) -> Self:
        return self.combine("Add", other)

    def __sub__(self, other: Self | Constant) -> Self:
        return self.combine("Sub", other)

    def __mul__(self, other: Self | Constant) -> Self:
        return self.combine("Mul", other)

    def __radd__(self, other: Constant) -> Self:
        return self + other

    def __rsub__(self, other: float) -> Self:
        return self.constant(other, self.dtype) - self

    def __rmul__(self, other: Constant) -> Self:
        return self * other

    def __truediv__(self, other: Self | Constant) -> Self:
        return self.combine("RealDiv", other)

    def __floordiv__(self, other: Self | Constant) -> Self:
        """Divide integers. The targets round a negative result differently."""
        return self.combine("FloorDiv", other)

    def __lt__(self, other: Self | Constant) -> Self:
        return self.combine("Less", other, "bool")

    def __le__(self, other: Self | Constant) -> Self:
        return self.combine("LessEqual", other, "bool")

    def __gt__(self, other: Self | Constant) -> Self:
        return self.combine("Greater", other, "bool")

    def __ge__(self, other: Self | Constant) -> Self:
        return self.combine("GreaterEqual", other, "bool")

    def equals(self, other: Self | Constant) -> Self:
        return self.combine("Equal", other, "bool")

    def __and__(self, other: Self | Constant) -> Self:
        return self.combine("LogicalAnd", other)

    def at_least(self, other: Self | Constant) -> Self:
        return self.combine("Maximum", other)

    def at_most(self, other: Self | Constant) -> Self:
        return self.combine("Minimum", other)

    def rounded(self, dtype: str) -> Self:
        """Cast to an integer type. Floats are rounded to the nearest, where a cast alone would truncate."""
        if is_float(self.dtype):
            return self.cast("float32").unary("Round").cast(dtype)
        return self.cast(dtype)


V = TypeVar("V", bound=GraphValue)
"""The values of one target."""
