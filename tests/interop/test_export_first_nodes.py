"""What export reads from the first nodes of a SavedModel, which it cannot run: its axes and its rescaling."""

import numpy as np
import pytest

import tfprep
from tests.support.loaders import serving_loader
from tests.support.pictures import noise

PIXELS = noise(2, 8, 8, 3)


def export(tf, folder, function, shape, **options):
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    tf.saved_model.save(tf.Module(), str(folder / "model"), traced)
    return tfprep.export(folder / "base", model=folder / "model", size=8, normalize="unit", **options)


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ([None] * 4, [0, 2, 3, 1]),
        (None, [0, 2, 3, 1]),
        ([None, None, 8, 8], [0, 2, 3, 1]),
        ([None] * 4, [0, 1, 2, 3]),
    ],
)
def test_free_axes_are_read_as_the_graph_reads_them(tf, tmp_path, shape, order):
    def means(x):
        mixed = tf.nn.conv2d(tf.transpose(x * 2, order), np.eye(3, dtype=np.float32)[None, None], 1, "SAME")
        return {"y": tf.reduce_mean(mixed, [1, 2]) / 2}

    answers = serving_loader(tf, export(tf, tmp_path, means, shape))("predict_raw", images=PIXELS)
    np.testing.assert_allclose(answers["y"], PIXELS.mean(axis=(1, 2)) / 255, atol=1e-5)


@pytest.mark.parametrize("first", ["clip", "bicubic"])
def test_rescaling_is_seen_behind_steps_that_keep_the_range(tf, tmp_path, first):
    def rescaled(x):
        kept = tf.clip_by_value(x, 0, 255) if first == "clip" else tf.image.resize(x, [4, 4], "bicubic")
        return kept / 255

    with pytest.raises(tfprep.UsageError, match="Give --normalize none"):
        export(tf, tmp_path, rescaled, [None, 8, 8, 3])
