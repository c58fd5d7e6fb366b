"""The table of jobs, and those that convert, verify and export."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import batch_jobs, facts, onnx_jobs
from benchmarks.contenders import REQUEST_PHOTOS, SIDE
from benchmarks.data import BUILD, Data, fresh, img2dataset_python, made
from benchmarks.facts import Facts
from benchmarks.measure import Command, Run, contender, measure, tfprep
from benchmarks.model import ANTIALIASED, TF_DATA, Entry, Job, Target

OUT = BUILD / "out"
"""Empty before each run."""


def raw(data: Data) -> Job:
    source = data.fashion()
    expected = facts.of_bytes(facts.in_idx(source))
    entries = [
        Entry("tfprep", tfprep("convert", source, OUT, "--schema", "raw"), _stored),
        Entry("`tfrecord`", contender("with_tfrecord", "write_raw", source, OUT), _stored),
        Entry("TensorFlow", contender("with_tf_data", "write_raw", source, OUT), _stored, once=True),
    ]
    title = f"{expected['records']:,} of Fashion-MNIST to `raw` shards"
    return Job(title, entries, expected, [Target(2.5)], _codecs("gunzip", source))


def gzip(data: Data) -> Job:
    source = data.fashion()
    expected = facts.of_bytes(facts.in_idx(source))
    entries = [
        Entry("tfprep", tfprep("convert", source, OUT, "--schema", "raw", "--compression", "gzip"), _stored),
        Entry("TensorFlow", contender("with_tf_data", "write_raw", source, OUT, "GZIP"), _stored, once=True),
    ]
    title = f"{expected['records']:,} of Fashion-MNIST to gzipped `raw` shards"
    return Job(title, entries, expected, (), _codecs("gunzip_and_gzip", source))


def store(data: Data) -> Job:
    return _storing(data.photos(), "jpeg", "photos", 2.5, "check_jpeg")


def pngs(data: Data) -> Job:
    return _storing(data.pngs(), "png", "small PNG files", 3.5, "inflate_png")


def resize(data: Data) -> Job:
    source = data.photos()
    expected = facts.of_resizing(source)

    def resized(run: Run) -> Facts:
        return facts.of_resized(facts.in_shards(OUT))

    with_tf_data = contender("with_tf_data", "write_images", source, OUT, "jpeg")
    entries = [
        Entry("tfprep", tfprep("convert", source, OUT, "--size", SIDE), resized),
        Entry(TF_DATA, [*with_tf_data, "usual"], resized),
        Entry(ANTIALIASED, [*with_tf_data, "antialiased"], resized),
    ]
    if python := img2dataset_python():
        command = contender("with_img2dataset", "resize", source, OUT, python=python)
        entries.append(
            Entry(
                "img2dataset", command, lambda run: facts.of_resized(facts.in_tars(OUT)), slack=4, once=True
            )
        )
    title = f"{expected['records']:,} photos stored at `--size {SIDE}`"
    if not python:
        title += " (img2dataset did not install)"
    return Job(title, entries, expected, [Target(1.8, ANTIALIASED)], _codecs("shrink_jpeg", source))


def masks(data: Data) -> Job:
    source = data.coco()
    listed = json.loads((source / "instances.json").read_bytes())
    expected = {"records": len(listed["images"]), "boxes": len(listed["annotations"])}

    def with_masks(run: Run) -> Facts:
        found = facts.of_objects(OUT)
        return found | {"boxes": min(found["boxes"], found["masks"])}

    entries = [
        Entry("tfprep", tfprep("convert", source, OUT, "--keep-masks"), with_masks),
        Entry("the boxes alone", tfprep("convert", source, OUT), lambda run: facts.of_objects(OUT)),
    ]
    title = f"{expected['records']:,} photos of COCO stored with {expected['boxes']:,} masks"
    return Job(title, entries, expected, [Target(1 / 2)])


def deep(data: Data) -> Job:
    source = data.deep_pngs()
    expected = facts.of_grey(facts.in_folder(source), shift=4)

    def grey(run: Run) -> Facts:
        return facts.of_grey(facts.in_shards(OUT))

    command = tfprep("convert", source, OUT, "--channels", 1)
    entries = [
        Entry("tfprep", command, grey),
        Entry("with `--value-range`", [*command, "--value-range", "0:4095"], grey),
    ]
    return Job(f"{expected['records']:,} PNGs of 16 bits measured, scaled and stored", entries, expected)


def extract(data: Data) -> Job:
    source = data.coco()
    listed = json.loads((source / "instances.json").read_bytes())
    expected = {"records": len(listed["images"])}

    def photos(run: Run) -> Facts:
        return {"records": sum(1 for _ in OUT.rglob("*.jpg"))}

    def photos_with_masks(run: Run) -> Facts:
        written = json.loads((OUT / "train" / "_annotations.coco.json").read_bytes())
        masks = sum("segmentation" in annotation for annotation in written["annotations"])
        facts.require({"masks": masks}, {"masks": len(listed["annotations"])}, "tfprep")
        return photos(run)

    alone = data.shards(source, "--format", "folder")
    entries = [
        Entry("tfprep", tfprep("extract", data.shards(source, "--keep-masks"), OUT), photos_with_masks),
        Entry("the photos alone", tfprep("extract", alone, OUT), photos),
    ]
    title = f"`extract` of {expected['records']:,} photos of COCO with {len(listed['annotations']):,} masks"
    return Job(title, entries, expected, [Target(1 / 6)])


def verify(data: Data) -> Job:
    shards = data.shards(data.photos())
    entries = [
        Entry("tfprep", tfprep("verify", shards, "--json")),
        Entry(TF_DATA, contender("with_tf_data", "read_all", shards)),
    ]
    records = sum(1 for _ in data.photos().glob("*/*"))
    title = f"`verify` of the shards of {records:,} photos"
    return Job(title, entries, {"records": records}, (), _codecs("checksum", shards))


def export(data: Data) -> Job:
    model, classes = data.mobilenet()

    def answers(run: Run) -> Facts:
        return measure(contender("with_tf_serving", "answer", OUT, data.photos())).result

    options = ["--model", model, "--classes", classes, "--normalize", "symmetric"]
    entries = [
        Entry("tfprep", tfprep("export", OUT, *options), answers),
        Entry("TensorFlow", contender("with_tf_serving", "export", model, classes, OUT), answers, once=True),
    ]
    return Job("export of MobileNetV2", entries, None, [Target(10)])


def predict(data: Data) -> Job:
    """Of the preprocessing alone: behind a model, which is the same for both, any gap would vanish."""
    photos, ours = data.photos(), fresh(data.folder / "preprocessing")
    measure(tfprep("export", ours, "--data", data.shards(photos, "--size", SIDE)))
    theirs = made(
        data.folder / "map-fn", lambda out: measure(contender("with_tf_serving", "export_preprocessing", out))
    )
    entries = [
        Entry("tfprep", contender("with_tf_serving", "predict", ours, photos)),
        Entry("`tf.map_fn`", contender("with_tf_serving", "predict", theirs, photos)),
    ]
    title = f"{REQUEST_PHOTOS} photos through `predict_bytes`"
    return Job(title, entries, facts.of_request(photos), [Target(1)], _codecs("request", photos))


def start_up(data: Data) -> Job:
    def usage(run: Run) -> Facts:
        return {"usage lines": run.stdout.count("Usage:")}

    empty = [sys.executable, Path(__file__).parent / "contenders" / "empty_typer.py", "--help"]
    entries = [Entry("tfprep", tfprep("--help"), usage), Entry("an empty Typer app", empty, usage)]
    return Job("`tfprep --help`", entries, {"usage lines": 1}, [Target(1 / 1.3)], repeats=5)


JOBS: dict[str, Callable[[Data], Job]] = {
    "raw-batches": batch_jobs.raw,
    "png-batches": batch_jobs.pngs,
    "png-epochs": batch_jobs.pngs_again,
    "shifted-batches": batch_jobs.shifted,
    "samples": batch_jobs.samples,
    "jpeg-batches": batch_jobs.small_jpegs,
    "raw-crops": batch_jobs.raw_crops,
    "photo-crops": batch_jobs.photo_crops,
    "photo-batches": batch_jobs.photos,
    "mask-batches": batch_jobs.object_masks,
    "tf-dataset": batch_jobs.tf_dataset,
    "tf-thumbnails": batch_jobs.tf_dataset_of_thumbnails,
    "keras": batch_jobs.keras,
    "pngs": pngs,
    "store": store,
    "resize": resize,
    "masks": masks,
    "16-bit": deep,
    "raw": raw,
    "gzip": gzip,
    "extract": extract,
    "verify": verify,
    "export": export,
    "predict": predict,
    "score": onnx_jobs.score,
    "yolo-head": onnx_jobs.yolo_head,
    "help": start_up,
}


def _storing(source: Path, format: str, noun: str, target: float, codec: str) -> Job:
    expected = facts.of_bytes(facts.in_folder(source))
    entries = [
        Entry("tfprep", tfprep("convert", source, OUT), _stored),
        Entry(TF_DATA, contender("with_tf_data", "write_images", source, OUT, format), _stored),
    ]
    megabytes = sum(file.stat().st_size for file in source.glob("*/*")) / 1e6
    title = f"{expected['records']:,} {noun} ({megabytes:,.0f} MB) checked and stored"
    return Job(title, entries, expected, [Target(target)], _codecs(codec, source))


def _stored(run: Run) -> Facts:
    return facts.of_bytes(facts.in_shards(OUT))


def _codecs(*arguments: str | Path | int) -> Command:
    return contender("codecs_alone", *arguments)
