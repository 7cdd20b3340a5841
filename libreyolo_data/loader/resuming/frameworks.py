"""What Lightning needs beyond torch's interface to resume a loader. It is not imported."""

import inspect
from collections.abc import Callable
from typing import Any

from .cursor import Cursor, Place

_CALLERS_SEARCHED = 6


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
