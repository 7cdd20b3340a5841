"""The arguments of `train()`, as a recipe reads them."""

import dataclasses
from typing import Any, NoReturn

from ...errors import ConfigError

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
