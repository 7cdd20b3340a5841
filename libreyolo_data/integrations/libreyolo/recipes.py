"""Each family's augmentation, from `train()`'s arguments, as `Augment` fields.

A recipe reads its arguments even where it then leaves their step out, since one that is never read is refused.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

from ...errors import ConfigError
from ..common.runs import Steps

# Every argument that shapes the data. One that a recipe does not read must be off, or at its default.
_DATA_ARGUMENTS = {
    "affine_interpolation",
    "affine_prob",
    "auto_augment",
    "brightness_contrast_prob",
    "copy_paste",
    "crop_resize_prob",
    "cutmix",
    "decode_scale",
    "degrees",
    "erasing",
    "flip_prob",
    "flipud",
    "hsv_prob",
    "mixup",
    "mixup_prob",
    "mixup_scale",
    "mosaic_prob",
    "mosaic_scale",
    "multi_scale",
    "perspective",
    "pose_scale",
    "rgb2bgr_prob",
    "rot90",
    "rot90_prob",
    "scale",
    "shear",
    "translate",
}
_NO_SCALING = (1, 1)

_EVEN_BLEND = 1e6  # as `mixup_alpha`, half and half
# torchvision's RandomPhotometricDistort
_PHOTOMETRIC: Steps = {
    "colour_each": 0.5,
    "value": 0.125,
    "contrast": 0.5,
    "saturation": 0.5,
    "hue": 0.05,
    "channel_swap": 0.5,
}
# The keys are the class names of LibreYOLO's colour steps.
_SEMANTIC_COLOUR: dict[str, Steps] = {
    "SegColorJitter": {"value": 0.5, "contrast": 0.5, "saturation": 0.5},
    "_PhotometricDistort": _PHOTOMETRIC,
}
_FIT_OF_RESIZE_MODE = {
    "letterbox": "top-left",
    "stretch": "stretch",
    "resize_crop": "cover",
    "rescale_crop": "native",
}


class TrainArguments:
    """A trainer's arguments at one epoch. It remembers which were read.

    Args:
        is_closed: Whether mosaic is closed in this epoch.
    """

    def __init__(self, trainer: Any, epoch: int, is_closed: bool) -> None:
        self.trainer = trainer
        self.model = trainer.wrapper_model
        self.epoch = epoch
        self.is_closed = is_closed
        self._defaults = {field.name: field.default for field in dataclasses.fields(trainer.config)}
        self._read: set[str] = set()

    def get(self, name: str, absent: Any = 0.0) -> Any:
        """Return an argument, or `absent` if the family has none of that name."""
        self._read.add(name)
        value = getattr(self.trainer.config, name, absent)
        return tuple(value) if isinstance(value, list) else value

    def if_given(self, name: str, otherwise: float) -> float:
        """Return an argument if the user changed it. LibreYOLO has a fixed value in its place."""
        value = self.get(name)
        return otherwise if value == self._defaults[name] else value

    @property
    def is_strong(self) -> bool:
        """Whether the D-FINE kind of recipe still has its strong steps."""
        return not self.is_closed and self.epoch < self.stop_epoch

    @property
    def stop_epoch(self) -> int:
        """The epoch at which the strong steps end, unless mosaic closes before."""
        from libreyolo.data.augment.detr import resolve_aug_stop_epoch

        ratio = self.get("aug_stop_epoch_ratio", 1.0)
        return resolve_aug_stop_epoch(self.get("epochs"), ratio, self.get("no_aug_epochs"))

    def refuse_unread(self) -> None:
        """Raise for an argument that is on, and that the recipe did not read."""
        for name in sorted(_DATA_ARGUMENTS - self._read):
            if name not in self._defaults:
                continue
            value = self.get(name)
            if value and value not in (self._defaults[name], _NO_SCALING):
                self.refuse(name)

    def refuse(self, name: str) -> NoReturn:
        """Raise for an argument that cannot be honoured."""
        family = f"{self.trainer.get_model_family()} ({self.model.task})"
        value = self.get(name)
        raise ConfigError(
            f"lyd.feed cannot honour {name}={value!r} for {family}. Leave it out, or pass a plain path."
        )


Recipe = Callable[[TrainArguments], Steps]


def _hsv(chance: float) -> Steps:
    if not chance:
        return {}
    return {"hsv_shift": (5, 30, 30), "hsv_shift_chance": chance}


def _corner_warp(arguments: TrainArguments) -> Steps:
    """LibreYOLO's warp takes a limit either way, or (low, high)."""
    scale = arguments.get("mosaic_scale")
    if not isinstance(scale, tuple):
        scale = (1 - scale, 1 + scale)
    steps = {"perspective": abs(arguments.get("perspective")), "scale": scale, "pivot": "corner"}
    offsets = []
    for name in ("degrees", "shear", "translate"):
        limits = arguments.get(name)
        if not isinstance(limits, tuple):
            limits = (-limits, limits)
        low, high = limits
        steps[name] = abs(high - low) / 2
        offsets.append((low + high) / 2)
    steps["warp_offset"] = tuple(offsets)
    return steps


