"""Where the time goes."""

from collections import Counter
from dataclasses import dataclass, field
from time import perf_counter


@dataclass
class Stats:
    """Totals over the batches yielded so far.

    Attributes:
        seconds: Time in each stage, added up over all threads: `decode` (reading included), `plan`,
            `render`, `labels`, and `device` (the host's share of the copy and the kornia stage).
        waited: Seconds that the caller spent waiting for batches.
    """

    images: int = 0
    decodes: int = 0
    waited: float = 0.0
    seconds: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Stats") -> None:
        """Add the totals of `other` to these."""
        self.images += other.images
        self.decodes += other.decodes
        self.waited += other.waited
        self.seconds.update(other.seconds)

    def lap(self, stage: str, since: float) -> float:
        """Count the time from `since` towards `stage`, and return the time now."""
        now = perf_counter()
        self.seconds[stage] += now - since  # type: ignore[assignment]
        return now
