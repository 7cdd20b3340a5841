"""What was asked for: the `Augment` recipe, how its fields are declared and checked, and each task's default."""

import math
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Literal, get_args

from ..io.option_names import checks_options
from ..structures.index import Schema
from ..structures.object_kinds import KIND_OF_TASK
from .refusals import Change, why_refused

MAX_IMGSZ = 16_384

Fit = Literal["letterbox", "top-left", "stretch", "cover", "native"]

_CLOSED_EPOCHS = 10  # by default, in a run of three times as many or more

# The only random steps of some tasks' training recipes, and how those tasks fit their images.
_JITTER_AND_CROP = {
    "fit": "cover",
    "resize": (0.5, 2.0),
    "random_place": True,
    "hflip": 0.5,
    "hue": 0.015,
    "saturation": 0.7,
    "value": 0.4,
}
_DENSE = {"fit": "cover", "resize": (1.0, 1.5), "random_place": True, "hflip": 0.5}

# How a task's recipe differs from `Augment.none()`. A task that is not in `_TRAINING` trains with `Augment()`.
_TRAINING: dict[str, dict[str, Any]] = {
    "semantic": _JITTER_AND_CROP,
    "panoptic": _JITTER_AND_CROP,
    "classify": {"fit": "stretch", "crop": 1.0, "hflip": 0.5, "mixup_alpha": 0.2, "close_mosaic": 0},
    "restore": {"fit": "native", "pad": 0, "random_place": True, "hflip": 0.5, "vflip": 0.5, "rot90": 0.75},
    "depth": _DENSE,
    "normals": _DENSE,
    "edges": _DENSE,
}
_EVALUATION: dict[str, dict[str, Any]] = {
    "classify": {"fit": "cover", "resize": (1 / 0.875, 1 / 0.875)},
    "restore": {"fit": "native", "pad": 0},
}


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What a field of `Augment` declares besides its type and default.

    A field that declares nothing is a choice among its `Literal`s, or a number from 0 to 1.
    """

    off: Any = None  # the value that turns a random step off; None if the field only tunes a step
    highest: float | None = 1  # each number is from 0 to this; None lets it be any number
    is_range: bool = False  # a pair (low, high)
    is_sides: bool = False  # any number of image sides
    mixes: bool = False  # the step brings a second image into a sample
    change: Change | None = None  # what the step does to an image, if some targets cannot follow that


_PLAIN = Rules()


def setting(default: Any, **rules: Any) -> Any:
    """Declare a field with these `Rules`."""
    return field(default=default, metadata={"rules": Rules(**rules)})


def step(default: Any, *, off: Any = 0.0, **rules: Any) -> Any:
    """Declare a field that turns a random step on, unless it is `off`."""
    return setting(default, off=off, **rules)


def rules_of(declared: Field[Any]) -> Rules:
    """Return what a field has declared."""
    return declared.metadata.get("rules", _PLAIN)


def checked(declared: Field[Any], value: Any) -> Any:
    """Return `value` as the field stores it, or raise `ValueError` if the field does not allow it."""
    rules = rules_of(declared)
    if isinstance(declared.default, str):
        return _checked_choice(declared, value)
    if value is None and declared.default is None:
        return None
    if rules.is_sides:
        return _checked_sides(declared.name, value)
    if isinstance(declared.default, tuple):
        return _checked_tuple(declared, value)
    return _checked_number(declared, value)


def _checked_choice(declared: Field[Any], value: Any) -> str:
    choices = get_args(declared.type)
    if value not in choices:
        raise _must_be(declared.name, f"one of {choices}", value)
    return value


def _checked_sides(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, tuple | list) or not all(_is_side(side) for side in value):
        raise _must_be(name, f"sides from 1 to {MAX_IMGSZ:,}", value)
    return tuple(value)


def _is_side(side: Any) -> bool:
    return isinstance(side, int) and 0 < side <= MAX_IMGSZ


def _checked_tuple(declared: Field[Any], value: Any) -> tuple[float, ...]:
    rules = rules_of(declared)
    default: Any = declared.default
    if not isinstance(value, tuple | list) or len(value) != len(default):
        raise _must_be(declared.name, f"like {default}", value)
    if not all(_is_within(number, rules) for number in value):
        raise _must_be(declared.name, f"from 0 to {rules.highest}", value)
    if rules.is_range and not 0 < value[0] <= value[1]:
        raise _must_be(declared.name, "(low, high) with 0 < low <= high", value)
    return tuple(value)


def _checked_number(declared: Field[Any], value: Any) -> float:
    rules = rules_of(declared)
    is_whole = declared.type in (int, int | None)
    is_several = isinstance(value, tuple | list)
    if is_whole and (is_several or value % 1):
        raise _must_be(declared.name, "a whole number", value)
    if is_several:
        raise _must_be(declared.name, f"like {declared.default}", value)
    if not _is_within(value, rules):
        raise _must_be(declared.name, f"from 0 to {rules.highest}", value)
    return int(value) if is_whole else value


def _is_within(number: float, rules: Rules) -> bool:
    return rules.highest is None or 0 <= number <= rules.highest


def _must_be(name: str, expected: str, value: Any) -> ValueError:
    return ValueError(f"Augment: {name} must be {expected}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Augment:
    """An augmentation recipe. The defaults are those of detection; see also `for_task` and `none`."""

    crop: float = step(0.0)  # probability of taking a random part of the image first
    crop_area: tuple[float, float] = setting((0.08, 1.0), is_range=True)  # its share of the image
    # Its width over its height.
    crop_ratio: tuple[float, float] = setting((3 / 4, 4 / 3), highest=100, is_range=True)
    zoom_out: float = step(0.0)  # probability of setting the image in a padded frame
    zoom_out_side: float = setting(4.0, highest=100)  # up to this many times as wide
    # Probability of SSD's crop, which keeps a drawn overlap with some box.
    iou_crop: float = step(0.0, change=Change.CROP_BY_BOXES)
    rot90: float = step(0.0)  # probability of one to three quarter turns
    rot90_turns: Literal["any", "one"] = "any"  # "one" always turns a single quarter, anticlockwise

    # letterbox and top-left fit the whole image and pad; cover fills the output; native does not resize.
    fit: Fit = "letterbox"
    # A factor on the fitted size.
    resize: tuple[float, float] = setting((1.0, 1.0), highest=100, is_range=True)
    # Show a random part of an image that is too large, and not its centre.
    random_place: bool = step(False, off=False)
    # Try other places while one class fills more than this share of a class map.
    max_class_share: float = setting(1.0, change=Change.CROP_BY_CLASSES)
    # Sides, of which each batch draws one in place of `imgsz`.
    multi_scale: tuple[int, ...] = step((), off=(), is_sides=True)
    # Shrink each batch to the least multiples of this that have room for its images' shapes. 0 keeps `imgsz`.
    rect_stride: int = setting(0, highest=MAX_IMGSZ)
    pad: int = setting(114, highest=255)  # the grey of the padding

    mosaic: float = step(1.0, mixes=True, change=Change.TILING)  # probability of a mosaic of four
    mosaic_shift: float = 0.5  # how far its centre moves, as a share of the output's size
    # Probability of blending in a second, separately augmented sample.
    mixup: float = step(0.0, mixes=True, change=Change.BLENDING)
    mixup_alpha: float = setting(32.0, highest=math.inf)  # its share is drawn from Beta(alpha, alpha)
    # "lone", as in YOLOX: one unwarped image, resized by `mixup_scale`; and with mosaic on, only into mosaics.
    mixup_partner: Literal["same", "lone"] = "same"
    mixup_scale: tuple[float, float] = setting((1.0, 1.0), highest=100, is_range=True)
    # "black": a lone partner's padding shrinks with it, and black fills the rest, as in YOLOX.
    mixup_pad: Literal["grey", "black"] = "grey"
    # Probability of a mixup in which the partner has the smaller share, and maps stay those of the first sample.
    faint_mixup: float = step(0.0, mixes=True, change=Change.TILING)
    # Probability of a rectangle from a second sample, in place of mixup.
    cutmix: float = step(0.0, mixes=True, change=Change.UNTRACKED)
    # Probability of trying for such a rectangle where it hides no object. This goes with mixup too.
    clear_cutmix: float = step(0.0, mixes=True, change=Change.CLEAR_CUTTING)
    # Probability of pasting some instances of another image.
    copy_paste: float = step(0.0, mixes=True, change=Change.PASTING)
    # "flip" takes them from the image's mirrored and resized self. The last two paste only those that hide
    # little: "mirror" from across the middle of the image or mosaic, and "sample" from a second sample.
    copy_paste_mode: Literal["other", "flip", "mirror", "sample"] = "other"
    copy_paste_share: float = 0.5  # of the instances that may be pasted
    # The last of the loader's `epochs`, which mix no images. By default 10, or a third of a shorter run.
    close_mosaic: int | None = setting(None, highest=math.inf)

    affine: float = 1.0  # probability that the next six apply to a sample that is no mosaic
    degrees: float = step(0.0, highest=180)  # rotation, either way
    scale: tuple[float, float] = step((0.5, 1.5), off=(1.0, 1.0), highest=100, is_range=True)
    shear: float = step(0.0, highest=44)  # degrees, either way
    translate: float = step(0.1)  # share of the output's size, either way
    # Added to degrees, shear and translate.
    warp_offset: tuple[float, float, float] = step((0.0, 0.0, 0.0), off=(0.0, 0.0, 0.0), highest=None)
    perspective: float = step(0.0, highest=0.002, change=Change.PERSPECTIVE)  # per pixel
    pivot: Literal["center", "corner"] = "center"  # what the warp turns and scales about
    # A turned box that is cut: the box around what shows of it, or what shows of the box around all of it.
    turned_boxes: Literal["tight", "loose"] = "tight"
    hflip: float = step(0.5, change=Change.MIRRORING)  # probability
    vflip: float = step(0.0, change=Change.MIRRORING)  # probability

    randaugment: int = step(0, off=0, highest=100, change=Change.UNTRACKED)  # operations per image
    magnitude: float = setting(9.0, highest=30)  # their strength, of 30

    colour: float = 1.0  # probability that the next five apply ...
    colour_each: float = 1.0  # ... and then of each on its own
    hue: float = step(0.015, highest=0.5, change=Change.RECOLOURING)  # share of the colour circle, either way
    saturation: float = step(0.7, change=Change.RECOLOURING)  # gain of 1 +- this
    value: float = step(0.4)  # gain of 1 +- this
    contrast: float = step(0.0)  # gain of 1 +- this, about a typical mean
    brightness: float = step(0.0)  # added, either way, as a share of full scale
    # Added, each half the time. Hue counts to 180, saturation and value to 255.
    hsv_shift: tuple[float, float, float] = step(
        (0.0, 0.0, 0.0), off=(0.0, 0.0, 0.0), highest=255, change=Change.RECOLOURING
    )
    hsv_shift_chance: float = 1.0  # probability that it applies at all
    channel_swap: float = step(0.0, change=Change.RECOLOURING)  # probability of shuffling the channels
    swap_rb: float = step(0.0, change=Change.RECOLOURING)  # probability of exchanging red and blue
    greyscale: float = step(0.0, change=Change.RECOLOURING)  # probability
    blur: float = step(0.0)  # probability
    blur_sigma: tuple[float, float] = setting((0.1, 2.0), highest=100, is_range=True)  # pixels
    noise: float = step(0.0)  # probability
    noise_std: float = 0.05  # the largest deviation, as a share of full scale
    erasing: float = step(0.0)  # probability of one grey rectangle
    erasing_area: tuple[float, float] = setting((0.02, 0.33), is_range=True)  # share of the image

    # An object that was cut is dropped if a side is shorter than this, in pixels ...
    min_side: float = setting(2.0, highest=math.inf)
    min_visible: float = 0.1  # ... or if less than this share of it is left
    # Any object, cut or whole, is dropped if a side of its upright box is shorter than this, in pixels.
    min_box_side: float = setting(0.0, highest=math.inf)

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = checked(declared, getattr(self, declared.name))
            object.__setattr__(self, declared.name, value)
        self._check_combinations()

    def _check_combinations(self) -> None:
        for name, offset in zip(("degrees", "shear", "translate"), self.warp_offset):
            highest = highest_of(name)
            reach = abs(offset) + getattr(self, name)
            if not reach <= highest:  # written this way round so that NaN is refused
                raise ValueError(f"Augment: warp_offset must keep {name} from -{highest} to {highest}.")
        if self.zoom_out_side < 1:
            raise ValueError("Augment: zoom_out_side must be 1 or more.")
        if self.rect_stride and (self.mosaic or self.fit in ("stretch", "native")):
            raise ValueError(
                'Augment: rect_stride needs mosaic=0, and a fit other than "stretch" or "native".'
            )
        if self.mixup and self.faint_mixup:
            raise ValueError("Augment: pass mixup or faint_mixup, and not both.")
        if self.mixup + self.cutmix > 1 or not self.mixup_alpha:
            raise ValueError(
                "Augment: mixup and cutmix may add up to 1 at most, and mixup_alpha must be above 0."
            )

    @classmethod
    def none(cls, **steps: Any) -> "Augment":
        """Return a recipe with every random step off, except those given."""
        values = _OFF | steps
        return cls(**values)

    @classmethod
    def for_task(cls, task: str, *, train: bool = True, **changes: Any) -> "Augment":
        """Return the default recipe of `task`, for training or for evaluation, with `changes`."""
        if task not in KIND_OF_TASK:
            raise ValueError(f"There is no task {task!r}. Choose from {', '.join(KIND_OF_TASK)}.")
        if train and task not in _TRAINING:
            return cls(**changes)
        defaults = _TRAINING[task] if train else _EVALUATION.get(task, {})
        values = _OFF | defaults | changes
        return cls(**values)

    @property
    def steps(self) -> list[str]:
        """The names of the random steps that are on. Those that mix images come first."""
        steps = [name for name, off in _OFF.items() if getattr(self, name) != off]
        steps.sort(key=lambda name: name not in _MIXING_OFF)
        if self.resize[0] != self.resize[1]:
            steps.append("resize")
        if self.max_class_share < 1:
            steps.append("max_class_share")
        return steps

    @property
    def mixes(self) -> bool:
        """Whether a sample may need more than one image."""
        return any(getattr(self, name) for name in _MIXING_OFF)

    def closed(self) -> "Augment":
        """Return the recipe of the last epochs."""
        return replace(self, **_MIXING_OFF)

    def at_epoch(self, epoch: int, epochs: int | None) -> "Augment":
        """Return the recipe of `epoch`, in a run of `epochs`."""
        if epochs is None:
            return self
        closed_epochs = self.close_mosaic
        if closed_epochs is None:
            closed_epochs = min(_CLOSED_EPOCHS, epochs // 3)
        if closed_epochs and epoch >= epochs - closed_epochs:
            return self.closed()
        return self


# The dataclass writes `__init__`, so it cannot be decorated in place.
Augment.__init__ = checks_options()(Augment.__init__)  # type: ignore[method-assign]

_RULES = {field.name: rules_of(field) for field in fields(Augment)}
_OFF = {name: rules.off for name, rules in _RULES.items() if rules.off is not None}
_MIXING_OFF = {name: rules.off for name, rules in _RULES.items() if rules.mixes}


def highest_of(name: str) -> float:
    """Return the largest number that a field of `Augment` takes."""
    highest = _RULES[name].highest
    return math.inf if highest is None else highest


def impossible_steps(schema: Schema) -> dict[str, str]:
    """Return the steps that these targets cannot follow, each with the reason."""
    impossible = {}
    for name, rules in _RULES.items():
        if rules.change is None:
            continue
        reason = why_refused(rules.change, schema)
        if reason is not None:
            impossible[name] = reason
    return impossible


def choose_recipe(augment: Augment | bool, schema: Schema) -> Augment:
    """Return the recipe that `augment=` means for these targets, or raise for a step they cannot take."""
    impossible = impossible_steps(schema)
    if isinstance(augment, bool):
        turned_off = {name: off for name, off in _OFF.items() if name in impossible}
        return Augment.for_task(schema.task, train=augment, **turned_off)
    if not isinstance(augment, Augment):
        raise TypeError(f"augment must be True, False or a lyd.Augment, not {augment!r}.")
    if "hue" in impossible:
        augment = _without_rgb_steps(augment, impossible["hue"])
    for name in augment.steps:
        if name in impossible:
            raise ValueError(
                f"The task {schema.task} cannot take {name}: {impossible[name]}. "
                f"Turn it off, or start from lyd.Augment.for_task({schema.task!r})."
            )
    return augment


def _without_rgb_steps(recipe: Augment, reason: str) -> Augment:
    """Return `recipe` without the hue and saturation that it has by default. Raises if it asks for such a step."""
    default = Augment()
    if recipe.hue == default.hue:
        recipe = replace(recipe, hue=0.0)
    if recipe.saturation == default.saturation:
        recipe = replace(recipe, saturation=0.0)
    steps = [name for name in recipe.steps if _RULES[name].change is Change.RECOLOURING]
    if not steps:
        return recipe
    turned_off = ", ".join(f"{name}={_OFF[name]}" for name in steps)
    raise ValueError(
        f"These images cannot take {steps[0]}: {reason}. Pass {turned_off}. "
        "value, contrast and brightness apply to all bands."
    )
