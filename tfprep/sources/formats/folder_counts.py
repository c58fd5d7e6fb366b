"""Tells where in a tree of folders the images lie."""

from dataclasses import dataclass

import numpy as np

from tfprep.sources.opening.listing import Listing, some_start_as_images
from tfprep.sources.opening.names import name_of
from tfprep.sources.opening.text import composed


def folder_name(path: str) -> str:
    return composed(name_of(path))


@dataclass(frozen=True)
class FolderCounts:
    """Counts images by folder. A folder is *filled* if an image lies anywhere below it."""

    listing: Listing

    def filled(self, folder: str) -> list[str]:
        """Return the folders directly in `folder` that have images somewhere in them."""
        tree = self.listing.tree
        return [path for path in tree.children(folder) if self.count(tree.below(path))]

    def filled_names(self, folder: str) -> list[str]:
        return list(map(folder_name, self.filled(folder)))

    def is_flat(self, folder: str) -> bool:
        """Return whether most of a folder's images lie directly in it."""
        everything = self.count(self.listing.tree.below(folder))
        return 2 * self.direct_count(folder) > everything or not self.filled(folder)

    def direct_count(self, folder: str) -> int:
        return self.count(self.listing.tree.folders[folder])

    def count(self, rows: range) -> int:
        """Estimate how many of these files are images: by name, or by content if no name says so."""
        window = slice(rows.start, rows.stop)
        named = int(np.count_nonzero(self.listing.is_image[window]))
        if named:
            return named
        if rows and some_start_as_images(self.listing.tree.files.take(window)):
            return len(rows)
        return 0
