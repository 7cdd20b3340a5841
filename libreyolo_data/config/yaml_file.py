"""Reading a dataset YAML, and telling a misspelled key from another tool's.

Every scalar stays text as written, so a class called `no` or `007` survives.
"""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..errors import ConfigError
from ..io.option_names import nearest_name
from ..io.stores import LOCAL, ByteStore
from ..io.text import read_text
from ..structures.object_kinds import KIND_OF_TASK

MAX_BYTES = 4 << 20
MAX_VALUES = 1_000_000  # with aliases expanded
MAX_DEPTH = 32
# The spaces around keys and values, among which text pasted from a web page has no-break spaces.
_PADDING = re.compile(r"(?<![^\s:,\-])[ \xa0]+|\xa0(?=[ \xa0]{0,80}$)", re.M)
_NULLS = ("", "~", "null", "Null", "NULL")

_MAP_KINDS = ("mask", "target", "depth", "normal", "edge")
# Keys whose absence would change the samples or their labels.
_CHECKED = (
    "path",
    "train",
    "val",
    "test",
    "names",
    "nc",
    "task",
    "format",
    "annotations",
    "kpt_shape",
    "kpt_names",
    "keypoints",
    "flip_idx",
    "skeleton",
    "oks_sigmas",
    "masks_dir",
    "panoptic_dir",
    "ignore_index",
    "label_mapping",
    "reduce_zero_label",
    "input_dir",
    "target_dir",
    "mask_dir",
    "scale",
    "depths_dir",
    "depth_scale",
    "depth_mask_suffix",
    "normals_dir",
    "normals_frame",
    "normals_8bit",
    "edges_dir",
    "edge_extension",
    "edge_invert",
    "pixel_range",
    "channels",
    "voc_origin",
    "label_map",
    "label_offset",
    "swap_rb",
    "ignore_keys",
    "ignore_classes",
    "unlabelled",
    "unlabelled_regions",
    "image_stem_suffix",
    *(f"{kind}_stem_suffix" for kind in _MAP_KINDS),
    *(f"{task}_annotations" for task in KIND_OF_TASK),
)
KEYS_OF_MAPS = (  # that say what a target's values mean
    "label_mapping",
    "ignore_index",
    "reduce_zero_label",
    "scale",
    "depth_scale",
    "normals_frame",
    "normals_8bit",
    "edge_invert",
)
# Keys that stand in for a checked one.
_SYNONYMS = {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
    "sigmas": "oks_sigmas",
    "kpt_oks_sigmas": "oks_sigmas",
    "targets_dir": "target_dir",
    **{f"{kind}_stem_suffixes": f"{kind}_stem_suffix" for kind in _MAP_KINDS},
}
# Our other keys, and words near ours that have a meaning of their own in other tools' files.
_UNCHECKED = (
    "mapped_with",
    "trainval",
    "minival",
    "download",
    "fallback",
    "slice",
    "sources",
    "version",
    "image_dir",
    "image_url",
    "first_annotated",
    "box_format",
    "image_key",
    "choices_key",
    "keep_annotation",
    "patch",
    "paths",
    "tasks",
    "formats",
    "scales",
    "scaler",
    "trainer",
    "num_keypoints",
    "max_depth",
    *(f"{split}_annotations" for split in ("train", "val", "valid", "test")),
)
# Ours in other words, which the spelling alone would not show.
_REWORDED = {
    "flip_indices": "flip_idx",
    "flip_indexes": "flip_idx",
    "keypoint_shape": "kpt_shape",
    "keypoints_shape": "kpt_shape",
    "ignore_label": "ignore_index",
    "ignore_idx": "ignore_index",
    "exclude_classes": "ignore_classes",
}
_LEAST_LIKENESS = 0.8
_MOST_EXTRA_LETTERS = 2


class _Built(NamedTuple):
    """The value of a YAML node."""

    value: Any
    size: int  # how many values it holds, with aliases expanded


def read_yaml(path: str | Path, store: ByteStore = LOCAL) -> dict[str, Any]:
    """Return the YAML's mapping, with lower-case keys and without those whose value is null."""
    keys = _build(_compose(path, store), path, built={}, depth=0).value
    return {key: value for key, value in keys.items() if value not in _NULLS}


def line_of_key(path: str | Path, key: str, store: ByteStore = LOCAL) -> int:
    """Return the line of a key that `read_yaml` gave, or 1 if it was merged in from elsewhere."""
    for key_node, _ in _compose(path, store).value:
        if key_node.value.lower() == key:
            return _line(key_node)
    return 1


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _compose(path: str | Path, store: ByteStore) -> yaml.MappingNode:
    """Return the YAML's tree of nodes, in which an alias is the very node that it names."""
    text = read_text(path, MAX_BYTES, store).expandtabs(4)
    text = _PADDING.sub(lambda found: " " * len(found[0]), text)
    if len(text) > MAX_VALUES:
        _check_size(text, path)
    try:
        node = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Put a Windows path in single quotes." if "escape" in str(error.problem) else ""
        raise ConfigError(f"{path}:{line}: not valid YAML ({error.problem}).{hint}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path}: not valid YAML ({error}).") from None
    except RecursionError:
        raise ConfigError(f"{path}: nested more than {MAX_DEPTH} levels deep.") from None
    if not isinstance(node, yaml.MappingNode):
        raise ConfigError(f"{path}: a dataset YAML is a mapping with keys such as `train` and `names`.")
    return node


