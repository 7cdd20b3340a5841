"""What the loader yields. It is a pytree, whose leaves are its tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import InitVar, dataclass, replace
from inspect import signature
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import GetAttrKey, KeyEntry, register_pytree_node

from ..render.pixels import Normalize
from ..structures.index import SampleKey, Schema
from ..viz.draw import contact_sheet, draw_sample, to_jpeg
from .adapters import (
    torchvision_inputs,
    torchvision_predictions,
    transformers_inputs,
    transformers_predictions,
)
from .images import IMAGENET, cast_images
from .points import cell_centres, inverses, labelled_at, project

_MOST_SHOWN = 16  # in a notebook
_DRAWN_CELL = 4  # pixels; unlabelled regions are drawn in squares of this side
# The fields with a row for each object, in a batch that has `batch_index`. Instance masks are one more.
_PER_OBJECT = (
    "batch_index",
    "labels",
    "boxes",
    "xywhr",
    "keypoints",
    "visibility",
    "segment_ids",
    "is_thing",
)
_IMAGE_FIELDS = ("images", "targets")
_BOX_CORNERS = [0, 1, 2, 1, 2, 3, 0, 3]  # the columns of an xyxy box that give its four corners

# Not by type, since `tree_map` may put anything in a tensor's place.
_HOST_FIELDS = ("files", "sources", "sample_keys", "counts", "schema", "normalize", "bgr", "mask_stride")


# Lightning and FSDP cast every floating-point field of a dataclass to the model's precision, and bfloat16
# would move a box by up to 2 px in 640. An `InitVar` is no field to them, though `replace` still takes it.
if TYPE_CHECKING:
    T = TypeVar("T")
    NeverCast = Annotated[T, "InitVar"]
else:
    NeverCast = InitVar
# `replace` carries an `InitVar` over only if it has a default.
_NO_MATRICES = torch.empty(0, 3, 3)
_NO_SCHEMA = Schema("detect", ())


@dataclass(eq=False, repr=False, kw_only=True)
class Batch:
    """B samples and their N objects. Coordinates are pixels of `images`; other tasks' targets are None."""

    images: Tensor  # (B, C, H, W) contiguous; three channels are RGB
    files: list[str]  # the main image of each sample
    sources: list[tuple[str, ...]]  # every image behind each sample, the main one first
    indices: Tensor  # (B,) int64 position of the main image in the dataset
    sample_keys: tuple[SampleKey, ...] = ()  # by which the evaluator finds each sample in its own dataset
    original_sizes: Tensor  # (B, 2) int64 height and width of the main image
    # (B, 3, 3) float32, from pixels of `images` back to pixels of the main image.
    matrices: NeverCast[Tensor] = _NO_MATRICES
    regions: Tensor | None = None  # (B, 4) int64 xyxy of each tile in its main image, if the dataset is tiled
    counts: list[int]  # the objects in each sample; on the host, so reading it never waits for the device
    schema: NeverCast[Schema] = _NO_SCHEMA
    # (N,) int64. Classify: (B,), or (B, classes) float32 shares when mixing.
    labels: NeverCast[Tensor | None] = None
    batch_index: Tensor | None = None  # (N,) int64 sample of each object, ascending
    boxes: NeverCast[Tensor | None] = None  # (N, 4) float32 xyxy; (N, 8) corners of oriented boxes
    xywhr: NeverCast[Tensor | None] = None  # (N, 5) float32: w >= h, and the angle is in [-pi/2, pi/2)
    keypoints: NeverCast[Tensor | None] = None  # (N, K, 2) float32; zeros where visibility is 0
    visibility: Tensor | None = None  # (N, K) int64
    # Segment: (N, h, w) uint8, or with overlap (B, h, w) int32. Semantic: (B, H, W) int64. Inpainting: bool.
    masks: Tensor | None = None
    segments: Tensor | None = None  # (B, H, W) int64 panoptic ids; 0 is void
    segment_ids: Tensor | None = None  # (N,) int64
    is_thing: Tensor | None = None  # (N,) bool
    targets: Tensor | None = None  # (B, 3, scale * H, scale * W) clean images, in the dtype of `images`
    map: NeverCast[Tensor | None] = None  # (B, C, H, W) float32 depth, normals or edges
    valid: Tensor | None = None  # (B, H, W) bool
    # What `labelled_at` reads; None if no region shows. Each sample has S layers of polygons, with the (B, S, classes)
    # that are unlabelled in them. An edge is x and y of its start, y of its end, dx / dy, a weight and b * S + s.
    unlabelled_edges: NeverCast[Tensor | None] = None  # (E, 6) float32
    unlabelled_classes: Tensor | None = None
    normalize: Normalize | None = None  # what `images` were normalised by, in the order red, green, blue
    bgr: bool = False  # whether blue comes first
    mask_stride: int = 1  # pixels of `images` to a pixel of an instance mask, along each axis

    def __post_init__(  # type: ignore[override]  # to mypy, `NeverCast` marks an ordinary field
        self,
        matrices: Tensor,
        schema: Schema,
        labels: Tensor | None,
        boxes: Tensor | None,
        xywhr: Tensor | None,
        keypoints: Tensor | None,
        map: Tensor | None,
        unlabelled_edges: Tensor | None,
    ) -> None:
        # A dataclass does not store its `InitVar`s. It passes them here, in the order of their declaration.
        self.matrices = matrices
        self.schema = schema
        self.labels = labels
        self.boxes = boxes
        self.xywhr = xywhr
        self.keypoints = keypoints
        self.map = map
        self.unlabelled_edges = unlabelled_edges

    @property
    def names(self) -> list[str]:
        """The class names, in id order."""
        return list(self.schema.names)

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        shapes = (f"{name}={tuple(value.shape)}" for name, value in self.tensors().items())
        return f"Batch({', '.join(shapes)})"

    def _repr_jpeg_(self) -> bytes:
        return to_jpeg(contact_sheet(self.pictures()[:_MOST_SHOWN]))

    def tensors(self) -> dict[str, Tensor]:
        """Return every tensor by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def _apply(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        changes: dict[str, Any] = {name: function(value) for name, value in self.tensors().items()}
        return replace(self, **changes)

    def to(
        self,
        device: torch.device | str | int | torch.dtype | Tensor | None = None,
        dtype: torch.dtype | bool | None = None,
        non_blocking: bool = False,
        copy: bool = False,
        *,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> "Batch":
        """Return the batch on `device`, with its images in `dtype`. The arguments are those of `Tensor.to`.

        `dtype` and `memory_format` apply only to `images` and restoration's `targets`. 0..255 in uint8 is
        0..1 in floating point.
        """
        if isinstance(dtype, bool):  # as in to(torch.float16, True)
            non_blocking = dtype
            dtype = None
        if isinstance(device, Tensor):
            dtype = device.dtype
            device = device.device
        elif isinstance(device, torch.dtype):
            dtype = device
            device = None

        # Convert on the GPU, if either end is one. A copy to the host may not have arrived when it returns.
        converts_first = not self.images.is_cpu
        batch = self._convert_images(dtype, memory_format) if converts_first else self
        batch = batch._apply(lambda tensor: tensor.to(device=device, non_blocking=non_blocking, copy=copy))
        return batch if converts_first else batch._convert_images(dtype, memory_format)

    def _convert_images(self, dtype: torch.dtype | None, memory_format: torch.memory_format) -> "Batch":
        if dtype is not None and dtype != torch.uint8 and not dtype.is_floating_point:
            raise ValueError(f"dtype must be torch.uint8 or a floating-point type, not {dtype}.")
        if dtype == torch.uint8 and self.normalize:
            raise ValueError("Normalised images do not fit in uint8. Build the Loader without `normalize`.")
        changes: dict[str, Any] = {}
        for name in _IMAGE_FIELDS:
            images = getattr(self, name)
            if images is not None:
                changes[name] = cast_images(images, dtype or images.dtype).to(memory_format=memory_format)
        return replace(self, **changes)

    def pin_memory(self) -> "Batch":
        """Return the batch in page-locked memory."""
        return self._apply(Tensor.pin_memory)

    def labelled_at(self, points: Tensor) -> Tensor:
        """Return (B, P, classes) whether the labels say if each class is present at (P, 2) x and y in `images`.

        It is false in an unlabelled region of the class, except in the box of a labelled object. Multiply a loss for
        each point and class by it. The result is on the batch's device, and nothing waits for that.
        """
        device = self.images.device
        points = torch.as_tensor(points).to(device, torch.float32, non_blocking=device.type != "cpu")
        if points.ndim != 2 or points.shape[1] != 2:
            raise ValueError(f"points must be (P, 2) x and y in pixels, not {tuple(points.shape)}.")
        if self.unlabelled_edges is None or self.unlabelled_classes is None:
            return points.new_ones((len(self), len(points), len(self.schema.names)), dtype=torch.bool)
        return labelled_at(points, self.unlabelled_edges, self.unlabelled_classes)

    def for_torchvision(self) -> tuple[Any, Any]:
        """Return `images, targets` as torchvision's models take them.

        For its detectors both are lists, and images are RGB from 0 to 1. Label 0 is their background, so
        class k has label k + 1, and a model needs `num_classes=len(names) + 1`. For classification and
        semantic segmentation both are tensors, ids are unchanged, and images have ImageNet's normalisation.
        """
        return torchvision_inputs(self)

    def from_torchvision(self, predictions: Sequence[Mapping[str, Tensor]]) -> list[dict[str, Tensor]]:
        """Return the `predictions` of a torchvision detector with the dataset's ids, as `Evaluator` takes them."""
        return torchvision_predictions(predictions)

    def for_transformers(
        self, *, normalize: Normalize | bool | None = IMAGENET, pixel_mask: bool = True
    ) -> dict[str, Any]:
        """Return the keyword arguments of a transformers model: `pixel_values`, `labels` and any `pixel_mask`.

        Args:
            normalize: The mean and deviation that the model expects, or None for 0..1. They replace the
                loader's.
            pixel_mask: Whether the detector reads one, as DETR does. Each image then lies in the top left
                corner, and boxes are relative to it. Pass False for RT-DETR, D-FINE and YOLOS: images then
                stay in place, and boxes are relative to the whole of `pixel_values`.
        """
        if isinstance(normalize, bool):
            normalize = IMAGENET if normalize else None
        return transformers_inputs(self, normalize, pixel_mask)

    def from_transformers(
        self, predictions: Sequence[Mapping[str, Any]], *, pixel_mask: bool = True
    ) -> list[dict[str, Tensor]]:
        """Return a detector's `predictions` in pixels of `images`, as `Evaluator` takes them.

        Args:
            predictions: What `post_process_object_detection` returns without `target_sizes`, or what
                `post_process_instance_segmentation` returns.
            pixel_mask: What `for_transformers` was given.
        """
        return transformers_predictions(self, predictions, pixel_mask)

    def draw(self) -> Image.Image:
        """Return a picture of the samples, with their labels and class names."""
        return contact_sheet(self.pictures())

    def pictures(self) -> list[Image.Image]:
        """Return one picture per sample. Normalised images are stretched back to the visible range."""
        batch = self.to("cpu")
        tensors = batch.tensors()
        if tensors.pop("unlabelled_edges", None) is not None:
            height, width = self.images.shape[2:]
            grid = (-(-height // _DRAWN_CELL), -(-width // _DRAWN_CELL))
            labelled = batch.labelled_at(cell_centres((height, width), grid, batch.images.device))
            tensors["unlabelled"] = ~labelled.unflatten(1, grid)
        for name in _IMAGE_FIELDS:
            if name in tensors:
                tensors[name] = _to_bytes(tensors[name])
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        per_object = set(_PER_OBJECT)
        if self.masks is not None and self.masks.dtype == torch.uint8:
            per_object.add("masks")

        pictures = []
        for sample in range(len(self)):
            object_rows = arrays["batch_index"] == sample if "batch_index" in arrays else sample
            target = {}
            for name, array in arrays.items():
                target[name] = array[object_rows] if name in per_object else array[sample]
            pixels = target["images"].transpose(1, 2, 0)
            pictures.append(draw_sample(pixels, target, self.schema))
        return pictures

    def points_to_original(self, points: Tensor, sample: int | Tensor) -> Tensor:
        """Map `points` (N, ..., 2) back to pixels of the original image.

        `sample` is the position in this batch that all rows belong to, or an (N,) tensor with one per row.
        """
        self._require_one_original()
        if points.ndim < 2 or points.shape[-1] != 2:
            raise ValueError(
                f"points must be (N, ..., 2), not {tuple(points.shape)}. Pass only x and y, such as "
                "keypoints[..., :2]."
            )
        if isinstance(sample, Tensor) and sample.shape not in ((), (1,), (len(points),)):
            raise ValueError(
                f"sample must be one position, or one for each of the {len(points)} rows, "
                f"not {tuple(sample.shape)}."
            )
        matrices = self.matrices[sample].to(points.device)
        # All points of a row share its matrix.
        inner_dimensions = (1,) * (points.ndim - 2)
        return project(points, matrices.reshape(-1, *inner_dimensions, 3, 3))

    def boxes_to_original(self, boxes: Tensor, sample: int | Tensor) -> Tensor:
        """Map `boxes` back to the original image: xyxy (N, 4), or the corners (N, 8) of oriented boxes.

        Upright boxes are clipped to the image, or to their tile. Oriented ones keep their corners, as in the
        dataset.
        """
        if boxes.ndim != 2 or boxes.shape[1] not in (4, 8):
            raise ValueError(
                f"boxes must be xyxy (N, 4) or corners (N, 8), not {tuple(boxes.shape)}. Leave out scores and "
                "classes, and turn xywhr into corners first."
            )
        if boxes.shape[1] == 8:
            return self.points_to_original(boxes.reshape(-1, 4, 2), sample).reshape(-1, 8)
        corners = self.points_to_original(boxes[:, _BOX_CORNERS].reshape(-1, 4, 2), sample)
        limits = self._shown_regions()[sample].to(corners).reshape(-1, 1, 4)
        corners = corners.clamp(limits[..., :2], limits[..., 2:])
        return torch.cat([corners.amin(1), corners.amax(1)], dim=1)

    def map_to_original(self, values: Tensor, sample: int) -> Tensor:
        """Resample one sample's (..., h, w) prediction, which spans its image at any stride, to the original.

        Floating-point values are interpolated, and others taken from the nearest pixel. Parts of the original
        that the batch does not show get 0.
        """
        self._require_one_original()
        if values.ndim < 2 or self.original_sizes[sample].ndim != 1:
            raise ValueError("map_to_original takes the (..., h, w) values of one sample, and its position.")
        height, width = self.original_sizes[sample].tolist()
        left, top, right, bottom = self._shown_regions()[sample].tolist()
        xs = torch.arange(right - left, device=values.device) + 0.5
        ys = torch.arange(bottom - top, device=values.device) + 0.5
        centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)  # (h, w, 2) in the region
        # Counting from the region's corner keeps float32 exact enough, far into a large image.
        to_region = self.matrices[sample].to(values.device, copy=True)
        to_region[0] -= left * to_region[2]
        to_region[1] -= top * to_region[2]
        in_batch = project(centres, inverses(to_region[None])[0])
        # `grid_sample` takes places from -1 to 1 across the image.
        batch_height, batch_width = self.images.shape[2:]
        grid = in_batch * 2 / in_batch.new_tensor([batch_width, batch_height]) - 1

        planes = values.reshape(1, -1, *values.shape[-2:]).float()
        mode = "bilinear" if values.is_floating_point() else "nearest"
        sampled = torch.nn.functional.grid_sample(planes, grid[None], mode, "border", align_corners=False)[0]
        is_shown = (grid.abs() <= 1).all(-1)
        in_region = (sampled * is_shown).reshape(*values.shape[:-2], *is_shown.shape).to(values.dtype)
        if self.regions is None:
            return in_region
        return torch.nn.functional.pad(in_region, (left, width - right, top, height - bottom))

    def _shown_regions(self) -> Tensor:
        """Return (B, 4) xyxy, the part of its original that each sample is made from."""
        if self.regions is not None:
            return self.regions
        return torch.nn.functional.pad(self.original_sizes.flip(-1), (2, 0))

    def _require_one_original(self) -> None:
        if any(len(files) > 1 for files in self.sources):
            raise ValueError(
                "These samples mix several images, so they have no one original. Use augment=False."
            )


def _to_bytes(images: Tensor) -> Tensor:
    """Return `images` as uint8. The range 0..1 becomes 0..255, and is widened to hold all values."""
    if not images.is_floating_point():
        return images
    low = min(images.min().item(), 0)
    high = max(images.max().item(), 1)
    return ((images.float() - low) * (255 / (high - low))).round().byte()


_TENSOR_FIELDS = tuple(name for name in signature(Batch).parameters if name not in _HOST_FIELDS)


@dataclass(eq=False)
class Context:
    """All of a batch but its leaves."""

    names: tuple[str, ...]  # of the leaves
    empty: Batch  # with None for each leaf

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Context):
            return NotImplemented
        return self.names == other.names and vars(self.empty) == vars(other.empty)


def _flatten(batch: Batch) -> tuple[list[Any], Context]:
    names = tuple(name for name in _TENSOR_FIELDS if getattr(batch, name) is not None)
    # Given file names as arguments, as by `replace`, `torch.compile` would compile anew for each batch.
    empty = copy(batch)
    for name in names:
        setattr(empty, name, None)
    return [getattr(batch, name) for name in names], Context(names, empty)


def _flatten_with_keys(batch: Batch) -> tuple[list[tuple[KeyEntry, Any]], Context]:
    leaves, context = _flatten(batch)
    return [(GetAttrKey(name), leaf) for name, leaf in zip(context.names, leaves)], context


def _unflatten(leaves: Iterable[Any], context: Context) -> Batch:
    return replace(context.empty, **dict(zip(context.names, leaves)))


register_pytree_node(
    Batch,
    _flatten,
    _unflatten,
    serialized_type_name="libreyolo_data.Batch",
    flatten_with_keys_fn=_flatten_with_keys,
)
