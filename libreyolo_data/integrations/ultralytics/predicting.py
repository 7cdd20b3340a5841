"""Whether `model.predict` would read a dataset's files as training does."""

import os

import cv2
import numpy as np
from ultralytics.utils import LOGGER
from ultralytics.utils.patches import imread

from ...converting.encoding import is_rgba
from ...errors import DataError
from ...reading.reading import read_sample
from ...structures.index import Index

_PREDICTOR_FLAGS = {1: cv2.IMREAD_GRAYSCALE, 3: cv2.IMREAD_COLOR}  # by the number of channels
_DECODER_NOISE = 2  # levels by which two decoders may differ, on average over a band


def warn_if_read_differently(train: Index) -> None:
    """Warn if Ultralytics' own reader gives other pixels for the first image, if that is a file on disk."""
    index = train if train.tiling is None else train.tiling.whole
    if not len(index):
        return
    path = index.images.paths[0]
    if index.images.name(0) != path or not os.path.isfile(path):
        return
    if _is_read_differently(index, path):
        LOGGER.warning(
            f"Ultralytics does not read {path} as training does, so model.predict would see other pixels, or "
            "none. Rewrite such images with lyd.convert before you predict on them."
        )


def _is_read_differently(index: Index, path: str) -> bool:
    channels = index.schema.channels
    try:
        ours = read_sample(index, 0).pixels
        theirs = imread(path, _PREDICTOR_FLAGS.get(channels, cv2.IMREAD_UNCHANGED))
    except DataError:  # the loader reports it
        return False
    except cv2.error:
        return True
    if theirs is None or theirs.shape != ours.shape or theirs.dtype != np.uint8:
        return True
    order = list(range(channels))
    if channels == 3 or is_rgba(index):
        order[:3] = [2, 1, 0]  # OpenCV's
    differences = (cv2.absdiff(ours[..., our], theirs[..., their]) for their, our in enumerate(order))
    return any(difference.mean() > _DECODER_NOISE for difference in differences)
