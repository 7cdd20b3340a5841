"""Noticing images whose noise a model must learn to see through.

The loader reduces a large image by averaging its pixels, which is quick and takes the noise off. Most trainers'
validators and predictors shrink with OpenCV's `INTER_LINEAR`, which keeps it. A model that meets strong noise for
the first time there loses half its score, so such images are reduced by picking pixels.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from ..io.images import Detail, read_header, reduction, shrink
from ..io.images.geometry import pick
from ..structures.index import Index
from .reading import read_sample
from .scanning import Allowance, in_threads

_SAMPLED_IMAGES = 12
_NOISY_SHARE = 0.25  # of those, for the whole dataset to keep its noise
_STRONG_NOISE = 3.0  # levels of 255
_PATCH = 8  # the side, in reduced pixels, over which noise is measured
_CALM_SHARE = 0.25  # of an image's patches, whose grain is taken for noise and not for texture


def with_noise_kept(index: Index, detail: Detail | None) -> Index:
    """Return `index`, marked to keep its noise if reducing to `detail` would take much of that off."""
    if detail is None or index.tiling is not None or not len(index):  # nothing is reduced
        return index
    rows = np.random.default_rng(0).permutation(len(index))[:_SAMPLED_IMAGES]
    allowance = Allowance()
    levels = in_threads(lambda row: _noise_of_sample(index, row, detail, allowance), rows.tolist())
    if np.mean(np.array(levels) >= _STRONG_NOISE) < _NOISY_SHARE:
        return index
    return index.replace(schema=replace(index.schema, keeps_noise=True))


def _noise_of_sample(index: Index, row: int, detail: Detail, allowance: Allowance) -> float:
    try:
        data = index.images.read(row)
        header = read_header(data, index.images.name(row))
        step = reduction(detail(*header.upright))
        if step == 1:
            return 0
        with allowance.for_image(header):
            return lost_noise(read_sample(index, row, file=(data, header)).pixels, step)
    except DataError:  # the loader reports it, when it comes to it
        return 0


def lost_noise(pixels: NDArray[np.uint8], step: int) -> float:
    """Return the deviation, in levels, of what averaging by `step` takes off the calm parts of (H, W, C) `pixels`."""
    lost = pick(pixels, step).astype(np.float32) - shrink(pixels, step, step)
    variances = shrink(np.square(lost), _PATCH, _PATCH).mean(axis=2)
    return float(np.sqrt(np.quantile(variances, _CALM_SHARE)))
