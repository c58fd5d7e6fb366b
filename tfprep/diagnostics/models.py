"""The warnings about a model as it is stored, which verify gives."""

from tfprep.diagnostics import Code


class ModelWarning(Code):
    NOT_A_VERSION = "A server needs {model} to be a directory with a number for its name, inside a base."
    NO_DEFAULT_SIGNATURE = "There is no serving_default, so every request must name a signature."
    PREDICT_API_ONLY = "{signature} takes no serialized Examples, so only the Predict API can call it."
    PINNED_TO_GPU = "Nodes are pinned to {devices}. A server without that device may refuse the model."
