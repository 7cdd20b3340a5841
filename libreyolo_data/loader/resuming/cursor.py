"""Where a loader is in its run, and the state that stores this."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import DataWarning
from ..order import Order

_STATE_VERSION = 1


@dataclass(frozen=True)
class Place:
    """A batch of a run. The position after an epoch's last batch means that nothing of it is left."""

    epoch: int
    position: int = 0


class Cursor:
    """Keeps the place of a loader's next pass and of its next batch.

    Attributes:
        upcoming: Where the next pass starts.
        restored: Where the saved run stopped, until a pass begins or another epoch is set.
        is_placed: Whether a pass has begun or a place has been given, so that epoch 0 is more than a default.
        lead: How far Lightning's count of epochs is ahead of ours.
    """

    def __init__(self) -> None:
        self.upcoming = Place(0)
        self.restored: Place | None = None
        self.is_placed = False
        self.lead = 0
        self._progress = Place(0)
        self._is_at_end = False  # the caller holds an epoch's last batch, and has not asked for more
        self._drawn: tuple[int, NDArray[np.int64]] | None = None  # by a sampler that cannot repeat an epoch

    def move_to(self, place: Place) -> None:
        """Start the next pass at `place`."""
        self.upcoming = place
        self.is_placed = True
        self._progress = place
        self._is_at_end = False

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass at `epoch`: at its first batch, or where a restored run stopped in it."""
        if self.restored and self.restored.epoch == epoch:
            self.move_to(self.restored)
        else:
            self.restored = None
            self.move_to(Place(epoch))

    def skip_to(self, position: int) -> None:
        """Start the next pass at this batch of its epoch."""
        if position and not self.is_placed:
            warnings.warn(
                "Batches are being skipped, as when a run resumes, but the loader was not told the epoch and is at "
                "0. Call loader.set_epoch(epoch) first, or accelerator.register_for_checkpointing(loader).",
                DataWarning,
                stacklevel=2,
            )
        if self.restored and self.restored.position == position:
            self.move_to(self.restored)
        else:
            self.move_to(Place(self.upcoming.epoch, position))

    def begin_pass(self) -> Place:
        """Return where this pass starts. The next is the following epoch, however this one ends."""
        start = self.upcoming
        self.move_to(start)
        self.upcoming = Place(start.epoch + 1)
        self.restored = None
        return start

    def hand_over(self, batch: Place, is_last: bool) -> None:
        """Note that the caller gets this batch."""
        self._progress = Place(batch.epoch, batch.position + 1)
        self._is_at_end = is_last

    def end_pass(self, epoch: int) -> None:
        """Note that the caller's loop over `epoch` has ended."""
        self._progress = Place(epoch + 1)
        self._is_at_end = False

    def knows(self, order: Order, epoch: int) -> bool:
        """Whether the samples of `epoch` can be given again."""
        return order.is_repeatable or (self._drawn is not None and self._drawn[0] == epoch)

    def rows(self, order: Order, epoch: int, is_new: bool) -> NDArray[np.int64]:
        """Return the samples of `epoch`, for all ranks. A sampler that cannot repeat them is asked once."""
        if order.is_repeatable:
            return order.draw(epoch)
        if is_new or self._drawn is None or self._drawn[0] != epoch:
            self._drawn = epoch, order.draw(epoch)
        return self._drawn[1]

    def state(self, settings: dict[str, int]) -> dict[str, Any]:
        """Return the place of the next batch as plain values."""
        place = Place(self._progress.epoch + 1) if self._is_at_end else self._progress
        state = {
            "version": _STATE_VERSION,
            "epoch": place.epoch,
            "position": place.position,
            "settings": settings,
        }
        if self._is_at_end:  # the trainer's own checkpoint still names the epoch before
            state["ended_at"] = self._progress.position
        if self._progress.position and self._drawn:
            state["order"] = self._drawn[1].tolist()
        if self.lead:
            state["lead"] = self.lead
        return state

    def load(self, state: dict[str, Any], settings: dict[str, int]) -> None:
        """Go to the place in `state`, if a loader with these `settings` can go on from there."""
        if state["version"] != _STATE_VERSION:
            raise ValueError(
                f"This loader state has version {state['version']}. Upgrade libreyolo-data to load it."
            )
        saved = state["settings"].items()
        changed = [
            f"{key} was {value} and is {settings.get(key)}"
            for key, value in saved
            if settings.get(key) != value
        ]
        if changed and state["position"]:
            raise ValueError(
                f"The loader cannot go on mid-epoch, since {', '.join(changed)}. Call set_epoch instead."
            )
        self.move_to(Place(state["epoch"], state["position"]))
        self.restored = self.upcoming
        if "ended_at" in state and not changed:
            self.restored = Place(state["epoch"] - 1, state["ended_at"])
        self.lead = state.get("lead", 0)
        self._drawn = None
        if "order" in state and not changed:
            self._drawn = self.restored.epoch, np.array(state["order"], np.int64)
