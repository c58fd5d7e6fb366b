"""One value range serves a whole dataset, and holds in later runs."""

import numpy as np
import pytest

import tfprep
from tests.support.converted import examples, manifest, pngs, report
from tests.support.diagnostics import codes, said
from tests.support.onnx_models import pass_through
from tests.support.pictures import noise, ramp, saved, tiff
from tests.support.sources import npy, npz, write
from tfprep import DataError, UsageError
from tfprep.converter.plan import value_range
from tfprep.images.decode import decode

pytestmark = pytest.mark.usefixtures("in_process")


def peaks(out, split="train"):
    """The brightest level of each stored image, by its name."""
    found = examples(out, split)
    return {it["image/filename"][0].decode(): int(decode(it["image/encoded"][0]).max()) for it in found}


def stored_range(out):
    return manifest(out)["recipe"].get("value_range")


def deep(**highs):
    return {f"a/{name}.png": saved(ramp(0, high), "PNG") for name, high in highs.items()}


def test_brightness_compares_across_images_and_splits(tmp_path):
    files = {
        "train/a/dim.tif": tiff(ramp(0, 0.55, np.float32)),
        "val/b/lit.tif": tiff(ramp(0, 1.1, np.float32)),
    }
    out = tmp_path / "out"
    result = tfprep.convert(write(tmp_path / "s", files), out)
    assert peaks(out) | peaks(out, "val") == {"train/a/dim.tif": 128, "val/b/lit.tif": 255}
    assert stored_range(out) == [0, 1.1]
    assert "0:1.1" in said(result.remarks, "VALUES_SCALED")


def test_one_deep_file_among_many_is_found(tmp_path):
    files = pngs(*(f"a/{number}.png" for number in range(40))) | deep(only=4095)
    tfprep.convert(write(tmp_path / "s", files), tmp_path / "out", shards=4)
    assert peaks(tmp_path / "out")["a/only.png"] == 255


def test_a_source_of_8_bits_is_not_measured_and_has_no_range(tmp_path):
    steps = set()
    source = write(tmp_path / "s", pngs("a/1.png", "b/2.png"))
    tfprep.convert(source, tmp_path / "out", progress=lambda step, *_: steps.add(step))
    assert "measuring values" not in steps
    assert stored_range(tmp_path / "out") is None


def test_the_range_holds_until_the_flag_changes_it(tmp_path):
    source, out = write(tmp_path / "s", deep(old=1023)), tmp_path / "out"
    tfprep.convert(source, out)
    write(source, deep(new=1060))
    result = tfprep.convert(source, out)
    assert (stored_range(out), result.reused, peaks(out)["a/old.png"]) == ([0, 1023], 1, 255)
    assert codes(result.warnings) == ["ONE_CLASS"]
    tfprep.convert(source, out, value_range="0:4095")
    assert codes(tfprep.convert(source, out).warnings) == ["ONE_CLASS"]
    assert peaks(out) == {"a/old.png": 63, "a/new.png": 66}


@pytest.mark.parametrize(("highest", "peak"), [(1500, 93), (4095, 255)])
def test_new_images_beyond_the_range_stop_the_run_until_the_flag_chooses(tmp_path, highest, peak):
    source, out = write(tmp_path / "s", deep(old=1023)), tmp_path / "out"
    tfprep.convert(source, out)
    write(source, deep(new=highest))
    with pytest.raises(tfprep.DataError, match=r"--value-range 0:4095.*--value-range 0:1023"):
        tfprep.convert(source, out)
    assert peaks(out) == {"a/old.png": 255}
    tfprep.convert(source, out, value_range="0:1023")
    assert peaks(out) == {"a/old.png": 255, "a/new.png": 255}
    tfprep.convert(source, out, value_range="0:4095")
    assert peaks(out) == {"a/old.png": 63, "a/new.png": peak}


def test_new_floats_on_a_far_smaller_scale_stop_the_run(tmp_path):
    source, out = write(tmp_path / "s", deep(old=1023)), tmp_path / "out"
    tfprep.convert(source, out)
    write(source, {"a/new.tif": tiff((ramp(0, 1000) / 1000).astype(np.float32))})
    with pytest.raises(tfprep.DataError, match="from 0 to 1, and would be almost blank"):
        tfprep.convert(source, out)


def test_a_clean_build_with_the_lock_gets_the_same_range(tmp_path):
    source, lock = write(tmp_path / "s", deep(old=1023)), tmp_path / "data.lock"
    tfprep.convert(source, tmp_path / "out", lock=lock)
    write(source, deep(new=1060))
    for out in tmp_path / "out", tmp_path / "clean":
        tfprep.convert(source, out, lock=lock)
        assert stored_range(out) == [0, 1023]
        assert peaks(out) == {"a/old.png": 255, "a/new.png": 255}
    tfprep.convert(source, tmp_path / "clean", lock=lock, value_range="0:4095")
    tfprep.convert(source, tmp_path / "out", lock=lock)
    assert stored_range(tmp_path / "out") == [0, 4095]


def test_the_range_in_a_lock_is_of_its_bands(tmp_path):
    stack = tiff(np.stack([ramp(0, 1023), ramp(0, 65535)]), photometric="minisblack")
    source, lock = write(tmp_path / "s", {"a/stack.tif": stack}), tmp_path / "data.lock"
    tfprep.convert(source, tmp_path / "first", lock=lock, bands=0)
    assert "range 0:1023 bands=0" in lock.read_text().splitlines()
    tfprep.convert(source, tmp_path / "second", lock=lock, bands=1)
    assert stored_range(tmp_path / "second") == [0, 65535]