def _even_mixup(arguments: TrainArguments) -> Steps:
    return {
        "mixup_partner": "lone",
        "mixup_scale": arguments.get("mixup_scale"),
        "mixup_alpha": _EVEN_BLEND,
        "mixup_pad": "black",
    }


def flips_and_colour(arguments: TrainArguments) -> Steps:
    """Both flips, and a shift in HSV."""
    steps = {"hflip": arguments.get("flip_prob"), "vflip": arguments.get("flipud"), "min_visible": 0}
    return steps | _hsv(arguments.get("hsv_prob"))


def yolo9(arguments: TrainArguments) -> Steps:
    """Mosaic, with the warp and mixup on mosaics only."""
    strong = _corner_warp(arguments) | {
        "affine": 0,
        "mosaic": arguments.get("mosaic_prob"),
        "mixup": arguments.get("mixup_prob"),
        "mixup_partner": "lone",
    }
    steps = flips_and_colour(arguments)
    if strong["mosaic"] and not arguments.is_closed:
        steps |= strong
    trainer = arguments.trainer
    if hasattr(trainer, "_resolved_letterbox_pad") and trainer._resolved_letterbox_pad() == "center":
        steps["fit"] = "letterbox"
    return steps


def yolox(arguments: TrainArguments) -> Steps:
    """As `yolo9`, with a mixup partner that is rescaled and blended half and half."""
    return yolo9(arguments) | _even_mixup(arguments)


def yolonas(arguments: TrainArguments) -> Steps:
    """No mosaic; every sample is warped, on a canvas that keeps its shape."""
    strong = _corner_warp(arguments) | _even_mixup(arguments)
    strong["mixup"] = arguments.get("mixup_prob")
    strong["fit"] = "top-left"
    steps = flips_and_colour(arguments) | {
        "rot90": arguments.get("rot90_prob"),
        "rot90_turns": "one",
        "swap_rb": arguments.get("rgb2bgr_prob"),
    }
    if not arguments.is_closed:
        steps |= strong
    return steps


def detr(arguments: TrainArguments) -> Steps:
    """Photometric changes, zoom-out and IoU crop, and a size per batch, until they stop."""
    steps = {"hflip": arguments.get("flip_prob"), "min_side": arguments.get("sanitize_min_size", 1)}
    if arguments.get("multi_scale") and arguments.epoch < arguments.stop_epoch:
        steps["multi_scale"] = _detr_sides(arguments)
    if arguments.is_strong:
        steps |= _PHOTOMETRIC
        # torchvision drops a box whose centre is cropped away, which leaves about `min_visible` of it.
        steps |= {"zoom_out": 0.5, "iou_crop": 0.8, "min_visible": 0.4}
    return steps


def _detr_sides(arguments: TrainArguments) -> tuple[int, ...]:
    """Return the sides that each batch's size is drawn from. The base size is among them several times."""
    from libreyolo.data.augment.detr import DetrMultiScaleCollate

    if hasattr(arguments.trainer, "_train_base_size_repeat"):
        repeat = arguments.trainer._train_base_size_repeat()
    else:
        repeat = arguments.get("base_size_repeat", 3)
    sides = DetrMultiScaleCollate(arguments.get("imgsz"), repeat).scales or ()
    return tuple(side for side in sides if side)


def gtr(arguments: TrainArguments) -> Steps:
    """As `detr`, and for the first epochs a mosaic of four whole images, and mixup."""
    low, high = arguments.get("mosaic_scale")
    early = {
        "mosaic": arguments.get("mosaic_prob"),
        "mosaic_shift": 0,
        "scale": (low / 2, high / 2),
        "affine": 0,
        "degrees": arguments.get("degrees"),
        "translate": arguments.get("translate"),
        "mixup": arguments.get("mixup_prob"),
        "mixup_alpha": 150,
    }
    steps = detr(arguments)
    if arguments.is_strong and arguments.epoch < arguments.get("mosaic_epochs"):
        steps |= early
    return steps


