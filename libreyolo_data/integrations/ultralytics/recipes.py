"""Ultralytics' augmentation arguments as an `Augment`, read as each task's own dataset reads them."""

import importlib.util
from typing import Any

from ...augment import Augment
from ...errors import ConfigError
from ...structures.index import Schema
from ..common.schedule import Steps, make_recipe

_LEAST_FACTOR = 1e-3  # stands for a zoom or a crop of 0, which would show nothing


def recipe_for(args: Any, schema: Schema, stride: int, is_closed: bool) -> Augment:
    """Return the training recipe that a trainer's `args` mean, or raise `ConfigError`.

    Args:
        stride: The model's.
        is_closed: Whether mosaic is closed.
    """
    if schema.task == "classify":
        return make_recipe(_classify_steps(args), schema)
    steps = _warp_steps(args) | _colour_steps(args)
    if schema.task == "semantic":
        steps["fit"] = "cover"
    if schema.task in ("segment", "obb"):
        steps["min_visible"] = 0.01
    if schema.task != "depth" and not (is_closed or args.rect):
        steps |= {"mosaic": args.mosaic, "mixup": args.mixup}
    return make_recipe(steps, schema)


def _warp_steps(args: Any) -> Steps:
    low, high = args.scale if isinstance(args.scale, tuple | list) else (1 - args.scale, 1 + args.scale)
    return {
        "degrees": args.degrees,
        "translate": args.translate,
        "scale": (max(low, _LEAST_FACTOR), high),
        "shear": args.shear,
        "perspective": args.perspective,
        "hflip": args.fliplr,
        "vflip": args.flipud,
    }


def _colour_steps(args: Any) -> Steps:
    steps = {"hue": args.hsv_h, "saturation": args.hsv_s, "value": args.hsv_v, "swap_rb": args.bgr}
    if getattr(args, "augmentations", None) is None and importlib.util.find_spec("albumentations"):
        steps |= {"blur": 0.02, "greyscale": 0.01}
    return steps


def _classify_steps(args: Any) -> Steps:
    steps = {
        "fit": "stretch",
        "crop": 1.0,
        "crop_area": (max(1 - args.scale, _LEAST_FACTOR), 1.0),
        "hflip": args.fliplr,
        "vflip": args.flipud,
        "erasing": args.erasing,
    }
    if not args.auto_augment:
        return steps | {
            "hue": args.hsv_h,
            "saturation": args.hsv_s,
            "value": args.hsv_v,
            "contrast": args.hsv_v,
        }
    if args.auto_augment != "randaugment":
        raise ConfigError(f"auto_augment={args.auto_augment!r} is not supported. Pass 'randaugment' or None.")
    return steps | {"randaugment": 2}
