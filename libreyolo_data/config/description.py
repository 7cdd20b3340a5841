"""What a dataset says about itself: its root, splits, class names and task keys."""

import json
import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from ..errors import ConfigError, DatasetNotFoundError, DataWarning
from ..io.paths import Listing
from ..io.stores import ByteStore
from .keys import near_miss, without_credits
from .yaml_file import line_of_key, read_yaml

BUNDLED = Path(__file__).parent / "bundled"
SPLIT_ALIASES = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}
SPLITS = ("train", "val", "test", "trainval", "minival")
MAX_CLASSES = 100_000
_ROBOFLOW_ENTRY = re.compile(r"\.\.[/\\](train|valid|val|test)([/\\]|$)")


@dataclass(frozen=True, eq=False)
class Config:
    """A dataset's description, read from a YAML or worked out from a folder."""

    source: Path  # the file or folder it came from
    root: Path
    keys: Mapping[str, Any]  # as in a dataset YAML
    listing: Listing = field(default_factory=Listing, repr=False)
    any_split: bool = False  # the source is one file, which opens under whatever split is asked for
    may_download: bool = False

    @property
    def store(self) -> ByteStore:
        """Where the dataset's files lie."""
        return self.listing.store

    def get(self, key: str, kind: Any, default: Any = None) -> Any:
        """Return the value of `key` as the type `kind`, or `default` if it is absent."""
        if key not in self.keys:
            return default
        try:
            return msgspec.convert(self.keys[key], kind, strict=False, str_keys=True)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{self.source}: `{key}` has a value that cannot be used. {error}.") from None

    def texts(self, key: str) -> list[str]:
        """Return the value of a key that takes one string or a list of them."""
        value = self.get(key, str | list[str], [])
        return [value] if isinstance(value, str) else value

    @property
    def splits(self) -> dict[str, list[str]]:
        """The entries of each split as written, under its usual name."""
        found = {SPLIT_ALIASES.get(key, key): self.texts(key) for key in SPLIT_ALIASES if self.texts(key)}
        found |= {key: self.texts(key) for key in SPLITS if self.texts(key)}
        return {split: found[split] for split in SPLITS if split in found}

    @property
    def present_splits(self) -> list[str]:
        """The splits, less a `test` that is declared but was never exported or downloaded."""
        return [
            name
            for name in self.splits
            if name != "test" or any(path.exists() or "*" in str(path) for path in self.entries(name))
        ]

    def own_split(self, split: str | None) -> str:
        """Return the name of `split` in this description. None means `train`, or else the only split."""
        splits = list(self.splits)
        if split is None or self.any_split:
            return splits[0] if len(splits) == 1 else "train"
        return usual_split(split)

    def entries(self, split: str) -> list[Path]:
        """Return the folders, lists, files or patterns of `split`."""
        split = self.own_split(split)
        if split not in self.splits:
            listed = ", ".join(self.splits) or "none"
            raise DatasetNotFoundError(f"{self.source} has no `{split}` split. Its splits: {listed}.")
        return [self.locate(entry) for entry in self.splits[split]]

    def locate(self, entry: str) -> Path:
        """Return the absolute path of something that the description names."""
        path = _join(self.root, entry)
        inside = _join(self.root, entry.replace("\\", "/").removeprefix("../"))
        # Roboflow writes `../train/images` for folders that lie beside the YAML.
        if _ROBOFLOW_ENTRY.match(entry) and self._is_roboflow_export:
            return inside
        return inside if not path.exists() and inside.exists() else path

    @cached_property
    def _is_roboflow_export(self) -> bool:
        """Whether every split is written as Roboflow does, and one is found inside the root."""
        entries = [entry.replace("\\", "/") for entries in self.splits.values() for entry in entries]
        is_inside = (_join(self.root, entry.removeprefix("../")).exists() for entry in entries)
        return all(map(_ROBOFLOW_ENTRY.match, entries)) and any(is_inside)

    def how_to_add(self, key: str, value: Any) -> str:
        """Return the advice that gives this dataset a key: a line for its YAML, or a whole YAML if it has none."""
        if is_yaml(self.source) or not self.source.exists():
            return f"Add `{key}: {json.dumps(value)}` to its keys."
        keys = {**self.keys, key: value}
        lines = "".join(f"\n  {name}: {json.dumps(keys[name], ensure_ascii=False)}" for name in keys)
        return f"Save these lines as {self.root / 'data.yaml'}, and open that:{lines}"

    @property
    def listed_names(self) -> tuple[str, ...] | None:
        """The class names in id order, or None if there are none."""
        names = self.get("names", list[str] | dict[int, str] | str)
        if isinstance(names, str):
            raise ConfigError(f"{self.source}: `names` must be a list, such as `names: [{names[:40]}]`.")
        if isinstance(names, dict):
            if missing := sorted(set(range(len(names))) - set(names)):
                raise ConfigError(
                    f"{self.source}: `names` has no class {missing[0]}. Number them from 0, with no gap. If the "
                    f"labels use the present numbers, keep those and add `{missing[0]}: unused_{missing[0]}`."
                )
            names = [names[i] for i in range(len(names))]
        return tuple(names) if names else None

    @property
    def names(self) -> tuple[str, ...] | None:
        """The class names, checked against `nc`, or made up from it. None if there is neither."""
        names, count = self.listed_names, self.get("nc", int)
        if count is not None and not 0 < count <= MAX_CLASSES:
            raise ConfigError(f"{self.source}: `nc` is {count}; it must be from 1 to {MAX_CLASSES:,}.")
        if names and count not in (None, len(names)):
            raise ConfigError(f"{self.source}: `nc` is {count}, but `names` has {len(names)}. Correct one.")
        return names or (count and numbered_names(count))


