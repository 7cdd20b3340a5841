"""What needs a newer torchvision than the oldest that this package accepts."""

import torchvision
from torch.torch_version import TorchVersion

from ..errors import install_advice

# 0.23 has keypoints and oriented boxes too, but it clamps the points that leave the image.
_FIRST_WITH_POINTS = "0.24"
HAS_POINTS = TorchVersion(torchvision.__version__) >= f"{_FIRST_WITH_POINTS}.dev0"


def require_points(feature: str) -> None:
    """Raise `ImportError` unless torchvision has types for keypoints and oriented boxes, as `feature` needs."""
    if not HAS_POINTS:
        advice = install_advice(f"torchvision>={_FIRST_WITH_POINTS}")
        raise ImportError(
            f"{feature} needs torchvision {_FIRST_WITH_POINTS} or later, but {torchvision.__version__} is "
            f"installed. {advice} That replaces torch too. `lyd.Loader` works with the version that you have."
        )
