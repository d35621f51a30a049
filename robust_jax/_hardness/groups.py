"""Brackets the most points that avoid each other, which is NP-hard for three or more classes.

`edges` is the symmetric matrix of collisions between points sorted by class.
"""

import numpy as np

from . import flows

_PASSES = 3


def class_slices(counts: np.ndarray) -> list[slice]:
    return [slice(end - count, end) for count, end in zip(counts, counts.cumsum(), strict=True)]


def cover(edges: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A group number for each point, using few groups whose members all collide."""
    count = len(edges)
    numbers = np.arange(count)
    for again in range(_PASSES):
        before = len(np.unique(numbers))
        # Each class is matched to the groups of those before it. In later passes it leaves its
        # groups and is matched to all afresh, which never loses.
        for members in class_slices(counts)[0 if again else 1 :]:
            others = np.delete(np.arange(count), members) if again else np.arange(members.start)
            others = others[np.argsort(numbers[others], kind="stable")]
            names, starts = np.unique(numbers[others], return_index=True)
            # Packed into bits, a group's rows are quick to intersect.
            packed = np.packbits(edges[:, members], axis=1)[others]
            size = members.stop - members.start
            fits = np.unpackbits(np.bitwise_and.reduceat(packed, starts), axis=1, count=size)
            group, point = flows.matching(fits.view(bool)).T
            numbers[members] = numbers.max() + 1 + np.arange(size)
            numbers[members.start + point] = names[group]
        if len(np.unique(numbers)) == before:
            break
    return numbers


def survivors(edges: np.ndarray) -> int:
    """The size of a set without collisions, found by always keeping the least crowded point."""
    degrees = np.count_nonzero(edges, axis=1)
    left = degrees > 0
    kept = int((~left).sum())
    while left.any():
        point = np.where(left, degrees, len(edges)).argmin()
        lost = edges[point] & left
        left &= ~lost
        left[point] = False
        degrees -= edges[lost].sum(axis=0)
        kept += 1
    return kept
