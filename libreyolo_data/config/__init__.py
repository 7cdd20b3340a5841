"""Dataset descriptions: finding the YAML, its root and its splits."""

from .description import Config, is_yaml, numbered_names, resolved_once, splits_by_name, usual_split
from .image_finder import ImageFinder
from .loading import find_source, from_keys, load_yaml
from .nearby import datasets_dir
from .splits import split_images

__all__ = [
    "Config",
    "ImageFinder",
    "datasets_dir",
    "find_source",
    "from_keys",
    "is_yaml",
    "load_yaml",
    "numbered_names",
    "resolved_once",
    "split_images",
    "splits_by_name",
    "usual_split",
]
