"""Models and datasets for tests of export."""

from pathlib import Path

from tests.support.pictures import saved, scene
from tests.support.records import write_records
from tfprep.dataset.manifest import Manifest, Shard, Split
from tfprep.images.recipe import Recipe
from tfprep.models.savedmodel.tensors import DTYPE_NUMBERS, shape_proto
from tfprep.protos.saved_model import SavedModel

SAMPLES = Path(__file__).parents[2] / "sample_data"
SAMPLE_MODEL = SAMPLES / "model"

IMAGE = ("float32", (None, 8, 8, 3))
LOGITS = ("BiasAdd", (None, 3))


def outline(path, inputs=None, outputs=None, *, signatures=("serving_default",), device=""):
    """A SavedModel with the right names, types and shapes, which computes nothing and needs no TensorFlow.

    Inputs are `name: (dtype, shape)`, and outputs `name: (last op, shape)` or `(last op, shape, dtype)`.
    """
    model = SavedModel()
    meta = model.meta_graphs.add()
    meta.meta_info_def.tags.append("serve")
    for key in signatures:
        signature = meta.signature_def[key]
        signature.method_name = "tensorflow/serving/predict"
        for name, (dtype, shape) in (inputs or {"x": IMAGE}).items():
            meta.graph_def.node.add(name=f"{key}/{name}", op="Placeholder")
            _describe(signature.inputs[name], f"{key}/{name}:0", dtype, shape)
        sources = [info.name for info in signature.inputs.values()]
        for name, (op, shape, *dtype) in (outputs or {"y": LOGITS}).items():
            meta.graph_def.node.add(name=f"{key}/{name}", op=op, input=sources, device=device)
            _describe(signature.outputs[name], f"{key}/{name}:0", dtype[0] if dtype else "float32", shape)
    path.mkdir(parents=True)
    (path / "saved_model.pb").write_bytes(model.SerializeToString())
    return path


def rewrite(path, change):
    """Apply `change` to the MetaGraphDef of a SavedModel directory."""
    file = Path(path, "saved_model.pb")
    model = SavedModel.FromString(file.read_bytes())
    change(model.meta_graphs[0])
    file.write_bytes(model.SerializeToString())


def image_dataset(root, classes=("ant", "bee", "fly"), recipe=None, split="train", **manifest):
    """Three labelled PNG records, and a manifest that claims these classes and this recipe."""
    recipe = recipe or Recipe((8, 8))
    size = recipe.size or (8, 8)
    examples = [
        {"image/encoded": saved(scene(*size, seed=n), "PNG"), "image/class/label": n} for n in range(3)
    ]
    name = f"{split}-00000-of-00001.tfrecord"
    records = write_records(root / name, examples)
    splits = {split: Split((Shard(name, 3, sum(map(len, records)), "00000000"),), {})}
    settings = {"schema": "image", "first_label": 0, **manifest}
    described = Manifest(
        classes=tuple(classes), recipe=recipe, splits=splits, image_shape=(*size, recipe.channels), **settings
    )
    (root / "manifest.json").write_bytes(described.to_bytes())
    return root


def _describe(info, name, dtype, shape):
    info.name, info.dtype = name, DTYPE_NUMBERS[dtype]
    info.tensor_shape.CopyFrom(shape_proto(shape))
