"""The protobuf messages of TFRecords, `Example` and the label map, declared here so TensorFlow is not needed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from ...errors import ConfigError
from ...io.text import read_text

_FIELD = descriptor_pb2.FieldDescriptorProto
# Each message's fields, numbered from 1. A map is a repeated pair on the wire.
_MESSAGES = {
    "BytesList": ["repeated bytes value"],
    "FloatList": ["packed float value"],
    "Int64List": ["packed int64 value"],
    "Feature": [
        "optional BytesList bytes_list",
        "optional FloatList float_list",
        "optional Int64List int64_list",
    ],
    "Entry": ["optional bytes key", "optional Feature value"],
    "Features": ["repeated Entry feature"],
    "Example": ["optional Features features"],
    "Keypoint": ["optional int32 id", "optional string label"],
    "Item": [
        "optional string name",
        "optional int32 id",
        "optional string display_name",
        "repeated Keypoint keypoints",
    ],
    "LabelMap": ["repeated Item item"],
}


def _declare() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="libreyolo_data.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (label, kind, field_name) in enumerate(map(str.split, fields), 1):
            field = message.field.add(name=field_name, number=number)
            field.label = _FIELD.LABEL_OPTIONAL if label == "optional" else _FIELD.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = _FIELD.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_FIELD, f"TYPE_{kind.upper()}")
            if label == "packed":
                field.options.packed = True
    pool = descriptor_pool.DescriptorPool()  # our own, so that it cannot clash with TensorFlow's
    pool.Add(file)
    return pool


_POOL = _declare()
_Example: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example"))
_LabelMap: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("LabelMap"))
Example = Mapping[str, Sequence[Any]]


def parse_example(payload: bytes) -> Example:
    """Return each feature's list of values. Raises protobuf's `DecodeError`."""
    example = {}
    for entry in _Example.FromString(payload).features.feature:
        lists = entry.value.ListFields()
        example[entry.key.decode(errors="replace")] = lists[0][1].value if lists else ()
    return example


def serialise_example(**lists: Example) -> bytes:
    """Return an `Example` with the features given under `bytes_list`, `float_list` and `int64_list`."""
    example = _Example()
    for kind, features in lists.items():
        for key, values in features.items():
            feature = getattr(example.features.feature.add(key=key.encode()).value, kind)
            feature.SetInParent()
            feature.value.extend(values)
    return example.SerializeToString()


def read_label_map(path: Path) -> list[Any]:
    """Return the items of a `label_map.pbtxt` in the order of their ids, less any background."""
    try:
        items = text_format.Parse(read_text(path, 16 << 20), _LabelMap(), allow_unknown_field=True).item
    except text_format.ParseError as error:
        raise ConfigError(f"{path}:{error.GetLine()}: not a label map ({str(error)[:200]}).") from None
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{path}: not a label map ({str(error)[:200]}).") from None
    items = [
        item
        for item in items
        if item.id or "background" not in (item.name.lower(), item.display_name.lower())
    ]
    for item in items:
        if item.id < 1 or not (item.name or item.display_name):
            raise ConfigError(f"{path}: the item {item.name or item.id!r} needs a name, and an id from 1.")
    if not items or len({item.id for item in items}) < len(items):
        raise ConfigError(f"{path}: a label map needs items, each with an id of its own.")
    return sorted(items, key=lambda item: item.id)


def format_label_map(names: Sequence[str], keypoints: Sequence[str]) -> str:
    """Return the text of a label map whose ids count from 1."""
    points = [{"id": number, "label": name} for number, name in enumerate(keypoints)]
    items = [{"id": number, "name": name, "keypoints": points} for number, name in enumerate(names, 1)]
    return text_format.MessageToString(_LabelMap(item=items), as_utf8=True)
