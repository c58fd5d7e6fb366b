import json
import shlex

import numpy as np
import pytest
from PIL import Image, ImageOps

import tfprep
from tests.support.diagnostics import codes, printed
from tests.support.pictures import noise, saved
from tests.support.records import write_records
from tfprep.diagnostics.reports import VerifyWarning


def picture(seed):
    return Image.fromarray(noise(9, 12, 3, seed=seed)).resize((120, 90), Image.Resampling.BICUBIC)


def write(root, splits):
    for split, rows in splits.items():
        examples = [
            {"image/encoded": saved(np.asarray(image), "JPEG"), "image/filename": name, "label": label}
            for name, image, label in rows
        ]
        write_records(root / f"{split}.tfrecord", examples)
    return root


def test_copies_across_splits_fail_and_are_drawn(cli, tmp_path):
    train = [(f"{seed}.jpg", picture(seed), 0) for seed in range(6)] + [("twin.jpg", picture(5), 0)]
    val = [
        ("new.jpg", picture(9), 0),
        ("<b>mirrored.jpg", ImageOps.mirror(picture(1)), 0),
        ("squashed.jpg", ImageOps.grayscale(picture(2)).resize((80, 80)), 1),
    ]
    data = write(tmp_path / "data", {"val": val, "train": train})
    done = cli("verify", data, "--leaks", "--json", "--out", tmp_path / "leaks.html", code=1)
    found = json.loads(done.stdout)
    assert [
        (it["a"]["split"], it["a"]["file"], it["b"]["split"], it["b"]["file"]) for it in found["leaks"]
    ] == [
        ("train", "1.jpg", "val", "<b>mirrored.jpg"),
        ("train", "2.jpg", "val", "squashed.jpg"),
    ]
    conflicts = printed(done.stderr, VerifyWarning.COPIES_LABELLED_DIFFERENTLY)
    assert "1 pair: 2.jpg (0) and squashed.jpg (1)" in conflicts
    page = (tmp_path / "leaks.html").read_text()
    assert (page.count("<img"), "<b>mirrored" in page, "&lt;b&gt;mirrored" in page) == (6, False, True)


def test_every_one_of_many_copies_is_named(tmp_path):
    splits = {split: [(f"{split}{n}", picture(0), 0) for n in range(20)] for split in ("train", "test")}
    found = tfprep.verify(write(tmp_path, splits), leaks=True)
    assert {pair.b.file for pair in found.leaks} == {f"test{n}" for n in range(20)}


def test_no_leak_is_ok_and_one_split_says_so(tmp_path):
    found = tfprep.verify(
        write(tmp_path, {"train": [("a", picture(0), 0), ("b", picture(0), 0)]}), leaks=True
    )
    assert (found.ok, found.to_json()["leaks"]) == (True, [])
    assert codes(found.warnings)[0] == "NO_SPLITS_TO_COMPARE"


def test_records_without_pictures_do_not_pass(tmp_path):
    write_records(tmp_path / "train.tfrecord", [{"x": 1}])
    with pytest.raises(tfprep.DataError, match="hold none"):
        tfprep.verify(tmp_path, leaks=True)


@pytest.mark.parametrize("is_converted", [False, True])
def test_the_advice_removes_the_leaks_and_keeps_the_other_splits(cli, tmp_path, is_converted):
    seeds = {"train": range(12), "val": [0, 1, 20, 21], "test": range(30, 34)}
    splits = {
        split: [(f"{split}{n}.jpg", picture(n).resize((90 + len(split), 90)), n % 2) for n in seeds[split]]
        for split in seeds
    }
    data = write(tmp_path / "my data", splits)
    if is_converted:
        data = tfprep.convert(data, tmp_path / "my out", schema="image", shards=2, workers=1).out
    _, *arguments = shlex.split(tfprep.verify(data, leaks=True).advice.splitlines()[-1])
    arguments[arguments.index("NEW")] = tmp_path / "new"
    counts = json.loads(cli(*arguments, "--json").stdout)["splits"]
    assert {split: counts[split]["records"] for split in counts} == {"train": 12, "val": 4, "test": 4}
    assert tfprep.verify(tmp_path / "new", leaks=True).ok


def test_the_advice_never_mixes_unlabelled_records_into_train(tmp_path):
    data = write(tmp_path, {"train": [("a", picture(0), 0)], "test": [("b", picture(0), -1)]})
    assert "convert" not in tfprep.verify(data, leaks=True).advice
