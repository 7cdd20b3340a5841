"""A training script for two ranks, which logs the files that each is fed."""

import json
import os
import sys
from pathlib import Path

import libreyolo
from libreyolo.training.ddp_spawn import spawn_for_model

import libreyolo_data as lyd
from libreyolo_data.integrations.libreyolo.batches import TrainerLoader

_convert = TrainerLoader._convert


def logged(self, batch):
    with (Path(os.environ["FEED_LOG"]) / f"{self.loader.rank}.log").open("a") as log:
        print(json.dumps(batch.files), file=log)
    return _convert(self, batch)


TrainerLoader._convert = logged


class Logged(lyd.DetectDataset):
    """Unpickling one imports this module, so that spawned ranks log too."""


if __name__ == "__main__":
    from tests.integrations import feed_ranks

    data = lyd.feed(feed_ranks.Logged(sys.argv[2]), val=sys.argv[2])
    model = libreyolo.LibrePICODET._from_scratch(size="s", nb_classes=3, device="cpu", task="detect")
    settings = {
        "data": data,
        "workers": 0,
        "epochs": 1,
        "batch": 20,
        "imgsz": 96,
        "device": "cpu",
        "project": "runs",
        "eval_interval": 1,
    }
    settings["sync_bn"] = False  # it needs a GPU
    if sys.argv[1] == "spawn":
        spawn_for_model(model, settings, 2)
    else:
        model.train(**settings)
