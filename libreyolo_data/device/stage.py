"""What happens to a batch's images on the device: colour, effects, the user's modules, scale and dtype."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..augment import Augment
from ..augment.effects import Effects
from ..render.output import Output, Place
from ..render.pixels import UNIT, Levels
from .modules import UserModules, Warp
from .transfer import to_device

Normalize = tuple[Sequence[float], Sequence[float]]  # mean and deviation per channel, on the 0..1 scale
_KERNEL_DTYPES = (torch.uint8, torch.float16, torch.bfloat16, torch.float32)
_ERASED = 114 / 255  # close to the mean of photos, so close to 0 once normalised


@dataclass(frozen=True)
class Finish:
    """What the user asked of a loader's images, whatever the recipe."""

    device: torch.device
    dtype: torch.dtype
    normalize: Normalize | None
    bgr: bool
    modules: UserModules | None
    colour_on_device: bool  # where the colour matrix is applied to images that the host renders

    def __post_init__(self) -> None:
        if self.dtype != torch.uint8 and not self.dtype.is_floating_point:
            raise ValueError(f"dtype must be torch.uint8 or a floating-point type, not {self.dtype}.")
        if self.normalize and (self.dtype == torch.uint8 or not (self.mean_and_std[1] > 0).all()):
            raise ValueError("normalize needs a floating-point dtype, and deviations above 0.")

    @property
    def mean_and_std(self) -> NDArray[np.float64]:
        """(2, 3) for red, green and blue."""
        return np.array([np.broadcast_to(np.array(part, np.float64), 3) for part in self.normalize or (0, 1)])


class Stage:
    """Finishes the rendered images of one pass. It never reads a value back from the device.

    Where no step of its own comes between, it has the renderer scale, normalise and order the channels.

    Attributes:
        output: What the renderer should write.
        kernel_dtype: The dtype that the device's renderer should write.
    """

    def __init__(self, finish: Finish, recipe: Augment, render: Place) -> None:
        self.device = finish.device
        self.dtype = finish.dtype
        self.modules = finish.modules
        self.does_colour = finish.colour_on_device and render == "host"
        self._bgr = finish.bgr
        has_effects = bool(recipe.blur or recipe.noise or recipe.erasing)
        self._has_work = self.does_colour or has_effects or finish.modules is not None
        self._flips = finish.bgr and self._has_work
        is_direct = not self._has_work and finish.dtype in _KERNEL_DTYPES
        self.kernel_dtype = finish.dtype if is_direct else torch.float32

        # On the CPU the workers also convert to float. For a GPU, bytes are a quarter as much to copy.
        host_writes_floats = (
            render == "host"
            and self.device.type == "cpu"
            and not self.does_colour
            and self.dtype != torch.uint8
        )
        is_folded = not self._has_work and (host_writes_floats or render == "device")
        mean, std = finish.mean_and_std
        levels: Levels = ((1 / 255 / std).tolist(), (-mean / std).tolist()) if is_folded else UNIT
        self.output = Output(
            dtype=np.dtype(np.float32 if host_writes_floats else np.uint8),
            levels=levels,
            bgr=finish.bgr and not self._has_work,
            coloured=not self.does_colour,
            defers_targets=finish.modules is not None and finish.modules.moves,
        )
        self._normalize = None
        if finish.normalize and not is_folded:
            order = [2, 1, 0] if self.output.bgr else [0, 1, 2]
            self._normalize = np.array([mean[order], std[order]], np.float32)

    @torch.no_grad()
    def __call__(self, images: Tensor, effects: Effects) -> tuple[Tensor, list[Warp]]:
        """Return the finished images, and the warps of the user's modules. `images` may be overwritten."""
        if images.dtype == self.dtype and not self._has_work and self._normalize is None:
            return images, []
        warps: list[Warp] = []
        with torch.autocast(self.device.type, enabled=False):
            if images.dtype == torch.uint8:
                images = images.float().mul_(1 / 255)
            if self.does_colour and effects.colour is not None:
                images = self._recolour(images, effects.colour)
            if effects.blur is not None:
                self._blur(images, effects.blur)
            if effects.noise is not None:
                self._add_noise(images, effects.noise, effects.seed)
            if effects.erase is not None:
                for image, (x1, y1, x2, y2) in zip(images, effects.erase.tolist()):
                    if x2 > x1:
                        image[:, y1:y2, x1:x2].fill_(_ERASED)
            if self.modules is not None:  # before normalising: kornia's modules expect 0..1, and clamp to it
                images, warps = self.modules(images, effects.seed ^ 1)
            if self._normalize is not None:
                mean, std = self._upload(self._normalize).view(2, 3, 1, 1)
                images = images.contiguous().sub_(mean).div_(std)
            if self.dtype == torch.uint8:
                images = images.mul(255).round_().clamp_(0, 255)
            images = images.to(self.dtype)
            return (images.flip(1) if self._flips else images).contiguous(), warps

    def convert(self, images: Tensor) -> Tensor:
        """Return target images in the batch's dtype and channel order, with no effect and no normalisation."""
        if self.modules is not None:
            self.modules.require_zero_padding()
        if self._bgr:
            images = images.flip(1)
        if images.dtype == torch.uint8 and self.dtype != torch.uint8:
            images = images.float().mul_(1 / 255)
        return images.to(self.dtype)

    def _upload(self, array: np.ndarray) -> Tensor:
        return to_device(torch.from_numpy(array), self.device)

    def _recolour(self, images: Tensor, colour: np.ndarray) -> Tensor:
        matrices = self._upload(colour)
        mixed = torch.baddbmm(matrices[..., 3:] / 255, matrices[..., :3], images.flatten(2))
        return mixed.clamp_(0, 1).view_as(images)

    def _blur(self, images: Tensor, sigmas: np.ndarray) -> None:
        from kornia.filters import filter2d_separable, get_gaussian_kernel1d

        if len(chosen := np.flatnonzero(sigmas)):
            width = 2 * math.ceil(3 * sigmas.max()) + 1
            chosen_sigmas = torch.from_numpy(sigmas[chosen, None]).float()
            kernels = to_device(get_gaussian_kernel1d(width, chosen_sigmas), self.device)
            rows = self._upload(chosen)
            images.index_copy_(
                0, rows, filter2d_separable(images.index_select(0, rows), kernels, kernels, "replicate")
            )

    def _add_noise(self, images: Tensor, deviations: np.ndarray, seed: int) -> None:
        generator = torch.Generator(self.device).manual_seed(seed)
        noise = torch.empty_like(images[0])
        for image, deviation in zip(images, deviations.tolist()):
            if deviation:
                image.add_(noise.normal_(generator=generator), alpha=deviation).clamp_(0, 1)
