"""What we change in Ultralytics' trainers: where their data and their training batches come from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from ultralytics.data.utils import get_split_fraction
from ultralytics.nn.tasks import yaml_model_load
from ultralytics.utils import DEFAULT_CFG, LOGGER, RANK, YAML

from ...datasets import Dataset
from ...errors import ConfigError, LossError
from ...io.urls import without_secrets
from ...tools.encoding import is_rgba
from ..common.held_out import export_held_out
from .entry import check_reads_rgba
from .loading import TrainLoader
from .predicting import warn_if_read_differently
from .samples import TrainingSet, choose_samples, fraction_count
from .sources import open_source

_OTHER_HEADS = (
    "RTDETRDecoder",
    "WorldDetect",
    "YOLOE",
)  # their models have trainers and batches of their own

if TYPE_CHECKING:
    from ultralytics.engine.trainer import BaseTrainer as StockTrainer
else:
    StockTrainer = object  # `entry` adds the task's own


class FedTrainer(StockTrainer):
    """Trains from our loader. Ultralytics' own loader and validator score a copy of the held-out split."""

    data: dict[str, Any]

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
        super().__init__(cfg, overrides, _callbacks)
        self.requested_workers: int = self.args.workers
        if self.device.type in ("cpu", "mps"):  # Ultralytics has set `workers` to 0 for its own loaders
            self.requested_workers = overrides.get("workers", DEFAULT_CFG.workers)

    def get_dataset(self) -> dict[str, Any]:
        """Open the splits, copy those to score, and return Ultralytics' description of the data."""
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
        self._train = choose_samples(self.source.splits, args)

        args.data = str(export_held_out(self.source.splits, schema, self.source.copy_rules(train), LOGGER))
        self._copy_data = super().get_dataset()
        data = self._copy_data
        # Where Ultralytics can open the source itself, checkpoints name that, as those of its own trainer do.
        if self.source.suits_stock(train):
            args.data = self.source.path
            data = super().get_dataset()
        if RANK in (-1, 0):
            YAML.save(self.save_dir / "args.yaml", vars(args))
            warn_if_read_differently(train)
        return data

    def _scored_split(self) -> Dataset:
        split = self.args.split
        if split not in ("val", "test"):
            raise ConfigError(
                f"split must be val or test, not {split}. To score other data, pass lyd.feed(val=)."
            )
        scored = self.source.splits.held_out(self.args.task, split, prefers_json=False)
        if scored is None:
            raise ConfigError(
                f"There is no `{split}` split to score. Add it to the dataset, or pass "
                "data=lyd.feed(train, val=...) with split='val'."
            )
        return scored

    def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = True) -> Any:
        """Build the task's model, unless it is of a kind that another trainer serves."""
        layers = cfg if isinstance(cfg, dict) else yaml_model_load(cfg)
        _, _, head, _ = (layers["backbone"] + layers["head"])[-1]
        if head.startswith(_OTHER_HEADS):
            raise ConfigError(f"lyd.UltralyticsTrainer serves YOLO models, and none with the head {head}.")
        return super().get_model(cfg, weights, verbose)

    def build_dataset(self, img_path: Any, mode: str = "train", batch: int | None = None) -> Any:
        """Return what stands in for the training dataset, or Ultralytics' own dataset of the copy."""
        if mode == "train":
            return TrainingSet(self._train, close_mosaic=lambda: None)
        with self._describing_copy():
            dataset = super().build_dataset(self.data[self.args.split], mode, batch)
        expected = fraction_count(len(self._scored), get_split_fraction(self.args.fraction, self.args.split))
        if len(dataset) != expected:
            raise LossError(
                f"Ultralytics would score {len(dataset):,} of the {expected:,} `{self.args.split}` images. Its "
                "warnings above say which it left out, and why. Mend or remove those."
            )
        return dataset

    @contextmanager
    def _describing_copy(self) -> Iterator[None]:
        """Have Ultralytics read the copy, with a cache that it knows."""
        data = self.data
        cache = self.args.cache
        self.data = self._copy_data
        self.args.cache = False if cache == "device" else cache
        try:
            yield
        finally:
            self.data = data
            self.args.cache = cache

    def get_dataloader(
        self, dataset_path: Any, batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        """Return our loader for training, and Ultralytics' own for validation."""
        if mode != "train":
            return super().get_dataloader(dataset_path, batch_size, rank, mode)
        return TrainLoader(self, self._train, batch_size, is_distributed=rank != -1)

    def train(self) -> None:
        """Train, and end the loader's workers even if that fails."""
        data = self.args.data
        if self.ddp and self._data_object is not None:
            self.args.data = self._data_object  # each rank builds its own trainer from these arguments
        try:
            super().train()
        finally:
            self.args.data = data
            if hasattr(self, "train_loader"):
                self.train_loader.close()
