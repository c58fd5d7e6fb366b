"""Refuses a feature that no record has, and options that would move an image away from its annotations."""

from collections.abc import Sequence
from contextlib import suppress

from tfprep.batcher.assemble.assembler import BatchAssembler
from tfprep.batcher.options import ContentOptions
from tfprep.dataset.placed import PlacedFeatures
from tfprep.dataset.profile import Profile
from tfprep.errors import DataError, UsageError, some_of
from tfprep.parser.decode import read_message
from tfprep.parser.spec import FeatureSpec
from tfprep.records.reader import read_records


def require_features(profile: Profile, specs: Sequence[FeatureSpec]) -> None:
    """Raise `UsageError` for an optional feature that no record has. A typo would give empty values."""
    sampled = profile.schema.features
    for spec in specs:
        may_be_absent = spec.is_variable or spec.sequence or spec.default is not None
        if may_be_absent and spec.name not in sampled and not _any_record_has(profile, spec.name):
            raise UsageError(
                f"No record of {profile.split!r} in {profile.data.name} has a feature {spec.name!r}. "
                f"They have {some_of(sampled, 12)}. Correct the name, or leave it out."
            )


def _any_record_has(profile: Profile, name: str) -> bool:
    key = name.encode()
    for shard in profile.shards:
        for record in read_records(shard.location):
            if key not in record.payload:
                continue
            with suppress(DataError):  # A bad record is reported later, when it is batched.
                message = read_message(record.payload)
                if name in message.context.feature or name in message.feature_lists.feature_list:
                    return True
    return False


def require_annotations_follow(profile: Profile, options: ContentOptions, assembler: BatchAssembler) -> None:
    """Raise `UsageError` if a feature would not move with the image, or a flip would mix up keypoints."""
    augment = options.augment
    skeleton = profile.skeleton if assembler.annotations.objects else None
    if skeleton and augment and (augment.flip or augment.vflip) and skeleton.unpaired:
        raise UsageError(
            f"A flip must swap left and right keypoints, and {profile.data.name} does not say which are the "
            f"mirror images of {some_of(map(repr, skeleton.unpaired), 4)}. Leave out the flip, or convert "
            "again from a source that has `flip_idx`, or names such as left_eye and right_eye."
        )

    # Without augmentation, a feature that the user named or kept is meant to come as it is stored.
    was_chosen = options.features or profile.manifest
    recipes = [reader.recipe for reader in assembler.images.values() if reader.recipe]
    if not augment and (was_chosen or not recipes):
        return
    annotation_features = {profile.mask.feature} if profile.mask else set()
    if profile.objects:
        annotation_features.update(spec.name for kind in profile.objects.kinds for spec in kind.specs)
    names = [spec.name for spec in assembler.plain.values()]
    judge = PlacedFeatures(profile)
    placed = annotation_features | judge.coordinates(names)
    maps = judge.maps(names) - placed
    if maps and (augment or judge.moves_an_image(recipes)):
        placed |= maps
    unmoved = [name for name in names if name in placed]
    if not unmoved:
        return
    flag = "--augment" if augment else options.image_flags[0]
    if annotation_features.intersection(unmoved):
        cure = "Leave out --feature, and they move too."
    else:
        image = next(iter(assembler.images.values())).feature
        cure = (
            f"Name only the features that you need, as in --feature {image}=image, or leave out {flag} and "
            "move both in a `transform`."
        )
    raise UsageError(
        f"{flag} moves the image, but {some_of(unmoved, 4)} would come as stored and no longer match "
        f"it. {cure}"
    )
