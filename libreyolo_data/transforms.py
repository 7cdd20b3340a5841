"""Transforms for `transforms=` that torchvision lacks."""

from typing import Any

import torch
from torchvision.transforms.v2 import functional as F


class ForTorchvision(torch.nn.Module):
    """Make a sample fit torchvision's detectors: a float image, and labels + 1 since 0 is their background."""

    def forward(self, image: torch.Tensor, target: dict[str, Any]) -> tuple[torch.Tensor, dict[str, Any]]:
        return F.to_dtype(image, torch.float32, scale=True), {**target, "labels": target["labels"] + 1}
