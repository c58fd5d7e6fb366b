"""Twenty weeks of random changes and crashes, to each kind of source. No sample or class id may move."""

import itertools
import os
import random
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest

import tfprep
from tests.support.converted import examples
from tests.support.faults import Disk, Killed
from tests.support.masks import MASK, SIZE, ids_of, png
from tests.support.pictures import noise, png_with, saved
from tests.support.sources import parquet, write
from tests.support.weeks import SPLIT

pytestmark = pytest.mark.usefixtures("in_process")


def picture(number):
    """Large enough to be told from others by its look."""
    return saved(noise(*SIZE, 3, seed=number), "PNG")


@dataclass(eq=False)
class Subject:
    """A class, under whatever name."""

    name: str


@dataclass(eq=False)
class Shot:
    """A sample, through all its edits and names."""

    stem: int
    data: bytes
    subject: Subject


class Photographer:
    """Changes a collection at random."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.numbers = itertools.count(1000)
        self.subjects = [Subject("cat"), Subject("dog")]
        self.shots, self.shelved, self.events = [], [], Counter()
        for subject in self.subjects * 12:
            self.add(subject)

    def add(self, subject):
        number = next(self.numbers)
        self.shots.insert(self.chance.randrange(len(self.shots) + 1), Shot(number, picture(number), subject))

    def new_name(self):
        return f"{self.chance.choice('abez')}{next(self.numbers)}"

    def happens(self, event, odds):
        does = self.chance.random() < odds
        self.events[event] += does
        return does

    def spend_a_week(self, *, has_names, is_seen):
        renamed, relabelled, edited, saved_again, removed = self.chance.sample(self.shots, 5)
        if is_seen:  # A lock alone does not say what a picture looked like.
            saved_again.data = png_with(saved_again.data, (b"tEXt", b"week\0%d" % next(self.numbers)))
        path = edited.subject.name, edited.stem
        renamed.stem = next(self.numbers)
        if self.shelved and self.happens("return", 0.6):
            self.shelved[0].stem = next(self.numbers)
            self.shots.append(self.shelved.pop(0))
        self.shots.remove(removed)
        self.shelved.append(removed)
        if self.happens("renamed class", 0.3):
            renamed.subject.name = self.new_name()
        else:
            relabelled.subject = self.chance.choice(self.subjects)
        for _ in range(self.chance.randrange(3)):
            self.add(self.chance.choice(self.subjects))
        if self.happens("new class", 0.25):
            self.subjects.append(Subject(self.new_name()))
            for _ in range(3):
                self.add(self.subjects[-1])
        if self.happens("renumbering", 0.3):
            for place, shot in enumerate(self.shots):
                shot.stem = place
        if has_names and (edited.subject.name, edited.stem) == path:  # Only its name can tell what it was.
            edited.data = picture(next(self.numbers))


def as_folders(shots, folder):
    return write(folder, {f"{shot.subject.name}/{shot.stem}.png": shot.data for shot in shots})


def as_records(shots, folder):
    return tfprep.convert(as_folders(shots, folder / "photos"), folder / "records", workers=1).out


def as_parquet(shots, folder):
    images = [{"bytes": shot.data, "path": None} for shot in shots]
    return write(folder, {"all.parquet": parquet(image=images, label=[shot.subject.name for shot in shots])})


def as_masks(shots, folder):
    """The names are sorted anew each week, so the masks' own ids move."""
    names = ["background", *sorted({shot.subject.name for shot in shots})]
    files = {"class_names.txt": "\n".join(names)}
    for shot in shots:
        mask = np.zeros(SIZE, np.uint8)
        mask[2:, 2:] = names.index(shot.subject.name)
        files[f"images/{shot.stem}.png"] = shot.data
        files[f"masks/{shot.stem}.png"] = png(mask)
    return write(folder, files)


def stored(out):
    """The split and the class id of each image."""
    found = {}
    for split in "train", "val":
        for example in examples(out, split):
            label = ids_of(example[MASK][0]).max() if MASK in example else example["image/class/label"][0]
            found[example["image/encoded"][0]] = split, label
    return found


@pytest.mark.parametrize("locked", [False, True], ids=["no lock", "lock"])
@pytest.mark.parametrize("as_source", [as_folders, as_records, as_parquet, as_masks])
def test_twenty_random_weeks(tmp_path, monkeypatch, as_source, locked):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    out, folder = tmp_path / "out", tmp_path / "source"
    options = {"split": SPLIT, "workers": 1, "lock": tmp_path / "splits.lock" if locked else None}
    photographer = Photographer(seed=f"{as_source.__name__} {locked}")
    splits, ids = {}, {}
    clean_builds = range(2, 20, 3) if locked else ()
    for week in range(20):
        shutil.rmtree(folder, ignore_errors=True)
        source = as_source(photographer.shots, folder)
        if photographer.happens("kill", 0.4):
            with pytest.MonkeyPatch.context() as patches, suppress(Killed):
                disk = Disk(patches, photographer.chance.randrange(90), "kill")
                tfprep.convert(source, out, **options)
            photographer.events["kill"] -= not disk.has_failed
        if week in clean_builds:
            shutil.rmtree(out)
        classes = tfprep.convert(source, out, **options).manifest.classes
        found = stored(out)
        assert len(found) == len(photographer.shots)
        for shot in photographer.shots:
            split, label = found[shot.data]
            assert splits.setdefault(shot, split) == split, (week, shot.stem)
            assert ids.setdefault(shot.subject, label) == label, (week, shot.subject)
            assert classes[label] == shot.subject.name
        photographer.spend_a_week(has_names=as_source is not as_parquet, is_seen=week + 1 not in clean_builds)
    assert len(set(ids.values())) == len(ids)
    assert min(photographer.events.values()) > 0
    assert 0.1 < Counter(split for split, _ in found.values())["val"] / len(found) < 0.3
