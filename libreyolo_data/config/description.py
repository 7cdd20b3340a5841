"""What a dataset says about itself: its root, splits, class names and task keys."""

import functools
import glob
import json
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec

from ..errors import ConfigError, DatasetNotFoundError
from ..io.images.headers import MAX_CHANNELS
from ..io.listing import Listing
from ..io.locations import Location, absolute
from ..io.stores import ByteStore

BUNDLED = Path(__file__).parent / "bundled"
SPLIT_ALIASES = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}
SPLITS = ("train", "val", "test", "trainval", "minival")
MAX_CLASSES = 100_000
Arguments = ParamSpec("Arguments")
Resolved = TypeVar("Resolved")
_ROBOFLOW_ENTRY = re.compile(r"\.\.[/\\](train|valid|val|test)([/\\]|$)")


@dataclass(frozen=True, eq=False)
class Config:
    """A dataset's description, read from a YAML or worked out from a folder.

    It also holds what has been resolved from that, such as its format and its splits' images: see `resolved_once`.
    """

    source: Location  # the file or folder it came from
    root: Location
    keys: Mapping[str, Any]  # as in a dataset YAML
    listing: Listing = field(default_factory=Listing, repr=False)
    any_split: bool = False  # the source is one file, which opens under whatever split is asked for
    may_download: bool = False
    ignores_exif: bool = False  # the user says that the labels were drawn on the pixels as stored
    may_lack_objects: bool = False  # it corrects or adds to another dataset, and is not trained on alone
    is_moved: bool = False  # it was found elsewhere than it says, and the user has been told
    _resolved: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if "channels" in self.keys:
            object.__setattr__(self, "listing", self.listing.with_arrays())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_resolved": {}}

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

    def exists(self, path: Location) -> bool:
        """Whether the store has a file or folder at `path`."""
        return self.store.exists(path)

    def matches(self, pattern: str) -> list[str]:
        """Return the sorted paths that fit a pattern. Only `*` is special, since names may hold `[` or `?`."""
        escaped = "*".join(glob.escape(part) for part in pattern.split("*"))
        return sorted(self.store.match(escaped))

    @cached_property
    def splits(self) -> dict[str, list[str]]:
        """The entries of each split as written, under its usual name."""
        found = {}
        for key in (*SPLIT_ALIASES, *SPLITS):  # the usual name comes last, so it wins over an alias
            entries = self.texts(key)
            if entries:
                found[usual_split(key)] = entries
        return {split: found[split] for split in SPLITS if split in found}

    @property
    def present_splits(self) -> list[str]:
        """The splits, less a `test` that is declared but was never exported or downloaded."""
        splits = list(self.splits)
        if "test" in splits:
            is_present = any(self.exists(path) or "*" in str(path) for path in self.entries("test"))
            if not is_present:
                splits.remove("test")
        return splits

    def own_split(self, split: str | None) -> str:
        """Return the name of `split` in this description. None means `train`, or else the only split."""
        splits = list(self.splits)
        if split is None or self.any_split:
            split = splits[0] if len(splits) == 1 else "train"
        split = usual_split(split)
        is_all_there_is = "trainval" in splits and {"train", "val"}.isdisjoint(splits)
        return "trainval" if split == "train" and is_all_there_is else split

    def entries(self, split: str) -> list[Location]:
        """Return the folders, lists, files or patterns of `split`."""
        split = self.own_split(split)
        if split not in self.splits:
            listed = ", ".join(self.splits) or "none"
            raise DatasetNotFoundError(f"{self.source} has no `{split}` split. Its splits: {listed}.")
        return [self.locate(entry) for entry in self.splits[split]]

    def locate(self, entry: str) -> Location:
        """Return the absolute path of something that the description names."""
        as_written = absolute(entry, self.root)
        inside_root = self._inside_root(entry)
        # Roboflow writes `../train/images` for folders that lie beside the YAML.
        if _ROBOFLOW_ENTRY.match(entry) and self._is_roboflow_export:
            return inside_root
        if not self.exists(as_written) and self.exists(inside_root):
            return inside_root
        return as_written

    def _inside_root(self, entry: str) -> Location:
        """Return the path that `entry` names once a leading `../` is taken off."""
        return absolute(entry.replace("\\", "/").removeprefix("../"), self.root)

    @cached_property
    def _is_roboflow_export(self) -> bool:
        """Whether every split is written as Roboflow does, and one is found inside the root."""
        entries = [entry for entries in self.splits.values() for entry in entries]
        if not all(_ROBOFLOW_ENTRY.match(entry) for entry in entries):
            return False
        return any(self.exists(self._inside_root(entry)) for entry in entries)

    def how_to_add(self, key: str, value: Any) -> str:
        """Return the advice that gives this dataset a key: a line for its YAML, or a whole YAML if it has none."""
        if is_yaml(self.source) or not self.exists(self.source):
            return f"Add `{key}: {json.dumps(value)}` to its keys."
        keys = {**self.keys, key: value}
        lines = "".join(f"\n  {name}: {json.dumps(keys[name], ensure_ascii=False)}" for name in keys)
        return f"Save these lines as {self.root / 'data.yaml'}, and open that:{lines}"

    @property
    def channels(self) -> int:
        """How many bands the images have."""
        channels: int = self.get("channels", int, 3)
        if not 1 <= channels <= MAX_CHANNELS:
            raise ConfigError(
                f"{self.source}: `channels` is {channels}; it must be from 1 to {MAX_CHANNELS}."
            )
        return channels

    @property
    def listed_names(self) -> tuple[str, ...] | None:
        """The class names in id order, or None if there are none."""
        names = self.get("names", list[str] | dict[int, str] | str)
        if isinstance(names, str):
            raise ConfigError(f"{self.source}: `names` must be a list, such as `names: [{names[:40]}]`.")
        if isinstance(names, dict):
            names = self._in_id_order(names)
        return tuple(names) if names else None

    def _in_id_order(self, names: dict[int, str]) -> list[str]:
        for class_id in range(len(names)):
            if class_id not in names:
                raise ConfigError(
                    f"{self.source}: `names` has no class {class_id}. Number them from 0, with no gap. If the "
                    f"labels use the present numbers, keep those and add `{class_id}: unused_{class_id}`."
                )
        return [names[class_id] for class_id in range(len(names))]

    @property
    def names(self) -> tuple[str, ...] | None:
        """The class names, checked against `nc`, or made up from it. None if there is neither."""
        names = self.listed_names
        count = self.get("nc", int)
        if count is None:
            return names
        if not 0 < count <= MAX_CLASSES:
            raise ConfigError(f"{self.source}: `nc` is {count}; it must be from 1 to {MAX_CLASSES:,}.")
        if names is None:
            return numbered_names(count)
        if count != len(names):
            raise ConfigError(f"{self.source}: `nc` is {count}, but `names` has {len(names)}. Correct one.")
        return names


