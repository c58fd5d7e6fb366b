"""The command as a user meets it: streams, exit codes and errors."""

import json
import subprocess
import sys

import pytest

import tfprep
from tests.support.converted import arrays, dataset, examples, manifest, pngs, raw, report
from tests.support.diagnostics import said
from tests.support.remote_runs import photo_files
from tests.support.sources import write


@pytest.fixture
def photos(tmp_path):
    return write(tmp_path / "photos", photo_files(9))


def test_stdout_is_out_alone_and_the_summary_counts_what_was_skipped(cli, photos, tmp_path):
    done = cli("convert", photos, out := tmp_path / "my data")
    assert done.stdout == f"{out}\n"
    for fact in "folder format", "9 records", "3 classes", "1 file rejected", f"batch-preview '{out}'":
        assert fact in done.stderr
    assert [(line["file"], line["action"]) for line in report(out)] == [("class0/broken.jpg", "rejected")]

    again = cli("convert", photos, out, "--json", "--quiet")
    result = json.loads(again.stdout)
    assert (result["up_to_date"], result["rejected"], result["splits"]["train"]["records"]) == (True, 1, 9)
    assert again.stderr.startswith("warning: 1 file rejected")
    assert "9 records" not in again.stderr


def test_a_dry_run_shows_the_plan_and_writes_nothing(cli, photos, tmp_path):
    done = cli(
        "convert", photos, tmp_path / "out", "--dry-run", "--split", "train=0.7,val=0.3", "--shards", 2
    )
    assert all(fact in done.stderr for fact in ("Dry run", "7 records", "3 records", "2 shards"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (None, "source"),
        ({}, "source"),
        ({"a/1.jpg": b"text", "b/2.jpg": b""}, "would be empty"),
        (pngs("pets/train/cat/1.png", "pets/val/cat/2.png", "cars/train/van/3.png"), "pets"),
    ],
    ids=["missing", "empty", "all bad", "too high"],
)
def test_an_unusable_source_is_one_error_and_nothing_is_written(cli, tmp_path, files, message):
    if files is not None:
        write(tmp_path / "source", files)
    done = cli("convert", tmp_path / "source", tmp_path / "build" / "out", code=1)
    [line] = done.stderr.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"size": "big"},
        {"size": 0},
        {"size": 8, "max_side": 8},
        {"channels": 2},
        {"quality": 101},
        {"shards": 0},
        {"shards": 2, "shard_size": "1MB"},
        {"shard_size": "lots"},
        {"prefix": "../up"},
        {"seed": -1},
        {"split": "train=0.8"},
        {"split": "train=0.5,train=0.5"},
        {"split": "train=0.5,../val=0.5"},
        {"split": "train=nan,val=1"},
        {"split": "0.8"},
        {"workers": 0},
        {"place": ["/job:work"]},
        {"schema": "detection"},
        {"schema": "raw", "encoding": "png"},
        {"classes": ["a", "a"]},
    ],
    ids=str,
)
def test_wrong_options_are_usage_errors(photos, tmp_path, options):
    with pytest.raises(tfprep.UsageError):
        tfprep.convert(photos, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_usage_error_exits_2(cli, photos, tmp_path):
    assert "--size" in cli("convert", photos, tmp_path / "out", "--size", "big", code=2).stderr


def test_on_bad_fail_names_the_file_also_when_its_shard_is_reused(photos, tmp_path):
    for _ in "fresh", "reused":
        with pytest.raises(tfprep.DataError, match=r"class0/broken\.jpg.*--on-bad skip"):
            tfprep.convert(photos, tmp_path / "out", on_bad="fail")
        tfprep.convert(photos, tmp_path / "out")


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_the_bytes_depend_on_neither_workers_nor_paths(tmp_path, compression):
    for workers in 1, 3:
        source = write(tmp_path / f"source{workers}", photo_files(700))
        options = {"size": 12, "shards": 2, "split": "train=0.9,val=0.1", "compression": compression}
        tfprep.convert(source, tmp_path / f"out{workers}", workers=workers, **options)
    assert dataset(tmp_path / "out1") == dataset(tmp_path / "out3")


def test_shards_are_consecutive_runs_or_one_seeded_shuffle(tmp_path):
    source = arrays(tmp_path / "a.npz", range(100))

    def order(name, **options):
        raw(source, tmp_path / name, shards=3, **options)
        return [example["label"][0] for example in examples(tmp_path / name)]

    assert order("plain", shuffle=False) == list(range(100))
    assert [s["records"] for s in manifest(tmp_path / "plain")["splits"]["train"]["shards"]] == [34, 33, 33]
    shuffled = order("shuffled")
    assert sorted(shuffled) == list(range(100))
    assert max(shuffled[:34]) > 66
    assert shuffled != order("other", seed=1)


def test_shard_size_sets_the_count_and_no_shard_is_planned_empty(tmp_path):
    source = arrays(tmp_path / "a.npz", [0, 1] * 500)
    sized = raw(source, tmp_path / "sized", shard_size="20kB").manifest.splits["train"].shards
    assert all(15_000 < shard.bytes < 22_000 for shard in sized)
    few = raw(arrays(tmp_path / "b.npz", [0, 1]), tmp_path / "few", shards=5)
    assert [shard.records for shard in few.manifest.splits["train"].shards] == [1, 1]
    assert "2 shards, not 5" in said(few.remarks, "FEWER_SHARDS")


def test_blocks_and_single_records_are_the_same_bytes(tmp_path):
    source = arrays(tmp_path / "a.npz", [0, 127, 128, 20_000] * 3)
    raw(source, tmp_path / "blocks")
    tfprep.convert(source, tmp_path / "pngs", shuffle=False)
    files = {f"{n:02d}.png": e["image/encoded"][0] for n, e in enumerate(examples(tmp_path / "pngs"))}
    rows = "".join(f"{name},{label}\n" for name, label in zip(files, [0, 127, 128, 20_000] * 3, strict=True))
    raw(
        write(tmp_path / "table", files | {"labels.csv": "file,label\n" + rows}),
        tmp_path / "singles",
        channels=1,
    )
    assert dataset(tmp_path / "blocks") == dataset(tmp_path / "singles")


@pytest.mark.skipif(sys.platform == "win32", reason="needs ulimit")
def test_a_thousand_shards_need_few_open_files(tmp_path):
    source, out = arrays(tmp_path / "a.npz", [0, 1] * 500), tmp_path / "out"
    script = 'ulimit -n 64; "$0" -m tfprep convert "$1" "$2" --shards 1000 && "$0" -m tfprep verify "$2"'
    subprocess.run(["sh", "-c", script, sys.executable, source, out], check=True, capture_output=True)
    assert len(list(out.glob("train-*"))) == 1000


def test_a_script_needs_no_main_guard_under_spawn_and_tensorflow_is_not_imported(photos, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import multiprocessing, sys, tfprep\n"
        "multiprocessing.set_start_method('spawn')\n"
        "out = tfprep.convert(sys.argv[1], sys.argv[2], size=4, workers=2)\n"
        "tfprep.export(sys.argv[2] + '-serving', data=out)\n"
        "print(sum(len(batch['label']) for batch in tfprep.batches(out)), 'tensorflow' in sys.modules)\n"
    )
    assert (
        subprocess.check_output([sys.executable, script, photos, tmp_path / "out"], text=True) == "9 False\n"
    )
