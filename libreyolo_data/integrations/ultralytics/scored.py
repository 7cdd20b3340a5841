"""The split that a run scores, as Ultralytics' own datasets would give it, but read from our index."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import default_collate
from ultralytics.data.augment import classify_transforms
from ultralytics.data.build import ContiguousDistributedSampler
from ultralytics.data.dataset import DepthDataset, SemanticDataset, YOLODataset
from ultralytics.utils.ops import segments2boxes

from ...converting.items import in_image_order
from ...datasets import Dataset
from ...formats.records.measuring import measured
from ...formats.yolo.writer import row_coordinates
from ...index_ops.classes import select
from ...io.images import Size
from ...reading.masks import has_stored_masks, traced_outlines
from ...reading.reading import read_sample
from ...reading.sizes import image_sizes
from ...structures.index import Index, Objects
from ...structures.prefetch import request_samples
from ..common.validation import ValLoader
from ..common.validation_copy.writing import as_text_labels
from .samples import fraction_of, split_fraction

_CONVERSIONS = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}


def val_loader(trainer: Any, dataset: Any, batch_size: int, is_distributed: bool) -> ValLoader:
    """Return what takes the place of a trainer's `test_loader`."""
    batch_size = min(batch_size, len(dataset))
    sampler = ContiguousDistributedSampler(dataset) if is_distributed else range(len(dataset))
    collate = getattr(dataset, "collate_fn", default_collate)
    return ValLoader(dataset, batch_size, sampler, collate, trainer.loader_workers, trainer.val_cache)


def scored_set(trainer: Any, scored: Dataset, batch_size: int) -> Any:
    """Return the dataset that the stock trainer would build for `scored`."""
    args = trainer.args
    index = _scored_part(measured(scored.index), split_fraction(args, args.split))
    if args.task == "classify":
        return _ClassifiedImages(index, args)
    stock = {"semantic": SemanticDataset, "depth": DepthDataset}.get(args.task, YOLODataset)
    # Ultralytics reads images in the order of their paths, which decides between equal confidences.
    names = list(index.images.names)
    index = index.take(np.array(sorted(range(len(index)), key=names.__getitem__), np.int64))
    return type(f"Fed{stock.__name__}", (_FromIndex, stock), {})(
        as_text_labels(index, args.split, excuses_crowds=True) if index.schema.kind.has_boxes else index,
        select(index, None, bool(args.single_cls and index.has_unlabelled)),
        trainer.is_rgba,
        trainer.stretches,
        img_path=[],
        imgsz=args.imgsz,
        batch_size=batch_size,
        augment=False,
        hyp=args,
        rect=args.task != "depth" and not trainer.stretches,
        stride=trainer.stride,
        pad=0.0 if index.schema.maps else 0.5,
        single_cls=bool(args.single_cls),
        classes=args.classes,
        task=args.task,
        data={**trainer.data, "label_mapping": None},  # our reader has applied that
    )


def _scored_part(index: Index, fraction: float) -> Index:
    """Return the samples that `fraction` keeps. An image that keeps one of its tiles keeps them all."""
    part = fraction_of(index, fraction)
    if index.whole_rows is None or part.whole_rows is None:
        return part
    return in_image_order(index.take(np.isin(index.whole_rows, part.whole_rows)))


