"""Slow, plain versions of what a loader does. None of this uses the package's own geometry or rendering."""

import cv2
import numpy as np
import torch

LUMA = np.array([0.299, 0.587, 0.114])
PER_PIXEL = ("masks", "segments", "map", "valid", "targets")


def project(points, matrix):
    """Return (..., 2) `points` moved by a 3x3 matrix."""
    moved = points @ matrix[:2, :2].T + matrix[:2, 2]
    return moved / (points @ matrix[2, :2] + matrix[2, 2])[..., None]


def centres(height, width, step=1.0):
    """Return the (height, width, 2) centres of pixels that are `step` wide."""
    ys, xs = np.indices((height, width))
    return (np.dstack([xs, ys]) + 0.5) * step


def look_up(planes, points, fill):
    """Return the values of (C, H, W) `planes` at (h, w, 2) `points`, and `fill` outside."""
    height, width = planes.shape[1:]
    x = np.floor(points[..., 0]).astype(int)
    y = np.floor(points[..., 1]).astype(int)
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return np.where(is_inside, planes[:, y.clip(0, height - 1), x.clip(0, width - 1)], fill)


def is_flat(planes, reach=1):
    """Return where (C, H, W) `planes` hardly change nearby, so that any way of sampling gives the same."""
    kernel = np.ones((2 * reach + 1,) * 2, np.uint8)
    spreads = [cv2.morphologyEx(plane.astype(np.float32), cv2.MORPH_GRADIENT, kernel) for plane in planes]
    return np.max(spreads, axis=0) < 0.04


def interior(region):
    """Return the pixels of an (H, W) `region` that are more than two away from its edge and the image's."""
    return cv2.erode(region.astype(np.uint8), np.ones((5, 5), np.uint8), borderValue=0) > 0


def with_effects(image, recipe):
    """Return a (3, H, W) image in 0..1 after those effects that draw nothing at a probability of 1."""
    if recipe.greyscale:
        image = np.stack([np.tensordot(LUMA, image, 1)] * 3)
    if recipe.swap_rb:
        image = image[::-1]
    if recipe.blur:
        sigma = recipe.blur_sigma[0]
        image = np.stack(
            [cv2.GaussianBlur(plane, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE) for plane in image]
        )
    return image


def in_unit_range(images, dtype, bgr, normalize=None):
    """Undo `dtype`, `bgr` and `normalize`: return (B, 3, H, W) RGB in 0..1."""
    assert images.dtype == dtype
    assert images.is_contiguous()
    values = images.double().numpy()
    if dtype == torch.uint8:
        values = values / 255
    if bgr:
        values = values[:, ::-1]
    if normalize:
        mean, deviation = np.reshape(normalize, (2, 3, 1, 1))
        values = values * deviation + mean
    return values


def masks_of(batch, sample):
    """Return the (N, h, w) masks of one sample, from either layout."""
    if batch.masks.dtype == torch.uint8:
        return batch.masks[batch.batch_index == sample].numpy()
    numbers = np.arange(1, batch.counts[sample] + 1)
    return batch.masks[sample].numpy() == numbers[:, None, None]


def sample_fields(target, task):
    """Return the target of `dataset[i]` as arrays, under the names that a batch gives them."""
    if isinstance(target, dict):
        return {name: value.numpy() for name, value in target.items()}
    name = {"classify": "labels", "semantic": "masks", "restore": "targets"}[task]
    return {name: np.asarray(target)}
