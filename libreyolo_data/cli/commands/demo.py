"""`libreyolo-data demo`."""

import itertools
import statistics
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ...io.text import printable
from ..options import (
    AllowScripts,
    Crowds,
    Device,
    Exif,
    Format,
    OnError,
    Seed,
    StorageOptions,
    Task,
    find_dataset,
    pick_device,
    usual_size,
)
from ..outputs import picture_path, save_picture
from .bench import images_per_second

if TYPE_CHECKING:
    from ...loader.loader import Loader

_TRAINING_SIZE = 128
_PICTURE_SIZE = 448
_BATCH_SIZE = 16
_STEPS_PER_REPORT = 20
_CLEAR_FALL = 0.6  # of the first report's loss


def demo(
    data: Annotated[str | None, Argument(help="A dataset to use in place of a generated one.")] = None,
    task: Task = None,
    out: Annotated[Path | None, Option(help="The picture to write; by default demo.jpg.")] = None,
    steps: Annotated[int, Option(min=2 * _STEPS_PER_REPORT, help="The most steps to train for.")] = 600,
    device: Device = "auto",
    seed: Seed = 0,
    on_error: OnError = "raise",
    format: Format = None,
    crowds: Crowds = False,
    exif: Exif = "upright",
    allow_download_scripts: AllowScripts = False,
    storage_options: StorageOptions = None,
) -> None:
    """Train a tiny model through the loader until its loss clearly falls. Needs no network."""
    from ...converting.synthetic import make_dataset
    from ...datasets import load
    from ...loader.loader import Loader

    device = pick_device(device)
    with tempfile.TemporaryDirectory() as scratch:
        source = data or str(make_dataset(scratch, task or "detect", seed=seed))
        config = find_dataset(source, "train", format, allow_download_scripts, storage_options)
        dataset = load(config, task, on_error=on_error, crowds=crowds, exif=exif)
        print(dataset if data else f"{dataset}, generated")

        out = picture_path(out, "demo.jpg", config if data else None)
        with Loader(dataset, 8, usual_size(dataset, _PICTURE_SIZE), seed=seed) as loader:
            first_batch = next(iter(loader))
            save_picture(first_batch.draw(), out)

        size = usual_size(dataset, _TRAINING_SIZE)
        with Loader(dataset, _BATCH_SIZE, size, device=device, seed=seed) as loader:
            losses = _train(loader, steps)

        size = usual_size(dataset)
        with Loader(dataset, _BATCH_SIZE, size, device=device) as loader:
            rate = images_per_second(loader, seconds=2.0)
    print(f"Loss went from {losses[0]:.3f} to {losses[-1]:.3f}.")
    print(f"Loader alone: {rate:,.0f} images/s, augmented, at {size} px on {device}.")
    print(printable(f"Picture: {out.resolve()}"))
    if losses[-1] > _CLEAR_FALL * losses[0]:
        raise SystemExit(f"The loss did not clearly fall in {steps} steps. Try more with --steps.")


def _train(loader: "Loader", steps: int) -> list[float]:
    """Train until the loss has clearly fallen, and return the mean loss of each report."""
    import torch

    from ..tiny_model import TinyModel

    torch.manual_seed(loader.seed)
    first_batch = next(iter(loader))
    model = TinyModel(first_batch).to(loader.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    endless_batches = itertools.chain.from_iterable(itertools.repeat(loader))
    step_losses = []
    losses = []
    for step, batch in zip(range(1, steps + 1), endless_batches):
        loss = model.loss(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step_losses.append(loss.item())
        if step % _STEPS_PER_REPORT == 0:
            losses.append(statistics.fmean(step_losses[-_STEPS_PER_REPORT:]))
            print(f"  step {step:4}  loss {losses[-1]:.3f}")
            if losses[-1] <= _CLEAR_FALL * losses[0]:
                break
    return losses
