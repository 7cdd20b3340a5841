"""Perceptual hashes of images, and finding the pairs that are close without comparing all with all."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from ..io.images import Detail
from ..reading.reading import Sample
from ..reading.scanning import Allowance, in_threads, use_sample
from ..structures.index import Index

Positions = NDArray[np.intp]  # (P,) into an array

_THUMBNAIL_WIDTH = 9
_THUMBNAIL_HEIGHT = 8
_DECODED_SIDE = 100  # the least that an image's shorter side is decoded at
_LEAST_WEIGHT = 0.01  # of a flat band
_HASH_BITS = 64
_BITS_SET_IN_BYTE = np.array([byte.bit_count() for byte in range(256)], np.uint8)
_EFFECTIVE_BITS = 0.75 * _HASH_BITS  # real hashes are uneven, so a bit is counted as less than one
_SORT_COST = 40  # of sorting one hash, in comparisons of two
_MOST_AGREEING_BLOCKS = 6
_MINIATURE_SIGMA = 0.6  # cells; this blur makes a miniature the same at any size of its image

MINIATURE_SIDE = 40

THUMBNAIL_DETAIL: Detail = lambda width, height: _DECODED_SIDE / min(width, height)  # noqa: E731


def _bicubic(distance: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the weight of Pillow's bicubic filter at each distance from its centre."""
    inner = (1.5 * distance - 2.5) * distance * distance + 1
    outer = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return np.select([distance < 1, distance < 2], [inner, outer], default=0)


