"""A quick look at an image file: enough to tell a mask from a photo, and a copy from another picture."""

import io
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.images.colour import with_channels
from tfprep.images.decode import probe
from tfprep.images.formats import open_image
from tfprep.images.picture import BadImageError, Numbers
from tfprep.images.png_chunks import read_header
from tfprep.images.values import stretched

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_PIXELS = 64 * 10**6
_SIDE = 256
_THUMBNAIL = 16
_FEW_VALUES = 8
_MOST_MASK_VALUES = 256
_FRINGE = 32  # How far from black or white a JPEG's noise reaches.
_ROUNDING = 2  # How far rounding bends an even slope of brightness.
_MOST_ROUGH_SHARE = 0.12  # Most photos have 0.3 to 0.6.


class Glance(NamedTuple):
    height: int
    width: int
    values: int
    """The number of different grey levels or colours among some of its pixels."""
    solid_share: float
    """The share of the pixels whose value also fills a flat area. Values blended along an edge do not."""
    black_share: float
    """The share of the pixels that are nearly black."""
    white_share: float
    rough_share: float
    """The share of the pixels at which the slope of brightness bends, as in texture or grain."""
    is_lossy: bool
    thumbnail: NDArray[np.float64]
    """Its brightness, with a mean of 0 and a length of 1 unless it is blank."""
    tint: NDArray[np.float64]
    """The shares of red, green and blue in its light."""

    @property
    def two_tone_share(self) -> float:
        return self.black_share + self.white_share

    @property
    def is_grey(self) -> bool:
        return bool(np.ptp(self.tint) < 1e-6)

    @property
    def is_mask(self) -> bool:
        """Whether it has areas of a few exact values, or is a JPEG of black and white."""
        if self.is_lossy:
            return self.two_tone_share > 0.9
        return self.values <= _FEW_VALUES or (self.values <= _MOST_MASK_VALUES and self.solid_share > 0.98)

    @property
    def is_shaded(self) -> bool:
        """Whether it has many tones between black and white, which a mask or a drawing has not."""
        return not self.is_mask and self.two_tone_share < 0.7

    @property
    def is_on_paper(self) -> bool:
        return self.white_share > 0.5

    @property
    def is_smooth(self) -> bool:
        return self.rough_share < _MOST_ROUGH_SHARE

    @property
    def is_depth_map(self) -> bool:
        """Whether it has many exact grey levels and no texture, as a map of depth or height has."""
        return self.is_grey and self.is_shaded and self.is_smooth and not self.is_lossy

    def may_have_mask(self, mask: "Glance") -> bool:
        """Return whether this is a photo with the mask's proportions. A JPEG of a drawing is not a photo."""
        is_photo = self.is_shaded if mask.is_lossy else not self.is_mask
        return is_photo and self.has_shape_of(mask)

    def has_shape_of(self, other: "Glance") -> bool:
        """Return whether the proportions agree, allowing for an EXIF rotation of either."""
        short, long = sorted((self.height, self.width))
        other_short, other_long = sorted((other.height, other.width))
        return abs(short * other_long / (long * other_short) - 1) < 0.03


def _opened(data: bytes, format: str) -> tuple["Image", Numbers | None]:
    """Return the image, and the file's own numbers where Pillow would refuse, clip or cut them."""
    from PIL import Image

    if format == "tiff" or (format == "png" and read_header(data).depth == 16):
        picture = open_image(data).picture()
        numbers = picture.pixels if picture.alpha is None else np.dstack([picture.pixels, picture.alpha])
        return Image.fromarray(with_channels(stretched(picture), 3)), numbers
    return Image.open(io.BytesIO(data)), None


def glance(data: bytes) -> Glance | None:
    """Return a summary of the file's pixels, or None if it is not an image or is very large."""
    from PIL import Image

    info = probe(data)
    if info is None or info.height * info.width > _MOST_PIXELS:
        return None
    try:
        image, numbers = _opened(data, info.format)
        with image:
            image.draft(None, (_SIDE, _SIDE))
            step = max(1, max(image.size) // _SIDE)
            stored = np.atleast_3d(np.asarray(image) if numbers is None else numbers)[::step, ::step]
            brightness = image.convert("F")
            light = np.asarray(image.convert("RGB"))[::step, ::step].mean(axis=(0, 1)) + 1
    except (OSError, ValueError, SyntaxError, BadImageError, Image.DecompressionBombError):
        return None  # Encoding will report it.
    packed = stored.reshape(-1, stored.shape[2]) @ 1000.0 ** np.arange(stored.shape[2])  # A number a colour.
    _, values = np.unique(packed, return_inverse=True)
    values = values.reshape(stored.shape[:2])
    corners = values[:-1, :-1]
    is_flat = (corners == values[1:, :-1]) & (corners == values[:-1, 1:]) & (corners == values[1:, 1:])
    grey = np.asarray(brightness)[::step, ::step]
    bends = np.abs(np.diff(grey, 2))
    small = brightness.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX)
    thumbnail = np.asarray(small, np.float64).ravel()
    thumbnail = np.nan_to_num(thumbnail - thumbnail.mean())
    return Glance(
        info.height,
        info.width,
        values=int(values.max()) + 1,
        solid_share=float(np.isin(values, corners[is_flat]).mean()),
        black_share=float((grey < _FRINGE).mean()),
        white_share=float((grey > 255 - _FRINGE).mean()),
        rough_share=float(np.count_nonzero(bends > _ROUNDING) / grey.size),
        is_lossy=info.format == "jpeg",
        thumbnail=thumbnail / (np.linalg.norm(thumbnail) or 1),
        tint=light / light.sum(),
    )
