"""A later run encodes only what changed, and writes the bytes that a clean build does."""

import itertools
import os
import random
import shutil
from contextlib import suppress

import numpy as np
import pytest

import tfprep
from tests.support.converted import arrays, dataset, report
from tests.support.faults import Disk, Killed
from tests.support.masks import bands, coco, pairs, photo, png, rectangle
from tests.support.pictures import as_shot, exif, noise, saved
from tests.support.sources import npz, write
from tests.support.weeks import photos
from tfprep.cli.conversion_view import show_conversion
from tfprep.converter.encode import shards
from tfprep.converter.history.destination import Destination
from tfprep.images import prepare, thumbnails
from tfprep.schema.annotations import masks

pytestmark = [pytest.mark.usefixtures("in_process"), pytest.mark.filterwarnings("ignore:__array__")]


@pytest.fixture
def work(monkeypatch):
    """The names of the costly functions, once for each call."""
    calls = []

    def counted(function):
        return lambda *arguments, **options: (
            calls.append(function.__name__) or function(*arguments, **options)
        )

    for module, name in (prepare, "prepare_file"), (thumbnails, "prepare_opened"), (masks, "encode_ids"):
        monkeypatch.setattr(module, name, counted(getattr(module, name)))
    return calls


def image(number):
    """A photo, a photo that lies on its side, a transparent picture, or a file that is cut short."""
    if number % 7 == 1:
        return saved(as_shot(noise(24, 32, 3, seed=number), 6), "JPEG", exif=exif(6))
    if number % 7 == 2:
        return png(noise(24, 32, 4, seed=number))
    return photo(number)[: 700 if number % 7 == 3 else None]


def as_folders(samples):
    return {f"c{label}/{name}.jpg": image(number) for number, (name, label) in samples.items()}


def as_objects(samples):
    ordered = sorted(samples.items(), key=lambda sample: sample[1])
    shapes = [
        rectangle(number % 9, 2, 40, 20, category=label, image=place)
        for place, (number, (_, label)) in enumerate(ordered, 1)
    ]
    return coco({f"{name}.jpg": image(number) for number, (name, _) in ordered}, shapes, names="abcdef")


def as_masks(samples):
    files = {}
    for number, (name, label) in samples.items():
        mask = bands(0, label, *[0] * (number % 3))
        files[f"images/{name}.jpg"] = image(number)
        files[f"masks/{name}.png"] = png(as_shot(mask, 6) if number % 7 == 1 else mask)
    return files


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (as_folders, {}),
        (as_folders, {"schema": "raw", "compression": "gzip"}),
        (as_objects, {"keep_masks": True, "compression": "zlib"}),
        (as_objects, {"schema": "segmentation"}),
        (as_masks, {}),
    ],
)
def test_random_weeks_give_the_bytes_of_a_clean_build(tmp_path, work, layout, options):
    draw, source, out = random.Random(5), tmp_path / "s", tmp_path / "out"
    options = {
        "size": 12,
        "fit": "crop",
        "split": "train=0.7,val=0.3",
        "shards": 2,
        "lock": tmp_path / "lock",
        **options,
    }
    samples, fresh = {number: (f"n{number}", 2 + number % 2) for number in range(12)}, 12
    for week in range(3):
        shutil.rmtree(source, ignore_errors=True)
        write(source, layout(samples))
        work.clear()
        result = tfprep.convert(source, out, **options)
        assert work.count("prepare_file") + work.count("prepare_opened") == fresh
        assert result.reused >= result.to_json()["records"] - fresh
        assert tfprep.convert(source, tmp_path / f"clean{week}", **options).reused == 0
        assert dataset(out) == dataset(tmp_path / f"clean{week}")
        assert {line["action"] for line in report(out)} >= {"repaired"}
        removed, renamed, relabelled = draw.sample(sorted(samples)[4:], 3)
        del samples[removed]
        samples[renamed] = f"a{renamed}", samples[renamed][1]
        samples[relabelled] = samples[relabelled][0], draw.choice([1, 4, 5])
        samples |= {number: (f"b{number}", 2) for number in range(100 + 2 * week, 102 + 2 * week)}
        fresh = 2


def test_only_changed_masks_are_encoded(tmp_path, work):
    source = write(tmp_path / "s", pairs(a=bands(0, 1), b=bands(1, 0), c=bands(0, 1, 0)))
    tfprep.convert(source, tmp_path / "out", size=8)
    write(source, {"masks/b.png": png(bands(2, 0))})
    work.clear()
    assert tfprep.convert(source, tmp_path / "out", size=8).reused == 3
    assert work == ["encode_ids"]


