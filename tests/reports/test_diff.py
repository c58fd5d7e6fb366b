import json

import numpy as np

import tfprep
from tests.support.converted import arrays, pngs, raw
from tests.support.diagnostics import codes
from tests.support.records import image_file, write_records
from tests.support.remote_runs import write_files


def converted(root, files, **options):
    write_files(root / "source", files)
    return tfprep.convert(root / "source", root / "data", workers=1, **options)


def test_each_kind_of_change_is_listed_once(cli, tmp_path):
    image = dict(zip("abcdefgh", pngs(*"abcdefgh").values(), strict=True))
    old = {f"train/cat/{name}.png": image[name] for name in "abcde"} | {"val/dog/f.png": image["f"]}
    new = {
        "train/cat/a.png": image["h"],
        "train/dog/b.png": image["b"],
        "val/cat/c.png": image["c"],
        "train/cat/e2.png": image["e"],
        "val/dog/f.png": image["f"],
        "train/ant/g.png": image["g"],
    }
    old, new = converted(tmp_path / "old", old), converted(tmp_path / "new", new, seed=3, shards=2)
    found = json.loads(cli("diff", old.out, new.out, "--json").stdout)
    assert {key: [it["file"] for it in found[key]] for key in ("added", "removed", "changed")} == {
        "added": ["train/ant/g.png"],
        "removed": ["train/cat/d.png"],
        "changed": ["train/cat/a.png"],
    }
    assert found["relabelled"] == [
        {"file": "train/dog/b.png", "split": "train", "old": ["cat"], "new": ["dog"], "features": []}
    ]
    assert found["moved"] == [{"file": "val/cat/c.png", "split": "val", "old": "train", "new": "val"}]
    assert [tuple(it.values()) for it in found["classes"]] == [("cat", 0, 1), ("dog", 1, 2), ("ant", None, 0)]
    assert (len(found["renamed"]), found["unchanged"]) == (3, 1)
    assert "  train  train/dog/b.png  (cat -> dog)\n" in cli("diff", old.out, new.out).stdout


def test_records_without_names_are_matched_by_their_pixels(tmp_path):
    old = raw(arrays(tmp_path / "old.npz", [0, 1, 1]), tmp_path / "old")
    new = raw(arrays(tmp_path / "new.npz", [0, 0, 1, 1]), tmp_path / "new", seed=1)
    found = tfprep.diff(old, new)
    assert (len(found.added), len(found.relabelled), found.unchanged, found.renamed) == (1, 1, 2, [])


def test_a_box_that_moved_is_a_change_and_a_new_id_is_not(tmp_path):
    def record(colour, ymax, label):
        corners = {"ymin": 0.0, "xmin": 0.0, "ymax": ymax, "xmax": 1.0}
        return {
            "image/encoded": image_file(colour=(colour, 0, 0)),
            "image/object/class/label": label,
            "image/object/class/text": "cat",
            **{f"image/object/bbox/{name}": np.float32([value]) for name, value in corners.items()},
        }

    write_records(tmp_path / "old.tfrecord", [record(1, 0.5, 1), record(2, 0.5, 1)])
    write_records(tmp_path / "new.tfrecord", [record(1, 0.5, 2), record(2, 0.6, 2)])
    found = tfprep.diff(tmp_path / "old.tfrecord", tmp_path / "new.tfrecord")
    assert ([it["file"] for it in found.relabelled], found.unchanged) == (["new.tfrecord#1"], 1)
    assert found.classes == [{"name": "cat", "old": 1, "new": 2}]
    assert found.relabelled[0]["features"] == ["boxes"]
    write_records(tmp_path / "rounded.tfrecord", [record(1, 0.500001, 1), record(2, 0.499999, 1)])
    assert tfprep.diff(tmp_path / "old.tfrecord", tmp_path / "rounded.tfrecord").unchanged == 2


def test_another_writers_records_of_the_same_samples_are_the_same(tmp_path):
    images = [image_file(colour=(n, 0, 0)) for n in range(12)]
    ours = converted(tmp_path, {f"{'cat' if n < 6 else 'dog'}/{n}.png": it for n, it in enumerate(images)})
    records = [{"image": it, "label": int(n >= 5), "id": n} for n, it in enumerate(images)]
    write_records(tmp_path / "train.tfrecord", records)
    found = tfprep.diff(tmp_path / "train.tfrecord", ours)
    assert [(it["file"], it["old"], it["new"]) for it in found.relabelled] == [
        ("cat/5.png", ["dog"], ["cat"])
    ]
    assert (found.unchanged, found.classes) == (11, [])
    assert codes(found.warnings) == ["FEATURES_NOT_COMPARED"]
    assert " id," in found.warnings[0]


def test_records_without_names_are_listed_in_order_with_the_column_that_differs(cli, tmp_path):
    for name, step in ("old", 0), ("new", 1):
        records = [{"image": image_file(colour=(n, 0, 0)), "age": n + step, "id": n} for n in range(11)]
        write_records(tmp_path / f"{name}.tfrecord", records)
    lines = cli("diff", tmp_path / "old.tfrecord", tmp_path / "new.tfrecord").stdout.splitlines()
    assert [line.partition("#")[2] for line in lines[1:11]] == [f"{n}  (other age)" for n in range(10)]
