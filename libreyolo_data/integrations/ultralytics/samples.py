"""Which samples a run trains on, and what Ultralytics' trainers ask of their training dataset."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from ultralytics.data.utils import get_split_fraction

from ...datasets import Dataset
from ...errors import ConfigError
from ...formats.records.measuring import measured
from ...index_ops.classes import select
from ...reading.reading import eighth_size, read_sample
from ...reading.sizes import image_sizes
from ...structures.index import Index, trainable
from ..common.splits import Splits


def choose_samples(splits: Splits, args: Any) -> Dataset:
    """Return the training data, with `fraction`, `classes`, `single_cls` and the order of `rect` applied."""
    train = _with_outlines_if_used(splits, args)
    index = fraction_of(train.index, split_fraction(args, "train"))
    if splits.how.sampler is not None and (args.rect or len(index) != len(train)):
        raise ConfigError(
            "A sampler sets the images of each epoch, so it does not go with `rect` or `fraction`."
        )
    index = _with_classes(index, args)
    if args.rect and args.task != "classify":
        # A stable sort keeps an image's tiles together. Whole images get the order that Ultralytics gives them.
        kind: Any = None if index.tiling is None else "stable"
        index = index.take(np.argsort(aspect_ratios(index), kind=kind))
    chosen = train.with_index(index)
    chosen.split = "train"  # whatever it was opened as, the loader must not take it for one to score
    return chosen


def _with_outlines_if_used(splits: Splits, args: Any) -> Dataset:
    """Ultralytics pastes and turns the polygons of a detector's labels, and then takes their boxes."""
    train = splits.training(args.task)
    if args.task == "semantic" and args.copy_paste and train.index.maps is None:
        raise ConfigError(
            "copy_paste is not supported for masks that are painted from polygons. Pass copy_paste=0."
        )
    from_polygon = train.index.objects.values.from_polygon
    has_polygons = args.task == "detect" and from_polygon is not None and from_polygon.any()
    if not has_polygons or not (args.copy_paste or args.degrees or args.shear or args.perspective):
        return train
    if splits.task is None and not isinstance(splits.train, torch.utils.data.Dataset):
        return splits.training("segment")
    if args.copy_paste:
        raise ConfigError(
            "copy_paste needs the labels' polygons. Give lyd.feed their source, with no `task`."
        )
    return train


def split_fraction(args: Any, split: str) -> float:
    """Return the share or the count of a split's images that a run uses."""
    return get_split_fraction(args.fraction, split)


def _fraction_count(total: int, fraction: float) -> int:
    """Return how many of `total` images a `fraction` keeps. A whole number is itself a count."""
    count = fraction if isinstance(fraction, int) else max(1, round(total * fraction))
    return min(count, total)


def fraction_of(index: Index, fraction: float) -> Index:
    """Keep the first images by path or, in classification, some of every class."""
    count = _fraction_count(len(index), fraction)
    if count == len(index):
        return index
    paths = list(index.images.names)
    by_path = np.array(sorted(range(len(paths)), key=paths.__getitem__))
    if not index.schema.kind.is_whole_image:
        return index.take(by_path[:count])
    labels = index.objects.values.labels
    by_class = by_path[np.argsort(labels[by_path], kind="stable")]
    return index.take(by_class[np.linspace(0, len(index) - 1, count).astype(np.int64)])


def _with_classes(index: Index, args: Any) -> Index:
    if args.task == "depth":
        return index
    if args.task == "classify":  # Ultralytics does not apply `classes` here
        return select(index, None, args.single_cls)
    classes = None if args.classes is None else np.atleast_1d(args.classes).tolist()
    if args.task == "semantic" and args.single_cls:
        raise ConfigError("single_cls does not apply to semantic segmentation. Fuse classes with `remap`.")
    is_painted = args.task == "semantic" and index.maps is None
    if is_painted and classes is not None:
        classes.append(len(index.schema.names) - 1)  # the background stays
    return select(index, classes, args.single_cls)


def aspect_ratios(index: Index) -> NDArray[np.float64]:
    """Return (n,) each image's height over its width."""

    # The loader reports or replaces an unreadable image, as `on_error` says.
    widths, heights = image_sizes(index, if_unreadable=(1, 1)).T
    return heights / widths


class TrainingSet:
    """Stands in for `train_loader.dataset`. Trainers count, weigh and plot its labels, and close its mosaic."""

    def __init__(self, dataset: Dataset, close_mosaic: Callable[[], None]) -> None:
        self.dataset = dataset
        self._close_mosaic = close_mosaic

    def __len__(self) -> int:
        return len(self.dataset)

    @functools.cached_property
    def im_files(self) -> list[str]:
        """The path or name of each image."""
        return list(self.dataset.files)

    @functools.cached_property
    def labels(self) -> list[dict[str, Any]]:
        """Each image's (N, 1) classes, and its (N, 4) boxes as centre and size, in shares of the image."""
        objects = trainable(measured(self.dataset.index).objects)
        top_left = objects.values.boxes[:, :2]
        bottom_right = objects.values.boxes[:, 2:]
        boxes = np.concatenate([(top_left + bottom_right) / 2, bottom_right - top_left], axis=1)
        classes = objects.values.labels.astype(np.float32)[:, None]
        offsets = objects.offsets.tolist()
        labels = []
        for file, start, stop in zip(self.im_files, offsets, offsets[1:]):
            labels.append({"im_file": file, "cls": classes[start:stop], "bboxes": boxes[start:stop]})
        return labels

    def close_mosaic(self, hyp: Any) -> None:
        """Mix no images from the next epoch on."""
        self._close_mosaic()

    def load_mask(self, row: int, image_shape: Any = None) -> NDArray[Any]:
        """Return one image's (H, W) class ids, or its depths."""
        return read_sample(self.dataset.index, int(row), eighth_size).maps[0]

    _load_depth = load_mask
