"""examples/Makefile and train.py, copied elsewhere and driven by real make."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image, ImageOps

ROOT = Path(__file__).parents[2]
BEFORE_THE_EXPORT = [
    "data/manifest.json",
    "data-check.json",
    "batch.png",
    "model/saved_model.pb",
]
EXPORT = "export.json"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("make"), reason="needs make")]


def make(project, *arguments, code=0):
    python = shlex.quote(sys.executable)
    settings = [f"PYTHON={python}", f"TFPREP={python} -m tfprep", "SOURCE=my photos"]
    # The tests may run under make themselves, whose options must not reach this one.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    done = subprocess.run(
        ["make", *settings, *arguments], cwd=project, env=environment, capture_output=True, text=True
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def times(project):
    """When each target that exists was last written."""
    paths = {name: project / "build" / name for name in [*BEFORE_THE_EXPORT, EXPORT]}
    return {name: path.stat().st_mtime_ns for name, path in paths.items() if path.exists()}


def keras_accuracy(done):
    return float(re.search(r"Accuracy on test: (\S+)", done.stdout)[1])


def verified_accuracy(project):
    return json.loads((project / "build" / EXPORT).read_text())["evaluation"]["accuracy"]


def new_project(folder):
    for name in "Makefile", "train.py", "make_scenes.py", "train_masks.py":
        shutil.copy(ROOT / "examples" / name, folder)
    shutil.copytree(ROOT / "sample_data/images", folder / "my photos")
    return folder


@pytest.fixture(scope="module")
def first_run(tf, tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("project"))
    return project, make(project, "-j2")


@pytest.fixture
def built(first_run, tmp_path):
    """A finished project of the test's own. The copy keeps the files' times."""
    return Path(shutil.copytree(first_run[0], tmp_path / "project"))


def test_two_jobs_build_an_export_that_scores_what_keras_measured(first_run):
    project, done = first_run
    assert list(times(project)) == [*BEFORE_THE_EXPORT, EXPORT]
    assert verified_accuracy(project) == pytest.approx(keras_accuracy(done))


def test_a_second_run_does_nothing(built):
    before = times(built)
    make(built, "--question")
    assert "tfprep" not in make(built).stdout
    assert times(built) == before


def test_a_touched_image_runs_only_convert(built):
    min((built / "my photos/train/bag").iterdir()).touch()
    (built / "my photos/train/.DS_Store").write_bytes(b"\0")
    assert re.findall(r"train\.py|(?<=-m tfprep )\S+", make(built).stdout) == ["convert"]
    make(built, "--question")


def test_one_changed_image_rebuilds_every_step(built):
    before = times(built)
    manifest = (built / "build/data/manifest.json").read_bytes()
    image = min((built / "my photos/train/bag").iterdir())
    ImageOps.mirror(Image.open(image)).save(image)

    done = make(built, "-j2")

    assert (built / "build/data/manifest.json").read_bytes() != manifest
    assert [name for name, time in times(built).items() if time > before[name]] == list(before)
    assert verified_accuracy(built) == pytest.approx(keras_accuracy(done))
    make(built, "--question")


def test_a_changed_script_leaves_the_dataset_and_its_preview_alone(built):
    (built / "train.py").touch()
    planned = make(built, "--dry-run").stdout
    assert re.findall(r"train\.py|(?<=-m tfprep )\S+", planned) == ["train.py", "export"]


def test_an_export_that_scores_too_little_is_not_published(built):
    versions = os.listdir(built / "build/serving")
    (built / "build/model/saved_model.pb").touch()
    make(built, "MIN_ACCURACY=1", code=2)
    assert list(times(built)) == BEFORE_THE_EXPORT
    assert os.listdir(built / "build/serving") == versions


def test_a_failed_export_leaves_no_file_that_names_one(built):
    (built / "build/model/saved_model.pb").write_bytes(b"no model")
    make(built, code=2)
    assert EXPORT not in times(built)
    make(built, "--question", code=1)


def test_a_failed_conversion_leaves_no_target(tmp_path):
    project = new_project(tmp_path)
    (project / "my photos/train/bag/broken.png").write_bytes(b"no image")
    assert "broken.png" in make(project, "CONVERT_FLAGS=--on-bad fail", code=2).stderr
    assert not times(project)


def test_a_segmenter_goes_from_folders_to_a_passed_gate(tf, tmp_path):
    project = new_project(tmp_path)
    make(project, "segmentation")
    check = json.loads((project / "build/segmentation" / EXPORT).read_text())
    assert (check["evaluation"]["agree"], check["warnings"]) == (True, [])
    assert list(check["evaluation"]["per_class"]) == ["background", "trouser", "sneaker"]
    make(project, "segmentation", "--question")