@lru_cache(maxsize=1024)
def _weights(full: int, origin: float, step: int, decoded: int, cells: int) -> NDArray[np.float32]:
    """Return the (decoded, cells) weights that reduce one axis of an image as Pillow's bicubic filter does.

    Args:
        full: The pixels along this axis at full size.
        origin: Where the first decoded pixel starts, in those pixels.
        step: How many of those pixels a decoded one covers.
        decoded: The decoded pixels along this axis.
        cells: The pixels of the thumbnail along this axis.
    """
    pixels = np.arange(full)
    pixel_centres = (pixels + 0.5) * cells / full
    cell_centres = np.arange(cells) + 0.5
    kernel = _bicubic(np.abs(pixel_centres[:, None] - cell_centres))  # (full, cells)
    # A decoded pixel gets the weights of all the pixels that it covers.
    covering_pixel = ((pixels - origin) // step).astype(int)
    weights = np.zeros((decoded, cells), np.float32)
    np.add.at(weights, covering_pixel, kernel / np.maximum(kernel.sum(axis=0), 1e-9))
    return weights


def thumbnail(sample: Sample) -> NDArray[np.float32]:
    """Return the image as (8, 9) grey levels, whole numbers from 0 to 255."""
    decoded_height, decoded_width, _ = sample.pixels.shape
    width, height = sample.size
    left, top = sample.origin
    across = _weights(width, left, sample.step, decoded_width, _THUMBNAIL_WIDTH)
    down = _weights(height, top, sample.step, decoded_height, _THUMBNAIL_HEIGHT)
    return _grey(sample, lambda plane: down.T @ (plane.astype(np.float32) @ across))


def miniature(sample: Sample) -> NDArray[np.float32]:
    """Return the image as (40, 40) grey levels, in which single objects still show."""
    # A large image is still large when decoded at an eighth of its size, and would be slow to blur.
    shrink = max(1, min(sample.pixels.shape[:2]) // _DECODED_SIDE)
    step = sample.step * shrink
    cell_width, cell_height = (side / step / MINIATURE_SIDE for side in sample.size)  # in shrunken pixels
    left = (cell_width - 1) / 2 - sample.origin[0] / step  # the centre of the first cell
    top = (cell_height - 1) / 2 - sample.origin[1] / step
    to_pixels = np.array([[cell_width, 0, left], [0, cell_height, top]])
    sigmas = (_MINIATURE_SIGMA * cell_width, _MINIATURE_SIGMA * cell_height)
    kernel_width, kernel_height = (2 * math.ceil(2 * sigma) + 1 for sigma in sigmas)

    def reduce(plane: NDArray[Any]) -> NDArray[Any]:
        small = cv2.resize(plane, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        levels = small.astype(np.float32)  # OpenCV blurs bytes in a slower, bit-exact way
        soft = cv2.GaussianBlur(levels, (kernel_width, kernel_height), sigmas[0], sigmaY=sigmas[1])
        size = (MINIATURE_SIDE, MINIATURE_SIDE)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(soft, to_pixels, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    return _grey(sample, reduce)


def _grey(sample: Sample, reduce: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[np.float32]:
    """Return the image in whole grey levels, with `reduce` making each of its (H, W) planes small."""
    pixels = sample.pixels
    planes = [cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)] if pixels.shape[2] == 3 else np.moveaxis(pixels, 2, 0)
    small = np.array([reduce(plane) for plane in planes], np.float32)
    grey = small[0] if len(small) == 1 else _blended(small)
    return np.rint(grey).clip(0, 255)


def _blended(bands: NDArray[np.float32]) -> NDArray[np.float32]:
    """Average (N, h, w) bands by their contrast, so that flat ones do not hide what the others show."""
    weights = np.ptp(bands, axis=(1, 2)) + _LEAST_WEIGHT
    return np.average(bands, axis=0, weights=weights)


def dhash(thumbnails: NDArray[np.number]) -> NDArray[np.uint64]:
    """Return 64 bits per (N, 8, 9) thumbnail, set where a pixel is brighter than its left neighbour."""
    is_brighter = thumbnails[:, :, 1:] > thumbnails[:, :, :-1]
    return np.packbits(is_brighter).view(">u8").astype(np.uint64)


class ImageHashes:
    """The hashes of an index's images, each made when it is first needed. That of an unreadable image is 0."""

    def __init__(self, index: Index, known: NDArray[np.uint64] | None = None) -> None:
        self._index = index.replace(codecs=None)  # no target is decoded
        self._values = np.zeros(len(index), np.uint64) if known is None else known
        self._is_known = np.full(len(index), known is not None)

    def of(self, rows: Sequence[int]) -> NDArray[np.uint64]:
        """Return the hashes of these samples."""
        positions = np.array(rows, np.intp)
        unknown = positions[~self._is_known[positions]]
        if len(unknown):
            unknown = np.unique(unknown)
            allowance = Allowance()
            self._values[unknown] = in_threads(lambda row: self._hash(row, allowance), unknown.tolist())
            self._is_known[unknown] = True
        return self._values[positions]

    def _hash(self, row: int, allowance: Allowance) -> np.uint64:
        try:
            return dhash(use_sample(self._index, row, THUMBNAIL_DETAIL, thumbnail, allowance)[None])[0]
        except DataError:
            return np.uint64(0)


def differing_bits(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> NDArray[np.uint8]:
    """Return in how many bits each of the (N,) hashes `first` differs from `second`, which may be one hash."""
    differences = first ^ second
    if hasattr(np, "bitwise_count"):  # since NumPy 2.0
        return np.bitwise_count(differences)
    counts = _BITS_SET_IN_BYTE[differences.view(np.uint8)]
    return counts.reshape(-1, _HASH_BITS // 8).sum(axis=1, dtype=np.uint8)


def sweep(
    count: int, may_pair: Callable[[Positions, Positions], NDArray[np.bool_]]
) -> Iterator[tuple[Positions, Positions]]:
    """Yield the pairs i < j of sorted items that `may_pair`, which must fail for all later j once it fails.

    Each step yields all the pairs that lie one distance apart, as an array of i and an array of j.
    """
    active = np.arange(count)  # the items that have paired at every distance so far
    for gap in range(1, count):
        with_a_partner = np.searchsorted(active, count - gap)
        active = active[:with_a_partner]
        active = active[may_pair(active, active + gap)]
        if not len(active):
            return
        yield active, active + gap


def near_pairs(hashes: NDArray[np.uint64], distance: int) -> NDArray[np.int64]:
    """Return the (P, 2) positions of all pairs of distinct `hashes` that differ in `distance` bits or fewer.

    Cut into `distance + k` blocks, two such hashes agree on some k blocks, so only those that do are compared.
    More blocks mean more sorts but smaller buckets, and k is chosen to keep both near linear.
    """
    count = len(hashes)
    agreeing = min(range(1, _MOST_AGREEING_BLOCKS + 1), key=lambda k: _search_cost(count, distance, k))
    edges = np.linspace(0, _HASH_BITS, distance + agreeing + 1).astype(int).tolist()
    block_masks = [(1 << high) - (1 << low) for low, high in itertools.pairwise(edges)]

    # The pair i < j is kept as i * count + j, so that `unique` drops one that several choices of blocks find.
    packed_pairs = np.zeros(0, np.int64)
    for chosen in itertools.combinations(block_masks, agreeing):
        parts = [packed_pairs]
        for first, second in _near_pairs_that_agree(hashes, np.uint64(sum(chosen)), distance):
            parts.append(np.minimum(first, second) * count + np.maximum(first, second))
        packed_pairs = np.unique(np.concatenate(parts))
    return np.column_stack(np.divmod(packed_pairs, max(count, 1)))


def _search_cost(count: int, distance: int, agreeing: int) -> float:
    """Estimate the work for each of `count` hashes, if pairs must agree on this many blocks."""
    blocks = distance + agreeing
    sorts = math.comb(blocks, agreeing)
    bucket_size = count / 2 ** (_EFFECTIVE_BITS * agreeing / blocks)
    return sorts * (_SORT_COST + bucket_size)


def _near_pairs_that_agree(
    hashes: NDArray[np.uint64], mask: np.uint64, distance: int
) -> Iterator[tuple[Positions, Positions]]:
    """Yield the pairs of `hashes` that are equal under `mask`, and differ in `distance` bits or fewer."""
    order = np.argsort(hashes & mask)
    ordered = hashes[order]
    keys = ordered & mask
    for first, second in sweep(len(keys), lambda i, j: keys[i] == keys[j]):
        is_near = differing_bits(ordered[first], ordered[second]) <= distance
        yield order[first[is_near]], order[second[is_near]]
