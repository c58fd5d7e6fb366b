"""The jobs that read shuffled batches, as training does."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import facts
from benchmarks.contenders import CORES, MASK_SIDE, RAW_SIDE, SHIFT, SIDE, TINY_SIDE
from benchmarks.data import COCO, Data, peer_python
from benchmarks.facts import Facts
from benchmarks.measure import contender, measure
from benchmarks.model import ANTIALIASED, BARE_LOOP, DALI, ONE_THREAD, TF_DATA, Entry, Job, Target

_PHOTOS = 2_560
_THUMBNAIL, _TINY, _PHOTO = (28, 28, 1), (TINY_SIDE, TINY_SIDE, 3), (SIDE, SIDE, 3)
_SCALING = Target(0.9 * CORES, ONE_THREAD)

# The mean centre of n random crops differs between two runs by about 40 / sqrt(n) levels.
_CROP_SLACK = 100


@dataclass(frozen=True)
class _Reading:
    """Makes the entries that read the same shards in the same way."""

    shards: Path
    epochs: int
    kind: str

    def ours(self) -> Entry:
        return Entry("tfprep", contender("with_tfprep", "batches", self.shards, self.epochs, self.kind))

    def one_thread(self) -> Entry:
        return Entry(ONE_THREAD, contender("with_tfprep", "batches", self.shards, self.epochs, self.kind, 1))

    def tf_data(self, name: str = TF_DATA, style: str = "usual") -> Entry:
        return Entry(name, contender("with_tf_data", "batches", self.shards, self.epochs, self.kind, style))

    def antialiased(self) -> Entry:
        return self.tf_data(ANTIALIASED, "antialiased")

    def dali(self) -> Entry:
        arguments = "batches", self.shards, self.epochs, self.kind
        return Entry(DALI, contender("with_dali", *arguments, python=peer_python("dali")))

    def data_loader(self, files: Path) -> Entry:
        arguments = "batches", files, self.epochs, self.kind
        command = contender("with_data_loader", *arguments, python=peer_python("torch"))
        return Entry("`DataLoader`", command, once=True)

    def bare_loop(self, files: Path) -> Entry:
        return Entry(BARE_LOOP, contender("bare_loop", "batches", files, self.epochs, self.kind))

    def job(
        self, title: str, others: Sequence[Entry], one_epoch: Facts, shape: tuple[int, ...], *targets: Target
    ) -> Job:
        entries = [self.ours(), *others]
        if self.kind.endswith("crops"):
            entries = [replace(entry, slack=_CROP_SLACK / one_epoch["records"] ** 0.5) for entry in entries]
        expected = facts.repeated(one_epoch, self.epochs) | {"shape": shape}
        return Job(title, entries, expected, targets, as_rate=True)


def shards_for(data: Data, kind: str) -> Path:
    if kind == "raw":
        return data.shards(data.fashion(), "--schema", "raw")
    if kind == "pngs":
        return data.shards(data.pngs(), "--channels", 1)
    if kind == "shifted":
        return data.shards(data.tiny_colours(), "--schema", "raw")
    options = {"small": ("--size", SIDE), "raw-crops": ("--schema", "raw", "--max-side", RAW_SIDE)}
    return data.shards(data.photos(_PHOTOS), *options.get(kind, ()))


def _reading(data: Data, kind: str, epochs: int) -> _Reading:
    return _Reading(shards_for(data, kind), epochs, kind)


def raw(data: Data) -> Job:
    reading = _reading(data, "raw", 4)
    tfrecord = contender("with_tfrecord", "batches", reading.shards, reading.epochs)
    others = [reading.tf_data(), Entry("`tfrecord`", tfrecord, once=True)]
    job = reading.job("batches of 28x28 `raw` records", others, _fashion(data), _THUMBNAIL, Target(4))
    return replace(job, codecs=contender("codecs_alone", "checksum", reading.shards, reading.epochs))


def pngs(data: Data) -> Job:
    reading = _reading(data, "pngs", 1)
    others = [reading.tf_data(), reading.dali(), reading.data_loader(data.pngs())]
    title = "batches of 28x28 PNGs, the first epoch"
    job = reading.job(title, others, _fashion(data), _THUMBNAIL, Target(2, TF_DATA))
    return replace(job, codecs=contender("codecs_alone", "inflate_png", data.pngs()))


def pngs_again(data: Data) -> Job:
    reading = _reading(data, "pngs", 5)
    others = [reading.tf_data("`tf.data` with `cache()`", "cached")]
    return reading.job("batches of 28x28 PNGs, five epochs", others, _fashion(data), _THUMBNAIL)


def shifted(data: Data) -> Job:
    reading = _reading(data, "shifted", 4)
    title = f"shift and flip of {TINY_SIDE}x{TINY_SIDE} `raw` records"
    one_epoch = facts.of_tiny(data.tiny_colours(), SHIFT)
    return reading.job(title, [reading.tf_data()], one_epoch, _TINY, Target(5))


def samples(data: Data) -> Job:
    shards, epochs = shards_for(data, "shifted"), 2
    entries = [
        Entry(
            name, contender("with_data_loader", "samples", shards, epochs, kind, python=peer_python("torch"))
        )
        for name, kind in (("tfprep", "stored"), ("a list in memory", "listed"))
    ]
    expected = facts.repeated(facts.of_tiny(data.tiny_colours()), epochs) | {"shape": _TINY}
    title = f"`samples` of {TINY_SIDE}x{TINY_SIDE} `raw` records in a `DataLoader`"
    return Job(title, entries, expected, [Target(1 / 2.5)], as_rate=True)


def object_masks(data: Data) -> Job:
    epochs = max(1, round(16 * data.scale))
    entries = [
        Entry(name, contender("with_tfprep", "batches", data.shards(COCO, *flags), epochs, "objects"))
        for name, flags in (("tfprep", ["--keep-masks"]), ("the boxes alone", []))
    ]
    expected = measure(entries[1].command).result
    del expected["seconds"]
    title = f"random crop and flip to {MASK_SIDE}, with COCO's object masks"
    return Job(title, entries, expected, [Target(1 / 2)], as_rate=True)


def tf_dataset(data: Data) -> Job:
    return _adapter(data, "tf_dataset", "`to_tf_dataset()`", sys.executable)


def tf_dataset_of_thumbnails(data: Data) -> Job:
    reading = _reading(data, "shifted", 4)
    title = f"`to_tf_dataset()`, of shifted {TINY_SIDE}x{TINY_SIDE} `raw` records"
    one_epoch = facts.of_tiny(data.tiny_colours(), SHIFT)
    return _adapted(reading, "tf_dataset", sys.executable, title, one_epoch, _TINY)


def keras(data: Data) -> Job:
    return _adapter(data, "keras", "`to_keras()` on JAX", peer_python("torch"))


def _adapter(data: Data, function: str, name: str, python: str | Path) -> Job:
    """Of all photos, these come fastest, so an adapter's cost shows most."""
    reading = _reading(data, "raw-crops", 8)
    title = f"{name}, of crops from `raw` shards"
    return _adapted(reading, function, python, title, facts.of_cropping(data.photos(_PHOTOS)), _PHOTO)


