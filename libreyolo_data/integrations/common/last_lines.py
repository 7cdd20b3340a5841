"""What a run says about its data when it ends."""

import re

from ...loader.loader import Loader

_OF_LOADER_ALONE = re.compile("dtype=|mask_stride=|one loader")  # the trainer settles these
STALE_COPY = (
    "Checkpoints name a copy of the val split, so model.val() scores the labels as they were at training. "
    "To score them as they are later, call lyd.evaluate(checkpoint, data)."
)


def waiting_lines(loader: Loader, waited_for_validation: float) -> list[str]:
    """Return how long a run waited for batches, and what would help."""
    stats = loader.stats
    waits = (
        f"libreyolo-data: training waited {stats.waited:.1f} s for data, which is {stats.share_waited:.0%} of its "
        f"time, and validation {waited_for_validation:.1f} s."
    )
    return [waits, *(tip for tip in loader.advice() if not _OF_LOADER_ALONE.search(tip))]
