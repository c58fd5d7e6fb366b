"""One conversion: check whether anything changed, then plan, stage and commit."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from tfprep.converter.encode.records import NoValueRangeError, encode_chunk
from tfprep.converter.encode.shards import refuse_rejections
from tfprep.converter.history.decisions import Decisions, History
from tfprep.converter.history.destination import Destination, PublishState
from tfprep.converter.history.drafts import DraftFolder
from tfprep.converter.history.last_run import LastRun
from tfprep.converter.history.receipts import UNREADABLE
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.class_warnings import warn_of_missing_classes
from tfprep.converter.plan.planner import ConvertPlan, make_plan
from tfprep.converter.plan.recall import with_locked_shares
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.plan.value_range import (
    earlier_range,
    report_decoding,
    with_known_range,
    with_measured_range,
    with_scaled_arrays,
)
from tfprep.converter.publish.commit import commit
from tfprep.converter.publish.depfile import write_depfile
from tfprep.converter.publish.guards import check_names
from tfprep.converter.publish.remembering import remember, update_lock
from tfprep.converter.publish.staging import StagedShards, stage_shards
from tfprep.converter.request import ConvertRequest
from tfprep.converter.result import (
    Conversion,
    DatasetContents,
    EmptySplitError,
    Findings,
    add_up,
    count_kept,
    forecast,
)
from tfprep.dataset import layout
from tfprep.dataset.sidecars import dataset_files
from tfprep.diagnostics import Diagnostic, repeat
from tfprep.diagnostics.convert import is_of_change
from tfprep.errors import DataError
from tfprep.progress import Progress
from tfprep.runners.memory import keep_freed_memory
from tfprep.runners.runner import Runner, RunnerOptions, open_runner
from tfprep.schema.table import SCHEMAS
from tfprep.sources.model import Source
from tfprep.sources.opening.inputs import Inputs
from tfprep.sources.read import read_source
from tfprep.storage.locate import locate
from tfprep.storage.location import Location

if TYPE_CHECKING:
    from tfprep.converter.history.lock_file import LockFile


class ConvertRun:
    """Carries out one request.

    `stack` closes whatever the run opens. `diagnostics` is the list that `warn` appends to.
    """

    def __init__(
        self,
        request: ConvertRequest,
        progress: Progress | None,
        stack: ExitStack,
        diagnostics: Sequence[Diagnostic],
    ) -> None:
        self._request = request
        self._digest = request.digest(diagnostics)
        self._diagnostics = diagnostics
        self._progress = progress
        self._destination = Destination(request.out)
        self._stack = stack
        self._claimed = False
        self._runner: Runner | None = None
        outputs = [place for place in (request.out, request.depfile, request.lock) if place]
        self._inputs = Inputs(lambda: self._scratch, outputs, progress, self._start_workers)

    def dry_run(self) -> Conversion:
        """Plan on this machine, and write nothing."""
        runner = self._stack.enter_context(open_runner(RunnerOptions(self._request.running.workers), ()))
        plan = self._plan(runner)
        contents = forecast(plan)
        warn_of_missing_classes(contents.manifest, plan.classes.vacant)
        return Conversion(
            str(self._request.out),
            contents.manifest,
            Findings.of(plan, contents),
            tuple(self._diagnostics),
            dry_run=True,
            kept=count_kept(plan),
        )

    def execute(self) -> Conversion:
        """Write the dataset, unless it is up to date."""
        request = self._request
        destination = self._destination
        confirm_claim = self._stack.enter_context(destination.claimed())
        self._claimed = True
        conversion = self._unchanged()
        if conversion:
            destination.drafts.remove_tree()
            (request.out / layout.MANIFEST).touch()
            return conversion
        with open_runner(request.running, self._shared_places(), self._progress) as runner:
            self._runner = runner
            plan = self._plan(runner)
            try:
                staged = self._stage(plan, runner)
            except NoValueRangeError:
                plan = with_measured_range(plan)
                staged = self._stage(plan, runner)
        report_decoding(plan, staged.receipts.values())
        contents = self._add_up(plan, staged)
        confirm_claim()
        return self._publish(plan, staged, contents)

    def _stage(self, plan: ConvertPlan, runner: Runner) -> StagedShards:
        keep_freed_memory()
        fail = self._request.options.on_bad == "fail"
        return stage_shards(plan, self._destination, runner, stop_at_rejection=fail, progress=self._progress)

    def _add_up(self, plan: ConvertPlan, staged: StagedShards) -> DatasetContents:
        if not all(receipt.stats.sizes.all() for receipt in staged.receipts.values()):
            self._refuse_changed_inputs()
        try:
            contents = add_up(plan, staged.receipts, self._request.options.on_bad)
        except EmptySplitError:
            useful = (receipt.key for receipt in staged.receipts.values() if receipt.stats.sizes.any())
            self._destination.forget_all_but({*useful, *self._destination.state.keys.values()})
            raise
        warn_of_missing_classes(contents.manifest, plan.classes.vacant)
        return contents

    def _publish(self, plan: ConvertPlan, staged: StagedShards, contents: DatasetContents) -> Conversion:
        request = self._request
        memory = remember(plan, staged, contents.manifest)
        if self._lock:  # Before the manifest, which Make must find newer.
            update_lock(self._lock, plan, memory)
            self._inputs.fingerprint(self._lock.file)
        if request.depfile:
            self._write_depfile(request.depfile, plan)
        findings = Findings.of(plan, contents)
        is_final = UNREADABLE not in findings.reasons["rejected"]  # Otherwise the next run tries again.
        state = PublishState(
            request=self._digest if is_final else "",
            inputs=self._inputs.fingerprints(),
            findings=asdict(findings),
            diagnostics=[diagnostic for diagnostic in self._diagnostics if not is_of_change(diagnostic)],
        )
        changed = commit(self._destination, staged, contents, state, memory)
        return Conversion(
            str(request.out),
            contents.manifest,
            findings,
            tuple(self._diagnostics),
            up_to_date=is_final and not changed,
            placement=staged.workers,
            kept=count_kept(plan, staged.receipts),
            reused=staged.reused,
        )

    def _start_workers(self, images: int) -> None:
        """Let workers load their code while the source is read. Each needs an image to be of use."""
        if self._runner:
            self._runner.warm_up(encode_chunk.__module__, most=images)

    def _unchanged(self) -> Conversion | None:
        """Return the last run's result, if it is still valid. This lists the source, but reads no file."""
        destination = self._destination
        state = destination.state
        if state.request != self._digest or not destination.is_as_published():
            return None
        for place, fingerprint in state.inputs.items():
            if self._inputs.fingerprint(locate(place)) != fingerprint:
                return None
        manifest = destination.read_manifest()
        if manifest is None:
            return None
        repeat(state.diagnostics)
        findings = Findings(**state.findings)
        return Conversion(
            str(destination.root),
            manifest,
            findings,
            tuple(self._diagnostics),
            up_to_date=True,
            kept={name: manifest.splits[name].records for name in findings.divided},
            reused=manifest.records,
        )

    def _plan(self, runner: Runner) -> ConvertPlan:
        request = self._request
        lock = self._lock.decisions if self._lock else None
        source, options = self._read(with_locked_shares(request.options, lock), runner)
        last = LastRun.of(self._destination)
        is_replaced = request.overwrite and (last is None or last.decisions.source != request.source_key)
        old_manifest = None if is_replaced else self._destination.old_manifest
        locked_recipe = self._lock.recipe if self._lock else None
        old_range = earlier_range(locked_recipe, old_manifest, options)
        cache = last.cache if last else None
        survey = partial(SampleSurvey, cache=cache, runner=runner, progress=self._progress)
        source, value_range = with_scaled_arrays(source, options, old_range, survey)
        in_out = self._decisions_in_out(last, source, options)
        history = History(in_out, lock, self._drafts(), request.source_key, request.overwrite)
        plan = make_plan(source, options, history, survey)
        is_inherited = old_range is not None and options.recipe.value_range is None
        plan = with_known_range(plan, value_range, is_inherited=is_inherited)
        if options.on_bad == "fail":
            refuse_rejections(plan.notes)
        elif options.on_bad == "auto" and plan.notes:
            from tfprep.converter.budget import refuse_losses

            refuse_losses(plan)
        planned = forecast(plan).manifest
        files = dataset_files(planned)
        check_names(request.out, files)
        request.check_unreplaced({*files, *self._destination.owned}, self._inputs.fingerprints())
        self._destination.check_replaceable(planned, overwrite=request.overwrite)
        return plan

    def _read(self, options: ConvertOptions, runner: Runner) -> tuple[Source, ConvertOptions]:
        """Return the source, and the options with the values that the source decides filled in."""
        source = read_source(self._request.sources, self._request.reading, self._inputs)
        if any(part.origin for part in source.parts):  # Only records need protobuf, which is slow to import.
            from tfprep.converter.plan.from_records import resolve_records

            source, options = resolve_records(source, options, self._request.reading)
        draws_masks = options.schema and SCHEMAS[options.schema].roles.mask
        has_legends = any(part.mask_legend for part in source.parts)  # Masks in records have them already.
        if (draws_masks or source.has_masks) and not has_legends:
            from tfprep.converter.plan.masks import label_masks

            source, options = label_masks(source, options, runner, self._progress)
        return source, options

    def _decisions_in_out(self, last: LastRun | None, source: Source, options: ConvertOptions) -> Decisions:
        decisions = last.decisions if last else Decisions(str(self._request.out))
        if self._destination.old_manifest is None or decisions.is_enough_for(options):
            return decisions
        from tfprep.converter.history.old_records import fill_from_records

        return fill_from_records(decisions, self._destination, options, source.parts)

    def _drafts(self) -> DraftFolder:
        """Return the folder of drafts. It is read-only in a dry run or with `--limit`: few would be used."""
        destination = self._destination
        is_writable = self._claimed and not self._request.options.limit
        folder = destination.drafts if self._works_in_out or not is_writable else self._scratch / "drafts"
        return DraftFolder(folder.absolute(), destination.fingerprint_file.absolute(), is_writable)

    @cached_property
    def _lock(self) -> "LockFile | None":
        if self._request.lock is None:
            return None
        from tfprep.converter.history.lock_file import LockFile

        return LockFile(self._request.lock)

    def _refuse_changed_inputs(self) -> None:
        """Raise if an input changed during the run: a changed archive makes sound images look damaged."""
        for place, before in self._inputs.fingerprints().items():
            if self._inputs.fingerprint(locate(place)) != before:
                raise DataError(f"{place} changed while it was being read. Run convert again.")

    def _shared_places(self) -> Iterator[Location]:
        """Yield what a cluster's workers must find: the sources, and a new file that proves OUT is shared."""
        proof = self._destination.scratch / os.urandom(8).hex()
        proof.write_bytes(b"", durable=False)
        yield proof.absolute()
        for place in self._request.places:
            if place.exists():
                yield place.absolute()

    def _write_depfile(self, depfile: Location, plan: ConvertPlan) -> None:
        out = Path(str(self._request.out))
        inputs = [*self._request.other_inputs, self._request.lock]
        option_files = (place.local_path for place in inputs if place and place.local_path)
        shards = (out / shard.file for shard in plan.shards)
        prerequisites = chain(self._inputs.dependencies(), option_files, [out / layout.DAMAGED], shards)
        write_depfile(depfile, out / layout.MANIFEST, prerequisites)
        self._inputs.fingerprint(depfile)  # So that a run which finds it gone writes it again.

    @property
    def _works_in_out(self) -> bool:
        """Whether working files go in OUT. They do where possible, since /tmp is often small or in memory."""
        return self._claimed and bool(self._request.out.local_path or self._request.running.scheduler)

    @cached_property
    def _scratch(self) -> Location:
        if self._works_in_out:
            return self._destination.scratch.absolute()
        return locate(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="tfprep-")))
