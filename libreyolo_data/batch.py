"""What the loader yields, and the collate function for torch's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from .draw import contact_sheet, draw_sample


@dataclass(eq=False, repr=False)
class Batch:
    """B samples and their N objects. Coordinates are pixels of `images`; other tasks' targets are None."""

    images: Tensor  # (B, 3, H, W) contiguous RGB
    files: list[str]  # the main image of each sample
    sources: list[tuple[str, ...]]  # every image behind each sample, the main one first
    indices: Tensor  # (B,) int64 position of the main image in the dataset
    original_sizes: Tensor  # (B, 2) int64 height and width of the main image
    matrices: Tensor  # (B, 3, 3) float32, from pixels of `images` back to pixels of the main image
    names: Sequence[str]  # of the classes
    boxes: Tensor | None = None  # (N, 4) float32 xyxy
    labels: Tensor | None = None  # (N,) int64
    batch_index: Tensor | None = None  # (N,) int64 sample of each object, ascending

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        shapes = (f"{name}={tuple(value.shape)}" for name, value in self.tensors().items())
        return f"Batch({', '.join(shapes)})"

    def tensors(self) -> dict[str, Tensor]:
        """Return every tensor by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        changes: dict[str, Any] = {name: function(value) for name, value in self.tensors().items()}
        return replace(self, **changes)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        """Return the batch on `device`."""
        return self._map(lambda tensor: tensor.to(torch.device(device), non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        """Return the batch in page-locked memory."""
        return self._map(Tensor.pin_memory)

    def draw(self) -> Image.Image:
        """Return a picture of the samples, with their labels and class names."""
        return contact_sheet(self.pictures())

    def pictures(self) -> list[Image.Image]:
        """Return one picture per sample. Normalised images are stretched back to the visible range."""
        images = self.images.cpu()
        if images.is_floating_point():
            low, high = min(images.min().item(), 0), max(images.max().item(), 1)
            images = ((images.float() - low) * (255 / (high - low))).round().byte()
        arrays = {name: value.cpu().numpy() for name, value in self.tensors().items() if name != "images"}
        pictures = []
        for sample, image in enumerate(images):
            target = {name: arrays[name][arrays["batch_index"] == sample] for name in ("boxes", "labels")}
            pictures.append(draw_sample(image.permute(1, 2, 0).numpy(), target, self.names))
        return pictures

    def points_to_original(self, points: Tensor, sample: int | Tensor) -> Tensor:
        """Map `points` (N, ..., 2) back to pixels of the original image.

        `sample` is the position in this batch that all rows belong to, or an (N,) tensor with one per row.
        """
        if any(len(files) > 1 for files in self.sources):
            raise ValueError(
                "These samples mix several images, so they have no one original. Use augment=False."
            )
        matrices = self.matrices[sample].to(points.device).reshape(-1, *[1] * (points.ndim - 2), 3, 3)
        # No matmul: autocast would run it in half precision.
        moved = (matrices[..., :2] * points.float().unsqueeze(-2)).sum(-1) + matrices[..., 2]
        return moved[..., :2] / moved[..., 2:]

    def boxes_to_original(self, boxes: Tensor, sample: int | Tensor) -> Tensor:
        """Map xyxy `boxes` (N, 4) back to the original image, and clip them to it."""
        corners = self.points_to_original(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2), sample)
        limit = self.original_sizes[sample].to(corners).reshape(-1, 1, 2).flip(-1)
        corners = corners.clamp(min=0).minimum(limit)
        return torch.cat([corners.amin(1), corners.amax(1)], dim=1)


def collate(samples: Sequence[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    """Return a list of images and a list of targets, as torchvision's detectors take them."""
    return [image for image, _ in samples], [target for _, target in samples]
