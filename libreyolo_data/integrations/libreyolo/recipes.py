"""Each family's augmentation, from `train()`'s arguments, as `Augment` fields."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ...errors import ConfigError

Steps = dict[str, Any]
# Every argument that shapes the data. One that a recipe does not read must be off, or at its default.
_KNOBS = (
    *("mosaic_prob", "mixup_prob", "hsv_prob", "flip_prob", "flipud", "rot90", "rot90_prob", "rgb2bgr_prob"),
    *(
        "degrees",
        "translate",
        "shear",
        "perspective",
        "mosaic_scale",
        "mixup_scale",
        "pose_scale",
        "affine_prob",
    ),
    *("brightness_contrast_prob", "affine_interpolation", "decode_scale", "crop_resize_prob", "multi_scale"),
    *("copy_paste", "auto_augment", "erasing", "mixup", "cutmix", "scale"),
)
_EVEN_BLEND = 1e6  # as `mixup_alpha`, half and half
# torchvision's RandomPhotometricDistort
_PHOTOMETRIC = {
    "colour_each": 0.5,
    "value": 0.125,
    "contrast": 0.5,
    "saturation": 0.5,
    "hue": 0.05,
    "channel_swap": 0.5,
}
_SEMANTIC_COLOUR = {
    "SegColorJitter": {"value": 0.5, "contrast": 0.5, "saturation": 0.5},
    "_PhotometricDistort": _PHOTOMETRIC,
}
_SEMANTIC_FITS = {
    "letterbox": "top-left",
    "stretch": "stretch",
    "resize_crop": "cover",
    "rescale_crop": "native",
}


class Run:
    """A trainer's settings at one epoch. It remembers which were asked for."""

    def __init__(self, trainer: Any, epoch: int, is_closed: bool) -> None:
        self.trainer, self.model, self.epoch, self.is_closed = (
            trainer,
            trainer.wrapper_model,
            epoch,
            is_closed,
        )
        self._defaults = {field.name: field.default for field in dataclasses.fields(trainer.config)}
        self._read: set[str] = set()

    def __call__(self, name: str, absent: Any = 0.0) -> Any:
        """Return a setting, or `absent` if the family has none of that name."""
        self._read.add(name)
        value = getattr(self.trainer.config, name, absent)
        return tuple(value) if isinstance(value, list) else value

    def if_given(self, name: str, otherwise: float) -> float:
        """Return a setting if the user changed it. LibreYOLO has a fixed value in its place."""
        return otherwise if self(name) == self._defaults[name] else self(name)

    @property
    def is_strong(self) -> bool:
        """Whether the D-FINE kind of recipe still has its strong steps."""
        return not self.is_closed and self.epoch < self.stop_epoch

    @property
    def stop_epoch(self) -> int:
        """The epoch at which they end, unless mosaic closes before."""
        from libreyolo.data.augment.detr import resolve_aug_stop_epoch

        return resolve_aug_stop_epoch(
            self("epochs"), self("aug_stop_epoch_ratio", 1.0), self("no_aug_epochs")
        )

    def refuse_unread(self) -> None:
        """Raise for a setting that is on, and that the recipe did not ask for."""
        for name in sorted(set(_KNOBS) - self._read):
            if (
                name in self._defaults
                and (value := self(name))
                and value not in (self._defaults[name], (1, 1))
            ):
                self.refuse(name)

    def refuse(self, name: str) -> None:
        """Raise for a setting that cannot be honoured."""
        family = f"{self.trainer.get_model_family()} ({self.model.task})"
        raise ConfigError(
            f"lyd.feed cannot honour {name}={self(name)!r} for {family}. Leave it out, or pass a plain path."
        )


Recipe = Callable[[Run], Steps]


def _range(value: float | tuple[float, float]) -> tuple[float, float]:
    return value if isinstance(value, tuple) else (1 - value, 1 + value)


