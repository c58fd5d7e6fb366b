"""One conversion: check whether anything changed, then plan, tasks and commit."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from xxhash import xxh3_128_hexdigest

from tfprep.converter.budget import refuse_losses
from tfprep.converter.encode.records import encode_chunk
from tfprep.converter.encode.shards import refuse_rejections, toolchain
from tfprep.converter.history.assignments import History
from tfprep.converter.history.destination import Destination, PublishState
from tfprep.converter.history.last_run import LastRun, dataset_key, decisions_in_out
from tfprep.converter.history.receipts import UNREADABLE
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.class_warnings import warn_of_missing_classes
from tfprep.converter.plan.planner import ConvertPlan, make_plan
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.publish.commit import commit
from tfprep.converter.publish.depfile import check_depfile, write_depfile
from tfprep.converter.publish.guards import (
    check_emptied_folders,
    check_links,
    check_names,
    check_out,
    filled_folders,
)
from tfprep.converter.publish.staging import StagedShards, stage_shards
from tfprep.converter.result import Conversion, EmptySplitError, Findings, add_up, count_kept, forecast
from tfprep.dataset import layout
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.sidecars import dataset_files
from tfprep.diagnostics import Diagnostic, repeat, warn
from tfprep.diagnostics.convert import ChangeWarning
from tfprep.errors import DataError, UsageError
from tfprep.progress import Progress
from tfprep.runners.runner import Runner, RunnerOptions, open_runner
from tfprep.schema.table import SCHEMAS
from tfprep.sources.opening.inputs import Inputs
from tfprep.sources.options import SourceOptions
from tfprep.sources.read import read_source
from tfprep.storage.locate import locate
from tfprep.storage.location import Location

if TYPE_CHECKING:
    from tfprep.converter.history.lock_file import LockFile

_WORRYING_SHARE = 0.75


@dataclass(frozen=True)
class ConvertRequest:
    sources: Sequence[tuple[str | None, Location]]
    out: Location
    reading: SourceOptions
    options: ConvertOptions
    running: RunnerOptions
    overwrite: bool
    depfile: Location | None
    lock: Location | None
    other_inputs: Sequence[Location]
    """Files that the options were read from."""

    def __post_init__(self) -> None:
        if self.depfile:
            check_depfile(self.depfile, self.out)
            if self.lock and self.lock.absolute() == self.depfile.absolute():
                raise UsageError(f"--lock and --depfile both name {self.lock}. Give each a file of its own.")
        check_out(self.out, self.places, overwrite=self.overwrite)

    @property
    def places(self) -> list[Location]:
        """The sources, `--images` and `--masks`."""
        beside = filter(None, [self.reading.images, self.reading.masks])
        return [*(source for _, source in self.sources), *map(locate, beside)]

    def digest(self, diagnostics: Sequence[Diagnostic]) -> str:
        """Return a digest of all that decides the dataset and the depfile, apart from the inputs' content.

        `diagnostics` are those of reading the options. They count, so that none is repeated once it is cured.
        """
        splits = [split for split, _ in self.sources]
        places = [str(place.absolute()) for place in self.places]
        spelled = self.depfile and (self.depfile, self.sources, self.out, self.other_inputs, os.getcwd())
        lock = self.lock and (self.lock, os.getcwd())
        decisive = toolchain(), splits, places, self.reading, self.options, tuple(diagnostics), spelled, lock
        return xxh3_128_hexdigest(ascii(decisive).encode())


class ConvertRun:
    """Carries out one request. `stack` closes whatever it opens, and `diagnostics` is being collected."""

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
        ours = [request.out, *filter(None, [request.depfile, request.lock])]
        self._inputs = Inputs(lambda: self._scratch, ours, self._on_input)

    def rehearse(self) -> Conversion:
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

    def perform(self) -> Conversion:
        request, destination = self._request, self._destination
        confirm_claim = self._stack.enter_context(destination.claimed())
        self._claimed = True
        if conversion := self._unchanged():
            (request.out / layout.MANIFEST).touch()
            return conversion
        with open_runner(request.running, self._must_see(), self._progress) as runner:
            self._runner = runner
            plan = self._plan(runner)
            fail = request.options.on_bad == "fail"
            staged = stage_shards(plan, destination, runner, stop_at_rejection=fail, progress=self._progress)
        if not all(receipt.stats.sizes.all() for receipt in staged.receipts.values()):
            self._refuse_changed_inputs()
        try:
            contents = add_up(plan, staged.receipts, request.options.on_bad)
        except EmptySplitError:
            useful = (receipt.key for receipt in staged.receipts.values() if receipt.stats.sizes.any())
            destination.forget_all_but({*useful, *destination.state.keys.values()})
            raise
        warn_of_missing_classes(contents.manifest, plan.classes.vacant)
        memory = self._remembered(plan, staged, contents.manifest)
        confirm_claim()
        if self._lock:  # Before the manifest, which Make must find newer.
            self._update_lock(self._lock, plan)
        if request.depfile:
            self._write_depfile(request.depfile, plan)
        findings = Findings.of(plan, contents)
        is_final = UNREADABLE not in findings.reasons["rejected"]  # Otherwise the next run tries again.
        state = PublishState(
            request=self._digest if is_final else "",
            inputs=self._inputs.fingerprints(),
            findings=asdict(findings),
            diagnostics=[it for it in self._diagnostics if it.code not in ChangeWarning.__members__],
        )
        changed = commit(destination, staged, contents, state, memory)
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

    def _on_input(self, step: str, done: int, total: int | None) -> None:
        """Pass progress on. Only a long listing reports any, so the workers can start while it goes on."""
        if step == "listing" and self._runner:
            self._runner.warm_up(encode_chunk.__module__)
        if self._progress:
            self._progress(step, done, total)

    def _unchanged(self) -> Conversion | None:
        """The last run's result, if it still stands. This lists the source, and reads none of it."""
        destination, state = self._destination, self._destination.state
        if state.request != self._digest or not destination.is_as_published():
            return None
        if any(self._inputs.fingerprint(locate(place)) != known for place, known in state.inputs.items()):
            return None
        if (manifest := destination.read_manifest()) is None:
            return None
        repeat(state.diagnostics)
        divided = self._request.options.fractions
        kept = {name: split.records for name, split in manifest.splits.items() if name in divided}
        return Conversion(
            str(destination.root),
            manifest,
            Findings(**state.findings),
            tuple(self._diagnostics),
            up_to_date=True,
            kept=kept,
            reused=manifest.records,
        )

    def _plan(self, runner: Runner) -> ConvertPlan:
        request = self._request
        lock = self._lock.decisions if self._lock else None
        source = read_source(request.sources, request.reading, self._inputs)
        options = request.options
        if any(part.origin for part in source.parts):  # Only records need protobuf, which is slow to import.
            from tfprep.converter.plan.from_records import settle_records

            source, options = settle_records(source, options)
        draws_masks = options.schema and SCHEMAS[options.schema].roles.mask
        has_masks = any(part.masks is not None for part in source.parts)
        if (draws_masks or has_masks) and not source.mask_legend:  # Those of records have been read.
            from tfprep.converter.plan.masks import label_masks

            source, options = label_masks(source, options, runner, self._progress)
        cache = self._last.cache if self._last else None
        survey = partial(SampleSurvey, cache=cache, runner=runner, progress=self._progress)
        history = History(decisions_in_out(self._destination, self._last, options, source.parts), lock)
        plan = make_plan(source, options, history, survey)
        if request.options.on_bad == "fail":
            refuse_rejections(plan.notes)
        elif request.options.on_bad == "auto" and plan.notes:
            refuse_losses(plan)
        planned = forecast(plan).manifest
        files = dataset_files(planned)
        check_names(request.out, files)
        check_links(self._destination, self._last, self._inputs.broken_links(), planned)
        self._check_shrinkage(plan, planned)
        self._refuse_replacing_inputs({*files, *self._destination.owned})
        self._destination.check_replaceable(planned, overwrite=request.overwrite)
        return plan

    @cached_property
    def _lock(self) -> "LockFile | None":
        if self._request.lock is None:
            return None
        from tfprep.converter.history.lock_file import LockFile

        return LockFile(self._request.lock)

    @cached_property
    def _last(self) -> LastRun | None:
        return LastRun.of(self._destination)

    def _check_shrinkage(self, plan: ConvertPlan, planned: Manifest) -> None:
        """Warn if over a quarter of the records are gone, since a missing drive looks like deleted files.

        Samples that the options now leave out are not gone. Those that they left out before hide no loss.
        """
        old, findings = self._destination.old_manifest, self._destination.state.findings
        newly_left_out = max(0, sum(plan.left_out.values()) - sum(findings.get("left_out", {}).values()))
        before, now = old.records if old else 0, planned.records + newly_left_out
        if now >= _WORRYING_SHARE * before:
            return
        if not self._request.overwrite:
            check_emptied_folders(self._destination, self._last, self._inputs, before, now)
        warn(ChangeWarning.SOURCE_SHRANK, out=self._request.out, before=before, now=now)

    def _refuse_changed_inputs(self) -> None:
        """Images are not to blame for their rejection if the archive that holds them changed meanwhile."""
        for place, before in self._inputs.fingerprints().items():
            if self._inputs.fingerprint(locate(place)) != before:
                raise DataError(f"{place} changed while it was being read. Run convert again.")

    def _remembered(self, plan: ConvertPlan, staged: StagedShards, manifest: Manifest) -> LastRun:
        for shard in plan.shards:
            plan.survey.note_digests(shard.samples, staged.receipts[shard.file].stats.digests)
        rows = plan.splitter.present() + plan.splitter.absent(for_lock=False) if plan.splitter else None
        links = self._inputs.broken_links()
        folders = filled_folders(self._inputs)
        return LastRun(dataset_key(manifest), manifest.class_list, links, plan.survey.cache(), rows, folders)

    def _refuse_replacing_inputs(self, replaced: set[str]) -> None:
        out = self._request.out.absolute()
        for flag, file in ("--depfile", self._request.depfile), ("--lock", self._request.lock):
            if file and file.name in replaced and file.parent.absolute() == out:
                raise UsageError(f"{flag} {file} is a file of the dataset. Choose another name.")
        for place in map(locate, self._inputs.fingerprints()):
            if place.name in replaced and place.parent == out and place.exists():
                raise UsageError(f"{place} is part of the source, and would be replaced. Choose another OUT.")

    def _must_see(self) -> Iterator[Location]:
        """Yield what a cluster's workers must find: the sources, and a new file that proves OUT is shared."""
        proof = self._destination.scratch / os.urandom(8).hex()
        proof.write_bytes(b"", durable=False)
        yield proof.absolute()
        for place in self._request.places:
            if place.exists():
                yield place.absolute()

    def _update_lock(self, lock: "LockFile", plan: ConvertPlan) -> None:
        from tfprep.converter.history.lock_file import DividedSamples

        splitter, divided = plan.splitter, None
        if splitter:
            names = splitter.samples.each_name()
            divided = DividedSamples(names, splitter.present(), splitter.absent(for_lock=True))
        lock.update(plan.locked_classes, divided)
        self._inputs.fingerprint(lock.file)

    def _write_depfile(self, depfile: Location, plan: ConvertPlan) -> None:
        out = Path(str(self._request.out))
        inputs = [*self._request.other_inputs, self._request.lock]
        others = (place.local_path for place in inputs if place and place.local_path)
        own = (out / name for name in [layout.DAMAGED, *(shard.file for shard in plan.shards)])
        write_depfile(depfile, out / layout.MANIFEST, chain(self._inputs.dependencies(), others, own))
        self._inputs.fingerprint(depfile)  # So that a run which finds it gone writes it again.

    @cached_property
    def _scratch(self) -> Location:
        """A directory for unpacking. It is in OUT where possible, since /tmp is often small or in memory."""
        if self._claimed and (self._request.out.local_path or self._request.running.scheduler):
            return self._destination.scratch.absolute()
        return locate(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="tfprep-")))