def numbered_names(count: int) -> tuple[str, ...]:
    """Return names for classes that have none."""
    return tuple(f"class_{i}" for i in range(count))


def usual_split(split: str) -> str:
    """Return `val` for `valid` or `validation`, and so on."""
    return SPLIT_ALIASES.get(split.lower(), split.lower())


def datasets_dir() -> Path:
    """Return the folder that a relative `path` is looked up in."""
    return _join(Path.cwd(), os.environ.get("LIBREYOLO_DATASETS_DIR") or "~/datasets")


def _join(base: Path, entry: str) -> Path:
    return Path(os.path.abspath(base / os.path.expanduser(entry.replace("\\", "/"))))


def is_yaml(path: Path) -> bool:
    """Whether a file is named like a YAML."""
    return path.suffix.lower() in (".yaml", ".yml")


def find_source(source: str | os.PathLike[str]) -> Path:
    """Return the file or folder that `source` means: itself, itself with `.yaml`, or a bundled config."""
    text = os.fspath(source)
    path = _join(Path.cwd(), text)
    with_extension = path if is_yaml(path) else Path(f"{path}.yaml")
    bundled = BUNDLED / f"{stem_without_yaml(path)}.yaml"
    for candidate in (path, with_extension):
        if candidate.is_file():
            return candidate
    if path.is_dir():
        return path
    if text == path.name and bundled.is_file():  # bare names only: a mistyped path must not switch datasets
        return bundled
    searched = f"{path.parent} and {BUNDLED}" if text == path.name else path.parent
    available = ", ".join(sorted(file.name for file in BUNDLED.glob("*.yaml"))) or "none"
    raise DatasetNotFoundError(f"No dataset {text!r}. Looked in {searched}. Bundled configs: {available}.")


def stem_without_yaml(path: Path) -> str:
    """Return a file's name, less `.yaml` or `.yml`."""
    return path.stem if is_yaml(path) else path.name


def load_yaml(path: Path) -> Config:
    """Read a dataset YAML and settle its root."""
    return from_keys(read_yaml(path), path)


def from_keys(keys: Mapping[str, Any], path: Path) -> Config:
    """Return the description that these keys would be in a YAML at `path`."""
    if miss := near_miss(keys):
        written, meant = miss
        where = f"{path}:{line_of_key(path, written)}" if path.is_file() else path
        raise ConfigError(
            f"{where}: nothing reads the key `{written}`. Did you mean `{meant}`? Rename it, or else remove it."
        )
    keys = without_credits(keys)
    config = _rooted(keys, path)
    fallback = dict(config.get("fallback", dict[str, Any], {}))
    if not fallback or config.locate(str(fallback.pop("unless", "."))).exists():
        return config
    return replace(config, keys={**keys, **fallback})


def _rooted(keys: Mapping[str, Any], path: Path) -> Config:
    written = Config(path, path.parent, keys).get("path", str)
    if written is None:
        return Config(path, path.parent, keys)
    roots = dict.fromkeys([_join(datasets_dir(), written), _join(path.parent, written)])
    options = [Config(path, root, keys) for root in roots]
    holding = [config for config in options if _holds_a_split(config)]
    if len(holding) > 1:
        message = f"{path}: both {holding[0].root} and {holding[1].root} hold this dataset; using the first."
        warnings.warn(message, DataWarning, stacklevel=2)
    if not any(root.exists() for root in roots) and _lies_with_its_splits(keys, path):
        message = f"{path}: `path` is {written}, which does not exist; using the splits beside the YAML."
        warnings.warn(message, DataWarning, stacklevel=2)
        return Config(path, path.parent, keys)
    return (holding or options)[0]


def _lies_with_its_splits(keys: Mapping[str, Any], path: Path) -> bool:
    """Whether a YAML's own folder holds its training images, as after the dataset was exported or moved."""
    config = Config(path, path.parent, keys)
    if "download" in keys or "train" not in config.splits or not path.is_file():
        return False
    return all(entry.exists() and path.parent in entry.parents for entry in config.entries("train"))


def _holds_a_split(config: Config) -> bool:
    paths = (path for split in config.splits for path in config.entries(split))
    return any(path.exists() or ("*" in path.name and path.parent.exists()) for path in paths)
