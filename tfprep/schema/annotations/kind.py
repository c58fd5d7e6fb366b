"""The interface of each kind of object annotation, and the marks that draw them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import counted
from tfprep.images.recipe import Size
from tfprep.parser.encode import FeatureValue
from tfprep.parser.roles import Roles
from tfprep.parser.spec import FeatureSpec, Kind
from tfprep.schema.labels import Label, Skeleton
from tfprep.schema.objects import ObjectColumn, Objects

Annotation: TypeAlias = NDArray[Any]
"""One image's annotation of one kind, as a batch holds it."""


class Rectangle(NamedTuple):
    """A mark whose edges are fractions of the image's size, from 0 to 1."""

    top: float
    left: float
    bottom: float
    right: float
    label: Label


class Tint(NamedTuple):
    """A mark that colours some of the image's pixels."""

    pixels: NDArray[np.bool_]
    label: Label


class Line(NamedTuple):
    """A mark between two points, given as fractions of the image's size."""

    start_y: float
    start_x: float
    end_y: float
    end_x: float
    label: Label


class Dot(NamedTuple):
    """A mark at a point, given as fractions of the image's size."""

    y: float
    x: float
    hollow: bool
    label: Label


Mark: TypeAlias = Rectangle | Tint | Line | Dot
"""A shape that the sheet, the page and the terminal can all draw, in its label's colour."""


class AnnotationKind(ABC):
    """One column of `Objects`, bound to the features that hold it in some records."""

    key: ClassVar[str]
    """Its name in `Objects` and in a batch."""

    @classmethod
    @abstractmethod
    def of(cls, roles: Roles, skeleton: Skeleton | None) -> Self | None:
        """Return this kind for records with these roles, or None if they do not have it."""

    @property
    @abstractmethod
    def specs(self) -> tuple[FeatureSpec, ...]:
        """The features to parse for `decode`. Each is a list of any length."""

    @property
    def features(self) -> dict[str, Kind]:
        """Every feature that `encode` writes, with its type."""
        return {spec.name: spec.kind for spec in self.specs}

    @abstractmethod
    def decode(self, stored: Mapping[str, NDArray[Any]], size: Size) -> ObjectColumn:
        """Return the column in one record's `specs`, whose image has this size. Raises `DataError`."""

    @abstractmethod
    def encode(self, column: ObjectColumn) -> dict[str, FeatureValue]:
        """Return the features that `decode` reads."""

    @abstractmethod
    def as_array(self, objects: Objects, size: Size) -> Annotation:
        """Return the column as a batch holds it, for an image of this size. An absent one is empty."""

    @abstractmethod
    def marks(self, objects: Objects) -> Iterator[Mark]:
        """Yield the marks that draw the column, in the colours of the objects' labels."""

    def describe(self, count: int) -> str:
        """Describe `count` annotations of this kind, for a message."""
        return f"{counted(count, 'value')} in {self.specs[0].name!r}"
