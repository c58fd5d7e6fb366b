"""No skew: the pixels that an ONNX export gives its model, against those that convert stores."""

import itertools
import random

import numpy as np
import onnx
import pytest

import tfprep
from tests.support.models import image_dataset
from tests.support.onnx_models import onnx_model, pass_through, stock_runtime
from tests.support.pictures import distance, noise, opened, scene
from tfprep.images.colour import with_channels
from tfprep.images.geometry import plan_geometry
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Recipe
from tfprep.images.transform import apply_recipe

FILTERS = ("bilinear", "bicubic", "lanczos")


def preprocessing(folder, recipe):
    model = pass_through(folder / "same.onnx", recipe.channels)
    data = image_dataset(folder / "data", recipe=recipe)
    result = tfprep.export(folder / "base", model=model, data=data, own_outputs=True)
    assert result.card.recipe == recipe
    run = stock_runtime(f"{result.path}/model.onnx")
    return lambda images: run(images=images)["y"]


@pytest.fixture(scope="module")
def pictures(request):
    """With real photos, where the public data is at hand."""
    made = [scene(90, 131), scene(77, 50), scene(9, 7), scene(40, 200), noise(120, 56, 3)]
    try:
        photos = sorted((request.getfixturevalue("shared") / "ants-bees/val").glob("*/*.jpg"))[::50]
    except pytest.skip.Exception:
        photos = []
    return made + [opened(photo.read_bytes()) for photo in photos]


@pytest.mark.parametrize(
    ("fit", "filter", "channels"),
    [*itertools.product(("stretch", "crop", "pad", "short side"), FILTERS, (1, 3))],
)
def test_every_fit_filter_and_channel_count(tmp_path, pictures, fit, filter, channels):
    fitting = {"short_side": 64} if fit == "short side" else {"fit": fit}
    recipe = Recipe((40, 56), filter=filter, channels=channels, **fitting)
    run = preprocessing(tmp_path, recipe)
    for picture in pictures:
        _, crop, paste, *_ = plan_geometry(recipe, picture.shape[:2])
        gaps = distance(run(with_channels(picture, channels)[None])[0], apply_recipe(picture, recipe))
        assert gaps.max() <= (2 if paste.height > crop.height or paste.width > crop.width else 1)
        assert gaps.mean() < 0.2


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe((11, 6), "crop", crop_fraction=0.875),
        Recipe((6, 11), "pad", "bicubic", crop_fraction=0.5, pad_value=114),
        Recipe(short_side=12, max_side=15),
        Recipe((7, 10), filter="lanczos", short_side=12, crop_fraction=0.9),
        Recipe(short_side=9),
        Recipe(max_side=13),
        Recipe(crop_fraction=0.7),
        Recipe(),
    ],
)
def test_geometry_is_the_same_at_any_size(tmp_path, recipe):
    seeded, run = random.Random(0), preprocessing(tmp_path, recipe)
    sizes = [(seeded.randint(1, 40), seeded.randint(1, 40)) for _ in range(60)]
    for size in [(1, 1), (1, 300), (300, 1), (13, 13), (8, 11), *sizes]:
        batch = noise(2, *size, 3)
        assert distance(run(batch), np.stack([apply_recipe(it, recipe) for it in batch])).max() <= 2, size


@pytest.mark.parametrize("filter", FILTERS)
def test_hard_edges_stay_within_one_level(tmp_path, filter):
    """Halving them gives exact ties, which the graph and convert may round opposite ways."""
    recipe = Recipe((64, 64), filter=filter)
    run = preprocessing(tmp_path, recipe)
    for block in range(1, 9):
        squares = (noise(256, 256, 3) // 128 * 255).repeat(block, 0).repeat(block, 1)[:256, :256]
        assert distance(run(squares[None])[0], apply_recipe(squares, recipe)).max() <= 1, block


@pytest.mark.parametrize("preset", ["none", "unit", "symmetric", "imagenet", "caffe"])
@pytest.mark.parametrize("shape", ["N, 3, 4, 5", "N, 4, 5, 3"])
def test_normalization_is_that_of_training_in_either_channel_order(tmp_path, preset, shape):
    model = onnx_model(tmp_path / "m.onnx", f"(float[{shape}] x) => (float[{shape}] y) {{ y = Identity(x) }}")
    result = tfprep.export(tmp_path / "base", model=model, normalize=preset, own_outputs=True)
    pixels = noise(2, 4, 5, 3)
    wanted = Normalization.from_options(preset, None, None).apply(pixels)
    served = stock_runtime(f"{result.path}/model.onnx")(images=pixels)["y"]
    np.testing.assert_array_equal(served, wanted if shape.endswith("3") else wanted.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("dtype", "options", "wanted"),
    [
        ("uint8", {"channel_order": "bgr"}, [30, 20, 10]),
        ("uint8", {"channel_order": "rgb"}, [10, 20, 30]),
        ("float", {"channel_order": "bgr", "normalize": "none"}, [30, 20, 10]),
        ("float", {"channel_order": "bgr", "mean": "3,2,10", "std": "3,2,1"}, [9, 9, 0]),
        ("float", {"channel_order": "rgb", "normalize": "caffe"}, [-113.68, -96.779, -73.939]),
        ("float", {"channel_order": "bgr", "normalize": "imagenet"}, [-1.28157, -1.68557, -1.94666]),
    ],
)
def test_the_channel_order_keeps_a_preset_with_its_colours(tmp_path, dtype, options, wanted):
    pixels = f"{dtype}[N, 1, 1, 3]"
    model = onnx_model(tmp_path / "m.onnx", f"({pixels} x) => ({pixels} y) {{ y = Identity(x) }}")
    result = tfprep.export(tmp_path / "base", model=model, own_outputs=True, **options)
    served = stock_runtime(f"{result.path}/model.onnx")(images=np.uint8([[[[10, 20, 30]]]]))["y"]
    np.testing.assert_allclose(served.ravel(), wanted, atol=1e-4)


@pytest.mark.parametrize("recipe", [Recipe((224, 224), short_side=256), Recipe((200, 900), filter="bicubic")])
def test_long_thin_images(tmp_path, recipe):
    """Resized whole, or with the width first, each would take many gigabytes."""
    run = preprocessing(tmp_path, recipe)
    for size in (1, 300_000), (300_000, 2):
        strip = noise(*size, 3)
        assert distance(run(strip[None])[0], apply_recipe(strip, recipe)).max() <= 2


def test_no_runtime_is_asked_to_resize_the_image(tmp_path):
    """Runtimes disagree on how `Resize` antialiases."""
    export = tfprep.export(
        tmp_path / "base", model=pass_through(tmp_path / "m.onnx"), size=8, own_outputs=True
    )
    assert "Resize" not in {node.op_type for node in onnx.load(f"{export.path}/model.onnx").graph.node}
