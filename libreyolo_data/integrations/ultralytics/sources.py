"""From `train(data=...)` to the splits to open, and to the path that checkpoints will name."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from ultralytics.data.utils import check_det_dataset
from ultralytics.utils import LOGGER, ROOT
from ultralytics.utils.checks import check_file, parse_version
from ultralytics.utils.patches import imread

from ...config import Config, find_source, from_keys, is_yaml
from ...config.yaml_file import read_yaml
from ...converting.encoding import GREY_OR_RGB, can_be_copied, is_rgba, rules_for_bands
from ...errors import ConfigError, DataError, DatasetNotFoundError, install_advice
from ...formats import describe, format_name
from ...io.locations import Location
from ...io.routing import is_on_disk, store_for
from ...io.urls import is_url, without_secrets
from ...reading.reading import read_sample
from ...structures.index import Index
from ..common.splits import Splits
from ..common.validation_copy import TRAINED_ON, ULTRALYTICS, CopyRules
from ..feeds import Feed

_STOCK_KEYS = (
    "max_depth",
    "kpt_oks_sigmas",
    "kpt_names",
)  # only Ultralytics' validators and models use these
_STOCK_VAL_FOLDERS = ("val", "validation", "valid")
FIRST_VERSION_WITH_RGBA = "8.4.175"
_MILLIMETRES = 1000  # Ultralytics' default `depth_scale`

_PREDICTOR_FLAGS = {1: cv2.IMREAD_GRAYSCALE, 3: cv2.IMREAD_COLOR}  # by the number of channels
_DECODER_NOISE = 2  # levels by which two decoders may differ, on average over a band


@dataclass(frozen=True)
class Source:
    """The data of one run.

    Attributes:
        path: What opens the same splits again, if a path is enough for that.
        stock_names: The classes that Ultralytics finds at `path`, if it can open that by itself.
        keys: What the source's YAML says for Ultralytics alone.
    """

    splits: Splits
    path: str | None = None
    stock_names: tuple[str, ...] | None = None
    keys: dict[str, Any] = field(default_factory=dict)

    def copy_rules(self, train: Index) -> CopyRules:
        """Return the rules for a validation copy that has its bands in the order of the training images."""
        schema = train.schema
        keys: dict[str, Any] = {TRAINED_ON: self.path}
        if schema.skeleton and schema.skeleton.oks_sigmas:
            keys["kpt_oks_sigmas"] = list(schema.skeleton.oks_sigmas)
        return replace(ULTRALYTICS, keys=keys | self.keys, images=rules_for_bands(ULTRALYTICS.images, train))

    def suits_stock(self, train: Index) -> bool:
        """Whether Ultralytics finds at `path` the classes of `train` and, by its first image, the same bands."""
        if self.stock_names != train.schema.names:
            return False
        if train.schema.channels in GREY_OR_RGB:
            return True
        rules = self.copy_rules(train).images
        return can_be_copied(train, 0, train.images.read(0), train.images.header(0), rules)


def open_source(data: Any, task: str) -> Source:
    """Return the source that `data` means: a feed, or anything that `load` takes."""
    if isinstance(data, Feed):
        return _of_feed(data)
    if isinstance(data, torch.utils.data.Dataset):
        raise ConfigError("Training needs a validation split too. Pass data=lyd.feed(train, val=val).")
    if data is None:
        raise ConfigError("There is no data to train on. Pass data=.")
    if not isinstance(data, str | os.PathLike):
        return Source(Splits(data, None, None, {}))

    path = _source_of_copy(os.fspath(data))
    if is_url(path):
        config = describe(path)
        # A checkpoint holds no secret, so a URL that has one cannot be resumed from the checkpoint alone.
        public_path = path if path == without_secrets(path) else None
        return Source(Splits(path, None, None, {}), public_path, keys=_stock_keys(config))
    if not is_on_disk(os.path.abspath(os.path.expanduser(path)), store_for()):
        found = find_source(path)
        return Source(Splits(found, None, None, {}), str(found), keys=_stock_keys(describe(found)))
    stock = None if task == "classify" else _as_stock_reads(path)
    if stock is not None:
        return _of_stock_yaml(stock, task)
    found = find_source(path)
    stock_names = _class_folders(Path(found)) if task == "classify" else None
    return Source(Splits(found, None, None, {}), str(found), stock_names)


def _of_feed(feed: Feed) -> Source:
    splits = feed.splits
    if not isinstance(splits.train, str):
        return Source(splits)
    config = describe(splits.train, splits.options.get("format"), splits.storage_options)
    return Source(splits, keys=_stock_keys(config))


def _source_of_copy(path: str) -> str:
    """Return the source that a validation copy was made for. Any other path is returned as it is."""
    yaml = Path(path, "data.yaml") if os.path.isdir(path) else Path(path)
    if yaml.name != "data.yaml" or not yaml.is_file():
        return path
    keys = read_yaml(yaml)
    if keys.get("train") != ULTRALYTICS.no_training_images:
        return path
    if TRAINED_ON not in keys:
        raise ConfigError(
            "This run trained from lyd.feed, which no checkpoint can hold, or from a URL with a secret. "
            "Pass it as data= again."
        )
    return keys[TRAINED_ON]


def _as_stock_reads(path: str) -> dict[str, Any] | None:
    """Return Ultralytics' reading of a dataset YAML, or None if it has none.

    It looks for a YAML and its `path` in places of its own, and a run should get the same files with either trainer.
    """
    name = path if os.path.exists(path) or is_yaml(path) else f"{path}.yaml"
    if not is_yaml(name):
        return None
    try:
        return check_det_dataset(name, autodownload=False)
    except Exception:  # it raises many kinds. Our own reading then says what is wrong, or needs less
        pass
    try:
        find_source(path)
    except DatasetNotFoundError:
        # Only Ultralytics' own configs may have it run their download scripts.
        bundled = check_file(name, download=False, hard=False)
        if not bundled or ROOT not in Path(bundled).parents:
            raise
        return check_det_dataset(bundled)
    return None


def _of_stock_yaml(stock: dict[str, Any], task: str) -> Source:
    """Return the source in a YAML, with the root and the defaults that Ultralytics gives it."""
    yaml = Path(stock["yaml_file"]).absolute()
    root = Path(stock["path"]).absolute()
    keys = {key: value for key, value in read_yaml(yaml).items() if key != "download"}
    keys["path"] = str(root)
    if task == "semantic" and stock.get("masks_dir"):
        keys["masks_dir"] = stock["masks_dir"]
    has_stock_depths = "depths_dir" not in keys and (root / "depth").is_dir()
    if task == "depth" and has_stock_depths:
        keys = {"depths_dir": "depth", "depth_scale": _MILLIMETRES} | keys
    config = from_keys(keys, Location(yaml))

    names = tuple(stock["names"].values())
    if task == "semantic" and "masks_dir" not in keys and len(names) > 1:
        names += ("background",)  # both packages add it where masks are painted from polygons
    is_stock_format = format_name(config) == "yolo" and (task != "depth" or has_stock_depths)
    is_stock_format &= "ignore_classes" not in keys  # Ultralytics would score those shapes as objects
    return Source(
        Splits(config, None, None, {}), str(yaml), names if is_stock_format else None, _stock_keys(config)
    )


def _stock_keys(config: Config) -> dict[str, Any]:
    return {key: config.keys[key] for key in _STOCK_KEYS if key in config.keys}


def _class_folders(root: Path) -> tuple[str, ...] | None:
    """Return the classes that Ultralytics finds in a folder, or None if it would not open that as it is."""
    has_val = any((root / name).is_dir() for name in _STOCK_VAL_FOLDERS)
    if not (has_val and (root / "train").is_dir()):
        return None
    return tuple(sorted(folder.name for folder in (root / "train").iterdir() if folder.is_dir()))


def warn_if_read_differently(train: Index) -> None:
    """Warn if Ultralytics' own reader gives other pixels for the first image, if that is a file on disk."""
    index = train if train.tiling is None else train.tiling.whole
    if not len(index):
        return
    path = index.images.paths[0]
    if index.images.name(0) != path or not os.path.isfile(path):
        return
    if _is_read_differently(index, path):
        LOGGER.warning(
            f"Ultralytics does not read {path} as training does, so model.predict would see other pixels, or "
            "none. Rewrite such images with lyd.convert before you predict on them."
        )


def _is_read_differently(index: Index, path: str) -> bool:
    channels = index.schema.channels
    try:
        ours = read_sample(index, 0).pixels
        theirs = imread(path, _PREDICTOR_FLAGS.get(channels, cv2.IMREAD_UNCHANGED))
    except DataError:  # the loader reports it
        return False
    except cv2.error:
        return True
    if theirs is None or theirs.shape != ours.shape or theirs.dtype != np.uint8:
        return True
    order = list(range(channels))
    if channels == 3 or is_rgba(index):
        order[:3] = [2, 1, 0]  # OpenCV's
    differences = (cv2.absdiff(ours[..., our], theirs[..., their]) for their, our in enumerate(order))
    return any(difference.mean() > _DECODER_NOISE for difference in differences)


def check_reads_rgba() -> None:
    """Raise if Ultralytics is so old that its validator drops the fourth band of a PNG."""
    from ultralytics import __version__ as version

    if parse_version(version) < parse_version(FIRST_VERSION_WITH_RGBA):
        advice = install_advice(f"ultralytics>={FIRST_VERSION_WITH_RGBA},<8.5")
        raise ImportError(
            f"RGBA images need Ultralytics {FIRST_VERSION_WITH_RGBA} or later, but {version} is installed. {advice}"
        )
