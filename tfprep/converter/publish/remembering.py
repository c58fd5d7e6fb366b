"""What a run leaves for later ones: its memory, its fingerprints, and the lock file."""

from typing import TYPE_CHECKING

import numpy as np

from tfprep.converter.history.decisions import Decisions, SampleKeys
from tfprep.converter.history.last_run import LastRun, dataset_key
from tfprep.converter.plan.class_renames import known_classes
from tfprep.converter.plan.planner import ConvertPlan
from tfprep.converter.publish.staging import StagedShards
from tfprep.dataset.manifest import Manifest

if TYPE_CHECKING:
    from tfprep.converter.history.lock_file import LockFile


def remember(plan: ConvertPlan, staged: StagedShards, manifest: Manifest) -> LastRun:
    """Return the `LastRun` to commit. The fingerprints are only a cache, so they are written right away."""
    survey = plan.survey
    splitter = plan.splitter
    positions = []
    for shard in plan.shards:
        stats = staged.receipts[shard.file].stats
        survey.add_digests(shard.samples, stats.digests)
        positions.append(shard.samples.order[stats.sizes > 0])
    stored = survey.samples[np.concatenate(positions)]
    rows = splitter.present() + splitter.absent(for_lock=False) if splitter else None
    if rows and plan.fingerprints:
        plan.fingerprints.only(rows.digests).write(plan.history.drafts.remembered)
    digests = survey.known_digests(plan.chosen)
    decisions = Decisions(
        classes=known_classes(plan.chosen, digests, plan.remembered_classes, plan.source_numbers),
        assignments=rows,
        stored=SampleKeys(survey.file_name_keys[stored.order], survey.known_digests(stored)),
        source=plan.history.source,
        split_sizes={name: manifest.splits[name].records for name in plan.splits},
    )
    return LastRun(dataset_key(manifest), survey.cache(), decisions)


def update_lock(lock: "LockFile", plan: ConvertPlan, memory: LastRun) -> None:
    from tfprep.converter.history.lock_file import DividedSamples

    splitter = plan.splitter
    divided = None
    if splitter:
        names = splitter.samples.each_name()
        divided = DividedSamples(names, splitter.present(), splitter.absent(for_lock=True))
    lock.update(memory.decisions.classes, divided, plan.manifest.recipe)
