"""What `--triton` writes, and its decoder against convert's. tests/peers runs them in the real server."""

import ast
import random
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfprep
from tests.support.diagnostics import codes
from tests.support.onnx_models import colour_classifier, known_model, onnx_model
from tests.support.pictures import as_shot, damaged, deep_pngs, exif, noise, plain_png, saved, scene
from tfprep.errors import DataError, UsageError
from tfprep.images.decode import raw_pixels
from tfprep.images.prepare import Rejected, prepare_file
from tfprep.images.recipe import Recipe, ValueRange
from tfprep.models.onnx.triton_backend import decode_file


def export(base, model=None, **options):
    model = model or colour_classifier(base.with_name("m.onnx"))
    return tfprep.export(base, model=model, **{"normalize": "unit", "triton": True, **options})


def assert_decoded_as_by_convert(file, name=""):
    for channels in (1, 3):
        prepared = prepare_file(file, Recipe(channels=channels), raw=True)
        wanted = raw_pixels(prepared.data, (prepared.height, prepared.width))
        np.testing.assert_array_equal(decode_file(file, channels), wanted, name, strict=True)


@pytest.mark.parametrize("kind", deep_pngs())
def test_16_bits_are_scaled_as_in_convert(kind):
    file, value_range = deep_pngs()[kind], ValueRange(100, 3000)
    prepared = prepare_file(file, Recipe(value_range=value_range), raw=True)
    assert decode_file(file, 3, value_range=value_range).tobytes() == prepared.data


def test_the_shared_images_decode_as_in_convert(shared):
    files = [
        path for path in (shared / "images").rglob("*") if path.suffix.lower() in (".jpg", ".png", ".mpo")
    ]
    assert len(files) > 170
    for path in files:
        if not path.name.startswith("x"):
            assert_decoded_as_by_convert(path.read_bytes(), path.name)
        else:
            with pytest.raises(ValueError, match=r"not a JPEG or PNG|does not decode"):
                decode_file(path.read_bytes(), 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_every_orientation(format):
    for orientation in range(2, 9):
        assert_decoded_as_by_convert(saved(as_shot(scene(), orientation), format, exif=exif(orientation)))
    for broken in exif(9), exif(6)[:20], b"Exif\0\0junk":
        assert_decoded_as_by_convert(saved(scene(), format, exif=broken))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_every_kind_of_jpeg(mode):
    for options in {}, {"progressive": True}, {"subsampling": 0}:
        assert_decoded_as_by_convert(saved(Image.fromarray(scene(37, 51)).convert(mode), "JPEG", **options))


@pytest.mark.parametrize(
    ("colour", "count", "depths"),
    [(0, 1, (1, 2, 4, 8, 16)), (2, 3, (8, 16)), (3, 1, (1, 2, 4, 8)), (4, 2, (8, 16)), (6, 4, (8, 16))],
)
def test_every_kind_of_png(colour, count, depths):
    palette = [(b"PLTE", noise(256, 3).tobytes())] if colour == 3 else []
    for depth in depths:
        samples = np.random.default_rng(depth).integers(0, 2**depth, (9, 11, count))
        samples[1, 1] = samples[0, 0] ^ 1
        key = bytes([9, 200]) if colour == 3 else struct.pack(f">{count}H", *samples[0, 0])
        for extra in [[], [(b"tRNS", key)]][: 1 if colour in (4, 6) else 2]:
            assert_decoded_as_by_convert(plain_png(samples, depth, colour, *palette, *extra), f"{depth} bits")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_damaged_file_is_refused_or_decoded_and_a_cut_one_is_refused(format):
    whole, seeded = saved(scene(24, 32), format, exif=exif(6)), random.Random(0)
    for file in (damaged(whole, seeded) for _ in range(300)):
        try:
            pixels = decode_file(file, 3)
        except ValueError:
            continue
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)
        assert format == "JPEG" or not isinstance(prepare_file(file, Recipe()), Rejected)
    with pytest.raises(ValueError, match="does not decode"):
        decode_file(whole[:-40], 3)


@pytest.mark.parametrize(("size", "short_side"), [((1, 70_000), None), ((1, 5000), 256)])
def test_a_small_file_cannot_take_all_of_the_servers_memory(size, short_side):
    with pytest.raises(ValueError, match="too large"):
        decode_file(saved(np.zeros(size, np.uint8), "PNG"), 3, short_side)


def test_the_server_needs_no_tfprep(tmp_path):
    tree = ast.parse(Path(export(tmp_path / "base"), "model.py").read_text())
    modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    modules += [it.name for node in ast.walk(tree) if isinstance(node, ast.Import) for it in node.names]
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {"numpy", "PIL"}


def test_the_configuration_follows_the_model_and_keeps_the_users_settings(tmp_path):
    export(base := tmp_path / "base", top_k=2)
    config = base / "config.pbtxt"
    config.write_text(config.read_text().replace("KIND_CPU", "KIND_CPU, count: 2"))
    written = config.stat().st_mtime_ns
    export(base, top_k=1)
    assert config.stat().st_mtime_ns == written
    export(base, known_model(tmp_path / "masks.onnx", "ids"), task="segment")
    assert ("mask_bytes" in (text := config.read_text()), "scores" in text, "count: 2" in text) == (
        True,
        False,
        True,
    )


def test_a_base_is_never_left_with_a_version_or_configuration_that_triton_cannot_use(tmp_path):
    version = Path(export(base := tmp_path / "base"))
    with pytest.raises(UsageError, match="Add --triton"):
        export(base, triton=False)
    (version / "model.py").unlink()
    assert "no model.py" in tfprep.verify(base).faults[0]
    (base / "config.pbtxt").write_text('backend: "onnxruntime"')
    with pytest.raises(DataError, match="was not written by tfprep"):
        export(base)
    assert sorted(it.name for it in base.iterdir()) == [version.name, "config.pbtxt"]


def test_triton_serves_images_alone(tmp_path):
    text = "(float[N, 3, 8, 8] x, float[N, 1, 1, 1] age) => (float[N, 3, 8, 8] y) { y = Add(x, age) }"
    with pytest.raises(UsageError, match="also takes age"):
        export(tmp_path / "base", onnx_model(tmp_path / "m.onnx", text), input="x")


def test_a_saved_model_does_not_join_onnx_versions_unnoticed(tmp_path):
    onnx = {"model": colour_classifier(tmp_path / "m.onnx"), "normalize": "unit"}
    saved_model = {"model": Path(__file__).parents[2] / "sample_data/model", "normalize": "unit"}
    tfprep.export(tmp_path / "plain", **onnx)
    assert "BASE_OF_ONNX_MODELS" in codes(tfprep.export(tmp_path / "plain", **saved_model).warnings)
    served = tfprep.export(tmp_path / "triton", triton=True, **onnx)
    with pytest.raises(tfprep.UsageError, match="set up for Triton"):
        tfprep.export(tmp_path / "triton", **saved_model)
    assert {it.name for it in (tmp_path / "triton").iterdir()} == {str(served.version), "config.pbtxt"}
