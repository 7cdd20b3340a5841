"""The protobuf messages of TFRecords, `Example` and the label map, declared here so TensorFlow is not needed."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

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


def _declare_messages() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="libreyolo_data.proto")
    for name, declarations in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in enumerate(declarations, 1):
            _declare_field(message, number, declaration)
    pool = descriptor_pool.DescriptorPool()  # our own, so that it cannot clash with TensorFlow's
    pool.Add(file)
    return pool


def _declare_field(message: descriptor_pb2.DescriptorProto, number: int, declaration: str) -> None:
    """Add to `message` a field that is declared like `repeated bytes value`."""
    label, type_name, name = declaration.split()
    field = message.field.add(name=name, number=number)
    field.label = _FIELD.LABEL_OPTIONAL if label == "optional" else _FIELD.LABEL_REPEATED
    if label == "packed":
        field.options.packed = True
    if type_name in _MESSAGES:
        field.type = _FIELD.TYPE_MESSAGE
        field.type_name = f".{type_name}"
    else:
        field.type = getattr(_FIELD, f"TYPE_{type_name.upper()}")


_POOL = _declare_messages()
_ExampleMessage: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example"))
LabelMapMessage: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("LabelMap"))
Example = Mapping[str, Sequence[Any]]  # each feature's values, by its key


def parse_example(payload: bytes) -> dict[str, list[Any]]:
    """Return each feature's list of values. Raises protobuf's `DecodeError`."""
    example = {}
    # Slicing a repeated field gives a list, several times as fast as iterating over it.
    for entry in _ExampleMessage.FromString(payload).features.feature[:]:
        key = entry.key.decode(errors="replace")
        # A feature sets at most one of its three kinds of list. Asking which takes longer than trying each.
        feature = entry.value
        values = feature.int64_list.value or feature.bytes_list.value or feature.float_list.value
        example[key] = values[:]
    return example


def serialise_example(**features_by_kind: Example) -> bytes:
    """Return an `Example` with the features given under `bytes_list`, `float_list` and `int64_list`."""
    example = _ExampleMessage()
    entries = example.features.feature
    for kind, features in features_by_kind.items():
        for key, values in features.items():
            entry = entries.add()
            entry.key = key.encode()
            value_list = getattr(entry.value, kind)
            if len(values):
                value_list.value.extend(values)
            else:
                value_list.SetInParent()  # so that an empty list still has its kind
    return example.SerializeToString()
