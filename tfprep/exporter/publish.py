"""Puts a built version in its base: checks that it belongs there, writes it, and prunes older ones."""

from tfprep.diagnostics import warn
from tfprep.diagnostics.export import ServingWarning
from tfprep.errors import UsageError
from tfprep.exporter.gate import Gate
from tfprep.exporter.onnx.triton import CONFIG_FILE, FEWEST_VERSIONS, is_served_by_triton
from tfprep.exporter.targets import BuiltVersion, ServingOptions
from tfprep.exporter.versions import prune_versions, publish_version
from tfprep.models.card import CARD_NAME, EXTRA_DIR, Card
from tfprep.models.find import GRAPH_FILE, ONNX_FILE, versions
from tfprep.progress import Progress
from tfprep.storage.location import Location


def publish(
    built: BuiltVersion,
    card: Card,
    serving: ServingOptions,
    version: int | None,
    gate: Gate | None,
    progress: Progress | None,
) -> Location:
    """Write and check the version, then write the base's shared files. Return the version's directory."""
    _check_same_format(serving, built.files.graph_name)
    files = built.files.adding({f"{EXTRA_DIR}/{CARD_NAME}": card.to_bytes()})
    files = files.adding(serving.asset_extra)
    checks = []
    if built.smoke_test:
        checks.append(built.smoke_test)
    if gate:
        checks.append(gate.check)
    folder = publish_version(serving.base, files, version, progress, checks)
    for name, content in built.base_files.items():
        (serving.base / name).write_bytes(content)
    return folder


def prune(
    folder: Location,
    built: BuiltVersion,
    serving: ServingOptions,
    keep: int | None,
    *,
    spare: Location | None,
) -> tuple[str, ...]:
    """Apply `--keep` to the base of the new version in `folder`. Return the paths that were removed."""
    if not keep:
        return ()
    if serving.triton:
        keep = max(keep, FEWEST_VERSIONS)
    removed = prune_versions(folder, built.files.graph_name, keep, spare=spare)
    return tuple(map(str, removed))


def _check_same_format(serving: ServingOptions, graph_name: str) -> None:
    """Refuse a version that the base's Triton could not load. Warn if the newest has another format."""
    base = serving.base
    is_onnx = graph_name == ONNX_FILE
    if not serving.triton and is_served_by_triton(base):
        cure = "Add --triton" if is_onnx else "Give each format a base of its own"
        raise UsageError(
            f"{base} is set up for Triton, which could not load this version. "
            f"{cure}, or remove {base / CONFIG_FILE}."
        )
    existing = versions(base)
    if not existing:
        return
    _, newest = existing[-1]
    if is_onnx and (base / newest / GRAPH_FILE).is_file():
        warn(ServingWarning.BASE_OF_SAVED_MODELS, base=base)
    if not is_onnx and (base / newest / ONNX_FILE).is_file():
        warn(ServingWarning.BASE_OF_ONNX_MODELS, base=base)
