"""What `from_records` is told about its records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...io.images.headers import MAX_CHANNELS
from ...io.images.ranges import PixelRange
from ...structures.index import Skeleton
from ...structures.object_kinds import KIND_OF_TASK
from ..labels.skeleton import mirror_by_name
from ..labels.validation import OnError
from ..pixel_ranges import RESTORE_IS_RGB

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
_CHOICES = {
    "task": tuple(KIND_OF_TASK),
    "on_error": ("raise", "skip"),
    "exif": ("upright", "ignore"),
    "box_format": (None, *BOX_FORMATS),
    "normals_frame": ("opencv", "opengl"),
    "scale": tuple(range(1, 65)),
}


@dataclass(frozen=True)
class Options:
    """The arguments of `from_records`, as docs/sources.md describes them."""

    task: str
    names: Sequence[str] | Mapping[int, str] | None = None
    read: Callable[[Any], Any] | None = None
    read_target: Callable[[Any], Any] | None = None
    on_error: OnError = "raise"
    box_format: str | None = None
    normalized: bool = False
    crowds: bool = False
    exif: Literal["upright", "ignore"] = "upright"
    ignore_keys: Sequence[str] = ()
    storage_options: Mapping[str, Any] | None = None
    channels: int = 3
    pixel_range: Sequence[float] | Sequence[Sequence[float]] | None = None
    flip_idx: Sequence[int] | None = None
    keypoint_names: Sequence[str] | None = None
    oks_sigmas: Sequence[float] | None = None
    things: Sequence[str] | None = None
    ignore_index: int | None = None
    scale: int = 1
    depth_scale: float | None = None
    normals_frame: str = "opencv"
    normals_8bit: bool = False
    edge_invert: bool = False

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}. Choose from {choices}.")
        for name in ("read", "read_target"):
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise TypeError(f"{name} must be a function that takes a key.")
        for name in ("names", "ignore_keys", "keypoint_names", "things"):
            if isinstance(getattr(self, name), str | set | frozenset):
                raise TypeError(f"{name} must be a list.")
        if self.ignore_index is not None and self.ignore_index not in range(1 << 16):
            raise ValueError("ignore_index must be from 0 to 65535.")
        if type(self.channels) is not int or not 1 <= self.channels <= MAX_CHANNELS:
            raise ValueError(f"channels must be a whole number from 1 to {MAX_CHANNELS}.")
        if self.task == "restore" and self.channels != 3:
            raise ValueError(RESTORE_IS_RGB)
        if self.pixel_range is not None:
            try:
                PixelRange.given(self.pixel_range, self.channels)
            except ValueError as error:
                raise ValueError(f"pixel_range {error}.") from None
        if self.depth_scale is not None and not self.depth_scale > 0:
            raise ValueError("depth_scale must be above 0.")

    def class_names(self) -> tuple[str, ...] | None:
        """Return `names` in id order."""
        names = self.names
        if isinstance(names, Mapping):
            if set(names) != set(range(len(names))):
                raise ValueError(f"The keys of names must be the ids from 0 to {len(names) - 1}.")
            names = [names[number] for number in range(len(names))]
        return None if names is None else tuple(map(str, names))

    def skeleton(self, count: int) -> Skeleton:
        """Return the skeleton of objects with `count` keypoints."""
        names = None if self.keypoint_names is None else tuple(self.keypoint_names)
        sigmas = None if self.oks_sigmas is None else tuple(map(float, self.oks_sigmas))
        flip_idx = mirror_by_name(names or ()) if self.flip_idx is None else tuple(map(int, self.flip_idx))
        for name, values in {"keypoint_names": names, "oks_sigmas": sigmas, "flip_idx": flip_idx}.items():
            if values is not None and len(values) != count:
                raise ValueError(f"{name} has {len(values)} values, but objects have {count} keypoints.")
        if flip_idx and sorted(flip_idx) != list(range(count)):
            raise ValueError(f"flip_idx must hold each of 0 to {count - 1} once.")
        return Skeleton(count, flip_idx, names, oks_sigmas=sigmas)
