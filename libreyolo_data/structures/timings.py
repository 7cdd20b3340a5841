"""Counting the work that goes into batches."""

from collections import defaultdict
from dataclasses import dataclass, field
from time import perf_counter


@dataclass
class Timings:
    """The work behind one batch or many.

    Attributes:
        decodes: Images decoded, anywhere.
        device_decodes: Those of them that the device decoded.
        seconds: Time in each stage, added up over all workers: `start` (of a pass, and of its workers), `decode`
            (reading included), `plan`, `labels`, `render` (or laying that out for the device), `custom` (the
            user's `cpu_transforms`), `nvjpeg` (decoding on the device) and `device` (the copy, the render kernel
            and the kornia stage).
    """

    images: int = 0
    decodes: int = 0
    device_decodes: int = 0
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def lap(self, stage: str, since: float) -> float:
        """Count the time from `since` towards `stage`, and return the time now."""
        now = perf_counter()
        self.seconds[stage] += now - since
        return now
