"""The user's own kornia modules, and the matrices that let labels follow them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..io.images import Size

_PHOTOMETRIC_PACKAGES = ("kornia.color.", "kornia.enhance.", "kornia.filters.", "kornia.morphology.")
_RESIZING = ("BlurPool", "ZCA", "Raw", "Yuv42")  # parts of the names of those in them that change the size
_HALF_PIXEL = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])

Warp = tuple[np.ndarray, Size]  # (B, 3, 3) matrices, and the size of the images after them


class ImageOnly(nn.Module):
    """Declares that a function of (B, 3, H, W) images moves no pixel, so that it may be in `gpu_transforms`."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, images: Tensor) -> Tensor:
        return self.function(images)


class UserModules:
    """Runs `gpu_transforms`. A module that could move pixels without telling how is refused."""

    def __init__(self, modules: nn.Module | Sequence[nn.Module], device: torch.device) -> None:
        self._modules = list(modules) if isinstance(modules, Sequence) else [modules]
        self._device = device
        self.moves = any([_moves(leaf) for leaf in _leaves(self._modules, drawn=False)])  # noqa: C419
        for leaf in _leaves(self._modules, drawn=False):
            if not _is_augmentation(leaf):  # kornia's draw on the host, and follow their input's device
                leaf.to(device)
        warping = filter(_moves, _leaves(self._modules, drawn=False))
        self._padding_otherwise = [type(leaf).__name__ for leaf in warping if not _pads_with_zeros(leaf)]

    def require_zero_padding(self) -> None:
        """Raise if a module would pad an input with something that its clean image does not get."""
        if self._padding_otherwise:
            raise ValueError(
                f"gpu_transforms: {self._padding_otherwise[0]} would pad the input unlike its clean image. "
                "Pad with zeros."
            )

    def __call__(self, images: Tensor, seed: int) -> tuple[Tensor, list[Warp]]:
        """Return the changed images and each warp that they went through."""
        warps = []
        cuda = [self._device] if self._device.type == "cuda" else []
        with torch.random.fork_rng(cuda, device_type="cuda"):
            torch.default_generator.manual_seed(seed)
            for device in cuda:
                torch.cuda.default_generators[device.index].manual_seed(seed)
            for module in _leaves(self._modules, drawn=True):
                before = images.shape
                if _moves(module):
                    params = module.forward_parameters(before)
                    images = module(images, params=params)
                    warps.append((_matrices(module, params, before), (images.shape[3], images.shape[2])))
                    continue
                images = module(images)
                if (len(images), *images.shape[2:]) != (before[0], *before[2:]):
                    raise ValueError(
                        f"gpu_transforms: {type(module).__name__} changed the size of the images."
                    )
        return images, warps


def _leaves(modules: Sequence[Any], drawn: bool) -> Iterator[Any]:
    """Yield the modules inside containers: all of them, or those that the containers draw this time."""
    import kornia.augmentation as K

    for module in modules:
        if type(module) in (K.AugmentationSequential, K.ImageSequential) and drawn:
            yield from _leaves([child for _, child in module.get_forward_sequence()], drawn)
        elif type(module) in (K.AugmentationSequential, K.ImageSequential, nn.Sequential):
            yield from _leaves(list(module), drawn)
        else:
            yield module


def _is_augmentation(module: Any) -> bool:
    import kornia.augmentation as K

    return isinstance(module, K.AugmentationBase2D)


def _moves(module: Any) -> bool:
    """Whether `module` is a warp with a matrix. Raises if it is neither that nor known to move nothing."""
    import kornia.augmentation as K

    name = type(module).__name__
    if isinstance(module, K.GeometricAugmentationBase2D):
        if _padding_mode(module) in ("reflect", "reflection", "circular"):
            raise ValueError(
                f"gpu_transforms: {name} would pad with unlabelled copies of objects. Pad with zeros."
            )
        return True
    is_filter = type(module).__module__.startswith(_PHOTOMETRIC_PACKAGES) and not any(
        w in name for w in _RESIZING
    )
    if is_filter or isinstance(module, K.IntensityAugmentationBase2D | ImageOnly | nn.Identity):
        return False
    raise ValueError(
        f"gpu_transforms: labels cannot follow {name}. Use kornia's intensity augmentations and those "
        "geometric ones that have a matrix, or wrap it in lyd.ImageOnly if it moves no pixel."
    )


def _padding_mode(module: Any) -> str:
    mode = module.flags.get("padding_mode", module.flags.get("pad_mode", "constant"))
    return getattr(mode, "name", mode).lower()


def _pads_with_zeros(module: Any) -> bool:
    mode = _padding_mode(module)
    if mode not in ("constant", "fill"):
        return mode == "zeros"
    fills = [module.flags.get(name) for name in ("fill", "fill_value", "pad_value")]
    return not any(torch.as_tensor(fill).any() for fill in fills if fill is not None)


def _matrices(module: Any, params: dict[str, Tensor], shape: torch.Size) -> np.ndarray:
    """Work a module's matrices out again on the host; reading its own would wait for the device."""
    blank = torch.zeros(()).expand(shape)
    matrices = module.generate_transformation_matrix(blank, params, module.flags).double().numpy()
    matrices = _HALF_PIXEL @ matrices @ np.linalg.inv(_HALF_PIXEL)  # kornia puts pixel k at k, not k + 0.5
    return np.broadcast_to(matrices, (shape[0], 3, 3))
