"""A script that trains once without a break, and then with breaks, and saves what this rank was fed."""

import contextlib
import hashlib
import json
import os
import sys
from pathlib import Path

import libreyolo
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.integrations.libreyolo.batches import TrainerLoader


class Stopped(BaseException):
    pass


def run(source, folder, resume=False, stop_at=None, workers=0):
    """Return a checksum of each batch. The run stops when it asks for batch number `stop_at`."""
    checksums = []
    batches = TrainerLoader.__iter__

    def logged(loader):
        for batch in batches(loader):
            if len(checksums) == stop_at:
                raise Stopped
            checksums.append(
                hashlib.sha256(batch[0].numpy().tobytes() + batch[1].numpy().tobytes()).hexdigest()
            )
            yield batch

    if resume:
        model = libreyolo.LibreYOLO(str(folder / "run" / "weights" / "last.pt"), device="cpu")
    else:
        model = libreyolo.LibreYOLOX._from_scratch(size="n", nb_classes=3, device="cpu", task="detect")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainerLoader, "__iter__", logged)
        with contextlib.suppress(Stopped):
            model.train(
                data=lyd.feed(source),
                resume=resume,
                epochs=4,
                no_aug_epochs=2,
                batch=4,
                imgsz=64,
                seed=5,
                workers=workers,
                device="cpu",
                eval_interval=0,
                sync_bn=False,  # it needs a GPU
                project=str(folder),
                name="run",
                exist_ok=True,
            )
    if torch.distributed.is_initialized():
        torch.distributed.barrier()  # rank 0 may still be writing the checkpoint
    return checksums


def runs(source, folder):
    """An epoch has two batches. The first break is at an epoch's end; the second is within the last epoch."""
    return {
        "unbroken": run(source, folder / "unbroken"),
        "first": run(source, folder / "broken", stop_at=2),
        "second": run(source, folder / "broken", resume=True, stop_at=5, workers=2),
        "third": run(source, folder / "broken", resume=True),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    (folder / f"{os.environ['RANK']}.json").write_text(json.dumps(runs(sys.argv[1], folder)))