def resolved_once(
    resolve: Callable[Concatenate[Config, Arguments], Resolved],
) -> Callable[Concatenate[Config, Arguments], Resolved]:
    """Make a function of a description run once for the same arguments. Its callers share what it returns."""

    @functools.wraps(resolve)
    def remembered(config: Config, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Resolved:
        key = (resolve, arguments, *options.items())
        if key not in config._resolved:
            config._resolved[key] = resolve(config, *arguments, **options)
        return config._resolved[key]

    return remembered


def numbered_names(count: int) -> tuple[str, ...]:
    """Return names for classes that have none."""
    return tuple(f"class_{i}" for i in range(count))


def usual_split(split: str) -> str:
    """Return `val` for `valid` or `validation`, and so on."""
    return SPLIT_ALIASES.get(split.lower(), split.lower())


def is_yaml(path: str) -> bool:
    """Whether a file is named like a YAML."""
    return path.lower().endswith((".yaml", ".yml"))


def splits_by_name(names: list[str], aliases: Mapping[str, str] = SPLIT_ALIASES) -> dict[str, list[str]]:
    """Sort folder or file names such as `train2017`, `valid` or `instances_val` into splits."""
    splits: dict[str, list[str]] = {}
    for name in sorted(names):
        words = {aliases.get(word, word) for word in re.findall("[a-z]+", name.lower())}
        found = words & {"train", "val", "test", "trainval"}
        if len(found) == 1:
            splits.setdefault(found.pop(), []).append(name)
    return splits
