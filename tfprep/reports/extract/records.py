"""Records as the samples that the writers take."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample, sampled_names
from tfprep.errors import DataError
from tfprep.images.encode import encode
from tfprep.images.formats import open_image
from tfprep.images.id_maps import encode_ids
from tfprep.images.orientation import UPRIGHT
from tfprep.reports.extract.samples import ExtractedSample, SampleDescription
from tfprep.schema.labels import Classes
from tfprep.sources.record_items import with_outlines
from tfprep.text import BINARY


def describe_records(profiles: Sequence[Profile]) -> SampleDescription:
    """Describe the records of some splits together."""
    first = profiles[0]
    columns, unplaced = _columns_and_unplaced(profiles)
    classes = first.classes
    if _has_mask_and_label(first):
        # No layout holds a label beside a mask. The classes are the label's, so they are left out with it.
        unplaced.append(first.roles.label or first.roles.label_text or "")
        classes = Classes()
    has_labels = any(profile.has_labels for profile in profiles)
    multi_label = any(profile.multi_label for profile in profiles)
    annotations = frozenset(key for profile in profiles for key in profile.annotation_keys)
    object_features = [profile.objects for profile in profiles if profile.objects]
    object_fields = _distinct(name for features in object_features for name in features.fields)
    return SampleDescription(
        classes=classes,
        likely_names=() if first.classes else sampled_names(*profiles),
        has_labels=has_labels,
        multi_label=multi_label,
        annotations=annotations,
        skeleton=first.skeleton,
        object_fields=object_fields,
        targets=first.targets,
        columns=columns,
        unplaced=unplaced,
        source_ids=first.manifest.source_ids if first.manifest else {},
        is_raw=first.roles.raw,
        is_grey=_is_grey(first),
    )


def extracted_sample(sample: Sample, profile: Profile) -> ExtractedSample:
    """Decode a record. Raises `DataError` for a bad one."""
    info = sample.image_info()
    if info is None:
        raise DataError("it has no readable image")
    image = sample.image_file()
    format = "png" if profile.roles.raw else info.format
    if profile.annotation_keys and format in ("jpeg", "png") and open_image(image).orientation != UPRIGHT:
        # Readers of records ignore the EXIF tag. A reader of files would turn the image but not its boxes.
        format = "png"
        image = encode(sample.pixels(), "png")
    mask = sample.mask()
    objects = sample.objects()
    sample.require_labels(objects)
    return ExtractedSample(
        name=sample.filename,
        image=image,
        format=format,
        size=(info.height, info.width),
        labels=() if _has_mask_and_label(profile) else sample.labels(),
        mask=None if mask is None else encode_ids(mask),
        objects=with_outlines(objects),
        source_id=sample.source_id,
        columns=sample.features([*profile.other_features, *profile.targets]),
    )


def _has_mask_and_label(profile: Profile) -> bool:
    return bool(profile.mask) and profile.has_labels


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _columns_and_unplaced(profiles: Sequence[Profile]) -> tuple[list[str], list[str]]:
    """Divide the features without a role into those that fit a table's cell in every split, and the rest."""
    names = _distinct(name for profile in profiles for name in profile.other_features)
    columns = names
    for profile in profiles:
        columns = _fitting_a_cell(profile, columns)
    unplaced = [name for name in names if name not in columns]
    return columns, unplaced


def _fitting_a_cell(profile: Profile, names: Sequence[str]) -> list[str]:
    """Return those features that are absent, one number or one text, and so no list or binary data."""
    features = profile.schema.features
    singles = [name for name in names if name not in features or features[name].is_single]
    texts = [name for name in singles if name in features and features[name].kind == "bytes"]
    binary = _holding_binary_data(profile, texts)
    return [name for name in singles if name not in binary]


def _holding_binary_data(profile: Profile, names: Sequence[str]) -> set[str]:
    """Return those features that hold binary data in any sampled record."""
    binary: set[str] = set()
    for payload in profile.payloads:
        undecided = [name for name in names if name not in binary]
        if not undecided:
            break
        with suppress(DataError):  # A bad record is reported when it is extracted.
            sample = Sample(payload, profile)
            for name in undecided:
                if any(map(BINARY.search, sample.values(name, "bytes"))):
                    binary.add(name)
    return binary


def _is_grey(profile: Profile) -> bool:
    if profile.manifest and profile.manifest.recipe:
        return profile.manifest.recipe.channels == 1
    return profile.image_shape is not None and profile.image_shape[2] == 1