def _check_size(text: str, path: str | Path) -> None:
    """Refuse too many values before any is built, which would take many times as long."""
    count = 0
    depth = 0
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # PyYAML can be built without its C parser
    with contextlib.suppress(yaml.YAMLError):  # reported when the text is composed
        for event in yaml.parse(text, loader):
            if isinstance(event, yaml.NodeEvent):
                count += 1
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if count > MAX_VALUES:
                raise ConfigError(f"{path}: holds more than {MAX_VALUES:,} values.")
            if depth > MAX_DEPTH + 1:
                raise ConfigError(f"{path}: nested more than {MAX_DEPTH} levels deep.")


def _build(node: yaml.Node, path: str | Path, built: dict[int, _Built], depth: int) -> _Built:
    """Return the value of `node`. `built` holds the values so far by node, so that an alias costs nothing."""
    if isinstance(node, yaml.ScalarNode):
        return _Built(node.value, 1)
    if depth > MAX_DEPTH:
        raise ConfigError(f"{path}:{_line(node)}: nested more than {MAX_DEPTH} levels deep.")
    if id(node) in built:
        return built[id(node)]

    is_list = isinstance(node, yaml.SequenceNode)
    child_nodes = node.value if is_list else [value_node for _, value_node in node.value]
    children = [_build(child, path, built, depth + 1) for child in child_nodes]
    size = 1 + sum(child.size for child in children)
    if size > MAX_VALUES:
        raise ConfigError(f"{path}:{_line(node)}: aliases expand to more than {MAX_VALUES:,} values.")
    values = [child.value for child in children]
    value = values if is_list else _mapping(node, values, path, lower_keys=depth == 0)
    built[id(node)] = _Built(value, size)
    return built[id(node)]


def _mapping(node: yaml.Node, values: list[Any], path: str | Path, lower_keys: bool) -> dict[str, Any]:
    """Pair a mapping's keys with its `values`. Its own keys win over those that `<<` merges in."""
    merged: dict[str, Any] = {}
    mapping: dict[str, Any] = {}
    for (key_node, _), value in zip(node.value, values):
        where = f"{path}:{_line(key_node)}"
        if not isinstance(key_node, yaml.ScalarNode):
            raise ConfigError(f"{where}: a key must be plain text.")
        key = key_node.value.lower() if lower_keys else key_node.value
        if key == "<<" and isinstance(value, dict):
            merged = value
        elif key not in mapping:
            mapping[key] = value
        elif mapping[key] != value:
            raise ConfigError(f"{where}: `{key}` is given twice, with different values. Remove one.")
    return merged | mapping


class NearMiss(NamedTuple):
    """A key that is probably misspelled."""

    written: str
    meant: str


def near_miss(keys: Mapping[str, Any]) -> NearMiss | None:
    """Return a key that nothing reads and the absent key of ours that it is nearly, if there is such a pair."""
    present = {_SYNONYMS.get(key, key) for key in keys}
    for key, value in keys.items():
        if key in _CHECKED or key in _SYNONYMS or key in _UNCHECKED:
            continue
        if key == "name" and not isinstance(value, list | dict):  # the dataset's own
            continue
        meant = _REWORDED.get(key) or _nearest(key)
        if meant and meant not in present:
            return NearMiss(key, meant)
    return None


def without_credits(keys: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `keys`, less a `sources` that says where the images came from and is not the one `split` writes."""
    sources = keys.get("sources")
    entries = sources if isinstance(sources, list) else [sources]
    for entry in entries:
        if isinstance(entry, dict) and ("source" in entry or "splits" in entry):
            return keys
    return {key: value for key, value in keys.items() if key != "sources"}


def _nearest(key: str) -> str | None:
    """Return the checked key that `key` is a misspelling of, if any."""
    # A prefix, or a whole word more, makes another key: `in_channels`, `val_scale`, `train_list`.
    candidates = []
    for ours in (*_CHECKED, *_SYNONYMS):
        starts_alike = ours[0] == key[:1].lower()
        if starts_alike and abs(len(ours) - len(key)) <= _MOST_EXTRA_LETTERS:
            candidates.append(ours)
    if not candidates:
        return None
    nearest = nearest_name(key, candidates, _LEAST_LIKENESS)
    if nearest is None:
        return None
    return _SYNONYMS.get(nearest, nearest)
