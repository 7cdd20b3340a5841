"""Whether white in the class masks of records is a class, or is to be ignored."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from ...errors import ConfigError
from ...reading.map_codecs import ClassCodec
from ...structures.index import Files
from ..masks.class_masks import MASKS_SAMPLED, MaskSample

_ADVICE = "Pass ignore_index=255 if white is to be ignored, or else give masks of class ids."


def fitted_to_masks(codec: ClassCodec, names: Sequence[str], masks: Files) -> ClassCodec:
    """Return `codec` if the masks show a class under it, or else the codec of black and white masks, or raise."""
    sample = MaskSample(codec)
    if sample.finds_a_class([masks], MASKS_SAMPLED):
        return codec
    looks_binary = len(names) == 2 and sample.is_black_and_white
    # A blank sample proves nothing, and only all the masks can show that a class never appears.
    if len(names) > 1 and not looks_binary and sample.finds_a_class([masks], sys.maxsize):
        return codec
    if len(names) == 2 and sample.is_black_and_white:
        whites = [(white, 1) for white in sorted(sample.seen - {0})]
        advice = f"The masks that were sampled are black and white, so white is class 1. {_ADVICE}"
        return replace(codec, classes=((0, 0), *whites), advice=advice)
    if sample.has_ignored_values:
        raise ConfigError(
            f"The records' masks hold only the values {sorted(sample.seen)[:10]}, so all but black would be "
            f"ignored. Black and white masks need two names, the background first. {_ADVICE}"
        )
    return codec
