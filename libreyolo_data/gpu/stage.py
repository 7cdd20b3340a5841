"""What happens to a batch's images on the device: colour, effects, the user's modules, scale and dtype."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..augment.effects import Effects
from ..augment.pixels import UNIT, Levels
from ..host.builder import Output
from .modules import UserModules, Warp
from .transfer import to_device

Normalize = tuple[Sequence[float], Sequence[float]]  # mean and deviation per channel, on the 0..1 scale
_ERASED = 114 / 255  # close to the mean of photos, so close to 0 once normalised


class Stage:
    """Finishes rendered images. It never reads a value back from the device.

    Attributes:
        output: What the renderer should write.
    """

    def __init__(
        self,
        device: torch.device,
        dtype: torch.dtype,
        normalize: Normalize | None,
        modules: UserModules | None,
        *,
        does_colour: bool,
        has_effects: bool,
        bgr: bool,
    ) -> None:
        if dtype != torch.uint8 and not dtype.is_floating_point:
            raise ValueError(f"dtype must be torch.uint8 or a floating-point type, not {dtype}.")
        mean, std = (np.broadcast_to(np.array(part, np.float64), 3) for part in normalize or (0, 1))
        if normalize and (dtype == torch.uint8 or not (std > 0).all()):
            raise ValueError("normalize needs a floating-point dtype, and deviations above 0.")
        self.device, self.dtype, self.modules, self.does_colour = device, dtype, modules, does_colour
        self._has_work = does_colour or has_effects or modules is not None
        host_bgr, self._flips = bgr and not self._has_work, bgr and self._has_work
        # On the CPU the workers also convert to float, and normalise if nothing comes between.
        host_dtype = np.dtype(
            np.uint8 if does_colour or device.type != "cpu" or dtype == torch.uint8 else np.float32
        )
        is_folded = host_dtype == np.float32 and not self._has_work
        levels: Levels = ((1 / 255 / std).tolist(), (-mean / std).tolist()) if is_folded else UNIT
        self.output = Output(
            host_dtype, levels, host_bgr, not does_colour, modules is not None and modules.moves
        )
        order = slice(None, None, -1 if host_bgr else 1)
        self._normalize = (
            np.array([mean[order], std[order]], np.float32) if normalize and not is_folded else None
        )

    @torch.no_grad()
    def __call__(self, images: Tensor, effects: Effects) -> tuple[Tensor, list[Warp]]:
        """Return the finished images, and the warps of the user's modules. `images` may be overwritten."""
        if self.dtype == torch.uint8 and not self._has_work:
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
        """Return target images in the batch's dtype, with no effect and no normalisation."""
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
            kernels = self._upload(
                get_gaussian_kernel1d(width, torch.tensor(sigmas[chosen, None]).float()).numpy()
            )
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
