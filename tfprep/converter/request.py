"""The inputs, outputs and options of one conversion."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from tfprep.converter.encode.shards import toolchain
from tfprep.converter.options import ConvertOptions
from tfprep.converter.publish.depfile import check_depfile
from tfprep.converter.publish.guards import check_out
from tfprep.diagnostics import Diagnostic
from tfprep.errors import UsageError
from tfprep.runners.runner import RunnerOptions
from tfprep.sources.options import SourceOptions
from tfprep.storage.locate import locate
from tfprep.storage.location import Location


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
        places = [source for _, source in self.sources]
        places += [locate(folder) for folder in (self.reading.images, self.reading.masks) if folder]
        return places

    @property
    def source_key(self) -> str:
        """A digest of where the sources are."""
        return xxh3_64_hexdigest(ascii([str(place.absolute()) for place in self.places]).encode())

    def check_unreplaced(self, replaced: Collection[str], inputs: Iterable[str]) -> None:
        """Refuse a run that would replace a file that it reads. `replaced` are names in OUT."""
        out = self.out.absolute()
        for flag, file in ("--depfile", self.depfile), ("--lock", self.lock):
            if file and file.name in replaced and file.parent.absolute() == out:
                raise UsageError(f"{flag} {file} is a file of the dataset. Choose another name.")
        for place in map(locate, inputs):
            if place.name in replaced and place.parent == out and place.exists():
                raise UsageError(f"{place} is part of the source, and would be replaced. Choose another OUT.")

    def digest(self, diagnostics: Sequence[Diagnostic]) -> str:
        """Return a digest of all that decides the dataset and the depfile, apart from the inputs' content.

        `diagnostics` are those of reading the options. They are part of the digest, so that an up-to-date
        run does not repeat one whose cause has been fixed.
        """
        splits = [split for split, _ in self.sources]
        options = self.reading, self.options, tuple(diagnostics)
        depfile_paths = lock_path = None
        if self.depfile:  # It holds the paths as they were typed.
            depfile_paths = self.depfile, self.sources, self.out, self.other_inputs, os.getcwd()
        if self.lock:
            lock_path = self.lock, os.getcwd()
        key = toolchain(), splits, self.source_key, options, depfile_paths, lock_path
        return xxh3_128_hexdigest(ascii(key).encode())
