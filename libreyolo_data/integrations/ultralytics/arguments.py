"""Refusing a data argument that a later Ultralytics has added, since our loader would pass over it."""

import re
from typing import Any

from ultralytics.utils import DEFAULT_CFG_DICT, ROOT

from ...errors import ConfigError

_HONOURED = set(
    """augmentations auto_augment batch bgr cache classes copy_paste copy_paste_mode cutmix data degrees deterministic
    erasing fliplr flipud fraction hsv_h hsv_s hsv_v imgsz mask_ratio mixup mosaic overlap_mask perspective rect scale
    shear single_cls split task translate workers""".split()  # noqa: SIM905
)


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
