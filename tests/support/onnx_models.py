"""Small ONNX models, written in ONNX's own text syntax, and stock onnxruntime to run them."""

import weakref
from contextlib import ExitStack

import numpy as np
import onnx
import onnxruntime

from tests.support.known_models import RED_ID
from tfprep.models.exports import open_export
from tfprep.storage.locate import locate


def onnx_model(path, text, *, opset=18, external=False, metadata=None, **weights):
    """Save `(inputs) => (outputs) { nodes }`, with `weights` as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> model {text}')
    for name, values in weights.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.helper.set_model_props(model, metadata or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data", size_threshold=0)
    return path


def stock_runtime(file):
    """Load a file as any client would, and return a function from its inputs to its outputs by name."""
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(str(file))
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


def pass_through(path, channels=3):
    """A model that gives back the pixels that it gets."""
    pixels = f"uint8[N, H, W, {channels}]"
    return onnx_model(path, f"({pixels} x) => ({pixels} y) {{ y = Identity(x) }}")


def constant_model(path, shape="1, 3, 32, 32", metadata=None, **outputs):
    """A model that gives these arrays, whatever its image."""
    arrays = {name: np.float32(values) for name, values in outputs.items()}
    declared = ", ".join(f"float{list(values.shape)} {name}" for name, values in arrays.items())
    nodes = " ".join(f"{name} = Add(constant_{name}, zero)" for name in arrays)
    text = f"""(float[{shape}] x) => ({declared}) {{
        top = ReduceMax <keepdims = 0> (x) zero = Sub(top, top) {nodes}
    }}"""
    return onnx_model(
        path, text, metadata=metadata, **{f"constant_{name}": it for name, it in arrays.items()}
    )


def colour_classifier(path, batch="N", **options):
    """An NCHW model of 8x8 images, whose three logits are ten times the means of red, green and blue."""
    text = f"""(float[{batch}, 3, 8, 8] images) => (float[{batch}, 3] scores) {{
        flat = Reshape(images, rows)
        scores = MatMul(flat, means)
    }}"""
    means = np.eye(3).repeat(64, 0) * 10 / 64
    return onnx_model(path, text, rows=[-1 if batch == "N" else batch, 192], means=means, **options)


_REDNESS = """
    weighted = Mul(pixels, red_less_green)
    difference = ReduceSum(weighted, axis_3)
    redness = Sub(difference, half)
    is_red = Greater(redness, zero)
    red = Cast <to = 1> (is_red)
"""
_SPANS = """
    rows = ReduceMax <keepdims = 0> (red, axes_2_3)
    columns = ReduceMax <keepdims = 0> (red, axes_1_3)
    top = ArgMax <axis = 1> (rows)
    left = ArgMax <axis = 1> (columns)
    bottom = ArgMax <axis = 1, select_last_index = 1> (rows)
    right = ArgMax <axis = 1, select_last_index = 1> (columns)
    whole = Concat <axis = 1> (top, left, bottom, right)
    inclusive = Cast <to = 1> (whole)
    row = Add(inclusive, ends)
    box = Unsqueeze(row, axis_1)
    sides = Shape <start = 1, end = 3> (pixels)
    twice = Concat <axis = 0> (sides, sides)
    size = Cast <to = 1> (twice)
    fractions = Div(box, size)
    found = ReduceMax(rows, axis_1)
    score = Mul(found, sure)
    label = Mul(found, red_id)
