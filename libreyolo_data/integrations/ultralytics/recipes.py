"""Ultralytics' augmentation arguments as an `Augment`, read as each task's own dataset reads them.

A data argument that a later Ultralytics has added is refused, since our loader would pass over it.
"""

import importlib.util
import re
from typing import Any

from ultralytics.utils import DEFAULT_CFG_DICT, ROOT

from ...augment import Augment
from ...augment.recipe import highest_of
from ...errors import ConfigError
from ...structures.index import Schema
from ..common.runs import Steps, make_recipe

ALBUMENTATIONS_CHANNELS = (1, 3)  # Ultralytics skips its steps for other images
_LEAST_FACTOR = 1e-3  # stands for a zoom or a crop of 0, which would show nothing
_LEAST_VISIBLE_OF_POLYGON = 0.01
_LEAST_BOX_SIDE = 2.0  # pixels; Ultralytics drops a thinner box after its warp, also a whole one
_BLUR_SIGMAS = (0.8, 2.0)  # those of a box blur that is 3 to 7 pixels wide

# The fields of `Augment` that only have another name there.
_FLIPS = {"hflip": "fliplr", "vflip": "flipud"}
_WARPS = {"degrees": "degrees", "translate": "translate", "shear": "shear", "perspective": "perspective"}
_JITTERS = {"hue": "hsv_h", "saturation": "hsv_s", "value": "hsv_v"}

_HALF_TURNS = {"degrees": 180, "hsv_h": 0.5}

_HONOURED = set(
    """augmentations auto_augment batch bgr cache classes copy_paste copy_paste_mode cutmix data degrees deterministic
    erasing fliplr flipud fraction hsv_h hsv_s hsv_v imgsz mask_ratio mixup mosaic overlap_mask perspective rect scale
    shear single_cls split task translate workers""".split()  # noqa: SIM905
)


def recipe_for(args: Any, schema: Schema, stride: int, is_closed: bool, stretches: bool = False) -> Augment:
    """Return the training recipe that a trainer's `args` mean.

    Args:
        stride: The model's.
        is_closed: Whether mosaic is closed.
        stretches: Whether each image is stretched to the whole size, as for RT-DETR.

    Raises:
        ConfigError: An argument cannot keep its meaning.
    """
    if schema.task == "classify":
        return make_recipe(_classify_steps(args), schema)
    steps = _geometry_steps(args, schema.task, stride) | _colour_steps(args, schema.channels)
    steps |= _mixing_steps(args, schema.task)
    if stretches:
        steps |= {"fit": "stretch", "rect_stride": 0}
    recipe = make_recipe(steps, schema)
    return recipe.closed() if is_closed else recipe


def _geometry_steps(args: Any, task: str, stride: int) -> Steps:
    steps = _renamed(args, _WARPS | _FLIPS)
    steps["scale"] = _zooms(args.scale)
    steps["turned_boxes"] = "loose"
    if args.rect:
        steps["rect_stride"] = stride
    if task == "semantic":
        steps["fit"] = "cover"
    if task in ("detect", "segment", "pose", "obb"):
        steps["min_box_side"] = _LEAST_BOX_SIDE
    if task in ("segment", "obb"):
        steps["min_visible"] = _LEAST_VISIBLE_OF_POLYGON
    return steps


def _zooms(scale: Any) -> tuple[float, float]:
    """Return the least and most zoom, given both or how far they are from 1."""
    low, high = sorted(scale) if isinstance(scale, tuple | list) else (1 - scale, 1 + scale)
    if low < 0 or not 0 < high <= 100:
        raise ConfigError(f"scale={scale!r} is not supported. Pass a pair of zooms from 0 to 100.")
    return max(low, _LEAST_FACTOR), max(high, _LEAST_FACTOR)


def _colour_steps(args: Any, channels: int) -> Steps:
    """Ultralytics applies `hsv_*` and `bgr` to three channels only, and albumentations to one or three."""
    steps = _renamed(args, _JITTERS | {"swap_rb": "bgr"}) if channels == 3 else {}
    # Ultralytics adds these by itself wherever albumentations is installed.
    if getattr(args, "augmentations", None) is None and importlib.util.find_spec("albumentations"):
        if channels in ALBUMENTATIONS_CHANNELS:
            steps |= {"blur": 0.02, "blur_sigma": _BLUR_SIGMAS}
        if channels == 3:
            steps["greyscale"] = 0.01
    return steps


