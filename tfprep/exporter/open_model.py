"""Choosing the target for a model's format. Only that target is imported."""

from contextlib import AbstractContextManager, nullcontext

from tfprep.errors import DataError
from tfprep.exporter.targets import Endpoints, OpenModel
from tfprep.models.find import find_onnx
from tfprep.storage.location import Location

_PYTORCH_SUFFIXES = (".pt", ".pth", ".pth.tar", ".safetensors")


def open_model(location: Location | None, endpoints: Endpoints) -> AbstractContextManager[OpenModel]:
    """Open a model with the target for its format. Its files last until the block ends."""
    location = location and (find_onnx(location) or location)  # A directory stands for its model.onnx.
    name = location.name.lower() if location else ""
    if location and name.endswith(_PYTORCH_SUFFIXES) and location.exists():
        raise DataError(
            f"{location}: this holds PyTorch weights, which only the model's own code can run. "
            "Load them there, and with the size that the model takes, write an ONNX file:\n"
            '  torch.onnx.export(model.eval(), (torch.zeros(1, 3, 224, 224),), "model.onnx")\n'
            "Then give --model model.onnx."
        )
    if location and name.endswith(".onnx"):
        from tfprep.exporter.onnx.target import open_onnx

        return nullcontext(open_onnx(location, endpoints))
    from tfprep.exporter.tensorflow.target import open_tensorflow

    return open_tensorflow(location, endpoints)
