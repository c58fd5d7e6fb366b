"""One image as it is shown: a thumbnail with its marks and its caption, in the colour of each class."""

import colorsys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from tfprep.images.geometry import plan_geometry
from tfprep.images.id_maps import move_ids
from tfprep.images.recipe import Recipe
from tfprep.schema.annotations.kind import Dot, Line, Mark, Rectangle, Tint
from tfprep.schema.labels import Label
from tfprep.text import printable

Colour: TypeAlias = tuple[int, int, int]

GREY: Colour = (150, 156, 166)
WHITE: Colour = (255, 255, 255)

_FIRST_COLOURS = ("3b7dd8", "e8801a", "2e9e5b", "d6404a", "8a5cd0", "14a3b0", "d957a5", "a3901a", "96603f")
_GOLDEN_TURN = 0.618034  # Steps of this share of the hue circle keep neighbouring classes far apart.

TINY_SIDE = 64
"""Images up to this size are enlarged with sharp pixels, and need less room."""
THUMBNAIL_SIDE = 320
MARKED_THUMBNAIL_SIDE = 480

_TINT_STRENGTH = 0.5
_COARSE_LINE: Colour = (255, 214, 64)  # In a terminal, a line in its box's colour would merge with it.
_HOLLOW_DOT: Colour = (0, 0, 0)  # A centre in the mask's colour would make every dot look hollow.
_FEW_BOXES = 6
_MOST_CHANNELS = 4
_OVERSAMPLING = 3  # Pillow draws lines with no antialiasing.


def class_colour(number: int) -> Colour:
    """Return the colour of the class with this number. White text is legible on each."""
    if number < len(_FIRST_COLOURS):
        red, green, blue = bytes.fromhex(_FIRST_COLOURS[number])
    else:
        shade = colorsys.hls_to_rgb(number * _GOLDEN_TURN % 1, 0.36 + 0.06 * (number % 3), 0.68)
        red, green, blue = (round(255 * part) for part in shade)
    return red, green, blue


class Tag(NamedTuple):
    """A class, as it is shown."""

    name: str
    colour: Colour


class Palette:
    """Gives each class name one colour: first the names that it starts with, then others as they come."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}

    def tag(self, label: Label) -> Tag:
        """Return a label's name and colour. A negative id stands for no class, and is grey."""
        if (label.id or 0) < 0:
            return Tag(printable(label.name), GREY)
        number = self._numbers.setdefault(label.name, len(self._numbers)) if label.name else 0
        return Tag(printable(label.name), class_colour(number))


class TaggedMark(NamedTuple):
    """A mark that is drawn over a thumbnail, with its name and colour."""

    shape: Rectangle | Line | Dot
    tag: Tag


@dataclass(frozen=True)
class Tile:
    """An image to show. It holds only a thumbnail, so thousands fit in memory. Make one with `Tile.of`."""

    thumbnail: Image.Image
    """In RGB, with the masks tinted into it, and never larger than the image."""
    height: int
    width: int
    tags: tuple[Tag, ...] = ()
    filename: str = ""
    marks: tuple[TaggedMark, ...] = ()
    tints: tuple[Tag, ...] = ()
    notes: tuple[str, ...] = ()
    """Lines of text below the tags."""

    @classmethod
    def of(
        cls,
        pixels: NDArray[np.uint8],
        palette: Palette,
        *,
        labels: Iterable[Label] = (),
        marks: Iterable[Mark] = (),
        notes: Iterable[str] = (),
        filename: str = "",
        size: tuple[int, int] | None = None,
    ) -> Self:
        """Make a tile of [H, W] or [H, W, C] pixels. Without `labels`, the marks' classes are the caption.

        A `Tint` may have any size. `size` is the image's height and width, if `pixels` are already shrunk.
        """
        thumbnail = shrunk(pixels, MARKED_THUMBNAIL_SIDE)
        shapes, tints, mark_tags = [], [], []
        for mark in marks:
            tag = palette.tag(mark.label)
            mark_tags.append(tag)
            if isinstance(mark, Tint):
                _tint(thumbnail, mark.pixels, tag.colour)
                tints.append(tag)
            else:
                shapes.append(TaggedMark(mark, tag))
        if not mark_tags:
            thumbnail.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        tags = list(map(palette.tag, labels))
        if not tags:
            tags = [tag for tag in mark_tags if tag.name and tag.colour != GREY]
        height, width = size or pixels.shape[:2]
        return cls(
            thumbnail,
            height,
            width,
            tags=tuple(dict.fromkeys(tags)),
            filename=printable(filename),
            marks=tuple(shapes),
            tints=tuple(dict.fromkeys(tints)),
            notes=tuple(map(printable, notes)),
        )

    @property
    def caption(self) -> str:
        return ", ".join((*(tag.name for tag in self.tags), *self.notes))

    @property
    def tiny(self) -> bool:
        return max(self.height, self.width) <= TINY_SIDE

    @property
    def annotated(self) -> bool:
        return bool(self.marks or self.tints)

    def fitted(self, side: int) -> tuple[int, int]:
        """Return the width and height at which the image just fits a square."""
        scale = side / max(self.height, self.width)
        return max(1, round(self.width * scale)), max(1, round(self.height * scale))

    def named_boxes(self) -> list[tuple[Rectangle, Tag]]:
        """Return the boxes to name: only each class's largest if many names would hide the image."""
        boxes = [(box, tag) for box, tag in self.marks if isinstance(box, Rectangle) and tag.name]
        if len(boxes) <= _FEW_BOXES:
            return boxes
        boxes.sort(key=lambda tagged: _area(tagged[0]))
        largest = {tag: box for box, tag in boxes}
        return [(box, tag) for tag, box in largest.items()]

    def picture(self, size: tuple[int, int], *, coarse: bool = False) -> Image.Image:
        """Draw the thumbnail and its marks at this width and height. `coarse` suits a terminal."""
        smoothing = Image.Resampling.NEAREST if self.tiny else Image.Resampling.LANCZOS
        image = self.thumbnail.resize(size, Image.Resampling.BOX if coarse else smoothing)
        pen = ImageDraw.Draw(image)
        right, bottom = size[0] - 1, size[1] - 1
        for shape, tag in self.marks:
            if isinstance(shape, Rectangle):
                edges = (shape.left * right, shape.top * bottom, shape.right * right, shape.bottom * bottom)
                pen.rectangle(edges, outline=tag.colour, width=1 if coarse else 2)
            elif coarse and isinstance(shape, Line):
                pen.line(list(_ends(shape, right, bottom)), _COARSE_LINE)
            elif coarse and isinstance(shape, Dot):
                pen.point((shape.x * right, shape.y * bottom), _HOLLOW_DOT if shape.hollow else WHITE)
        if not coarse and not all(isinstance(mark.shape, Rectangle) for mark in self.marks):
            skeletons = _skeletons(self.marks, size)
            image.paste(skeletons, mask=skeletons)
        return image