def _hsv(chance: float) -> Steps:
    return {"hsv_shift": (5, 30, 30), "hsv_shift_chance": chance} if chance else {}


def flips_and_colour(run: Run) -> Steps:
    return {"hflip": run("flip_prob"), "vflip": run("flipud"), "min_visible": 0, **_hsv(run("hsv_prob"))}


def _corner_warp(run: Run) -> Steps:
    """LibreYOLO's warp takes a limit either way, or (low, high)."""
    steps = {"perspective": abs(run("perspective")), "scale": _range(run("mosaic_scale")), "pivot": "corner"}
    offsets = []
    for name in ("degrees", "shear", "translate"):
        value = run(name)
        low, high = value if isinstance(value, tuple) else (-value, value)
        steps[name] = abs(high - low) / 2
        offsets.append((low + high) / 2)
    return steps | {"warp_offset": tuple(offsets)}


def yolo9(run: Run) -> Steps:
    """Mosaic, with the warp and mixup on mosaics only."""
    strong = _corner_warp(run) | {
        "affine": 0,
        "mosaic": run("mosaic_prob"),
        "mixup": run("mixup_prob"),
        "mixup_partner": "lone",
    }
    steps = flips_and_colour(run) | ({} if run.is_closed or not strong["mosaic"] else strong)
    if hasattr(run.trainer, "_resolved_letterbox_pad") and run.trainer._resolved_letterbox_pad() == "center":
        steps["fit"] = "letterbox"
    return steps


def _even_mixup(run: Run) -> Steps:
    return {
        "mixup_partner": "lone",
        "mixup_scale": run("mixup_scale"),
        "mixup_alpha": _EVEN_BLEND,
        "mixup_pad": "black",
    }


def yolox(run: Run) -> Steps:
    return yolo9(run) | _even_mixup(run)


def yolonas(run: Run) -> Steps:
    """No mosaic; every sample is warped, on a canvas that keeps its shape."""
    strong = _corner_warp(run) | _even_mixup(run) | {"mixup": run("mixup_prob"), "fit": "top-left"}
    steps = flips_and_colour(run) | {
        "rot90": run("rot90_prob"),
        "rot90_turns": "one",
        "swap_rb": run("rgb2bgr_prob"),
    }
    return steps | ({} if run.is_closed else strong)


def detr(run: Run) -> Steps:
    """Photometric changes, zoom-out and IoU crop, and a size per batch, until they stop."""
    from libreyolo.data.augment.detr import DetrMultiScaleCollate

    steps: Steps = {"hflip": run("flip_prob"), "min_side": run("sanitize_min_size", 1)}
    if run("multi_scale") and run.epoch < run.stop_epoch:
        repeat = getattr(run.trainer, "_train_base_size_repeat", lambda: run("base_size_repeat", 3))()
        steps["multi_scale"] = tuple(
            side for side in DetrMultiScaleCollate(run("imgsz"), repeat).scales or () if side
        )
    # torchvision drops a box whose centre is cropped away, which is about this share of it.
    return steps | (
        _PHOTOMETRIC | {"zoom_out": 0.5, "iou_crop": 0.8, "min_visible": 0.4} if run.is_strong else {}
    )


def gtr(run: Run) -> Steps:
    """As `detr`, and for the first epochs a mosaic of four whole images, and mixup."""
    low, high = run("mosaic_scale")
    early = {"mosaic": run("mosaic_prob"), "mosaic_shift": 0, "scale": (low / 2, high / 2), "affine": 0}
    early |= {
        "degrees": run("degrees"),
        "translate": run("translate"),
        "mixup": run("mixup_prob"),
        "mixup_alpha": 150,
    }
    return detr(run) | (early if run.is_strong and run.epoch < run("mosaic_epochs") else {})


