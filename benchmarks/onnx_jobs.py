"""The jobs that run an ONNX export."""

from pathlib import Path

from benchmarks.data import Data, fresh, made
from benchmarks.measure import contender, measure, tfprep
from benchmarks.model import Entry, Job, Target


def score(data: Data) -> Job:
    photos, model = data.photos(500), _model(data, "classifier")
    shards, base = data.shards(photos), fresh(data.folder / "classifier-export")
    measure(tfprep("export", base, "--model", model, "--data", shards, "--normalize", "unit"))
    entries = [
        Entry("tfprep", tfprep("verify", base, "--data", shards, "--min-accuracy", 0, "--json")),
        Entry("onnxruntime with Pillow", contender("with_onnxruntime", "score", model, photos)),
    ]
    expected = measure(entries[1].command).result
    return Job(f"`verify --data` of {expected['records']:,} photos", entries, expected, [Target(0.5)])


def yolo_head(data: Data) -> Job:
    """Of the head alone: the model only hands over its raw outputs, and asks for no resize."""
    model, base = _model(data, "yolo"), fresh(data.folder / "yolo-export")
    measure(tfprep("export", base, "--model", model, "--head", "yolo"))
    entries = [
        Entry("tfprep", contender("with_onnxruntime", "boxes_of_export", base)),
        Entry("onnxruntime with NumPy", contender("with_onnxruntime", "boxes_with_numpy", model)),
    ]
    expected = measure(entries[1].command).result
    del expected["seconds"]
    return Job("one image through the head `yolo`", entries, expected, [Target(1)])


def _model(data: Data, name: str) -> Path:
    def make(folder: Path) -> None:
        measure(contender("with_onnxruntime", f"make_{name}", folder / "model.onnx"))

    return made(data.folder / name, make) / "model.onnx"
