"""What torchvision's transforms lack."""

from typing import Any

import torch
from torchvision.transforms.v2 import functional as F

from .datasets import Dataset
from .datasets.base import Transform
from .datasets.safe_transforms import make_safe


def keeping_targets(transform: Any, dataset: Dataset) -> Transform:
    """Return a v2 `transform` as `transforms=` would run it, to apply to `dataset`'s samples yourself."""
    return make_safe(transform, dataset.index.schema)


class ForTorchvision(torch.nn.Module):
    """Make a sample fit torchvision's detectors: a float image, and labels + 1 since 0 is their background."""

    def forward(self, image: torch.Tensor, target: dict[str, Any]) -> tuple[torch.Tensor, dict[str, Any]]:
        float_image = F.to_dtype(image, torch.float32, scale=True)
        return float_image, {**target, "labels": target["labels"] + 1}
