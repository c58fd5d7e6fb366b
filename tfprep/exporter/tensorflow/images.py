"""The recipe as a TensorFlow graph: from a batch of image files or raw pixels to the model's images.

The result is within one level of what `tfprep.images.transform` gives.
"""

from collections.abc import Mapping, Sequence

from tfprep.exporter.steps import TIE, GraphGeometry, Resampling, build_geometry
from tfprep.exporter.tensorflow import ops
from tfprep.exporter.tensorflow.graph import Tensor, type_attr
from tfprep.exporter.tensorflow.headers import has_16_bits, may_be_transparent, read_orientations
from tfprep.images.orientation import UPRIGHT
from tfprep.images.recipe import Filter, Recipe, ValueRange
from tfprep.magic import JPEG_SIGNATURE, PNG_SIGNATURE
from tfprep.models.record_format import RecordFormat
from tfprep.parser import keys

_NOT_AN_IMAGE = (
    "Each image must be a JPEG or PNG file. An Example holds one in {}, or else uint8 pixels that fit its "
    "height and width. These places in the batch do not:"
)

_ALL_16_BITS = ValueRange(0, 65535)
_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic", "lanczos": "lanczos3"}


def stored_images(records: RecordFormat, parsed: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Return each image's bytes, and int32 [N, 2]: its size if they are raw pixels, or else zeros."""
    data = parsed[keys.RAW_IMAGE]
    if records.key not in (keys.RAW_IMAGE, keys.ENCODED):
        data = parsed[records.key].where(ops.byte_length(parsed[records.key]) > 0, data)
    is_encoded = ops.byte_length(parsed[keys.ENCODED]) > 0
    height, width = parsed[records.height_key], parsed[records.width_key]
    length = ops.byte_length(data).cast("int64")
    fits = length.equals(height * width) | length.equals(height * width * 3)
    is_raw = fits & (height.at_most(width) > 0) & ~is_encoded
    sizes = ops.stack([height, width]).cast("int32").transpose(1, 0).where(is_raw[:, None], 0)
    return parsed[keys.ENCODED].where(is_encoded, data), sizes


def prepare_images(
    data: Tensor, raw_sizes: Tensor, recipe: Recipe, records: RecordFormat, *, with_geometry: bool = False
) -> tuple[Tensor, GraphGeometry[Tensor] | None]:
    """Return uint8 [N, H, W, C] from N strings, and each image's geometry if that is asked for.

    `raw_sizes` is from `stored_images`. It is empty in a request that brings files and no Examples.
    """
    count = data.length()
    from_examples = raw_sizes.length() > 0
    no_sizes = ops.broadcast(data.graph.constant(0, "int32"), [count - raw_sizes.length(), 2])
    raw_sizes = raw_sizes.concat(no_sizes)
    is_raw = raw_sizes[:, 0] > 0
    is_jpeg = _starts_with(data, JPEG_SIGNATURE) & ~is_raw
    is_png = _starts_with(data, PNG_SIGNATURE) & ~is_raw
    # The decoders take any format that they recognise, and some of those can abort the whole server.
    message = _NOT_AN_IMAGE.format(" or ".join(dict.fromkeys((keys.ENCODED, records.key))))
    data = ops.checked(data, is_raw | is_jpeg | is_png, message)
    has_alpha = may_be_transparent(data, is_png)
    orientations = read_orientations(data, is_jpeg, is_png)

    def prepare(index: Tensor) -> list[Tensor]:
        image = data.take(index)

        def read_raw() -> Tensor:
            return _raw_pixels(image, raw_sizes.take(index), records)

        def decode() -> Tensor:
            return _file_pixels(
                image, recipe.value_range, is_png.take(index), has_alpha.take(index), orientations.take(index)
            )

        rgb = ops.branch(is_raw.take(index), read_raw, decode)
        geometry = _geometry(rgb, from_examples, recipe, records)
        pixels = _apply_geometry(rgb, geometry, [recipe, records.recipe or recipe])
        return [pixels, ops.stack(geometry)] if with_geometry else [pixels]

    image_spec = "uint8", (*(recipe.size or (None, None)), recipe.channels)
    if not with_geometry:
        [images] = ops.stack_each(count, prepare, [image_spec])
        return images, None
    geometry_spec = "int64", (len(GraphGeometry._fields), 2)
    images, geometries = ops.stack_each(count, prepare, [image_spec, geometry_spec])
    return images, _unstacked(geometries)


def _starts_with(strings: Tensor, start: bytes) -> Tensor:
    return ops.substring(strings, 0, len(start)).equals(start)


def _raw_pixels(data: Tensor, size: Tensor, records: RecordFormat) -> Tensor:
    values = ops.decode_raw(data, "uint8")
    height, width = size[0], size[1]
    if records.channels_first:
        values = values.reshape(-1, height * width).transpose(1, 0)
    return ops.broadcast(values.reshape(height, width, -1), [height, width, 3])


def _file_pixels(
    file: Tensor, value_range: ValueRange | None, is_png: Tensor, has_alpha: Tensor, orientation: Tensor
) -> Tensor:
    def png() -> Tensor:
        return ops.branch(
            has_alpha,
            lambda: _on_white(_png_pixels(file, 4, value_range)),
            lambda: _png_pixels(file, 3, value_range),
        )

    return _turn_upright(ops.branch(is_png, png, lambda: ops.decode_jpeg(file)), orientation)


def _png_pixels(file: Tensor, channels: int, value_range: ValueRange | None) -> Tensor:
    """Scale 16 bits as `tfprep.images.values` does. Left alone, the decoder takes the high byte."""
    if value_range is None or value_range == _ALL_16_BITS:
        return ops.decode_png(file, channels)
    ranges = [value_range, value_range, value_range, _ALL_16_BITS][:channels]
    lows = [float(channel.low) for channel in ranges]
    scales = [channel.scale for channel in ranges]

    def scaled() -> Tensor:
        values = ops.decode_png(file, channels, "uint16").cast("float64")
        levels = (values - lows) * scales
        return levels.at_least(0).at_most(255).cast("uint8")

    return ops.branch(has_16_bits(file), scaled, lambda: ops.decode_png(file, channels))


def _geometry(
    rgb: Tensor, from_examples: Tensor, recipe: Recipe, records: RecordFormat
) -> GraphGeometry[Tensor]:
    """Return one image's geometry. A record that convert has cropped gets only what is left of the recipe."""
    source = ops.shape_of(rgb)[:2].cast("int64")
    whole = build_geometry(recipe, source)
    if records.recipe is None:
        return whole
    is_record = from_examples
    if records.size:
        is_record = is_record & ops.all_of(source.equals(records.size), 0)
    rest = build_geometry(records.recipe, source)
    return _unstacked(ops.stack(rest).where(is_record, ops.stack(whole)))


def _unstacked(fields: Tensor) -> GraphGeometry[Tensor]:
    """Undo `ops.stack` of a geometry, for one image or a batch."""
    return GraphGeometry(*(fields[..., field, :] for field in range(len(GraphGeometry._fields))))


def _turn_upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    """Turn one [H, W, C] image as its EXIF orientation says."""
    graph = pixels.graph

    def turn() -> Tensor:
        axes = graph.constant([1, 0, 2], "int32").where(orientation >= 5, [0, 1, 2])
        flips = [[value in (3, 4, 7, 8), value in (2, 3, 6, 7)] for value in range(9)]
        flipped_axes = ops.positions(graph.constant(flips, "bool").take(orientation))
        return pixels.apply("Transpose", axes, arg="y").apply("ReverseV2", flipped_axes.cast("int32"))

    return ops.branch(orientation > UPRIGHT, turn, lambda: pixels)


def _on_white(rgba: Tensor) -> Tensor:
    values = rgba.cast("int32")
    colour, alpha = values[..., :3], values[..., 3:]
    return ((colour * alpha + (255 * (255 - alpha) + 127)) // 255).cast("uint8")


def _apply_geometry(rgb: Tensor, geometry: GraphGeometry[Tensor], recipes: Sequence[Recipe]) -> Tensor:
    """Return one upright uint8 [H, W, 3] image as the model gets it.

    The geometry comes from one of `recipes`, which share their filter, channels and pad value. A step that
    none of them can need is left out of the graph.
    """
    pixels = rgb
    shared = recipes[0]
    if any(recipe.fit == "crop" or recipe.crop_fraction < 1 for recipe in recipes):
        pixels = _window(rgb, geometry.crop_start, geometry.crop_size)
    if shared.channels == 1:
        pixels = _grey(pixels)
    if shared.size or shared.max_side or shared.short_side:
        pixels = _resize(pixels, geometry, shared)
    if any(recipe.fit == "pad" for recipe in recipes):
        before = geometry.paste_start
        after = geometry.canvas - geometry.paste_size - before
        margins = ops.stack([_with_channel_entry(before, 0), _with_channel_entry(after, 0)])
        pixels = pixels.apply("PadV2", margins.transpose(1, 0), pixels.constant(shared.pad_value, "uint8"))
    return pixels


def _window(pixels: Tensor, start: Tensor, size: Tensor) -> Tensor:
    return pixels.apply(
        "Slice", _with_channel_entry(start, 0), _with_channel_entry(size, -1), Index=type_attr("int32")
    )


def _with_channel_entry(size: Tensor, value: int) -> Tensor:
    """Return int32 (y, x, `value`): a size or an offset with an entry for the channel axis."""
    return size.cast("int32").concat(size.graph.constant([value], "int32"))


def _grey(rgb: Tensor) -> Tensor:
    values = rgb.cast("int32")
    weighted = 19595 * values[..., 0:1] + 38470 * values[..., 1:2] + 7471 * values[..., 2:3]
    return ((weighted + 32768) // 65536).cast("uint8")


def _resize(pixels: Tensor, geometry: GraphGeometry[Tensor], recipe: Recipe) -> Tensor:
    """Compute only the part that lands on the canvas, from only the pixels that it needs."""
    sizes = Resampling.of(geometry, recipe.filter)

    def resized() -> Tensor:
        needed = pixels
        if recipe.short_side:
            start, stop = sizes.needed()
            needed = _window(pixels, start, stop - start)
        if not recipe.stretches:
            return _width_then_height(needed, sizes, recipe.filter)
        swaps = sizes.height_comes_first()
        order = pixels.constant([1, 0], "int32").where(swaps, [0, 1])
        result = _width_then_height(_swapped_if(needed, swaps), sizes.take(order), recipe.filter)
        return _swapped_if(result, swaps)

    is_done = sizes.old_size.equals(sizes.new_size) & sizes.old_size.equals(sizes.visible_size)
    return ops.branch(ops.all_of(is_done, 0), lambda: pixels, resized)


def _swapped_if(pixels: Tensor, swaps: Tensor) -> Tensor:
    return ops.branch(swaps, lambda: pixels.transpose(1, 0, 2), lambda: pixels)


def _width_then_height(pixels: Tensor, sizes: Resampling[Tensor], filter: Filter) -> Tensor:
    """Resize in two passes, and round in between as Pillow does."""
    old = ops.shape_of(pixels)
    new = sizes.visible_size.cast("int32")
    old_size = sizes.old_size.cast("float32")
    scale = sizes.new_size.cast("float32") / old_size
    start = sizes.first_needed(sizes.visible_start)
    shift = (start * sizes.new_size - sizes.visible_start * sizes.old_size).cast("float32") / old_size

    def along(axis: int, values: Tensor) -> Tensor:
        # The op is fastest along channels, so each whole row or column goes in as one pixel.
        slices = values.reshape(1, old[axis], 1, -1)
        resized = ops.resample_rows(slices, new[axis], scale[axis], shift[axis], _KERNELS[filter])
        # Only kernels with negative lobes overshoot.
        return resized if filter == "bilinear" else resized.at_least(0).at_most(255)

    # TensorFlow transposes a matrix over twice as fast as it swaps an image's axes.
    columns = along(1, pixels.reshape(old[0], -1).transpose(1, 0))
    columns = _rounded(columns) if filter == "bilinear" else _rounded_keeping_ties(columns)
    rows = along(0, columns.reshape(-1, old[0]).transpose(1, 0))
    return _rounded(rows).reshape(new[0], new[1], old[2])


def _rounded(values: Tensor) -> Tensor:
    return (values + 0.5).cast("uint8")


def _rounded_keeping_ties(values: Tensor) -> Tensor:
    """Round, but keep a tie as a half. A sharp filter's second pass would double an error made here."""
    down, up = (_rounded(values + nudge).cast("float32") for nudge in (-TIE, TIE))
    return (down + up) / 2
