"""A trained model as a building block, for signatures that `tfprep.export` has no options for."""

from collections.abc import Mapping, Sequence

from tfprep.arguments import checked_arguments
from tfprep.errors import UsageError, some_of
from tfprep.exporter.plan.option_values import as_names
from tfprep.exporter.steps import fit_shape
from tfprep.exporter.targets import Endpoints
from tfprep.exporter.tensorflow.graph import Tensor
from tfprep.exporter.tensorflow.receivers import graph_of, named_tensors
from tfprep.exporter.tensorflow.splice import Splice, assemble, splice
from tfprep.exporter.tensorflow.trained_model import describe_model
from tfprep.exporter.versions import check_base, locate_extras, publish_version
from tfprep.models.savedmodel.model import read_model
from tfprep.models.savedmodel.nodes import node_name
from tfprep.models.signature import listed
from tfprep.protos.saved_model import SignatureDef
from tfprep.runners.devices import DeviceName
from tfprep.storage.locate import locate
from tfprep.storage.location import PathArg


class ServingModel:
    """A SavedModel or frozen graph. Call it once, on a receiver's features, and then save it."""

    @checked_arguments
    def __init__(
        self,
        model: PathArg,
        *,
        from_signature: str | None = None,
        input: str | None = None,
        output: str | Sequence[str] | None = None,
    ) -> None:
        self._model = read_model(locate(model))
        endpoints = Endpoints(from_signature, input, as_names(output))
        self._signature = describe_model(self._model, self._model.location.name, endpoints).signature
        self._joined: Splice | None = None

    def __call__(self, features: Tensor | Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the model's outputs. Features are named as its inputs, unless there is one of each."""
        if self._joined:
            raise UsageError("A graph holds the model once, and it has been called. Make a new ServingModel.")
        inputs = self._signature.inputs
        given = named_tensors(features, "features", "feature")
        graph_of(list(given.values()))
        if len(inputs) == len(given) == 1:
            given = dict(zip(inputs, given.values(), strict=True))
        for name, spec in inputs.items():
            if name not in given or given[name].dtype != spec.dtype:
                offered = some_of(f"{key} {tensor.dtype}" for key, tensor in given.items())
                raise UsageError(
                    f"The model takes {listed(inputs)}, and the features are {offered}. Rename or cast them."
                )
        feeds = {name: fit_shape(name, given[name], spec) for name, spec in inputs.items()}
        self._joined = splice(self._model, self._signature, feeds)
        return dict(self._joined.outputs)

    @checked_arguments
    def save(
        self,
        export_base: PathArg,
        signature_defs: Mapping[str, SignatureDef],
        *,
        keep_devices: str | Sequence[str] | None = None,
        version: int | None = None,
        asset_extra: Mapping[str, PathArg] | None = None,
    ) -> str:
        """Publish a new version with these signatures, as `tfprep.export` does, and return its directory."""
        if self._joined is None:
            raise UsageError("The model has no inputs yet. Call it on a receiver's features first.")
        are_signatures = all(isinstance(value, SignatureDef) for value in signature_defs.values())
        if not signature_defs or not are_signatures:
            raise UsageError("There are no signatures to save. Make them with build_all_signature_defs.")
        known = {node.name for node in self._joined.graph.main.nodes} | self._model.index.nodes.keys()
        for name, signature in signature_defs.items():
            tensors = (*signature.inputs.values(), *signature.outputs.values())
            if any(node_name(info.name) not in known for info in tensors):
                raise UsageError(
                    f"The signature {name} is from another receiver than the model was called on."
                )
        base = locate(export_base)
        check_base(base, version)
        devices = [DeviceName.parse(pattern) for pattern in as_names(keep_devices)]
        files, _, _ = assemble(self._joined, signature_defs, devices)
        return str(publish_version(base, files.adding(locate_extras(asset_extra)), version))