def square_crop(arguments: TrainArguments) -> Steps:
    """RF-DETR's: at times a square of most of the image. Its trainer shrinks each batch from the largest scale."""
    steps = {
        "hflip": arguments.get("flip_prob"),
        "crop": arguments.get("crop_resize_prob"),
        "crop_area": (0.4, 0.8),
        "crop_ratio": (1, 1),
        "min_side": 1,
        "min_visible": 0,
    }
    if arguments.get("multi_scale") and hasattr(arguments.trainer, "_multi_scale_scales"):
        if arguments.get("do_random_resize_via_padding"):
            arguments.refuse("do_random_resize_via_padding")
        largest = max(arguments.trainer._multi_scale_scales())
        steps["multi_scale"] = (largest,)
    if arguments.model.task == "segment" and arguments.get("copy_paste"):
        # It has no second image, so LibreYOLO runs "flip" whatever `copy_paste_mode` says, and to the end.
        steps["copy_paste"] = arguments.get("copy_paste")
        steps["copy_paste_mode"] = "flip"
    return steps


def pose(arguments: TrainArguments) -> Steps:
    """Flips, colour changes, and at times a warp."""
    steps = flips_and_colour(arguments) | {
        "colour": arguments.get("brightness_contrast_prob"),
        "value": 0.2,
        "brightness": 0.2,
        "affine": arguments.get("affine_prob"),
        "degrees": arguments.get("degrees"),
        "translate": arguments.get("translate"),
        "scale": arguments.get("pose_scale"),
    }
    if arguments.trainer.get_model_family() == "yolonas":
        # YOLO-NAS never fits an image to more than 640 px.
        shrink = min(1, 640 / arguments.get("imgsz"))
        steps["resize"] = (shrink, shrink)
    return steps


def gtr_obb(arguments: TrainArguments) -> Steps:
    """Flips, and a rotation until the strong steps stop."""
    flip = arguments.get("flip_prob") * 2 / 3  # across, down or both, equally often
    degrees = arguments.get("degrees")
    return {
        "hflip": flip,
        "vflip": flip,
        "affine": 0.5,
        "degrees": degrees if arguments.is_strong else 0.0,
        "min_visible": 0.4,
    }


def classify(arguments: TrainArguments) -> Steps:
    """A resized crop and flips, and until the last epochs RandAugment, erasing and mixing."""
    from libreyolo.data.augment.classify import normalize_auto_augment, normalize_crop_scale

    policy = normalize_auto_augment(arguments.get("auto_augment"))
    if policy not in (None, "randaugment"):
        arguments.refuse("auto_augment")
    strong = {
        "randaugment": 2 if policy else 0,
        "erasing": arguments.get("erasing"),
        "mixup": arguments.get("mixup"),
        "cutmix": arguments.get("cutmix"),
    }
    steps = {
        "crop": 1,
        "crop_area": normalize_crop_scale(arguments.get("scale")),
        "mixup_alpha": 1,
        "hflip": arguments.get("flip_prob"),
        "vflip": arguments.get("flipud"),
    }
    if not arguments.is_closed:
        steps |= strong
    return steps


def semantic(arguments: TrainArguments) -> Steps:
    """The model, not the arguments, says how images are resized and recoloured."""
    model = arguments.model
    mode = getattr(model, "semantic_resize_mode", "letterbox")
    colour_step = getattr(model, "semantic_photometric", None)
    colour = type(colour_step).__name__
    is_known_colour = colour_step is None or colour in _SEMANTIC_COLOUR
    if mode not in _FIT_OF_RESIZE_MODE or not is_known_colour:
        raise ConfigError(
            f"lyd.feed cannot honour this model's resize mode {mode!r} with the colour step {colour}."
        )

    steps: Steps = {"fit": _FIT_OF_RESIZE_MODE[mode], "hflip": arguments.if_given("flip_prob", 0.5)}
    if colour_step is None:
        chance = getattr(model, "semantic_hsv_prob", None)
        steps |= _hsv(arguments.if_given("hsv_prob", 0.5 if chance is None else chance))
    else:
        steps |= _SEMANTIC_COLOUR[colour]
    if mode != "stretch":
        jitter = getattr(model, "semantic_scale_jitter", None) or (0.5, 1.5)
        steps["resize"] = tuple(jitter)
        steps["random_place"] = True
        steps["max_class_share"] = 1 if mode == "letterbox" else 0.75
    return steps


def restore(arguments: TrainArguments) -> Steps:
    """A patch from anywhere in the image, flipped and turned."""
    return {
        "random_place": True,
        "hflip": arguments.if_given("flip_prob", 0.5),
        "vflip": arguments.if_given("flipud", 0.5),
        "rot90": 0.75,
    }


def depth(arguments: TrainArguments) -> Steps:
    """The model's way of resizing, and a flip."""
    mode = getattr(arguments.model, "depth_resize_mode", "letterbox")
    return {"fit": _FIT_OF_RESIZE_MODE[mode], "hflip": arguments.if_given("flip_prob", 0.5)}
