"""Makes `Batch` a pytree, whose leaves are its tensors."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

from torch.utils._pytree import GetAttrKey, KeyEntry, register_pytree_node

from .batch import Batch

# Not by type, since `tree_map` may put anything in a tensor's place.
_HOST_FIELDS = ("files", "sources", "sample_keys", "counts", "schema", "normalize", "bgr", "mask_stride")
_TENSOR_FIELDS = tuple(name for name in signature(Batch).parameters if name not in _HOST_FIELDS)


@dataclass(eq=False)
class Context:
    """All of a batch but its leaves."""

    names: tuple[str, ...]  # of the leaves
    empty: Batch  # with None for each leaf

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Context):
            return NotImplemented
        return self.names == other.names and vars(self.empty) == vars(other.empty)


def _flatten(batch: Batch) -> tuple[list[Any], Context]:
    names = tuple(name for name in _TENSOR_FIELDS if getattr(batch, name) is not None)
    # Given file names as arguments, as by `replace`, `torch.compile` would compile anew for each batch.
    empty = copy(batch)
    for name in names:
        setattr(empty, name, None)
    return [getattr(batch, name) for name in names], Context(names, empty)


def _flatten_with_keys(batch: Batch) -> tuple[list[tuple[KeyEntry, Any]], Context]:
    leaves, context = _flatten(batch)
    return [(GetAttrKey(name), leaf) for name, leaf in zip(context.names, leaves)], context


def _unflatten(leaves: Iterable[Any], context: Context) -> Batch:
    return replace(context.empty, **dict(zip(context.names, leaves)))


register_pytree_node(
    Batch,
    _flatten,
    _unflatten,
    serialized_type_name="libreyolo_data.Batch",
    flatten_with_keys_fn=_flatten_with_keys,
)
