"""From what a user names to a `Config`: finding the YAML, and choosing its root."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..errors import ConfigError, DatasetNotFoundError, DataWarning
from ..io.listing import Listing
from ..io.locations import Location, absolute
from ..io.routing import admit, is_archive_name, is_on_disk, store_for
from ..io.stores import LOCAL, ByteStore
from ..io.urls import is_url, origin_of
from .description import BUNDLED, Config, is_yaml
from .moved import relocated
from .nearby import datasets_dir
from .yaml_file import line_of_key, near_miss, read_yaml, without_credits

_NO_PATHS = ("names", "download", "image_url")  # keys whose URLs are not read through the store


def find_source(source: str | os.PathLike[str], store: ByteStore | None = None) -> Location:
    """Return the file or folder that `source` means: itself, itself with `.yaml`, or a bundled config."""
    store = store or store_for()
    text = admit(os.fspath(source), store)
    path = absolute(text, os.getcwd())
    is_present = store.exists(path)  # raises for a forbidden folder, which is no missing dataset
    # An ending on the bare name of a host or a bucket would name another one.
    is_host = is_url(text) and text.rstrip("/") == origin_of(text).rstrip("/")
    is_signed_alone = is_url(text) and is_archive_name(path)  # its server may deny a look at anything else
    with_extension = path if is_yaml(path) or is_host or is_signed_alone else Location(f"{path}.yaml")
    for candidate in (path, with_extension):
        if store.is_file(candidate):
            return candidate
    if is_present and store.is_folder(path):
        return path

    if is_url(text):
        raise DatasetNotFoundError(
            f"No dataset at {text}. Check the URL, and the `storage_options` that reach it."
        )

    # Only a bare name can mean a bundled config, so that a mistyped path does not switch datasets.
    is_bare_name = text == path.name
    stem = path.stem if is_yaml(path) else path.name
    bundled = BUNDLED / f"{stem}.yaml"
    if is_bare_name and bundled.is_file():
        return Location(bundled)
    searched = f"{path.parent} and {BUNDLED}" if is_bare_name else path.parent
    available = ", ".join(sorted(file.name for file in BUNDLED.glob("*.yaml"))) or "none"
    raise DatasetNotFoundError(f"No dataset {text!r}. Looked in {searched}. Bundled configs: {available}.")


def load_yaml(path: Location, store: ByteStore | None = None) -> Config:
    """Read the YAML of a dataset in `store`, and choose its root."""
    store = store or store_for()
    # A bundled config is part of this package, wherever its dataset lies.
    yaml_store = LOCAL if path.parent == str(BUNDLED) else store
    return from_keys(read_yaml(path, yaml_store), path, store)


def from_keys(keys: Mapping[str, Any], path: Location, store: ByteStore | None = None) -> Config:
    """Return the description that these keys would be in a YAML at `path`."""
    store = store or store_for()
    _check_spelling(keys, path, store)
    keys = without_credits(keys)
    keys = {key: value if key in _NO_PATHS else _admitted(value, store) for key, value in keys.items()}
    config = relocated(_choose_root(Config(path, path.parent, keys, Listing(store))))

    # The keys under `fallback` apply unless the path that its `unless` names exists.
    fallback = dict(config.get("fallback", dict[str, Any], {}))
    if not fallback:
        return config
    unless = str(fallback.pop("unless", "."))
    if config.exists(config.locate(unless)):
        return config
    return replace(config, keys={**config.keys, **fallback})


def _admitted(value: Any, store: ByteStore) -> Any:
    """Return the value of a key without the secrets in its URLs, which only `store` keeps."""
    if isinstance(value, list):
        return [_admitted(item, store) for item in value]
    if isinstance(value, dict):
        return {key: item if key in _NO_PATHS else _admitted(item, store) for key, item in value.items()}
    return admit(value, store) if isinstance(value, str) else value


def _check_spelling(keys: Mapping[str, Any], path: Location, store: ByteStore) -> None:
    miss = near_miss(keys)
    if miss is None:
        return
    where = str(path)
    if store.is_file(path):
        where = f"{path}:{line_of_key(path, miss.written, store)}"
    raise ConfigError(
        f"{where}: nothing reads the key `{miss.written}`. Did you mean `{miss.meant}`? "
        "Rename it, or else remove it."
    )


def _choose_root(beside_yaml: Config) -> Config:
    """Return the description with the root that its `path` means. `beside_yaml` is rooted at the YAML's folder."""
    written = beside_yaml.get("path", str)
    if written is None:
        return beside_yaml
    source = beside_yaml.source
    roots = dict.fromkeys([absolute(written, str(datasets_dir())), absolute(written, source.parent)])
    options = [replace(beside_yaml, root=root) for root in roots]
    if not is_on_disk(str(source), beside_yaml.store) and not is_url(written):
        # Whoever packed or uploaded it meant the files that came with it, not a namesake on this machine.
        for config in (options[-1], beside_yaml):
            if _holds_a_split(config) and not is_on_disk(str(config.root), config.store):
                return config

    with_splits = [config for config in options if _holds_a_split(config)]
    if len(with_splits) > 1:
        first, second = with_splits
        message = f"{source}: both {first.root} and {second.root} hold this dataset; using the first."
        warnings.warn(message, DataWarning, stacklevel=2)
    return with_splits[0] if with_splits else options[0]


def _holds_a_split(config: Config) -> bool:
    for split in config.splits:
        for entry in config.entries(split):
            is_pattern = "*" in entry.name
            if config.exists(entry) or (is_pattern and config.exists(entry.parent)):
                return True
    return False
