"""A script for torchrun that writes down the samples each rank sees, in unbroken and in resumed runs."""

import json
import os
import sys
from pathlib import Path

import torch

import libreyolo_data as lyd

from .frameworks import accelerate_resumes, lightning_resumes

mode, source = sys.argv[1:]
train, val = (lyd.Loader(lyd.load(source, split=split), 4, 32, cache="ram") for split in ("train", "val"))
seen = {"train": [], "val": []}

if mode == "plain":
    torch.distributed.init_process_group("gloo")
    for _ in range(2):
        seen["train"] += [batch.indices.tolist() for batch in train]
        torch.distributed.barrier()
    seen["val"], seen["decodes"] = [batch.indices.tolist() for batch in val], val.stats.decodes
    seen["resumes"] = [
        accelerate_resumes(train.dataset, Path(style), [4, 6], style) for style in ("skip", "registered")
    ]
    torch.distributed.destroy_process_group()
else:
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            seen["train"].append(batch.indices.tolist())
            self.log("objects", float(len(batch.labels)))
            return (self.weight * batch.images).mean()

        def validation_step(self, batch):
            seen["val"].append(batch.indices.tolist())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "num_sanity_val_steps": 0,
        "check_val_every_n_epoch": 2,
    }
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, **quiet).fit(
        Model(), train, val
    )
    two_ranks = {"devices": 2, "strategy": "ddp"}
    seen["resumes"] = [
        lightning_resumes(train.dataset, Path("epochs"), [3, 6], {}, **two_ranks),
        lightning_resumes(train.dataset, Path("steps"), [4, 6], {"every_n_train_steps": 2}, **two_ranks),
    ]

Path(f"{os.environ['RANK']}.json").write_text(json.dumps(seen))
