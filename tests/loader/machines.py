"""A script for torchrun that trains from a bucket and scores, and may stop or resume in the middle of an epoch."""

import json
import os
import sys
from pathlib import Path

import torch

import libreyolo_data as lyd

from ..evaluation.scenes import perfect

source, options = sys.argv[1], json.loads(sys.argv[2])
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
train_set, val_set = (lyd.load(source, split=split, storage_options=options) for split in ("train", "val"))


def run(checkpoint=None, stop_after=None):
    """Train for two epochs. Return the last checkpoint, and the samples of each step."""
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(3, 1, 3))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    steps = []
    with lyd.Loader(train_set, 4, 32, workers=1, processes=True, cache="disk") as loader:
        if checkpoint:
            model.load_state_dict(checkpoint["model"])
            loader.load_state_dict(checkpoint["loader"])
        for epoch in range(checkpoint["loader"]["epoch"] if checkpoint else 0, 2):
            loader.set_epoch(epoch)
            for batch in loader:
                optimizer.zero_grad()
                (model(batch.images).mean() - batch.boxes.sum() / 1000).square().backward()
                optimizer.step()
                steps.append(batch.indices.tolist())
                if len(steps) == stop_after:
                    return {"model": model.state_dict(), "loader": loader.state_dict()}, steps
    return {"model": model.state_dict()}, steps


unbroken, steps = run()
stopped, first_steps = run(stop_after=7)
sent = [stopped]
torch.distributed.broadcast_object_list(sent)  # as if rank 0 had saved it, on a disk that all can read
resumed, later_steps = run(sent[0])

evaluator = lyd.Evaluator(val_set)
scored = []
for batch in lyd.Loader(val_set, 4, 32):
    evaluator.add(batch, perfect(batch))
    scored += batch.indices.tolist()

seen = {
    "steps": steps,
    "steps with a break": first_steps + later_steps,
    "weights": unbroken["model"]["module.weight"].tolist(),
    "weights with a break": resumed["model"]["module.weight"].tolist(),
    "scored": scored,
    "mAP": evaluator.compute()["mAP"],
    "machine": os.environ["GROUP_RANK"],
}
Path(f"{rank}.json").write_text(json.dumps(seen))
torch.distributed.destroy_process_group()
