"""The user's own kornia modules, and the matrices that let labels follow them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.torch_version import TorchVersion

from ..augment.refusals import PADS_WITH_COPIES
from ..errors import install_advice
from ..io.images import Size
from ..structures.geometry import without_noise

_PHOTOMETRIC_PACKAGES = ("kornia.color.", "kornia.enhance.", "kornia.filters.", "kornia.morphology.")
# The modules of those packages that change an image's size have one of these in their name.
_RESIZING = ("BlurPool", "ZCA", "Raw", "Yuv42")
_REFLECTING_MODES = ("reflect", "reflection", "circular")
_FIRST_WITH_WHOLE_CROP_MATRIX = "0.9"
_HALF_PIXEL = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])


class Warp(NamedTuple):
    """What one module did to the geometry of B images."""

    matrices: NDArray[np.float64]  # (B, 3, 3) from pixels before it to pixels after it
    size: Size  # of the images after it


class ImageOnly(nn.Module):
    """Declares that a function of (B, C, H, W) images moves no pixel, so that it may be in `gpu_transforms`."""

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
        leaves = list(_leaves(self._modules, drawn=False))
        warping = [leaf for leaf in leaves if _moves(leaf)]
        self.moves = bool(warping)
        self._nonzero_padding = [type(leaf).__name__ for leaf in warping if not _pads_with_zeros(leaf)]
        for leaf in leaves:
            # kornia's augmentations draw on the host, and follow the device of their input.
            if not _is_augmentation(leaf):
                leaf.to(device)

    def require_zero_padding(self) -> None:
        """Raise if a module would pad an input with something that its clean image does not get."""
        if self._nonzero_padding:
            raise ValueError(
                f"gpu_transforms: {self._nonzero_padding[0]} would pad the input unlike its clean image. "
                "Pad with zeros."
            )

    def __call__(self, images: Tensor, seed: int) -> tuple[Tensor, list[Warp]]:
        """Return the changed images and each warp that they went through."""
        warps = []
        with _seeded(self._device, seed):
            for module in _leaves(self._modules, drawn=True):
                if _moves(module):
                    images, warp = _run_warp(module, images)
                    warps.append(warp)
                else:
                    images = _run_filter(module, images)
        return images, warps


@contextmanager
def _seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch's global generators, which kornia draws from, and give them their state back afterwards."""
    is_gpu = device.type in ("cuda", "mps")
    with torch.random.fork_rng([device] if is_gpu else [], device_type=device.type if is_gpu else "cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        if device.type == "mps":
            torch.mps.manual_seed(seed)
        yield


def _check_crop(module: Any, params: dict[str, Tensor], images: Tensor) -> None:
    """Raise for a crop that pads or enlarges the images, if kornia is too old to put that in its matrix."""
    import kornia

    if not isinstance(module, kornia.augmentation.RandomCrop):
        return
    is_padded = params["padding_size"].any()
    is_enlarged = np.greater(module.flags["size"], images.shape[2:]).any()
    if (is_padded or is_enlarged) and TorchVersion(kornia.__version__) < _FIRST_WITH_WHOLE_CROP_MATRIX:
        advice = install_advice(f"kornia>={_FIRST_WITH_WHOLE_CROP_MATRIX}")
        raise ImportError(
            f"gpu_transforms: with kornia {kornia.__version__}, labels cannot follow a RandomCrop that pads or "
            f"enlarges the images. {advice} That needs Python 3.11. Or put a PadTo before a plain RandomCrop."
        )


def _run_warp(module: Any, images: Tensor) -> tuple[Tensor, Warp]:
    params = module.forward_parameters(images.shape)
    _check_crop(module, params, images)
    warped = module(images, params=params)
    height, width = warped.shape[2:]
    return warped, Warp(_matrices(module, params, images.shape), (width, height))


def _run_filter(module: Any, images: Tensor) -> Tensor:
    """Run a module that should move no pixel. It may change the number of channels, but no other size."""
    before = images.shape
    images = module(images)
    if len(images) != before[0] or images.shape[2:] != before[2:]:
        raise ValueError(f"gpu_transforms: {type(module).__name__} changed the size of the images.")
    return images


def _leaves(modules: Sequence[Any], drawn: bool) -> Iterator[Any]:
    """Yield the modules inside containers: all of them, or those that the containers draw this time."""
    import kornia.augmentation as K

    for module in modules:
        is_kornia_container = type(module) in (K.AugmentationSequential, K.ImageSequential)
        if is_kornia_container and drawn:
            children = [child for _, child in module.get_forward_sequence()]
            yield from _leaves(children, drawn)
        elif is_kornia_container or type(module) is nn.Sequential:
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
        if _padding_mode(module) in _REFLECTING_MODES:
            raise ValueError(f"gpu_transforms: {name} {PADS_WITH_COPIES}. Pad with zeros.")
        return True
    if isinstance(module, K.IntensityAugmentationBase2D | ImageOnly | nn.Identity):
        return False
    is_photometric = type(module).__module__.startswith(_PHOTOMETRIC_PACKAGES)
    resizes = any(part in name for part in _RESIZING)
    if is_photometric and not resizes:
        return False
    raise ValueError(
        f"gpu_transforms: labels cannot follow {name}. Use kornia's intensity augmentations and those "
        "geometric ones that have a matrix, or wrap it in lyd.ImageOnly if it moves no pixel."
    )


def _padding_mode(module: Any) -> str:
    """Return how a warp pads. kornia's modules name this in two ways, and give a string or an enum."""
    mode = module.flags.get("padding_mode", module.flags.get("pad_mode", "constant"))
    return getattr(mode, "name", mode).lower()


def _pads_with_zeros(module: Any) -> bool:
    mode = _padding_mode(module)
    if mode not in ("constant", "fill"):
        return mode == "zeros"
    fills = [module.flags.get(name) for name in ("fill", "fill_value", "pad_value")]
    return not any(torch.as_tensor(fill).any() for fill in fills if fill is not None)


def _matrices(module: Any, params: dict[str, Tensor], shape: torch.Size) -> NDArray[np.float64]:
    """Work a module's matrices out again on the host; reading its own would wait for the device."""
    blank = torch.zeros(()).expand(shape)
    matrices = module.generate_transformation_matrix(blank, params, module.flags).double().numpy()
    height, width = shape[2:]
    matrices = without_noise(matrices, (width, height))
    matrices = _HALF_PIXEL @ matrices @ np.linalg.inv(_HALF_PIXEL)  # kornia puts pixel k at k, not k + 0.5
    return np.broadcast_to(matrices, (shape[0], 3, 3))
