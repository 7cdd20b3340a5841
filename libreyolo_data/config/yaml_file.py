"""Reading a dataset YAML. Every scalar stays text as written, so a class called `no` or `007` survives."""

import contextlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..errors import ConfigError
from ..io.stores import LOCAL, ByteStore
from ..io.text import read_text

MAX_BYTES = 4 << 20
MAX_VALUES = 1_000_000  # with aliases expanded
MAX_DEPTH = 32
# The spaces around keys and values, among which text pasted from a web page has no-break spaces.
_PADDING = re.compile(r"(?<![^\s:,\-])[ \xa0]+|\xa0(?=[ \xa0]{0,80}$)", re.M)
_NULLS = ("", "~", "null", "Null", "NULL")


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
