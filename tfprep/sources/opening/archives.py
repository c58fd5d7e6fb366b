"""Recognises zip and tar files, and lists their members as a tree."""

import re
from typing import Literal

from tfprep.dataset.splits import is_split_word
from tfprep.errors import DataError
from tfprep.sources.opening.inputs import Inputs
from tfprep.sources.opening.names import ARCHIVE_ENDING, WORKBOOK_ENDING, name_of
from tfprep.sources.opening.unpack import plain_head
from tfprep.storage.files import File
from tfprep.storage.tree import Tree


def open_archive(file: File, where: str, inputs: Inputs) -> Tree | None:
    """Return the members of a file, or None if it is not an archive."""
    kind = _archive_kind(file, where) if file.size else None
    if kind is None:
        return None
    inputs.use(file)
    span = inputs.unpacker.span(file, where, remote=True)
    if kind == "zip":
        from tfprep.storage.zip import list_zip

        return list_zip(span, where)
    from tfprep.storage.tar import list_tar

    return list_tar(span, where, file.stamp)


def unwrapped(tree: Tree) -> Tree:
    """Return an archive without its wrapping folders, so that it names files as a folder would."""
    top = ""
    while not tree.folders[top] and len(children := tree.children(top)) == 1:
        [wrapper] = children
        inner_splits = sum(is_split_word(name_of(path)) for path in tree.children(wrapper))
        if is_split_word(name_of(wrapper)) and inner_splits < 2:
            break  # The folder is a split, not a wrapper.
        top = wrapper
    return tree.within(top) if top else tree


def _archive_kind(file: File, where: str) -> Literal["zip", "tar"] | None:
    if re.search(rf"(?:\.npz|{WORKBOOK_ENDING})$", file.name.lower()):
        return None  # These are zip files too, but their formats read them.
    try:
        head = plain_head(file, where, 512)
    except DataError:
        if re.search(ARCHIVE_ENDING + "$", file.name, re.IGNORECASE):
            raise
        return None  # Damaged records can still be salvaged.
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return "zip"
    if head[257:262] == b"ustar" or file.name.lower().endswith(".tar"):
        return "tar"
    return None
