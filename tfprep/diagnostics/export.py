"""The warnings of export: about a model's inputs, its outputs, and serving the result."""

from tfprep.diagnostics import Code, Remark


class InputWarning(Code):
    FIXED_BATCH_SIZE = (
        "The model's batch size is fixed at {size}, so every request must hold exactly {size}. "
        "Save it with a batch dimension of None to serve any number."
    )
    NO_IMAGE_SIZE = (
        "Nothing sets the size, so the images in one request must all come out the same size. "
        "Add --size to resize them."
    )
    SERIALIZED_TENSORS = (
        "{data} holds its images as serialized tensors, and an export cannot serve such Examples. "
        "Send it image files or pixels, or rewrite the records with tfprep convert --schema image."
    )


class InputRemark(Remark):
    RESIZED_FOR_MODEL = "{data} holds images of {stored}, and the model takes {size}, so they are resized."


class OutputWarning(Code):
    UNBATCHED_OUTPUTS = (
        "The first dimension of {outputs} is not the batch, which breaks REST requests and batching in a "
        "server. Choose the other outputs with --output."
    )
    NO_CLASS_SCORES = (
        "The model gives {outputs}, with no float [N, classes] among them. "
        "It keeps its own outputs, without class names."
    )
    ALREADY_ACTIVATED = "The model ends in a {ending} already, so no {asked} is added. Drop --activation."


class ServingWarning(Code):
    BASE_OF_SAVED_MODELS = (
        "{base} holds SavedModels, and TensorFlow Serving cannot load this version. "
        "Give each format a base of its own."
    )
    BASE_OF_ONNX_MODELS = (
        "{base} holds ONNX models, and onnxruntime cannot load this version. "
        "Give each format a base of its own."
    )
    NO_DEVICE_KEPT = "--keep-devices matches no placement in the model."
    REMOTE_DEVICES_KEPT = "Nodes stay pinned to {devices}, so a lone server cannot load this export."
    SERVED_FROM_A_COPY = (
        "TensorFlow Serving cannot load from S3, so the printed command serves a copy made by: {command}"
    )
    RECORDS_GIVE_NO_WARMUP = "{data} does not fit the export's inputs, so it gives no warm-up: {error}"
    NO_SYNTHETIC_WARMUP = (
        "The model parses its string input, and would fail on a made-up one, so there is no warm-up. "
        "Give --data for real records, or --no-warmup."
    )
