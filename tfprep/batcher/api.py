"""`tfprep.batches`, `tfprep.samples` and `read_records`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from tfprep.arguments import checked_arguments
from tfprep.batcher.assemble.plan import plan_batches
from tfprep.batcher.file_slices import require_undivided_files
from tfprep.batcher.options import WHOLE, ContentOptions, ReadOptions, Transform, default_seed
from tfprep.batcher.order.epochs import RecordOrder
from tfprep.batcher.order.shards import pinned_split
from tfprep.batcher.order.splits import SplitArg, open_divided, open_split
from tfprep.batcher.pipeline import Batches
from tfprep.batcher.samples import Samples
from tfprep.batcher.workers import loader_worker_part, require_distinct_part
from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.dataset.resolve import DataArg, locate_all
from tfprep.diagnostics import Diagnostic, collecting
from tfprep.errors import UsageError
from tfprep.images.augment import AugmentArg, Augmentation
from tfprep.images.normalize import Normalization, Normalize, NumbersArg
from tfprep.images.recipe import Filter, Fit, SizeArg, parse_size
from tfprep.parser.spec import SpecsArg, parse_specs
from tfprep.runners.spec import worker_share
from tfprep.storage.location import PathArg

if TYPE_CHECKING:  # Hidden from `checked_arguments`: `ReadOptions` has a better message for a wrong part.
    PartArg: TypeAlias = tuple[int, int]


@checked_arguments
def batches(
    data: DataArg,
    *,
    split: SplitArg | None = None,
    batch_size: int = 32,
    shuffle: bool = True,
    seed: int | None = None,
    epochs: int | None = 1,
    first_epoch: int = 0,
    drop_remainder: bool = False,
    balance: float | None = None,
    features: SpecsArg | None = None,
    pad: bool = False,
    lengths: bool = False,
    size: SizeArg | None = None,
    fit: Fit | None = None,
    filter: Filter | None = None,
    channels: int | None = None,
    short_side: int | None = None,
    max_side: int | None = None,
    pad_value: int | None = None,
    crop_fraction: float | None = None,
    augment: AugmentArg | None = None,
    transform: Transform | None = None,
    normalize: Normalize | None = None,
    mean: NumbersArg | None = None,
    std: NumbersArg | None = None,
    channels_first: bool = False,
    box_format: BoxFormat | None = None,
    box_units: BoxUnits | None = None,
    part: "PartArg | None" = None,
    cluster: "PathArg | Mapping[str, Any] | None" = None,
    device: str | None = None,
    equal_parts: bool | None = None,
    shuffle_parts: bool = False,
    threads: int | None = None,
    capacity: int | None = None,
) -> Batches:
    """Return batches of NumPy arrays from a dataset or any TFRecord files, with every checksum checked.

    By default a batch has `image` (uint8 [N, H, W, C]), `label` (int64 [N]) and whatever else the records
    hold. With `features`, a list of `NAME=TYPE[:SHAPE]`, its keys are those names. `size` resizes images, and
    `pad` makes dense arrays of features whose length varies.

    `augment`, such as `["crop", "flip"]`, varies each image and its annotations by the seed, the epoch and
    the record. Then `transform(sample, rng)` does anything else, and `normalize` gives export's float32.
    `box_format` and `box_units` apply last.

    Each record comes once an epoch, and `epochs=None` is endless. The order depends on `seed` and the epoch,
    never on `threads`. Without a `seed`, each call draws one. `split` may be a list, and `balance`, from 0 to
    1, draws rare classes more often. `capacity` bounds the records in memory, and sizes the shuffle buffer.

    `part=(index, count)` reads one worker's share, as do `cluster` and `device`. Without these, the whole
    split is read, except that each worker of PyTorch's `DataLoader` reads its own share. `equal_parts` makes
    all shares the same length, and defaults to `drop_remainder`. `shuffle_parts` assigns the shares again
    each epoch, for which all workers need the same seed.

    Raises `UsageError` for wrong arguments, and `DataError`, here or in the loop, for missing or bad data.
    """
    read = ReadOptions(
        batch_size=batch_size,
        shuffle=shuffle,
        seed=default_seed(shuffle_parts=shuffle_parts) if seed is None else seed,
        epochs=epochs,
        first_epoch=first_epoch,
        drop_remainder=drop_remainder,
        part=_chosen_part(part, cluster, device),
        equal_parts=equal_parts,
        shuffle_parts=shuffle_parts,
        threads=threads,
        capacity=capacity,
        balance=balance,
    )
    require_distinct_part(read.part)
    content = ContentOptions(
        features=None if features is None else parse_specs(features),
        pad=pad,
        lengths=lengths,
        size=parse_size(size),
        fit=fit,
        filter=filter,
        channels=channels,
        short_side=short_side,
        max_side=max_side,
        pad_value=pad_value,
        crop_fraction=crop_fraction,
        augment=Augmentation.parse(augment),
        transform=transform,
        normalization=Normalization.from_options(normalize, mean, std),
        channels_first=channels_first,
        box_format=box_format,
        box_units=box_units,
    )
    with collecting() as diagnostics:
        places = locate_all(data)
        opened, split_name = open_split(places, split)
        if part is None:
            require_undivided_files(places, opened)
        order = RecordOrder(opened, split_name, read)
        assembler = plan_batches(order.profile, content)
        assembler = assembler.with_pixel_cache(order.share.records or 0, read.capacity)
    result = Batches(order, assembler, content, seed_is_given=seed is not None)
    result.warnings = tuple(diagnostics)
    _warn_caller(diagnostics)
    return result


@checked_arguments
def samples(
    data: DataArg,
    *,
    split: SplitArg | None = None,
    seed: int | None = None,
    epoch: int | None = None,
    balance: float | None = None,
    features: SpecsArg | None = None,
    size: SizeArg | None = None,
    fit: Fit | None = None,
    filter: Filter | None = None,
    channels: int | None = None,
    short_side: int | None = None,
    max_side: int | None = None,
    pad_value: int | None = None,
    crop_fraction: float | None = None,
    augment: AugmentArg | None = None,
    transform: Transform | None = None,
    normalize: Normalize | None = None,
    mean: NumbersArg | None = None,
    std: NumbersArg | None = None,
    channels_first: bool = False,
    box_format: BoxFormat | None = None,
    box_units: BoxUnits | None = None,
) -> Samples:
    """Return a split as a random-access dataset, which PyTorch's `DataLoader` and Grain take as it is.

    A sample has the keys of `batches`, without their first axis, and the options mean the same. Each visit
    draws a new augmentation, until a `seed` or an epoch is given. Then call `set_epoch` before each epoch.

    Raises `UsageError` for wrong arguments, and `DataError` for missing, bad or compressed shards.
    """
    content = ContentOptions(
        features=None if features is None else parse_specs(features),
        size=parse_size(size),
        fit=fit,
        filter=filter,
        channels=channels,
        short_side=short_side,
        max_side=max_side,
        pad_value=pad_value,
        crop_fraction=crop_fraction,
        augment=Augmentation.parse(augment),
        transform=transform,
        normalization=Normalization.from_options(normalize, mean, std),
        channels_first=channels_first,
        box_format=box_format,
        box_units=box_units,
    )
    with collecting() as diagnostics:
        result = Samples(*open_split(data, split), content, seed=seed, epoch=epoch, balance=balance)
    result.warnings = tuple(diagnostics)
    _warn_caller(diagnostics)
    return result


@checked_arguments
def read_records(data: DataArg, *, split: str | None = None) -> Iterator[bytes]:
    """Return an iterator of a split's payloads, in the order stored, with every checksum checked."""
    with collecting():  # Drop warnings: classes do not matter here, and a missing shard raises below.
        opened = open_divided(data)
    with pinned_split(opened, split) as (_, shards):
        return (record.payload for shard in shards for record in shard.split_records())


def _warn_caller(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        warnings.warn(diagnostic, stacklevel=4)  # Skip this, the public function and `checked_arguments`.


def _chosen_part(
    part: tuple[int, int] | None, cluster: "PathArg | Mapping[str, Any] | None", device: str | None
) -> tuple[int, int]:
    # $TF_CONFIG alone selects no share: a job launched with it may need the whole split, to evaluate.
    if cluster is None and device is None:
        return loader_worker_part(WHOLE) if part is None else part
    if part is not None:
        raise UsageError("part and cluster or device both choose a share. Use one of them.")
    return loader_worker_part(worker_share(cluster, device) or WHOLE)