class _FromIndex:
    """Takes the place of all that one of Ultralytics' datasets reads from disk.

    Args:
        index: The samples as text labels would hold them.
        with_regions: The same with their crowds, and with the classes that are scored.
    """

    labels: list[dict[str, Any]]
    im_files: list[str]
    imgsz: int

    def __init__(
        self, index: Index, with_regions: Index, is_rgba: bool, stretches: bool, **arguments: Any
    ) -> None:
        self.index = index
        self.with_regions = with_regions
        self._swaps_colours = is_rgba or index.schema.channels == 3
        self._stretches = stretches
        self._latest = threading.local()  # a sample's map is asked for just after its image
        super().__init__(**arguments)

    def get_img_files(self, img_path: Any) -> list[str]:
        return list(self.index.images.names)

    def get_labels(self) -> list[dict[str, Any]]:
        labels = []
        for row, (width, height) in enumerate(image_sizes(self.index).tolist()):
            label = {"im_file": self.index.images.name(row), "row": row, "shape": (height, width)}
            label |= {"normalized": True, "bbox_format": "xywh"}
            labels.append(label | objects_of(self.index, row, (width, height)))
        return labels

    def set_rectangle(self) -> None:
        super().set_rectangle()  # type: ignore[misc]
        if self.index.tiling is None:
            return
        # Ultralytics' sort by shape shuffles equal shapes, so an image would be decoded again for most of its tiles.
        widths, heights = image_sizes(self.index).T
        aspects = heights / widths
        self.labels.sort(key=lambda label: (aspects[label["row"]], label["row"]))
        self.im_files = [label["im_file"] for label in self.labels]

    def build_transforms(self, hyp: Any = None) -> Any:
        transforms = super().build_transforms(hyp)  # type: ignore[misc]
        if self.index.tiling is not None and self.index.schema.task == "semantic":
            transforms.insert(-1, _with_placement)
        return transforms

    def request(self, positions: Sequence[int]) -> None:
        request_samples(self.index, [self.labels[position]["row"] for position in positions])

    def load_image(self, position: int, rect_mode: bool = True) -> tuple[NDArray[np.uint8], Size, Size]:
        sample = read_sample(self.index, self.labels[position]["row"])
        self._latest.maps = sample.maps
        size = (self.imgsz, self.imgsz) if self._stretches else _with_long_side(sample.size, self.imgsz)
        pixels: Any = sample.pixels
        if size != sample.size:
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR).reshape(*size[::-1], -1)
        if self._swaps_colours:
            pixels = cv2.cvtColor(pixels, _CONVERSIONS[pixels.shape[2]])
        return pixels, sample.size[::-1], size[::-1]

    def load_mask(self, position: int, image_shape: Any = None) -> NDArray[Any]:
        return np.array(self._latest.maps[0], np.uint8)

    def _load_depth(self, position: int) -> NDArray[np.float32]:
        return np.array(self._latest.maps[0], np.float32)


def _with_placement(sample: dict[str, Any]) -> dict[str, Any]:
    """Copy where a tile lies in its sample, since the last step of an older Ultralytics drops that."""
    return sample | {"placement": (sample["ori_shape"], sample["ratio_pad"])}


def _with_long_side(size: Size, side: int) -> Size:
    scale = side / max(size)
    width, height = (min(math.ceil(length * scale), side) for length in size)
    return width, height


def objects_of(index: Index, row: int, size: Size) -> dict[str, Any]:
    """Return the objects that Ultralytics would read from one image's text labels."""
    if index.schema.maps:
        return {"cls": np.zeros((0, 1), np.float32), "bboxes": np.zeros((0, 4), np.float32), "segments": []}
    objects: Objects = index.objects[row]
    if has_stored_masks(objects):
        objects = objects.replace(outlines=traced_outlines(objects, size))
    # It counts a repeated row once.
    rows = zip(objects.labels.tolist(), (each.astype(np.float32) for each in row_coordinates(objects)))
    distinct = {(label, numbers.tobytes()): numbers for label, numbers in rows}
    classes = np.array([label for label, _ in distinct], np.float32).reshape(-1, 1)
    if objects.corners is not None or objects.outlines is not None:
        polygons = [numbers.reshape(-1, 2) for numbers in distinct.values()]
        boxes = segments2boxes(polygons) if polygons else np.zeros((0, 4), np.float32)
        return {"cls": classes, "bboxes": boxes, "segments": polygons, "keypoints": None}
    point_count = index.schema.skeleton.count if index.schema.skeleton else 0
    table = np.array(list(distinct.values()), np.float32).reshape(-1, 4 + 3 * point_count)
    keypoints = table[:, 4:].reshape(-1, point_count, 3) if point_count else None
    return {"cls": classes, "bboxes": table[:, :4], "segments": [], "keypoints": keypoints}


class _ClassifiedImages:
    """Ultralytics' dataset for classifiers reads only folders, so this one has just its transforms."""

    def __init__(self, index: Index, args: Any) -> None:
        self.torch_transforms = classify_transforms(size=args.imgsz)
        self._index = index
        self._classes = select(index, None, args.single_cls).objects.values.labels.tolist()

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, row: int) -> dict[str, Any]:
        image = Image.fromarray(read_sample(self._index, row).pixels)
        return {"img": self.torch_transforms(image), "cls": self._classes[row]}

    def request(self, rows: Sequence[int]) -> None:
        request_samples(self._index, rows)
