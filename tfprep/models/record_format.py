"""How an export finds the image in an Example."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from tfprep.images.recipe import Recipe, Size
from tfprep.parser import keys
from tfprep.parser.spec import FeatureSpec

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile


@dataclass(frozen=True)
class RecordFormat:
    """Where Examples hold their image. The keys of tfprep's own schemas are always read as well."""

    key: str = keys.RAW_IMAGE
    """The feature that holds a file or raw pixels, if `image/encoded` is absent."""
    height_key: str = keys.RAW_HEIGHT
    width_key: str = keys.RAW_WIDTH
    size: Size | None = None
    """The size of the stored images, if all have the same."""
    recipe: Recipe | None = None
    """What is left to do to images that convert has cropped. None where they get the export's own recipe."""
    channels_first: bool = False
    """Whether raw pixels are stored plane by plane."""

    @classmethod
    def of(cls, profile: "Profile") -> Self:
        roles = profile.roles
        height_key = roles.height if roles.raw else None
        width_key = roles.width if roles.raw else None
        size = profile.image_shape[:2] if profile.image_shape else None
        key = roles.image or keys.RAW_IMAGE
        return cls(
            key=key,
            height_key=height_key or keys.RAW_HEIGHT,
            width_key=width_key or keys.RAW_WIDTH,
            size=size,
            channels_first=roles.channels_first,
        )

    def specs(self, recipe: Recipe) -> list[FeatureSpec]:
        """Return the features that may hold the image and its size. Each has a default."""
        height, width = self.size or recipe.size or (0, 0)
        defaults: dict[str, bytes | int] = {
            **dict.fromkeys((keys.ENCODED, keys.RAW_IMAGE, self.key), b""),
            self.height_key: height,
            self.width_key: width,
        }
        return [
            FeatureSpec(name, "bytes" if value == b"" else "int64", default=value)
            for name, value in defaults.items()
        ]
