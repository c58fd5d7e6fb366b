"""Which features are the image, the label, the boxes and the file name."""

import re
from dataclasses import dataclass

from tfprep.box_formats import BoxFormat
from tfprep.parser.spec import FeatureSpec

_PER_OBJECT = re.compile(r"(^|/)(objects?|faces|bbox(es)?|boxes)(/|$)")


@dataclass(frozen=True)
class Roles:
    """Feature names. A role that no feature plays is None or empty."""

    image: str | None = None
    raw: bool = False
    """Whether the image is pixels rather than a file."""
    raw_shape: tuple[int, int, int] | None = None
    """Height, width and channels of raw images. None where each record gives its own."""
    height: str | None = None
    width: str | None = None
    channels: str | None = None
    label: str | None = None
    """Integers: one a record, unless its spec says otherwise."""
    label_is_hot: bool = False
    """Whether the label has a 0 or a 1 for each class, rather than ids."""
    label_text: str | None = None
    filename: str | None = None
    boxes: tuple[str, ...] = ()
    """The lists of ymin, xmin, ymax and xmax, or one list that has these four for each box in turn."""
    integer_boxes: bool = False
    may_be_in_pixels: bool = False
    """Whether the units must be judged from each record's coordinates, as in other people's records."""
    box_labels: str | None = None
    box_texts: str | None = None
    object_masks: str | None = None
    keypoints: tuple[str, ...] = ()
    """The lists of y and x."""
    mask: str | None = None
    """An image file of class ids."""
    targets: tuple[str, ...] = ()
    """Numbers to predict, a float each. Only a manifest can name them."""
    serialized: bool = False
    """Whether each raw image is a tensor from `tf.io.serialize_tensor`, which states its own shape."""
    channels_first: bool = False
    """Whether raw images are stored plane by plane, rather than pixel by pixel."""

    raw_type: str = "uint8"
    """The type of raw pixels. Any other is found only for `Converting`."""
    raw_bands: int | None = None
    """The bands of raw pixels without a `raw_shape`, where they are no ordinary picture."""
    box_format: BoxFormat = "yxyx"
    """The order of a box's numbers, where one list has all four. Any other is only for `Converting`."""

    def by_feature(self) -> dict[str, str]:
        """Return the role of each feature that plays one, such as `image` or `boxes`."""
        role_of: dict[str, str] = {}
        for role, value in vars(self).items():
            if role in ("raw_type", "box_format"):
                continue
            names = value if isinstance(value, tuple) else [value]
            for name in names:
                if isinstance(name, str):
                    role_of.setdefault(name, role)
        return role_of


@dataclass(frozen=True)
class Converting:
    """Asks for the roles that convert can use, which include pixels of any type and boxes in any form."""

    pixels: FeatureSpec | None = None
    """The raw image, where the user states it."""


def is_per_object(name: str) -> bool:
    """Return whether the name implies one value for each object, and so a variable length."""
    return _PER_OBJECT.search(name) is not None
