"""Dataset descriptions: finding the YAML, its root and its splits."""

from .description import Config, is_yaml, numbered_names, resolved_once, usual_split
from .loading import datasets_dir, find_source, from_keys, load_yaml
from .splits import read_image_list, split_images, splits_by_name

__all__ = [
    "Config",
    "datasets_dir",
    "find_source",
    "from_keys",
    "is_yaml",
    "load_yaml",
    "numbered_names",
    "read_image_list",
    "resolved_once",
    "split_images",
    "splits_by_name",
    "usual_split",
]
