"""Reading a dataset YAML. Every scalar stays text as written, so a class called `no` or `007` survives."""

import contextlib
import re
from pathlib import Path
from typing import Any

import yaml

from ..errors import ConfigError
from ..io.text import read_text

MAX_BYTES = 4 << 20
MAX_VALUES = 1_000_000  # with aliases expanded
MAX_DEPTH = 32
_PADDING = re.compile(r"(?<![^\s:,\-])[ \xa0]+|\xa0(?=[ \xa0]{0,80}$)", re.M)  # pasted from a web page
_NULLS = ("", "~", "null", "Null", "NULL")


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the YAML's mapping, with lower-case keys and without those whose value is null."""
    keys, _ = _build(_compose(path), path, {}, 0)
    return {key: value for key, value in keys.items() if value not in _NULLS}


def line_of_key(path: Path, key: str) -> int:
    """Return the line of a key that `read_yaml` gave, or 1 if it was merged in from elsewhere."""
    nodes = (node for node, _ in _compose(path).value if node.value.lower() == key)
    return next((node.start_mark.line + 1 for node in nodes), 1)


def _compose(path: Path) -> yaml.MappingNode:
    text = _PADDING.sub(lambda found: " " * len(found[0]), read_text(path, MAX_BYTES).expandtabs(4))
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


def _check_size(text: str, path: Path) -> None:
    """Refuse too many values before any is built, which would take many times as long."""
    count = 0
    depth = 0
    with contextlib.suppress(yaml.YAMLError):  # reported when the text is composed
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            count += isinstance(event, yaml.NodeEvent)
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if count > MAX_VALUES:
                raise ConfigError(f"{path}: holds more than {MAX_VALUES:,} values.")
            if depth > MAX_DEPTH + 1:
                raise ConfigError(f"{path}: nested more than {MAX_DEPTH} levels deep.")


def _build(node: yaml.Node, path: Path, built: dict[int, tuple[Any, int]], depth: int) -> tuple[Any, int]:
    """Return the value of `node` and how many values it expands to."""
    where = f"{path}:{node.start_mark.line + 1}"
    if isinstance(node, yaml.ScalarNode):
        return node.value, 1
    if depth > MAX_DEPTH:
        raise ConfigError(f"{where}: nested more than {MAX_DEPTH} levels deep.")
    if id(node) not in built:
        is_list = isinstance(node, yaml.SequenceNode)
        children = [_build(child if is_list else child[1], path, built, depth + 1) for child in node.value]
        size = 1 + sum(count for _, count in children)
        if size > MAX_VALUES:
            raise ConfigError(f"{where}: aliases expand to more than {MAX_VALUES:,} values.")
        values = [value for value, _ in children]
        built[id(node)] = (values if is_list else _mapping(node, values, path, lower=depth == 0)), size
    return built[id(node)]


def _mapping(node: yaml.Node, values: list[Any], path: Path, lower: bool) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    mapping: dict[str, Any] = {}
    for (key_node, _), value in zip(node.value, values):
        where = f"{path}:{key_node.start_mark.line + 1}"
        if not isinstance(key_node, yaml.ScalarNode):
            raise ConfigError(f"{where}: a key must be plain text.")
        key = key_node.value.lower() if lower else key_node.value
        if key == "<<" and isinstance(value, dict):
            merged = value
        elif mapping.setdefault(key, value) != value:
            raise ConfigError(f"{where}: `{key}` is given twice, with different values. Remove one.")
    return merged | mapping