def flip_a_byte(out, monkeypatch):
    shard = next(out.glob("*.tfrecord"))
    data = bytearray(shard.read_bytes())
    data[100] ^= 1
    shard.write_bytes(data)


def replace_the_shard(out, monkeypatch):
    other = tfprep.convert(
        photos(out.parent / "t", start=4, a=2, b=2), out.parent / "o", size=4, schema="raw"
    )
    [shard] = other.manifest.splits["train"].shards
    shutil.copy(out.parent / "o" / shard.file, out)


def replace_it_unnoticed(out, monkeypatch):
    replace_the_shard(out, monkeypatch)
    monkeypatch.setattr(Destination, "_is_untouched", lambda destination, name: True)


def upgrade(out, monkeypatch):
    monkeypatch.setattr(shards.simplejpeg, "__version__", "99")


def change_the_recipe(out, monkeypatch):
    return {"filter": "lanczos"}


@pytest.mark.parametrize(
    "change", [flip_a_byte, replace_the_shard, replace_it_unnoticed, upgrade, change_the_recipe]
)
def test_what_cannot_be_trusted_is_encoded_again(tmp_path, monkeypatch, change):
    source, out = photos(tmp_path / "s", a=2, b=2), tmp_path / "out"
    tfprep.convert(source, out, size=4, schema="raw")
    options = {"size": 4, "schema": "raw", **(change(out, monkeypatch) or {})}
    photos(source, start=50, a=1)
    assert tfprep.convert(source, out, **options).reused == 0
    tfprep.convert(source, tmp_path / "clean", **options)
    assert dataset(out) == dataset(tmp_path / "clean")


def test_a_kill_at_any_step_of_an_update_is_safe(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    source, out, options = (
        photos(tmp_path / "s", a=2, b=1),
        tmp_path / "out",
        {"size": 4, "compression": "gzip"},
    )
    tfprep.convert(source, tmp_path / "old", **options)
    tfprep.convert(photos(source, start=9, b=1), tmp_path / "clean", **options)
    for fail_at in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "old", out)
        with pytest.MonkeyPatch.context() as patches, suppress(Killed):
            disk = Disk(patches, fail_at, "kill")
            tfprep.convert(source, out, workers=1, **options)
        if not disk.has_failed:
            break
        assert tfprep.convert(source, out, **options).reused >= 3
        assert dataset(out) == dataset(tmp_path / "clean")
    assert fail_at > 20


def test_the_same_bytes_in_another_shape_are_another_image(tmp_path):
    source, out = arrays(tmp_path / "a.npz", [0, 1]), tmp_path / "out"
    tfprep.convert(source, out)
    images = np.load(source)["x_train"]
    source.write_bytes(npz(x_train=images, y_train=np.array([1, 0])))
    assert tfprep.convert(source, out).reused == 2
    source.write_bytes(npz(x_train=images.reshape(2, 2, 8), y_train=np.array([1, 0])))
    assert tfprep.convert(source, out).manifest.image_shape == (2, 8, 1)


def test_the_summary_counts_what_was_reused(tmp_path, capsys):
    tfprep.convert(source := photos(tmp_path / "s", a=2, b=2), tmp_path / "out")
    result = tfprep.convert(photos(source, start=9, b=1), tmp_path / "out")
    show_conversion(result, quiet=False, log_placement=False)
    assert "reused 4 stored images, and encoded 1" in capsys.readouterr().err
    assert result.to_json()["reused"] == 4


@pytest.mark.parametrize("remembers", [True, False])
def test_emptied_folders_do_not_replace_a_whole_dataset(tmp_path, remembers):
    source, out = photos(tmp_path / "s", ant=3, bee=3, cat=2), tmp_path / "out"
    tfprep.convert(source, out)
    whole = dataset(out)
    if not remembers:
        shutil.rmtree(out / ".tfprep")
    for file in (source / "bee").iterdir():
        file.unlink()
    with pytest.raises(tfprep.DataError, match=r"8 samples, and 3 of them are not in.*--overwrite"):
        tfprep.convert(source, out)
    assert dataset(out) == whole
    assert tfprep.convert(source, out, overwrite=True).to_json()["records"] == 5
