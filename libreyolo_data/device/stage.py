"""What happens to a batch's images on the device: colour, effects, the user's modules, scale and dtype."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..augment import Augment
from ..augment.effects import Effects
from ..augment.refusals import RGB
from ..render.pixels import UNIT, Levels, Normalize, Output, Place, mean_and_std
from .buffers import to_device
from .modules import UserModules, Warp

_KERNEL_DTYPES = (torch.uint8, torch.float16, torch.bfloat16, torch.float32)
_ERASED = 114 / 255  # close to the mean of photos, so close to 0 once normalised


@dataclass(frozen=True)
class ImageOptions:
    """What the user asked of a loader's images, whatever the recipe."""

    device: torch.device
    channels: int
    dtype: torch.dtype
    normalize: Normalize | None
    bgr: bool
    modules: UserModules | None
    colour_on_device: bool  # where the colour matrix is applied to images that the host renders

    def __post_init__(self) -> None:
        if self.dtype != torch.uint8 and not self.dtype.is_floating_point:
            raise ValueError(f"dtype must be torch.uint8 or a floating-point type, not {self.dtype}.")
        if self.bgr and self.channels != RGB:
            raise ValueError(
                f"bgr=True needs RGB images, and the dataset has `channels: {self.channels}`. Leave `bgr` out."
            )
        if self.normalize and self.dtype == torch.uint8:
            raise ValueError("normalize needs a floating-point dtype, and deviations above 0.")
        mean_and_std(self.normalize, self.channels)  # raises unless they fit the images

    @property
    def mean_and_std(self) -> NDArray[np.float64]:
        """(2, C), with red first in RGB."""
        return mean_and_std(self.normalize, self.channels)


