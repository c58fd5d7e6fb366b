"""Which findings are warnings and which are remarks, and what an up-to-date run repeats."""

import json

import pytest

from tests.support.converted import arrays, raw
from tests.support.diagnostics import codes, said
from tfprep.converter import run

NAMES = ["ant", "bee", "cat"]


def splits(folder, **labels):
    """A source for each split, with these labels."""
    return {
        name: arrays(folder / f"{seed}.npz", own, seed=seed)
        for seed, (name, own) in enumerate(labels.items())
    }


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("train", "val", "warnings", "remarks"),
    [
        ([0, 1, 2], [0, 1, 2], [], []),
        ([0, 1, 2], [0, 1], [], ["SPLIT_LACKS_CLASSES"]),
        ([0, 1], [0, 1, 2], ["TRAIN_LACKS_CLASSES"], []),
        ([0, 1], [0, 1], [], ["CLASSES_UNUSED"]),
    ],
)
def test_a_missing_class_is_a_warning_only_in_train(tmp_path, train, val, warnings, remarks, dry_run):
    result = raw(splits(tmp_path, train=train, val=val), tmp_path / "out", classes=NAMES, dry_run=dry_run)
    assert (codes(result.warnings), codes(result.remarks)) == (warnings, remarks)
    assert all(": cat." in text for text in result.diagnostics)


def test_a_split_without_labels_is_a_warning_only_if_it_is_train(tmp_path):
    result = raw(splits(tmp_path, train=[0, 1], test=[-1, -1]), tmp_path / "a")
    assert " test " in said(result.remarks, "SPLIT_HAS_NO_LABELS")
    result = raw(splits(tmp_path, train=[-1, -1], test=[0, 1]), tmp_path / "b")
    assert ": 0, 1." in said(result.warnings, "TRAIN_LACKS_CLASSES")


def test_shifted_ids_are_a_remark_while_it_is_true(tmp_path):
    source = arrays(tmp_path / "a.npz", [0, 1, 2])
    assert "+ 1" in said(raw(source, tmp_path / "a", first_label=1).remarks, "IDS_SHIFTED")
    assert raw(source, tmp_path / "b", first_label=1, drop_classes="1").diagnostics == ()


def test_an_up_to_date_run_repeats_all_but_what_changed(tmp_path, monkeypatch):
    source, out = arrays(tmp_path / "a.npz", [0, 1] * 5), tmp_path / "out"
    options = {"classes": ["ant", "Ant", "bee"]}
    raw(source, out, **options)
    options["split"] = "train=0.6,val=0.4"
    changed = raw(source, out, **options)
    assert codes(changed.warnings) == ["CLASSES_DIFFER_BY_CASE", "UNDIVIDED_BEFORE"]
    monkeypatch.delattr(run, "read_source")
    again = raw(source, out, **options)
    assert (codes(again.warnings), codes(again.remarks)) == (["CLASSES_DIFFER_BY_CASE"], ["CLASSES_UNUSED"])
    assert (again.warnings, again.remarks) == (changed.warnings[:1], changed.remarks)
    for key in "warnings", "remarks":
        assert list(map(type, again.to_json()[key])) == [str]


@pytest.mark.parametrize("damage", [None, [["text"]], [7]])
def test_damaged_diagnostics_in_the_state_are_found_again(tmp_path, damage):
    source, out = arrays(tmp_path / "a.npz", [0, 1]), tmp_path / "out"
    raw(source, out, classes=NAMES)
    state = out / ".tfprep/state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"diagnostics": damage}))
    assert codes(raw(source, out, classes=NAMES).remarks) == ["CLASSES_UNUSED"]


def test_the_command_prints_remarks_in_its_summary_and_not_when_quiet(cli, tmp_path):
    arguments = "convert", arrays(tmp_path / "a.npz", [0, 1]), tmp_path / "out", "--schema=raw", "--shards=5"
    done = cli(*arguments, "--json")
    [remark] = json.loads(done.stdout)["remarks"]
    assert f"  {remark}" in done.stderr.splitlines()
    assert "warning" not in done.stderr
    assert cli(*arguments, "--quiet").stderr == ""
