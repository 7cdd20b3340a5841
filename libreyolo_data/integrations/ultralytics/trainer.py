"""What we change in Ultralytics' trainers: where their data and their batches come from."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import torch
from ultralytics.models.rtdetr.train import RTDETRTrainer
from ultralytics.nn.tasks import load_checkpoint, yaml_model_load
from ultralytics.utils import DEFAULT_CFG, LOGGER, RANK, YAML
from ultralytics.utils.torch_utils import unwrap_model

from ...converting.encoding import is_rgba
from ...datasets import Dataset
from ...errors import ConfigError
from ...io.urls import without_secrets
from ...loader.inputs import default_workers
from ..common.masked_loss import warn_of_background
from ..common.runs import STALE_COPY, check_sides, waiting_lines
from ..common.splits import export_held_out
from ..mixins import add_mixin
from .loading import WITH_REGIONS, TrainLoader, cache_mode
from .recipes import refuse_unknown
from .samples import TrainingSet, choose_samples
from .scored import scored_set, val_loader
from .sources import check_reads_rgba, open_source, warn_if_read_differently
from .unlabelled import ExcusesUnlabelled, class_losses, mask_class_losses
from .whole_images import refuse_outputs_of_tiles, score_whole_images

_RTDETR_HEAD = "RTDETRDecoder"
_OTHER_HEADS = ("WorldDetect", "YOLOE")  # their models have trainers and batches of their own
_AUTO_BATCH_SHARE = 0.6  # of the GPU's memory, which `batch=-1` means

if TYPE_CHECKING:
    from ultralytics.engine.trainer import BaseTrainer as StockTrainer
else:
    StockTrainer = object  # `entry` adds the task's own


def is_rtdetr(model: Any) -> bool:
    """Whether the model in a YAML or a checkpoint is an RT-DETR."""
    if Path(str(model)).suffix == ".pt":
        return _head_of(load_checkpoint(model)[0].yaml) == _RTDETR_HEAD
    return Path(str(model)).suffix in (".yaml", ".yml") and _head_of(model) == _RTDETR_HEAD


def _head_of(cfg: Any) -> str:
    layers = cfg if isinstance(cfg, dict) else yaml_model_load(cfg)
    _, _, head, _ = (layers["backbone"] + layers["head"])[-1]
    return str(head)


class FedTrainer(StockTrainer):
    """Trains and validates from our loaders. The validator is Ultralytics' own."""

    data: dict[str, Any]
    batch_size: Any

    def __init__(
        self, cfg: Any = DEFAULT_CFG, overrides: Mapping[str, Any] | None = None, _callbacks: Any = None
    ) -> None:
        overrides = dict(overrides or {})
        # Arguments are logged and saved in checkpoints, so a feed and a URL's secrets are kept out of them.
        self._data_object = None
        data = overrides.get("data")
        has_secrets = isinstance(data, str) and without_secrets(data) != data
        if has_secrets or not isinstance(data, str | PurePath | None):
            self._data_object = data
            overrides["data"] = "lyd.feed"
        self.stretches = isinstance(self, RTDETRTrainer)
        if not overrides.get("resume"):  # a checkpoint has its own
            overrides.setdefault("cache", "auto")
        super().__init__(cfg, overrides, _callbacks)
        refuse_unknown(self.args)
        self.requested_workers: int = self.args.workers
        if self.device.type in ("cpu", "mps"):  # Ultralytics has set `workers` to 0 for its own loaders
            self.requested_workers = overrides.get("workers", DEFAULT_CFG.workers)

    @property
    def loader_workers(self) -> int:
        """How many workers each of this rank's loaders gets."""
        return min(self.requested_workers, default_workers())

    @property
    def val_cache(self) -> str | None:
        """The cache of the validation batches. A run of one epoch scores them twice at most."""
        mode: str | None = cache_mode(self.args.cache)
        return None if mode == "auto" and self.epochs == 1 else mode

    def get_dataset(self) -> dict[str, Any]:
        """Open the splits, and return Ultralytics' description of the data."""
        args = self.args
        self.source = open_source(args.data if self._data_object is None else self._data_object, args.task)
        train = self.source.splits.training(args.task).index
        schema = train.schema
        if args.task == "classify" and schema.channels != 3:
            raise ConfigError(
                f"Ultralytics' classifiers take three channels, and this dataset has `channels: {schema.channels}`."
            )
        self.is_rgba = is_rgba(train)
        if self.is_rgba:
            check_reads_rgba()
        self._scored = self._scored_split()
        if self._scored.index.tiling is not None:
            refuse_outputs_of_tiles(args)
        self._train = choose_samples(self.source.splits, args)

        self._take_feeds_size()

        # Where Ultralytics can open the source itself, checkpoints name that, as those of its own trainer do.
        self._names_copy = not self.source.suits_stock(train)
        args.data = self.source.path
        if self._names_copy:
            args.data = str(
                export_held_out(self.source.splits, schema, self.source.copy_rules(train), LOGGER)
            )
        data = super().get_dataset()
        if RANK in (-1, 0):
            YAML.save(self.save_dir / "args.yaml", vars(args))
            warn_if_read_differently(train)
        return data

    def _take_feeds_size(self) -> None:
        """Have all else go by the long side of the feed's `imgsz`, as Ultralytics' rectangular batches do."""
        size = self.source.splits.how.imgsz
        if size is None:
            return
        if (self.stretches or self.args.task == "classify") and size[0] != size[1]:
            raise ConfigError(
                "Ultralytics scores classifiers and RT-DETR on squares. Leave the feed's `imgsz` out."
            )
        LOGGER.info(f"Training at the feed's imgsz of {size}, in place of {self.args.imgsz}.")
        self.args.imgsz = max(size)

    def _scored_split(self) -> Dataset:
        split = self.args.split
        if split not in ("val", "test"):
            raise ConfigError(
                f"split must be val or test, not {split}. To score other data, pass lyd.feed(val=)."
            )
        scored = self.source.splits.held_out(self.args.task, split, prefers_json=False)
        if scored is None and not self.args.val and split == "val":
            LOGGER.warning(
                "There is no val split, so the scores at the end of this run are of its training images."
            )
            splits = copy.copy(self.source.splits)  # a feed may serve other runs
            self.source = replace(self.source, splits=splits)
            splits.val = splits.training(self.args.task)
            scored = splits.held_out(self.args.task, split, prefers_json=False)
        if scored is None:
            raise ConfigError(
                f"There is no `{split}` split to score. Add it to the dataset, or pass "
                "data=lyd.feed(train, val=...) with split='val'."
            )
        return scored

    def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = True) -> Any:
        """Build the task's model, unless it is of a kind that another trainer serves."""
        head = _head_of(cfg)
        if head.startswith(_OTHER_HEADS):
            raise ConfigError(f"lyd.UltralyticsTrainer serves no model with the head {head}.")
        return super().get_model(cfg, weights, verbose)

    def build_dataset(self, img_path: Any, mode: str = "train", batch: int | None = None) -> Any:
        """Return what stands in for the training dataset, or the dataset to score."""
        if mode == "train":
            return TrainingSet(self._train, close_mosaic=lambda: None)
        return scored_set(self, self._scored, batch or self.batch_size)

    def get_dataloader(
        self, dataset_path: Any, batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        """Return our loader for training, or for validation."""
        if mode == "train":
            if size := self.source.splits.how.imgsz:
                check_sides(size, self.stride)
            return TrainLoader(self, self._train, batch_size, is_distributed=rank != -1)
        dataset = self.build_dataset(dataset_path, mode, batch_size)
        if self.args.task == "classify":  # its predictor takes them from the checkpoint
            unwrap_model(self.model).transforms = dataset.torch_transforms
        return val_loader(self, dataset, batch_size, is_distributed=rank != -1)

    def get_validator(self) -> Any:
        """Return the task's validator, which scores whole images also if it runs on their tiles."""
        validator = super().get_validator()
        if self._scored.index.tiling is not None:
            score_whole_images(validator)
        elif self._scored.index.has_unlabelled:
            add_mixin(validator, ExcusesUnlabelled)
        return validator

    def preprocess_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Prepare a batch as the task's trainer does, and keep the class loss out of its unlabelled regions."""
        with_regions = batch.pop(WITH_REGIONS, None)
        batch = super().preprocess_batch(batch)
        if self._masked_strides:
            mask_class_losses(
                unwrap_model(self.model), with_regions, batch["img"].shape[2:], self._masked_strides
            )
        return batch

    @functools.cached_property
    def _masked_strides(self) -> list[int]:
        """The strides of the cells whose class loss is masked. There are none if it is left as it is."""
        if not self._train.index.has_unlabelled:
            return []
        losses = class_losses(unwrap_model(self.model))
        if not losses and RANK in (-1, 0):
            warn_of_background("this model")
        return losses[0].stride.int().tolist() if losses else []

    def auto_batch(self, *arguments: Any, **options: Any) -> Any:
        """Choose the batch size for the share of the GPU's memory that our loader leaves."""
        asked = self.batch_size
        taken = TrainLoader(self, self._train, DEFAULT_CFG.batch, is_distributed=False).loader.device_bytes()
        if taken:
            share = asked if asked > 0 else _AUTO_BATCH_SHARE
            left = 1 - taken / torch.cuda.get_device_properties(self.device).total_memory
            self.batch_size = share * left
        try:
            return super().auto_batch(*arguments, **options)
        finally:
            self.batch_size = asked

    def validate(self) -> Any:
        """Score the model, unless the feed's `val_every` passes over this epoch.

        An epoch without a fitness neither counts for early stopping nor gives the best weights.
        """
        if self.stop or self.source.splits.how.validates_after(self.epoch, self.epochs):
            return super().validate()
        return self.metrics, None

    def train(self) -> None:
        """Train, and end the loaders' workers even if that fails."""
        data = self.args.data
        if self.ddp and self._data_object is not None:
            self.args.data = self._data_object  # each rank builds its own trainer from these arguments
        try:
            super().train()
        finally:
            self.args.data = data
            for name in ("train_loader", "test_loader"):
                if hasattr(self, name):
                    getattr(self, name).close()
        if RANK in (-1, 0) and not self.ddp:
            lines = waiting_lines(self.train_loader.loader, self.test_loader.waited)
            LOGGER.info("\n".join([*lines, STALE_COPY] if self._names_copy else lines))
