"""Choosing what the batches hold: from the caller's specs, or from the roles of the features."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tfprep.batcher.assemble.annotations import AnnotationReader
from tfprep.batcher.assemble.assembler import BOX_LABELS, FILENAME, IMAGE, LABEL, BatchAssembler
from tfprep.batcher.assemble.checks import require_annotations_follow, require_features
from tfprep.batcher.assemble.images import THUMBNAIL_SIDE, ImageReader
from tfprep.batcher.assemble.recipe import reading_recipe
from tfprep.batcher.options import ContentOptions
from tfprep.dataset.profile import COLORSPACE, Profile
from tfprep.dataset.sample import require_only_alpha_dropped
from tfprep.diagnostics import repeat
from tfprep.errors import DataError, UsageError
from tfprep.images.decode import decode
from tfprep.images.geometry import plan_geometry
from tfprep.images.png_block import MOST_FILE_BYTES, decode_block
from tfprep.parser import keys
from tfprep.parser.decode import decode_example
from tfprep.parser.image_finding import raw_image_roles
from tfprep.parser.parse import as_sequences
from tfprep.parser.roles import is_per_object
from tfprep.parser.spec import FeatureSpec

_IMAGES_TRIED = 32


def plan_batches(profile: Profile, options: ContentOptions) -> BatchAssembler:
    """Return the assembler for these options. Raises `UsageError` or `DataError` if they do not apply."""
    if options.features is None:
        profile.require_one_layout()
        if profile.roles.label or profile.roles.box_labels or profile.mask:
            profile.data.require_same_classes()
        repeat(profile.warnings)
        assembler = _plan_usual_keys(profile, options)
    else:
        assembler = _plan_named_features(profile, options, options.features)
    if not assembler.specs:
        raise DataError(
            f"{profile.data.name}: the first records have no features. Look at them with `tfprep inspect`."
        )
    flags = options.image_flags
    if flags and not assembler.images:
        cure = profile.unknown_pixels or "Name one with --feature NAME=image."
        raise UsageError(f"{flags[0]} is for images, and these batches have none. {cure}")
    if (options.box_format or options.box_units) and not assembler.annotations.objects:
        cure = "Leave out `features`, which gives them as stored." if profile.objects else "Leave them out."
        raise UsageError(f"box_format and box_units are for `boxes`, and these batches have none. {cure}")
    for reader in assembler.images.values():
        if options.normalization and reader.channels:
            options.normalization.check_channels(reader.channels)
    require_annotations_follow(profile, options, assembler)
    return replace(
        assembler,
        transform=options.transform,
        normalization=options.normalization,
        channels_first=options.channels_first,
        box_format=options.box_format,
        box_units=options.box_units,
        works_in_blocks=not options.transform and _works_in_blocks(profile, assembler),
        holds_gil=not options.transform and _only_moves_thumbnails(profile, assembler),
    )


def _only_moves_thumbnails(profile: Profile, assembler: BatchAssembler) -> bool:
    """Return whether the images are so small, before and after resizing, that the work is mostly Python."""
    if len(assembler.images) != 1 or profile.image_shape is None:
        return False
    [reader] = assembler.images.values()
    if reader.recipe is None:
        return False
    stored = profile.image_shape[:2]
    return max(*stored, *plan_geometry(reader.recipe, stored).canvas) <= THUMBNAIL_SIDE


def _works_in_blocks(profile: Profile, assembler: BatchAssembler) -> bool:
    """Return whether the images are thumbnails that are not resized: raw, or PNGs that decode as a block."""
    if len(assembler.images) != 1 or profile.record_bytes > MOST_FILE_BYTES:
        return False
    [reader] = assembler.images.values()
    if reader.recipe:
        if not (profile.image_shape and reader.moves_as_block(profile.image_shape)):
            return False
        if profile.roles.raw:
            return True
    with suppress(DataError):  # A bad record is reported later, when it is batched.
        files: list[bytes] = []
        for payload in profile.payloads[:_IMAGES_TRIED]:
            values = decode_example(payload).get(reader.feature, ())
            files += [value for value in values if isinstance(value, bytes)]
        return bool(files) and decode_block(files) is not None
    return False


def plan_image(profile: Profile, options: ContentOptions) -> BatchAssembler:
    """Return an assembler of only the records' image. It is empty if they have none."""
    if profile.roles.image is None:
        return BatchAssembler([])
    reader, specs = _usual_image(profile, options, profile.roles.image)
    return BatchAssembler(specs, images={IMAGE: reader})


def _plan_usual_keys(profile: Profile, options: ContentOptions) -> BatchAssembler:
    """Plan the default batch: `image`, `label` and the like, and other features under their stored names."""
    image = plan_image(profile, options)
    filename = profile.roles.filename
    # The objects' fields are plain features here, so that they keep their names and types.
    objects = profile.objects.with_fields(()) if profile.objects else None
    annotations = AnnotationReader(profile.mask, objects)
    usual = replace(
        image,
        plain=_label_specs(profile),
        filename=filename,
        annotations=annotations,
        class_ids=profile.classes.ids if profile.multi_label else None,
        targets=profile.targets,
    )
    plain = dict(usual.plain)
    taken = set(usual.keys)
    for spec in _other_specs(profile):
        key = spec.name
        while key in taken:
            key += "_"
        taken.add(key)
        plain[key] = spec
    specs = list(image.specs)
    if filename:
        specs.append(FeatureSpec(filename, "bytes", default=b""))
    specs += annotations.specs
    specs += [FeatureSpec(name, "float32", default=math.nan) for name in profile.targets]
    specs += plain.values()
    specs_by_name = {spec.name: spec for spec in specs}
    lists = {key: spec.name for key, spec in plain.items() if spec.is_variable and is_per_object(spec.name)}
    return replace(
        usual,
        specs=list(specs_by_name.values()),
        inferred=profile.manifest is None,
        plain=plain,
        annotations=replace(annotations, lists=lists),
        pad=options.pad,
        lengths=options.lengths,
    )


