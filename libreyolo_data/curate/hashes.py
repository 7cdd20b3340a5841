"""Perceptual hashes of images, and finding the pairs that are close without comparing all with all."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import cv2
import numpy as np

from ..io.images import Detail
from ..samples.reading import Sample

THUMBNAIL_DETAIL: Detail = lambda width, height: 100 / min(width, height)  # noqa: E731


@lru_cache(maxsize=1024)
def _weights(full: int, origin: float, step: int, count: int, cells: int) -> np.ndarray:
    """Return the (count, cells) weights of a bicubic reduction, as Pillow's, for pixels `step` wide."""
    x = np.abs(((np.arange(full) + 0.5) * cells / full)[:, None] - (np.arange(cells) + 0.5))
    kernel = np.where(
        x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0)
    )
    weights = np.zeros((count, cells), np.float32)
    np.add.at(weights, ((np.arange(full) - origin) // step).astype(int), kernel / kernel.sum(axis=0))
    return weights


def thumbnail(sample: Sample) -> np.ndarray:
    """Return the image in grey, 9 wide and 8 high."""
    grey = cv2.cvtColor(sample.pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    across, down = (
        _weights(sample.size[a], sample.origin[a], sample.step, grey.shape[1 - a], 9 - a) for a in (0, 1)
    )
    return np.rint(down.T @ (grey @ across)).clip(0, 255)


def dhash(thumbnails: np.ndarray) -> np.ndarray:
    """Return 64 bits per (N, 8, 9) thumbnail, set where a pixel is brighter than its left neighbour."""
    return np.packbits(thumbnails[:, :, 1:] > thumbnails[:, :, :-1]).view(">u8").astype(np.uint64)


def sweep(
    count: int, may_pair: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the pairs i < j of sorted items that `may_pair`, which must fail for all later j once it fails."""
    active = np.arange(count)
    for gap in range(1, count):
        active = active[: np.searchsorted(active, count - gap)]
        if not len(active := active[may_pair(active, active + gap)]):
            return
        yield active, active + gap


def near_pairs(hashes: np.ndarray, distance: int) -> np.ndarray:
    """Return the (P, 2) positions of all pairs of distinct `hashes` that differ in `distance` bits or fewer.

    Cut into `distance + k` blocks, two such hashes agree on some k blocks, so only those that do are compared.
    More blocks mean more sorts but smaller buckets, and k is chosen to keep both near linear.
    """

    def cost(k: int) -> float:  # real hashes are uneven, so a bit is counted as less than one
        return math.comb(distance + k, k) * (40 + len(hashes) / 2 ** (0.75 * 64 * k / (distance + k)))

    k = min(range(1, 7), key=cost)
    edges = np.linspace(0, 64, distance + k + 1).astype(int).tolist()
    blocks, found = (
        [(1 << high) - (1 << low) for low, high in itertools.pairwise(edges)],
        np.zeros(0, np.int64),
    )
    for chosen in itertools.combinations(blocks, k):
        order = np.argsort(hashes & np.uint64(sum(chosen)))
        ordered, new = hashes[order], [found]
        keys = ordered & np.uint64(sum(chosen))
        for a, b in sweep(len(keys), lambda a, b, keys=keys: keys[a] == keys[b]):  # type: ignore[misc]
            close = np.bitwise_count(ordered[a] ^ ordered[b]) <= distance
            a, b = order[a[close]], order[b[close]]
            new.append(np.minimum(a, b) * len(hashes) + np.maximum(a, b))
        found = np.unique(np.concatenate(new))
    return np.column_stack(np.divmod(found, max(len(hashes), 1)))
