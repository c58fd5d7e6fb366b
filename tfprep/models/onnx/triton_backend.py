"""A model for Triton's Python backend: it decodes image files, and runs the `model.onnx` beside it.

`tfprep export --triton` copies this file into each version as `model.py`. It needs onnxruntime, Pillow and
NumPy, and must not import tfprep. It repeats the rules by which `tfprep convert` decodes JPEG and PNG.
"""

from __future__ import annotations  # A server may have an older Python than tfprep needs.

import base64
import io
import json
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin, PngImagePlugin

Arrays = Mapping[str, NDArray[Any]]

_MOST_PIXELS = 300_000_000
_LONGEST_SIDE = 65_535
_MOST_PIXELS_IN_A_RUN = 1 << 24
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
_BASE64_STARTS = (b"/9j/", b"iVBORw0KGg")  # Of a JPEG, and of a PNG.
_ALL_16_BITS = (0, 65535)
_GREY_WITH_ALPHA = 4
_ORIENTATION = 0x0112


class TritonPythonModel:
    """Triton finds this class and its methods by their names."""

    def initialize(self, arguments: Mapping[str, str]) -> None:
        self._triton = import_module("triton_python_backend_utils")
        onnxruntime = import_module("onnxruntime")
        providers: list[Any] = ["CPUExecutionProvider"]
        if arguments["model_instance_kind"] == "GPU":
            providers.insert(
                0, ("CUDAExecutionProvider", {"device_id": arguments["model_instance_device_id"]})
            )
        file = Path(__file__).with_name("model.onnx")
        self._session = onnxruntime.InferenceSession(str(file), providers=providers)
        card = json.loads(self._session.get_modelmeta().custom_metadata_map["tfprep"])
        recipe = card["recipe"]
        self._task = card["task"]
        self._channels = recipe["channels"]
        self._value_range = recipe.get("value_range", _ALL_16_BITS)
        is_bounded = recipe["size"] or recipe["max_side"]
        self._short_side = None if is_bounded else recipe["short_side"]
        self._names = [output.name for output in self._session.get_outputs()]

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        triton = self._triton
        try:
            files = triton.get_input_tensor_by_name(request, "image_bytes").as_numpy().ravel().tolist()
            outputs = self._answer(files)
        except Exception as error:  # If it left this method, it would fail the other requests too.
            is_bad_request = isinstance(error, ValueError)
            code = triton.TritonError.INVALID_ARG if is_bad_request else triton.TritonError.INTERNAL
            return triton.InferenceResponse(error=triton.TritonError(str(error), code))
        return triton.InferenceResponse([triton.Tensor(name, values) for name, values in outputs.items()])

    def _answer(self, files: Sequence[bytes]) -> Arrays:
        """JSON cannot carry bytes, so a file may come as base64, and then masks go back as base64."""
        images = []
        for at, file in enumerate(files):
            try:
                data = base64.b64decode(file) if file.startswith(_BASE64_STARTS) else file
                images.append(decode_file(data, self._channels, self._short_side, self._value_range))
            except ValueError as error:
                raise ValueError(f"image_bytes[{at}]: {error}") from error
        outputs = answer_images(self._run, images, self._channels, self._task)
        if self._task == "segment" and any(file.startswith(_BASE64_STARTS) for file in files):
            masks = [base64.b64encode(mask) for mask in outputs["mask_bytes"]]
            outputs["mask_bytes"] = np.array(masks, object)
        return outputs

    def _run(self, rows: Sequence[int], images: NDArray[np.uint8]) -> Arrays:
        return dict(zip(self._names, self._session.run(None, {"images": images}), strict=True))


