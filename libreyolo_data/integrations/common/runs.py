"""How a trainer drives a loader: each pass's epoch and recipe, the feed's sampler, and what is said at the end."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...augment import Augment
from ...augment.placement import needed_detail
from ...augment.recipe import impossible_steps
from ...datasets import Dataset
from ...errors import ConfigError, DataWarning
from ...loader.inputs import output_size, unwrap
from ...loader.loader import Loader
from ...loader.order import random_stream
from ...reading.noise import with_noise_kept
from ...structures.index import Schema

Steps = dict[str, Any]  # fields of `Augment`

_OF_LOADER_ALONE = re.compile("dtype=|mask_stride=|one loader")  # the trainer settles these
_NOISE_KEPT = (
    "The images are noisy, so they were decoded in full and shrunk with their noise, as predictions will be."
)
STALE_COPY = (
    "Checkpoints name a copy of the val split, so model.val() scores the labels as they were at training. "
    "To score them as they are later, call lyd.evaluate(checkpoint, data)."
)


def keeping_noise(dataset: Dataset, recipe: Augment, imgsz: int | Sequence[int]) -> Dataset:
    """Return `dataset` for a model whose validator and predictor keep the noise of the images that they shrink."""
    detail = needed_detail(recipe, output_size(imgsz))
    return dataset.with_index(with_noise_kept(dataset.index, detail))


def check_sides(size: tuple[int, int], stride: int) -> None:
    """Raise unless a feed's `imgsz` suits a model of this stride."""
    if any(side % stride for side in size):
        raise ConfigError(f"This model needs sides that are multiples of {stride}, and the feed has {size}.")


@dataclass
class Schedule:
    """Takes each pass's epoch from the trainer, so that a resumed run gets the batches of an unbroken one.

    Attributes:
        current_epoch: Returns the epoch that the trainer is in.
        closing_epoch: Returns the first of the last epochs, which go without mosaic.
        recipe_at: Returns the recipe for an epoch, and for whether mosaic is closed in it.
        is_closed: Whether the trainer has closed mosaic itself.
    """

    current_epoch: Callable[[], int]
    closing_epoch: Callable[[], int]
    recipe_at: Callable[[int, bool], Augment]
    is_closed: bool = False

    @classmethod
    def constant(cls, recipe: Augment) -> "Schedule":
        """Return the schedule of a validation loader, whose passes are all alike."""
        return cls(
            current_epoch=lambda: 0,
            closing_epoch=lambda: 0,
            recipe_at=lambda epoch, is_closed: recipe,
        )

    def close_mosaic(self) -> None:
        """Close mosaic from the next pass on."""
        self.is_closed = True

    def begin_pass(self, loader: Loader) -> None:
        """Give `loader` the epoch and recipe of its next pass."""
        epoch = self.current_epoch()
        # A run that resumes into its last epochs does not close mosaic again, so the epoch decides too.
        is_closed = self.is_closed or epoch >= self.closing_epoch()
        loader.augment = self.recipe_at(epoch, is_closed)
        loader.set_epoch(epoch)


def make_recipe(steps: Steps, schema: Schema) -> Augment:
    """Return a recipe of only `steps`, less the flips that the dataset's keypoints rule out."""
    impossible = impossible_steps(schema)
    flips = [flip for flip in ("hflip", "vflip") if flip in impossible]
    if any(steps.get(flip) for flip in flips):
        warnings.warn("The dataset has no `flip_idx`, so nothing is mirrored.", DataWarning, stacklevel=2)
    possible = {name: value for name, value in steps.items() if name not in flips}
    # The schedule closes mosaic, so the loader must not do it as well.
    return Augment.none(close_mosaic=0, **possible)


def run_sampler(sampler: Any, sample_count: int, seed: int) -> Any:
    """Return the sampler for a run on `sample_count` samples, or None if the feed has none."""
    if sampler is None:
        return None
    weights = getattr(sampler, "weights", None)  # where ours and torch's keep one for each sample
    if weights is not None and len(weights) != sample_count:
        raise ConfigError(
            f"The sampler was made for {len(weights):,} samples, and the training data has {sample_count:,}. "
            "Make it for the dataset that you pass to feed."
        )
    return sampler if hasattr(sampler, "set_epoch") else _SeededByEpoch(sampler, seed)


class _SeededByEpoch:
    """Makes a sampler give a resumed run the epochs of an unbroken one, whichever generator it draws from."""

    def __init__(self, sampler: Any, seed: int) -> None:
        self.num_replicas = getattr(sampler, "num_replicas", 1)
        self._sampler = sampler
        self._seed = seed
        self._epoch = 0
        self._drawn = 0  # epochs
        self._positions: list[int] | None = None

    def __len__(self) -> int:
        return len(self._sampler)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._positions = None
        self._epoch = epoch

    def __iter__(self) -> Iterator[int]:
        if self._positions is None:
            for passed in range(self._drawn, self._epoch):  # these move the sampler's own generator on
                self._draw(passed)
            self._positions = self._draw(self._epoch)
            self._drawn = self._epoch + 1
        return iter(self._positions)

    def _draw(self, epoch: int) -> list[int]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(random_stream(self._seed, epoch).integers(2**63)))
            return list(self._sampler)


def waiting_lines(loader: Loader, waited_for_validation: float) -> list[str]:
    """Return how long a run waited for batches, and what would help."""
    stats = loader.stats
    waits = (
        f"libreyolo-data: training waited {stats.waited:.1f} s for data, which is {stats.share_waited:.0%} of its "
        f"time, and validation {waited_for_validation:.1f} s."
    )
    _, dataset = unwrap(loader.dataset)
    noise = [_NOISE_KEPT] if dataset.index.schema.keeps_noise else []
    tips = [tip for tip in loader.advice() if not _OF_LOADER_ALONE.search(tip)]
    return [waits, *noise, *tips]
