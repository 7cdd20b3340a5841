"""Makes `Batch` a pytree, whose leaves are its tensors."""

from collections.abc import Iterable
from inspect import signature
from typing import Any

from torch.utils._pytree import GetAttrKey, KeyEntry, register_pytree_node

from .batch import Batch

# Not by type, since `tree_map` may put anything in a tensor's place.
_HOST_FIELDS = ("files", "sources", "counts", "schema", "normalize", "bgr", "mask_stride")
_TENSOR_FIELDS = tuple(name for name in signature(Batch).parameters if name not in _HOST_FIELDS)

Context = tuple[tuple[str, ...], dict[str, Any]]  # the names of the leaves, and the fields on the host


def _flatten(batch: Batch) -> tuple[list[Any], Context]:
    names = tuple(name for name in _TENSOR_FIELDS if getattr(batch, name) is not None)
    on_host = {name: getattr(batch, name) for name in _HOST_FIELDS}
    return [getattr(batch, name) for name in names], (names, on_host)


def _flatten_with_keys(batch: Batch) -> tuple[list[tuple[KeyEntry, Any]], Context]:
    leaves, context = _flatten(batch)
    return [(GetAttrKey(name), leaf) for name, leaf in zip(context[0], leaves)], context


def _unflatten(leaves: Iterable[Any], context: Context) -> Batch:
    names, on_host = context
    return Batch(**dict(zip(names, leaves)), **on_host)


register_pytree_node(
    Batch,
    _flatten,
    _unflatten,
    serialized_type_name="libreyolo_data.Batch",
    flatten_with_keys_fn=_flatten_with_keys,
)
