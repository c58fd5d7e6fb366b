"""Image datasets to TFRecords, shuffled batches and served SavedModels, without importing TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING

from tfprep.errors import DataError, TfprepError, UsageError
from tfprep.version import VERSION

if TYPE_CHECKING:
    from tfprep.batcher.api import batches, samples
    from tfprep.converter.api import convert
    from tfprep.exporter.api import export
    from tfprep.reports.api import inspect, verify
    from tfprep.reports.diff.api import diff
    from tfprep.reports.extract.api import extract
    from tfprep.reports.predict.api import predict

__all__ = [
    "DataError",
    "TfprepError",
    "UsageError",
    "batches",
    "convert",
    "diff",
    "export",
    "extract",
    "inspect",
    "predict",
    "samples",
    "verify",
]
__version__ = VERSION

# Loaded on first use, so that `tfprep --help` and each command pay only for their own imports.
_FUNCTION_MODULES = {
    "batches": "tfprep.batcher.api",
    "convert": "tfprep.converter.api",
    "diff": "tfprep.reports.diff.api",
    "extract": "tfprep.reports.extract.api",
    "predict": "tfprep.reports.predict.api",
    "export": "tfprep.exporter.api",
    "inspect": "tfprep.reports.api",
    "samples": "tfprep.batcher.api",
    "verify": "tfprep.reports.api",
}
_SUBPACKAGES = ("batcher", "exporter", "parser")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]


if not TYPE_CHECKING:  # Hidden from type checkers, which would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name in _FUNCTION_MODULES:
            return getattr(import_module(_FUNCTION_MODULES[name]), name)
        if name in _SUBPACKAGES:
            return import_module(f"tfprep.{name}")
        raise AttributeError(f"module 'tfprep' has no attribute {name!r}")
