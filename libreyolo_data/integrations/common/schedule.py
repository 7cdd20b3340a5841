"""Which epoch and recipe each pass over a loader gets, when a trainer drives it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...augment import Augment
from ...augment.recipe import impossible_steps
from ...errors import DataWarning
from ...loader.loader import Loader
from ...structures.index import Schema

Steps = dict[str, Any]  # fields of `Augment`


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
