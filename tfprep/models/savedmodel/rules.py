"""What a model must satisfy to load and answer in TensorFlow Serving. Each fault comes with its cure."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

from tfprep.errors import UsageError, counted, some_of
from tfprep.models.find import ASSETS_DIR
from tfprep.models.savedmodel.checkpoint import checkpoint_faults
from tfprep.models.savedmodel.model import Model
from tfprep.models.savedmodel.nodes import PREFIX, node_name, variable_names
from tfprep.models.signature import Signature, listed
from tfprep.runners.devices import DeviceName

RANDOMNESS = (
    "The model draws random numbers, so its answers vary. Keras's model.export() leaves augmentation layers "
    "on: to turn them off, export the .keras file, or save keras.Model(x, model(x, training=False)), where "
    "x is model.inputs[0]. If the answers are meant to vary, export it with --allow-random."
)

_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_RANDOM_OP = re.compile("(Stateless)?(Random|TruncatedNormal|Multinomial)|Stateful(Uniform|StandardNormal)")
_OUTPUT_TYPES: Mapping[str, Mapping[str, str]] = {
    "classify": {"classes": "string", "scores": "float32"},
    "regress": {"outputs": "float32"},
}


def file_faults(model: Model, *, read_weights: Callable[[int, int], None] | None = None) -> Iterator[str]:
    """Yield faults in the variables and assets. See `checkpoint_faults` for `read_weights`."""
    cure = "Copy the model's whole directory again, or save the model again."
    if model.meta.saver_def.restore_op_name:
        for fault in checkpoint_faults(model.location, read_weights=read_weights):
            yield f"{fault}. {cure}"
    for asset in model.assets:
        if not (model.location / ASSETS_DIR / asset.filename).exists():
            yield f"{ASSETS_DIR}/{asset.filename} is missing. {cure}"


class SignatureGraph:
    """The part of a model that a request to one signature runs."""

    def __init__(self, model: Model, signature: Signature) -> None:
        self.model = model
        self.signature = signature
        fed = [spec.tensor for spec in signature.inputs.values()]
        self.nodes = model.index.needed_by((spec.tensor for spec in signature.outputs.values()), fed)
        """The nodes of the main graph that run."""

    @cached_property
    def ops(self) -> set[str]:
        """The kinds of op that run, inside functions too."""
        return self.model.index.ops_run_by(self.nodes.values())

    def faults(self) -> Iterator[str]:
        """Yield the reasons why every request would fail."""
        model = self.model
        inputs = self.signature.inputs.values()
        loading = model.loading_nodes.values()
        specs = (*inputs, *self.signature.outputs.values())
        tensors = [spec.tensor for spec in specs if spec.tensor]
        absent = [tensor for tensor in tensors if node_name(tensor) not in model.index.nodes]
        if absent:
            yield f"the graph lacks {some_of(absent)}, which its signature names. Save the model again."
        all_ops = self.ops | model.index.ops_run_by(loading)
        python_ops = sorted(all_ops.intersection(_PYTHON_OPS))
        if python_ops:
            yield (
                f"the model calls Python ({some_of(python_ops)}), which a server cannot run. Replace each "
                "tf.py_function and tf.numpy_function with TensorFlow ops, and save it again."
            )
        unrestored = sorted(variable_names(self.nodes.values()) - variable_names(loading))
        if unrestored:
            cure = "Save a Keras 3 model with model.export(path), not with tf.saved_model.save."
            if model.frozen:
                cure = "Freeze the variables into constants, or give a SavedModel."
            yield (
                f"the model reads {counted(len(unrestored), 'variable')} that loading never restores "
                f"({some_of(unrestored, 3)}), so every request would fail. {cure}"
            )
        unfed = some_of(name for name, node in self.nodes.items() if node.op == "Placeholder")
        if unfed and all(spec.tensor for spec in inputs):
            yield f"the outputs need {unfed}, which no input feeds. Save the model with all its inputs."

    @property
    def is_random(self) -> bool:
        """Whether a random op runs. Keras's `model.export()` silently leaves augmentation layers on."""
        return any(map(_RANDOM_OP.match, self.ops))

    @property
    def is_always_random(self) -> bool:
        """Whether it is random, and has no input such as `keep_prob` that could switch that off.

        In an export, such an input has become a constant that tfprep added and the model's nodes read.
        """
        if not self.is_random or any(spec.shape == () for spec in self.signature.inputs.values()):
            return False
        added = {name: node for name, node in self.nodes.items() if name.startswith(f"{PREFIX}/")}
        constants = {name for name, node in added.items() if node.op == "Const"}
        model_nodes = (node for name, node in self.nodes.items() if name not in added)
        return all(constants.isdisjoint(map(node_name, node.input)) for node in model_nodes)


def method_faults(signature: Signature) -> Iterator[str]:
    """Yield the ways in which a signature breaks the rules of its method."""
    if signature.method not in _OUTPUT_TYPES:
        return
    if list(signature.inputs) != ["inputs"]:
        yield f"{signature.method} needs one input, named inputs, and this has {listed(signature.inputs)}."
    types = _OUTPUT_TYPES[signature.method]
    have_right_types = all(types.get(name) == spec.dtype for name, spec in signature.outputs.items())
    if not signature.outputs or not have_right_types:
        wanted = " or ".join(f"{name} {dtype}" for name, dtype in types.items())
        yield f"{signature.method} gives {wanted}, and this gives {listed(signature.outputs)}."
    for name, spec in signature.outputs.items():
        if spec.shape is None:
            continue
        if signature.method == "classify" and len(spec.shape) != 2:
            yield f"{name} is {spec}, and classify needs [batch, k]."
        elif signature.method == "regress" and spec.shape[1:] not in ((), (1,), (None,)):
            yield f"{name} is {spec}, and regress needs [batch] or [batch, 1]."


def on_other_machines(devices: Iterable[str]) -> list[str]:
    """Return the devices that a single server does not have."""

    def is_local(device: str) -> bool:
        try:
            name = DeviceName.parse(device)
        except UsageError:
            return False
        return name.job in (None, "localhost") and not name.replica and not name.task

    return [device for device in devices if not is_local(device)]
