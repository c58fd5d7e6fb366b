"""The warnings about a model as it is stored, which export and verify give."""

from tfprep.diagnostics import Code


class ModelWarning(Code):
    RANDOM_SAVED_MODEL = (
        "The model draws random numbers, so its answers may vary. Keras's model.export() leaves "
        "augmentation layers on: to turn them off, give the .keras file as --model, or save "
        "keras.Model(x, model(x, training=False)) instead, where x is model.inputs[0]."
    )
    RANDOM_ONNX_MODEL = (
        "The model draws random numbers, so its answers may vary. "
        "In PyTorch, call model.eval() before torch.onnx.export."
    )
    NOT_A_VERSION = "A server needs {model} to be a directory with a number for its name, inside a base."
    NO_DEFAULT_SIGNATURE = "There is no serving_default, so every request must name a signature."
    PREDICT_API_ONLY = "{signature} takes no serialized Examples, so only the Predict API can call it."
    PINNED_TO_GPU = "Nodes are pinned to {devices}. A server without that device may refuse the model."