class Stage:
    """Finishes the rendered images of one pass. It never reads a value back from the device.

    Where no step of its own comes between, it has the renderer scale, normalise and order the channels.

    Attributes:
        output: What the renderer should write.
        kernel_dtype: The dtype that the device's renderer should write.
    """

    def __init__(self, options: ImageOptions, recipe: Augment, render: Place) -> None:
        self.device = options.device
        self.dtype = options.dtype
        self.modules = options.modules
        self.does_colour = options.colour_on_device and render == "host"
        self.options = options
        # Blur is left out: it gives the same on any scale, and converts only the images that it touches.
        has_effects = bool(recipe.noise or recipe.erasing)
        # These steps need RGB from 0 to 1, so scaling and the order of the channels must wait for them.
        self._has_steps = self.does_colour or has_effects or options.modules is not None
        is_direct = not self._has_steps and options.dtype in _KERNEL_DTYPES
        self.kernel_dtype = options.dtype if is_direct else torch.float32

        # On the CPU the workers also convert to float. For a GPU, bytes are a quarter as much to copy.
        stays_on_cpu = render == "host" and self.device.type == "cpu"
        host_writes_floats = stays_on_cpu and not self.does_colour and self.dtype != torch.uint8
        renderer_normalizes = not self._has_steps and (host_writes_floats or render == "device")
        self.output = Output(
            channels=options.channels,
            dtype=np.dtype(np.float32 if host_writes_floats else np.uint8),
            levels=_normalizing_levels(options) if renderer_normalizes else UNIT,
            bgr=options.bgr and not self._has_steps,
            coloured=not self.does_colour,
            defers_targets=options.modules is not None and options.modules.moves,
        )

        # (2, C) in the renderer's order of channels, if normalising is left to this stage.
        self._mean_and_std: NDArray[np.float32] | None = None
        if options.normalize and not renderer_normalizes:
            order = [2, 1, 0] if self.output.bgr else slice(None)
            self._mean_and_std = options.mean_and_std[:, order].astype(np.float32, order="C")

    @torch.no_grad()
    def __call__(self, images: Tensor, effects: Effects) -> tuple[Tensor, list[Warp]]:
        """Return the finished images, and the warps of the user's modules. `images` may be overwritten."""
        if images.dtype == self.dtype and not self._has_steps and self._mean_and_std is None:
            if effects.blur is not None:
                self._blur(images, effects.blur)
            return images, []
        warps: list[Warp] = []
        with _without_autocast(self.device):
            if images.dtype == torch.uint8:
                images = images.float().mul_(1 / 255)
            images = self._apply_effects(images, effects)
            # kornia's modules expect values from 0 to 1 and clamp to them, so they run before normalising.
            if self.modules is not None:
                modules_seed = effects.seed ^ 1  # not that of the noise
                images, warps = self.modules(images, modules_seed)
            return self._to_final_form(images), warps

    def convert(self, images: Tensor) -> Tensor:
        """Return target images in the batch's dtype and channel order, with no effect and no normalisation."""
        if self.modules is not None:
            self.modules.require_zero_padding()
        if self.options.bgr:
            images = images.flip(1)
        if images.dtype == torch.uint8 and self.dtype != torch.uint8:
            images = images.float().mul_(1 / 255)
        return images.to(self.dtype)

    def _apply_effects(self, images: Tensor, effects: Effects) -> Tensor:
        """Return (B, C, H, W) float `images`, from 0 to 1, with their effects. They may be overwritten."""
        if self.does_colour and effects.colour is not None:
            images = self._recolour(images, effects.colour)
        if effects.blur is not None:
            self._blur(images, effects.blur)
        if effects.noise is not None:
            self._add_noise(images, effects.noise, effects.seed)
        if effects.erase is not None:
            _erase(images, effects.erase)
        return images

    def _to_final_form(self, images: Tensor) -> Tensor:
        """Return float `images` normalised, and in the batch's dtype and order of channels."""
        if self._mean_and_std is not None:
            mean, std = self._upload(self._mean_and_std).view(2, -1, 1, 1)
            images = images.contiguous().sub_(mean).div_(std)
        if self.dtype == torch.uint8:
            images = images.mul(255).round_().clamp_(0, 255)
        images = images.to(self.dtype)
        if self.options.bgr and not self.output.bgr:
            images = images.flip(1)
        return images.contiguous()

    def _upload(self, array: NDArray[Any]) -> Tensor:
        return to_device(torch.from_numpy(array), self.device)

    def _recolour(self, images: Tensor, colour: NDArray[np.float32]) -> Tensor:
        matrices = self._upload(colour)
        offsets = matrices[..., -1:] / 255
        if self.options.channels == RGB:
            mixed = torch.baddbmm(offsets, matrices[..., :3], images.flatten(2))
        else:
            mixed = torch.addcmul(offsets, matrices[..., :1], images.flatten(2))
        return mixed.clamp_(0, 1).view_as(images)

    def _blur(self, images: Tensor, sigmas: NDArray[np.float64]) -> None:
        if images.device.type == "cpu" and images.dtype == torch.uint8:
            _blur_bytes(images.numpy(), sigmas)
            return
        from kornia.filters import filter2d_separable, get_gaussian_kernel1d

        chosen = np.flatnonzero(sigmas)
        if not len(chosen):
            return
        kernel_width = 2 * math.ceil(3 * sigmas.max()) + 1
        chosen_sigmas = torch.from_numpy(sigmas[chosen, None]).float()
        kernels = to_device(get_gaussian_kernel1d(kernel_width, chosen_sigmas), self.device)
        rows = self._upload(chosen)
        with _without_autocast(self.device):
            blurred = filter2d_separable(images.index_select(0, rows).float(), kernels, kernels, "replicate")
        if images.dtype == torch.uint8:
            blurred.round_()
        images[rows] = blurred.to(images.dtype)

    def _add_noise(self, images: Tensor, deviations: NDArray[np.float64], seed: int) -> None:
        generator = torch.Generator(self.device).manual_seed(seed)
        noise = torch.empty_like(images[0])
        for image, deviation in zip(images, deviations.tolist()):
            if deviation:
                noise.normal_(generator=generator)
                image.add_(noise, alpha=deviation).clamp_(0, 1)


def _without_autocast(device: torch.device) -> AbstractContextManager[object]:
    if not torch.amp.is_autocast_available(device.type):  # as for MPS in torch 2.4
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


def _normalizing_levels(options: ImageOptions) -> Levels:
    """Return the gains and offsets that take levels from 0..255 straight to normalised values."""
    mean, std = options.mean_and_std
    gains = 1 / 255 / std
    offsets = -mean / std
    return gains.tolist(), offsets.tolist()


def _blur_bytes(images: NDArray[np.uint8], sigmas: NDArray[np.float64]) -> None:
    """Blur (B, C, H, W) `images` in place. On the CPU, OpenCV is many times faster than a convolution."""
    for sample in np.flatnonzero(sigmas).tolist():
        for plane in images[sample]:
            plane[...] = cv2.GaussianBlur(plane, (0, 0), sigmas[sample], borderType=cv2.BORDER_REPLICATE)


def _erase(images: Tensor, rectangles: NDArray[np.int64]) -> None:
    for image, (x1, y1, x2, y2) in zip(images, rectangles.tolist()):
        if x2 > x1:
            image[:, y1:y2, x1:x2].fill_(_ERASED)
