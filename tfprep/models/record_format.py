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
    """Where Examples hold their image. Those of tfprep's own schemas are always understood."""

    key: str = keys.RAW_IMAGE
    """Holds a file or raw pixels, where `image/encoded` is absent."""
    height_key: str = keys.RAW_HEIGHT
    width_key: str = keys.RAW_WIDTH
    size: Size | None = None
    """Of the stored images, where all have the same."""
    recipe: Recipe | None = None
    """What is left to do to images that convert has cropped. None where they get the export's own recipe."""
    channels_first: bool = False
    """Whether raw pixels are stored plane by plane."""

    @classmethod
    def of(cls, profile: "Profile") -> Self:
        roles = profile.roles
        return cls(
            key=roles.image or keys.RAW_IMAGE,
            height_key=(roles.raw and roles.height) or keys.RAW_HEIGHT,
            width_key=(roles.raw and roles.width) or keys.RAW_WIDTH,
            size=profile.image_shape[:2] if profile.image_shape else None,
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
