"""Only a version that passes its gate is published, and only then are older ones removed."""

import json
import os
import signal
import subprocess
import sys

import pytest

import tfprep
from tests.support.buckets import s3_server
from tests.support.onnx_models import colour_classifier
from tests.support.records import image_file
from tests.support.remote_runs import write_files
from tfprep import DataError

COLOURS = {"a-red": (200, 9, 9), "b-green": (9, 200, 9), "c-blue": (9, 9, 200)}


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """A model that knows colours. The labels of train are wrong, and those of val are right."""
    root = tmp_path_factory.mktemp("gate")
    files = {f"val/{name}/1.png": image_file(colour=colour) for name, colour in COLOURS.items()}
    files |= {f"train/{name}/1.png": image_file(colour=(99, 9, at)) for at, name in enumerate(COLOURS)}
    write_files(root / "photos", files)
    data = tfprep.convert(root / "photos", root / "data", workers=1)
    model = colour_classifier(root / "m.onnx", external=True)
    return {"model": str(model), "data": data.out, "normalize": "unit", "min_accuracy": 0.9, "keep": 1}


def test_a_miss_leaves_the_base_as_it_was_and_a_pass_prunes(options, tmp_path):
    with pytest.raises(DataError, match=r"accuracy on val is 0\.3333, below 0\.9"):
        tfprep.export(base := tmp_path / "base", channel_order="bgr", **options)
    assert not base.exists()
    assert tfprep.export(base, version=1, **options).evaluation.accuracy == 1
    with pytest.raises(DataError, match="on train is"):
        tfprep.export(base, split="train", triton=True, **options)
    assert os.listdir(base) == ["1"]
    assert tfprep.export(base, version=2, **options).pruned == (str(base / "1"),)


def test_the_version_that_triton_serves_outlives_the_next_export(options, tmp_path):
    pruned = [tfprep.export(tmp_path, version=at, triton=True, **options).pruned for at in (1, 2, 3)]
    assert pruned == [(), (), (str(tmp_path / "1"),)]


def test_a_kill_during_the_gate_leaves_no_version(options, tmp_path):
    tfprep.export(tmp_path, version=1, **options)
    code = (
        "import json, os, signal, sys, tfprep\n"
        "die = lambda step, *_: step == 'running' and os.kill(os.getpid(), signal.SIGKILL)\n"
        "tfprep.export(sys.argv[1], progress=die, **json.loads(sys.argv[2]))"
    )
    killed = subprocess.run([sys.executable, "-c", code, tmp_path, json.dumps(options)])
    assert killed.returncode == -signal.SIGKILL
    assert [name for name in os.listdir(tmp_path) if not name.startswith(".")] == ["1"]
    tfprep.export(tmp_path, version=2, **options)
    assert os.listdir(tmp_path) == ["2"]


def test_a_bucket_is_not_touched_before_the_gate_is_passed(options):
    pytest.importorskip("s3fs")
    with s3_server() as s3:
        bucket = s3.new_bucket()
        good = tfprep.export(str(bucket), version=1, **options)
        assert tfprep.verify(good.path, data=options["data"]).accuracy == 1
        s3.requests.clear()
        with pytest.raises(DataError, match="failed its gate"):
            tfprep.export(str(bucket), channel_order="bgr", **options)
        assert {request.method for request in s3.requests} <= {"GET", "HEAD"}


def test_the_command_reports_the_gate_and_matches_other_names_only_if_asked(cli, options, tmp_path):
    (tmp_path / "names").write_text("rot\ngrün\nblau\n")
    flags = ["--model", options["model"], "--data", options["data"], "--normalize", "unit", "--min-f1", 1]
    command = ["export", tmp_path / "base", *flags, "--classes", tmp_path / "names"]
    assert "--match-ids" in cli(*command, code=1).stderr
    done = cli(*command, "--match-ids", "--json")
    assert "Passed its gate" in done.stderr
    assert json.loads(done.stdout)["evaluation"]["f1"] == 1
