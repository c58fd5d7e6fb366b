"""`--lock FILE` carries the splits and the class ids to other machines."""

import os
import shutil
import subprocess

import pytest

import tfprep
from tests.support.converted import arrays, dataset, labels_by_name, pngs, raw
from tests.support.diagnostics import codes, said
from tests.support.masks import photo
from tests.support.remote_runs import read_files
from tests.support.sources import write
from tests.support.weeks import SPLIT, photos, splits_by_name

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def source(tmp_path):
    return photos(tmp_path / "photos", cat=10, dog=10)


@pytest.fixture
def lock(tmp_path):
    return tmp_path / "splits.lock"


@pytest.fixture
def convert(source, lock, tmp_path):
    def run(out="out", source=source, **options):
        return tfprep.convert(source, tmp_path / out, **{"split": SPLIT, "lock": lock, **options})

    return run


def test_a_clean_build_elsewhere_gives_the_same_bytes_and_leaves_the_lock_alone(
    convert, source, lock, tmp_path
):
    convert()
    before = lock.read_text().splitlines()
    photos(source, start=100, ant=5, cat=1)
    (source / "dog/12.png").unlink()
    result = convert()
    assert (result.manifest.classes, result.warnings) == (("cat", "dog", "ant"), ())
    lines, time = lock.read_text().splitlines(), lock.stat().st_mtime_ns
    assert lines == sorted(lines)
    assert set(before) < set(lines)
    assert len(lines) == len(before) + 7
    convert("colleague", shutil.copytree(source, tmp_path / "clone"))
    assert dataset(tmp_path / "colleague") == dataset(tmp_path / "out")
    assert lock.stat().st_mtime_ns == time


def test_a_new_lock_starts_from_what_out_has(convert, source, tmp_path):
    convert(lock=None)
    before = splits_by_name(tmp_path / "out")
    photos(source, start=100, ant=5)
    assert convert().manifest.classes == ("cat", "dog", "ant")
    convert("clean")
    assert before.items() < splits_by_name(tmp_path / "clean").items()


def test_a_dry_run_writes_nothing(convert, source, tmp_path):
    for _ in range(2):
        before = read_files(tmp_path)
        convert(dry_run=True)
        assert read_files(tmp_path) == before
        convert()
        photos(source, start=100, ant=5)


def test_any_name_stays_one_line_of_text(convert, lock, tmp_path):
    odd = [
        'a "b" train',
        "x\ny",
        "<<<<<<< HEAD",
        "#c",
        " d\\",
        "e\x1b[2J\u2028",
        os.fsdecode(b"caf\xe9"),
        "猫",
    ]
    source = write(tmp_path / "odd", pngs(*(f"{name}/{name}{n}.png" for name in odd for n in range(2))))
    convert(source=source)
    lines = lock.read_text().splitlines()
    assert len(lines) == 3 + 3 * len(odd)
    assert all(line.isprintable() for line in lines)
    for path in source.glob("*/*"):  # Now only the names can tell.
        path.write_bytes(path.read_bytes() + b"\0")
    assert sum(convert("clean", source).kept.values()) == 2 * len(odd)
    assert splits_by_name(tmp_path / "clean") == splits_by_name(tmp_path / "out")
    assert labels_by_name(tmp_path / "clean") == labels_by_name(tmp_path / "out")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_two_branches_merge(convert, source, lock, tmp_path):
    convert()
    base = shutil.copy(lock, tmp_path / "base.lock")
    theirs = shutil.copy(lock, tmp_path / "theirs.lock")
    convert("theirs", photos(shutil.copytree(source, tmp_path / "clone"), start=200, dog=4), lock=theirs)
    convert(source=photos(source, start=100, cat=4))
    subprocess.run(["git", "merge-file", lock, base, theirs], check=True)
    convert("merged", photos(source, start=200, dog=4))
    expected = splits_by_name(tmp_path / "out") | splits_by_name(tmp_path / "theirs")
    assert splits_by_name(tmp_path / "merged") == expected


def test_a_lock_as_windows_checks_it_out_keeps_its_line_ends(convert, source, lock):
    convert()
    lock.write_bytes(saved := b"\xef\xbb\xbf" + lock.read_bytes().replace(b"\n", b"\r\n"))
    assert convert("clean").kept == {"train": 16, "val": 4}
    assert lock.read_bytes() == saved
    convert("clean", photos(source, start=100, cat=1))
    assert lock.read_bytes().count(b"\r\n") == saved.count(b"\n") + 1


def test_a_lock_that_moves_samples_known_only_by_their_look_gets_a_warning(convert, tmp_path):
    def numbered(seeds, padding):
        files = {f"{place}.jpg": photo(seed) + padding for place, seed in enumerate(seeds)}
        return write(tmp_path / "numbered", files)

    convert(source=numbered(range(20), b""))
    source = numbered(reversed(range(20)), b"\0")
    convert("theirs", source)
    assert codes(convert(source=source).warnings) == ["LOCK_MOVES_SAMPLES"]