def as_pixels(array: NDArray[Any]) -> NDArray[np.uint8] | None:
    """Return an array of any number type as [H, W, C] pixels to look at. None if it has no image's shape.

    Floats from 0 to 1 and values from 0 to 255 keep their brightness. Any other range is stretched.
    """
    has_channels_first = array.ndim == 3 and len(array) <= _MOST_CHANNELS < array.shape[2]
    if has_channels_first:
        array = np.moveaxis(array, 0, -1)
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > _MOST_CHANNELS:
        return None
    if array.dtype != np.uint8:
        values = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
        least, most = values.min(), values.max()
        if least >= 0 and most <= 255:
            least = 0
            most = 1 if most <= 1 else 255
        array = np.rint((values - least) * (255 / (most - least or 1))).astype(np.uint8)
    return np.atleast_3d(array)


def shrunk(pixels: NDArray[np.uint8], side: int) -> Image.Image:
    """Return [H, W] or [H, W, C] pixels as an RGB picture that fits a square. Alpha is dropped."""
    step = max(1, max(pixels.shape[:2]) // (_OVERSAMPLING * side))  # Spares Pillow a copy of a whole photo.
    pixels = np.atleast_3d(pixels[::step, ::step])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] < 3 else pixels[..., :3])
    image.thumbnail((side, side))
    return image.convert("RGB")


def resampled(ids: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Bring the last two axes to this height and width, by nearest neighbour."""
    return move_ids(ids, plan_geometry(Recipe(size), ids.shape[-2:]), 0)


def _tint(image: Image.Image, pixels: NDArray[np.bool_], colour: Colour) -> None:
    """Colour a region. Its rim is solid, which keeps touching objects of one class apart."""
    region = resampled(pixels, (image.height, image.width))
    # The region is made grey first, so that the tint has the legend's hue on an object of any colour.
    image.paste(image.convert("L").convert("RGB"), mask=Image.fromarray(region))
    strength = region * np.uint8(255 * _TINT_STRENGTH)
    if max(image.size) > TINY_SIDE:
        around = np.pad(region, 1, "edge")
        inner = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
        strength[region & ~inner] = 255
    image.paste(colour, mask=Image.fromarray(strength))


def _skeletons(marks: Sequence[TaggedMark], size: tuple[int, int]) -> Image.Image:
    """Draw the lines and dots on a clear sheet. A white edge shows them on any background."""
    unit = _OVERSAMPLING
    sheet = Image.new("RGBA", (size[0] * unit, size[1] * unit))
    pen = ImageDraw.Draw(sheet)
    lines = [(list(_ends(line, *sheet.size)), tag) for line, tag in marks if isinstance(line, Line)]
    for ends, _ in lines:
        pen.line(ends, (*WHITE, 200), 3 * unit)
    for ends, tag in lines:
        pen.line(ends, tag.colour, 2 * unit - 1)
    for dot, tag in marks:
        if isinstance(dot, Dot):
            x, y = dot.x * sheet.width, dot.y * sheet.height
            radius = 3 * unit
            fill, rim = (_HOLLOW_DOT, WHITE) if dot.hollow else (WHITE, tag.colour)
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill, rim, unit)
    return sheet.reduce(unit)


def _area(box: Rectangle) -> float:
    return (box.right - box.left) * (box.bottom - box.top)


def _ends(line: Line, width: int, height: int) -> Iterator[tuple[float, float]]:
    yield line.start_x * width, line.start_y * height
    yield line.end_x * width, line.end_y * height
