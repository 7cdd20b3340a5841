"""Where the time goes, and what to change."""

from collections import defaultdict
from dataclasses import dataclass, field

from ..errors import install_advice
from ..render.pixels import Place
from ..structures.timings import Timings

NO_TORCHCODEC = "torchcodec 1.0 or later is not installed"  # a `Route`'s reason
TORCHCODEC_ADVICE = (
    "The device can decode JPEGs with torchcodec, which needs Linux, torch 2.11 or later and CUDA 13. "
    + install_advice("libreyolo-data[gpu]")
)
_KEEPS_UP = 0.05  # of the loop's time spent waiting


@dataclass(frozen=True)
class Route:
    """Where a pass renders its images and decodes its JPEGs, and why if that is not the device."""

    render: Place = "host"
    decode: Place = "host"
    reason: str = ""

    def __str__(self) -> str:
        if self.render == self.decode:
            places = f"The {self.render} decodes and renders"
        else:
            places = f"The {self.decode} decodes and the {self.render} renders"
        return f"{places}, since {self.reason}." if self.reason else f"{places}."


@dataclass
class Stats(Timings):
    """Totals over the batches yielded so far.

    Attributes:
        route: Where the latest pass decoded and rendered; None before the first.
        waited_in: Seconds that the caller spent waiting, by stage. A wait for a worker is shared out as that
            batch's own time was.
        elsewhere: Seconds that the caller spent on its own work, between batches.
    """

    route: Route | None = None
    elsewhere: float = 0.0
    waited_in: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def waited(self) -> float:
        """Seconds that the caller spent waiting for batches."""
        return sum(self.waited_in.values())

    def add(self, batch: Timings, for_workers: float, on_device: float, is_first: bool) -> None:
        """Add one batch, which the caller waited for, and then finished itself."""
        self.images += batch.images
        self.decodes += batch.decodes
        self.device_decodes += batch.device_decodes
        total = sum(batch.seconds.values())
        starting = max(for_workers - total, 0) if is_first else 0
        for stage, spent in batch.seconds.items():
            self.seconds[stage] += spent
            self.waited_in[stage] += (for_workers - starting) * spent / (total or 1)
        for stage, spent in (("device", on_device), ("start", starting)):
            self.seconds[stage] += spent
            self.waited_in[stage] += spent

    def __str__(self) -> str:
        if not self.images:
            return "No batch yet."
        decodes = f"{self.decodes / self.images:.2f} decodes per sample"
        if self.device_decodes:
            decodes += f", {self.device_decodes / self.images:.2f} of them on the device"
        lines = [
            str(self.route),
            f"Waited {self.waited:.2f} s, {self.share_waited:.0%} of the loop. {decodes}.",
            "  stage   ms/image  waited",
        ]
        lines += [
            f"  {s:8}{1000 * t / self.images:8.3f}{self.waited_in[s]:7.2f} s" for s, t in self.seconds.items()
        ]
        return "\n".join(lines)

    @property
    def share_waited(self) -> float:
        """The share of the caller's loop that was spent waiting."""
        return self.waited / ((self.waited + self.elsewhere) or 1)

    def advice(
        self, spare_cores: int, is_cached: bool, is_cache_full: bool, has_masks: bool, is_float_on_cpu: bool
    ) -> list[str]:
        """Return what would shorten the wait, most telling first, and then the route that was taken."""
        if not self.waited_in:
            return ["No batch has been drawn yet."]
        if self.share_waited < _KEEPS_UP:
            return ["The loader keeps up. Nothing needs to change.", str(self.route)]
        slowest = max(self.waited_in, key=self.waited_in.__getitem__)
        targets = "pass mask_stride=4 and overlap=True" if has_masks else "use a smaller imgsz"
        tips = {
            "start": "Starting a pass takes longest: use one loader for all epochs, or make them longer.",
            "decode": self._decoding_tip(is_cached, is_cache_full),
            "nvjpeg": self._decoding_tip(is_cached, is_cache_full),
            "plan": "Planning takes longest, and is done once per batch: use a larger batch_size.",
            "labels": f"Targets take longest: {targets}.",
            "render": "Rendering takes longest: use a smaller imgsz, or less mixup, rotation and perspective.",
            "custom": "Your cpu_transforms take longest: lower their probabilities, or use a smaller imgsz.",
            "device": "The device takes longest: use a smaller imgsz, and less of any blur, noise and gpu_transforms.",
        }
        advice = []
        if spare_cores > 0 and slowest != "nvjpeg":
            advice.append(f"Some cores have no worker: raise `workers` by {spare_cores}.")
        advice.append(tips[slowest])
        if slowest == "decode" and self.route and self.route.reason == NO_TORCHCODEC:
            advice.append(TORCHCODEC_ADVICE)
        if is_float_on_cpu:
            advice.append('Floats cost time on the host: pass dtype=torch.uint8, or device="cuda".')
        return [*advice, str(self.route)]

    def _decoding_tip(self, is_cached: bool, is_cache_full: bool) -> str:
        if is_cache_full:
            return (
                "Decoding takes longest, and only some images fit in a quarter of the free memory: pass "
                'cache="ram" for half of it, or cache="disk".'
            )
        if is_cached:
            return (
                "Decoding takes longest. It stops after the first epoch, unless the cache is full or its "
                "disk slow."
            )
        if 2 * self.device_decodes > self.decodes:
            return (
                "Decoding takes longest. The host checks each JPEG once, so later epochs are faster. "
                'To decode less, pass cache="device".'
            )
        return 'Decoding takes longest: pass cache="ram", or cache="disk" if the images do not fit in memory.'
