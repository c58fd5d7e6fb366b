"""PyTorch, Keras without TensorFlow, Grain and Albumentations, fed by tfprep."""

import json
import re
import signal
import zlib
from pathlib import Path

import numpy as np
import pytest

import tfprep
from tests.support.batching import images_by_label, pictures, write_dataset
from tests.support.pictures import noise, saved
from tfprep.parser import keys
from tfprep.schema.annotations.boxes import Boxes

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
LOCAL = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
    "KERAS_BACKEND": "torch",
}


@pytest.fixture(scope="module")
def run(peer):
    return lambda *args, env={}, **options: peer("torch").run(*args, env=LOCAL | env, **options)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("pictures"), pictures(40))


def expected(data, epoch):
    """Each record once, with the checksum of its image in this epoch."""
    images = images_by_label(tfprep.batches(data, size=8, augment="crop,flip", seed=0, first_epoch=epoch))
    return [[label, zlib.crc32(images[label])] for label in range(40)]


@pytest.fixture(scope="module")
def distributed(run, data, tmp_path_factory):
    return json.loads(run(HERE / "torch_ranks.py", data, tmp_path_factory.mktemp("ranks") / "store"))


@pytest.mark.parametrize("route", ["samples", "batches"])
def test_two_ranks_of_two_workers_see_each_record_once_with_its_epochs_crop(distributed, data, route):
    first, second = (rank[route] for rank in distributed["ranks"])
    for epoch in 0, 1:
        assert sorted(first[epoch] + second[epoch]) == expected(data, epoch)
    assert dict(first[0]).keys() != dict(first[1]).keys()


@pytest.mark.parametrize("route", ["made inside", "made before", "no epoch"])
def test_the_obvious_loop_gives_each_record_once_an_epoch_with_new_crops(distributed, route):
    epochs = distributed[route]
    if route == "made before":
        epochs = [first + second for first, second in zip(*epochs, strict=True)]
    for epoch in epochs:
        assert sorted(label for label, _ in epoch) == list(range(40))
    assert len({crc for epoch in epochs for _, crc in epoch}) > 70


def test_one_part_for_all_workers_is_an_error(distributed):
    assert "repeat each other's records" in distributed["one part"]


@pytest.fixture(scope="module")
def stateful(run, data):
    return json.loads(run(HERE / "torch_stateful.py", data))


@pytest.mark.parametrize("route", ["batches, 0 workers", "batches, 2 workers", "samples, 2 workers"])
def test_a_stateful_data_loader_resumes_with_the_same_pixels(stateful, route):
    first, rest, resumed = stateful[route]
    assert resumed == rest
    assert (len(first), sorted(label for label, _ in first + rest)) == (12, list(range(40)))


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_keras_trains_on_the_batches_without_tensorflow(run, data, project, backend):
    found = json.loads(
        run(HERE / "keras_fit.py", data, project / "build" / "data", env={"KERAS_BACKEND": backend})
    )
    assert (found["backend"], found["has tensorflow"]) == (backend, False)
    for epoch in range(3):
        batches = tfprep.batches(data, batch_size=16, size=8, augment="crop,flip", seed=0, first_epoch=epoch)
        assert found["trained on"][epoch] == [int(batch["image"].sum()) for batch in batches]
    assert found["next epoch"] == 3
    assert found["predicted"] == [int(sample["image"].sum()) for sample in tfprep.samples(data)]
    assert found["accuracy"] == 1


def test_a_run_that_is_killed_and_resumed_ends_with_the_same_weights(run, data, tmp_path):
    whole = json.loads(run(HERE / "torch_resume.py", data, tmp_path / "whole.pt", 0))
    run(HERE / "torch_resume.py", data, tmp_path / "killed.pt", 8, code=-signal.SIGKILL)
    resumed = json.loads(run(HERE / "torch_resume.py", data, tmp_path / "killed.pt", 0))
    assert (whole["steps"], resumed["steps"]) == (15, 8)
    assert resumed["weights"] == whole["weights"]


@pytest.fixture(scope="module")
def neighbours(run, data, tmp_path_factory):
    image = np.zeros((16, 32, 3), np.uint8)
    image[4:12, 2:8] = 255
    boxes = Boxes().encode(np.float32([[4 / 16, 2 / 32, 12 / 16, 8 / 32]]))
    records = [{keys.ENCODED: saved(image, "PNG"), keys.BOX_LABEL: [7], **boxes}] * 3
    objects = write_dataset(tmp_path_factory.mktemp("objects"), records, schema="detection")
    return json.loads(run(HERE / "torch_neighbours.py", data, objects))


def test_grains_workers_give_each_sample_once(neighbours, data):
    assert sorted(neighbours["grain"]) == expected(data, 1)


def test_albumentations_moves_boxes_with_their_image_whatever_the_threads(neighbours):
    on_one, on_three = neighbours["albumentations"]
    assert on_one == on_three
    assert {tuple(labels) for *_, labels in on_one} == {(), (7,)}
    for image, boxes, _ in on_one:
        spots = np.argwhere(np.array(image)[..., 0])
        lit = [[*spots.min(0), *spots.max(0) + 1]] if len(spots) else []
        np.testing.assert_allclose(np.multiply(boxes, 12), lit, atol=1e-3)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with build/data: dark and light photos, stored as the example's first line stores them."""
    root = tmp_path_factory.mktemp("project")
    for seed, path in enumerate(
        f"{a}/{b}/{c}.png" for a in ("train", "val") for b in ("dark", "light") for c in "xyz"
    ):
        (file := root / "photos" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(saved(noise(20, 30, 3, seed=seed) // 4 + np.uint8(190 * ("light" in path)), "PNG"))
    tfprep.convert(root / "photos", root / "build" / "data", short_side=256)
    return root


def test_the_manuals_code_runs(run, project):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "training.md").read_text("utf-8"), re.S)
    script = "import sys\nfor block in sys.argv[1:]: exec(block, {}); print('ran')"
    assert run("-c", script, *blocks, cwd=project).split() == ["ran"] * 3


def test_the_example_saves_a_model_that_exports_with_the_accuracy_it_printed(run, project):
    printed = run(
        ROOT / "examples" / "train_torch.py", "build/data", "model.onnx", "--epochs", 1, cwd=project
    )
    data, serving = project / "build" / "data", project / "serving"
    tfprep.export(serving, data=data, model=project / "model.onnx")
    verified = tfprep.verify(serving, data=data, split="val").to_json()
    assert verified["accuracy"] == pytest.approx(float(printed.split()[-1]), abs=1e-4)