def test_an_edited_line_moves_its_sample_with_a_warning(convert, lock, tmp_path):
    convert()
    lock.write_text(lock.read_text().replace('" val ', '" train ', 1))
    result = convert()
    assert result.manifest.splits["val"].records == 3
    assert "1 sample" in said(result.warnings, "LOCK_MOVES_SAMPLES")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("<<<<<<< HEAD", "line 26 marks a merge conflict"),
        ('class "emu" 1', "line 26 gives the id 1 to 'emu', and 'dog' has it"),
        ('class "emu" 99999999', "ids leap"),
        ('sample "x.png" test', "line 26 names the split 'test'"),
        ('sample "x.png" val\nsample "x.png" train', "line 27 gives 'x.png' another split than line 26"),
        ('sample "\\q" val', "line 26 has a name that is no JSON string"),
        ("seed 4", "line 26 is a second `seed` line"),
        ("x.png val", "line 26 cannot be read"),
    ],
)
def test_a_damaged_lock_is_named_with_its_line_and_left_alone(convert, lock, line, message):
    convert()
    lock.write_text(text := f"{lock.read_text()}{line}\n")
    with pytest.raises(tfprep.DataError, match=message):
        convert()
    assert lock.read_text() == text


@pytest.mark.parametrize("name", ["Makefile", "photos", "photos/cat/1.png", "out/labels.txt"])
def test_a_lock_replaces_no_other_file(convert, tmp_path, name):
    before = read_files(write(tmp_path, {"Makefile": "all:\n"}))
    with pytest.raises(tfprep.UsageError, match="--lock"):
        convert(lock=tmp_path / name)
    assert read_files(tmp_path) == before


def test_a_lock_in_the_source_is_no_sample(convert, source):
    assert convert(lock=source / "splits.lock").findings.files["rejected"] == 0
    assert convert(lock=source / "splits.lock").up_to_date


def test_other_shares_need_resplit_which_keeps_the_ids(convert, source):
    convert()
    photos(source, start=100, ant=4)
    with pytest.raises(tfprep.UsageError, match=r"--split train=0.8,val=0.2 --seed 0.*--resplit"):
        convert(split="train=0.5,val=0.5")
    result = convert(split="train=0.5,val=0.5", resplit=True)
    assert (result.added, result.manifest.classes) == ({"train": 12, "val": 12}, ("cat", "dog", "ant"))


@pytest.mark.parametrize("seed", [0, 7])
def test_a_run_without_split_divides_as_the_lock_does(convert, lock, tmp_path, seed):
    convert(seed=seed)
    text = lock.read_text()
    assert convert("clean", split=None).warnings == ()
    assert dataset(tmp_path / "clean") == dataset(tmp_path / "out")
    assert lock.read_text() == text


def test_the_lock_of_another_source_needs_overwrite(convert, tmp_path):
    convert()
    other = photos(tmp_path / "other", start=100, cat=10, dog=10)
    with pytest.raises(tfprep.DataError, match=r"lists 20 samples, and the source has 0.*--overwrite"):
        convert("clean", other)
    assert convert("clean", other, overwrite=True).added == {"train": 16, "val": 4}


def test_a_clean_build_needs_overwrite_where_a_quarter_may_have_been_saved_again(convert, source):
    convert()
    for file in sorted(source.glob("*/*"))[::4]:
        file.with_stem(f"{file.stem}-saved").write_bytes(file.read_bytes() + b"\0")
        file.unlink()
    with pytest.raises(tfprep.DataError, match=r"the source has 15 of them.*--overwrite"):
        convert("clean")


def test_ids_outlast_renaming_dropping_and_removal(convert, source, tmp_path):
    convert(source=photos(source, start=100, emu=5))
    result = convert(rename_classes={"dog": "a dog"}, drop_classes=["cat"])
    assert (result.manifest.classes, result.warnings) == (("cat", "a dog", "emu"), ())
    assert {label for [label] in labels_by_name(tmp_path / "out").values()} == {1, 2}
    shutil.rmtree(source / "cat")
    assert convert(rename_classes={"dog": "a dog"}).manifest.classes == ("cat", "a dog", "emu")


@pytest.mark.parametrize("options", [{"classes": ["dog", "cat"]}, {"first_label": 1}], ids=str)
def test_options_cannot_move_a_locked_id_in_silence(convert, lock, options):
    convert()
    with pytest.raises(tfprep.DataError, match="delete its `class` lines"):
        convert(**options)
    lock.write_text(
        "".join(line for line in lock.read_text().splitlines(True) if not line.startswith("class"))
    )
    assert "CLASS_IDS_CHANGED" in codes(convert(**options).warnings)


def test_a_limited_run_locks_every_sample(tmp_path, lock):
    source = arrays(tmp_path / "a.npz", [0, 1] * 20)
    raw(source, tmp_path / "small", split=SPLIT, lock=lock, limit=4)
    text = lock.read_text()
    assert raw(source, tmp_path / "full", split=SPLIT, lock=lock).kept == {"train": 32, "val": 8}
    assert lock.read_text() == text
