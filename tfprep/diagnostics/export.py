"""The warnings of export: about a model's inputs, its outputs, and serving the result."""

from tfprep.diagnostics import Code


class InputWarning(Code):
    FIXED_BATCH_SIZE = (
        "The model's batch size is fixed at {size}, so every request must hold exactly {size}. "
        "Save it with a batch dimension of None to serve any number."
    )
    RESIZED_FOR_MODEL = (
        "{data} holds images of {stored}, and the model takes {size}. They will be resized. "
        "If training cropped them instead, add --crop-fraction."
    )
    NO_IMAGE_SIZE = (
        "Nothing sets the size, so the images in one request must all come out the same size. "
        "Add --size to resize them."
    )
    SERIALIZED_TENSORS = (
        "{data} holds its images as serialized tensors, and an export cannot serve such Examples. "
        "Send it image files or pixels, or rewrite the records with tfprep convert --schema image."
    )
    RESCALED_TWICE = (
        "The model starts by rescaling its input ({rescaling}), and would get {normalization}, so the pixels "
        "are rescaled twice. Unless training did that too, give --normalize {preset}."
    )


class OutputWarning(Code):
    UNBATCHED_OUTPUTS = (
        "The first dimension of {outputs} is not the batch, which breaks REST requests and batching in a "
        "server. Choose the other outputs with --output."
    )
    FIRST_LABEL_WITHOUT_NAMES = "--first-label has no names to line up, so ids count from 0. Add --classes."
    NO_CLASS_SCORES = (
        "The model gives {outputs}, with no float [N, classes] among them. "
        "It keeps its own outputs, without class names."
    )
    ALREADY_ACTIVATED = "The model ends in a {ending} already, so no {asked} is added."
    SCORES_MAY_BE_LOGITS = (
        "The model ends in {op}, which may give logits or probabilities. "
        "Scores that do not sum to 1 get a softmax. Give --activation to settle it."
    )
    MAP_MAY_BE_LOGITS = (
        "The model ends in {op}, which may give logits or probabilities. A map with a value outside 0 to 1 "
        "is read as logits. Give --activation sigmoid for logits, or none for probabilities or ids."
    )
    FIRST_ID_ASSUMED = (
        "The first of {classes} is taken to be id 0 in {output}. "
        "Add --first-label 1 if the model counts from 1, or --first-label 0 to confirm it."
    )
    BOX_FORMAT_ASSUMED = (
        "The boxes in {output} are taken to be {box_format} in {units}. "
        "Give --box-format and --box-units to settle it."
    )
    BOXES_NOT_MOVED_BACK = (
        "The boxes in {output} lie on the {changed} image that the model gets, and not on the request's own. "
        "Add --task detect to move them back, or --own-outputs to keep them so."
    )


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
