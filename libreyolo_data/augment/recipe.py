"""What was asked for."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

from ..io.option_names import checks_options
from ..structures.index import Schema
from ..structures.object_kinds import KIND_OF_TASK

Fit = Literal["letterbox", "top-left", "stretch", "cover", "native"]

MAX_IMGSZ = 16_384
_CLOSED_EPOCHS = 10  # by default, in a run of three times as many or more
_MIXING = ("mosaic", "mixup", "cutmix", "copy_paste")
# Each random step, with the value that turns it off.
_OFF: dict[str, Any] = {
    **dict.fromkeys(
        (*_MIXING, "crop", "zoom_out", "iou_crop", "degrees", "translate", "shear", "perspective"), 0.0
    ),
    **dict.fromkeys(("hflip", "vflip", "rot90", "hue", "saturation", "value", "contrast", "brightness"), 0.0),
    **dict.fromkeys(("channel_swap", "swap_rb", "greyscale", "blur", "noise", "erasing"), 0.0),
    **{
        "scale": (1.0, 1.0),
        "hsv_shift": (0.0, 0.0, 0.0),
        "warp_offset": (0.0, 0.0, 0.0),
        "multi_scale": (),
        "randaugment": 0,
        "random_place": False,
    },
}
# The largest value of each number that is not a probability or a share.
_HIGHEST = {
    **dict.fromkeys(("close_mosaic", "mixup_alpha", "min_side"), math.inf),
    **dict.fromkeys(
        ("scale", "resize", "mixup_scale", "crop_ratio", "zoom_out_side", "blur_sigma", "randaugment"), 100
    ),
    **{
        "degrees": 180,
        "shear": 44,
        "perspective": 0.002,
        "hue": 0.5,
        "hsv_shift": 255,
        "pad": 255,
        "magnitude": 30,
    },
}
_RANGES = ("scale", "mixup_scale", "resize", "crop_area", "crop_ratio", "blur_sigma", "erasing_area")

_COLOUR = {"hue": 0.015, "saturation": 0.7, "value": 0.4}
_JITTER_AND_CROP = _OFF | _COLOUR | {"fit": "cover", "resize": (0.5, 2.0), "random_place": True, "hflip": 0.5}
_DENSE = _OFF | {"fit": "cover", "resize": (1.0, 1.5), "random_place": True, "hflip": 0.5}
# How each task's training and evaluation recipes differ from the defaults, and from `Augment.none()`.
_TRAINING: dict[str, dict[str, Any]] = {
    "semantic": _JITTER_AND_CROP,
    "panoptic": _JITTER_AND_CROP,
    "classify": _OFF | {"fit": "stretch", "crop": 1.0, "hflip": 0.5, "mixup_alpha": 0.2, "close_mosaic": 0},
    "restore": _OFF
    | {"fit": "native", "pad": 0, "random_place": True, "hflip": 0.5, "vflip": 0.5, "rot90": 0.75},
    **dict.fromkeys(("depth", "normals", "edges"), _DENSE),
}
_EVALUATION: dict[str, dict[str, Any]] = {
    "classify": {"fit": "cover", "resize": (1 / 0.875, 1 / 0.875)},
    "restore": {"fit": "native", "pad": 0},
}


@dataclass(frozen=True, kw_only=True)
class Augment:
    """An augmentation recipe. The defaults are those of detection; see also `for_task` and `none`."""

    crop: float = 0.0  # probability of taking a random part of the image first
    crop_area: tuple[float, float] = (0.08, 1.0)  # its share of the image
    crop_ratio: tuple[float, float] = (3 / 4, 4 / 3)  # its width over its height
    zoom_out: float = 0.0  # probability of setting the image in a padded frame
    zoom_out_side: float = 4.0  # up to this many times as wide
    iou_crop: float = 0.0  # probability of SSD's crop, which keeps a drawn overlap with some box
    rot90: float = 0.0  # probability of one to three quarter turns
    rot90_turns: Literal["any", "one"] = "any"  # "one" always turns a single quarter, anticlockwise

    # letterbox and top-left fit the whole image and pad; cover fills the output; native does not resize.
    fit: Fit = "letterbox"
    resize: tuple[float, float] = (1.0, 1.0)  # a factor on the fitted size
    random_place: bool = False  # show a random part of an image that is too large, and not its centre
    max_class_share: float = 1.0  # try other places while one class fills more of a class map
    multi_scale: tuple[int, ...] = ()  # sides, of which each batch draws one in place of `imgsz`
    pad: int = 114  # the grey of the padding

    mosaic: float = 1.0  # probability of a mosaic of four
    mosaic_shift: float = 0.5  # how far its centre moves, as a share of the output's size
    mixup: float = 0.0  # probability of blending in a second, separately augmented sample
    mixup_alpha: float = 32.0  # its share is drawn from Beta(alpha, alpha)
    # "lone", as in YOLOX: one unwarped image, resized by `mixup_scale`; and with mosaic on, only into mosaics.
    mixup_partner: Literal["same", "lone"] = "same"
    mixup_scale: tuple[float, float] = (1.0, 1.0)
    # "black": a lone partner's padding shrinks with it, and black fills the rest, as in YOLOX.
    mixup_pad: Literal["grey", "black"] = "grey"
    cutmix: float = 0.0  # probability of a rectangle from a second sample, in place of mixup
    copy_paste: float = 0.0  # probability of pasting about half the instances of another image
    copy_paste_mode: Literal["other", "flip"] = "other"  # "flip" takes them from the image's mirrored self
    # The last of the loader's `epochs`, which mix no images. By default 10, or a third of a shorter run.
    close_mosaic: int | None = None

    affine: float = 1.0  # probability that the next six apply to a sample that is no mosaic
    degrees: float = 0.0  # rotation, either way
    scale: tuple[float, float] = (0.5, 1.5)
    shear: float = 0.0  # degrees, either way
    translate: float = 0.1  # share of the output's size, either way
    warp_offset: tuple[float, float, float] = (0.0, 0.0, 0.0)  # added to degrees, shear and translate
    perspective: float = 0.0  # per pixel
    pivot: Literal["center", "corner"] = "center"  # what the warp turns and scales about
    hflip: float = 0.5  # probability
    vflip: float = 0.0

    randaugment: int = 0  # operations per image
    magnitude: float = 9.0  # their strength, of 30

    colour: float = 1.0  # probability that the next five apply ...
    colour_each: float = 1.0  # ... and then of each on its own
    hue: float = 0.015  # share of the colour circle, either way
    saturation: float = 0.7  # gain of 1 +- this
    value: float = 0.4  # gain of 1 +- this
    contrast: float = 0.0  # gain of 1 +- this, about a typical mean
    brightness: float = 0.0  # added, either way, as a share of full scale
    hsv_shift: tuple[float, float, float] = (
        0.0,
        0.0,
        0.0,
    )  # added, each half the time; H of 180, S, V of 255
    hsv_shift_chance: float = 1.0  # probability that it applies at all
    channel_swap: float = 0.0  # probability of shuffling the channels
    swap_rb: float = 0.0  # probability of exchanging red and blue
    greyscale: float = 0.0  # probability
    blur: float = 0.0  # probability
    blur_sigma: tuple[float, float] = (0.1, 2.0)  # pixels
    noise: float = 0.0  # probability
    noise_std: float = 0.05  # the largest deviation, as a share of full scale
    erasing: float = 0.0  # probability of one grey rectangle
    erasing_area: tuple[float, float] = (0.02, 0.33)  # share of the image

    min_side: float = 2.0  # an object that was cut is dropped if a side is shorter, in pixels ...
    min_visible: float = 0.1  # ... or if less than this share of it is left

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if isinstance(field.default, str):
                if value not in get_args(field.type):
                    raise ValueError(f"Augment: {name} must be one of {get_args(field.type)}, not {value!r}.")
                continue
            if value is None and field.default is None:
                continue
            if name == "multi_scale":
                if not isinstance(value, tuple | list) or not all(
                    isinstance(side, int) and 0 < side <= MAX_IMGSZ for side in value
                ):
                    raise ValueError(
                        f"Augment: multi_scale must be sides from 1 to {MAX_IMGSZ:,}, not {value!r}."
                    )
                object.__setattr__(self, name, tuple(value))
                continue
            count = len(field.default) if isinstance(field.default, tuple) else 0
            is_whole = field.type in (int, int | None)
            if count != (len(value) if isinstance(value, tuple | list) else 0) or (is_whole and value % 1):
                like = "a whole number" if is_whole else f"like {field.default}"
                raise ValueError(f"Augment: {name} must be {like}, not {value!r}.")
            if name == "warp_offset":
                object.__setattr__(self, name, tuple(value))
                continue
            highest = _HIGHEST.get(name, 1)
            if not all(0 <= number <= highest for number in (value if count else [value])):
                raise ValueError(f"Augment: {name} must be from 0 to {highest}, not {value!r}.")
            if name in _RANGES and not 0 < value[0] <= value[1]:
                raise ValueError(f"Augment: {name} must be (low, high) with 0 < low <= high, not {value!r}.")
            object.__setattr__(self, name, tuple(value) if count else int(value) if is_whole else value)
        for name, offset in zip(("degrees", "shear", "translate"), self.warp_offset):
            highest = _HIGHEST.get(name, 1)
            if not abs(offset) + getattr(self, name) <= highest:
                raise ValueError(f"Augment: warp_offset must keep {name} from -{highest} to {highest}.")
        if self.zoom_out_side < 1:
            raise ValueError("Augment: zoom_out_side must be 1 or more.")
        if self.mixup + self.cutmix > 1 or not self.mixup_alpha:
            raise ValueError(
                "Augment: mixup and cutmix may add up to 1 at most, and mixup_alpha must be above 0."
            )

    @classmethod
    def none(cls, **steps: Any) -> "Augment":
        """Return a recipe with every random step off, except those given."""
        return cls(**_OFF | steps)

    @classmethod
    def for_task(cls, task: str, *, train: bool = True, **changes: Any) -> "Augment":
        """Return the default recipe of `task`, for training or for evaluation, with `changes`."""
        if task not in KIND_OF_TASK:
            raise ValueError(f"There is no task {task!r}. Choose from {', '.join(KIND_OF_TASK)}.")
        return cls(**(_TRAINING.get(task, {}) if train else _OFF | _EVALUATION.get(task, {})) | changes)

    @property
    def steps(self) -> list[str]:
        """The names of the random steps that are on."""
        steps = [name for name, off in _OFF.items() if getattr(self, name) != off]
        return (
            steps
            + ["resize"] * (self.resize[0] != self.resize[1])
            + ["max_class_share"] * (self.max_class_share < 1)
        )

    @property
    def mixes(self) -> bool:
        """Whether a sample may need more than one image."""
        return any(getattr(self, name) for name in _MIXING)

    def closed(self) -> "Augment":
        """Return the recipe of the last epochs."""
        return replace(self, **{name: _OFF[name] for name in _MIXING})

    def at_epoch(self, epoch: int, epochs: int | None) -> "Augment":
        """Return the recipe of `epoch`, in a run of `epochs`."""
        if epochs is None:
            return self
        closed = min(_CLOSED_EPOCHS, epochs // 3) if self.close_mosaic is None else self.close_mosaic
        return self.closed() if closed and epoch >= epochs - closed else self


# The dataclass writes `__init__`, so it cannot be decorated in place.
Augment.__init__ = checks_options()(Augment.__init__)  # type: ignore[method-assign]


def impossible_steps(schema: Schema) -> dict[str, str]:
    """Return the steps that these targets cannot follow, each with the reason."""
    rules = [
        (
            ("cutmix", "randaugment"),
            not schema.kind.is_whole_image,
            "it suits only a label for the whole image",
        ),
        (("copy_paste",), not schema.kind.has_masks, "it needs instance masks"),
        (("iou_crop",), not schema.kind.has_boxes, "it needs boxes"),
        (("max_class_share",), not (schema.maps and schema.maps[0].field == "masks"), "it needs a class map"),
        (("mixup",), bool(schema.maps), "a pixel would have two targets"),
        (
            ("mosaic",),
            schema.kind.is_whole_image or schema.kind.is_segment,
            "the labels of its tiles cannot be joined",
        ),
        (("perspective",), any(kind.is_vectors for kind in schema.maps), "it turns each normal differently"),
        (
            ("hflip", "vflip"),
            bool(schema.skeleton and not schema.skeleton.flip_idx),
            "the dataset has no `flip_idx`",
        ),
    ]
    return {step: reason for steps, applies, reason in rules if applies for step in steps}


def choose_recipe(augment: Augment | bool, schema: Schema) -> Augment:
    """Return the recipe that `augment=` means for these targets, or raise for a step they cannot take."""
    impossible = impossible_steps(schema)
    if isinstance(augment, bool):
        return Augment.for_task(
            schema.task, train=augment, **{step: _OFF[step] for step in impossible if step in _OFF}
        )
    if not isinstance(augment, Augment):
        raise TypeError(f"augment must be True, False or a lyd.Augment, not {augment!r}.")
    for step in filter(impossible.__contains__, augment.steps):
        raise ValueError(
            f"The task {schema.task} cannot take {step}: {impossible[step]}. "
            f"Turn it off, or start from lyd.Augment.for_task({schema.task!r})."
        )
    return augment
