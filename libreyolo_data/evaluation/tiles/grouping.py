"""Which sightings make up each object, given the pairs that agree."""

import operator

import numpy as np
from numpy.typing import NDArray

from ...structures.neighbours import Rows
from .agreement import likely_pairs
from .sightings import Sightings

_CLEAR_LEAD = 0.97  # A pair is beyond doubt if no rival has this share of its sureness.
_OUTWARDS = np.array([-1, -1, 1, 1])  # turns xyxy into numbers that all grow with the box


def leaders_of(seen: Sightings) -> NDArray[np.int64]:
    """Return (N,) a row that stands for the object of each sighting. No object has two sightings of one tile."""
    first, second, sureness = likely_pairs(seen)
    rivals = _best_rivals(seen, first, second, sureness)
    # Pieces that look alike come last, when the groups around them can tell them apart.
    order = np.lexsort((-sureness, rivals >= _CLEAR_LEAD * sureness))

    groups = _Groups(seen)
    put_off = []
    for pair in zip(first[order].tolist(), second[order].tolist()):
        if groups.make_one_box(*pair):
            groups.join(*pair)
        else:
            put_off.append(pair)
    # The pieces of a round or slanted object end in different places, and so do those of a sloppy detector.
    for pair in put_off:
        groups.join(*pair)
    return np.array([groups.leader(row) for row in range(len(seen))])


def _best_rivals(
    seen: Sightings, first: Rows, second: Rows, sureness: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return (P,) the sureness of the best other pair that offers either sighting a partner in the same tile."""
    rows = np.concatenate([first, second])
    partner_tiles = seen.tiles[np.concatenate([second, first])]
    _, contests = np.unique(rows * (seen.tiles.max() + 1) + partner_tiles, return_inverse=True)
    entries = np.tile(sureness, 2)
    order = np.lexsort((-entries, contests))
    _, starts, counts = np.unique(contests[order], return_index=True, return_counts=True)

    winners = order[starts]
    rivals = entries[winners][contests]
    rivals[winners] = 0
    is_contested = counts > 1
    rivals[winners[is_contested]] = entries[order[starts[is_contested] + 1]]
    return np.maximum(rivals[: len(first)], rivals[len(first) :])


class _Groups:
    """Sightings in groups, each alone at first. What is known of a group is kept in the row of its leader."""

    def __init__(self, seen: Sightings) -> None:
        self._leaders = list(range(len(seen)))
        bits = [1 << tile for tile in range(seen.tiles.max() + 1)]
        self._tile_sets = [bits[tile] for tile in seen.tiles.tolist()]

        # On each of its four sides, a group goes as far as `_reaches`, and some tile saw it end by `_limits`.
        reaches = seen.boxes * _OUTWARDS
        limits = reaches + np.tile(seen.slacks, 2)
        limits[limits >= seen.regions * _OUTWARDS] = np.inf  # It may go on in the next tile.
        if seen.corners is not None or seen.patches is not None:
            limits[:] = np.inf  # The box around a piece of such a shape does not show where the whole ends.
        self._reaches = reaches.tolist()
        self._limits = limits.tolist()

    def leader(self, row: int) -> int:
        leaders = self._leaders
        while leaders[row] != row:
            leaders[row] = leaders[leaders[row]]  # shortens the way for next time
            row = leaders[row]
        return row

    def make_one_box(self, first: int, second: int) -> bool:
        """Return whether the group of neither sighting goes on where the other's was seen to end."""
        first = self.leader(first)
        second = self.leader(second)
        reaches = self._reaches[first] + self._reaches[second]
        limits = self._limits[second] + self._limits[first]
        return all(map(operator.le, reaches, limits))

    def join(self, first: int, second: int) -> None:
        """Make one group of those of two sightings, unless some tile has a sighting in both."""
        first = self.leader(first)
        second = self.leader(second)
        if self._tile_sets[first] & self._tile_sets[second]:
            return
        self._leaders[second] = first
        self._tile_sets[first] |= self._tile_sets[second]
        self._reaches[first] = list(map(max, self._reaches[first], self._reaches[second]))
        self._limits[first] = list(map(min, self._limits[first], self._limits[second]))
