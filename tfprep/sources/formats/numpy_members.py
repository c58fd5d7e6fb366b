"""Lists and opens the arrays of a source: `.npy` files, and the members of `.npz` files."""

import io
import re
from collections.abc import Sequence
from tokenize import TokenError

from numpy.lib import format as npy

from tfprep.dataset.splits import split_of_name
from tfprep.errors import DataError
from tfprep.records.identify import identify
from tfprep.sources.formats.numpy_names import IMAGE_WORDS, LABEL_WORDS, has_index_word, member_splits
from tfprep.sources.formats.shared.arrays import Array
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import ARRAY_ENDING
from tfprep.storage.files import File
from tfprep.storage.zip import list_zip
from tfprep.text import WORD

_HEADER_BYTES = 1 << 14
_FILE_OF_SPLITS = re.compile(r"(?:\w*splits?|indices|idx)\.npz", re.IGNORECASE)


def list_arrays(listing: Listing) -> dict[str, File]:
    """Return each array by its name: `x.npy`, or `mnist.npz/x_train` for a member."""
    members: dict[str, File] = {}
    for file in listing.shallow(ARRAY_ENDING, 1):
        arrays = _arrays_in(listing, file)
        members |= arrays
        partner = _partner(listing, file) if listing.is_single_file and len(arrays) == 1 else None
        if partner:
            members |= _arrays_in(listing, partner)
    for file in _splits_beside(listing):
        members |= _arrays_in(listing, file)
    return {name: members[name] for name in sorted(members) if not listing.ignores(name)}


def _splits_beside(listing: Listing) -> list[File]:
    """Return the files such as test_idx.npy beside a single file that holds the whole dataset."""
    is_one_split = listing.split or split_of_name(listing.location.name)
    if is_one_split or not (listing.is_single_file and listing.is_only_source):
        return []
    names = [entry.path for entry in listing.inputs.nearby_lists(listing.location.parent.absolute())]
    arrays = [name for name in names if name.endswith(".npy") and has_index_word(name)]
    chosen = [*member_splits(arrays), *filter(_FILE_OF_SPLITS.fullmatch, names)]
    return list(filter(None, map(listing.find, chosen)))


def _arrays_in(listing: Listing, file: File) -> dict[str, File]:
    if not (file.size and file.head(2) == b"PK"):
        return {file.path: file}
    span = listing.span(file, remote=True)
    members = list_zip(span, listing.where(file.path)).ending(r"\.npy")
    return {f"{file.path}/{member.path.removesuffix('.npy')}": member for member in members}


def _partner(listing: Listing, file: File) -> File | None:
    """Return the file of labels beside a file of images, or the reverse."""
    for words, partner_words in (IMAGE_WORDS, LABEL_WORDS), (LABEL_WORDS, IMAGE_WORDS):
        for word in WORD.finditer(file.name):
            if word[0].lower() in words:
                return _find_between(
                    listing, file.name[: word.start()], partner_words, file.name[word.end() :]
                )
    return None


def _find_between(listing: Listing, start: str, words: Sequence[str], end: str) -> File | None:
    """Return the first file whose name has one of `words` between `start` and `end`."""
    for word in words:
        file = listing.find(start + word + end) or listing.find(start + word.capitalize() + end)
        if file:
            return file
    return None


def open_array(listing: Listing, name: str, file: File) -> Array:
    where = listing.where(name)
    listing.inputs.use(file)
    span = listing.inputs.unpacker.span(file, where)
    head = span.read(0, _HEADER_BYTES)
    stream = io.BytesIO(head)
    try:
        version, _ = npy.read_magic(stream)
        # Version 3 differs from 2 only in the encoding of field names, which images do not have.
        read_header = npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError) as error:
        kind = None if head.startswith(npy.MAGIC_PREFIX) else identify(head)
        raise DataError(
            f"{where}: not a NumPy array. It seems to be {kind[0] if kind else 'damaged'}. "
            "Save or fetch it again."
        ) from error
    if dtype.hasobject:
        raise DataError(
            f"{where}: it holds pickled Python objects, which are never loaded. "
            "Save images as one uint8 array, and labels as numbers or as text (dtype=str)."
        )
    return Array(name, where, file.stamp, span.after(stream.tell()), dtype, shape, fortran)