"""
_SCORES = "spread = Mul(redness, last_only) scores = Sub(spread, middle_only)"
_PLANES = "planes = Transpose <perm = [0, 3, 1, 2]> (scores)"
_KNOWN = {
    "detector": (
        "float[N, 3, 4] detection_boxes, float[N, 3] detection_scores, float[N, 3] detection_classes, "
        "float[N] num_detections",
        f"""{_SPANS}
        detection_boxes = Pad(fractions, two_more_boxes, half)
        detection_scores = Pad(score, two_more, half)
        nearly = Sub(label, tiny)
        detection_classes = Pad(nearly, two_more, sure)
        num_detections = Squeeze(found, axis_1)""",
    ),
    "detector_xyxy": (
        "float[N, 3, 4] b, float[N, 3] s, int64[N, 3] c",
        f"""{_SPANS}
        swapped = Gather <axis = 2> (box, x_first)
        b = Pad(swapped, two_more_boxes)
        s = Pad(score, two_more)
        labels = Pad(label, two_more)
        c = Cast <to = 7> (labels)""",
    ),
    "detector_cxcywh": (
        "float[N, 1, 4] b, float[N, 1] s",
        f"{_SPANS} b = MatMul(fractions, to_centre_and_size) s = Identity(score)",
    ),
    "scores": ("float[N, H, W, 3] scores", _SCORES),
    "scores_nchw": ("float[N, 3, H, W] planes", f"{_SCORES} {_PLANES}"),
    "scores_small": (
        "float[N, h, w, 3] y",
        f"""{_SCORES} {_PLANES}
        pooled = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (planes)
        y = Transpose <perm = [0, 2, 3, 1]> (pooled)""",
    ),
    "ids": (
        "int32[N, H, W] y",
        "ids = Mul(red, red_id) flat = Squeeze(ids, axis_3) y = Cast <to = 6> (flat)",
    ),
    "ids_small": (
        "float[N, h, w, 1] y",
        "some = Slice(red, starts, stops, axes_1_2, steps) y = Mul(some, red_id)",
    ),
    "probability": ("float[N, H, W, 1] y", "logit = Mul(redness, twenty) y = Sigmoid(logit)"),
    "logit": ("float[N, H, W, 1] y", "y = Mul(redness, twenty)"),
    "means": ("float[N, 3] y", "y = ReduceMean <keepdims = 0> (pixels, axes_1_2)"),
    "mean_red": (
        "float[N, 1] y",
        "means = ReduceMean <keepdims = 0> (pixels, axes_1_2) y = Gather <axis = 1> (means, axis_0)",
    ),
}
_NUMBERS = {
    **{f"axis_{axis}": [axis] for axis in (0, 1, 3)},
    **{f"axes_{first}_{second}": [first, second] for first, second in ((1, 2), (1, 3), (2, 3))},
    "zero": 0.0,
    "tiny": 0.001,
    "half": 0.5,
    "sure": 0.9,
    "twenty": 20.0,
    "red_id": float(RED_ID),
    "starts": [0, 0],
    "stops": [2**31, 2**31],
    "steps": [2, 2],
    "x_first": [1, 0, 3, 2],
    "red_less_green": [1.0, -1, 0],
    "last_only": [0.0, 0, 1],
    "middle_only": [0.0, 1, 0],
    "two_more": [0, 0, 0, 2],
    "two_more_boxes": [0, 0, 0, 0, 2, 0],
    "ends": [0.0, 0, 1, 1],
    "to_centre_and_size": [[0, 0.5, 0, -1], [0.5, 0, -1, 0], [0, 0.5, 0, 1], [0.5, 0, 1, 0]],
}


def known_model(path, name):
    """Save one of `KNOWN_MODELS`."""
    outputs, nodes = _KNOWN[name]
    if name in ("detector_xyxy", "scores_nchw"):
        shape, start = "N, 3, H, W", "Transpose <perm = [0, 2, 3, 1]> (x)"
    else:
        shape, start = "N, H, W, 3", "Identity(x)"
    text = f"(float[{shape}] x) => ({outputs}) {{ pixels = {start} {_REDNESS} {nodes} }}"
    return onnx_model(path, text, **_NUMBERS)


def session_loader(export):
    """Return `run(signature, **inputs)` for an ONNX export, as the loaders of SavedModels do."""
    stack = ExitStack()
    session = stack.enter_context(open_export(locate(export)).load())

    def run(signature, **inputs):
        kinds = {name: np.uint8 if name == "images" else object for name in inputs}
        return session.run(signature, {name: np.array(it, kinds[name]) for name, it in inputs.items()})

    weakref.finalize(run, stack.close).atexit = False
    return run
