"""`to_tf_dataset`, and `to_keras` on TensorFlow. tests/peers has Keras on JAX and PyTorch."""

import gc

import numpy as np
import pytest

import tfprep
from tests.support.annotated import posed, segmented
from tests.support.batching import pictures, running_threads, write_dataset, write_shard
from tests.support.records import image_file
from tfprep.parser import keys

pytestmark = pytest.mark.usefixtures("tf")

CROPS = {"size": 8, "augment": "crop,flip", "normalize": "unit", "batch_size": 4}


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data", pictures(10))


def test_each_pass_is_the_next_epoch_of_the_batches(data):
    batches = tfprep.batches(data, **CROPS)
    dataset, plain = batches.to_tf_dataset(), tfprep.batches(data, seed=batches.seed, **CROPS)
    assert (len(dataset), [spec.shape for spec in dataset.element_spec]) == (3, [[None, 8, 8, 3], [None]])
    for _ in range(2):
        for (x, y), batch in zip(list(dataset), plain, strict=True):
            assert np.array_equal(x, batch["image"])
            assert np.array_equal(y, batch["label"])
    assert batches.state_dict() == plain.state_dict()
    assert running_threads() == []


def test_a_peek_shortens_no_pass_and_no_loop(data):
    batches = tfprep.batches(data, **CROPS)
    next(batches)
    dataset = batches.to_tf_dataset()
    for _ in range(2):
        assert len(list(dataset)) == len(list(batches)) == 3
        next(batches)
        next(iter(dataset))


def test_lengths(tf, data, tmp_path):
    whole = tfprep.batches(data, drop_remainder=True, channels_first=True, **CROPS).to_tf_dataset()
    assert (len(whole), whole.element_spec[0].shape) == (2, [4, 3, 8, 8])
    with tfprep.batches(data, epochs=None) as batches:
        endless = batches.to_tf_dataset()
        assert (endless.cardinality(), len(list(endless.take(5)))) == (tf.data.INFINITE_CARDINALITY, 5)
    write_shard(tmp_path / "a.gz", pictures(10), "gzip")
    uncounted = tfprep.batches(tmp_path / "a.gz", batch_size=3).to_tf_dataset()
    assert len(uncounted) == len(list(uncounted)) == 4


def test_boxes_are_padded_whatever_their_number(tmp_path):
    one = posed()
    empty = {name: np.array([], np.asarray(value).dtype) for name, value in one.items()}
    write_shard(tmp_path / "a.tfrecord", [one, one, one, empty | {keys.ENCODED: one[keys.ENCODED]}] * 2)
    for size in 1, 4:
        options = {"shuffle": False, "batch_size": size, "box_format": "xyxy"}
        dataset = tfprep.batches(tmp_path, **options).to_tf_dataset()
        assert dataset.element_spec[1]["boxes"].shape == [None, None, 4]
        for (_, y), batch in zip(dataset, tfprep.batches(tmp_path, pad=True, **options), strict=True):
            batch["labels"] = batch["box_labels"]
            assert y.keys() == {"boxes", "labels", "masks", "keypoints"}
            assert all(np.array_equal(y[key], batch[key]) for key in y)


IMAGE = {keys.ENCODED: image_file(4, 6)}


@pytest.mark.parametrize(
    ("record", "manifest", "key"),
    [
        (segmented(), {"schema": "segmentation"}, "mask"),
        (IMAGE | {"age": 3.0}, {"targets": ("age",)}, "target"),
        (IMAGE | {keys.CLASS_LABEL: [0, 2]}, {"multi_label": True, "classes": tuple("abc")}, "multi_hot"),
    ],
    ids=["mask", "target", "multi_hot"],
)
def test_y_is_the_tasks_own(tmp_path, record, manifest, key):
    batches = tfprep.batches(write_dataset(tmp_path, [record] * 3, **{"schema": "image"} | manifest))
    [(_, y)], [batch] = batches.to_tf_dataset(), batches
    assert np.array_equal(y, batch[key])


def test_images_of_mixed_sizes_have_free_sides_and_no_answer_gives_x_alone(tmp_path):
    write_shard(tmp_path / "a.tfrecord", [{keys.ENCODED: image_file(4, side)} for side in (5, 6, 7)])
    dataset = tfprep.batches(tmp_path, pad=True, batch_size=2, shuffle=False).to_tf_dataset()
    assert [x.shape for x in dataset] == [(2, 4, 6, 3), (1, 4, 7, 3)]


