"""The keypoint keys of a dataset's description."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from ...config import Config
from ...errors import ConfigError
from ...structures.index import Skeleton

MAX_KEYPOINTS = 10_000
_PointCount = Annotated[int, Meta(ge=1, le=MAX_KEYPOINTS)]
_ValuesPerPoint = Annotated[int, Meta(ge=2, le=3)]
_SIGMAS_KEYS = ("oks_sigmas", "sigmas", "kpt_oks_sigmas")  # as different tools spell it
_OTHER_SIDE = {"left": "right", "right": "left"}


def keypoint_shape(config: Config) -> tuple[int, int] | None:
    """Return `kpt_shape`: the points per object and the values per point."""
    return config.get("kpt_shape", tuple[_PointCount, _ValuesPerPoint])


def read_skeleton(config: Config, recorded: Skeleton | None = None) -> Skeleton:
    """Return the skeleton that the description gives, completed by what the label files have `recorded`."""
    base = _base_skeleton(config, recorded)
    sigmas_key = next((key for key in _SIGMAS_KEYS if key in config.keys), _SIGMAS_KEYS[0])
    skeleton = Skeleton(
        count=base.count,
        flip_idx=config.get("flip_idx", tuple[int, ...], base.flip_idx) or None,
        names=config.get("keypoints", tuple[str, ...], base.names),
        limbs=config.get("skeleton", tuple[tuple[int, int], ...], base.limbs),
        oks_sigmas=config.get(sigmas_key, tuple[float, ...]),
        names_by_class=_names_by_class(config) or base.names_by_class,
    )
    if fault := _fault_of(skeleton, sigmas_key, are_limbs_given="skeleton" in config.keys):
        raise ConfigError(f"{config.source}: {fault}.")
    return skeleton


def _base_skeleton(config: Config, recorded: Skeleton | None) -> Skeleton:
    """Return the `recorded` skeleton, unless `kpt_shape` gives another number of points."""
    shape = keypoint_shape(config)
    if shape is None:
        if recorded is None:
            raise ConfigError(f"{config.source}: pose data needs `kpt_shape`, such as `kpt_shape: [17, 3]`.")
        return recorded
    count, _ = shape
    if recorded is not None and recorded.count == count:
        return recorded
    return Skeleton(count)


def _fault_of(skeleton: Skeleton, sigmas_key: str, are_limbs_given: bool) -> str | None:
    """Say which key does not fit the number of points, or return None."""
    count = skeleton.count
    if skeleton.flip_idx and sorted(skeleton.flip_idx) != list(range(count)):
        return f"`flip_idx` must hold each of 0 to {count - 1} once"
    if skeleton.names and len(skeleton.names) != count:
        return f"`keypoints` must have {count} names"
    if skeleton.oks_sigmas and len(skeleton.oks_sigmas) != count:
        return f"`{sigmas_key}` must have {count} values"
    if are_limbs_given and not all(1 <= point <= count for limb in skeleton.limbs for point in limb):
        return f"`skeleton` counts points from 1 to {count}"
    if any(len(names) > count for _, names in skeleton.names_by_class):
        return f"`kpt_names` has more than {count} names for a class"
    return None


def _names_by_class(config: Config) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Return `kpt_names` as pairs of a class and its points' names. Its keys are class ids or class names."""
    classes = config.names or ()
    by_key = {str(number): name for number, name in enumerate(classes)}
    by_key |= {name: name for name in classes}
    given = config.get("kpt_names", dict[str, tuple[str, ...] | str], {})
    if unknown := sorted(set(given) - set(by_key)):
        raise ConfigError(f"{config.source}: `kpt_names` has {unknown[0]!r}, which is no class.")
    # A class with no points is written with an empty value, which is read as a string.
    return tuple((by_key[key], () if isinstance(names, str) else names) for key, names in given.items())


def mirror_by_name(names: Sequence[str]) -> tuple[int, ...] | None:
    """Return the `flip_idx` that swaps `left` and `right` in `names`, if they come in such pairs."""
    lower = [name.lower() for name in names]
    swapped = [re.sub("left|right", lambda side: _OTHER_SIDE[side[0]], name) for name in lower]
    if swapped == lower or sorted(swapped) != sorted(set(lower)):
        return None
    return tuple(lower.index(name) for name in swapped)


def skeleton_keys(skeleton: Skeleton) -> dict[str, Any]:
    """Return the YAML keys that describe `skeleton`."""
    keys: dict[str, Any] = {
        "kpt_shape": (skeleton.count, 3),
        "flip_idx": skeleton.flip_idx,
        "keypoints": skeleton.names,
        "skeleton": skeleton.limbs,
        "oks_sigmas": skeleton.oks_sigmas,
        "kpt_names": dict(skeleton.names_by_class),
    }
    given = {key: value for key, value in keys.items() if value}
    return json.loads(json.dumps(given))  # tuples become lists
