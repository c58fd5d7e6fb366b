"""Splits each batch into a model's input (x) and targets (y), and works out their static shapes."""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tfprep.batcher.assemble.annotations import stacked
from tfprep.batcher.assemble.assembler import BOX_LABELS, LABEL, MULTI_HOT, TARGET, Batch, BatchAssembler
from tfprep.batcher.options import ContentOptions
from tfprep.batcher.order.epochs import RecordOrder
from tfprep.errors import UsageError
from tfprep.parser.columns import Column
from tfprep.parser.padding import padded
from tfprep.schema.annotations.masks import ObjectMasks, SemanticMask


class ArrayType(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    """None along an axis whose length may differ between batches."""


@dataclass(frozen=True)
class TrainingPairs:
    """Batches as (x, y). Each of x and y is one array, or a dict if it has several."""

    start_pass: Callable[[], Iterator[Batch]]
    length: int | None
    """The number of batches in a pass, or None if it is endless."""
    assembler: BatchAssembler
    x_keys: list[str]
    y_keys: list[str]
    types: Mapping[str, ArrayType]

    @classmethod
    def of(
        cls,
        start_pass: Callable[[], Iterator[Batch]],
        length: int | None,
        first: Batch,
        order: RecordOrder,
        assembler: BatchAssembler,
        content: ContentOptions,
    ) -> Self:
        """Take the keys and types from `first`, since only a real batch shows what a transform returns."""
        arrays = {key: _dense(key, column, assembler) for key, column in first.items()}
        arrays = {key: array for key, array in arrays.items() if array.dtype != object}
        x_keys, y_keys = _x_and_y_keys(list(arrays), order, assembler, named=bool(content.features))
        if not x_keys:
            raise UsageError(
                f"These batches have {', '.join(first)}, and no image or other numbers to give a model. "
                "Name its input with `features`."
            )
        types = {key: _array_type(key, arrays[key], order, assembler) for key in (*x_keys, *y_keys)}
        return cls(start_pass, length, assembler, x_keys, y_keys, types)

    def arrays(self) -> Generator[dict[str, Column], None, None]:
        """Yield the dense arrays of each batch of the next pass."""
        loop = self.start_pass()
        for number, batch in enumerate(loop, 1):
            if number == self.length:  # A framework may never ask again, so finish the loop now.
                next(loop, None)
            yield {key: _dense(key, batch[key], self.assembler) for key in self.types}

    def paired(self, arrays: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return (x, y), or (x,) for records without labels or targets."""
        return tuple(_one_or_dict(keys, arrays) for keys in (self.x_keys, self.y_keys) if keys)


def _one_or_dict(keys: list[str], arrays: Mapping[str, Any]) -> Any:
    if len(keys) == 1 and keys != ["boxes"]:
        return arrays[keys[0]]
    return {"labels" if key == BOX_LABELS else key: arrays[key] for key in keys}


def _x_and_y_keys(
    keys: list[str], order: RecordOrder, assembler: BatchAssembler, *, named: bool
) -> tuple[list[str], list[str]]:
    images = [key for key in keys if key in assembler.images]
    others = [key for key in keys if key not in images and not key.endswith("/length")]
    roles = order.profile.roles
    answer_features = {roles.label, *roles.targets}
    stored_answers = [key for key, spec in assembler.plain.items() if spec.name in answer_features]
    if not named:
        label = MULTI_HOT if MULTI_HOT in others else LABEL
        answers = [key for key in others if key in (label, BOX_LABELS, TARGET, *assembler.annotations.keys)]
    elif images:
        answers = others
    else:
        answers = [key for key in others if key in stored_answers]
    if images:
        return images, answers
    # A table has its label under its own name too, which must not become an input.
    inputs = [key for key in others if key not in (*answers, *stored_answers)]
    return inputs, answers


def _dense(key: str, column: Column, assembler: BatchAssembler) -> Column:
    """Pad what varies in length, as `pad=True` does."""
    if column.dtype != object or key not in assembler.variable_keys or column.ndim > 1:
        return column
    if key in assembler.plain:
        return padded(assembler.plain[key], column)
    return stacked(key, list(column))


def _array_type(key: str, array: Column, order: RecordOrder, assembler: BatchAssembler) -> ArrayType:
    options = order.options
    shape: list[int | None] = [options.batch_size if options.drop_remainder else None, *array.shape[1:]]
    spec = assembler.plain.get(key)
    if key in assembler.variable_keys:
        shape[1] = None
    if spec and spec.is_variable and (spec.sequence or spec.stored == "tensor"):
        shape[1:] = [None] * (len(shape) - 1)
    has_sides = key in (*assembler.images, SemanticMask.key, ObjectMasks.key) and spec is None
    if has_sides and not _has_one_image_size(order, assembler):
        if key in assembler.images and not assembler.channels_first:
            shape[1:3] = None, None
        else:
            shape[-2:] = None, None
    return ArrayType(array.dtype, tuple(shape))


def _has_one_image_size(order: RecordOrder, assembler: BatchAssembler) -> bool:
    if not assembler.pad and order.options.batch_size > 1:  # Images that differ would be an error.
        return True
    if assembler.transform and assembler.pad:
        return False
    is_resized = all(reader.recipe and reader.recipe.size for reader in assembler.images.values())
    return bool(is_resized or order.profile.image_shape)
