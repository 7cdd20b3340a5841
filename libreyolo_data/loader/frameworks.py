"""What Lightning and Accelerate need beyond torch's interface to resume a loader. Neither is imported."""

import functools
import inspect
import json
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .cursor import Cursor, Place

_CALLERS_SEARCHED = 6
# The loaders whose state each `Accelerator` saves, in the order in which it prepared them.
_PREPARED: "weakref.WeakKeyDictionary[Any, list[Any]]" = weakref.WeakKeyDictionary()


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


def teach_accelerate(loader_class: type) -> None:
    """Have `Accelerator.prepare` add loaders to what `save_state` and `load_state` cover, if it is in use.

    Accelerate passes over anything but a `DataLoader`, so a resumed run would start at epoch 0 without a word.
    """
    # `prepare` itself has been looked up by now in `accelerator.prepare(Loader(...))`, so its helper is wrapped.
    accelerator_class: Any = getattr(sys.modules.get("accelerate"), "Accelerator", None)
    stock = getattr(accelerator_class, "_prepare_one", None)
    if stock is None or hasattr(stock, "knows_libreyolo_data"):
        return

    @functools.wraps(stock)
    def prepare_one(accelerator: Any, obj: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(obj, loader_class):
            _checkpoint_with(accelerator, obj)
        return stock(accelerator, obj, *arguments, **options)

    vars(prepare_one)["knows_libreyolo_data"] = True
    accelerator_class._prepare_one = prepare_one


def _checkpoint_with(accelerator: Any, loader: Any) -> None:
    """Keep the loader's state in a file of each checkpoint. One that lacks the file still loads."""
    prepared = _PREPARED.setdefault(accelerator, [])
    if any(reference() is loader for reference in prepared):
        return
    name = f"libreyolo_data_loader_{len(prepared)}.json"
    reference = weakref.ref(loader)  # the accelerator must not keep its workers alive
    prepared.append(reference)
    on_each_node = accelerator.project_configuration.save_on_each_node
    writes = accelerator.is_local_main_process if on_each_node else accelerator.is_main_process

    def save(models: Any, weights: Any, folder: str) -> None:
        if writes and (alive := reference()) is not None:
            Path(folder, name).write_text(json.dumps(alive.state_dict(), default=int))

    def load(models: Any, folder: str) -> None:
        if Path(folder, name).exists() and (alive := reference()) is not None:
            alive.load_state_dict(json.loads(Path(folder, name).read_text()))

    accelerator.register_save_state_pre_hook(save)
    accelerator.register_load_state_pre_hook(load)