def _mixing_steps(args: Any, task: str) -> Steps:
    if task == "depth":
        return {}
    if task == "obb" and args.copy_paste:
        raise ConfigError(
            f"copy_paste={args.copy_paste} is not supported for the task obb. Pass copy_paste=0."
        )
    # `rect` turns these off, but not copy-paste.
    chances = {name: 0.0 if args.rect else getattr(args, name) for name in ("mosaic", "mixup", "cutmix")}
    # Of two blended class maps, the one whose image shows more is kept.
    mixup = "faint_mixup" if task == "semantic" else "mixup"
    steps = {"mosaic": chances["mosaic"], mixup: chances["mixup"], "clear_cutmix": chances["cutmix"]}
    if task == "segment" and args.copy_paste:
        steps |= _pasting_steps(args)
    return steps


def _pasting_steps(args: Any) -> Steps:
    """`copy_paste` is a share of the instances, and in the mode "mixup" a probability as well."""
    if args.copy_paste_mode == "flip":
        return {"copy_paste": 1.0, "copy_paste_mode": "mirror", "copy_paste_share": args.copy_paste}
    if args.copy_paste_mode == "mixup":
        return {
            "copy_paste": args.copy_paste,
            "copy_paste_mode": "sample",
            "copy_paste_share": args.copy_paste,
        }
    raise ConfigError(f"copy_paste_mode={args.copy_paste_mode!r} is unknown. Pass 'flip' or 'mixup'.")


def _classify_steps(args: Any) -> Steps:
    if isinstance(args.scale, tuple | list):
        raise ConfigError(f"scale={args.scale!r} is not supported for the task classify. Pass one number.")
    steps = _renamed(args, _FLIPS | {"erasing": "erasing"})
    steps |= {"fit": "stretch", "crop": 1.0, "crop_area": (max(1 - args.scale, _LEAST_FACTOR), 1.0)}
    # A policy takes the place of the colour jitter.
    if not args.auto_augment:
        return steps | _renamed(args, _JITTERS | {"contrast": "hsv_v"})
    if args.auto_augment != "randaugment":
        raise ConfigError(f"auto_augment={args.auto_augment!r} is not supported. Pass 'randaugment' or None.")
    return steps | {"randaugment": 2, "pad": 0}


def _renamed(args: Any, names: dict[str, str]) -> Steps:
    """Return the fields of `Augment` in `names`, each with the value of the argument that it names."""
    steps = {}
    for field, name in names.items():
        value = abs(getattr(args, name))  # a limit holds either way
        # Any number of half turns either way is the whole circle, evenly.
        if name in _HALF_TURNS and value and value % _HALF_TURNS[name] == 0:
            value = _HALF_TURNS[name]
        highest = highest_of(field)
        if value > highest:
            raise ConfigError(f"{name}={getattr(args, name)} is not supported. Pass {highest} at most.")
        steps[field] = value
    return steps


def refuse_unknown(args: Any) -> None:
    """Raise for a changed argument that Ultralytics' data code reads, or that none of its code seems to."""
    changed = [name for name, default in DEFAULT_CFG_DICT.items() if getattr(args, name, default) != default]
    of_data = _source_in("data")
    of_others = _source_in("engine", "models", "nn", "utils")
    for name in changed:
        is_read_by_data = re.search(rf"""\b(hyp|cfg|args)(\.|, ["']){name}\b""", of_data)
        if name not in _HONOURED and (is_read_by_data or name not in of_others):
            raise ConfigError(
                f"lyd.UltralyticsTrainer does not know the data argument {name}={getattr(args, name)!r} of this "
                "Ultralytics. Leave it out, or upgrade libreyolo-data."
            )


def _source_in(*packages: str) -> str:
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    return "\n".join(file.read_text("utf-8") for file in files)