def _label_specs(profile: Profile) -> dict[str, FeatureSpec]:
    label, box_labels = profile.roles.label, profile.roles.box_labels
    specs = {}
    if label:
        shape = profile.label_shape
        specs[LABEL] = FeatureSpec(label, "int64", shape, default=keys.NO_LABEL if None in shape else None)
    if box_labels:
        specs[BOX_LABELS] = FeatureSpec(box_labels, "int64", (None,), default=keys.NO_LABEL)
    return specs


def _other_specs(profile: Profile) -> list[FeatureSpec]:
    """Return the features that play no role, and those whose role has no usual key."""
    names: set[str | None] = {*profile.other_features, *profile.field_features}
    if profile.manifest:
        specs = []
        for name, kind in profile.manifest.extra_features.items():
            if name in names:
                is_list = profile.objects and is_per_object(name)
                specs.append(FeatureSpec(name, kind, (None,) if is_list else ()))
        return specs
    roles = profile.roles
    names |= {roles.label_text, roles.box_texts, COLORSPACE}
    # A table keeps its column names, even of those that come under a usual key too.
    if not profile.has_image:
        names |= {roles.label, roles.filename} - {LABEL, FILENAME}
    features = profile.schema.features
    return [feature.array or feature.spec for name, feature in features.items() if name in names]


def _plan_named_features(
    profile: Profile, options: ContentOptions, specs: Sequence[FeatureSpec]
) -> BatchAssembler:
    sequences = [name for name, feature in profile.schema.features.items() if feature.steps]
    specs = as_sequences(specs, sequences)
    require_features(profile, specs)
    if {profile.roles.label, profile.roles.box_labels} & {spec.name for spec in specs}:
        profile.data.require_same_classes()
    images = {}
    parsed = {spec.name: spec for spec in specs}
    for name in [spec.name for spec in specs if spec.type == "image"]:
        if _is_raw_image(profile, name):
            images[name], (pixels, *sides) = _usual_image(profile, options, name)
            parsed[name] = pixels
            parsed = {side.name: side for side in sides} | parsed
        else:
            images[name] = _file_reader(profile, options, name)
    stated = [roles for roles in map(raw_image_roles, specs) if roles]
    if options.image_flags and not images and len(stated) == 1:
        name = str(stated[0].image)
        as_stated = profile.with_roles(stated[0])
        images[name], [parsed[name]] = _usual_image(as_stated, options, name)
    return BatchAssembler(
        specs=list(parsed.values()),
        images=images,
        plain={spec.name: spec for spec in specs if spec.name not in images},
        pad=options.pad,
        lengths=options.lengths,
    )


def _is_raw_image(profile: Profile, name: str) -> bool:
    """Return whether the feature is the records' image, as pixels and not as a file of any format."""
    is_raw = profile.roles.raw and name == profile.roles.image
    return is_raw and not any(_sampled_channels(profile.payloads, name))


def _usual_image(
    profile: Profile, options: ContentOptions, name: str
) -> tuple[ImageReader, list[FeatureSpec]]:
    roles = profile.roles
    if not roles.raw:
        return _file_reader(profile, options, name), [FeatureSpec(name, "image")]
    reader = _image_reader(profile, options, name, options.channels)
    if reader.recipe and not options.channels:
        require_only_alpha_dropped(profile, " To drop the last, give channels=3 to `batches`.")
    sides: tuple[str, ...] = ()
    if roles.height and roles.width and not roles.raw_shape:
        sides = (roles.height, roles.width)
    if not (sides or roles.serialized or roles.channels_first):
        return reader, [FeatureSpec(name, "uint8", roles.raw_shape or ())]
    specs = [FeatureSpec(name, "bytes"), *(FeatureSpec(side, "int64") for side in sides)]
    return replace(reader, raw=roles, sides=sides), specs


def _file_reader(profile: Profile, options: ContentOptions, name: str) -> ImageReader:
    channels = options.channels
    if channels is None and profile.manifest and name == keys.ENCODED:
        manifests = profile.data.manifests_of(profile.shards).values()
        recipes = [manifest.recipe for manifest in manifests if manifest]
        channels = max((recipe.channels for recipe in recipes if recipe), default=None)
    # Photo sets often hold a few grey files, which become RGB. Colour is dropped only on request.
    if channels is None and 3 in _sampled_channels(profile.payloads, name):
        channels = 3
    return _image_reader(profile, options, name, channels)


def _image_reader(profile: Profile, options: ContentOptions, name: str, channels: int | None) -> ImageReader:
    return ImageReader(
        name, channels=channels, recipe=reading_recipe(profile, options), augment=options.augment
    )


def _sampled_channels(payloads: Sequence[bytes], name: str) -> Iterator[int]:
    for payload in payloads[:: max(1, len(payloads) // _IMAGES_TRIED)]:
        with suppress(DataError):  # A bad record is reported later, when it is batched.
            for value in decode_example(payload).get(name, [])[:1]:
                if isinstance(value, bytes):
                    yield decode(value).shape[2]
