"""Changing the dtype, the normalisation and the channel order of a batch's images."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..render.pixels import Normalize, mean_and_std

if TYPE_CHECKING:
    from .batch import Batch

IMAGENET: Normalize = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def cast_images(images: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `images` in `dtype`, where 0..255 in uint8 is 0..1 in floating point."""
    if images.dtype == dtype:
        return images
    if dtype == torch.uint8:
        return images.float().mul(255).round_().clamp_(0, 255).to(dtype)
    if images.dtype == torch.uint8:
        return images.float().mul_(1 / 255).to(dtype)
    return images.to(dtype)


def rgb_images(batch: "Batch", normalize: Normalize | None) -> Tensor:
    """Return floating-point RGB images that are normalised as asked, whatever the loader did to them."""
    images = batch.images.flip(1) if batch.bgr else batch.images
    dtype = images.dtype if images.is_floating_point() else torch.float32
    channels = images.shape[1]
    old_mean, old_std = mean_and_std(batch.normalize, channels)
    new_mean, new_std = mean_and_std(normalize, channels)
    gains = old_std / new_std
    offsets = (old_mean - new_mean) / new_std
    if np.allclose(gains, 1) and np.allclose(offsets, 0, atol=1e-6):
        return cast_images(images, dtype)

    # Half precision would round each step.
    images = cast_images(images, torch.promote_types(dtype, torch.float32))
    levels = torch.tensor(np.stack([gains, offsets]), dtype=images.dtype)
    gain, offset = levels.to(images.device, non_blocking=images.is_cuda).view(2, channels, 1, 1)
    images = torch.addcmul(offset, images, gain)
    if normalize is None:
        images = images.clamp_(0, 1)
    return images.to(dtype)
