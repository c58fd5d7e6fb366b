"""Publishing staged shards, so that OUT always holds the old dataset, the new one, or no manifest.

1. Check that the old files can be replaced: on Windows, an open one cannot.
   List every file that is about to be written in the state, so that a later run knows that they are ours.
   Write the new memory file beside the old one.
2. Remove the manifest, and then the files that the new dataset does not keep.
3. Move in the new shards and the new memory file, and write the sidecars.
4. Write the new manifest.

Each step is synced before the next. A run that stops between 2 and 4 finds each shard staged or in place.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from xxhash import xxh3_128_hexdigest

from tfprep.converter.history.destination import Destination, PublishState
from tfprep.converter.history.last_run import LastRun
from tfprep.converter.publish.staging import StagedShards
from tfprep.converter.result import DatasetContents
from tfprep.dataset import layout
from tfprep.dataset.report import format_report
from tfprep.dataset.sidecars import dataset_files, sidecars
from tfprep.records.index import format_index
from tfprep.storage.location import Location, for_each


def commit(
    destination: Destination,
    staged: StagedShards,
    contents: DatasetContents,
    state: PublishState,
    memory: LastRun,
) -> bool:
    """Publish the dataset and record its files in `state`. Return whether the dataset changed."""
    root = destination.root
    manifest = contents.manifest.to_bytes()
    files = dataset_files(contents.manifest)
    keys = {file: receipt.key for file, receipt in staged.receipts.items()}
    arriving = [file for file, key in keys.items() if file in staged.workers or key in destination.staged]
    obsolete = destination.owned - set(files)
    leaving = obsolete.union(arriving).intersection(destination.present)
    has_changes = bool(arriving or leaving) or manifest != destination.manifest_bytes

    if has_changes:
        kept_shards = set(keys) - leaving
        for name in sorted(destination.owned.intersection(destination.present) - kept_shards):
            (root / name).require_replaceable()

    claimed = dict.fromkeys([*files, *sorted(destination.owned)]) | dict(destination.state.stamps)
    PublishState(claimed, destination.state.keys).write(destination.state_file)
    memory.write(destination.next_memory_file)
    if has_changes:
        (root / layout.MANIFEST).remove()
        root.sync()
        for_each(root, sorted(leaving), lambda name: (root / name).remove())
        for_each(root, arriving, lambda file: destination.staged_file(keys[file]).move_to(root / file))
    destination.next_memory_file.move_to(destination.memory_file)
    _write_sidecars(root, staged, contents)
    _write_checksum(root / layout.CHECKSUM, manifest)
    (root / layout.DAMAGED).write_bytes(b"")
    destination.scratch.remove_tree()
    destination.drafts.remove_tree()
    destination.forget_all_but(set(keys.values()))
    root.sync()

    state = replace(
        state, stamps=_stamps(destination, files), keys=keys, manifest=xxh3_128_hexdigest(manifest)
    )
    state.write(destination.state_file)
    (root / layout.MANIFEST).write_bytes(manifest)
    root.sync()
    return has_changes


def _write_sidecars(root: Location, staged: StagedShards, contents: DatasetContents) -> None:
    def write_index(file: str) -> None:
        (root / layout.index_name(file)).write_bytes(format_index(staged.receipts[file].stats.record_sizes))

    if contents.manifest.compression == "none":
        for_each(root, sorted(staged.receipts), write_index)
        (root / layout.INDEX_DIR).sync()
    elif (root / layout.INDEX_DIR).is_dir():
        (root / layout.INDEX_DIR).remove()
    files = {**sidecars(contents.manifest), layout.REPORT: format_report(contents.notes)}
    for name, content in files.items():
        (root / name).write_bytes(content)


def _write_checksum(file: Location, manifest: bytes) -> None:
    """Write the manifest's digest if it has changed. Otherwise Make would train again for nothing."""
    content = f"{xxh3_128_hexdigest(manifest)}\n".encode()
    if not file.is_file() or file.read_bytes() != content:
        file.write_bytes(content)


def _stamps(destination: Destination, files: Iterable[str]) -> Mapping[str, int | None]:
    present = destination.list_files()
    return {name: present[name].stamp if name in present else None for name in files}
