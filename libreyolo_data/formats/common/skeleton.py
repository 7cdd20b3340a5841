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


def keypoint_shape(config: Config) -> tuple[int, int] | None:
    """Return `kpt_shape`: the points per object and the values per point."""
    return config.get(
        "kpt_shape", tuple[Annotated[int, Meta(ge=1, le=MAX_KEYPOINTS)], Annotated[int, Meta(ge=2, le=3)]]
    )


def read_skeleton(config: Config, recorded: Skeleton | None = None) -> Skeleton:
    """Return the skeleton that the description gives, completed by what the label files have `recorded`."""
    shape = keypoint_shape(config)
    if shape is None and recorded is None:
        raise ConfigError(f"{config.source}: pose data needs `kpt_shape`, such as `kpt_shape: [17, 3]`.")
    base = recorded if recorded and (shape is None or shape[0] == recorded.count) else Skeleton(shape[0])  # type: ignore[index]
    sigmas_key = next(
        filter(config.keys.__contains__, ("oks_sigmas", "sigmas", "kpt_oks_sigmas")), "oks_sigmas"
    )
    skeleton = Skeleton(
        base.count,
        config.get("flip_idx", tuple[int, ...], base.flip_idx) or None,
        config.get("keypoints", tuple[str, ...], base.names),
        config.get("skeleton", tuple[tuple[int, int], ...], base.limbs),
        config.get(sigmas_key, tuple[float, ...]),
        _names_by_class(config) or base.names_by_class,
    )
    points = range(base.count)
    faults = {
        f"`flip_idx` must hold each of 0 to {base.count - 1} once": sorted(skeleton.flip_idx or points)
        != list(points),
        f"`keypoints` must have {base.count} names": len(skeleton.names or points) != base.count,
        f"`{sigmas_key}` must have {base.count} values": len(skeleton.oks_sigmas or points) != base.count,
        f"`skeleton` counts points from 1 to {base.count}": "skeleton" in config.keys
        and any(point - 1 not in points for limb in skeleton.limbs for point in limb),
        f"`kpt_names` has more than {base.count} names for a class": any(
            len(names) > base.count for _, names in skeleton.names_by_class
        ),
    }
    if fault := next(filter(faults.get, faults), None):
        raise ConfigError(f"{config.source}: {fault}.")
    return skeleton


def _names_by_class(config: Config) -> tuple[tuple[str, tuple[str, ...]], ...]:
    classes = config.names or ()
    by_key = {str(number): name for number, name in enumerate(classes)} | {name: name for name in classes}
    given = config.get("kpt_names", dict[str, tuple[str, ...] | str], {})
    if unknown := sorted(set(given) - set(by_key)):
        raise ConfigError(f"{config.source}: `kpt_names` has {unknown[0]!r}, which is no class.")
    return tuple((by_key[key], () if isinstance(names, str) else names) for key, names in given.items())


def mirror_by_name(names: Sequence[str]) -> tuple[int, ...] | None:
    """Return the `flip_idx` that swaps `left` and `right` in `names`, if they come in such pairs."""
    lower = [name.lower() for name in names]
    swapped = [
        re.sub("left|right", lambda side: "left" if side[0] == "right" else "right", name) for name in lower
    ]
    is_clear = swapped != lower and sorted(swapped) == sorted(set(lower))
    return tuple(map(lower.index, swapped)) if is_clear else None


def skeleton_keys(skeleton: Skeleton) -> dict[str, Any]:
    """Return the YAML keys that describe `skeleton`."""
    keys: dict[str, Any] = {
        "kpt_shape": (skeleton.count, 3),
        "flip_idx": skeleton.flip_idx,
        "keypoints": skeleton.names,
    }
    keys |= {
        "skeleton": skeleton.limbs,
        "oks_sigmas": skeleton.oks_sigmas,
        "kpt_names": dict(skeleton.names_by_class),
    }
    return json.loads(json.dumps({key: value for key, value in keys.items() if value}))  # tuples become lists
