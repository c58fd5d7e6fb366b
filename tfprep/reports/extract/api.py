"""`tfprep.extract`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfprep.arguments import checked_arguments
from tfprep.dataset.profile import Profile
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import Data, DataArg, open_data
from tfprep.dataset.sample import require_only_alpha_dropped
from tfprep.diagnostics import collecting
from tfprep.errors import DataError
from tfprep.progress import Progress
from tfprep.reports.extract import ExtractFormat
from tfprep.reports.extract.records import describe_records, extracted_sample
from tfprep.reports.extract.samples import ExtractedSample
from tfprep.reports.extract.writer import Extraction, write_samples
from tfprep.reports.scan import scan_samples
from tfprep.sources.splits.stored import in_stated_splits
from tfprep.storage.location import PathArg


@checked_arguments
def extract(
    data: DataArg,
    out: PathArg,
    *,
    format: ExtractFormat | None = None,
    split: str | None = None,
    progress: Progress | None = None,
) -> Extraction:
    """Write the images of a dataset, or of any TFRecords, to the new directory `out` with their annotations.

    Image files keep their stored bytes, and raw pixels become PNG. `format` is by default the simplest one
    that holds everything in the records. A run that fails leaves no file behind.
    """
    with collecting() as warnings:
        dataset = in_stated_splits(open_data(data))
        dataset.require_same_classes()
        splits = list(dataset.splits) if split is None else [dataset.select(split)[0]]
        description = describe_records([_image_profile(dataset, name) for name in splits])
        extraction = write_samples(_samples(dataset, splits, progress), description, out, format)
    return replace(extraction, warnings=tuple(warnings))


def _image_profile(data: Data, split: str) -> Profile:
    profile = profile_of(data, split)
    profile.require_examples()
    if not profile.has_image:
        advice = profile.unknown_pixels or "See `tfprep inspect`."
        raise DataError(f"{data.name}: the records of {split} hold no image. {advice}")
    require_only_alpha_dropped(profile)
    return profile


def _samples(
    data: Data, splits: Sequence[str], progress: Progress | None
) -> Iterator[tuple[str, ExtractedSample]]:
    for place, sample in scan_samples(data, extracted_sample, "extracting", progress, splits):
        yield place.split, sample._replace(name=sample.name or str(place))
