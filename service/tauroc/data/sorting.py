"""Index sorts that take half the time of `numpy.argsort`, by packing the row index into the low bits of each key."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tauroc.data.numerics import Floats, Indices
from tauroc.runtime import concurrency

_MIN_PARALLEL_SORT_LENGTH = 200_000
_SEARCH_BLOCK_SIZE = 2**12


def is_descending(scores: Floats) -> bool:
    return not np.count_nonzero(scores[:-1] < scores[1:])


def sort_in_place(keys: NDArray[Any]) -> None:
    """Sort a long array on two threads, after a partition at the median that takes a tenth of the time of a sort."""
    if len(keys) < _MIN_PARALLEL_SORT_LENGTH:
        keys.sort()
        return
    middle = len(keys) // 2
    keys.partition(middle)
    concurrency.run_concurrently(keys[:middle].sort, keys[middle:].sort, middle)


def take_rows(column: NDArray[Any], indices: Indices) -> NDArray[Any]:
    """Compute ``column[indices]`` for valid indices, on two threads, because random access waits for memory."""
    if len(indices) < _MIN_PARALLEL_SORT_LENGTH:
        return column.take(indices)
    rows, middle = np.empty(len(indices), column.dtype), len(indices) // 2
    concurrency.run_concurrently(  # With the default mode, `take` would copy through a buffer.
        lambda: column.take(indices[:middle], out=rows[:middle], mode="clip"),
        lambda: column.take(indices[middle:], out=rows[middle:], mode="clip"),
        middle,
    )
    return rows


def argsort_descending(scores: Floats, group_codes: NDArray[Any] | None = None) -> tuple[Indices, Floats]:
    """Return the indices that sort `scores` in descending order, and the sorted scores.

    With `group_codes`, which are non-negative, rows are ordered by group first.
    """
    keys = (0.0 - scores).view(np.int64)
    # Inverting the magnitude of the negative floats gives integers that sort in the same order as the floats.
    buffer = keys >> 63
    buffer &= 2**63 - 1
    keys ^= buffer
    if group_codes is not None:
        group_bits = int(group_codes.max()).bit_length() + 1
        keys >>= group_bits
        keys += np.left_shift(group_codes, 64 - group_bits, out=buffer, dtype=np.int64)
    del buffer
    row_bits = len(scores).bit_length()
    keys &= -1 << row_bits
    order = sort_with_row_indices(keys, row_bits)
    sorted_scores = take_rows(scores, order)
    if group_codes is None and is_descending(sorted_scores):
        return order, sorted_scores
    # Scores that differ only in the bits that were discarded for the row index and group code need a second sort.
    keys >>= row_bits
    has_equal_key = np.concatenate([[False], keys[1:] == keys[:-1], [False]])
    if (has_equal_key[1:-1] & (sorted_scores[:-1] < sorted_scores[1:])).any():
        tied_indices = np.flatnonzero(has_equal_key[1:] | has_equal_key[:-1])
        corrected_indices = tied_indices[
            argsort_descending(sorted_scores[tied_indices])[0]
            if group_codes is not None
            else np.argsort(-sorted_scores[tied_indices])
        ]
        if group_codes is not None:
            corrected_indices = corrected_indices[
                argsort_codes(group_codes.take(order[corrected_indices]), int(group_codes.max()) + 1)[0]
            ]
        order[tied_indices], sorted_scores[tied_indices] = order[corrected_indices], sorted_scores[corrected_indices]
    return order, sorted_scores


def search_sorted_values(array: Floats, values: Floats) -> Indices:
    """Compute ``array.searchsorted(values)`` for ascending `values`, each block of which is in a short range."""
    starts = range(0, len(values), _SEARCH_BLOCK_SIZE)
    bounds = [*array.searchsorted(values[::_SEARCH_BLOCK_SIZE]).tolist(), len(array)]
    indices = np.empty(len(values), np.intp)
    for start, (low, high) in zip(starts, pairwise(bounds), strict=True):
        block = slice(start, start + _SEARCH_BLOCK_SIZE)
        np.add(array[low:high].searchsorted(values[block]), low, out=indices[block])
    return indices


def argsort_codes(codes: NDArray[Any], code_count: int) -> tuple[Indices, Indices]:
    """Return the stable sort order of `codes` in ``range(code_count)``, and the ``code_count + 1`` offsets in it."""
    row_bits = len(codes).bit_length()
    dtype = np.min_scalar_type(code_count << row_bits)
    keys = codes.astype(dtype) << row_bits
    order = sort_with_row_indices(keys, row_bits)
    return order, keys.searchsorted(np.arange(code_count + 1, dtype=dtype) << row_bits)


def sort_with_row_indices(keys: NDArray[Any], row_bits: int) -> Indices:
    """Sort `keys`, whose low `row_bits` bits are zero, in place, and return the original index of each."""
    keys |= np.arange(len(keys), dtype=keys.dtype)
    sort_in_place(keys)
    return np.asarray(keys & ((1 << row_bits) - 1), np.intp)
