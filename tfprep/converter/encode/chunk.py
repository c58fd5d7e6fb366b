"""The samples that one worker encodes, and the digest of all that decides their records."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from xxhash import xxh3_128

from tfprep.converter.encode.settings import EncodeSettings
from tfprep.converter.history.drafts import Drafts
from tfprep.converter.history.image_cache import ImageCache
from tfprep.converter.selection import Selection
from tfprep.schema.labels import Label


@dataclass(frozen=True)
class SampleChunk:
    """Detached samples, with everything needed to encode them."""

    settings: EncodeSettings
    samples: Selection
    classes: Mapping[str, Label]
    cached: ImageCache | None = None
    drafts: Drafts | None = None
    """`cached` and `drafts` only save work. They change no byte of the result."""

    @classmethod
    def of(cls, settings: EncodeSettings, samples: Selection, classes: Mapping[str, Label]) -> Self:
        """Return a chunk with only the classes that these samples have: a dataset may have a million."""
        labels = {label for part in samples.parts for label in part.labels.names()}
        return cls(settings, samples, {label: classes[label] for label in sorted(labels) if label in classes})

    def __getitem__(self, rows: slice) -> Self:
        chunk = self.of(self.settings, self.samples[rows].detached(), self.classes)
        cached = self.cached[rows] if self.cached else None
        drafts = self.drafts[rows] if self.drafts else None
        return replace(chunk, cached=cached, drafts=drafts)

    def identity(self) -> bytes:
        """Return a digest of all that decides the records' bytes, from the listing alone."""
        state = xxh3_128(ascii((self.settings, self.classes)).encode())
        state.update(self.samples.order.tobytes())
        for part in self.samples.parts:
            for items in part.items, part.masks:
                if items:
                    state.update(items.identity())
            for numbers in part.labels.codes, part.ids, part.drawn_sizes:
                state.update(b"" if numbers is None else numbers.tobytes())
            state.update(ascii((part.labels.sets, part.extras, part.mask_legend)).encode())
            if part.objects:
                for piece in part.objects.contents():
                    state.update(piece)
        return state.digest()
