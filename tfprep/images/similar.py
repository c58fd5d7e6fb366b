"""Finds the copies among many pictures, mirrored ones too, by their fingerprints."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.images.fingerprints import EDGES_SHAPE, Fingerprints

Pairs: TypeAlias = NDArray[np.int64]
"""[M, 2] indexes of pictures."""

_Words: TypeAlias = NDArray[np.uint64]

_SLOPE, _DOWN, _ACROSS = np.indices(EDGES_SHAPE).reshape(3, -1)
# A mirror negates the odd horizontal frequencies, and then the whole of the horizontal slope.
_MIRROR = np.where((_SLOPE + _ACROSS) % 2, 1, -1).astype(np.float32)
_IS_COARSE = np.maximum(_DOWN, _ACROSS) < 8
_KEPT_BY_MIRROR = np.flatnonzero(_IS_COARSE & (_MIRROR > 0))
_NEGATED_BY_MIRROR = np.flatnonzero(_IS_COARSE & (_MIRROR < 0))

# For each slack, how many of the 128 coarse signs may differ in a copy. It grows with the angle between them.
_MOST_DIFFERING = 5 + 1.4 * 128 * np.arccos(1 - np.arange(256) / 1000) / np.pi
_ROUNDS = 24
_NEIGHBOURS = 4
_ROWS_AT_ONCE = 1 << 10


def similar_pairs(fingerprints: Fingerprints) -> Pairs:
    """Return the indexes of copies, sorted, the lower index first. The time grows as N log N.

    Among many copies of one picture not every pair is listed, but `connected` joins them all.
    """
    count = len(fingerprints)
    if count < 2:
        return np.empty((0, 2), np.int64)
    # Each pair is coded as one number, so that sorting finds the repeats.
    codes = np.concatenate([low * count + high for low, high in _candidates(fingerprints)])
    codes.sort()
    codes = codes[np.diff(codes, prepend=-1) > 0]
    pairs = np.stack(np.divmod(codes, count), axis=1)
    return pairs[distances(fingerprints, pairs) <= 1]


def distances(fingerprints: Fingerprints, pairs: Pairs) -> NDArray[np.float64]:
    """Return how unlike each two pictures are: 0 for the same picture, and at most 1 for a copy."""
    result = np.full(len(pairs), np.inf)
    for start in range(0, len(pairs), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        ones, others = fingerprints[pairs[rows, 0]], fingerprints[pairs[rows, 1]]
        slack = np.minimum(ones[:, -1], others[:, -1]) / 1000
        np.divide(1 - _likeness(ones, others), slack, out=result[rows], where=slack > 0)
    return result


def connected(count: int, pairs: Pairs) -> NDArray[np.int64]:
    """Return, for each of `count` indexes, the lowest index that a chain of pairs joins it to."""
    leaders = np.arange(count, dtype=np.int64)
    while True:
        ends = leaders[pairs]
        if (ends[:, 0] == ends[:, 1]).all():
            return leaders
        np.minimum.at(leaders, ends.max(axis=1), ends.min(axis=1))
        while ((above := leaders[leaders]) != leaders).any():
            leaders = above


def _candidates(fingerprints: Fingerprints) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Sort the pictures by their signs in several orders, and yield the indexes of neighbours that are close.

    Copies differ in few signs, so one of the orders starts with signs that they share.
    """
    slack = fingerprints[:, -1]
    indexes = np.flatnonzero(slack)
    kept = _signs(fingerprints, _KEPT_BY_MIRROR)[indexes]
    negated = _signs(fingerprints, _NEGATED_BY_MIRROR)[indexes]
    most_differing = _MOST_DIFFERING[slack[indexes]]
    random = np.random.RandomState(0)
    for _ in range(_ROUNDS):
        order = _order_by_bits(kept, random.permutation(64))
        ranks, steps, differing = _closest_followers(kept[order], negated[order])
        is_close = differing <= most_differing[order[ranks]]
        ones = indexes[order[ranks[is_close]]]
        others = indexes[order[(ranks + steps)[is_close]]]
        yield np.minimum(ones, others), np.maximum(ones, others)


def _signs(fingerprints: Fingerprints, columns: NDArray[np.int64]) -> _Words:
    """Return a word for each picture, with the signs of these 64 edges."""
    words = np.empty(len(fingerprints), "<u8")
    for start in range(0, len(words), _ROWS_AT_ONCE):
        edges = fingerprints[start : start + _ROWS_AT_ONCE].view(np.int8).take(columns, axis=1)
        words[start : start + _ROWS_AT_ONCE] = np.packbits(edges.ravel() > 0).view("<u8")
    return words


def _order_by_bits(words: _Words, weights: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the sort order of the words after each bit is moved to its position in `weights`."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.uint64)
    tables = (np.uint64(1) << weights.astype(np.uint64)).reshape(8, 8) @ bits.T
    keys = np.zeros(len(words), np.uint64)
    for table, column in zip(tables, words.view(np.uint8).reshape(-1, 8).T, strict=True):
        keys |= table.take(column)
    # With the indexes in the lowest bits, a plain sort is stable, and several times as fast as an argsort.
    low = np.uint64((1 << len(words).bit_length()) - 1)
    keys = keys & ~low | np.arange(len(words), dtype=np.uint64)
    return (np.sort(keys) & low).astype(np.int64)


def _closest_followers(kept: _Words, negated: _Words) -> tuple[NDArray[np.int64], ...]:
    """Return each rank but the last, the step to the closest of the next few, and their differing signs."""
    best = np.full(max(len(kept) - 1, 0), np.iinfo(np.int16).max, np.int16)
    for step in range(1, min(_NEIGHBOURS + 1, len(kept))):
        turned = _bits_set(negated[step:] ^ negated[:-step])
        differing = _bits_set(kept[step:] ^ kept[:-step]) + np.minimum(turned, 64 - turned)
        best_so_far = best[: len(differing)]
        np.minimum(best_so_far, differing * 8 + step, out=best_so_far)  # The low 3 bits carry the step.
    return np.arange(len(best)), best & 7, best >> 3


def _bits_set(words: _Words) -> NDArray[np.int16]:
    """Count the bits of each word, overwriting the words. NumPy has `bitwise_count` only from version 2."""
    words -= words >> np.uint64(1) & np.uint64(0x5555555555555555)
    fours = words >> np.uint64(2) & np.uint64(0x3333333333333333)
    words &= np.uint64(0x3333333333333333)
    words += fours
    words += words >> np.uint64(4)
    words &= np.uint64(0x0F0F0F0F0F0F0F0F)
    words *= np.uint64(0x0101010101010101)
    words >>= np.uint64(56)
    return words.astype(np.int16)


def _likeness(ones: Fingerprints, others: Fingerprints) -> NDArray[np.float64]:
    """Return the cosine between each two fingerprints, as they are or mirrored, whichever is greater."""
    one = ones[:, :-1].view(np.int8).astype(np.float32)  # Sums of their products stay exact.
    other = others[:, :-1].view(np.int8).astype(np.float32)
    lengths = np.einsum("ij,ij->i", one, one).astype(np.float64) * np.einsum("ij,ij->i", other, other)
    products = np.maximum(np.einsum("ij,ij->i", one, other), (one * other) @ _MIRROR)
    return np.asarray(products / np.sqrt(np.maximum(lengths, 1)))
