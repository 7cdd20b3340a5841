"""`libreyolo-data demo`."""

import itertools
import statistics
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..io.text import printable
from .bench import images_per_second
from .options import Device, Seed, Task, pick_device, usual_size
from .outputs import picture_path, save_picture

if TYPE_CHECKING:
    from ..loader.loader import Loader

_IMGSZ = 128
_STEPS_PER_REPORT = 20
_CLEAR_FALL = 0.6  # of the first report's loss


def demo(
    data: Annotated[str | None, Argument(help="A dataset to use in place of a generated one.")] = None,
    task: Task = None,
    out: Annotated[Path | None, Option(help="The picture to write; by default demo.jpg.")] = None,
    steps: Annotated[int, Option(min=2 * _STEPS_PER_REPORT, help="The most steps to train for.")] = 600,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Train a tiny model through the loader until its loss clearly falls. Needs no network."""
    from ..datasets import load
    from ..loader.loader import Loader
    from ..tools.synthetic import make_dataset

    device = pick_device(device)
    with tempfile.TemporaryDirectory() as scratch:
        dataset = load(data or make_dataset(scratch, task or "detect", seed=seed), task)
        print(f"{dataset}{'' if data else ', generated'}")
        out = picture_path(out, "demo.jpg", data)
        save_picture(next(iter(Loader(dataset, 8, usual_size(dataset, 448), seed=seed))).draw(), out)
        losses = _train(Loader(dataset, 16, usual_size(dataset, _IMGSZ), device=device, seed=seed), steps)
        size = usual_size(dataset, 640)
        rate = images_per_second(Loader(dataset, 16, size, device=device), 2.0)
    print(f"Loss went from {losses[0]:.3f} to {losses[-1]:.3f}.")
    print(f"Loader alone: {rate:,.0f} images/s, augmented, at {size} px on {device}.")
    print(printable(f"Picture: {out.resolve()}"))
    if losses[-1] > _CLEAR_FALL * losses[0]:
        raise SystemExit(f"The loss did not clearly fall in {steps} steps. Try more with --steps.")


def _train(loader: "Loader", steps: int) -> list[float]:
    """Return the mean loss of each stretch of steps."""
    import torch

    from .tiny_model import TinyModel

    torch.manual_seed(loader.seed)
    model = TinyModel(next(iter(loader))).to(loader.device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    recent, losses = [], []
    for step, batch in enumerate(
        itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps), 1
    ):
        loss = model.loss(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        recent.append(loss.item())
        if step % _STEPS_PER_REPORT == 0:
            losses.append(statistics.fmean(recent[-_STEPS_PER_REPORT:]))
            print(f"  step {step:4}  loss {losses[-1]:.3f}")
            if losses[-1] <= _CLEAR_FALL * losses[0]:
                break
    loader.close()
    return losses
