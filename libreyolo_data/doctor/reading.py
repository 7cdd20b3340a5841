"""Reading a dataset for the checks. A split that cannot be read is recorded, and stops nothing."""

from dataclasses import replace

import numpy as np

from ..config import Config
from ..converting.sources import ReadOptions
from ..errors import ConfigError, DataError
from ..formats import choose_task, read_index
from .context import CheckContext, Split
from .scan import Scan, scan_images
from .settings import DoctorConfig

_OVERLAPPING_SPLITS = ("trainval", "minival")  # these share images with the other splits by design


def read_context(
    config: Config, task: str | None, settings: DoctorConfig, options: ReadOptions
) -> CheckContext:
    """Read every split that can be read."""
    readable = _without_class_count(config)
    task = task or choose_task(readable, list(readable.splits), "likeliest")
    config = replace(config, ignores_exif=options.exif == "ignore")
    context = CheckContext(config, task, settings, on_error=options.on_error, crowds=options.crowds)
    for name in config.splits:
        if name in _OVERLAPPING_SPLITS and len(config.splits) > 1 and name != config.own_split("train"):
            continue
        try:
            index = read_index(readable, name, task)
        except DataError as error:
            context.failures[name] = error
            continue
        if options.exif == "ignore":
            index = index.replace(as_stored=np.ones(len(index), bool))
        if context.splits and index.schema.names != context.names:
            context.failures[name] = ConfigError(
                f"{config.source}: `{name}` has other classes than the split before it. Give `names`."
            )
        else:
            context.splits[name] = Split(name, index)
    return context


def _without_class_count(config: Config) -> Config:
    """Return `config` without `nc` if it has `names`, so that labels are checked even if the two disagree."""
    keys = dict(config.keys)
    if keys.get("names"):
        keys.pop("nc", None)
    return replace(config, keys=keys)


def scan_splits(context: CheckContext, progress: bool) -> None:
    """Decode the images of every split. Splits that have the same files share one scan."""
    for split in context.splits.values():
        split.scan = _scan_of_same_files(context, split)
        if split.scan is None:
            title = f"Decoding {split.name}"
            split.scan = scan_images(split.index, title, context.settings.workers, progress)


def _scan_of_same_files(context: CheckContext, split: Split) -> Scan | None:
    for other, scan in context.scanned():
        has_same_images = other.index.images.names == split.index.images.names
        if has_same_images and other.index.label_files == split.index.label_files:
            return scan
    return None
