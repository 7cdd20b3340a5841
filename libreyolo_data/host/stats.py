"""Where the time goes, and what to change."""

from collections import defaultdict
from dataclasses import dataclass, field
from time import perf_counter

_KEEPS_UP = 0.05  # of the loop's time spent waiting


@dataclass
class Stats:
    """Totals over the batches yielded so far.

    Attributes:
        seconds: Time in each stage, added up over all workers: `start` (of a pass, and of its workers), `decode`
            (reading included), `plan`, `labels`, `render`, and `device` (the host's share of the copy and the
            kornia stage).
        waited_in: Seconds that the caller spent waiting, by stage. A wait for a worker is shared out as that
            batch's own time was.
        elsewhere: Seconds that the caller spent on its own work, between batches.
    """

    images: int = 0
    decodes: int = 0
    elsewhere: float = 0.0
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    waited_in: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def waited(self) -> float:
        """Seconds that the caller spent waiting for batches."""
        return sum(self.waited_in.values())

    def add(self, batch: "Stats", for_workers: float, on_device: float, is_first: bool) -> None:
        """Add one batch, which the caller waited for, and then finished itself."""
        self.images += batch.images
        self.decodes += batch.decodes
        total = sum(batch.seconds.values())
        starting = max(for_workers - total, 0) if is_first else 0
        for stage, spent in batch.seconds.items():
            self.seconds[stage] += spent
            self.waited_in[stage] += (for_workers - starting) * spent / (total or 1)
        for stage, spent in (("device", on_device), ("start", starting)):
            self.seconds[stage] += spent
            self.waited_in[stage] += spent

    def lap(self, stage: str, since: float) -> float:
        """Count the time from `since` towards `stage`, and return the time now."""
        now = perf_counter()
        self.seconds[stage] += now - since
        return now

    def __str__(self) -> str:
        if not self.images:
            return "No batch yet."
        lines = [
            f"Waited {self.waited:.2f} s, {self.share_waited:.0%} of the loop. "
            f"{self.decodes / self.images:.2f} decodes per sample."
        ]
        lines.append("  stage   ms/image  waited")
        lines += [
            f"  {s:8}{1000 * t / self.images:8.3f}{self.waited_in[s]:7.2f} s" for s, t in self.seconds.items()
        ]
        return "\n".join(lines)

    @property
    def share_waited(self) -> float:
        """The share of the caller's loop that was spent waiting."""
        return self.waited / ((self.waited + self.elsewhere) or 1)

    def advice(self, spare_cores: int, is_cached: bool, has_masks: bool, is_float_on_cpu: bool) -> list[str]:
        """Return what would shorten the wait, most telling first."""
        if self.share_waited < _KEEPS_UP:
            return ["The loader keeps up. Nothing needs to change."]
        decode = (
            'Decoding takes longest: pass cache="ram", or cache="disk" if the images do not fit in memory.'
        )
        if is_cached:
            decode = (
                "Decoding takes longest. It stops after the first epoch, unless the cache is full or its "
                "disk slow."
            )
        targets = "pass mask_stride=4 and overlap=True" if has_masks else "use a smaller imgsz"
        tips = {
            "start": "Starting a pass takes longest: use one loader for all epochs, or make them longer.",
            "decode": decode,
            "plan": "Planning takes longest, and is done once per batch: use a larger batch_size.",
            "labels": f"Targets take longest: {targets}.",
            "render": "Rendering takes longest: use a smaller imgsz, or less mixup, rotation and perspective.",
            "device": "The device stage takes longest: use less blur and noise and fewer gpu_transforms, or a GPU.",
        }
        advice = [f"{spare_cores} cores have no worker: raise `workers`."] * (spare_cores > 0)
        advice.append(tips[max(self.waited_in, key=self.waited_in.__getitem__)])
        return (
            advice
            + ['Floats cost time on the host: pass dtype=torch.uint8, or device="cuda".'] * is_float_on_cpu
        )
