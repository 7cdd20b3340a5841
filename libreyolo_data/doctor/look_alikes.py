"""Finding images that look alike. Near hashes name the candidates, and a closer look at each decides.

A hash sees only the layout of a scene, which all frames of a fixed camera share. The closer look compares
miniatures cell by cell, so one object that came, went or moved tells two images apart. A faint object barely
shows in a miniature, so images whose labels differ must agree more closely.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from ..index_ops.hashes import MINIATURE_SIDE, dhash, near_pairs
from ..structures.index import Index
from .scan import Scan

_LIGHTING_SIGMA = 3  # cells; whatever is smoother than this counts as lighting
_CONTRAST_SIGMA = 2  # cells; the reach of a cell's local contrast
_NOISE_VARIANCE = 4  # in grey levels squared; it keeps the noise of a flat image from counting as detail
_LEVELS = 24  # of a stored detail per unit of contrast, which keeps details within int8
_FIRST_CHUNK = 16  # candidates; each later chunk is four times as long
_SAME_PLACE = 0.01  # of the image; objects that lie no further apart on average are the same
_SHARE_IF_LABELS_DIFFER = 0.6  # of the difference that is allowed between images with the same labels
_BANDS = 8  # of rows of cells; it divides the side of a miniature


class Looks:
    """The n distinct files of a split that could be decoded. Of identical files, the first stands for all."""

    def __init__(self, index: Index, scan: Scan) -> None:
        decoded = np.flatnonzero(scan.is_decoded)
        _, firsts = np.unique(scan.digests[decoded], return_index=True)
        self.rows = decoded[np.sort(firsts)]  # (n,) in the split
        self.hashes = dhash(scan.thumbnails[self.rows])
        self.digests = scan.digests[self.rows]
        self.labels = _label_summaries(index)[self.rows]
        self._miniatures = scan.miniatures
        self._is_prepared = np.zeros(len(self.rows), bool)
        self.details = np.zeros((len(self.rows), MINIATURE_SIDE**2), np.int8)  # (n, cells), once prepared

    def prepare(self, positions: NDArray[np.intp]) -> None:
        """Work out the details of these images. Most images have no candidate, and never need them."""
        for position in positions[~self._is_prepared[positions]].tolist():
            self.details[position] = _details(self._miniatures[self.rows[position]]).ravel()
        self._is_prepared[positions] = True


def _label_summaries(index: Index) -> NDArray[np.float64]:
    """Return (images, 6) figures that copies share: the number of objects, their mean class and mean box."""
    objects = index.objects.values
    counts = index.objects.counts
    columns = [objects.labels, *objects.boxes.T]
    means = [np.bincount(index.objects.owners, each, len(index)) / np.maximum(counts, 1) for each in columns]
    return np.column_stack([counts, *means])


def _details(miniature: NDArray[np.uint8]) -> NDArray[np.int8]:
    """Return how far each cell stands out from those around it, whatever the brightness and the contrast."""
    grey = miniature.astype(np.float32)
    detail = grey - cv2.GaussianBlur(grey, (0, 0), _LIGHTING_SIGMA)
    energy = detail * detail
    local_energy = cv2.GaussianBlur(energy, (0, 0), _CONTRAST_SIGMA)
    contrast = np.sqrt(local_energy + energy.mean() + _NOISE_VARIANCE)
    return np.rint(_LEVELS * detail / contrast).clip(-127, 127).astype(np.int8)


def look_alikes(first: Looks, second: Looks, distance: int, difference: float) -> list[tuple[int, int]]:
    """Return, for each image of `second` that looks like one of `first`, the row of that one and its own.

    An image is paired once, so that a million still frames cost no more than a million others. If the two are
    one split, it is paired with an earlier image.

    Args:
        distance: The most bits in which the hashes of two candidates differ.
        difference: The most that any cell of their details differs, in units of contrast.
    """
    limit = difference * _LEVELS
    pairs = []
    for candidates, positions in _candidates(first, second, distance):
        first.prepare(candidates)
        second.prepare(positions)
        usual = first.details[candidates[:_FIRST_CHUNK]].mean(axis=0)
        for position in positions.tolist():
            others = candidates[: np.searchsorted(candidates, position)] if first is second else candidates
            partner = _partner(first, others, second, position, usual, limit)
            if partner is not None:
                pairs.append((int(first.rows[partner]), int(second.rows[position])))
    return sorted(pairs)


def _candidates(
    first: Looks, second: Looks, distance: int
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Yield, for each hash of `second`, the sorted images of `first` that are near it and those that have it."""
    firsts_of = _positions_by_hash(first)
    seconds_of = _positions_by_hash(second)
    hashes = np.union1d(first.hashes, second.hashes)
    neighbours: dict[int, list[int]] = {}
    for one, other in hashes[near_pairs(hashes, distance)].tolist():
        neighbours.setdefault(one, []).append(other)
        neighbours.setdefault(other, []).append(one)

    fewest = 2 if first is second else 1  # within a split, an image is among its own candidates
    for value, positions in seconds_of.items():
        near = [firsts_of[each] for each in (value, *neighbours.get(value, ())) if each in firsts_of]
        if sum(map(len, near)) >= fewest:
            yield np.sort(np.concatenate(near)), positions


def _positions_by_hash(looks: Looks) -> dict[int, NDArray[np.intp]]:
    order = np.argsort(looks.hashes, kind="stable")
    values, starts = np.unique(looks.hashes[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts[1:])))


def _partner(
    looks: Looks,
    candidates: NDArray[np.intp],
    own: Looks,
    position: int,
    usual: NDArray[np.float64],
    limit: float,
) -> int | None:
    """Return the first of the `candidates` in `looks` that looks like the image at `position` in `own`."""
    wanted = own.details[position].astype(np.int16)
    # Where an image departs most from the `usual` ones, a single cell rules out nearly all candidates.
    telling_cells = _telling_cells(np.abs(wanted - usual))
    start = 0
    while start < len(candidates):
        end = 4 * start + _FIRST_CHUNK
        left = candidates[start:end]
        for cell in telling_cells:
            if len(left) > _FIRST_CHUNK:
                left = left[np.abs(looks.details[:, cell][left] - wanted[cell]) <= limit]
        differences = np.abs(looks.details[left] - wanted).max(axis=1)
        has_same_labels = np.abs(looks.labels[left] - own.labels[position]).max(axis=1) <= _SAME_PLACE
        is_alike = differences <= np.where(has_same_labels, limit, _SHARE_IF_LABELS_DIFFER * limit)
        left = left[is_alike & (looks.digests[left] != own.digests[position])]
        if len(left):
            return int(left[0])
        start = end
    return None


def _telling_cells(departures: NDArray[np.float64]) -> list[int]:
    """Return the cell with the largest of the (cells,) `departures` in each band of rows, largest first."""
    bands = departures.reshape(_BANDS, -1)
    cells = bands.argmax(axis=1) + np.arange(_BANDS) * bands.shape[1]
    return cells[np.argsort(-departures[cells])].tolist()