def _adapted(
    reading: _Reading, function: str, python: str | Path, title: str, one_epoch: Facts, shape: tuple[int, ...]
) -> Job:
    arguments = reading.shards, reading.epochs, reading.kind
    alone = Entry("the batches alone", contender("with_tfprep", "batches", *arguments, python=python))
    job = reading.job(title, [alone], one_epoch, shape, Target(1 / 1.15))
    adapted = replace(job.entries[0], command=contender("with_tfprep", function, *arguments, python=python))
    return replace(job, entries=[adapted, *job.entries[1:]])


def small_jpegs(data: Data) -> Job:
    source = data.photos(_PHOTOS)
    reading = _reading(data, "small", 4)
    files = data.unpacked(reading.shards)
    others = [reading.tf_data(), reading.dali(), reading.data_loader(files), reading.bare_loop(files)]
    others.append(reading.one_thread())
    title = f"batches of {SIDE}x{SIDE} JPEGs"
    return reading.job(title, others, facts.of_resizing(source), _PHOTO, Target(1 / 1.1, BARE_LOOP), _SCALING)


def raw_crops(data: Data) -> Job:
    source = data.photos(_PHOTOS)
    reading = _reading(data, "raw-crops", 16)
    title = f"random crop and flip to {SIDE}, from `raw` shards at `--max-side {RAW_SIDE}`"
    others = [reading.tf_data(), reading.one_thread(), reading.bare_loop(source)]
    return reading.job(title, others, facts.of_cropping(source), _PHOTO, Target(2, TF_DATA), _SCALING)


def photo_crops(data: Data) -> Job:
    title = f"random crop and flip to {SIDE}, from JPEG photos"
    return _from_photos(data, "crops", title, Target(1.1, TF_DATA), Target(1.7, DALI))


def photos(data: Data) -> Job:
    title = f"batches of JPEG photos, resized to {SIDE}"
    return _from_photos(data, "photos", title, Target(2, ANTIALIASED), Target(2, DALI))


def _from_photos(data: Data, kind: str, title: str, *targets: Target) -> Job:
    source = data.photos(_PHOTOS)
    reading = _reading(data, kind, 1)
    others = [reading.tf_data(), reading.antialiased(), reading.dali()]
    others += reading.data_loader(source), reading.one_thread(), reading.bare_loop(source)
    expected = facts.of_cropping(source) if kind == "crops" else facts.of_resizing(source)
    return reading.job(title, others, expected, _PHOTO, *targets, _SCALING)


def _fashion(data: Data) -> Facts:
    return facts.of_raw(facts.in_idx(data.fashion()))