def square_crop(run: Run) -> Steps:
    """RF-DETR's: at times a square of most of the image. Its trainer shrinks each batch from the largest scale."""
    steps = {
        "hflip": run("flip_prob"),
        "crop": run("crop_resize_prob"),
        "crop_area": (0.4, 0.8),
        "crop_ratio": (1, 1),
    }
    if run("multi_scale") and hasattr(run.trainer, "_multi_scale_scales"):
        if run("do_random_resize_via_padding"):
            run.refuse("do_random_resize_via_padding")
        steps["multi_scale"] = (max(run.trainer._multi_scale_scales()),)
    if run.model.task == "segment" and run("copy_paste"):
        # It has no second image, so LibreYOLO runs "flip" whatever `copy_paste_mode` says, and to the end.
        steps |= {"copy_paste": run("copy_paste"), "copy_paste_mode": "flip"}
    return steps | {"min_side": 1, "min_visible": 0}


def pose(run: Run) -> Steps:
    steps = flips_and_colour(run) | {
        "colour": run("brightness_contrast_prob"),
        "value": 0.2,
        "brightness": 0.2,
    }
    steps |= {
        "affine": run("affine_prob"),
        "degrees": run("degrees"),
        "translate": run("translate"),
        "scale": run("pose_scale"),
    }
    if run.trainer.get_model_family() == "yolonas":  # it never fits an image to more than 640 px
        steps["resize"] = (min(1, 640 / run("imgsz")),) * 2
    return steps


def gtr_obb(run: Run) -> Steps:
    flip = run("flip_prob") * 2 / 3  # across, down or both, equally often
    degrees = run("degrees")
    return {
        "hflip": flip,
        "vflip": flip,
        "affine": 0.5,
        "degrees": degrees * run.is_strong,
        "min_visible": 0.4,
    }


def classify(run: Run) -> Steps:
    from libreyolo.data.augment.classify import normalize_auto_augment, normalize_crop_scale

    policy = normalize_auto_augment(run("auto_augment"))
    if policy not in (None, "randaugment"):
        run.refuse("auto_augment")
    strong = {
        "randaugment": 2 * bool(policy),
        "erasing": run("erasing"),
        "mixup": run("mixup"),
        "cutmix": run("cutmix"),
    }
    steps = {"crop": 1, "crop_area": normalize_crop_scale(run("scale")), "mixup_alpha": 1}
    return steps | {"hflip": run("flip_prob"), "vflip": run("flipud")} | ({} if run.is_closed else strong)


def semantic(run: Run) -> Steps:
    """The model, not the arguments, says how images are resized and recoloured."""
    mode = getattr(run.model, "semantic_resize_mode", "letterbox")
    colour = type(getattr(run.model, "semantic_photometric", None)).__name__
    if mode not in _SEMANTIC_FITS or colour not in (*_SEMANTIC_COLOUR, "NoneType"):
        raise ConfigError(
            f"lyd.feed cannot honour this model's resize mode {mode!r} with the colour step {colour}."
        )
    chance = getattr(run.model, "semantic_hsv_prob", None)
    steps = _SEMANTIC_COLOUR.get(colour) or _hsv(run.if_given("hsv_prob", 0.5 if chance is None else chance))
    steps = steps | {"fit": _SEMANTIC_FITS[mode], "hflip": run.if_given("flip_prob", 0.5)}
    if mode == "stretch":
        return steps
    jitter = tuple(getattr(run.model, "semantic_scale_jitter", None) or (0.5, 1.5))
    return steps | {
        "resize": jitter,
        "random_place": True,
        "max_class_share": 1 if mode == "letterbox" else 0.75,
    }


def restore(run: Run) -> Steps:
    return {
        "random_place": True,
        "hflip": run.if_given("flip_prob", 0.5),
        "vflip": run.if_given("flipud", 0.5),
        "rot90": 0.75,
    }


def depth(run: Run) -> Steps:
    fit = _SEMANTIC_FITS[getattr(run.model, "depth_resize_mode", "letterbox")]
    return {"fit": fit, "hflip": run.if_given("flip_prob", 0.5)}
