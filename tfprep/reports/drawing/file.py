"""The file that `--out` names."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import DrawingWarning
from tfprep.errors import UsageError, some_of
from tfprep.reports.drawing.document import Heading, Section
from tfprep.storage.location import Location


@dataclass(frozen=True)
class DrawingFile:
    """A PNG sheet or an HTML page, by the ending of its name. Making one checks the name, so do it early."""

    location: Location

    def __post_init__(self) -> None:
        if self._suffix not in (".png", ".html", ".htm"):
            raise UsageError(f"--out is {self.location}. Give a name that ends in .png or .html.")
        if self.location.is_dir():
            raise UsageError(f"--out is {self.location}, which is a directory. Give a file's name.")

    @property
    def _suffix(self) -> str:
        return posixpath.splitext(self.location.name)[1].lower()

    def write(self, heading: Heading, sections: Sequence[Section]) -> None:
        """Replace the file all at once."""
        from tfprep.reports.drawing.fonts import Fonts
        from tfprep.reports.drawing.page import write_page
        from tfprep.reports.drawing.sheet import draw_sheet

        if self._suffix != ".png":
            self.location.write_bytes(write_page(heading, sections), durable=False)
            return
        fonts = Fonts()
        self.location.write_bytes(draw_sheet(heading, sections, fonts), durable=False)
        if fonts.respelled:
            warn(DrawingWarning.NO_FONT, letters=some_of(sorted(fonts.respelled)))
