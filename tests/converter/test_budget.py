"""`--on-bad auto`: a few bad files are skipped, and a real loss stops the run."""

import os
import subprocess
import sys

import pytest

import tfprep
from tests.support.pictures import noise, saved
from tests.support.sources import write
from tfprep.errors import DataError

PHOTO = saved(noise(8, 8, 3), "JPEG")
OTHER = saved(noise(8, 8, 3, seed=1), "JPEG")


def files(pattern, count, content=PHOTO):
    return dict.fromkeys(map(pattern.format, range(count)), content)


def convert(tmp_path, source, **options):
    return tfprep.convert(write(tmp_path / "s", source), tmp_path / "out", workers=1, **options)


@pytest.mark.parametrize(
    ("good", "bad", "is_refused"), [(2, 5, False), (2, 6, True), (133, 7, False), (132, 7, True)]
)
def test_five_bad_files_or_five_in_a_hundred_are_allowed(tmp_path, good, bad, is_refused):
    source = files("cat/{}.jpg", good) | files("cat/x{}.jpg", bad, b"")
    if is_refused:
        with pytest.raises(DataError, match=f"lose {bad} of its {good + bad} samples.*--on-bad skip"):
            convert(tmp_path, source)
        assert not (tmp_path / "out/manifest.json").exists()
    assert convert(tmp_path, source, on_bad="skip" if is_refused else "auto").manifest.records == good


def test_each_split_has_a_budget_of_its_own(tmp_path):
    source = files("train/cat/{}.jpg", 200) | files("val/cat/{}.jpg", 4, OTHER)
    source |= files("val/cat/x{}.jpg", 6, b"")
    with pytest.raises(DataError, match="val split would lose 6 of its 10"):
        convert(tmp_path, source)


def test_a_refusal_leaves_the_old_dataset(tmp_path):
    before = convert(tmp_path, files("cat/{}.jpg", 9)).manifest
    with pytest.raises(DataError, match="--on-bad skip"):
        convert(tmp_path, files("cat/{}.jpg", 7, b"gone"))
    assert sum(len(batch["label"]) for batch in tfprep.batches(tmp_path / "out", epochs=1)) == before.records


def test_missing_images_and_damaged_ones_count_together(tmp_path):
    table = "file,label\n" + "".join(f"{at}.jpg,cat\n" for at in range(20))
    source = files("{}.jpg", 17) | files("{}.jpg", 3, b"") | {"t.csv": table}
    with pytest.raises(DataError, match="lose 6 of its 20"):
        convert(tmp_path, source)


@pytest.mark.parametrize("eel", [{"e.jpg": b""}, {}], ids=["damaged", "missing"])
def test_a_whole_class_is_never_lost(tmp_path, eel):
    table = "file,label\n0.jpg,cat\n1.jpg,dog\ne.jpg,eel\nTotal,3\n"
    source = files("{}.jpg", 2) | eel | {"t.csv": table}
    with pytest.raises(DataError, match="every sample of 'eel'\\."):
        convert(tmp_path, source)
    assert convert(tmp_path, source, only_classes=["cat", "dog"]).manifest.records == 2


def test_a_test_split_may_lose_a_rare_class(tmp_path):
    source = files("train/cat/{}.jpg", 2) | files("train/dog/{}.jpg", 2) | files("test/cat/{}.jpg", 2, OTHER)
    assert convert(tmp_path, source | {"test/dog/0.jpg": b""}).manifest.records == 6


def test_files_that_never_were_images_are_no_loss(tmp_path):
    source = files("cat/{}.jpg", 2) | files("cat/clip{}.mp4", 9, b"\0\0\0\x18ftypmp42")
    assert convert(tmp_path, source).manifest.records == 2


def test_boxes_have_a_budget_too(tmp_path):
    table = "file,label,xmin,ymin,xmax,ymax\n" + "0.jpg,cat,1,1,5,5\n" * 9 + "0.jpg,cat,20,20,30,30\n" * 6
    with pytest.raises(DataError, match="lose 6 of its 15 boxes"):
        convert(tmp_path, files("{}.jpg", 1) | {"t.csv": table})


@pytest.mark.parametrize(
    ("stub", "message"),
    [
        ("raise ImportError", "heif"),
        pytest.param(
            "import os; os.kill(os.getpid(), 9)",
            "memory ran out",
            marks=pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signal"),
        ),
    ],
)
def test_a_cause_that_is_not_the_files_fails_at_once_and_is_forgotten(tmp_path, stub, message):
    pillow_heif = pytest.importorskip("pillow_heif")
    source = write(tmp_path / "s", files("cat/{}.jpg", 20))
    pillow_heif.from_bytes("RGB", (64, 64), noise(64, 64, 3).tobytes()).save(source / "cat/a.heic")
    path = os.pathsep.join([str(write(tmp_path / "stubs", {"pillow_heif.py": stub})), *sys.path])
    command = [sys.executable, "-m", "tfprep", "convert", source, tmp_path / "out", "--on-bad", "skip"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, check=False
    )
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert tfprep.convert(source, tmp_path / "out").manifest.records == 21