def test_a_tables_label_is_not_among_its_inputs(tmp_path):
    write_shard(tmp_path / "a.tfrecord", [{"class": 1, "height": 2.0, "tags": [3, 4], "name": "x"}])
    [(x, y)] = tfprep.batches(tmp_path).to_tf_dataset()
    assert (x.keys(), y.numpy().tolist()) == ({"height", "tags"}, [1])


def test_a_state_resumes_between_epochs_only(data):
    batches, resumed = (tfprep.batches(data, **CROPS) for _ in range(2))
    states = [batches.state_dict() for _ in batches]
    resumed.load_state_dict(states[-1])
    assert np.array_equal(next(iter(resumed.to_tf_dataset()))[0], next(batches)["image"])
    batches.load_state_dict(states[0])
    with pytest.raises(tfprep.UsageError, match="first_epoch=0"):
        batches.to_tf_dataset()


def test_keras_fits_and_predicts(data):
    import keras

    model = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(10, "softmax")]
    )
    model.compile("sgd", "sparse_categorical_crossentropy")
    batches, val = tfprep.batches(data, **CROPS), tfprep.batches(data, size=8, shuffle=False)
    model.fit(batches.to_keras(), validation_data=val.to_keras(), epochs=2, verbose=0, shuffle=False)
    assert (int(model.optimizer.iterations.numpy()), batches.state_dict()["epoch"]) == (6, 2)
    assert np.allclose(model.predict(val.to_keras(), verbose=0), model(next(val)["image"]), atol=1e-5)


def test_tensors_that_are_kept_never_change_though_they_need_no_copy(tmp_path):
    data = write_dataset(tmp_path, pictures(24, (70, 70)))
    options = CROPS | {"size": 70, "seed": 0, "epochs": 3}
    kept = [x for x, _ in tfprep.batches(data, **options).to_tf_dataset()]
    for x, batch in zip(kept, tfprep.batches(data, **options), strict=True):
        assert batch["image"].ctypes.data % 64 == 0
        assert np.array_equal(x, batch["image"])


def test_a_pass_that_is_left_early_ends_its_threads(data):
    dataset = tfprep.batches(data, epochs=None).to_tf_dataset()
    assert len(list(dataset.take(2))) == 2
    assert running_threads() == []


def test_an_iterator_outlives_its_dataset_and_takes_further_steps(data):
    options = CROPS | {"seed": 0}
    dataset = tfprep.batches(data, **options).to_tf_dataset()
    iterator = iter(dataset.map(lambda x, y: (x, y + 1)).prefetch(2))
    del dataset
    gc.collect()
    for (x, y), batch in zip(iterator, tfprep.batches(data, **options), strict=True):
        assert np.array_equal(x, batch["image"])
        assert np.array_equal(y, batch["label"] + 1)


def test_a_strategy_takes_the_dataset(data, tf):
    strategy = tf.distribute.OneDeviceStrategy("/cpu:0")
    dataset = tfprep.batches(data, seed=0, **CROPS).to_tf_dataset()
    labels = [y.numpy() for _, y in strategy.experimental_distribute_dataset(dataset)]
    expected = [batch["label"] for batch in tfprep.batches(data, seed=0, **CROPS)]
    assert np.array_equal(np.concatenate(labels), np.concatenate(expected))


def test_shifted_thumbnails_need_no_copy(data):
    assert all(batch["image"].ctypes.data % 64 == 0 for batch in tfprep.batches(data, augment="shift=1,flip"))


def test_stored_jpegs_are_aligned_for_an_adapter_and_have_the_same_pixels(tmp_path):
    write_shard(tmp_path / "a.tfrecord", [{keys.ENCODED: image_file(70, 70, kind="JPEG")}] * 4)
    batches = tfprep.batches(tmp_path, shuffle=False)
    [plain] = batches
    [x] = batches.to_tf_dataset()
    [adapted] = batches
    assert (plain["image"].ctypes.data % 64, adapted["image"].ctypes.data % 64) == (16, 0)
    assert np.array_equal(x, plain["image"])