@pytest.mark.parametrize("line", ["range 0:255", "range 9:1", "range 0:1023 bands=x"])
def test_a_second_or_malformed_range_in_a_lock_is_refused(tmp_path, line):
    source, lock = write(tmp_path / "s", deep(old=1023)), tmp_path / "data.lock"
    tfprep.convert(source, tmp_path / "out", lock=lock)
    lock.write_text(f"{lock.read_text()}{line}\n")
    with pytest.raises(DataError, match=r"line 4 .*`range"):
        tfprep.convert(source, tmp_path / "out", lock=lock)


def test_another_source_that_overwrites_gets_its_own_range(tmp_path):
    tfprep.convert(write(tmp_path / "s", deep(old=1023)), tmp_path / "out")
    tfprep.convert(write(tmp_path / "t", deep(new=4095)), tmp_path / "out", overwrite=True)
    assert stored_range(tmp_path / "out") == [0, 4095]


@pytest.mark.parametrize("options", [{"limit": 1}, {"split": "train=0.5,val=0.5"}], ids=str)
def test_the_range_is_that_of_the_whole_source(tmp_path, options):
    files = {f"a/{seed}.png": saved(noise(30, 30, seed=seed).astype(np.uint16), "PNG") for seed in range(5)}
    tfprep.convert(write(tmp_path / "s", files | deep(lit=4095)), tmp_path / "out", **options)
    assert stored_range(tmp_path / "out") == [0, 4095]


def test_an_interrupted_run_is_not_measured_or_encoded_again(tmp_path, monkeypatch):
    source, out = write(tmp_path / "s", deep(one=4095, two=2047)), tmp_path / "out"
    with monkeypatch.context() as patched:
        patched.setattr("tfprep.converter.run.commit", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tfprep.convert(source, out)
    monkeypatch.delattr(value_range, "measure_file")
    assert tfprep.convert(source, out).reused == 2
    assert stored_range(out) == [0, 4095]


def test_a_blank_image_is_rejected(tmp_path):
    tfprep.convert(write(tmp_path / "s", deep(dim=200, lit=65535)), tmp_path / "out")
    [rejected] = [line for line in report(tmp_path / "out") if line["action"] == "rejected"]
    assert rejected["file"] == "a/dim.png"
    assert "--value-range" in rejected["reason"]


def test_arrays_of_several_sources_share_the_range_and_lose_blank_rows(tmp_path):
    train = np.stack([ramp(0, 2047), ramp(0, 9), ramp(7, 7)])
    write(tmp_path, {"a.npz": npz(x=train, y=[0, 0, 0]), "b.npz": npz(x=ramp(0, 4095)[None], y=[0])})
    out = tmp_path / "out"
    tfprep.convert({"train": tmp_path / "a.npz", "val": tmp_path / "b.npz"}, out)
    assert sorted(peaks(out).values()) == [0, 127]
    assert list(peaks(out, "val").values()) == [255]
    [line] = report(out)
    assert line["file"].endswith("#1")
    assert line["reason"].startswith("blank in 8 bits")


def test_bands_are_asked_for_and_stored_in_the_recipe(tmp_path):
    bands = noise(5, 7, 9).astype(np.uint16)
    bands[0] *= 200
    files = {"a/stack.tif": tiff(bands, photometric="minisblack")} | pngs("b/photo.png")
    source, out = write(tmp_path / "s", files), tmp_path / "out"
    with pytest.raises(DataError, match="--bands"):
        tfprep.convert(source, out)
    tfprep.convert(source, out, bands=[3, 2, 1])
    assert (manifest(out)["recipe"]["bands"], stored_range(out)) == ([3, 2, 1], [0, 255])
    tfprep.convert(source, out, bands=0)
    assert stored_range(out) == [0, 65535]


def test_bands_without_a_tiff_or_an_array_are_refused(tmp_path):
    with pytest.raises(UsageError, match="--bands"):
        tfprep.convert(write(tmp_path / "s", pngs("a/1.png")), tmp_path / "out", bands=0)


def test_datasets_carry_their_range_into_others(tmp_path):
    for name, files in {"plain": pngs("a/1.png"), "ten": deep(x=1023), "twelve": deep(y=4095)}.items():
        tfprep.convert(write(tmp_path / f"{name}-files", files), tmp_path / name)
    for name, options in {"copied": {}, "resized": {"size": 8}}.items():
        assert not tfprep.convert([tmp_path / "plain", tmp_path / "ten"], tmp_path / name, **options).warnings
        assert stored_range(tmp_path / name) == [0, 1023]
    with pytest.raises(DataError, match=r"--value-range 0:1023.*--value-range 0:4095"):
        tfprep.convert([tmp_path / "ten", tmp_path / "twelve"], tmp_path / "mixed", size=8)
    with pytest.raises(DataError, match="original images"):
        tfprep.convert(tmp_path / "ten", tmp_path / "again", value_range=(0, 500))


def test_an_export_and_predict_scale_a_dim_image_as_convert_did(tmp_path):
    tfprep.convert(write(tmp_path / "s", deep(lit=4095)), tmp_path / "out")
    model = pass_through(tmp_path / "same.onnx")
    export = tfprep.export(tmp_path / "base", model=model, data=tmp_path / "out", own_outputs=True)
    dim = ramp(0, 240)
    write(tmp_path, {"a.png": saved(dim, "PNG"), "a.tif": tiff(dim), "a.npy": npy(dim[None])})
    for name in "a.png", "a.tif", "a.npy":
        [row] = tfprep.predict(export, tmp_path / name)
        assert np.array_equal(np.array(row["y"])[..., 0], dim >> 4), name
