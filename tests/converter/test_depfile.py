"""Real Make reads the depfile."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.converted import manifest, pngs
from tests.support.pictures import noise, saved
from tests.support.sources import write
from tests.support.weeks import SPLIT, photos

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")

NAMES = [
    *(f"plain/a{character}b.png" for character in " #$%:;=|*?[]()\\\t\n&'\"~,é"),
    "50% off: $(shell touch pwned) #1/x.png",
    "old (2)/img (1).png",
    "odd/ends with &",
    "label=cat/100%=[all].png",
    os.fsdecode(b"plain/caf\xe9.png"),
]
MAKEFILE = f"""
out/manifest.json:
\t{sys.executable} -m tfprep convert "my photos" out --depfile out.d --overwrite --quiet
-include out.d
"""


def make(folder, *flags):
    done = subprocess.run(["make", "--no-print-directory", *flags], cwd=folder, capture_output=True)
    assert all(line.startswith(b"warning: ") for line in done.stderr.splitlines())  # None is Make's.
    return done.returncode


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "my photos", pngs(*NAMES) | {"odd/not an archive (2)": saved(noise(3, 3, 3), "PNG")})
    (tmp_path / "Makefile").write_text(MAKEFILE)
    assert make(tmp_path) == 0
    return tmp_path


def test_make_watches_every_image_whatever_its_name(project):
    for name in NAMES:
        assert make(project, "--question") == 0
        (project / "my photos" / name).touch()
        assert make(project, "--question") == 1, name
        os.utime(project / "my photos" / name, (1, 1))
    assert not (project / "pwned").exists()


def test_deleting_and_adding_rebuild_and_then_make_settles(project):
    def records_after_make():
        assert (make(project, "--question"), make(project), make(project, "--question")) == (1, 0, 0)
        return manifest(project / "out")["splits"]["train"]["records"]

    source = project / "my photos"
    write(source, {"old (2)/new.png": saved(noise(4, 4, 3), "PNG")})
    assert records_after_make() == len(NAMES) + 2
    (project / "out/train-00000-of-00001.tfrecord").unlink()
    assert records_after_make() == len(NAMES) + 2
    for folder in source.iterdir():
        shutil.rmtree(folder)
    write(source, pngs("plain/last.png", "other/last.png"))
    assert records_after_make() == 2


def test_make_settles_with_a_lock_and_follows_it(tmp_path):
    def rebuilds_and_settles():
        return (make(tmp_path, "--question"), make(tmp_path), make(tmp_path, "--question")) == (1, 0, 0)

    source = photos(tmp_path / "my photos", cat=5, dog=5)
    flags = f"--quiet --split {SPLIT} --lock 'my photos/my splits.lock'"
    (tmp_path / "Makefile").write_text(MAKEFILE.replace("--quiet", flags))
    assert rebuilds_and_settles()
    lock = source / "my splits.lock"
    lock.write_text(text := lock.read_text().replace('" train ', '" val ', 1))
    assert rebuilds_and_settles()
    assert manifest(tmp_path / "out")["splits"]["val"]["records"] == 3
    lock.unlink()
    assert rebuilds_and_settles()
    assert lock.read_text() == text


def test_a_rule_that_depends_on_the_checksum_runs_only_when_the_dataset_changes(tmp_path):
    def trainings():
        assert (make(tmp_path), make(tmp_path, "--question")) == (0, 0)
        return len((tmp_path / "model").read_text().splitlines())

    source = photos(tmp_path / "my photos", cat=3, dog=3)
    rules = "model: out/dataset.checksum\n\techo trained >> $@\nout/dataset.checksum: out/manifest.json ; +\n"
    (tmp_path / "Makefile").write_text(rules + MAKEFILE)
    assert trainings() == 1
    (source / "cat/0.png").touch()
    (source / "cat/.DS_Store").write_bytes(b"\0")
    assert trainings() == 1
    (source / "cat/0.png").rename(source / "dog/0.png")
    assert trainings() == 2
