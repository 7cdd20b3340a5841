"""Where a loader is in its run, the state that stores this, and how trainers set the epoch and skip batches.

Lightning needs more than torch's interface to resume a loader. It is served without being imported.
"""

import inspect
import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import SequentialSampler

from ..batch import Batch
from ..errors import DataWarning
from .order import Order

if TYPE_CHECKING:
    from .loader import Loader

_STATE_VERSION = 1

_CALLERS_SEARCHED = 6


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


class EpochSampler(SequentialSampler):
    """A loader's own order, as a sampler: this rank's samples of the next pass.

    It derives from `SequentialSampler` since Lightning's `overfit_batches` tries to rebuild a loader that has
    any other kind, which works only for a `DataLoader`.
    """

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the loader's next pass."""
        self._loader._set_trainers_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        return iter(self._loader._upcoming_rows().tolist())

    def __len__(self) -> int:
        return len(self._loader._upcoming_rows())


class Collate:
    """Hands a `DataLoader` the batch at which a `BatchSteps` stands."""

    def __init__(self) -> None:
        self.draw: Callable[[], Batch] | None = None

    def __call__(self, samples: list[Any]) -> Batch:
        if samples or self.draw is None:
            raise ValueError("A Loader's collate_fn works only with its batch_sampler. Use lyd.collate.")
        return self.draw()


class BatchSteps:
    """A batch sampler with one empty step per batch, so that a `DataLoader` reads nothing itself.

    Accelerate's `skip_first_batches` builds a `DataLoader` from a loader's `batch_sampler` and `collate_fn`,
    and passes over the first steps. The loader's pass starts at the first step that is collated.
    """

    def __init__(self, loader: "Loader") -> None:
        self.sampler = EpochSampler(loader)
        self.batch_size = loader.batch_size
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        batches: Generator[Batch, None, None] | None = None
        position = 0

        def draw() -> Batch:
            nonlocal batches
            if batches is None:
                batches = self._loader._iterate(first=position)
            return next(batches)

        self._loader.collate_fn.draw = draw
        try:
            while position < len(self):
                yield []
                position += 1
            if batches is None:  # every batch was skipped
                batches = self._loader._iterate(first=position)
            next(batches, None)  # ends the pass
        finally:
            self._loader.collate_fn.draw = None
            if batches is not None:
                batches.close()


def set_trainers_epoch(cursor: Cursor, epoch: int, length: Callable[[], int]) -> None:
    """Go to the epoch that a trainer gives the sampler. `length` gives the loader's batches per epoch.

    Resuming a run that has `max_steps`, Lightning runs what is left of the saved epoch under the next number,
    even if nothing is left. From the number alone, that looks like a new epoch after `limit_train_batches`.
    """
    stopped = cursor.restored
    fit_loop = _calling_fit_loop() if stopped and stopped.position else None
    if stopped and fit_loop and fit_loop.restarting:
        position = _position_to_resume(fit_loop, stopped.position, length())
        if position is not None:
            cursor.lead = epoch - stopped.epoch
            cursor.restored = Place(stopped.epoch, position)
    cursor.set_epoch(epoch - cursor.lead)


def _position_to_resume(fit_loop: Any, handed_over: int, length: int) -> int | None:
    """Return where Lightning goes on in the saved epoch; None if it begins another."""
    done = fit_loop.epoch_loop.batch_progress.current.processed
    if done >= fit_loop.trainer.num_training_batches:
        return None if fit_loop.epoch_loop.restarted_on_train_batch_end else length
    # A batch whose step was interrupted has left the loader, and is trained on again.
    return done if handed_over == done + 1 else handed_over


def _calling_fit_loop() -> Any:
    """Return the Lightning loop that is setting the epoch, if one is. It passes a sampler nothing else."""
    frame = inspect.currentframe()
    for _ in range(_CALLERS_SEARCHED):
        frame = frame.f_back if frame else None
        if frame and frame.f_globals.get("__name__", "").endswith(".loops.fit_loop"):
            return frame.f_locals.get("self")
    return None
