"""Choosing the target for a model's format. Only that target is imported."""

from contextlib import AbstractContextManager, nullcontext

from tfprep.errors import DataError, UsageError, some_of
from tfprep.exporter.targets import Endpoints, OpenModel
from tfprep.models.find import KERAS_SUFFIXES, ONNX_FILE, find_onnx, is_model
from tfprep.storage.location import Location

_PYTORCH_SUFFIXES = (".pt", ".pth", ".pth.tar", ".safetensors")
_HUB_FOLDER = "onnx"
"""Where a repository on the Hugging Face Hub keeps its ONNX files. Their config is one folder up."""


def open_model(location: Location | None, endpoints: Endpoints) -> AbstractContextManager[OpenModel]:
    """Open a model with the target for its format. Its files last until the block ends."""
    if location is not None:
        location = find_onnx(location) or _only_model(location) or location
        name = location.name.lower()
        if name.endswith(_PYTORCH_SUFFIXES) and location.exists():
            raise DataError(
                f"{location}: this holds PyTorch weights, which only the model's own code can run. "
                "Load them there, and with the size that the model takes, write an ONNX file:\n"
                '  torch.onnx.export(model.eval(), (torch.zeros(1, 3, 224, 224),), "model.onnx")\n'
                "Then give --model model.onnx."
            )
        if name.endswith(".onnx"):
            from tfprep.exporter.onnx.target import open_onnx

            return nullcontext(open_onnx(location, endpoints))
    from tfprep.exporter.tensorflow.target import open_tensorflow

    return open_tensorflow(location, endpoints)


def _only_model(folder: Location) -> Location | None:
    """Return the one model file in a directory. Failing that, return any PyTorch weights, to be refused."""
    if not folder.is_dir() or is_model(folder):
        return None
    if (folder / _HUB_FOLDER / ONNX_FILE).is_file():
        return folder / _HUB_FOLDER / ONNX_FILE
    names = sorted(child.path for child in folder.children())
    for suffixes in ".onnx", KERAS_SUFFIXES:
        files = [name for name in names if name.lower().endswith(suffixes)]
        if len(files) > 1:
            raise UsageError(f"{folder} holds {some_of(files)}. Give one of them as --model.")
        if files:
            return folder / files[0]
    for name in names:
        if name.lower().endswith(_PYTORCH_SUFFIXES):
            return folder / name
    return None


def config_folders(given: Location, opened: OpenModel) -> list[Location]:
    """Return the directories that may hold the model's config files, nearest first."""
    folders = []
    if opened.location and opened.location.is_dir():
        folders.append(opened.location)
    folders.append(given if given.is_dir() else given.parent)
    if folders[-1].name == _HUB_FOLDER:
        folders.append(folders[-1].parent)
    return folders
