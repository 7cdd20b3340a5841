"""What was asked for."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

Fit = Literal["letterbox", "top-left", "stretch"]

# Each random step, with the value that turns it off.
_OFF: dict[str, Any] = {
    **dict.fromkeys(("mosaic", "mixup", "degrees", "translate", "shear", "perspective"), 0.0),
    **dict.fromkeys(("hflip", "vflip", "hue", "saturation", "value"), 0.0),
    **dict.fromkeys(("greyscale", "blur", "noise", "erasing"), 0.0),
    "scale": (1.0, 1.0),
    "hsv_shift": (0.0, 0.0, 0.0),
}
# The largest value of each number that is not a probability or a share.
_HIGHEST = {
    **dict.fromkeys(("close_mosaic", "scale", "blur_sigma", "min_side"), math.inf),
    **{"degrees": 180, "shear": 44, "perspective": 0.002, "hue": 0.5, "hsv_shift": 255, "pad": 255},
}
_RANGES = ("scale", "blur_sigma", "erasing_area")


@dataclass(frozen=True, kw_only=True)
class Augment:
    """An augmentation recipe. The defaults are the detection recipe; `Augment.none()` starts from nothing."""

    fit: Fit = "letterbox"  # keep the aspect ratio and pad (centred, or at the top left), or stretch
    pad: int = 114  # the grey of the padding

    mosaic: float = 1.0  # probability of a mosaic of four
    mixup: float = 0.0  # probability of blending in a second, separately augmented sample
    close_mosaic: int = 10  # the last epochs that mix no images; needs the loader's `epochs`

    affine: float = 1.0  # probability that the next six apply to a sample that is no mosaic
    degrees: float = 0.0  # rotation, either way
    scale: tuple[float, float] = (0.5, 1.5)
    shear: float = 0.0  # degrees, either way
    translate: float = 0.1  # share of the output's size, either way
    perspective: float = 0.0  # per pixel
    pivot: Literal["center", "corner"] = "center"  # what the warp turns and scales about
    hflip: float = 0.5  # probability
    vflip: float = 0.0

    colour: float = 1.0  # probability that the next four apply
    hue: float = 0.015  # share of the colour circle, either way
    saturation: float = 0.7  # gain of 1 +- this
    value: float = 0.4  # gain of 1 +- this
    hsv_shift: tuple[float, float, float] = (
        0.0,
        0.0,
        0.0,
    )  # added, each half the time; H of 180, S, V of 255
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
            count = len(field.default) if isinstance(field.default, tuple) else 0
            if count != (len(value) if isinstance(value, tuple | list) else 0):
                raise ValueError(f"Augment: {name} must be like {field.default}, not {value!r}.")
            highest = _HIGHEST.get(name, 1)
            if not all(0 <= number <= highest for number in (value if count else [value])):
                raise ValueError(f"Augment: {name} must be from 0 to {highest}, not {value!r}.")
            if name in _RANGES and not 0 < value[0] <= value[1]:
                raise ValueError(f"Augment: {name} must be (low, high) with 0 < low <= high, not {value!r}.")
            if count:
                object.__setattr__(self, name, tuple(value))

    @classmethod
    def none(cls, **steps: Any) -> "Augment":
        """Return a recipe with every random step off, except those given."""
        return cls(**_OFF | steps)

    @property
    def steps(self) -> list[str]:
        """The names of the random steps that are on."""
        return [name for name, off in _OFF.items() if getattr(self, name) != off]

    @property
    def mixes(self) -> bool:
        """Whether a sample may need more than one image."""
        return bool(self.mosaic or self.mixup)

    def closed(self) -> "Augment":
        """Return the recipe of the last epochs."""
        return replace(self, mosaic=0.0, mixup=0.0)