def answer_images(
    run: Callable[[Sequence[int], NDArray[np.uint8]], Arrays],
    images: Sequence[NDArray[np.uint8]],
    channels: int,
    task: str | None,
    map_batches: Callable[..., Iterable[Any]] = map,
) -> dict[str, NDArray[Any]]:
    """Run images of one size together, and return the outputs in the order of the images.

    `run` gets the indices of some images, and their batch. `map_batches` works like `map`, and may use
    threads. Text comes back as bytes, and `mask` as PNG files.
    """
    by_size: dict[tuple[int, ...], list[int]] = {}
    for at, image in enumerate(images):
        by_size.setdefault(image.shape, []).append(at)
    batches = []
    for (height, width, _), indices in by_size.items():
        step = max(1, _MOST_PIXELS_IN_A_RUN // (height * width))
        batches += [indices[start : start + step] for start in range(0, len(indices), step)]

    def answer(rows: Sequence[int]) -> Arrays:
        return _as_served(run(rows, np.stack([images[at] for at in rows])), task)

    parts: list[dict[str, NDArray[Any]]] = list(map_batches(answer, batches))
    if not parts:
        return _as_served(run([], np.zeros((0, 1, 1, channels), np.uint8)), task)
    if len(parts) == 1:
        return parts[0]
    original_order = np.argsort(np.concatenate(batches))
    return {name: _joined(name, parts, len(images))[original_order] for name in parts[0]}


def _as_served(outputs: Arrays, task: str | None) -> dict[str, NDArray[Any]]:
    served = {}
    for name, values in outputs.items():
        if task == "segment":
            served["mask_bytes"] = np.array([_png(mask) for mask in values], object)
        elif values.dtype == object:
            served[name] = np.array([text.encode() for text in values.ravel()], object).reshape(values.shape)
        else:
            served[name] = values
    return served


def _joined(name: str, parts: Sequence[Arrays], count: int) -> NDArray[Any]:
    """Join one output of several runs. A detector's may differ in length, and are padded to the longest."""
    arrays = [part[name] for part in parts]
    if parts[0].keys() & {"count", "num_detections"} and arrays[0].ndim > 1:
        longest = max(array.shape[1] for array in arrays)
        filler: bytes | int = -1 if name == "class_ids" else 0
        if arrays[0].dtype == object:
            filler = b""
        blanks = [
            np.full((len(array), longest - array.shape[1], *array.shape[2:]), filler, array.dtype)
            for array in arrays
        ]
        arrays = [np.concatenate(pair, axis=1) for pair in zip(arrays, blanks, strict=True)]
    if len({array.shape[1:] for array in arrays}) > 1 or sum(map(len, arrays)) != count:
        raise ValueError(
            f"the output {name} does not have one row of one shape for each image. Send one at a time."
        )
    return np.concatenate(arrays)


def _png(mask: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(mask).save(file, "PNG")
    return file.getvalue()


def decode_file(
    file: bytes, channels: int, short_side: int | None = None, value_range: Sequence[float] = _ALL_16_BITS
) -> NDArray[np.uint8]:
    """Return upright, opaque uint8 [H, W, channels]. Raises `ValueError` for all but a whole JPEG or PNG."""
    if not file.startswith((_JPEG, _PNG)):
        raise ValueError("this is not a JPEG or PNG file, as bytes or in base64.")
    is_png = file.startswith(_PNG)
    try:
        reader = PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile
        image = reader(io.BytesIO(file))
        scale = max(1, (short_side or 0) / min(image.size))  # The model enlarges a narrow strip that much.
        if image.height * image.width * scale**2 > _MOST_PIXELS or max(image.size) > _LONGEST_SIDE:
            raise ValueError(f"{image.height:,} x {image.width:,} pixels is too large, or too narrow")
        pixels = _png_pixels(image, file, value_range) if is_png else _jpeg_pixels(image)
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, struct.error) as error:
        raise ValueError(f"the {'PNG' if is_png else 'JPEG'} does not decode ({error}).") from error
    if pixels.shape[2] in (2, 4):
        colour, alpha = pixels[..., :-1], pixels[..., -1:].astype(np.uint16)
        pixels = ((colour * alpha + (255 * (255 - alpha) + 127)) // 255).astype(np.uint8)
    if pixels.shape[2] > channels:
        weighted = pixels @ np.array([[19595], [38470], [7471]], np.uint32)
        pixels = ((weighted + 32768) >> 16).astype(np.uint8)
    upright = _upright(pixels, image.info.get("exif", b""))
    return upright if upright.shape[2] == channels else upright.repeat(channels, axis=2)


def _jpeg_pixels(image: Any) -> NDArray[np.uint8]:
    pixels: NDArray[np.uint8] = np.atleast_3d(np.asarray(image))
    if image.mode != "CMYK":
        return pixels
    # Pillow takes every file for Adobe's, whose ink is stored inverted.
    light = ~pixels if "adobe" in image.info else pixels
    return (light[..., :3] * light[..., 3:].astype(np.uint16) // 255).astype(np.uint8)


def _png_pixels(image: Any, file: bytes, value_range: Sequence[float]) -> NDArray[np.uint8]:
    """Return grey or RGB, with an alpha if anything may be transparent."""
    PngImagePlugin.PngImageFile(io.BytesIO(file)).verify()  # Loading skips the checksums of the pixels.
    if image.mode == "P":
        return np.asarray(image.convert("RGBA"))
    depth = file[24]
    transparent = image.info.get("transparency")
    pixels = samples = np.atleast_3d(np.asarray(image.convert("L") if image.mode == "1" else image))
    if depth == 16:
        samples = _all_16_bits(samples, file)
        low, high = value_range
        pixels = ((samples - float(low)) * (256 / (high - low))).clip(0, 255).astype(np.uint8)
        if samples.shape[2] in (2, 4):
            pixels[..., -1] = samples[..., -1] >> 8
    if transparent is None:
        return pixels
    if depth < 8:  # Pillow stretches such samples to 8 bits, but not the transparent value.
        largest = 2**depth - 1
        transparent = min(transparent, largest) * (255 // largest)
    is_opaque = (samples != np.array(transparent)).any(axis=2)
    return np.dstack([pixels, is_opaque * np.uint8(255)])


def _all_16_bits(loaded: NDArray[Any], file: bytes) -> NDArray[Any]:
    """Return 16-bit samples. Of several channels Pillow keeps only the high bytes, so decode again."""
    if loaded.dtype != np.uint8:
        return loaded
    image: Any = PngImagePlugin.PngImageFile(io.BytesIO(file))
    is_grey = file[25] == _GREY_WITH_ALPHA  # Its four bytes a pixel can pass for RGBA.
    raw_mode = "RGBA" if is_grey else f"{image.mode};16L"
    image.tile = [tile._replace(args=raw_mode) for tile in image.tile]
    again = np.asarray(image)
    return again.view(">u2") if is_grey else loaded.astype(np.uint16) << 8 | again


def _upright(pixels: NDArray[np.uint8], exif: bytes) -> NDArray[np.uint8]:
    tags = Image.Exif()
    try:
        tags.load(exif)
    except (SyntaxError, struct.error):
        return pixels
    orientation = tags.get(_ORIENTATION)
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
