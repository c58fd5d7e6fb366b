"""What all targets share. A target describes a model to the plan, and then builds that plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tfprep.errors import DataError
from tfprep.exporter.plan.export_plan import ExportPlan
from tfprep.exporter.plan.input_plan import InputPlan
from tfprep.exporter.versions import VersionFiles
from tfprep.models.signature import ModelDescription, Signature, listed
from tfprep.runners.devices import DeviceName
from tfprep.storage.location import Location

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile


InputPlanner: TypeAlias = Callable[[ModelDescription], InputPlan]
"""Plans the inputs of a model, under the options of this export."""


@dataclass(frozen=True)
class Endpoints:
    """The part of a model that the user asked to serve."""

    signature: str | None = None
    input: str | None = None
    outputs: Sequence[str] = ()


@dataclass(frozen=True)
class ServingOptions:
    base: Location
    default: str | None
    keep_devices: Sequence[DeviceName]
    warmup: bool
    asset_extra: Mapping[str, Location]
    """The user's files, by their paths in a version. They replace a target's files at the same paths."""
    triton: bool = False


@dataclass(frozen=True)
class BuiltVersion:
    """A version that is ready to publish, with the details that `ExportResult` reports."""

    files: VersionFiles
    signatures: Mapping[str, Signature]
    serve_command: str
    """Empty if no server takes the version as it is. So is the curl command."""
    curl_command: Callable[[Location], str]
    """Takes the version's directory, which is known only after publishing."""
    warmup: str | None = None
    cleared_devices: Mapping[str, int] = field(default_factory=dict)
    kept_devices: Mapping[str, int] = field(default_factory=dict)
    base_files: Mapping[str, bytes] = field(default_factory=dict)
    """Files that all versions share, by their names in the base. They are written after the version."""
    smoke_test: Callable[[Location], None] | None = None
    """Sends the written version a request, and raises `DataError` unless it answers."""


class OpenModel(NamedTuple):
    """A model that a target has read. Without a model, its location and description are None."""

    location: Location | None
    """The model's own directory or file, which pruning must spare."""
    description: ModelDescription | None
    build: Callable[[ExportPlan, ServingOptions, "Profile | None"], BuiltVersion]
    """Builds the version without writing it. Raises `UsageError` for an option that cannot apply."""
    try_out: "Callable[[InputPlanner], OpenModel] | None" = None
    """Runs the model, and returns it with a corrected description. None if that would need TensorFlow."""


def already_exported(model: Location) -> DataError:
    return DataError(
        f"{model}: this is a tfprep export already, with its preprocessing built in. "
        "Give --model the trained model that it was made from; `tfprep inspect` shows its name."
    )


def require_used_input(model: Location, served: Signature, chosen: str | None) -> None:
    """Refuse outputs that need no input at all, or not the one that `--input` names."""
    is_chosen_unused = chosen is not None and chosen not in served.inputs
    if not served.inputs or is_chosen_unused:
        raise DataError(
            f"{model}: no output of {listed(served.outputs)} depends on {chosen or 'an input'}. "
            "Check --input and --output."
        )
